package counters

import (
	"math"
	"time"
)

// Charge is a request for Cost units of one counter's budget. The Client sets the fields from Status on.
type Charge struct {
	Table *Table
	Key   Key
	Cost  uint32 // at least 1, except for Client.Peek
	Limit uint32
	Burst uint32 // the limit, except in a token bucket
	// Grant holds the units that were fetched for this charge alone, in a Lease table.
	Grant Grant
	// Overflow is set if Key includes a name that the caller chooses, such as a tool's. It is the key of the caller's
	// overflow counter, which counts the names that get no entry of their own; see Client.AllocateEntry.
	Overflow Key

	Status
	// SpentAt is when the charge was spent.
	SpentAt Time
	// RefundMark is the timestamp by which Refund locates the spend. Its meaning depends on the algorithm.
	RefundMark Time
	// Evicted reports that inserting the counter evicted another.
	Evicted bool
	// Failed marks the charges that caused an error from Spend or Check.
	Failed bool
}

// Outcome is the result of checking a charge. The outcome of several charges is the maximum of theirs.
type Outcome uint8

// The outcomes.
const (
	// Admitted means that the charge fits.
	Admitted Outcome = iota
	// NeedsLease means that the charge may fit, once more units have been fetched.
	NeedsLease
	// NeedsEntry means that the charge fits, but its counter is new, so Client.AllocateEntry must be called first.
	NeedsEntry
	// Rejected means that the charge will fit after Status.Reset, if nothing else is spent.
	Rejected
	// ExceedsBurst means that Cost is above Burst, so the charge can never fit.
	ExceedsBurst
)

// Status is the outcome of a charge, with the counter's remaining budget.
type Status struct {
	Outcome Outcome
	// Remaining is the budget after an admitted charge, or the unchanged budget after a rejected one.
	Remaining uint32
	// Reset is the retry delay of a rejected charge. For an admitted one, it is the time until budget is restored.
	Reset time.Duration
}

// lifetime is the maximum time for which a spend from c's counter can count: one window, or the whole windows that
// refill Burst if it is above Limit. It is one window if Limit is 0, as in a Cache table. It saturates on overflow.
func (c *Charge) lifetime() Time {
	window := Time(c.Table.window)
	if c.Limit == 0 || c.Burst <= c.Limit {
		return window
	}
	windowCount := Time((c.Burst-1)/c.Limit + 1)
	if window > math.MaxInt64/windowCount {
		return math.MaxInt64
	}
	return window * windowCount
}
