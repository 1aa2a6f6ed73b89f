package ratelimit

import (
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// permitState tracks a reservation's charges to in_flight buckets.
type permitState struct {
	// held reports that some permit is reserved or stored.
	held bool
	// outlivesClient reports that the server keeps running the call if the client disconnects. If a disconnect
	// released its permits, a client could start any number of calls by disconnecting from each.
	outlivesClient bool
	// runningCount is the number of JSON-RPC responses that must arrive before the permits are released.
	runningCount int
	// isCancellable reports that another request can cancel the call. isStored reports that its permits are in
	// Limiter.running, under requestKey.
	isCancellable, isStored bool
	requestKey              counters.Key
}

// StartCall records that the messages are going to the server, where their permits must outlast a disconnect. A
// listener starts nothing that outlives its stream. It is needed only if HoldsPermits is true.
func (r *Reservation) StartCall(endpoint *policy.Endpoint, messages []jsonrpc.Message) {
	p := &r.permits
	p.outlivesClient = !endpoint.SpeaksMCP
	for _, m := range messages {
		if m.Method == "" || policy.IsListener(m.Method) {
			continue
		}
		p.outlivesClient = true
		if m.Kind == policy.Request {
			p.runningCount++
		}
	}
	r.limiter.running.storePermits(r, r.ReservedAt)
}

// NeedsPermits reports whether some charge to an in_flight bucket is pending.
func (r *Reservation) NeedsPermits() bool {
	return slices.ContainsFunc(r.PendingCharges(), func(c *Charge) bool { return c.Bucket.IssuesPermits })
}

// HoldsPermits reports whether the reservation has permits to end.
func (r *Reservation) HoldsPermits() bool { return r.permits.held }

// AwaitsCompletion reports whether a JSON-RPC response would bring the release of the permits nearer.
func (r *Reservation) AwaitsCompletion() bool { return r.permits.held && r.permits.runningCount > 0 }

// ReleaseBucket releases the permits of one bucket and of its per-address bounds, before the call ends.
func (r *Reservation) ReleaseBucket(bucket *Bucket, now counters.Time) {
	held := r.permits.isStored
	for _, c := range r.charges {
		if c.Bucket.Index == bucket.Index {
			r.limiter.releasePermit(c, now)
		}
		held = held || c.Bucket.IssuesPermits && c.State == ChargeReserved
	}
	r.permits.held = held
	if !held {
		r.limiter.renewals.Remove(&r.renewalIndex)
	}
}

// endPermits releases all the permits, except those of a call that may still be running.
func (r *Reservation) endPermits(completion Completion, now counters.Time) {
	l, p := r.limiter, &r.permits
	if !p.held {
		return
	}
	l.running.loadPermits(r, now)
	mayStillRun := completion != Completed && p.outlivesClient
	for _, c := range r.charges {
		switch {
		case !c.Bucket.IssuesPermits || c.State != ChargeReserved:
		case !mayStillRun || !c.Bucket.followsCall():
			l.releasePermit(c, now)
		case completion == Disconnected && r.session.isStateless: // which defines that as a cancellation
			l.cancelPermit(c, now)
		default:
			l.holdPermit(c, now)
		}
	}
	l.running.storePermits(r, now) // a client may disconnect first, and then send its cancellation
	l.renewals.Remove(&r.renewalIndex)
	p.held = false
}

func (l *Limiter) releasePermit(c *Charge, now counters.Time) {
	l.mirrors.remove(c, now)
	l.adjustCharge(c, c.Cost, 0, now)
}

// cancelPermit releases the permit of a cancelled call. The server may keep running that call, so each counter has an
// allowance of its limit a minute. Past that the permit is held, as after a disconnect.
func (l *Limiter) cancelPermit(c *Charge, now counters.Time) {
	if c.ExpiresAt() > now && c.Bucket.followsCall() {
		l.allowance = counters.Charge{
			Table: c.tables.cancellations, Key: c.Key, Cost: c.Cost, Limit: c.Limit, Burst: c.Limit,
		}
		l.spending = append(l.spending[:0], &l.allowance)
		if outcome, err := l.counters.Spend(l.spending, now); outcome != counters.Admitted || err != nil {
			l.holdPermit(c, now)
			return
		}
	}
	l.releasePermit(c, now)
}

// holdPermit lets a permit expire by itself: after one more window if it is renewed, and otherwise one window after it
// was taken.
func (l *Limiter) holdPermit(c *Charge, now counters.Time) {
	if c.flags&isHeld == 0 {
		l.renewPermit(c, now)
		c.flags |= isHeld
		l.mirrors.add(c, now)
	}
}

// RenewInterval is how often RenewPermits must be called. A renewed permit lasts a minute, so several calls may fail.
const RenewInterval = 10 * time.Second

// RenewPermits keeps the permits of running calls from expiring, in the buckets that have no window of their own.
func (l *Limiter) RenewPermits(now counters.Time) {
	for r := range l.renewals.All() {
		l.running.loadPermits(r, now)
		for _, c := range r.charges {
			l.renewPermit(c, now)
		}
		l.running.storePermits(r, now)
	}
}

func (l *Limiter) renewPermit(c *Charge, now counters.Time) {
	if c.State == ChargeReserved && c.Bucket.RenewsPermits && c.flags&isHeld == 0 {
		// On an error the next interval tries again.
		_ = l.counters.Reschedule(&c.Charge, now+counters.Time(c.Bucket.Window), now)
	}
}
