package ratelimit

import (
	"cmp"
	"slices"

	"github.com/dchest/siphash"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// One call can span several requests: through interim results, as a task, or by a cancellation. This file finds out,
// before a request is reserved, which of those it may be part of.

// endpointNeeds is what the buckets of one endpoint need to know of its calls.
type endpointNeeds struct {
	readsCosts, refundsInterim, tracksTasks bool
	// enforcesTasks is tracksTasks without the buckets in shadow mode, which must not cause a rejection.
	enforcesTasks bool
}

func newEndpointNeeds(p *policy.Policy, e *policy.Endpoint) endpointNeeds {
	needs := endpointNeeds{readsCosts: e.SpeaksMCP && p.HasBucketFor(e, (*policy.Bucket).ReadsResponseBody)}
	if e.Protocol == policy.MCP {
		needs.refundsInterim = p.HasBucketFor(e, func(b *policy.Bucket) bool { return b.RefundInterim })
		needs.tracksTasks = p.HasBucketFor(e, (*policy.Bucket).TracksTasks)
		needs.enforcesTasks = p.HasBucketFor(e, func(b *policy.Bucket) bool { return b.TracksTasks() && !b.Shadow })
	}
	return needs
}

// Session is what a request's headers say about how its call can continue.
type Session struct {
	// MayReadResponse reports that a count could depend on the response's body. Only then is Prepare needed.
	MayReadResponse bool
	isStateless     bool
	// idHash is 0 if the request has no session.
	idHash        uint64
	hasSeveralIDs bool
}

// ReadsResponses reports whether ReadSession could return anything but the zero Session for e.
func (l *Limiter) ReadsResponses(e *policy.Endpoint) bool {
	return l.endpoints[e.Index] != endpointNeeds{}
}

// ReadSession returns the session of a request to e.
func (l *Limiter) ReadSession(e *policy.Endpoint, h *classify.RequestHeaders) Session {
	needs := l.endpoints[e.Index]
	s := Session{isStateless: policy.IsStateless(h.Revision), hasSeveralIDs: h.SessionCount > 1}
	s.MayReadResponse = needs.readsCosts || needs.tracksTasks || needs.refundsInterim && s.isStateless
	if needs.tracksTasks && h.SessionID != "" {
		s.idHash = siphash.Hash(l.Epoch.Seed[0], l.Epoch.Seed[1], []byte(h.SessionID))
	}
	return s
}

// Body is the content of a request. One with no JSON-RPC message has one zero message.
type Body struct {
	Messages []jsonrpc.Message
	IsBatch  bool
}

// Clock is read only when the time is needed, since that costs an ABI call.
type Clock interface{ Now() counters.Time }

// Prepare must come between AddCall and Reserve. It applies the cancellations in body, so that those get through
// a full in_flight bucket, and records what to look for in the response.
func (r *Reservation) Prepare(call *classify.Call, body Body, session Session, clock Clock) *badrequest.Error {
	l := r.limiter
	messages := body.Messages
	needs := l.endpoints[call.Endpoint.Index]
	r.session = session
	var err *badrequest.Error
	if needs.tracksTasks {
		if err = checkTrackable(body, session); err == nil || !needs.enforcesTasks {
			err = l.running.cancelRequests(call, messages, session, clock)
		}
	}
	if needs.tracksTasks && !body.IsBatch {
		l.running.identifyRequest(r, call, &messages[0])
		err = cmp.Or(err, l.tasks.prepare(r, call, &messages[0], clock))
	}
	switch m := &messages[0]; {
	case err != nil && needs.enforcesTasks:
		return err
	case body.IsBatch:
		return r.responses.expectBatch(messages, r.charges)
	case m.Kind == policy.Request && session.isStateless && canBeInterim(m.Method):
		refundsInterim := func(c *Charge) bool { return c.Bucket.RefundInterim }
		r.responses.mayBeInterim = slices.ContainsFunc(r.charges, refundsInterim)
	}
	if r.responses.mayBeInterim || r.task.role > taskListener {
		r.responses.count = 1
	}
	r.dependsOnResponse = r.dependsOnResponse || r.responses.mayBeInterim || r.task.role != noTask
	return nil
}

// checkTrackable rejects a request that could hide a task or a cancellation.
func checkTrackable(body Body, session Session) *badrequest.Error {
	switch {
	case session.hasSeveralIDs:
		return badrequest.New(badrequest.Ambiguous, "Mcp-Session-Id is repeated, which servers read differently.")
	case body.IsBatch && slices.ContainsFunc(body.Messages, session.involvesTask):
		return badrequest.New(badrequest.Ambiguous,
			"The revisions that have tasks have no batches. Send each message in a request of its own.")
	default:
		return nil
	}
}
