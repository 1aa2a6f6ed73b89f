package rls

import (
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

type counterID struct {
	table *counters.Table
	key   counters.Key
}

// fetch requests units of one counter, for all the calls that wait on it.
type fetch struct {
	counter counters.Charge // with the highest limit among the waiters
	bucket  *policy.Bucket
	waiters []waiter
	// pendingCharge is what calls have spent already, and the service has yet to count.
	pendingCharge counters.PendingCharge
	// units is what the callout adds: the waiters' missing units, the prefetch and pendingCharge.
	units uint32
	// prefetches reports that the fetch holds the lease's prefetch claim.
	prefetches bool
}

type waiter struct {
	ticket *Ticket
	charge *counters.Charge // must not be accessed once ticket is cancelled
}

// countMissingUnits sums what the waiters lack, and reports whether any waiter is left.
func (f *fetch) countMissingUnits() (units uint64, hasWaiter bool) {
	for _, w := range f.waiters {
		if !w.ticket.cancelled {
			units += uint64(w.charge.Cost - w.charge.Grant.Units)
			hasWaiter = true
		}
	}
	return units, hasWaiter
}

// distribute gives each waiter, in order, the next units that its limit allows, and returns the surplus. Units
// numbered above the limit are kept apart in the surplus, in case the caller's limit is raised.
func (f *fetch) distribute(fetched counters.Grant) (surplus counters.Grant) {
	lastSequence := fetched.Count - f.units + f.pendingCharge.Units
	takeUnits := func(maxUnits, limit uint32) counters.Grant {
		grant := fetched
		grant.Units = min(maxUnits, fetched.Count-lastSequence, limit-min(limit, lastSequence))
		lastSequence += grant.Units
		grant.MaxSequence = lastSequence
		return grant
	}
	for _, w := range f.waiters {
		if charge := w.charge; !w.ticket.cancelled {
			heldUnits := charge.Grant.Units
			charge.Grant = takeUnits(charge.Cost-heldUnits, charge.Limit)
			charge.Grant.Units += heldUnits
		}
	}
	surplus = takeUnits(f.units, f.counter.Limit)
	surplus.OverLimitUnits = fetched.Count - lastSequence
	surplus.EndsClaim = f.prefetches
	return surplus
}
