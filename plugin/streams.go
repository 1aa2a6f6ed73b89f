//go:build wasip1

//nolint:unused // only Envoy calls these
package main

import (
	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// The SDK's callbacks for streams look each stream up in several maps, which costs a tenth of a small call.
// The build therefore exports these in their place, with proxy_ for mcplimit_ in each name.
//
// The first two are shared with plugins' contexts. They report whether the context was a stream's, and
// if it was not the build has the SDK's callback run next.

//go:wasmexport mcplimit_on_context_create
func onContextCreate(id, parent uint32) (handled bool) { return contexts.OpenStream(id, parent) }

//go:wasmexport mcplimit_on_delete
func onDelete(id uint32) (handled bool) { return contexts.Delete(id) }

//go:wasmexport mcplimit_on_request_headers
func onRequestHeaders(id, _, end uint32) proxywasm.Action {
	return contexts.Stream(id).OnRequestHeaders(end != 0)
}

//go:wasmexport mcplimit_on_request_body
func onRequestBody(id, size, end uint32) proxywasm.Action {
	return contexts.Stream(id).OnRequestBody(int(size), end != 0)
}

//go:wasmexport mcplimit_on_request_trailers
func onRequestTrailers(id, _ uint32) proxywasm.Action { return contexts.Stream(id).OnRequestTrailers() }

//go:wasmexport mcplimit_on_response_headers
func onResponseHeaders(id, _, end uint32) proxywasm.Action {
	contexts.Stream(id).OnResponseHeaders(end != 0)
	return proxywasm.Continue
}

//go:wasmexport mcplimit_on_response_body
func onResponseBody(id, size, end uint32) proxywasm.Action {
	contexts.Stream(id).OnResponseBody(int(size), end != 0)
	return proxywasm.Continue
}
