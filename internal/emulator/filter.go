package emulator

import (
	"net/http"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// BufferLimit is the number of body bytes that a filter may buffer, as on the gateways with the lowest limit.
const BufferLimit = 32 << 10

// A streamFilter is one plugin's instance on one stream. It follows Envoy's rules for stopping and continuing
// iteration.
type streamFilter struct {
	scope
	stream *Stream
	next   receiver

	// What host calls can access; nil when Envoy would reject the call.
	headers, responseHeaders *Headers
	body                     *[]byte
	responseBody             []byte

	stopped             bool // it has headers, data or trailers that resume forwards
	stoppedAll          bool // and gets no callbacks until then
	buffering           bool // the next body callback gets all the buffered data
	headersPassed       bool
	buffered            []byte
	hasBufferedData     bool // also true of an empty last chunk
	hasBufferedTrailers bool
	ended               bool
}

// call runs a callback. live reports whether the request can still continue.
func (f *streamFilter) call(callback Callback, args Args) (result proxywasm.Action, live bool) {
	result = f.plugin.vm.call(f.scope, callback, args)
	if f.plugin.vm.dead {
		f.stream.replyLocally(Response{Status: http.StatusServiceUnavailable, Local: true})
	}
	return result, !f.stream.isStopped()
}

func (f *streamFilter) onHeaders(end bool) {
	f.scope = f.plugin.vm.newScope(f.plugin, f)
	f.plugin.referenceCount++
	f.stream.filters = append(f.stream.filters, f)
	f.call(OnContextCreate, Args{Number: int(f.plugin.id)})
	f.headers, f.ended = &f.stream.request.Headers, end
	switch result, live := f.call(OnRequestHeaders, Args{len(*f.headers), end}); {
	case !live:
	case result == proxywasm.Continue:
		f.headers, f.headersPassed = nil, true
		f.next.onHeaders(end)
	default:
		f.stopped, f.stoppedAll = true, result != proxywasm.StopHeaders || !f.plugin.vm.proxy.config.StopHeaders
	}
}

func (f *streamFilter) onData(data []byte, end bool) {
	f.ended = end
	if f.stoppedAll {
		f.bufferData(data)
		return
	}
	if f.buffering {
		data, f.buffered = append(f.buffered, data...), nil
	}
	f.body = &data
	result, live := f.call(OnRequestBody, Args{len(data), end})
	f.body, f.buffering = nil, result == proxywasm.BufferChunk
	switch {
	case !live:
	case result == proxywasm.Continue && !f.stopped:
		f.next.onData(data, end)
	case result == proxywasm.Continue:
		f.bufferData(data)
		f.resume()
	case result == proxywasm.DropChunk:
		f.stopped, f.hasBufferedData = true, f.hasBufferedData || end
	default:
		f.stopped = true
		f.bufferData(data)
		if result == proxywasm.BufferChunk && len(f.buffered) > BufferLimit {
			f.stream.replyLocally(Response{Status: http.StatusRequestEntityTooLarge, Local: true})
		}
	}
}

func (f *streamFilter) bufferData(data []byte) {
	f.buffered, f.hasBufferedData = append(f.buffered, data...), true
}

func (f *streamFilter) onTrailers() {
	f.ended, f.hasBufferedTrailers = true, true
	if f.stoppedAll {
		return
	}
	f.stopped = true
	if result, live := f.call(OnRequestTrailers, Args{Number: 1}); live && result == proxywasm.Continue {
		f.resume()
	}
}

// resume forwards what the filter has buffered. If stoppedAll is set, the filter itself gets the body and trailers
// first.
func (f *streamFilter) resume() {
	if !f.stopped || f.stream.isStopped() {
		return
	}
	to := f.next
	if f.stoppedAll {
		to = f
	}
	data, hasBufferedData, hasBufferedTrailers, ended := f.buffered, f.hasBufferedData, f.hasBufferedTrailers, f.ended
	f.stopped, f.stoppedAll, f.buffered, f.hasBufferedData, f.hasBufferedTrailers = false, false, nil, false, false
	if !f.headersPassed {
		f.headersPassed = true
		f.next.onHeaders(ended && !hasBufferedData && !hasBufferedTrailers)
	}
	if hasBufferedData && !f.stream.isStopped() {
		to.onData(data, ended && !hasBufferedTrailers)
	}
	if hasBufferedTrailers && !f.stream.isStopped() {
		to.onTrailers()
	}
}
