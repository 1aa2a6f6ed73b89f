package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Bucket is a budget, with a counter for each combination of its Per values.
type Bucket struct {
	Index         int // in Policy.Buckets
	Name          string
	Match, Unless Match
	Per           []Subject     // sorted by name, so that their order in the file does not matter
	Window        time.Duration // 31 days if Monthly
	// Monthly is true if the window is the calendar month in UTC.
	Monthly    bool
	Algorithm  Algorithm
	Code       string
	Shadow     bool
	BeforeAuth bool
	// RefundVerified refunds the charge once an auth filter has authenticated the caller.
	RefundVerified bool
	// RefundUnserved refunds the charge if the response shows that the server did not run the call.
	RefundUnserved bool
	// RefundsChallenge refunds it if an anonymous request gets 401, on an endpoint with RefundsChallenges.
	RefundsChallenge bool
	// RefundErrors refunds it if the call failed, and implies RefundUnserved.
	RefundErrors bool
	// RefundInterim refunds it if the server responds with a request for input, and not with a result.
	RefundInterim bool
	ActualCost    ActualCostSource
	BudgetHeaders BudgetHeaders
	// CountsCredentials is true if a counter counts distinct new credentials. The requests of each credential are
	// then counted separately.
	CountsCredentials bool
	// RenewsPermits is true if a call holds its permit for as long as it runs, as in an in_flight bucket with no
	// explicit window.
	RenewsPermits bool
	// RLSUnit is the rate limit service's name for the window of a global bucket, or empty.
	RLSUnit string
	// UnboundedCardinality is true if Per has a subject whose value the client chooses freely, such as the tool name.
	UnboundedCardinality bool
	// SharingRank orders buckets by how many callers are likely to share a counter. Lower means fewer.
	SharingRank int
	// PerAddress limits the total that all unverified credentials at one address spend from this bucket.
	// NewPerAddress does so for the credentials that the server has not accepted yet. Both are nil without
	// callers_per_address, and neither is in Policy.Buckets.
	PerAddress, NewPerAddress *Bucket

	// parent is the bucket that this per-address bucket derives from, or nil. The quota is callerCount times the
	// parent's.
	parent       *Bucket
	callerCount  uint32
	ignoresTiers bool

	quotaSpec  QuotaSpec // for callers without a tier
	quota      Quota     // quotaSpec, evaluated
	price      Price
	toolPrices []toolPrice // the most specific pattern first
}

// IsGlobal reports whether the bucket is counted across proxies.
func (b *Bucket) IsGlobal() bool { return b.RLSUnit != "" }

// IsQuota reports whether the bucket counts calls over more than a minute. Such a bucket charges a call once, however
// many requests that takes, and the access log gives its final charge.
func (b *Bucket) IsQuota() bool {
	return b.Window > time.Minute && b.Algorithm != InFlight && !b.BeforeAuth
}

// ChargesEndpoint is false for a usage endpoint that the bucket does not match explicitly, so that a caller
// with an exhausted quota can still query its usage.
func (b *Bucket) ChargesEndpoint(e *Endpoint) bool {
	return e.Protocol != Usage || slices.ContainsFunc(b.Match, func(r Rule) bool {
		return r.MatchesEndpoint(e) && (r.FindCondition(FieldEndpoint) != nil || r.FindCondition(FieldProtocol) != nil)
	})
}

// ChargesMethod is false for a task method in an in_flight bucket whose permits tasks may hold, unless a rule names the
// method. Their polls must get through when no permit is left.
func (b *Bucket) ChargesMethod(method string) bool {
	if b.Algorithm != InFlight || !strings.HasPrefix(method, "tasks/") {
		return true
	}
	namesMethod := func(r Rule) bool {
		condition := r.FindCondition(FieldMethod)
		return condition != nil && condition.Patterns.Match(method)
	}
	allowsSubmissions := func(r Rule) bool {
		condition := r.FindCondition(FieldClass)
		return condition == nil || condition.Patterns.Match(string(Submission))
	}
	return slices.ContainsFunc(b.Match, namesMethod) || !slices.ContainsFunc(b.Match, allowsSubmissions)
}

// Bucket returns the bucket of that name, or nil.
func (p *Policy) Bucket(name string) *Bucket {
	byName := func(b *Bucket, name string) int { return cmp.Compare(b.Name, name) }
	if i, found := slices.BinarySearchFunc(p.Buckets, name, byName); found {
		return p.Buckets[i]
	}
	return nil
}
