// Package rls is one worker's client of the rate limit service (RLS), envoyproxy/ratelimit.
//
// It uses the service as an atomic counter: a fetch adds a number of units, and the new count gives those units
// their sequence numbers in the window. A unit may serve a call whose limit is at least its number. Units that no
// waiting call needs go to the proxy's lease in shared data, from which later calls spend without a callout.
//
// The service has no refunds, so a unit that is fetched and never spent is lost. No limit is ever exceeded.
package rls

import (
	"errors"
	"time"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// The errors of a Ticket.
var (
	ErrUnavailable     = errors.New("the rate limit service gave no counts")
	ErrNoCalendarMonth = errors.New("the service counts 30 days where the policy has a calendar month")
)

// Client batches the fetches of one worker into callouts. It is not safe for concurrent use.
type Client struct {
	config       *policy.Global
	store        *counters.Client
	requestFlush func()

	// queue holds the fetches for the next Flush in arrival order, and queuedByCounter indexes them.
	queue           []*fetch
	queuedByCounter map[counterID]*fetch
	// idle holds every unfinished fetch that is not in a callout in flight: it is queued, or its response has arrived.
	idle map[*fetch]struct{}

	backoff backoff
	outbox  outbox
}

// NewClient returns a client that keeps leases in store. It calls requestFlush whenever Flush is needed soon.
func NewClient(config *policy.Global, store *counters.Client, requestFlush func()) *Client {
	return &Client{
		config:       config,
		store:        store,
		requestFlush: requestFlush,
		idle:         map[*fetch]struct{}{},
		outbox:       outbox{tables: map[uint64]leaseTable{}},
	}
}

// Ticket tracks the fetches of one request. It must not be reused for another request: a callout may refer to it
// long after its request has ended.
type Ticket struct {
	// OnReady is called when the last pending fetch finishes, unless the ticket is cancelled.
	OnReady func()
	// Err is set once a fetch has failed. The ticket then starts no further fetch.
	Err error

	pendingCount int
	cancelled    bool
}

// IsPending reports whether some fetch has yet to finish.
func (t *Ticket) IsPending() bool { return t.pendingCount > 0 }

// Cancel withdraws the ticket. The client does not access its charges again.
func (t *Ticket) Cancel() { t.cancelled = true }

// CheckAvailable returns an error if one of ticket's fetches has failed, or while the client is backing off.
func (c *Client) CheckAvailable(ticket *Ticket, now counters.Time) error {
	if ticket.Err == nil && c.backoff.isActive(now) {
		return ErrUnavailable
	}
	return ticket.Err
}

// Fetch queues a request for the units that charge lacks, and adds them to charge.Grant when they arrive. A charge
// with a Cost of 0 only receives the current count.
func (c *Client) Fetch(ticket *Ticket, charge *counters.Charge, bucket *policy.Bucket) {
	f := c.getQueuedFetch(charge, bucket)
	f.waiters = append(f.waiters, waiter{ticket, charge})
	ticket.pendingCount++
}

// getQueuedFetch returns the queued fetch of charge's counter, and queues one if there is none.
func (c *Client) getQueuedFetch(charge *counters.Charge, bucket *policy.Bucket) *fetch {
	if len(c.queue) == 0 {
		c.queuedByCounter = map[counterID]*fetch{}
		c.requestFlush()
	}
	id := counterID{charge.Table, charge.Key}
	f := c.queuedByCounter[id]
	if f == nil {
		f = &fetch{counter: *charge, bucket: bucket}
		c.queuedByCounter[id] = f
		c.queue = append(c.queue, f)
		c.idle[f] = struct{}{}
	}
	f.counter.Limit = max(f.counter.Limit, charge.Limit)
	return f
}

// Flush passes the queued fetches to send as callouts. If send returns true, the callout must later be passed to
// Deliver, also when it times out.
func (c *Client) Flush(now counters.Time, send func(*Callout) bool) {
	c.PollOutbox(now)
	for _, callout := range c.batchQueue(now) {
		if !send(callout) {
			c.Deliver(callout, NoResponse, nil, now)
			continue
		}
		for _, f := range callout.fetches {
			delete(c.idle, f)
		}
	}
}

// batchQueue empties the queue. The protocol adds the same number of units to every counter of a callout, so fetches
// are grouped by that number.
func (c *Client) batchQueue(now counters.Time) (callouts []*Callout) {
	deadline := now + counters.Time(c.config.Timeout)
	queue := c.queue
	c.queue = nil
	calloutByUnits := map[uint32]*Callout{}
	for _, f := range queue {
		missingUnits, hasWaiter := f.countMissingUnits()
		if !hasWaiter && f.pendingCharge.Units == 0 {
			c.finish(f, nil)
			continue
		}
		var prefetch uint32
		if missingUnits > 0 {
			prefetch = c.store.ClaimPrefetch(&f.counter, now, deadline)
		}
		f.units = uint32(min(missingUnits+uint64(prefetch), uint64(f.counter.Limit))) + f.pendingCharge.Units
		f.prefetches = prefetch > 0
		callout := calloutByUnits[f.units]
		if callout == nil || len(callout.fetches) == maxDescriptors {
			callout = &Callout{Global: c.config, sentAt: now}
			calloutByUnits[f.units] = callout
			callouts = append(callouts, callout)
			c.backoff.extendTo(deadline)
		}
		callout.fetches = append(callout.fetches, f)
	}
	return callouts
}

// NoResponse is the status of a callout that could not be sent, timed out or was reset.
const NoResponse = 0

// MarkReceived records that callout is no longer in flight, so that FailIdle finishes it if Deliver is not reached.
func (c *Client) MarkReceived(callout *Callout) {
	for _, f := range callout.fetches {
		c.idle[f] = struct{}{}
	}
}

// Deliver finishes the fetches of callout with the service's response.
func (c *Client) Deliver(callout *Callout, status int, body []byte, now counters.Time) {
	grants := callout.parseResponse(status, body, now)
	if grants == nil {
		c.backoff.recordFailure(callout.sentAt, now)
		for _, f := range callout.fetches {
			c.finish(f, ErrUnavailable)
		}
		return
	}
	c.backoff = backoff{}
	retries := c.outbox.retries
	for i, f := range callout.fetches {
		// The service is healthy, so this error starts no backoff.
		if f.bucket.Monthly && !isMonthEnd(grants[i].WindowEnd) {
			c.finish(f, ErrNoCalendarMonth)
			continue
		}
		if surplus := f.distribute(grants[i]); f.units > 0 {
			_ = c.store.DepositGrant(&f.counter, surplus, now) // on an error the units go unused, so the limit holds
		}
		c.finish(f, nil)
	}
	c.queuePendingCharges(retries, now)
	c.outbox.retries = c.outbox.retries[len(retries):]
}

// FailIdle fails the fetches that a panic may have dropped from the queue or from a delivery. Callouts in flight
// are not affected: each still ends in Deliver.
func (c *Client) FailIdle() {
	c.queue = nil
	for f := range c.idle {
		c.finish(f, ErrUnavailable)
	}
}

// finish ends a fetch, and notifies each ticket that waits for no other.
func (c *Client) finish(f *fetch, err error) {
	delete(c.idle, f)
	if err != nil {
		c.outbox.addRetry(f.pendingCharge)
	}
	waiters := f.waiters
	f.waiters = nil
	for _, w := range waiters {
		ticket := w.ticket
		ticket.pendingCount--
		if err != nil {
			ticket.Err = err
		}
		if ticket.pendingCount == 0 && !ticket.cancelled {
			ticket.OnReady()
		}
	}
}

// backoff lets one batch of calls at a time probe a failing service, at exponentially growing intervals.
type backoff struct {
	interval          time.Duration // 0 while the service is healthy
	failedAt, retryAt counters.Time
}

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = time.Second
)

func (b *backoff) isActive(now counters.Time) bool { return b.interval > 0 && now < b.retryAt }

// extendTo keeps other calls from probing until a probe in flight has reached its deadline.
func (b *backoff) extendTo(deadline counters.Time) { b.retryAt = max(b.retryAt, deadline) }

// recordFailure doubles the interval. Callouts that were in flight together count as one failure.
func (b *backoff) recordFailure(sentAt, now counters.Time) {
	if b.interval > 0 && sentAt < b.failedAt {
		return
	}
	b.interval = min(max(2*b.interval, minBackoff), maxBackoff)
	b.failedAt = now
	b.retryAt = now + counters.Time(b.interval)
}
