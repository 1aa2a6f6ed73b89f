package emulator

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
)

// A Request is what is known of a stream when its headers arrive.
type Request struct {
	Headers Headers // in lower case, the pseudo-headers included
	Address string  // source.address, as ip:port
	Peer    string  // the URI in the client's certificate
	// FilterState is the filter state that earlier filters have set.
	FilterState map[string]string
	Auth        AuthResult
	// Authenticate, if set, computes the result instead of Auth, from the headers as the Auth filter gets them.
	Authenticate func(Headers) AuthResult
}

// An AuthResult is the decision of the chain's Auth filter on a request.
type AuthResult struct {
	DenyStatus  int            // respond with this status; 0 lets the request pass
	DenyHeaders Headers        // the headers of that response
	Metadata    map[string]any // JSON values, by the name of the filter that sets them
	SetHeaders  Headers        // replace these request headers; an empty value removes one
}

// A Response is what a client, or a plugin that made a callout, receives.
type Response struct {
	Status  int
	Headers Headers
	Body    string
	Local   bool // a local reply: made by a filter, not by the upstream
}

// Upstream is what the server has received.
type Upstream struct {
	Headers Headers // nil until they arrive
	Body    []byte
	Ended   bool
}

// A Stream is one request and its response on a worker's filter chain.
type Stream struct {
	Upstream    Upstream
	Response    *Response // nil until the client has one
	Reset       bool      // a filter sent a local reply after the upstream's response had started
	Ended       bool      // the client has sent everything
	Closed      bool
	FilterState map[string]string

	request       Request
	metadata      map[string]any
	filters       []*streamFilter // those whose context exists
	first         receiver
	upstreamReset bool
}

// A receiver is an element of the request's path: a plugin's filter, the Auth filter or the upstream.
type receiver interface {
	onHeaders(end bool)
	onData(data []byte, end bool)
	onTrailers()
}

// Open sends a request's headers; end says that no body follows.
func (w *Worker) Open(request Request, end bool) *Stream {
	if w.vm.dead {
		if err := w.loadChain(w.proxy.config.Chain); err != nil {
			return &Stream{Response: &Response{Status: http.StatusServiceUnavailable, Local: true}, Closed: true}
		}
	}
	request.Headers = slices.Clone(request.Headers)
	s := &Stream{request: request, Ended: end, FilterState: map[string]string{}}
	maps.Copy(s.FilterState, request.FilterState)
	s.first = upstreamReceiver{s}
	for _, p := range slices.Backward(w.chain) {
		if p == nil {
			s.first = authFilter{s.first, s}
		} else {
			s.first = &streamFilter{plugin: p, stream: s, next: s.first}
		}
	}
	s.runIfActive(func() { s.first.onHeaders(end) })
	return s
}

// Data sends one chunk of the body.
func (s *Stream) Data(chunk string, end bool) {
	s.runIfActive(func() {
		s.Ended = end
		s.first.onData([]byte(chunk), end)
	})
}

// Trailers ends the request with trailers.
func (s *Stream) Trailers() {
	s.runIfActive(func() {
		s.Ended = true
		s.first.onTrailers()
	})
}

func (s *Stream) runIfActive(step func()) {
	if !s.isStopped() {
		step()
	}
}

// isStopped reports whether the request goes no further.
func (s *Stream) isStopped() bool {
	return s.Closed || s.Reset || s.Response != nil && s.Response.Local
}

// Orphaned reports whether the stream's VM has died. Nothing resumes such a stream if it was paused.
func (s *Stream) Orphaned() bool { return len(s.filters) > 0 && s.filters[0].plugin.vm.dead }

// Respond passes the upstream's response headers through the filters. The stream stays open until Close, as for a
// streamed response.
func (s *Stream) Respond(response Response) {
	if s.isStopped() {
		return
	}
	response.Headers = append(Headers{{":status", strconv.Itoa(response.Status)}}, response.Headers...)
	s.Response = &response
	for _, f := range slices.Backward(s.filters) {
		f.responseHeaders = &response.Headers
		f.plugin.vm.call(f.scope, OnResponseHeaders, Args{Number: len(response.Headers)})
		f.responseHeaders = nil
	}
	response.Status, _ = strconv.Atoi(response.Headers.Get(":status")) // a filter may have changed it
}

// RespondData passes one chunk of the response's body through the filters.
func (s *Stream) RespondData(chunk string, end bool) {
	s.Response.Body += chunk
	s.runResponseBodyCallbacks(chunk, end)
}

func (s *Stream) runResponseBodyCallbacks(chunk string, end bool) {
	for _, f := range slices.Backward(s.filters) {
		f.responseBody = []byte(chunk)
		f.plugin.vm.call(f.scope, OnResponseBody, Args{len(chunk), end})
		f.responseBody = nil
	}
}

// replyLocally sends a filter's reply through the response callbacks, the sender's own included.
func (s *Stream) replyLocally(reply Response) {
	switch {
	case s.isStopped():
	case s.Response != nil:
		s.Reset = true
	default:
		s.Respond(reply)
		s.runResponseBodyCallbacks(reply.Body, true)
	}
}

// ResetUpstream ends the stream as an upstream reset does after the response has started.
func (s *Stream) ResetUpstream() {
	s.upstreamReset = true
	s.Close()
}

// Close ends the stream, whether it completed, was reset, or its client disconnected.
func (s *Stream) Close() {
	if s.Closed {
		return
	}
	s.Closed = true
	for _, callback := range []Callback{OnLog, OnDone, OnDelete} {
		for _, f := range s.filters {
			f.plugin.vm.call(f.scope, callback, Args{})
		}
	}
	for _, f := range s.filters {
		delete(f.plugin.vm.scopes, f.id)
		f.plugin.release()
	}
}

type authFilter struct {
	receiver
	stream *Stream
}

func (a authFilter) onHeaders(end bool) {
	s := a.stream
	result := s.request.Auth
	if s.request.Authenticate != nil {
		result = s.request.Authenticate(s.request.Headers)
	}
	if result.DenyStatus != 0 {
		s.replyLocally(Response{Status: result.DenyStatus, Headers: result.DenyHeaders, Local: true})
		return
	}
	s.metadata = result.Metadata
	for _, header := range result.SetHeaders {
		s.request.Headers = s.request.Headers.Without(header[0])
		if header[1] != "" {
			s.request.Headers = append(s.request.Headers, header)
		}
	}
	a.receiver.onHeaders(end)
}

type upstreamReceiver struct{ *Stream }

func (s upstreamReceiver) onHeaders(end bool) {
	s.Upstream.Headers, s.Upstream.Ended = s.request.Headers, end
}

func (s upstreamReceiver) onData(data []byte, end bool) {
	s.Upstream.Body, s.Upstream.Ended = append(s.Upstream.Body, data...), end
}

func (s upstreamReceiver) onTrailers() { s.Upstream.Ended = true }
