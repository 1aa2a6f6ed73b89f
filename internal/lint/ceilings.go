package lint

import (
	"math"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/cli/policyformat"
	"github.com/mcplimit/mcplimit/policy"
)

// Ceiling is a bucket that rejects the callers of a tier or override before they reach a limit that it raises.
type Ceiling struct {
	Plan            policy.Plan // has either a tier or an override
	Raised, Tighter *policy.Bucket
	// RaisedQuota and TighterQuota are those that the plan's callers get.
	RaisedQuota, TighterQuota policy.Quota
	// BeforeAuth is true if Tighter is charged before the auth filter, where the plan is not yet known.
	BeforeAuth bool
}

// findCeilings finds, for each limit that a tier or an override raises, the bucket that caps it lowest.
// An override is evaluated for a caller in no tier.
func (l *linter) findCeilings() (ceilings []Ceiling) {
	var plans []policy.Plan
	for _, tier := range l.Tiers {
		plans = append(plans, policy.Plan{Tier: tier})
	}
	for _, override := range l.Overrides {
		plans = append(plans, policy.Plan{Override: override})
	}
	competitors := map[*policy.Bucket][]competitor{}
	for _, plan := range plans {
		for _, b := range l.Buckets {
			if b.Shadow || b.BeforeAuth || !isRaised(b.QuotaFor(plan, nil), b.QuotaFor(policy.Plan{}, nil)) {
				continue
			}
			if _, known := competitors[b]; !known {
				competitors[b] = l.findCompetitors(b)
			}
			if ceiling, found := findLowestCeiling(plan, b, competitors[b]); found {
				ceilings = append(ceilings, ceiling)
			}
		}
	}
	return ceilings
}

// Tier is the plan's tier or override.
func (c Ceiling) Tier() *policy.Tier {
	if c.Plan.Override != nil {
		return c.Plan.Override
	}
	return c.Plan.Tier
}

func isRaised(quota, defaultQuota policy.Quota) bool {
	return !defaultQuota.Unlimited && (quota.Unlimited || quota.Limit > defaultQuota.Limit)
}

// competitor is a bucket that is also charged for every call of a raised bucket.
type competitor struct {
	*policy.Bucket
	// unitRatio is the maximum number of the raised bucket's units per unit of this bucket.
	unitRatio float64
}

func (l *linter) findCompetitors(b *policy.Bucket) (competitors []competitor) {
	_, maxCost := l.findCostRange(b)
	for _, other := range l.Buckets {
		minCost, _ := l.findCostRange(other)
		sameKind := (b.Algorithm == policy.InFlight) == (other.Algorithm == policy.InFlight) && minCost > 0
		isUncovered := func(rule policy.Rule) bool { return !isCoveredBy(l.Policy, rule, other.Match) }
		if other != b && sameKind && !other.Shadow && len(other.Unless) == 0 && sharesCounter(b, other) &&
			!slices.ContainsFunc(b.Match, isUncovered) {
			competitors = append(competitors, competitor{other, maxCost / minCost})
		}
	}
	return competitors
}

func (l *linter) findCostRange(b *policy.Bucket) (minCost, maxCost float64) {
	if b.ActualCost != (policy.ActualCostSource{}) {
		return 0, math.Inf(1)
	}
	minCost = float64(b.Price("").Cost)
	maxCost = minCost
	for tool := range l.merged.getMap(policy.Path{"buckets", b.Name, "cost"}) {
		price := b.Price(tool)
		minCost = min(minCost, float64(price.Cost))
		maxCost = max(maxCost, float64(price.Cost))
		if price.Argument != nil {
			maxCost = math.Inf(1)
		}
	}
	return minCost, maxCost
}

// sharesCounter reports whether calls that share a counter in b and an address also share a counter in other.
func sharesCounter(b, other *policy.Bucket) bool {
	perCaller := slices.ContainsFunc(b.Per, func(s policy.Subject) bool { return s.String() == policy.Caller })
	return !slices.ContainsFunc(other.Per, func(s policy.Subject) bool {
		// One caller has one organisation, one plan, and so on.
		same := s.Field == policy.FieldIP || s.Field == policy.FieldSite || s.Identity != nil && perCaller
		return !same && !slices.Contains(b.Per, s)
	})
}

// findLowestCeiling prefers a bucket that always counts to one that counts only new credentials.
func findLowestCeiling(plan policy.Plan, b *policy.Bucket, competitors []competitor) (lowest Ceiling, found bool) {
	c := Ceiling{Plan: plan, Raised: b, RaisedQuota: b.QuotaFor(plan, nil)}
	verified := needsAuthFilter(c.Tier().Match)
	minAllowed := math.Inf(1)
	for _, other := range competitors {
		if verified && (other.RefundVerified || other.CountsCredentials) {
			continue
		}
		c.Tighter = other.Bucket
		c.BeforeAuth = verified && other.BeforeAuth
		effectivePlan := plan
		if c.BeforeAuth {
			effectivePlan = policy.Plan{}
		}
		c.TighterQuota = other.QuotaFor(effectivePlan, nil)
		allowed := c.countAllowedUnits() * other.unitRatio
		if other.ResolveQuotaSpec(effectivePlan).LimitSource() != nil || !c.isBelowLimit(allowed) {
			continue
		}
		sameKind := lowest.Tighter != nil && lowest.Tighter.CountsCredentials == other.CountsCredentials
		if !found || sameKind && allowed < minAllowed || !sameKind && !other.CountsCredentials {
			lowest, minAllowed, found = c, allowed, true
		}
	}
	return lowest, found
}

// countAllowedUnits returns how many units Tighter admits in one window of Raised.
func (c Ceiling) countAllowedUnits() float64 {
	limit := float64(c.TighterQuota.Limit)
	windows := c.Raised.Window.Seconds() / c.Tighter.Window.Seconds()
	switch {
	case c.TighterQuota.Unlimited:
		return math.Inf(1)
	case c.Tighter.Algorithm == policy.InFlight:
		return limit
	case c.Tighter.Algorithm == policy.TokenBucket:
		return max(float64(c.TighterQuota.Burst), limit*windows)
	}
	return limit * math.Ceil(windows)
}

func (c Ceiling) isBelowLimit(allowed float64) bool {
	if !c.RaisedQuota.Unlimited {
		return allowed < float64(c.RaisedQuota.Limit)
	}
	// Under an unlimited quota, a limit with a shorter window or one that the plan itself sets is intentional.
	isUnadjusted := c.TighterQuota == c.Tighter.QuotaFor(policy.Plan{}, nil) && c.Tighter.Window >= c.Raised.Window
	return isUnadjusted && !c.TighterQuota.Unlimited
}

// needsAuthFilter reports whether only a caller whom an auth filter has verified can satisfy match.
func needsAuthFilter(match policy.Match) bool {
	fromAuthFilter := func(c policy.Condition) bool {
		unverified := func(id *policy.Identity) bool {
			return id.TakesCredentials() || hasSource(id, policy.SourceIP, policy.SourcePeer)
		}
		if c.Identity == nil {
			return c.Field == policy.FieldHas && !slices.ContainsFunc(c.Present, unverified)
		}
		return !hasSource(c.Identity, policy.SourcePeer) && !slices.ContainsFunc(c.Patterns, isUnverifiedValue)
	}
	allowsUnverified := func(rule policy.Rule) bool { return !slices.ContainsFunc(rule, fromAuthFilter) }
	return !slices.ContainsFunc(match, allowsUnverified)
}

func isUnverifiedValue(value policy.Pattern) bool {
	isVerified := strings.HasPrefix(value.Text, string(policy.VerifiedLabel))
	return policy.IsLabel(value.Text) && !isVerified || value.Text != "*" && addressPattern.MatchString(value.Text)
}

// FormatCondition returns a suffix that says when Tighter applies, or "" if it always does.
func (c Ceiling) FormatCondition() string {
	switch {
	case c.Tighter.CountsCredentials:
		return ", until the server accepts the caller"
	case c.Tighter.RefundVerified:
		return ", unless the caller is verified"
	case c.BeforeAuth:
		return ", when it runs ahead of the auth filter"
	}
	return ""
}

// reportCeilings skips a bucket that counts credentials, which stops counting a caller after its first success.
func (l *linter) reportCeilings(ceilings []Ceiling) {
	for _, c := range ceilings {
		if c.Tighter.CountsCredentials {
			continue
		}
		advice := "raise that here too"
		if c.BeforeAuth {
			advice = "no token is verified there yet, so raise that bucket's own limit"
		}
		l.addWarningAt(TighterBucket, findTierPath(l.Policy, c.Tier()),
			"%q raises %s to %s, but %s is tighter, at %s (counted per %s%s); %s",
			c.Tier().Name, c.Raised.Name, policyformat.FormatRate(c.Raised, c.RaisedQuota),
			c.Tighter.Name, policyformat.FormatRate(c.Tighter, c.TighterQuota),
			policyformat.FormatPer(c.Tighter), c.FormatCondition(), advice)
	}
}
