package httpfilter

import (
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/internal/overload"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/policy"
)

// reserveAttempt is the entry action of stateReservingAttempt.
func (s *Stream) reserveAttempt() state {
	if next, reserved := s.reservePending(); !reserved {
		return next
	}
	switch r := &s.Request; {
	case r.headerError != nil:
		return s.rejectBadRequest(r.headerError)
	case r.isUsagePreflight:
		s.log.logAdmitted()
		return stateReplied
	case !s.filter.mode.readsCall:
		status := handoffPassed
		if s.log.hasVerdict {
			status = handoffHasVerdict
		}
		s.filter.writeHandoff(s.host, &s.Reservation, status)
		return statePassthrough
	case r.isBodiless || !r.speaksMCP():
		return s.addEmptyCall()
	case r.ended:
		return s.addMessages()
	case r.holdsHeaders && !s.paused:
		return stateReadingBody
	default:
		return s.awaitBody()
	}
}

// addEmptyCall adds the charges of a request that has no JSON-RPC message.
func (s *Stream) addEmptyCall() state {
	if s.filter.resetGuard.IsActive() && s.rejectIfBlocked(overload.BodyComplete) {
		return stateRejected
	}
	r := &s.Request
	r.Messages = append(r.Messages, jsonrpc.Message{})
	_ = r.addCall(&s.Reservation, s.filter) // with no message there is no call to hide
	return stateReservingCall
}

// reserveCall is the entry action of stateReservingCall.
func (s *Stream) reserveCall() state {
	if next, reserved := s.reservePending(); !reserved {
		return next
	}
	if s.Reservation.HoldsPermits() {
		s.Reservation.StartCall(s.Request.Call.Endpoint, s.Request.Messages)
		s.response.provesCompletion = false // response headers that came before the call prove nothing
	}
	s.log.logAdmitted()
	f := s.filter
	switch call := &s.Request.Call; {
	case call.Endpoint.SpeaksMCP:
		return stateAdmitted
	case call.Endpoint.Protocol != policy.Usage || call.Field(policy.FieldVerb) != "GET" || !f.mode.enforces:
		return statePassthrough
	case call.CandidateCount() > 1: // one credential may be a header that the client added, naming somebody else
		const message = "Send one credential to see its usage."
		return s.rejectBadRequest(badrequest.New(badrequest.TooManyCredentials, message))
	default:
		s.usage = f.Limiter.NewUsageQuery(call, s.onReady, f.Now())
		return stateReadingUsage
	}
}

// reservePending reserves the pending charges. Unless the request may proceed, it returns the next state.
func (s *Stream) reservePending() (next state, reserved bool) {
	if !s.Reservation.HasPendingCharges() {
		return 0, true
	}
	f := s.filter
	decision := f.Limiter.Reserve(&s.Reservation, f.Now())
	for i := range decision.Unenforced {
		s.log.logDecision(&decision.Unenforced[i])
	}
	switch decision.Code {
	case ratelimit.OK:
		return 0, true
	case ratelimit.Pending:
		return s.state, false
	default:
		return s.rejectDecision(decision), false
	}
}

// readUsage is the entry action of stateReadingUsage.
func (s *Stream) readUsage() state {
	f := s.filter
	switch decision := f.Limiter.ReadUsage(s.usage, f.Now()); decision.Code {
	case ratelimit.OK:
		return stateReplied
	case ratelimit.Pending:
		return stateReadingUsage
	default:
		return s.rejectDecision(decision)
	}
}
