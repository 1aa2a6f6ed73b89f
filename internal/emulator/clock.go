package emulator

import (
	"slices"
	"time"
)

// A Clock is simulated time, which moves only by Advance. Proxies may share one.
type Clock struct {
	now    time.Time
	timers []timer // in the order in which they fire
}

type timer struct {
	deadline time.Time
	fire     func()
}

// NewClock returns a clock that reads start.
func NewClock(start time.Time) *Clock { return &Clock{now: start} }

// Now returns the simulated time, without any proxy's Skew.
func (c *Clock) Now() time.Time { return c.now }

// After schedules fire. Timers that are due together fire in the order in which they were set.
func (c *Clock) After(d time.Duration, fire func()) {
	at := c.now.Add(d)
	i := len(c.timers)
	for i > 0 && c.timers[i-1].deadline.After(at) {
		i--
	}
	c.timers = slices.Insert(c.timers, i, timer{at, fire})
}

// Advance moves the clock forward by d, and runs each tick, timeout and posted event that is due, at its own time.
// Advance(0) runs what is already due, as one iteration of Envoy's event loops would.
func (c *Clock) Advance(d time.Duration) {
	end := c.now.Add(d)
	for len(c.timers) > 0 && !c.timers[0].deadline.After(end) {
		next := c.timers[0]
		c.timers = slices.Delete(c.timers, 0, 1)
		c.now = next.deadline
		next.fire()
	}
	c.now = end
}
