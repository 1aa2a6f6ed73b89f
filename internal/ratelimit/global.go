package ratelimit

import (
	"cmp"
	"errors"
	"slices"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/rls"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// This file holds all of the engine's use of the backend for global buckets.

func newRLSClient(l *Limiter, requestFlush func()) *rls.Client {
	client := rls.NewClient(l.policy.Global, l.counters, requestFlush)
	for _, b := range l.buckets {
		if b.IsGlobal() && b.ActualCost != (policy.ActualCostSource{}) {
			client.RegisterTable(b.unverified.primary, b.Bucket)
			client.RegisterTable(b.verified.primary, b.Bucket)
		}
	}
	return client
}

// fetchLeases requests units for the charges that lack them. It fetches nothing if the service has just failed.
//
// The service has no refunds, so units fetched for a call that is then rejected may be lost. Each round therefore
// fetches only for the counters that fewest callers share. Otherwise one user's rejected calls could exhaust the
// budget of its tenant.
func (l *Limiter) fetchLeases(r *Reservation, group []*Charge, now counters.Time) error {
	if r.ticket == nil {
		r.ticket = &rls.Ticket{OnReady: r.onReady}
	}
	if err := l.RLS.CheckAvailable(r.ticket, now); err != nil {
		return err
	}
	var narrowest *Charge
	for _, c := range group {
		if c.needsLease() && (narrowest == nil || compareSharing(c, narrowest) < 0) {
			narrowest = c
		}
	}
	for _, c := range group {
		if c.needsLease() && slices.Equal(c.Bucket.Per, narrowest.Bucket.Per) {
			l.RLS.Fetch(r.ticket, &c.Charge, c.Bucket.Bucket)
		}
	}
	return nil
}

func (c *Charge) needsLease() bool {
	return c.Outcome == counters.NeedsLease && c.State == ChargePending
}

func compareSharing(a, b *Charge) int {
	return cmp.Or(a.Bucket.SharingRank-b.Bucket.SharingRank, cmp.Compare(a.Limit, b.Limit))
}

// fetchCounts requests the current count of each global charge, all of which cost 0.
func (l *Limiter) fetchCounts(ticket *rls.Ticket, charges []*Charge, now counters.Time) {
	for _, c := range charges {
		if !c.Bucket.IsGlobal() || c.Burst == 0 {
			continue
		}
		ticket.Err = l.RLS.CheckAvailable(ticket, now)
		if ticket.Err == nil {
			l.RLS.Fetch(ticket, &c.Charge, c.Bucket.Bucket)
		}
	}
}

// cancelTicket detaches r's charges from the fetches in flight.
func (r *Reservation) cancelTicket() {
	if r.ticket != nil {
		r.ticket.Cancel()
		r.ticket = nil
	}
}

// returnGrant moves the units that were fetched for a dropped charge to the proxy's lease, for later calls.
func (l *Limiter) returnGrant(c *Charge, now counters.Time) {
	if c.Grant.Units > 0 {
		_ = l.counters.DepositGrant(&c.Charge, c.Grant, now) // on an error the units go unused, so the limit holds
		c.Grant = counters.Grant{}
	}
}

// addPendingCharge has the service count units that the lease could not cover. An actual cost that arrives after its
// call's window has ended counts in the current window.
func (l *Limiter) addPendingCharge(c *Charge, units uint32, now counters.Time) {
	l.RLS.AddPendingCharge(&c.Charge, units, c.Bucket.WindowAt(now).End, now)
}

func getRLSFailureCause(err error) telemetry.FailureCause {
	if errors.Is(err, rls.ErrNoCalendarMonth) {
		return telemetry.CalendarMonthFailure
	}
	return telemetry.RLSFailure
}

func isRLSFailure(cause telemetry.FailureCause) bool {
	return cause == telemetry.RLSFailure || cause == telemetry.CalendarMonthFailure
}
