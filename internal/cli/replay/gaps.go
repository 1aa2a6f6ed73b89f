package replay

import (
	"fmt"
	"slices"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/cli/loggedcall"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// This file finds the buckets that depend on data that a line lacks.

// lineShape records which optional fields a line has.
type lineShape struct {
	hasAddress, hasEnd, hasVerb bool
}

// dataGaps has, for one lineShape, the reason for each bucket that cannot evaluate such lines.
type dataGaps struct {
	reasons   map[*policy.Bucket]string
	lineCount int
}

func findGaps(p *policy.Policy, s *logSummary, shape lineShape) *dataGaps {
	g := &dataGaps{reasons: map[*policy.Bucket]string{}}
	for _, b := range p.Buckets {
		reason := explainGap(b, s, shape)
		if reason != "" {
			g.reasons[b] = reason
		}
		if reason == "" && !shape.hasAddress {
			reason = noAddressReason
		}
		if reason != "" && b.PerAddress != nil {
			g.reasons[b.PerAddress] = reason
			g.reasons[b.NewPerAddress] = reason
		}
	}
	return g
}

const noAddressReason = "the log does not have the client's address"

// explainGap returns why b cannot evaluate a line of this shape, or "" if it can.
func explainGap(b *policy.Bucket, s *logSummary, shape lineShape) string {
	if b.Algorithm == policy.InFlight && !shape.hasEnd {
		return "the log does not say how long each request took"
	}
	subjects := slices.Clone(b.Per)
	match := slices.Concat(b.Match, b.Unless)
	for _, condition := range slices.Concat(match...) {
		subjects = append(subjects, condition.Subject)
	}
	for _, subject := range subjects {
		if reason := shape.explainMissing(subject); reason != "" {
			return reason
		}
	}
	for _, subject := range b.Per {
		if id := subject.Identity; id != nil && !s.hasAttribute(id.Name, telemetry.IdentityLabels) {
			key := accesslog.FormatIdentityKey(id.Name, telemetry.IdentityLabels)
			return fmt.Sprintf("it counts per %s, and no line has %s", id.Name, key)
		}
	}
	for _, id := range loggedcall.ListComparedIdentities(match) {
		if !s.hasAttribute(id.Name, telemetry.IdentityValue) {
			return fmt.Sprintf("it matches the value of %s, which is logged only if log_identities names it", id.Name)
		}
	}
	if id := b.ResolveQuotaSpec(policy.Plan{}).LimitSource(); id != nil && !s.hasLimit(id) {
		key := accesslog.FormatIdentityKey(id.Name, telemetry.IdentityLimit)
		return fmt.Sprintf("its limit comes from %s, and no line has %s", id.Name, key)
	}
	return ""
}

func (s *logSummary) hasLimit(id *policy.Identity) bool {
	return s.hasAttribute(id.Name, telemetry.IdentityLimit) || s.hasAttribute(id.Name, telemetry.IdentityValue)
}

func (shape lineShape) explainMissing(subject policy.Subject) (reason string) {
	switch field := subject.Field; {
	case field == policy.FieldArgument:
		return fmt.Sprintf("it depends on %s, and arguments are never logged", subject)
	case field == policy.FieldResource:
		return "it depends on a resource's URI, which is never logged"
	case field == policy.FieldIP && !shape.hasAddress:
		return noAddressReason
	case field == policy.FieldVerb && !shape.hasVerb:
		return "the log does not have the request's verb"
	default:
		return ""
	}
}
