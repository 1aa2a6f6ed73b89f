package ratelimit

import "github.com/mcplimit/mcplimit/counters"

// PeekCharge returns a copy of c, a charge that was not spent, with its counter's current Remaining and ResetAt. It
// returns nil if those are unknown: the store has failed, or this proxy has no count of a global bucket.
func (l *Limiter) PeekCharge(c *Charge, now counters.Time) *Charge {
	current := *c
	current.Cost = 0
	current.Grant = counters.Grant{}
	if !l.HasEpoch {
		return nil
	}
	if c.Bucket.IsGlobal() {
		if hasCount, _ := l.counters.Contains(&current.Charge, now); !hasCount {
			return nil
		}
	}
	if l.counters.Peek(&current.Charge, now) != nil {
		return nil
	}
	current.ResetAt = now + counters.Time(current.Reset)
	return &current
}
