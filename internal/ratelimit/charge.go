package ratelimit

import (
	"math"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// Charge is all that one request asks of one counter. Its Cost is the amount that can still be refunded.
type Charge struct {
	counters.Charge
	Bucket *Bucket
	State  ChargeState
	// ResetAt is when budget returns. It is set when the charge is reserved, or found to exceed its limit.
	ResetAt counters.Time
	// Refunded is what has been taken off Cost since then.
	Refunded uint32
	// AwaitsEstimates reports that a rejected charge may fit once running calls have reported their actual costs.
	AwaitsEstimates bool

	flags chargeFlags
	// hasActualCost reports that the server has reported a cost, and extra is how far that was above Cost.
	hasActualCost bool
	extra         uint32
	tables        *tables
	// source is the candidate with the lowest limit, and the first message that has it.
	source source
	// candidateCost sums the messages' costs in the candidate costCandidate. Cost is the maximum over the candidates.
	candidateCost uint64
	costCandidate int
	// messageCosts is what each message contributed, if the bucket depends on the response.
	messageCosts []uint32
	// headerCost is the actual cost from a response header. It is valid while hasHeaderCost is true.
	headerCost    uint32
	hasHeaderCost bool
}

// chargeFlags are stored with a charge, so their values are part of the stored format.
type chargeFlags uint8

const (
	// isHeld marks a permit that is no longer renewed.
	isHeld chargeFlags = 1 << iota
	// isMirrored marks a charge that is repeated in its mirror table.
	isMirrored
	// isCancelled marks the charge of a task that its caller has cancelled.
	isCancelled
)

// source is one message of a request, in one candidate reading of its headers.
type source struct{ candidate, message int }

// ChargeState says who owns a charge, if anyone. Other packages only read it.
type ChargeState uint8

// The states. A charge is adjusted only while it is ChargeReserved.
const (
	// ChargePending is priced, and not yet spent.
	ChargePending ChargeState = iota
	// ChargeDropped is final, and spent nothing: the call was rejected or cancelled, or its bucket failed open.
	ChargeDropped
	// ChargeMerged is final: another charge to the same counter includes its cost.
	ChargeMerged
	// ChargeReserved is spent, and its reservation may still adjust it.
	ChargeReserved
	// ChargeHandedOff is spent, and belongs to the stage handoff.
	ChargeHandedOff
	// ChargeStored is spent, and belongs to a record in a chargeStore.
	ChargeStored
	// ChargeCommitted is final, with whatever was not refunded.
	ChargeCommitted
)

// Unlimited is the Limit of a charge whose caller has none.
const Unlimited = math.MaxUint32

// init makes c a pending charge of 0 to counter, with no limit.
func (c *Charge) init(bucket *Bucket, counter classify.Counter) {
	*c = Charge{Bucket: bucket, tables: &bucket.unverified, messageCosts: c.messageCosts[:0]}
	if counter.Verified {
		c.tables = &bucket.verified
	}
	c.Table = c.tables.primary
	c.Key = KeyOf(counter.Hash)
	c.Overflow = KeyOf(counter.Owner)
	c.Limit = Unlimited
}

// KeyOf converts a counter's hash to its key.
func KeyOf(hash [2]uint64) counters.Key { return counters.Key{Shard: hash[0], Fingerprint: hash[1]} }

// WasAdmitted reports whether the charge was ever spent. A refund does not change that.
func (c *Charge) WasAdmitted() bool { return c.State >= ChargeReserved }

// Drop ends a pending charge, so that Reserve skips it.
func (c *Charge) Drop() {
	if c.State == ChargePending {
		c.State = ChargeDropped
	}
}

// Quota returns the charge's limit and burst.
func (c *Charge) Quota() policy.Quota {
	return policy.Quota{Unlimited: c.Limit == Unlimited, Limit: c.Limit, Burst: c.Burst}
}

// ResetTime returns ResetAt, rounded up to a second. The rate limit service has rounded its own up already.
func (c *Charge) ResetTime() time.Time {
	const second = counters.Time(time.Second)
	if c.Bucket.IsGlobal() {
		return time.Unix(int64(c.ResetAt/second), 0)
	}
	return time.Unix(int64((c.ResetAt+second-1)/second), 0)
}

// SelectSource selects, in call, the candidate and the message that logs and replies name for this charge.
func (c *Charge) SelectSource(call *classify.Call, messages []jsonrpc.Message) {
	call.SelectCandidate(c.source.candidate)
	if len(messages) > 1 {
		call.SelectMessage(&messages[c.source.message])
	}
}

// getNetCost returns what the counter has been charged.
func (c *Charge) getNetCost() int64 { return int64(c.Cost) + int64(c.extra) }

// refundsErrors reports whether an error refunds the charge. It does not if the caller has brought the error about.
func (c *Charge) refundsErrors() bool { return c.Bucket.RefundErrors && c.flags&isCancelled == 0 }

// merge adds other, a charge to the same counter, to c.
func (c *Charge) merge(other *Charge) {
	c.Cost = uint32(min(uint64(c.Cost)+uint64(other.Cost), math.MaxUint32))
	c.Limit = min(c.Limit, other.Limit)
	c.Burst = min(c.Burst, other.Burst)
	for message, cost := range other.messageCosts {
		c.recordMessageCost(message, cost)
	}
	other.State = ChargeMerged
}

// recordMessageCost keeps the maximum that message costs in any candidate.
func (c *Charge) recordMessageCost(message int, cost uint32) {
	for len(c.messageCosts) <= message {
		c.messageCosts = append(c.messageCosts, 0)
	}
	c.messageCosts[message] = max(c.messageCosts[message], cost)
}

// getMessageCost returns what message contributed to a reserved charge that depends on the response, or 0.
func (c *Charge) getMessageCost(message int) uint32 {
	if c.State != ChargeReserved || message >= len(c.messageCosts) {
		return 0
	}
	return c.messageCosts[message]
}
