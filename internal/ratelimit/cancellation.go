package ratelimit

import (
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// runningCalls lets one request cancel another, as in the revisions before 2026-07-28. Any worker may get the
// cancellation, so a call's permits are stored, and its reservation takes them out whenever it needs them. Whoever gets
// them first releases them.
type runningCalls struct {
	limiter *Limiter
	store   *chargeStore
	// cancelled caches the requests that were cancelled, by session and id. It is nil if no bucket refunds errors.
	cancelled *counters.Table
	// selected is scratch space.
	selected []*Charge
}

// cancelledTTL is how long after a cancellation an error counts as its consequence.
const cancelledTTL = time.Hour

func newRunningCalls(l *Limiter) runningCalls {
	rc := runningCalls{limiter: l, store: newChargeStore(l, "running")}
	if p := l.policy; slices.ContainsFunc(p.Buckets, func(b *policy.Bucket) bool { return b.RefundErrors }) {
		rc.cancelled = counters.NewTable(p.Name+"/cancelled", counters.Cache, cancelledTTL, p.MaxCallers)
	}
	return rc
}

// computeKey returns the key of a request. id is JSON.
func (rc *runningCalls) computeKey(call *classify.Call, session Session, id string) counters.Key {
	call.SelectCandidate(0)
	normalizedID, _ := jsonrpc.IDKey(id)
	return rc.store.computeKey(call, [2]uint64{call.CallerCounter().Hash[0], session.idHash}, normalizedID)
}

// cancelRequests applies each notifications/cancelled among messages.
func (rc *runningCalls) cancelRequests(
	call *classify.Call, messages []jsonrpc.Message, session Session, clock Clock,
) *badrequest.Error {
	for i := range messages {
		if messages[i].Method != policy.CancelRequest {
			continue
		}
		id, err := messages[i].CancelledID()
		if err != nil {
			return err
		}
		if id == "" {
			continue
		}
		now := clock.Now()
		rc.markCancelled(call, session, id, now)
		key := rc.computeKey(call, session, id)
		// After an error the permits are held, as if there had been no cancellation.
		permits, _, _ := rc.store.take(key, now, func(*Charge, int) bool { return true })
		rc.selected = rc.selected[:0]
		for j := range permits {
			rc.limiter.cancelPermit(&permits[j], now)
			rc.selected = append(rc.selected, &permits[j])
		}
		// The call's response can still release those that are past the allowance.
		rc.putPermits(key, rc.selected, now)
	}
	return nil
}

// markCancelled makes wasCancelled true for the request with that id. Without a session, a server cannot tell which
// request a cancellation is for.
func (rc *runningCalls) markCancelled(call *classify.Call, session Session, id string, now counters.Time) {
	if rc.cancelled == nil || session.idHash == 0 {
		return
	}
	normalizedID, _ := jsonrpc.IDKey(id)
	key := rc.computeCancelledKey(call, session, normalizedID)
	// On an error the store is failing, and so would the refund.
	_ = rc.limiter.counters.UpdateCached(rc.cancelled, key, now, func(counters.CacheEntry) counters.CacheEntry {
		return counters.CacheEntry{ExpiresAt: now + counters.Time(cancelledTTL)}
	})
}

// isFailure reports whether refund: errors applies to response. It does not if the caller has cancelled the request,
// since some servers respond to that with an error, while the work goes on.
func (rc *runningCalls) isFailure(
	call *classify.Call, session Session, response *jsonrpc.Response, now counters.Time,
) bool {
	return rc.cancelled != nil && response.IsError() && !rc.wasCancelled(call, session, response.Key(), now)
}

func (rc *runningCalls) wasCancelled(
	call *classify.Call, session Session, normalizedID string, now counters.Time,
) bool {
	if rc.cancelled == nil || session.idHash == 0 {
		return false
	}
	key := rc.computeCancelledKey(call, session, normalizedID)
	return rc.limiter.counters.GetCached(rc.cancelled, key, now).ExpiresAt != 0
}

// computeCancelledKey leaves out the caller, as servers do when they match a cancellation.
func (rc *runningCalls) computeCancelledKey(call *classify.Call, session Session, normalizedID string) counters.Key {
	return rc.store.computeKey(call, [2]uint64{0, session.idHash}, normalizedID)
}

// identifyRequest lets a later request cancel m.
func (rc *runningCalls) identifyRequest(r *Reservation, call *classify.Call, m *jsonrpc.Message) {
	if rc.cancelled != nil && r.session.idHash != 0 {
		normalizedID, _ := jsonrpc.IDKey(m.ID)
		r.requestID = append(r.requestID, normalizedID...)
	}
	p := &r.permits
	p.isCancellable = m.Kind == policy.Request && !r.session.isStateless && !policy.IsListener(m.Method) &&
		slices.ContainsFunc(r.charges, func(c *Charge) bool { return c.Bucket.followsCall() })
	if p.isCancellable {
		p.requestKey = rc.computeKey(call, r.session, m.ID)
	}
}

// putPermits moves the reserved permits among charges to a record, and reports whether it did. If another
// request has the key, or the table is full, the call cannot be cancelled.
func (rc *runningCalls) putPermits(key counters.Key, charges []*Charge, now counters.Time) (isStored bool) {
	var expiresAt counters.Time
	rc.selected = rc.selected[:0] // this may be charges, which is then filtered in place
	for _, c := range charges {
		if c.State == ChargeReserved && c.Bucket.followsCall() {
			rc.selected = append(rc.selected, c)
			expiresAt = max(expiresAt, c.ExpiresAt())
		}
	}
	return len(rc.selected) > 0 && rc.store.put(key, rc.selected, expiresAt, now) == nil
}

// storePermits lets a cancellation release r's permits, until loadPermits.
func (rc *runningCalls) storePermits(r *Reservation, now counters.Time) {
	if p := &r.permits; p.isCancellable && !p.isStored {
		p.isStored = rc.putPermits(p.requestKey, r.charges, now)
	}
}

// loadPermits takes back the permits of r that no cancellation has released. After an error they stay stored.
func (rc *runningCalls) loadPermits(r *Reservation, now counters.Time) {
	if !r.permits.isStored {
		return
	}
	// A later request with the same id may have the key by now.
	findOwn := func(stored *Charge) int {
		return slices.IndexFunc(r.charges, func(c *Charge) bool {
			return c.State == ChargeStored && c.Table == stored.Table && c.Key == stored.Key &&
				c.SpentAt == stored.SpentAt
		})
	}
	permits, _, err := rc.store.take(r.permits.requestKey, now, func(c *Charge, _ int) bool { return findOwn(c) >= 0 })
	if err != nil {
		return
	}
	r.permits.isStored = false
	for i := range permits {
		c := r.charges[findOwn(&permits[i])]
		c.State = ChargeReserved
		c.RefundMark = permits[i].RefundMark
		c.flags = permits[i].flags
	}
}
