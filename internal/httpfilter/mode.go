package httpfilter

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// mode is what the policy's stage and shadow settings mean for a stream. It is computed once.
type mode struct {
	// readsCall is false in the before_auth stage, which only charges the attempt and writes the stage handoff.
	readsCall bool
	// readsHandoff is true in the after_auth stage.
	readsHandoff bool
	// handoffMayHaveVerdict reports that the first stage can pass on a request with a verdict other than admitted.
	handoffMayHaveVerdict bool
	// handoffStateName names the filter state that holds the stage handoff.
	handoffStateName string

	// enforces is false in shadow mode, where nothing is rejected and nothing is added to a response.
	enforces bool
	// holdsHeaders reports that the request's headers wait for the first chunk of its body.
	holdsHeaders bool
	// awaitEndAction is the action for a complete message that must wait for the end of its request.
	awaitEndAction Action
	// badRequestVerdict is the verdict on a request error.
	badRequestVerdict telemetry.Verdict

	logsAdmitted, logsRejected bool
	// logsOutcome reports that a response can change a line of the access log.
	logsOutcome bool
}

func newMode(p *policy.Policy) mode {
	mayPassWithVerdict := func(b *policy.Bucket) bool {
		return b.BeforeAuth && (b.Shadow || p.OnFailure != policy.FailClosed)
	}
	m := mode{
		readsCall:             p.Stage != policy.StageBeforeAuth,
		readsHandoff:          p.Stage == policy.StageAfterAuth,
		handoffMayHaveVerdict: p.Shadow || slices.ContainsFunc(p.Buckets, mayPassWithVerdict),
		handoffStateName:      telemetry.FilterStateName + ".receipt." + p.Name, // a released name
		enforces:              !p.Shadow,
		holdsHeaders:          p.HoldHeaders && !p.Shadow,
		awaitEndAction:        Hold,
		badRequestVerdict:     telemetry.BadRequest,
		logsAdmitted:          p.AccessLog == policy.LogAll,
		logsRejected:          p.AccessLog != policy.LogNone,
	}
	hasOutcome := func(b *policy.Bucket) bool { return b.IsQuota() || b.TracksTasks() }
	m.logsOutcome = m.logsAdmitted && m.readsCall && slices.ContainsFunc(p.Buckets, hasOutcome)
	if p.Shadow {
		m.awaitEndAction = Continue
		m.badRequestVerdict = telemetry.WouldReject
	}
	return m
}
