package classify

import (
	"net/netip"
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/policy"
)

// attributes holds everything that a rule can test, for a call's selected candidate and message.
// Its methods evaluate rules.
type attributes struct {
	fields     [policy.FieldResource + 1]string // the text fields; empty if absent
	identities identitySet
	address    ClientAddress
	arguments  argumentReader
}

// appendBuckets appends the buckets in from that match and that charge the call.
func (c *Call) appendBuckets(buckets []*policy.Bucket, from *index[*policy.Bucket]) []*policy.Bucket {
	a := &c.attributes
	for _, bucket := range from.prefilter(a) {
		if a.matchesAnyRule(bucket.Match, bucket) && !a.matchesAnyRule(bucket.Unless, bucket) &&
			bucket.ChargesEndpoint(c.Endpoint) && (!c.IsPreflight || bucket.ChargesPreflights()) {
			buckets = append(buckets, bucket)
		}
	}
	return buckets
}

// findTier returns the first tier or override in from that matches and has not expired, or nil.
func (a *attributes) findTier(from *index[*policy.Tier], now func() time.Time) *policy.Tier {
	for _, tier := range from.prefilter(a) {
		if a.matchesAnyRule(tier.Match, nil) && (tier.Until.IsZero() || now().Before(tier.Until)) {
			return tier
		}
	}
	return nil
}

// matchesAnyRule evaluates the rules of bucket, or those of a tier if bucket is nil.
func (a *attributes) matchesAnyRule(match policy.Match, bucket *policy.Bucket) bool {
rules:
	for _, rule := range match {
		for i := range rule {
			if !a.matchesCondition(&rule[i], bucket) {
				continue rules
			}
		}
		return true
	}
	return false
}

func (a *attributes) matchesCondition(condition *policy.Condition, bucket *policy.Bucket) bool {
	switch condition.Field {
	case policy.FieldIdentity:
		return a.identities.selectedValue(condition.Identity).matches(condition.Patterns) ||
			condition.BlocksCredentials && a.identities.hasSkippedLabel(condition.Patterns)
	case policy.FieldHas:
		return slices.ContainsFunc(condition.Present, a.identities.has)
	case policy.FieldIP:
		ip := a.address.loadIP()
		return slices.ContainsFunc(condition.Ranges, func(r netip.Prefix) bool { return r.Contains(ip) })
	case policy.FieldArgument:
		return a.arguments.matchesCondition(condition, bucket)
	default:
		text := a.fields[condition.Field]
		return text != "" && condition.Patterns.Match(text)
	}
}

// matchesCallerConditions evaluates the conditions of rule that are on the caller, and ignores the others.
func (a *attributes) matchesCallerConditions(rule policy.Rule) bool {
	return !slices.ContainsFunc(rule, func(condition policy.Condition) bool {
		return condition.DescribesCaller() && !a.matchesCondition(&condition, nil)
	})
}
