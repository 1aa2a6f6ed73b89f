package ratelimit

import (
	"math"
	"slices"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// AddAttempt adds the charges of the before_auth buckets. LoadCredentialStatus must come first, where it applies.
func (r *Reservation) AddAttempt(call *classify.Call) {
	l := r.limiter
	p := pricer{reservation: r, call: call}
	// With one stage the auth filter has run already, so a charge that it would refund is not made.
	skipsRefunded := l.policy.Stage == policy.StageAll && call.IsVerified()
	for candidate := range call.CandidateCount() {
		call.SelectCandidate(candidate)
		p.source.candidate = candidate
		l.matched = call.AppendAttemptBuckets(l.matched[:0])
		for _, matched := range l.matched {
			switch bucket := l.buckets[matched.Index]; {
			case skipsRefunded && bucket.refundsVerified():
			case bucket.CountsCredentials:
				p.addCredentialCharges(bucket)
			default:
				p.addWithAddressBounds(bucket, call.Counter(matched))
			}
		}
	}
	sortCharges(r.PendingCharges())
}

// AddCall adds the charges of all the other buckets, for each message. A request with no JSON-RPC message passes one
// zero message. An argument that cannot be priced sets call.ArgumentError.
func (r *Reservation) AddCall(call *classify.Call, messages []jsonrpc.Message) {
	l := r.limiter
	r.refundsChallenge = call.IsAnonymous() && call.Endpoint.RefundsChallenges(call.Plan, call)
	p := pricer{reservation: r, call: call}
	for candidate := range call.CandidateCount() {
		call.SelectCandidate(candidate)
		p.source.candidate = candidate
		for message := range messages {
			call.SelectMessage(&messages[message])
			p.source.message = message
			l.matched = call.AppendCallBuckets(l.matched[:0])
			for _, matched := range l.matched {
				bucket := l.buckets[matched.Index]
				if !bucket.IssuesPermits || matched.ChargesMethod(messages[message].Method) {
					p.addWithAddressBounds(bucket, call.Counter(matched))
				}
			}
		}
	}
	sortCharges(r.PendingCharges())
	if r.responses.needsBody && messages[0].Kind != "" {
		r.responses.count = 1
	}
}

// AddCallerCharge adds the charges of a bucket from NewBucket that counts per caller, whichever identity that is.
// It leaves the pending charges unsorted.
func (r *Reservation) AddCallerCharge(bucket *Bucket, call *classify.Call) {
	p := pricer{reservation: r, call: call}
	for candidate := range call.CandidateCount() {
		call.SelectCandidate(candidate)
		p.source.candidate = candidate
		p.addWithAddressBounds(bucket, call.CallerCounter())
	}
}

// priceBuiltIn returns a reservation with only the pending charges of a built-in bucket. It is valid until the next
// call.
func (l *Limiter) priceBuiltIn(bucket *Bucket, call *classify.Call) *Reservation {
	l.builtIn.Reset()
	l.builtIn.AddCallerCharge(bucket, call)
	return &l.builtIn
}

func sortCharges(charges []*Charge) {
	if len(charges) > 1 {
		slices.SortStableFunc(charges, func(a, b *Charge) int { return compareBuckets(a.Bucket, b.Bucket) })
	}
}

// pricer adds charges to a reservation, for the candidate and the message that are selected in call.
type pricer struct {
	reservation *Reservation
	call        *classify.Call
	source      source
}

// addWithAddressBounds charges counter and, if that is an unverified credential's, the bounds of its address.
func (p *pricer) addWithAddressBounds(bucket *Bucket, counter classify.Counter) {
	if p.addCost(bucket, counter) == nil || !counter.ByCredential || bucket.perAddress == nil {
		return
	}
	address := p.call.Counter(bucket.PerAddress)
	p.addCost(bucket.perAddress, address)
	if p.reservation.Credential.IsNew() {
		p.addCost(bucket.newPerAddress, address)
	}
}

// addCost adds the cost of the selected message to counter's charge. It returns nil if the message is free.
func (p *pricer) addCost(bucket *Bucket, counter classify.Counter) *Charge {
	quota := p.call.Quota(bucket.Bucket)
	if quota.Unlimited {
		return nil
	}
	cost := p.call.Cost(bucket.Bucket)
	// A limit of 0 blocks free calls too.
	if cost == 0 && quota.Limit > 0 {
		return nil
	}
	r := p.reservation
	c := findCharge(r.PendingCharges(), bucket, KeyOf(counter.Hash))
	if c == nil {
		c = r.AppendCharge(bucket, counter)
	}
	if bucket.dependsOnResponse {
		c.recordMessageCost(p.source.message, cost)
		r.dependsOnResponse = true
		r.responses.needsBody = r.responses.needsBody || bucket.ReadsResponseBody()
	}
	if quota.Limit < c.Limit {
		c.Limit = quota.Limit
		c.Burst = quota.Burst
		c.source = p.source
	}
	if c.costCandidate != p.source.candidate {
		c.candidateCost = 0
		c.costCandidate = p.source.candidate
	}
	c.candidateCost += uint64(max(cost, 1))
	c.Cost = max(c.Cost, uint32(min(c.candidateCost, math.MaxUint32)))
	return c
}

func findCharge(charges []*Charge, bucket *Bucket, key counters.Key) *Charge {
	for _, c := range charges {
		if c.Key == key && c.Bucket == bucket {
			return c
		}
	}
	return nil
}
