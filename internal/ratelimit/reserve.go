package ratelimit

import (
	"errors"
	"slices"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Reserve spends r's pending charges: those of the enforced buckets all or nothing, and then each shadow bucket's on
// their own. Unless it returns Pending, no charge is pending afterwards.
func (l *Limiter) Reserve(r *Reservation, now counters.Time) Decision {
	if r.ticket != nil && r.ticket.IsPending() {
		return Decision{Code: Pending, At: now}
	}
	l.unenforced = l.unenforced[:0]
	decision := Decision{At: now}
	for r.HasPendingCharges() && decision.Code == OK {
		l.reserveGroup(r, &decision)
		if decision.Code != OK && decision.Code != Pending && !l.isEnforced(&decision) {
			l.unenforced = append(l.unenforced, decision)
			decision = Decision{At: now}
		}
	}
	if decision.Code == OverLimit || decision.Code == Error {
		r.Cancel(now)
	}
	decision.Unenforced = l.unenforced
	return decision
}

// isEnforced reports whether an OverLimit or Error decision stops the call.
func (l *Limiter) isEnforced(d *Decision) bool {
	failsOpen := l.policy.OnFailure == policy.FailOpen || l.countsLocally(d.Cause)
	return !d.Charge.Bucket.Shadow && (d.Code == OverLimit || !failsOpen)
}

// reserveGroup tries once to spend the next group of charges, and writes the result to d. With OK or Error the
// group may still be pending, for another try.
func (l *Limiter) reserveGroup(r *Reservation, d *Decision) {
	now := d.At
	group := nextGroup(r.PendingCharges())
	outcome, err := l.spend(group, now)
	if outcome == counters.NeedsEntry && err == nil {
		err = l.allocateEntries(group, now)
	}
	switch {
	case err != nil && errors.Is(err, counters.ErrFull):
		l.applyFailureMode(group, telemetry.TableFull, d)
	case err != nil:
		l.applyFailureMode(group, telemetry.StoreFailure, d)
	case outcome == counters.NeedsEntry: // the entries exist now, so the next try can spend
	case outcome == counters.Admitted:
		r.markReserved(group, now)
		r.closeGroup(group, now)
		l.countAdmitted(group)
		if r.dependsOnResponse {
			l.mirrors.addEstimates(group, now)
		}
	case outcome == counters.NeedsLease:
		d.Code = Pending
		if err := l.fetchLeases(r, group, now); err != nil {
			l.applyFailureMode(group, getRLSFailureCause(err), d)
		}
	default:
		d.Code = OverLimit
		d.Charge = l.countOverLimit(group, now)
		r.closeGroup(group, now)
	}
}

// nextGroup returns the leading charges that are spent together: all the enforced ones, or one shadow bucket's.
func nextGroup(pending []*Charge) []*Charge {
	for i, c := range pending {
		if c.Bucket.Shadow && c.Bucket != pending[0].Bucket {
			return pending[:i]
		}
	}
	return pending
}

var errNoEpoch = errors.New("the shared epoch could not be loaded")

// selectPending sets l.spending to the pending charges of group.
func (l *Limiter) selectPending(group []*Charge) {
	l.spending = l.spending[:0]
	for _, c := range group {
		if c.State == ChargePending {
			l.spending = append(l.spending, &c.Charge)
		}
	}
}

func (l *Limiter) spend(group []*Charge, now counters.Time) (counters.Outcome, error) {
	l.selectPending(group)
	if l.HasEpoch || len(l.spending) == 0 {
		return l.counters.Spend(l.spending, now)
	}
	for _, c := range l.spending {
		c.Failed = true
	}
	return counters.Admitted, errNoEpoch
}

// allocateEntries finds an entry for each charge whose counter is new, and merges charges that then share one.
func (l *Limiter) allocateEntries(group []*Charge, now counters.Time) error {
	for _, c := range group {
		if c.Outcome != counters.NeedsEntry || c.State != ChargePending {
			continue
		}
		if err := l.counters.AllocateEntry(&c.Charge, now); err != nil {
			c.Failed = true
			return err
		}
		sharesCounter := func(other *Charge) bool {
			return other != c && other.State == ChargePending && other.Key == c.Key && other.Table == c.Table
		}
		if i := slices.IndexFunc(group, sharesCounter); i >= 0 {
			group[i].merge(c)
		}
	}
	return nil
}

// markReserved takes ownership of a group that was spent. It makes no host call, so no panic can leak a permit.
func (r *Reservation) markReserved(group []*Charge, now counters.Time) {
	r.ReservedAt = now
	for _, c := range group {
		if c.State != ChargePending {
			continue
		}
		c.State = ChargeReserved
		c.ResetAt = now + counters.Time(c.Reset)
		bucket := c.Bucket
		r.refundsByStatus = r.refundsByStatus || bucket.RefundUnserved
		r.permits.held = r.permits.held || bucket.IssuesPermits
		if bucket.RenewsPermits {
			r.limiter.renewals.Add(r, &r.renewalIndex)
		}
		if !bucket.Shadow && !bucket.IssuesPermits && (r.Tightest == nil || c.Remaining < r.Tightest.Remaining) {
			r.Tightest = c
		}
	}
}

// countAdmitted counts the call once in each of the group's buckets.
func (l *Limiter) countAdmitted(group []*Charge) {
	var counted *Bucket
	for _, c := range group {
		if c.State != ChargeReserved {
			continue
		}
		if c.Bucket != counted {
			l.metrics.Increment(c.Bucket.Metrics.Admitted)
			counted = c.Bucket
		}
		if c.Evicted {
			l.metrics.Increment(c.Bucket.Metrics.Evictions)
		}
	}
}

// countOverLimit counts the call once in each exceeded bucket, and returns the charge with the longest wait.
func (l *Limiter) countOverLimit(group []*Charge, now counters.Time) (longest *Charge) {
	var counted *Bucket
	for _, c := range group {
		if c.Outcome < counters.Rejected || c.State != ChargePending {
			continue
		}
		l.mirrors.refineWait(c, now)
		if longest == nil || c.Outcome > longest.Outcome || c.Outcome == longest.Outcome && c.Reset > longest.Reset {
			longest = c
		}
		if c.Bucket != counted {
			l.metrics.Increment(c.Bucket.Metrics.OverLimit)
			counted = c.Bucket
		}
	}
	return longest
}

// applyFailureMode drops the charges that could not be counted, or moves them to their local fallback table. The
// group's other charges stay pending: failing open in one bucket does not exempt the call from the rest.
func (l *Limiter) applyFailureMode(group []*Charge, cause telemetry.FailureCause, d *Decision) {
	d.Code = Error
	d.Cause = cause
	for _, c := range group {
		affected := c.Failed || isRLSFailure(cause) && c.Outcome == counters.NeedsLease
		if !affected || c.State != ChargePending {
			continue
		}
		if d.Charge == nil {
			d.Charge = c
		}
		if l.countsLocally(cause) {
			c.Table = c.tables.fallback
			c.Grant = counters.Grant{}
		} else {
			c.Drop()
		}
	}
}

func (l *Limiter) countsLocally(cause telemetry.FailureCause) bool {
	return isRLSFailure(cause) && l.policy.OnFailure == policy.FailLocal
}
