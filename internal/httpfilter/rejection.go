package httpfilter

import (
	"time"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/overload"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// Rejection is why a request may not proceed.
type Rejection struct {
	// Decision is an OverLimit or an Error, unless requestError is set.
	Decision     ratelimit.Decision
	requestError *badrequest.Error
	// The local reply is sent no earlier than notBefore and, if deadline is not 0, no later than that.
	notBefore, deadline counters.Time
}

// rejectDecision is the step for a call that exceeds a limit or cannot be counted.
func (s *Stream) rejectDecision(decision ratelimit.Decision) state {
	rejection := &Rejection{Decision: decision}
	s.log.logDecision(&rejection.Decision)
	s.Rejection = rejection
	return stateRejected
}

// rejectBadRequest is the step for a request that the endpoint cannot accept.
func (s *Stream) rejectBadRequest(err *badrequest.Error) state {
	s.log.logBadRequest(err.Cause)
	s.Rejection = &Rejection{requestError: err}
	return stateRejected
}

// rejectIfBlocked asks the reset guard about a request to an MCP endpoint that the upstream has not seen. It is called
// before the call's charges are added, so a blocked call spends nothing. After true, the next state is stateRejected.
func (s *Stream) rejectIfBlocked(body overload.BodyState) bool {
	f := s.filter
	if s.headersForwarded && !s.Request.isBufferedLater || !s.Request.speaksMCP() {
		return false
	}
	key := s.getClientKey()
	if !f.resetGuard.IsTracked(key) {
		return false
	}
	block := f.resetGuard.Check(&s.resets, key, body, f.Now())
	if block == nil {
		return false
	}
	err := badrequest.New(badrequest.TooManyResets, "Too many of your requests were refused or abandoned just now.")
	if block.ByAddress {
		err.Message = "Too many requests from your address were refused or abandoned just now."
	}
	err.RetryAfter = block.RetryAfter
	s.rejectBadRequest(err)
	return true
}

// failInternally is the step for a request that the filter could not read or handle.
func (s *Stream) failInternally() state {
	f := s.filter
	decision := ratelimit.Decision{Code: ratelimit.Error, Cause: telemetry.InternalFailure, At: f.Now()}
	if f.policy.OnFailure != policy.FailOpen {
		return s.rejectDecision(decision)
	}
	s.log.logDecision(&decision)
	s.Reservation.Cancel(decision.At)
	return statePassthrough
}

// enforceRejection is the entry action of stateRejected. In shadow mode the request proceeds, but is charged nothing
// more, so that the counts are those that enforcing would give.
func (s *Stream) enforceRejection() state {
	f := s.filter
	now := f.Now()
	s.Reservation.Cancel(now) // a request error or a panic can leave charges pending
	if !f.mode.enforces {
		if !f.mode.readsCall {
			f.writeHandoff(s.host, &s.Reservation, handoffWouldReject)
		}
		return statePassthrough
	}
	rejection := s.Rejection
	if s.wouldResetUpstream() && !s.Request.timedOut {
		delay := f.resetGuard.RecordRejection(&s.resets, s.getClientKey(), now)
		rejection.notBefore = now + counters.Time(delay)
	}
	if s.paused {
		// The proxy may have stopped reading from the client, and then the request's end would never come.
		rejection.deadline = now + counters.Time(time.Second)
	}
	return s.scheduleReply()
}

func (s *Stream) isRejectionEnforced() bool { return s.Rejection != nil && s.filter.mode.enforces }

// scheduleReply decides whether the local reply is due. A reply before the request's end closes an HTTP/1 client's
// connection, so it waits for the end where that can be expected soon.
func (s *Stream) scheduleReply() state {
	f := s.filter
	r := &s.Request
	rejection := s.Rejection
	tooLarge := r.receivedBytes > f.policy.MaxBody ||
		rejection.requestError != nil && rejection.requestError.Cause.Status() == httpstatus.RequestEntityTooLarge
	awaitsEnd := r.bodyStarted && !r.ended && !r.timedOut && !tooLarge && !s.responseStarted && !s.panicked
	switch now := f.Now(); {
	case now < rejection.notBefore && !s.responseStarted:
		f.scheduler.startTimer(s, timerLocalReply, rejection.notBefore)
	case !awaitsEnd || rejection.deadline != 0 && now >= rejection.deadline:
		return stateReplied
	case rejection.deadline != 0:
		f.scheduler.startTimer(s, timerLocalReply, rejection.deadline)
	default:
		f.scheduler.startBodyTimer(s)
	}
	return stateAwaitingReply
}

// unavailableResponse is the local reply when no template applies, or when rendering one has panicked.
var unavailableResponse = &reply.Response{Status: httpstatus.ServiceUnavailable}

// sendLocalReply is the entry action of stateReplied.
func (s *Stream) sendLocalReply() {
	f := s.filter
	s.resets.EndDelay()
	s.resets.RefundPrepaid()
	s.stopAwaitingBody()
	response := unavailableResponse
	if s.Rejection == nil {
		response = renderUsage(f.policy, &s.Request, s.usage, f.Now())
	} else if s.Request.IsRouted {
		response = renderRejection(s, f.Now())
	}
	s.replySent = true
	s.host.SendLocalReply(response)
	s.Request.freeLargeBuffer()
}

// wouldResetUpstream reports whether ending the stream now would reset it on the upstream connection.
func (s *Stream) wouldResetUpstream() bool {
	if s.responseStarted || !s.headersForwarded {
		return false
	}
	// A later buffer filter releases the headers when it gets the request's end.
	return !s.Request.isBufferedLater || s.Request.ended && s.state == stateAdmitted
}

// recordDisconnect is called for a stream that ends while wouldResetUpstream is true.
func (s *Stream) recordDisconnect() {
	f := s.filter
	if !f.mode.readsCall || s.state == stateReplied || !s.Request.IsRouted || !s.Request.speaksMCP() {
		return
	}
	if s.state == stateAdmitted {
		f.resetGuard.RecordAdmittedDisconnect(&s.resets, s.getClientKey(), s.Reservation.ReservedAt, f.Now())
	} else {
		// A call that was not admitted has spent nothing, so only the penalty bounds its resets, early or not.
		f.resetGuard.RecordEarlyDisconnect(&s.resets, s.getClientKey(), f.Now())
	}
}

func (s *Stream) getClientKey() overload.ClientKey {
	return overload.NewClientKey(&s.Request.Call, s.Reservation.Credential.IsNew())
}
