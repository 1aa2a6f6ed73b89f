package classify

import (
	"slices"
	"strconv"
	"time"

	"github.com/mcplimit/mcplimit/policy"
)

// SetClock sets the clock by which tiers and overrides expire. It is read only for one that has an Until.
func (c *Classifier) SetClock(now func() time.Time) { c.now = now }

// Quota returns the caller's quota in bucket, for the selected candidate.
func (c *Call) Quota(bucket *policy.Bucket) policy.Quota { return bucket.QuotaFor(c.Plan, c) }

// VerifiedTexts returns the value of id if its source is verified, with one text for each element of a list. The texts
// are kept only if the policy matches, logs or takes a limit from id.
func (c *Call) VerifiedTexts(id *policy.Identity) []string {
	if value := c.Value(id); value.Source.Verified() {
		return value.texts
	}
	return nil
}

// ReadLimit implements policy.Numbers.
func (c *Call) ReadLimit(id *policy.Identity) (_ uint32, found bool) {
	texts := c.VerifiedTexts(id)
	if len(texts) != 1 {
		return 0, false
	}
	number, err := strconv.ParseUint(texts[0], 10, 32)
	return uint32(number), err == nil && number <= policy.MaxCount
}

// HasOwnCounter reports whether bucket has a single counter for this caller alone, regardless of the message.
func (c *Call) HasOwnCounter(bucket *policy.Bucket) bool {
	hasIdentity := false
	for _, subject := range bucket.Per {
		switch subject.Field {
		case policy.FieldIdentity:
			if !c.HasIdentity(subject.Identity) {
				return false
			}
			hasIdentity = true
		case policy.FieldIP:
		case policy.FieldSite:
			if bucket.UnboundedCardinality && c.Field(policy.FieldSite) == "" {
				return false
			}
		default:
			return false
		}
	}
	matchesCaller := c.attributes.matchesCallerConditions
	excludesCaller := func(rule policy.Rule) bool {
		hasOtherCondition := slices.ContainsFunc(rule, func(on policy.Condition) bool { return !on.DescribesCaller() })
		return !hasOtherCondition && matchesCaller(rule)
	}
	return hasIdentity && slices.ContainsFunc(bucket.Match, matchesCaller) &&
		!slices.ContainsFunc(bucket.Unless, excludesCaller)
}
