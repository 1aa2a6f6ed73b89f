package emulator

import "github.com/mcplimit/mcplimit/internal/httpfilter"

// Inspect calls visit for each plugin that has seen the stream, in the stream's context, so that visit may make host
// calls. The stream must be open, and the proxy's engine must be Native.
func (s *Stream) Inspect(visit func(*httpfilter.Filter, *httpfilter.Stream)) {
	for _, f := range s.filters {
		vm := f.plugin.vm
		contexts := &vm.guest.(*native).contexts
		vm.runGuest(f.scope, "inspect", func() { visit(contexts.Filter(f.plugin.id).HTTP, contexts.Stream(f.id).HTTP) })
		vm.runDeferred()
	}
}
