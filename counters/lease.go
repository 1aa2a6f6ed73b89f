package counters

import (
	"cmp"
	"time"
)

// Grant is a number of units that the rate limit service (RLS) has counted for this proxy. The units of a window have
// sequence numbers from 1, and a unit may serve a caller whose limit is at least its sequence number.
type Grant struct {
	Units uint32
	// MaxSequence is the highest sequence number among the units.
	MaxSequence uint32
	// Count is the highest sequence number that the RLS has issued to any proxy.
	Count uint32
	// ExpiresAt is the earliest possible end of the window. The grant is discarded then.
	ExpiresAt Time
	// WindowEnd is the latest possible end of the window.
	WindowEnd Time
	// OverLimitUnits is the number of further units fetched, whose sequence numbers exceed the requester's limit.
	OverLimitUnits uint32
	// EndsClaim marks the units that ClaimPrefetch returned. Depositing them releases the claim.
	EndsClaim bool
}

const (
	// prefetchDivisor caps a lease at 1/20 of what its proxy has spent, so that all the proxies together leave at most
	// 5% of a budget fetched but unused.
	prefetchDivisor = 20
	// maxExactLimit is the largest limit for which nothing is prefetched, so that all of it can be used.
	maxExactLimit = 200
)

// lease is a Lease counter's state: the merged grants of the current window, shared by the proxy's workers.
type lease struct {
	Grant
	spent uint32 // by this proxy, in this window
	// claimDeadline is when one worker's exclusive right to prefetch expires.
	claimDeadline Time
	// maxOverLimitSequence is the highest sequence number among the OverLimitUnits. They become usable for a caller
	// whose limit reaches it.
	maxOverLimitSequence uint32
	// overspent is the number of units spent above the limit, by calls whose actual cost exceeded what was fetched.
	overspent uint32
}

// forLimit returns the lease with its OverLimitUnits moved to Units, if limit covers them all.
func (s lease) forLimit(limit uint32) lease {
	// Refunded units swap sequence numbers with overspent ones. Otherwise a refund would cancel the overspend.
	if swapped := min(s.Units, s.overspent); swapped > 0 {
		s.Units -= swapped
		s.overspent -= swapped
		s.OverLimitUnits += swapped
		s.maxOverLimitSequence = s.Count
	}
	if s.OverLimitUnits > 0 && limit >= s.maxOverLimitSequence {
		s.Units += s.OverLimitUnits
		s.MaxSequence = max(s.MaxSequence, s.maxOverLimitSequence)
		s.OverLimitUnits = 0
	}
	return s
}

type leaseAlgorithm struct{}

// decodeLease returns the zero lease once the state has expired.
func decodeLease(state []byte, now Time) lease {
	if len(state) == 0 || Time(byteOrder.Uint64(state)) <= now {
		return lease{}
	}
	s := lease{
		ExpiresAt:     Time(byteOrder.Uint64(state)),
		WindowEnd:     Time(byteOrder.Uint64(state[8:])),
		Units:         byteOrder.Uint32(state[24:]),
		MaxSequence:   byteOrder.Uint32(state[28:]),
		Count:         byteOrder.Uint32(state[32:]),
		claimDeadline: Time(byteOrder.Uint64(state[16:])),
		spent:         byteOrder.Uint32(state[36:]),
	}
	// The remaining fields are stored only while OverLimitUnits or overspent is above 0.
	if len(state) >= 52 {
		s.OverLimitUnits = byteOrder.Uint32(state[40:])
		s.maxOverLimitSequence = byteOrder.Uint32(state[44:])
		s.overspent = byteOrder.Uint32(state[48:])
	}
	return s
}

func (s lease) encode(dst []byte) []byte {
	for _, t := range [...]Time{s.ExpiresAt, s.WindowEnd, s.claimDeadline} {
		dst = byteOrder.AppendUint64(dst, uint64(t))
	}
	for _, n := range [...]uint32{s.Units, s.MaxSequence, s.Count, s.spent} {
		dst = byteOrder.AppendUint32(dst, n)
	}
	if s.OverLimitUnits > 0 || s.overspent > 0 {
		dst = byteOrder.AppendUint32(dst, s.OverLimitUnits)
		dst = byteOrder.AppendUint32(dst, s.maxOverLimitSequence)
		dst = byteOrder.AppendUint32(dst, s.overspent)
	}
	return dst
}

func (leaseAlgorithm) usage(state []byte, now Time) uint64 {
	if s := decodeLease(state, now); s.ExpiresAt != 0 {
		return 1 + uint64(s.Count)
	}
	return 0
}

func (leaseAlgorithm) check(state []byte, c *Charge, now Time) Status {
	s := decodeLease(state, now).forLimit(c.Limit)
	limit := int64(c.Limit)
	// Near the end of a window nothing is deposited, so the charge's own grant may have a later count.
	count := max(s.Count, c.Grant.Count)
	windowEnd := cmp.Or(s.WindowEnd, c.Grant.WindowEnd)
	// Units fetched for a higher limit serve a lower one only if their sequence numbers are within it.
	usable := max(0, int64(s.Units)-max(0, int64(s.MaxSequence)-limit))
	rlsRemaining := max(0, limit-int64(count))      // what the RLS can still grant
	surplus := usable - int64(c.Cost-c.Grant.Units) // what the lease has left after this charge
	status := Status{Remaining: uint32(max(0, surplus+rlsRemaining)), Reset: time.Duration(max(windowEnd-now, 1))}
	if surplus+rlsRemaining < 0 {
		status.Outcome = Rejected
		status.Remaining = uint32(usable + rlsRemaining + int64(c.Grant.Units))
	} else if surplus < 0 {
		status.Outcome = NeedsLease
	}
	return status
}

func (leaseAlgorithm) spend(dst, state []byte, c *Charge, now Time) []byte {
	s := decodeLease(state, now).forLimit(c.Limit)
	c.RefundMark = s.ExpiresAt
	s.Units -= c.Cost - c.Grant.Units
	s.spent += c.Cost
	return s.encode(dst)
}

func (leaseAlgorithm) refund(dst, state []byte, c *Charge, now Time) []byte {
	s := decodeLease(state, now)
	if s.ExpiresAt != c.RefundMark {
		return nil
	}
	s.Units += c.Cost - c.Grant.Units
	s.spent -= min(s.spent, c.Cost)
	return s.encode(dst)
}

// raiseWatermark keeps no watermark. Evicting a lease only wastes its units, and the RLS has the true count.
func (leaseAlgorithm) raiseWatermark(dst, _, _ []byte, _ Time) []byte { return dst }

// ClaimPrefetch returns how many units to prefetch for c's counter, in addition to those that calls are waiting for.
// After a result above 0, it returns 0 to all workers until those units are deposited or deadline passes.
func (cl *Client) ClaimPrefetch(c *Charge, now, deadline Time) (prefetchUnits uint32) {
	if c.Limit <= maxExactLimit {
		return 0
	}
	err := cl.updateCounter(c, now, func(v *shardView) []byte {
		s := decodeLease(v.state, v.now)
		size := min(c.Limit-min(c.Limit, s.Count), s.spent) / prefetchDivisor
		prefetchUnits = size - min(size, s.Units)
		if prefetchUnits == 0 || s.claimDeadline > v.now {
			prefetchUnits = 0
			return nil
		}
		s.claimDeadline = deadline
		return s.encode(cl.state[:0])
	})
	if err != nil {
		return 0
	}
	return prefetchUnits
}

// DepositGrant shares a grant with all workers: its units, and its count, so that they can reject without calling the
// RLS.
func (cl *Client) DepositGrant(c *Charge, grant Grant, now Time) error {
	if grant.ExpiresAt <= now {
		return nil
	}
	return cl.updateCounter(c, now, func(v *shardView) []byte {
		if grant.ExpiresAt <= v.now {
			return nil
		}
		// Two grants that have not expired are of the same window, since it has not ended for either.
		s := decodeLease(v.state, v.now)
		if s.ExpiresAt == 0 {
			s.ExpiresAt = grant.ExpiresAt
			s.WindowEnd = grant.WindowEnd
		}
		if grant.EndsClaim {
			s.claimDeadline = 0
		}
		if grant.Units > 0 {
			s.Units += grant.Units
			s.MaxSequence = max(s.MaxSequence, grant.MaxSequence)
		}
		if grant.OverLimitUnits > 0 {
			s.OverLimitUnits += grant.OverLimitUnits
			s.maxOverLimitSequence = max(s.maxOverLimitSequence, grant.Count)
		}
		s.Count = max(s.Count, grant.Count)
		s.WindowEnd = min(s.WindowEnd, grant.WindowEnd)
		return s.encode(cl.state[:0])
	})
}
