package counters

import "math"

// This file adjusts a charge whose actual cost is known only after it was spent.

// RefundUnits refunds units of a spent charge and reduces c.Cost by as many. In a Lease table, the refunded units that
// came from c.Grant are deposited in the lease.
func (cl *Client) RefundUnits(c *Charge, units uint32, now Time) error {
	part := *c
	part.Cost = units
	part.Grant.Units = units - min(units, c.Cost-c.Grant.Units)
	c.Cost -= units
	c.Grant.Units -= part.Grant.Units
	// The units that are kept are the first to be refilled.
	if t, isTokenBucket := c.Table.algorithm.(*tokenBucket); isTokenBucket {
		part.RefundMark += Time(uint64(c.Cost) * t.tokenInterval(c))
	}
	if err := cl.Refund(&part, now); err != nil || part.Grant.Units == 0 {
		return err
	}
	return cl.DepositGrant(&part, part.Grant, now)
}

// ForceSpend adds units to the counter of a spent charge, even above the limit. For a Lease table it returns the units
// that the lease did not cover, which the rate limit service (RLS) has yet to count.
func (cl *Client) ForceSpend(c *Charge, units uint32, now Time) (unleased uint32, _ error) {
	if c.Table.kind == Lease {
		return cl.forceSpendLease(c, units, now), nil
	}
	return 0, cl.updateCounter(c, now, func(v *shardView) []byte {
		extra := *c
		extra.Cost = min(units, maxAddableUnits(v, c))
		return c.Table.algorithm.spend(cl.state[:0], v.state, &extra, v.now)
	})
}

// forceSpendLease counts the units that the lease lacks as if the RLS had already counted them, so that this proxy
// rejects at once.
func (cl *Client) forceSpendLease(c *Charge, units uint32, now Time) (unleased uint32) {
	err := cl.updateCounter(c, now, func(v *shardView) []byte {
		s := decodeLease(v.state, v.now).forLimit(c.Limit)
		leased := min(units, s.Units)
		unleased = min(units-leased, c.Limit)
		if s.ExpiresAt == 0 {
			return nil
		}
		s.Units -= leased
		s.spent += leased
		rlsRemaining := c.Limit - min(s.Count, c.Limit)
		s.overspent = min(s.overspent+unleased-min(unleased, rlsRemaining), c.Limit)
		s.Count = uint32(min(uint64(s.Count)+uint64(unleased), math.MaxUint32))
		return s.encode(cl.state[:0])
	})
	if err != nil {
		return units
	}
	return unleased
}

// maxAddableUnits returns how many more units a counter can hold before its arithmetic overflows.
func maxAddableUnits(v *shardView, c *Charge) uint32 {
	switch impl := c.Table.algorithm.(type) {
	case *tokenBucket:
		const maxDeficit = 20 * 365 * 24 * 3600 * 1e9 // twenty years, in nanoseconds
		deficit, interval := impl.readDeficit(v.state, c, v.now)
		chargeInterval := impl.tokenInterval(c)
		headroom := maxDeficit - min(rescale(deficit, interval, chargeInterval), maxDeficit)
		return uint32(min(headroom/chargeInterval, math.MaxUint32))
	default:
		return uint32(math.MaxUint32 - min(impl.usage(v.state, v.now), math.MaxUint32))
	}
}

// Peek sets c.Status to the counter's remaining budget. c.Cost must be 0. It writes nothing.
func (cl *Client) Peek(c *Charge, now Time) error {
	c.Status = Status{}
	if c.Burst == 0 {
		return nil
	}
	v := &cl.updateView
	if err := cl.readShard(v, c, now); err != nil {
		return err
	}
	c.Status = c.Table.algorithm.check(v.state, c, v.now)
	return nil
}
