package overload

import (
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/policy"
)

// A request whose body is incomplete holds an upstream connection before any bucket has charged for it. So each
// caller may have only so many, and each has a deadline.

// freeIncompleteBodies is how many streams of a worker may be incomplete before further ones need permits. Most bodies
// follow their headers at once, and this saves them the cost of counting.
const freeIncompleteBodies = 16

// IncompleteBodyCap enforces the policy's max_unfinished.
type IncompleteBodyCap struct{ bucket *ratelimit.Bucket }

// NewIncompleteBodyCap defines the cap's bucket in limiter.
func NewIncompleteBodyCap(p *policy.Policy, limiter *ratelimit.Limiter) IncompleteBodyCap {
	const capacity = 100_000 // more than a proxy has connections, whatever max_callers is
	return IncompleteBodyCap{limiter.NewBucket(p.IncompleteBodies, capacity)}
}

// AddPermit adds a pending permit to r, unless openCount, the worker's other incomplete streams, is small. It reports
// whether it did. Reservation.AddAttempt must follow.
func (c IncompleteBodyCap) AddPermit(r *ratelimit.Reservation, call *classify.Call, openCount int) bool {
	if openCount < freeIncompleteBodies {
		return false
	}
	r.AddCallerCharge(c.bucket, call)
	return true
}

// ReleasePermit releases what AddPermit added.
func (c IncompleteBodyCap) ReleasePermit(r *ratelimit.Reservation, now counters.Time) {
	r.ReleaseBucket(c.bucket, now)
}

const (
	// minUploadRate is the rate, in bytes a second, below which a body times out.
	minUploadRate = 2 << 10
	// minBackpressureBytes is the minimum that a proxy forwards before a slow upstream can make it stop reading from
	// the client. It is half of the smallest buffer limit in use, which is Envoy Gateway's.
	minBackpressureBytes = 16 << 10
	// maxBackpressureTimeouts is how many timeouts a stall may last if backpressure could be its cause.
	maxBackpressureTimeouts = 10
)

// BodyDeadline detects a body that stalls or arrives too slowly. The zero value starts at the first IsExpired.
type BodyDeadline struct {
	deadline counters.Time
	// creditedBytes is the part of the body that has extended the deadline.
	creditedBytes int
}

// IsExpired extends the deadline for the new part of receivedBytes, to at most timeout from now, and reports whether
// it has passed. So a body expires if it stalls for timeout, or if it keeps arriving slower than minUploadRate.
//
// forwardedBytes have gone to the upstream. While that does not read them, the proxy stops reading from the client,
// which no callback or property reveals. So from minBackpressureBytes on, the deadline is extended to at most
// maxBackpressureTimeouts from now. A client that does stall must still send minUploadRate on average.
func (d *BodyDeadline) IsExpired(receivedBytes, forwardedBytes int, timeout time.Duration, now counters.Time) bool {
	maxDeadline := now + counters.Time(timeout)
	if d.deadline == 0 {
		d.deadline = maxDeadline
	}
	if forwardedBytes >= minBackpressureBytes {
		maxDeadline = now + maxBackpressureTimeouts*counters.Time(timeout)
	}
	credit := counters.Time(receivedBytes-d.creditedBytes) * counters.Time(time.Second/minUploadRate)
	d.deadline = min(d.deadline+credit, maxDeadline)
	d.creditedBytes = receivedBytes
	return now >= d.deadline
}

// Restart gives the body its whole timeout again, from the next IsExpired.
func (d *BodyDeadline) Restart() { d.deadline = 0 }
