package ratelimit

import (
	"time"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// Code is the kind of a Decision.
type Code uint8

// The codes.
const (
	// OK means that the call may proceed.
	OK Code = iota
	// OverLimit means that an enforced bucket has too little budget. No pending charge was spent.
	OverLimit
	// Pending means that the rate limit service must respond first. The reservation's onReady follows.
	Pending
	// Error means that the call could not be counted.
	Error
)

// Decision is the result of Limiter.Reserve.
type Decision struct {
	Code Code
	// Charge is, with OverLimit, the exceeded charge that has the longest wait. With Error, it is the first charge
	// that failed, or nil.
	Charge *Charge
	// Cause is set with Error.
	Cause telemetry.FailureCause
	// At is the time of the decision.
	At counters.Time
	// Unenforced lists the OverLimit and Error decisions that did not stop the call, because their bucket is in
	// shadow mode or because of on_failure. It is valid until the limiter's next Reserve.
	Unenforced []Decision
}

// RetryAfter returns how long after now an OverLimit call would fit, or 0 if it never would.
func (d *Decision) RetryAfter(now counters.Time) time.Duration {
	// The wait for running calls is a guess, which does not decrease with time.
	if d.Charge.Reset == 0 || d.Charge.Bucket.IssuesPermits || d.Charge.AwaitsEstimates {
		return d.Charge.Reset
	}
	return max(d.Charge.Reset-time.Duration(now-d.At), time.Millisecond)
}
