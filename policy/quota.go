package policy

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Quota is a bucket's effective limit for one caller.
type Quota struct {
	// Unlimited callers are not counted at all.
	Unlimited bool
	// Limit is how much may be spent in a window, or be in flight.
	Limit uint32
	// Burst is how much may be spent at once. It equals Limit unless a token bucket sets a burst.
	Burst uint32
}

// Plan is the tier and the override that apply to a caller. Either field may be nil.
type Plan struct{ Tier, Override *Tier }

// LimitReader reads the limits that a request's verified identities provide.
type LimitReader interface {
	// ReadLimit returns the identity's verified value as a count, if it has one.
	ReadLimit(*Identity) (_ uint32, found bool)
}

// QuotaFor returns the bucket's quota for one caller. If limitReader is nil, a limit that comes from an identity has
// its default value.
func (b *Bucket) QuotaFor(plan Plan, limitReader LimitReader) Quota {
	if b.parent != nil {
		return b.parent.QuotaFor(plan, limitReader).multiply(b.callerCount)
	}
	if plan == (Plan{}) && b.quotaSpec.limit.from == nil || b.ignoresTiers {
		return b.quota
	}
	quota := b.ResolveQuotaSpec(plan).quota(limitReader)
	// Load cannot validate every limit that a token or an override may combine with a burst, so clamp it here.
	if quota.Burst > quota.Limit {
		quota.Burst = min(quota.Burst, b.maxBurst(quota.Limit))
	}
	return quota
}

// QuotaSpec holds the settings from which a Quota is computed.
type QuotaSpec struct {
	limit *LimitSpec
	burst *LimitSpec // nil: the limit
	base  LimitSpec  // a number, or unlimited
}

// LimitSource returns the identity whose value is the limit, or nil.
func (s QuotaSpec) LimitSource() *Identity { return s.limit.from }

// ResolveQuotaSpec returns the bucket's settings with those of plan applied.
func (b *Bucket) ResolveQuotaSpec(plan Plan) QuotaSpec {
	s := b.quotaSpec
	if plan.Tier != nil {
		s = s.applyTier(plan.Tier, b)
	}
	if plan.Override != nil && (plan.Tier == nil || !plan.Tier.blocks() || !s.isZero()) {
		s = s.applyTier(plan.Override, b)
	}
	return s
}

// applyTier returns s with the settings that a tier or an override has for b.
func (s QuotaSpec) applyTier(tier *Tier, b *Bucket) QuotaSpec {
	s.limit = cmp.Or(tier.limits[b], tier.defaultLimit, s.limit)
	s.burst = cmp.Or(tier.bursts[b], s.burst)
	if tier.base != nil {
		s.base = tier.base.resolve(s.base)
	}
	return s
}

// isZero reports whether the limit is 0 for every caller.
func (s QuotaSpec) isZero() bool {
	limit := s.limit.resolve(s.base)
	return s.limit.from == nil && limit.isZero()
}

// isZero reports whether l is written as the number 0. l may be nil.
func (l *LimitSpec) isZero() bool {
	return l != nil && l.Number == 0 && l.Word == "" && l.Details == nil
}

func (s QuotaSpec) quota(limitReader LimitReader) Quota {
	limit := s.limit.resolve(s.base)
	if source := s.LimitSource(); source != nil && limitReader != nil {
		if number, found := limitReader.ReadLimit(source); found {
			limit.Number = Count(number)
		}
	}
	quota := Quota{Unlimited: limit.Word == LimitUnlimited, Limit: uint32(limit.Number), Burst: uint32(limit.Number)}
	if s.burst != nil && quota.Limit > 0 {
		if burst := s.burst.resolve(s.base); burst.Word != LimitUnlimited {
			quota.Burst = uint32(burst.Number)
		}
	}
	return quota
}

func (q Quota) multiply(n uint32) Quota {
	q.Limit = uint32(min(uint64(q.Limit)*uint64(n), MaxCount))
	q.Burst = uint32(min(uint64(q.Burst)*uint64(n), MaxCount))
	return q
}

// resolve evaluates the limit for base. Both base and the result are a number, or unlimited.
func (l *LimitSpec) resolve(base LimitSpec) LimitSpec {
	switch {
	case l.from != nil:
		return LimitSpec{Number: *l.Details.Default}
	case l.Word != LimitBase && l.Details == nil:
		return *l
	case l.Word == LimitBase || base.Word == LimitUnlimited:
		return base
	}
	// The margin keeps 1.1 times 100, which is 110.00000000000001 in floating point, at 110.
	scaled := math.Ceil(*l.Details.TimesBase*float64(base.Number) - 1e-6)
	return LimitSpec{Number: Count(min(max(scaled, float64(l.Details.AtLeast)), MaxCount))}
}

// compileLimit validates limit, and resolves the identity that it comes from, if any.
func (r *resolver) compileLimit(path Path, limit *LimitSpec) error {
	details := limit.Details
	switch {
	case details == nil || details.From == "":
		return checkAmount(path, limit)
	case details.TimesBase != nil || details.AtLeast != 0:
		return path.errorf("a limit that comes from an identity cannot also be a multiple of base")
	case details.Default == nil:
		return path.errorf(`the key "default" is missing; it is the limit of a caller who lacks the identity`)
	}
	identity, err := r.resolveVerifiedIdentity(path.Key("from"), details.From)
	if err != nil {
		return err
	}
	limit.from = identity
	if !slices.Contains(r.policy.LimitSources, identity) {
		r.policy.LimitSources = append(r.policy.LimitSources, identity)
	}
	return nil
}

// checkAmount validates a base, a burst, or a limit that does not come from an identity. amount may be nil.
func checkAmount(path Path, amount *LimitSpec) error {
	if amount == nil || amount.Details == nil {
		return nil
	}
	switch details := amount.Details; {
	case details.From != "":
		return path.Key("from").errorf("only a limit can come from an identity")
	case details.TimesBase == nil:
		return path.errorf(`the key "times_base" or "from" is missing`)
	case details.Default != nil:
		return path.Key("default").errorf(`only a limit with the key "from" has a default`)
	case *details.TimesBase <= 0 || *details.TimesBase > MaxCount:
		return path.Key("times_base").errorf(
			"expected a number above 0 and up to %d, not %v", MaxCount, *details.TimesBase)
	}
	return nil
}

// checkBurst validates a burst for the bucket. burst may be nil.
func (b *Bucket) checkBurst(path Path, burst *LimitSpec) error {
	if burst != nil && b.Algorithm != TokenBucket {
		return path.errorf("only the algorithm token_bucket has a burst")
	}
	if burst != nil && burst.Word == LimitUnlimited {
		return path.errorf("a burst cannot be unlimited; omit it, or make the limit unlimited")
	}
	return checkAmount(path, burst)
}

// maxBurst returns the amount that refills in ten years at limit per Window. A much larger burst could overflow
// the token bucket's arithmetic, which is in nanoseconds.
func (b *Bucket) maxBurst(limit uint32) uint32 {
	const maxDuration = 3650 * day
	return uint32(min(float64(limit)*float64(maxDuration/time.Second)/b.Window.Seconds(), MaxCount))
}

func (b *Bucket) checkRefill(path Path, tier *Tier) error {
	if q := b.ResolveQuotaSpec(Plan{Tier: tier}).quota(nil); q.Burst > b.maxBurst(q.Limit) {
		return path.errorf("a burst of %d in bucket %s would take over ten years to refill at %d per %s",
			q.Burst, quote(b.Name), q.Limit, FormatDuration(b.Window))
	}
	return nil
}
