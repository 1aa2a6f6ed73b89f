package ratelimit

import (
	"slices"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/intrusive"
	"github.com/mcplimit/mcplimit/internal/rls"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// Reservation owns the charges of one call. It keeps no reference to the request, so it can outlive one. It must not
// be copied or moved once it is in use.
type Reservation struct {
	limiter *Limiter
	onReady func()
	charges []*Charge
	// requestID is the normalized id of a single request, if a cancellation would keep it from a refund.
	requestID []byte
	reservationState
}

// reservationState is the part of a Reservation that Reset zeroes.
type reservationState struct {
	// Credential is set by LoadCredentialStatus.
	Credential CredentialStatus
	// Tightest is the admitted charge with the lowest remaining budget, apart from permits and shadow buckets.
	Tightest *Charge
	// ReservedAt is when the latest charges were spent, or 0.
	ReservedAt counters.Time

	// decidedCount is the number of charges, from the first, that Reserve or Cancel has dealt with.
	decidedCount int
	// ticket is nil until the reservation needs the rate limit service.
	ticket    *rls.Ticket
	permits   permitState
	responses expectedResponses
	task      taskState
	session   Session
	// refundsByStatus reports that some spent charge is refunded for an Outcome other than Served.
	refundsByStatus bool
	// refundsChallenge reports that the request is anonymous, and that its endpoint has RefundsChallenges.
	refundsChallenge bool
	// dependsOnResponse reports that some charge or some task may depend on the response's headers or body.
	dependsOnResponse bool
	// handoffNeedsReclaim reports that some charge in the stage handoff could be adjusted in this stage too.
	handoffNeedsReclaim bool
	renewalIndex        intrusive.Index
}

// Init binds r to a limiter. onReady is called when Reserve, having returned Pending, should be called again.
func (r *Reservation) Init(l *Limiter, onReady func()) {
	r.limiter = l
	r.onReady = onReady
}

// Charges returns all the charges, in the order in which they are spent. They are valid until Reset.
func (r *Reservation) Charges() []*Charge { return r.charges }

// PendingCharges returns the charges that the next Reserve decides about.
func (r *Reservation) PendingCharges() []*Charge { return r.charges[r.decidedCount:] }

// HasPendingCharges reports whether Reserve or Cancel has anything to do.
func (r *Reservation) HasPendingCharges() bool { return r.decidedCount < len(r.charges) }

// AppendCharge adds a pending charge to counter. The caller sets its Cost, Limit and Burst.
func (r *Reservation) AppendCharge(bucket *Bucket, counter classify.Counter) *Charge {
	last := len(r.charges)
	r.charges = slices.Grow(r.charges, 1)[:last+1]
	// Reset keeps the charges of earlier calls beyond the slice's length, so that they can be reused.
	if r.charges[last] == nil {
		r.charges[last] = new(Charge)
	}
	c := r.charges[last]
	c.init(bucket, counter)
	return c
}

// Cancel drops the pending charges, for a request that is rejected or whose client has disconnected. Charges that
// were reserved earlier, such as those of before_auth buckets, still need Commit.
func (r *Reservation) Cancel(now counters.Time) {
	r.cancelTicket()
	r.closeGroup(r.PendingCharges(), now)
}

// closeGroup ends the decision on the next pending charges. Those that were not spent are dropped.
func (r *Reservation) closeGroup(group []*Charge, now counters.Time) {
	r.decidedCount += len(group)
	for _, c := range group {
		if c.State != ChargeReserved {
			c.Drop()
			c.ResetAt = now + counters.Time(c.Reset)
			r.limiter.returnGrant(c, now)
		}
	}
}

// Completion says whether the server may still be running a call.
type Completion uint8

// The completions.
const (
	// Completed means that the server has finished the call, or never received all of it.
	Completed Completion = iota
	// Disconnected means that the client left first, and nothing will tell when the server finishes.
	Disconnected
	// Detached means that the server has ended the response, and keeps running the call.
	Detached
)

// NeedsCommit reports whether Commit could change any count.
func (r *Reservation) NeedsCommit() bool { return r.permits.held || r.dependsOnResponse }

// Commit makes the cost of every reserved charge final, and ends its permits. A second call changes nothing.
func (r *Reservation) Commit(completion Completion, now counters.Time) {
	r.ApplyHeaderCosts(now)
	r.endPermits(completion, now)
	for _, c := range r.charges {
		if c.State == ChargeReserved {
			c.State = ChargeCommitted
		}
		if c.State == ChargeCommitted && !c.Bucket.IssuesPermits {
			r.limiter.mirrors.remove(c, now)
		}
	}
	r.dependsOnResponse = false
}

// AppendQuotaCharges appends what the request has added to each quota so far. That includes the adjustments of tasks
// whose outcome it has returned.
func (r *Reservation) AppendQuotaCharges(dst []telemetry.QuotaCharge) []telemetry.QuotaCharge {
	for _, c := range r.charges {
		if c.Bucket.isLoggedQuota && c.WasAdmitted() {
			dst = append(dst, telemetry.QuotaCharge{
				Bucket: c.Bucket.Bucket, Cost: c.getNetCost(),
				AwaitsResult: c.State == ChargeReserved && c.Bucket.RefundErrors && r.responses.count > 0,
			})
		}
	}
	return append(dst, r.task.adjustments...)
}

// Reset empties r for another call, and changes no count. Call Cancel and Commit first, where they are needed.
func (r *Reservation) Reset() {
	const maxPooledCharges = 16
	r.cancelTicket()
	r.limiter.renewals.Remove(&r.renewalIndex)
	if cap(r.charges) > maxPooledCharges {
		r.charges = nil
	}
	r.charges = r.charges[:0]
	r.requestID = r.requestID[:0]
	r.reservationState = reservationState{}
}
