package ratelimit

import (
	"time"

	"github.com/mcplimit/mcplimit/counters"
)

// mirrors corrects the wait of a rejected call, which a counter alone does not always tell. It repeats some charges in
// a mirror table, which changes no verdict:
//   - In an in_flight bucket, the permits that are held until they expire. No other permit has a known end.
//   - In a quota with an actual_cost, the estimates of running calls, which may be refunded at any moment.
type mirrors struct {
	counters *counters.Client
	// charge is scratch space.
	charge counters.Charge
}

const (
	// maxEstimateAge is how long an estimate counts as that of a running call.
	maxEstimateAge = 5 * time.Minute
	// estimateRetryDelay is the wait for a call that may fit once running calls end.
	estimateRetryDelay = time.Second
)

// selectMirror returns the charge that stands for c in its mirror table. It is valid until the next call.
func (m *mirrors) selectMirror(c *Charge) *counters.Charge {
	m.charge = counters.Charge{
		Table: c.tables.mirror, Key: c.Key, Cost: c.Cost + c.Refunded, Limit: c.Limit, Burst: c.Limit,
		RefundMark: c.SpentAt,
	}
	if c.Bucket.IssuesPermits {
		m.charge.RefundMark = c.RefundMark
	}
	return &m.charge
}

func (m *mirrors) add(c *Charge, now counters.Time) {
	if mirror := m.selectMirror(c); m.counters.Insert(mirror, mirror.ExpiresAt(), now) == nil {
		c.flags |= isMirrored
	}
}

func (m *mirrors) remove(c *Charge, now counters.Time) {
	if c.flags&isMirrored != 0 {
		c.flags &^= isMirrored
		_ = m.counters.Refund(m.selectMirror(c), now) // on an error it expires by itself
	}
}

// addEstimates mirrors the estimates in a reserved group. It skips a counter that is far from its limit, which saves
// most calls two writes.
func (m *mirrors) addEstimates(group []*Charge, now counters.Time) {
	const nearCallCount = 16
	for _, c := range group {
		isNearLimit := c.Remaining < c.Burst/2 || c.Remaining/nearCallCount < c.Cost
		if c.State == ChargeReserved && c.tables.mirror != nil && !c.Bucket.IssuesPermits && isNearLimit {
			m.add(c, now)
		}
	}
}

// refineWait corrects the Reset of a rejected charge from its mirror table.
func (m *mirrors) refineWait(c *Charge, now counters.Time) {
	if c.tables.mirror == nil || c.Outcome != counters.Rejected {
		return
	}
	mirror := m.selectMirror(c)
	if !c.Bucket.IssuesPermits {
		mirror.Cost = 0
		mirror.Limit = Unlimited
	}
	switch outcome, err := m.counters.Check([]*counters.Charge{mirror}, now); {
	case err != nil:
	case c.Bucket.IssuesPermits && outcome == counters.Rejected:
		c.Reset = mirror.Reset
	case !c.Bucket.IssuesPermits && uint64(Unlimited-mirror.Remaining)+uint64(c.Remaining) >= uint64(c.Cost):
		c.AwaitsEstimates = c.Reset > estimateRetryDelay
		c.Reset = min(c.Reset, estimateRetryDelay)
	}
}
