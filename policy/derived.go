package policy

import (
	"slices"
	"time"
)

// This file builds the derived buckets, which come from a setting and not from an entry of buckets.

// compilePerAddress applies callers_per_address. A client can forge any number of unverified credentials, each
// with its own counter, so without this limit one address could spend an unbounded amount.
func (c *bucketCompiler) compilePerAddress(path Path, b *Bucket, spec *BucketSpec) error {
	if spec.CallersPerAddress == 0 {
		return nil
	}
	if slices.ContainsFunc(b.Per, func(s Subject) bool { return s.Identity != nil && s.Identity.TakesCredentials() }) {
		b.derivePerAddressBuckets(uint32(spec.CallersPerAddress))
		return nil
	}
	if c.ignoreInherited(b.Name, "callers_per_address") {
		return nil
	}
	return path.Key("callers_per_address").errorf(
		"the bucket's per has no identity with an unverified credential source")
}

// derivePerAddressBuckets sets PerAddress to callerCount times b's limit. Credentials that the server has not
// accepted get only half of that, in NewPerAddress, so a flood of forged ones cannot exhaust the other half.
func (b *Bucket) derivePerAddressBuckets(callerCount uint32) {
	b.PerAddress = b.newPerAddressBucket("_per_address", callerCount)
	b.NewPerAddress = b.newPerAddressBucket("_new_per_address", (callerCount+1)/2)
}

// newPerAddressBucket returns a local copy of b whose Per has the client address instead of the identities.
func (b *Bucket) newPerAddressBucket(suffix string, callerCount uint32) *Bucket {
	isCaller := func(s Subject) bool { return s.Field == FieldIdentity || s.Field == FieldIP }
	return &Bucket{
		Index:                b.Index,
		Name:                 b.Name + suffix,
		Per:                  append([]Subject{{Field: FieldIP}}, slices.DeleteFunc(slices.Clone(b.Per), isCaller)...),
		UnboundedCardinality: b.UnboundedCardinality,
		Window:               b.Window,
		Monthly:              b.Monthly,
		Algorithm:            b.Algorithm,
		Code:                 b.Code,
		Shadow:               b.Shadow,
		BeforeAuth:           b.BeforeAuth,
		RefundVerified:       b.RefundVerified,
		RefundUnserved:       b.Algorithm != InFlight,
		RefundErrors:         b.RefundErrors,
		RefundInterim:        b.RefundInterim,
		ActualCost:           b.ActualCost,
		RenewsPermits:        b.RenewsPermits,
		parent:               b,
		callerCount:          callerCount,
	}
}

// MaxTaskLifetime is how long an open task is remembered at most.
const MaxTaskLifetime = 7 * day

// compileBuiltInBuckets applies max_unfinished, and adds the bounds on tasks and interim results where a bucket needs
// them.
func (c *compiler) compileBuiltInBuckets() error {
	const (
		maxOpenTasks      = 1000
		maxRefundedRounds = 60
		// How many times a caller's limit all the unverified credentials at one address have together.
		bodyCallers, taskCallers, roundCallers = 4, 20, 100
	)
	if c.spec.MaxUnfinished == 0 {
		return Path{"max_unfinished"}.errorf("expected a whole number from 1 to %d, not 0", MaxCount)
	}
	bodies := Bucket{Name: "unfinished_bodies", Algorithm: InFlight, Window: time.Minute, RenewsPermits: true}
	c.IncompleteBodies = c.addBuiltInBucket(bodies, c.spec.MaxUnfinished, bodyCallers)
	if slices.ContainsFunc(c.Buckets, (*Bucket).TracksTasks) {
		tasks := Bucket{Name: "unfinished_tasks", Algorithm: InFlight, Window: MaxTaskLifetime}
		c.OpenTasks = c.addBuiltInBucket(tasks, maxOpenTasks, taskCallers)
	}
	if slices.ContainsFunc(c.Buckets, func(b *Bucket) bool { return b.RefundInterim }) {
		rounds := Bucket{Name: "refunded_rounds", Algorithm: Sliding, Window: time.Minute}
		c.RefundedRounds = c.addBuiltInBucket(rounds, maxRefundedRounds, roundCallers)
	}
	return nil
}

// addBuiltInBucket completes b. It has no Per, because the filter chooses its key. It is marked BeforeAuth because,
// like those buckets, it counts requests and does not follow a call past its request.
func (c *compiler) addBuiltInBucket(b Bucket, limit Count, callersPerAddress uint32) *Bucket {
	b.Index = len(c.Buckets) + len(c.BuiltInBuckets)
	b.Code = defaultCode
	b.BeforeAuth = true
	b.price = Price{Cost: 1}
	b.quotaSpec = QuotaSpec{limit: &LimitSpec{Number: limit}}
	b.ignoresTiers = true
	b.quota = Quota{Limit: uint32(limit), Burst: uint32(limit)}
	b.derivePerAddressBuckets(callersPerAddress)
	c.BuiltInBuckets = append(c.BuiltInBuckets, &b)
	return &b
}

// checkUniqueBucketNames rejects a bucket whose name, or whose derived bucket's name, is already in use.
// Metrics and logs identify a bucket by its name, and two buckets that also have the same Per, Algorithm and
// Window would share a table.
func (p *Policy) checkUniqueBucketNames() error {
	// In this order, the later of two colliding buckets is never built in or from a preset, so it can be renamed.
	buckets := slices.Concat(p.BuiltInBuckets, p.Buckets)
	byName := map[string]*Bucket{}
	for _, declared := range buckets {
		for _, b := range []*Bucket{declared, declared.PerAddress, declared.NewPerAddress} {
			if b == nil {
				continue
			}
			if earlier := byName[b.Name]; earlier != nil {
				return Path{"buckets", declared.Name}.errorf(
					"the name %s is used by both %s and %s; rename this bucket",
					quote(b.Name), p.describeBucket(b), p.describeBucket(earlier))
			}
			byName[b.Name] = b
		}
	}
	return nil
}

// describeBucket names one side of a collision in the error of checkUniqueBucketNames.
func (p *Policy) describeBucket(b *Bucket) string {
	switch {
	case b.parent != nil:
		return "a per-address bucket of " + quote(b.parent.Name)
	case b == p.IncompleteBodies:
		return "the built-in bucket of max_unfinished"
	case b == p.Preflights:
		return "the built-in bucket for CORS preflights"
	case slices.Contains(p.BuiltInBuckets, b):
		return "a built-in bucket"
	}
	return "this bucket"
}
