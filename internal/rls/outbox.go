package rls

import (
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// maxRetries bounds the pending charges that a worker keeps in memory while the service fails.
const maxRetries = 10_000

// outbox tracks pending charges: units by which an actual cost exceeded what was fetched for its call.
type outbox struct {
	// tables are the lease tables that can have pending charges, by id.
	tables map[uint64]leaseTable
	// retries are the pending charges of failed fetches. They are sent again only after a successful response: a
	// slow service counts every attempt, so retrying on a timer would charge the caller many times.
	retries []counters.PendingCharge
}

type leaseTable struct {
	table  *counters.Table
	bucket *policy.Bucket
}

func (o *outbox) addRetry(pending counters.PendingCharge) {
	if pending.Units > 0 && len(o.retries) < maxRetries {
		o.retries = append(o.retries, pending)
	}
}

// RegisterTable makes this client send the pending charges of a lease table, whichever worker added them.
func (c *Client) RegisterTable(table *counters.Table, bucket *policy.Bucket) {
	c.outbox.tables[table.ID()] = leaseTable{table, bucket}
}

// AddPendingCharge has the service count units for charge's counter, unless windowEnd passes first. No request waits
// for the response. The charge's table must be registered.
func (c *Client) AddPendingCharge(charge *counters.Charge, units uint32, windowEnd, now counters.Time) {
	pending := counters.PendingCharge{
		TableID: charge.Table.ID(), Key: charge.Key, Units: units, Limit: charge.Limit, ExpiresAt: windowEnd,
	}
	if c.store.PushOutbox(pending, now) != nil {
		c.queuePendingCharges([]counters.PendingCharge{pending}, now)
		return
	}
	c.requestFlush()
}

// PollOutbox queues the pending charges that any worker has left in shared data.
func (c *Client) PollOutbox(now counters.Time) {
	if len(c.outbox.tables) == 0 {
		return
	}
	isRegistered := func(pending counters.PendingCharge) bool { return c.outbox.tables[pending.TableID].table != nil }
	c.queuePendingCharges(c.store.TakeFromOutbox(isRegistered, now), now)
}

// queuePendingCharges caps each counter's sum at its limit, which exhausts the budget and cannot overflow the count.
func (c *Client) queuePendingCharges(charges []counters.PendingCharge, now counters.Time) {
	for _, pending := range charges {
		if pending.ExpiresAt <= now {
			continue
		}
		lease := c.outbox.tables[pending.TableID]
		counter := counters.Charge{Table: lease.table, Key: pending.Key, Limit: pending.Limit, Burst: pending.Limit}
		f := c.getQueuedFetch(&counter, lease.bucket)
		pending.Units = min(f.pendingCharge.Units+pending.Units, f.counter.Limit)
		f.pendingCharge = pending
	}
}
