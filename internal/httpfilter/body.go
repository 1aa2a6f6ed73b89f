package httpfilter

import (
	"strings"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/overload"
	"github.com/mcplimit/mcplimit/policy"
)

// readChunk is the step for a chunk of size bytes.
func (s *Stream) readChunk(size int) state {
	r := &s.Request
	switch {
	case r.hasBodyFailed():
		return s.rejectBadRequest(r.getBodyError())
	case r.isBodiless && size > 0:
		return s.rejectBadRequest(classify.NewUnexpectedBodyError(r.Call.Field(policy.FieldVerb)))
	case r.isBodiless:
		return s.state
	case s.state == stateReadingBody:
		r.heldBytes = size
	default:
		r.heldBytes += size
	}
	err, readable := r.scanChunk(s.host, size, s.filter.policy.MaxBody)
	switch {
	case !readable:
		return s.failInternally()
	case err != nil:
		return s.rejectBadRequest(err)
	case s.state == stateAwaitingEnd:
		return s.awaitEndForPermits()
	case s.state != stateReadingBody && s.state != stateHoldingBody:
		// A later buffer filter forwards the headers only at the request's end.
		if s.resets.ForwardedAt != 0 && r.isBufferedLater && r.ended {
			s.resets.ForwardedAt = s.filter.Now()
		}
		return s.state
	// On HTTP/1 the end comes in an empty chunk, and by then the upstream would have every byte.
	case r.scanner.IsComplete() || r.ended || r.receivedBytes == r.contentLength:
		return s.addMessages()
	default:
		return s.awaitBody()
	}
}

// awaitBody waits for the rest of the request's JSON. What has arrived is forwarded, unless the client has caused
// resets and the request is small enough to hold. Its rejection then resets nothing, and needs no delay or block.
func (s *Stream) awaitBody() state {
	guard := &s.filter.resetGuard
	r := &s.Request
	if !guard.IsActive() || s.headersForwarded || r.isBufferedLater {
		return s.keepBuffer(stateReadingBody)
	}
	canHold := r.holdsHeaders && r.bodyStarted && max(r.receivedBytes, r.contentLength) <= maxHeldBytes
	switch {
	case canHold && guard.IsTracked(s.getClientKey()):
		return s.keepBuffer(stateHoldingBody)
	case s.rejectIfBlocked(overload.BodyIncomplete):
		return stateRejected
	default:
		return s.keepBuffer(stateReadingBody)
	}
}

// addMessages is the step for a complete JSON value. It adds the call's charges.
func (s *Stream) addMessages() state {
	r := &s.Request
	// An empty body can run nothing, and some clients send one to get the server's OAuth challenge.
	if r.receivedBytes == 0 {
		r.isBodiless = true
		return s.addEmptyCall()
	}
	err := r.parseMessages()
	if err == nil {
		if s.filter.resetGuard.IsActive() && s.rejectIfBlocked(overload.BodyComplete) {
			return stateRejected
		}
		err = r.addCall(&s.Reservation, s.filter)
	}
	if err != nil {
		return s.rejectBadRequest(err)
	}
	return s.awaitEndForPermits()
}

// maxHeldBytes is the most that the proxy is asked to hold while a request's end is awaited. With more it might stop
// reading from the client, and the end would never come.
const maxHeldBytes = 16 << 10

// awaitEndForPermits makes a call that needs permits wait for the end of its request. Otherwise a client could hold a
// permit by never ending a request, which most servers would not even start to run.
func (s *Stream) awaitEndForPermits() state {
	r := &s.Request
	endCanArrive := r.heldBytes <= maxHeldBytes || r.receivedBytes == r.contentLength
	if r.ended || !endCanArrive || !s.Reservation.NeedsPermits() {
		r.releaseBuffer()
		return stateReservingCall
	}
	return s.keepBuffer(stateAwaitingEnd)
}

// keepBuffer returns next, unless the budget has no space for the pruned JSON until the next callback.
func (s *Stream) keepBuffer(next state) state {
	s.accountBuffer()
	if s.Request.evicted {
		return s.rejectBadRequest(s.Request.getBodyError())
	}
	return next
}

// accountBuffer charges the pruned JSON to the buffer budget, which may evict it.
func (s *Stream) accountBuffer() {
	r := &s.Request
	if r.scanner.Size() <= overload.FreeBufferSize {
		return
	}
	if r.buffer == nil {
		r.buffer = s.filter.buffers.Register(s.getClientKey(), s.onBufferEvicted)
	}
	r.buffer.Resize(r.scanner.Size())
}

// onBufferEvicted may run in another stream's callback, so it leaves the rejection to the timer. A request that is
// rejected already gets its local reply without the ids of a batch.
func (s *Stream) onBufferEvicted() {
	r := &s.Request
	r.evictedID = strings.Clone(r.scanner.ID()) // a substring would keep a copy of the whole buffer
	r.freeLargeBuffer()
	r.evicted = true
	if s.state != stateAwaitingReply {
		s.filter.scheduler.startTimer(s, timerBufferEvicted, 0)
	}
}

// stopAwaitingBody is called when the request has ended, or when the rest of it no longer matters.
func (s *Stream) stopAwaitingBody() {
	f := s.filter
	f.scheduler.stopTimer(s)
	if s.holdsBodyPermit && s.Reservation.HoldsPermits() {
		s.holdsBodyPermit = false
		f.bodyCap.ReleasePermit(&s.Reservation, f.Now())
	}
}
