// Package emulator is an Envoy in memory. It runs the filter for `mcplimit explain` and for the tests.
//
// It copies the rules of Envoy that a rate limiter depends on: compare-and-swap, the filter chain's
// stop and continue, typed properties, local replies, shared queues and callouts. Unlike Envoy it is
// deterministic: its user controls the clock, the random bytes and the order in which workers run.
// It has no sockets, codecs or flow control. A Proxy is not safe for concurrent use.
//
// The filter runs on it either as native Go (Native) or as the built module (package wasm).
package emulator

import (
	"github.com/mcplimit/mcplimit/internal/proxywasm"
	"github.com/mcplimit/mcplimit/plugin/filter"
)

// An Engine starts one copy of the filter's code, which makes its host calls on the VM.
type Engine func(*VM) (Guest, error)

// A Guest is the code inside one VM. A panic that leaves Call is a trap.
type Guest interface {
	// Call runs a callback, and returns 0 for one that the guest does not have.
	Call(callback Callback, context uint32, args Args) uint32
	// Memory is the size of the guest's memory in bytes, or 0 if it has none of its own.
	Memory() int
	Close()
}

// Callback is the name under which a module exports a callback.
type Callback string

// The callbacks that the host makes. Callouts end in a function that the guest gives to VM.Call.
const (
	OnContextCreate   Callback = "proxy_on_context_create"
	OnVMStart         Callback = "proxy_on_vm_start"
	OnConfigure       Callback = "proxy_on_configure"
	OnTick            Callback = "proxy_on_tick"
	OnQueueReady      Callback = "proxy_on_queue_ready"
	OnRequestHeaders  Callback = "proxy_on_request_headers"
	OnRequestBody     Callback = "proxy_on_request_body"
	OnRequestTrailers Callback = "proxy_on_request_trailers"
	OnResponseHeaders Callback = "proxy_on_response_headers"
	OnResponseBody    Callback = "proxy_on_response_body"
	OnLog             Callback = "proxy_on_log"
	OnDone            Callback = "proxy_on_done"
	OnDelete          Callback = "proxy_on_delete"
)

// Args are the arguments of a callback that follow its context.
type Args struct {
	// Number is a size, a count of headers, a queue, or the context's parent.
	Number int
	// End says that the request or response ends with this part.
	End bool
}

// Native is the engine that runs the filter as ordinary Go, where coverage and debuggers reach it.
func Native(vm *VM) (Guest, error) {
	return &native{vm: vm}, nil
}

// native does what the SDK and the module's main package do.
type native struct {
	vm       *VM
	contexts filter.Contexts
}

func (n *native) Call(callback Callback, context uint32, args Args) uint32 {
	switch callback {
	case OnContextCreate:
		if !n.contexts.OpenStream(context, uint32(args.Number)) {
			n.contexts.AddFilter(n.vm, context)
		}
	case OnConfigure:
		if n.contexts.Filter(context).OnConfigure(args.Number) {
			return configured
		}
	case OnTick:
		n.contexts.Filter(context).OnTick()
	case OnQueueReady:
		n.contexts.Filter(context).OnQueueReady()
	case OnDelete:
		n.contexts.Delete(context)
	default:
		return uint32(n.callStream(callback, context, args))
	}
	return 0
}

func (n *native) callStream(callback Callback, context uint32, args Args) proxywasm.Action {
	stream := n.contexts.Stream(context)
	switch callback {
	case OnRequestHeaders:
		return stream.OnRequestHeaders(args.End)
	case OnRequestBody:
		return stream.OnRequestBody(args.Number, args.End)
	case OnRequestTrailers:
		return stream.OnRequestTrailers()
	case OnResponseHeaders:
		stream.OnResponseHeaders(args.End)
	case OnResponseBody:
		stream.OnResponseBody(args.Number, args.End)
	}
	return proxywasm.Continue
}

func (*native) Memory() int { return 0 }

func (*native) Close() {}
