package lint

import (
	"slices"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/policy"
)

// checkScope reports limits that are effectively higher than written, because each proxy counts in its own memory.
func (l *linter) checkScope() {
	local := slices.DeleteFunc(slices.Clone(l.Buckets), (*policy.Bucket).IsGlobal)
	if l.Replicas > 1 && len(local) > 0 {
		l.addWarning(Replicas,
			"Each proxy counts for itself, so %d replicas admit up to %[1]d times the limit of: %s. %s",
			l.Replicas, joinBucketNames(local), formatGlobalAdvice(l.Policy, local))
	}
	quotas := slices.DeleteFunc(local, func(b *policy.Bucket) bool {
		return b.Window < 24*time.Hour || b.Algorithm == policy.InFlight
	})
	if len(quotas) > 0 {
		l.addWarning(LostOnRestart, "A restart of the proxy resets the counters of: %s. %s",
			joinBucketNames(quotas), formatGlobalAdvice(l.Policy, quotas))
	}
}

func joinBucketNames(buckets []*policy.Bucket) string {
	var names []string
	for _, b := range buckets {
		names = append(names, b.Name)
	}
	return strings.Join(names, ", ")
}

// formatGlobalAdvice lists every change that makes buckets global, so that the changed policy loads.
func formatGlobalAdvice(p *policy.Policy, buckets []*policy.Bucket) string {
	var entries, sentences []string
	var unsupported []*policy.Bucket
	for _, b := range buckets {
		switch {
		case !isSupportedByRLS(b):
			unsupported = append(unsupported, b)
		case b.Algorithm == policy.Sliding:
			entries = append(entries, b.Name+": {scope: global, algorithm: fixed}")
		default:
			entries = append(entries, b.Name+": {scope: global}")
		}
	}
	if len(entries) > 0 {
		settings := "buckets: {" + strings.Join(entries, ", ") + "}"
		if p.Global == nil {
			settings = "global: {cluster: ratelimit}, " + settings
		}
		if p.Secret == (policy.Secret{}) {
			settings = "secret: {env: MCPLIMIT_SECRET}, " + settings
		}
		sentences = append(sentences, "To count in a rate limit service, add `{"+settings+"}`.")
	}
	if len(unsupported) > 0 {
		sentences = append(sentences, "A rate limit service cannot count "+joinBucketNames(unsupported)+
			": it takes only a fixed window of 1s, 1m, 1h, 1d, 7d, 30d or 1mo, with no refund_verified.")
	}
	return strings.Join(sentences, " ")
}

// isSupportedByRLS reports whether the rate limit service can count b. A sliding window qualifies, since it can
// become a fixed window with the same limit and length.
func isSupportedByRLS(b *policy.Bucket) bool {
	isWindow := func(unit policy.RLSUnit) bool { return unit.Window == b.Window }
	hasUnit := b.Monthly || slices.ContainsFunc(policy.RLSUnits, isWindow)
	return hasUnit && !b.RefundVerified && (b.Algorithm == policy.Fixed || b.Algorithm == policy.Sliding)
}
