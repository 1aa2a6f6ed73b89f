package httpfilter

import (
	"slices"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/policy"
)

// readHeaders is the first step. It finds the endpoint and the caller, and adds the attempt's charges.
func (s *Stream) readHeaders() state {
	f := s.filter
	h := &f.headers
	h.Read(s.host.GetRequestHeaders())
	target := f.classifier.Route(h)
	endpoint := target.Endpoint
	if endpoint == nil {
		if f.mode.readsCall && h.LooksLikeMCP() {
			f.metrics.Increment(f.metrics.UnmatchedRequests)
		}
		return statePassthrough
	}
	if !f.Limiter.HasEpoch {
		f.retryEpoch()
	}
	r := &s.Request
	call := &r.Call
	r.headerError = call.Begin(f.classifier, &target, h, s.properties)
	r.saveHeaders(f, h)
	if r.isPreflight {
		readPreflight(s, &target, h)
	}
	// A server accepts a preflight from anyone, so that says nothing about the client.
	if !call.IsPreflight && f.Limiter.TracksCredential(call) {
		s.Reservation.LoadCredentialStatus(call, f.Now())
	}
	if f.Limiter.ReadsResponses(endpoint) {
		r.session = f.readSession(s.host, endpoint, h)
	}
	if !f.mode.readsCall {
		r.headerError = f.normalizeToken(s.host, h)
		s.Reservation.AddAttempt(call)
		return stateReservingAttempt
	}

	if r.headerError == nil {
		r.headerError = f.validateHeaders(h, &target, call)
	}
	f.metrics.CountIdentities(call)
	if f.mode.readsHandoff {
		status := f.readHandoff(s.host, call)
		s.log.hasVerdict = status != handoffPassed
		if status == handoffWouldReject {
			return statePassthrough
		}
	}
	if endpoint.Require != nil && !call.HasIdentity(endpoint.Require) && !r.isPreflight {
		return s.rejectBadRequest(badrequest.New(badrequest.Unauthorized, "This endpoint needs credentials."))
	}
	if !r.ended && endpoint.SpeaksMCP {
		s.holdsBodyPermit = f.bodyCap.AddPermit(&s.Reservation, call, f.scheduler.timed.Len())
		f.scheduler.startBodyTimer(s)
	}
	s.Reservation.AddAttempt(call)
	return stateReservingAttempt
}

// readSession also keeps a caller from hiding its actual cost or its task in a compressed response. With two stages the
// first one changes the header, because Envoy then selects the route again, which must happen before the auth filter.
func (f *Filter) readSession(host StreamHost, e *policy.Endpoint, h *classify.RequestHeaders) ratelimit.Session {
	const name, identity = "accept-encoding", "identity"
	session := f.Limiter.ReadSession(e, h)
	acceptsEncoding := func(header classify.Header) bool { return header[0] == name && header[1] != identity }
	if session.MayReadResponse && f.mode.enforces && slices.ContainsFunc(h.All, acceptsEncoding) {
		host.SetRequestHeader(name, identity)
	}
	return session
}

// normalizeToken runs before the auth filter, and makes sure that it verifies the token that the upstream will read.
func (f *Filter) normalizeToken(host StreamHost, h *classify.RequestHeaders) *badrequest.Error {
	if !f.classifier.TakesClaims() {
		return nil
	}
	if err := h.CheckOneToken(); err != nil {
		return err
	}
	if value, differs := h.CanonicalBearer(); differs && f.mode.enforces {
		host.SetRequestHeader("authorization", value)
	}
	return nil
}

// validateToken runs after the auth filter, and rejects a token that it may have missed and the upstream may read.
func (f *Filter) validateToken(h *classify.RequestHeaders, call *classify.Call) *badrequest.Error {
	if !f.policy.ExpectsJWT || !f.classifier.TakesClaims() {
		return nil
	}
	if err := h.CheckOneToken(); err != nil || call.IsVerified() {
		return err
	}
	// In shadow mode the first stage has not normalized the header, but it would when enforcing.
	if _, differs := h.CanonicalBearer(); differs && f.mode.readsHandoff && !f.mode.enforces {
		return nil
	}
	return h.CheckTokenLocation()
}

// validateHeaders returns why the endpoint cannot accept a request with these headers, or nil.
func (f *Filter) validateHeaders(
	h *classify.RequestHeaders, target *classify.Target, call *classify.Call,
) *badrequest.Error {
	if err := f.classifier.CheckRoute(h, target); err != nil {
		return err
	}
	if err := f.validateToken(h, call); err != nil || !call.Endpoint.SpeaksMCP {
		return err
	}
	if err := h.CheckMCP(); err != nil {
		return err
	}
	// If a first chunk is sure to come, the 413 waits for it. It holds the id, without which clients drop their
	// session.
	if h.ContentLength > f.policy.MaxBody && h.ExpectsContinue {
		return classify.NewBodyTooLargeError(f.policy.MaxBody)
	}
	return nil
}
