package ratelimit

import (
	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/rls"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// UsageQuery reads a caller's own counters, and spends nothing.
type UsageQuery struct {
	// Counters has a charge of cost 0 for each counter. Their Remaining and ResetAt are set once ReadUsage returns OK.
	Counters []*Charge
	ticket   rls.Ticket
}

// NewUsageQuery finds the enforced counters that belong to call's caller alone. onReady is called when ReadUsage,
// having returned Pending, should be called again.
func (l *Limiter) NewUsageQuery(call *classify.Call, onReady func(), now counters.Time) *UsageQuery {
	q := &UsageQuery{ticket: rls.Ticket{OnReady: onReady}}
	for _, b := range l.buckets {
		if b.Shadow || b.BeforeAuth || !call.HasOwnCounter(b.Bucket) {
			continue
		}
		c := &Charge{}
		c.init(b, call.Counter(b.Bucket))
		if quota := call.Quota(b.Bucket); !quota.Unlimited {
			c.Limit = quota.Limit
			c.Burst = quota.Burst
		}
		q.Counters = append(q.Counters, c)
	}
	l.fetchCounts(&q.ticket, q.Counters, now)
	return q
}

// ReadUsage fills in q.Counters. on_failure does not apply: after an error there are no counts to return.
func (l *Limiter) ReadUsage(q *UsageQuery, now counters.Time) Decision {
	switch {
	case q.ticket.IsPending():
		return Decision{Code: Pending, At: now}
	case q.ticket.Err != nil:
		return Decision{Code: Error, Cause: getRLSFailureCause(q.ticket.Err), At: now}
	}
	for _, c := range q.Counters {
		if !l.HasEpoch || l.counters.Peek(&c.Charge, now) != nil {
			return Decision{Code: Error, Cause: telemetry.StoreFailure, At: now}
		}
		c.ResetAt = now + counters.Time(c.Reset)
	}
	return Decision{At: now}
}

// Cancel keeps onReady from being called.
func (q *UsageQuery) Cancel() { q.ticket.Cancel() }
