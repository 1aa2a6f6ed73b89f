package httpfilter

import (
	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/overload"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
)

// Stream is the state machine of one request and its response. After Close it can serve another.
//
// Each request callback runs a step, which returns the next state. transition runs that state's entry action, and
// finishCallback has the last word on what the proxy does.
type Stream struct {
	Request     Request
	Reservation ratelimit.Reservation

	filter *Filter
	host   StreamHost
	// properties is host. An interface conversion costs a lookup, so it is done once.
	properties classify.Properties
	// onReady queues the stream for OnResume.
	onReady  func()
	log      streamLog
	response responseReader
	budget   budgetWriter
	streamState
}

// streamState is the part of a Stream that Close zeroes.
type streamState struct {
	state state
	timer timer
	// Rejection is nil unless the request is rejected, or would be if the policy were not in shadow mode.
	Rejection *Rejection
	usage     *ratelimit.UsageQuery
	resets    overload.ResetState
	// holdsBodyPermit reports that the reservation has a permit of the cap on incomplete bodies.
	holdsBodyPermit bool
	// headersForwarded reports that the request's headers have gone on to the next filter.
	headersForwarded bool
	// paused reports that the proxy is holding part of the request, and may have stopped reading from the client.
	paused bool
	// inFirstChunk reports that the current callback is for the body's first chunk.
	inFirstChunk bool
	// responseStarted reports that the upstream or a filter has sent response headers.
	responseStarted     bool
	replySent, panicked bool
}

type state uint8

const (
	stateRouting          state = iota // the endpoint and the caller are not known yet
	stateReservingAttempt              // the before_auth buckets are being reserved
	stateReadingBody                   // the JSON is incomplete
	stateHoldingBody                   // the JSON is incomplete, and neither it nor the headers are forwarded
	stateAwaitingEnd                   // the JSON is complete, but permits are reserved only at the request's end
	stateReservingCall                 // the other buckets are being reserved
	stateAdmitted                      // the call is reserved, and only white space may follow its JSON
	statePassthrough                   // nothing more can be rejected
	stateReadingUsage                  // a usage endpoint is reading the caller's counters
	stateRejected                      // Stream.Rejection has just been set
	stateAwaitingReply                 // the rejection is enforced, and its local reply is not due yet
	stateReplied                       // the local reply is sent
)

// NewStream returns a stream that reaches the proxy through host.
func (f *Filter) NewStream(host StreamHost) *Stream {
	s := &Stream{filter: f, host: host, properties: host}
	s.onReady = func() { f.scheduler.ready = append(f.scheduler.ready, host) }
	s.Reservation.Init(f.Limiter, s.onReady)
	s.log = streamLog{filter: f, host: host, request: &s.Request, reservation: &s.Reservation}
	s.response = responseReader{filter: f, host: host, request: &s.Request, reservation: &s.Reservation, log: &s.log}
	s.budget = budgetWriter{filter: f, call: &s.Request.Call, reservation: &s.Reservation, response: host}
	return s
}

// transition enters next, and each state that follows from it. No other function changes the state.
func (s *Stream) transition(next state) Action {
	for {
		s.state = next
		switch next {
		case stateReservingAttempt:
			next = s.reserveAttempt()
		case stateReservingCall:
			next = s.reserveCall()
		case stateReadingUsage:
			next = s.readUsage()
		case stateRejected:
			next = s.enforceRejection()
		case stateHoldingBody:
			return Hold
		case stateAwaitingEnd:
			return s.filter.mode.awaitEndAction
		case statePassthrough:
			s.stopAwaitingBody()
			s.Request.freeLargeBuffer()
			return Continue
		case stateAdmitted:
			s.Request.freeLargeBuffer()
			return Continue
		case stateAwaitingReply:
			s.accountBuffer()
			return Discard
		case stateReplied:
			s.sendLocalReply()
			return Discard
		default:
			return Continue
		}
		if next == s.state { // the rate limit service must respond first
			return Pause
		}
	}
}

// finishCallback is the only exit of the request callbacks, also after a panic.
func (s *Stream) finishCallback(action Action) Action {
	if action == Continue && s.inFirstChunk && s.mustDelayHeaders() {
		action = Hold
		s.filter.scheduler.startTimer(s, timerForwardHeaders, 0)
		// With this much held, the proxy may have stopped reading from the client.
		if s.Request.receivedBytes > maxHeldBytes {
			s.filter.scheduler.tickNow()
		}
	}
	s.inFirstChunk = false
	s.headersForwarded = s.headersForwarded || action == Continue
	s.paused = action == Pause || action == Hold && s.Request.bodyStarted
	return action
}

// mustDelayHeaders reports whether trailers could follow a first chunk that is about to release held headers.
//
// When a filter releases held headers during a chunk, Envoy also forwards any trailers that it has. If an earlier
// filter paused the request, as an auth filter does, those may have arrived before this filter saw the chunk. Envoy
// then forwards them a second time, which ends the request twice on a shared upstream connection. A module cannot
// see such trailers, so the headers wait for the request's next callback or, if none comes, for the next tick.
func (s *Stream) mustDelayHeaders() bool {
	r := &s.Request
	return !s.headersForwarded && !r.ended && r.receivedBytes >= r.contentLength
}

func (s *Stream) endHeaderDelay() {
	if s.state == statePassthrough {
		s.stopAwaitingBody()
	} else {
		s.filter.scheduler.startBodyTimer(s)
	}
}

// OnRequestHeaders is the first callback.
func (s *Stream) OnRequestHeaders(endOfStream bool) Action {
	s.Request.ended = endOfStream
	action := s.transition(s.readHeaders())
	if s.state == stateReadingBody && s.Request.holdsHeaders {
		action = Hold
	}
	return s.finishCallback(action)
}

// OnRequestBody is the callback for a chunk of size bytes. Trailers count as an empty last chunk.
func (s *Stream) OnRequestBody(size int, endOfStream bool) Action {
	r := &s.Request
	r.receivedBytes += size
	r.ended = endOfStream
	if s.timer.reason == timerForwardHeaders {
		s.endHeaderDelay()
	}
	if r.ended && s.state != stateAwaitingReply {
		s.stopAwaitingBody()
	}
	var action Action
	switch s.state {
	case statePassthrough:
	case stateReplied:
		action = Discard
	case stateReadingUsage:
		action = s.transition(stateReadingUsage)
	case stateAwaitingReply:
		action = s.transition(s.scheduleReply())
	default:
		s.inFirstChunk = !r.bodyStarted
		r.bodyStarted = true
		action = s.transition(s.readChunk(size))
	}
	return s.finishCallback(action)
}

// OnResume continues a stream whose timer has expired, or for which the rate limit service has responded.
func (s *Stream) OnResume() Action {
	var action Action
	switch {
	case s.state == stateAwaitingReply:
		action = s.transition(s.scheduleReply())
	case s.state == stateReservingAttempt || s.state == stateReservingCall || s.state == stateReadingUsage:
		action = s.transition(s.state)
	case s.timer.reason != timerStopped && s.Request.hasBodyFailed():
		action = s.transition(s.rejectBadRequest(s.Request.getBodyError()))
	case s.timer.reason == timerForwardHeaders:
		s.endHeaderDelay()
	default: // a chunk has arrived since the stream became ready, and has done the work
		return Pause
	}
	if action == Continue && !s.paused {
		return Pause
	}
	return s.finishCallback(action)
}

// OnPanic replaces the result of a request callback that has panicked.
func (s *Stream) OnPanic() Action {
	s.panicked = true
	var action Action
	switch s.state {
	case statePassthrough:
	case stateReplied:
		action = Discard
		if !s.replySent {
			s.replySent = true
			s.host.SendLocalReply(unavailableResponse)
		}
	case stateAwaitingReply:
		action = s.transition(stateReplied)
	default:
		action = s.transition(s.failInternally())
	}
	return s.finishCallback(action)
}

// OnResponseHeaders is the callback for the start of the response, also of a local reply.
func (s *Stream) OnResponseHeaders(endOfStream bool) {
	s.responseStarted = true
	if s.Request.isCrossOrigin && s.filter.mode.enforces {
		s.response.addCORSHeaders(&s.Request)
	}
	if !s.Request.IsRouted || s.isRejectionEnforced() {
		return
	}
	// An upstream that responds has chosen to work with what it has, so the rest of the body needs no deadline.
	if s.state == stateAdmitted {
		s.stopAwaitingBody()
	}
	f := s.filter
	if f.resetGuard.IsActive() {
		f.resetGuard.RecordResponse(&s.resets, s.getClientKey())
	}
	if s.Request.Call.IsPreflight {
		s.response.checkPreflightResponse(&s.Request.Call)
	}
	s.response.ended = endOfStream
	s.response.readHeaders()
	s.log.updateOutcome()
	if s.Rejection == nil && f.mode.enforces {
		s.budget.addAdmittedHeaders()
		if !f.mode.readsCall {
			s.response.amendChallenge(&s.Request)
		}
	}
}

// ReadsResponseBody reports whether OnResponseBody could do anything.
func (s *Stream) ReadsResponseBody() bool {
	return s.Reservation.HoldsPermits() || s.response.isReading
}

// OnResponseBody is the callback for a response chunk of size bytes.
func (s *Stream) OnResponseBody(size int, endOfStream bool) {
	if !s.isRejectionEnforced() {
		s.response.ended = endOfStream
		s.response.readChunk(size)
	}
}

// Close is the last callback, however the stream ended. If it panics, the Reservation must be reset, and the stream
// must not be used again.
func (s *Stream) Close() {
	s.filter.scheduler.stopTimer(s)
	s.resets.EndDelay()
	s.Request.freeLargeBuffer()
	if s.Reservation.HasPendingCharges() {
		s.Reservation.Cancel(s.filter.Now())
	}
	if s.Reservation.NeedsCommit() {
		if s.state == stateAdmitted {
			s.Reservation.AbandonPending(s.filter.Now())
		}
		s.response.close()
	}
	if s.usage != nil {
		s.usage.Cancel()
	}
	if s.wouldResetUpstream() {
		s.recordDisconnect()
	}
	if s.Request.isPreflight {
		checkPreflightDisconnect(s)
	}
	s.Reservation.Reset()
	s.Request.reset()
	s.response.reset()
	s.log.streamLogState = streamLogState{}
	s.streamState = streamState{}
}
