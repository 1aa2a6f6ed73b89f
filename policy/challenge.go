package policy

import "slices"

// An OAuth sign-in starts with a request that has no credential, to which the server responds with a 401 challenge.
// All users of a hosted client send that request from one address, so they are one caller until they have signed in.

// compileChallengeRefunds sets Endpoint.anonymousAttemptBuckets and Bucket.RefundsChallenge.
func (c *compiler) compileChallengeRefunds() error {
	for _, e := range c.Endpoints {
		for _, b := range c.Buckets {
			if e.SpeaksMCP && b.limitsAnonymousAttempts(e) {
				e.anonymousAttemptBuckets = append(e.anonymousAttemptBuckets, b)
			}
		}
	}
	for _, b := range c.Buckets {
		perIdentity := slices.ContainsFunc(b.Per, func(s Subject) bool { return s.Identity != nil })
		hasDefaultRefund := c.spec.Buckets[b.Name].Refund == ""
		b.RefundsChallenge = perIdentity && hasDefaultRefund && !b.BeforeAuth && b.Algorithm != InFlight
	}
	return nil
}

// RefundsChallenges reports whether a bucket with count: credentials limits the anonymous requests that get 401 for a
// caller with plan, so that the buckets with RefundsChallenge need not.
func (e *Endpoint) RefundsChallenges(plan Plan, limitReader LimitReader) bool {
	for _, b := range e.anonymousAttemptBuckets {
		if !b.QuotaFor(plan, limitReader).Unlimited {
			return true
		}
	}
	return false
}

// limitsAnonymousAttempts reports whether the bucket counts the requests to e that have no credential and get 401.
func (b *Bucket) limitsAnonymousAttempts(e *Endpoint) bool {
	matchesEveryRequest := func(r Rule) bool {
		isNarrower := func(c Condition) bool { return c.Field != FieldEndpoint && c.Field != FieldProtocol }
		return r.MatchesEndpoint(e) && !slices.ContainsFunc(r, isNarrower)
	}
	return b.CountsCredentials && !b.Shadow && !b.RefundUnserved && !b.quota.Unlimited &&
		len(b.Unless) == 0 && slices.ContainsFunc(b.Match, matchesEveryRequest)
}
