package harness

import (
	"testing"
	"time"
)

// Timeout bounds every wait for an event that must happen. No test passes because it expires.
const Timeout = 2 * time.Minute

// A Poller evaluates a condition every Interval, for up to Timeout.
type Poller struct{ Timeout, Interval time.Duration }

// DefaultPoller is the Poller of [WaitUntil].
var DefaultPoller = Poller{Timeout: Timeout, Interval: 10 * time.Millisecond}

// Poll reports whether condition returned true before the timeout.
func (p Poller) Poll(condition func() bool) bool {
	for deadline := time.Now().Add(p.Timeout); !condition(); time.Sleep(p.Interval) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// WaitUntil ends the test unless condition returns true before the timeout. description completes "waiting for".
func (p Poller) WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	if !p.Poll(condition) {
		t.Fatalf("timed out after %s waiting for %s", p.Timeout, description)
	}
}

// WaitUntil is [Poller.WaitUntil] on [DefaultPoller].
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	DefaultPoller.WaitUntil(t, description, condition)
}

// AvoidMidnight sleeps until the next UTC day if the current one ends within duration.
// A test with one-day windows calls it first, so that none of them resets while it runs.
func AvoidMidnight(duration time.Duration) {
	const day = 24 * time.Hour
	remaining := time.Until(time.Now().Truncate(day).Add(day))
	if remaining < duration {
		time.Sleep(remaining + 2*time.Second)
	}
}
