package filter

import (
	"github.com/mcplimit/mcplimit/internal/httpfilter"
	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// Stream is an HTTP context: one request and its response.
type Stream struct {
	HTTP   *httpfilter.Stream
	id     uint32 // of the stream's context
	filter *Filter
	next   *Stream // see Contexts
}

func (f *Filter) newStream(id uint32) *Stream {
	last := len(f.pool) - 1
	if last < 0 {
		s := &Stream{id: id, filter: f}
		s.HTTP = f.HTTP.NewStream(streamHost{s})
		return s
	}
	s := f.pool[last]
	f.pool = f.pool[:last]
	s.id = id
	return s
}

// actionTable maps each httpfilter.Action to the ABI's value for one kind of callback.
type actionTable [httpfilter.Discard + 1]proxywasm.Action

var (
	headerActions = actionTable{
		httpfilter.Continue: proxywasm.Continue,
		httpfilter.Hold:     proxywasm.StopHeaders,
		httpfilter.Pause:    proxywasm.StopAll,
		httpfilter.Discard:  proxywasm.StopAll,
	}
	bodyActions = actionTable{
		httpfilter.Continue: proxywasm.Continue,
		httpfilter.Hold:     proxywasm.HoldChunk,
		httpfilter.Pause:    proxywasm.HoldChunk,
		httpfilter.Discard:  proxywasm.DropChunk,
	}
	trailerActions = actionTable{
		httpfilter.Continue: proxywasm.Continue,
		httpfilter.Hold:     proxywasm.StopTrailers,
		httpfilter.Pause:    proxywasm.StopTrailers,
		httpfilter.Discard:  proxywasm.StopTrailers,
	}
)

// OnRequestHeaders is the first callback.
func (s *Stream) OnRequestHeaders(endOfStream bool) (action proxywasm.Action) {
	s.filter.host.FreeResults()
	defer s.recoverRequestPanic(&headerActions, &action)
	return headerActions[s.HTTP.OnRequestHeaders(endOfStream)]
}

// OnRequestBody is the callback for each chunk of the request's body.
func (s *Stream) OnRequestBody(size int, endOfStream bool) (action proxywasm.Action) {
	s.filter.host.FreeResults()
	defer s.recoverRequestPanic(&bodyActions, &action)
	return bodyActions[s.HTTP.OnRequestBody(size, endOfStream)]
}

// OnRequestTrailers is the callback that ends a request which has trailers.
func (s *Stream) OnRequestTrailers() (action proxywasm.Action) {
	s.filter.host.FreeResults()
	defer s.recoverRequestPanic(&trailerActions, &action)
	return trailerActions[s.HTTP.OnRequestBody(0, true)]
}

func (s *Stream) onResume() (action proxywasm.Action) {
	defer s.recoverRequestPanic(&bodyActions, &action)
	return bodyActions[s.HTTP.OnResume()]
}

// recoverRequestPanic is deferred by the request's callbacks. It makes a panic a failure of this request alone.
func (s *Stream) recoverRequestPanic(table *actionTable, action *proxywasm.Action) {
	value := recover()
	if value == nil {
		return
	}
	s.filter.logPanic(value)
	*action = table[s.HTTP.OnPanic()]
}

// OnResponseHeaders is the callback for the start of the response, which is never held.
func (s *Stream) OnResponseHeaders(endOfStream bool) {
	s.filter.host.FreeResults()
	defer s.recoverResponsePanic()
	s.HTTP.OnResponseHeaders(endOfStream)
}

// OnResponseBody is the callback for each chunk of the response's body.
func (s *Stream) OnResponseBody(size int, endOfStream bool) {
	if !s.HTTP.ReadsResponseBody() {
		return
	}
	s.filter.host.FreeResults()
	defer s.recoverResponsePanic()
	s.HTTP.OnResponseBody(size, endOfStream)
}

// recoverResponsePanic is deferred by the response's callbacks. The call has run by then, so its response continues.
func (s *Stream) recoverResponsePanic() {
	if value := recover(); value != nil {
		s.filter.logPanic(value)
	}
}

// onDelete is the last callback, however the stream ended.
func (s *Stream) onDelete() {
	f := s.filter
	f.host.FreeResults()
	defer s.recoverClosePanic()
	s.HTTP.Close()
	// The pool has no bound, since freeing a stream would not shrink the VM's memory.
	f.pool = append(f.pool, s)
}

// recoverClosePanic lets the stream's permits expire, which would otherwise be renewed for ever.
func (s *Stream) recoverClosePanic() {
	if value := recover(); value != nil {
		s.HTTP.Reservation.Reset()
		s.filter.logPanic(value)
	}
}
