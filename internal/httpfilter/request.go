package httpfilter

import (
	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/internal/overload"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/policy"
)

// Request is what a stream has read of its request.
type Request struct {
	// Call is valid once IsRouted is true.
	Call classify.Call
	// Messages is empty until the JSON is complete, and again once a large buffer has been freed.
	Messages []jsonrpc.Message
	scanner  jsonrpc.Scanner
	requestState
}

// requestState is the part of a Request that reset zeroes. Headers cannot be read once they are forwarded, so it
// keeps what the body's callbacks need of them.
type requestState struct {
	// IsRouted reports that the request belongs to an endpoint.
	IsRouted bool
	// headerError is enforced only after the attempt is charged.
	headerError *badrequest.Error
	// contentLength is -1 if the length is not declared.
	contentLength int
	// isBodiless reports that a request to an MCP endpoint has no message, and must have no body.
	isBodiless bool
	// holdsHeaders reports that the headers wait for the body's first chunk.
	holdsHeaders bool
	// isBufferedLater reports that a later filter holds the headers until the request ends.
	isBufferedLater bool
	charset         classify.Charset
	errorCodes      reply.ErrorCodes
	session         ratelimit.Session
	corsState

	receivedBytes      int
	bodyStarted, ended bool
	// heldBytes is the size of the chunks that have not been forwarded.
	heldBytes int
	timedOut  bool

	// buffer is the scanner's entry in the buffer budget, or nil.
	buffer *overload.Buffer
	// evicted reports that the scanner's buffer was evicted, and evictedID is the JSON-RPC id that it held.
	evicted   bool
	evictedID string
}

// maxBufferedLater is the largest Content-Length for which hold_headers: later has Envoy's buffer filter hold the
// headers. The generated config has the same bound.
const maxBufferedLater = 99_999

// saveHeaders keeps what later callbacks need of h.
func (r *Request) saveHeaders(f *Filter, h *classify.RequestHeaders) {
	r.IsRouted = true
	if h.Origin != "" {
		r.readOrigin(f, h)
	}
	if !r.speaksMCP() {
		return
	}
	r.contentLength = h.ContentLength
	r.isBodiless = policy.IsBodiless(h.Verb)
	r.errorCodes = reply.GetErrorCodes(h.Revision)
	// A client that expects 100 Continue sends no chunk until the upstream has seen the headers.
	r.holdsHeaders = f.mode.holdsHeaders && !h.ExpectsContinue
	isSmall := h.ContentLength >= 0 && h.ContentLength <= maxBufferedLater
	r.isBufferedLater = f.policy.HeldLater && !h.ExpectsContinue && isSmall
	r.charset = h.Charset
	r.scanner.SetProjection(f.classifier.Projection())
}

func (r *Request) speaksMCP() bool { return r.Call.Endpoint.SpeaksMCP }

// scanChunk passes the current chunk to the scanner. readable is false if the host did not return it.
func (r *Request) scanChunk(host StreamHost, size, maxBody int) (err *badrequest.Error, readable bool) {
	tooLarge := max(r.receivedBytes, r.contentLength) > maxBody
	for offset := 0; offset < size && err == nil; {
		data := host.ReadRequestBody(offset)
		if len(data) == 0 {
			return nil, false
		}
		err = r.scanner.Write(data)
		if err == nil {
			err = r.charset.CheckChunk(data)
		}
		offset += len(data)
		if tooLarge {
			break // the reply needs only the id
		}
	}
	switch {
	case tooLarge:
		return classify.NewBodyTooLargeError(maxBody), true
	case r.Call.Endpoint.RejectBatches && r.scanner.IsBatch():
		const message = "This endpoint takes no batches. Send each message in a request of its own."
		return badrequest.New(badrequest.BatchRejected, message), true
	default:
		return err, true
	}
}

// parseMessages sets Messages from the scanned body.
func (r *Request) parseMessages() *badrequest.Error {
	messages, err := r.scanner.AppendMessages(r.Messages)
	if err != nil {
		return err
	}
	r.Messages = messages
	return r.charset.CheckMessages(messages)
}

// addCall adds the charges of Messages to reservation.
func (r *Request) addCall(reservation *ratelimit.Reservation, clock *Filter) *badrequest.Error {
	reservation.AddCall(&r.Call, r.Messages)
	if err := r.Call.ArgumentError(); err != nil || !r.session.MayReadResponse {
		return err
	}
	body := ratelimit.Body{Messages: r.Messages, IsBatch: r.scanner.IsBatch()}
	return reservation.Prepare(&r.Call, body, r.session, clock)
}

func (r *Request) hasBodyFailed() bool { return r.timedOut || r.evicted }

// getBodyError returns the error of a request of which hasBodyFailed is true.
func (r *Request) getBodyError() *badrequest.Error {
	if r.evicted {
		return badrequest.New(badrequest.PrunedJSONTooLarge,
			"Too many unusually complex messages are being received at once. "+
				"Try again, or send fewer messages at a time.")
	}
	return badrequest.New(badrequest.BodyTimeout, "The body stalled, or came too slowly.")
}

// releaseBuffer removes the scanner's buffer from the budget, and keeps its content.
func (r *Request) releaseBuffer() {
	if r.buffer != nil {
		r.buffer.Release()
		r.buffer = nil
	}
}

// freeLargeBuffer drops the pruned JSON if it is too large to keep for the rest of the stream.
func (r *Request) freeLargeBuffer() {
	if r.scanner.Size() <= overload.FreeBufferSize {
		return
	}
	r.releaseBuffer()
	// The messages and the call point into the buffer.
	r.Messages = nil
	r.Call.SelectMessage(&jsonrpc.Message{})
	r.scanner.FreeBuffer()
}

func (r *Request) reset() {
	const maxPooledMessages = 16
	if cap(r.Messages) > maxPooledMessages {
		r.Messages = nil
	}
	r.Messages = r.Messages[:0]
	r.scanner.Reset()
	r.requestState = requestState{}
}

func getTierName(call *classify.Call) string {
	if call.Tier == nil {
		return ""
	}
	return call.Tier.Name
}
