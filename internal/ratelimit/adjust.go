package ratelimit

import (
	"math"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// Outcome says whether the server ran a call.
type Outcome uint8

// The outcomes.
const (
	// Served refunds nothing.
	Served Outcome = iota
	// Unserved refunds the buckets with refund: unserved or refund: errors.
	Unserved
	// ServerError refunds the buckets with refund: errors.
	ServerError
	// Unauthorized refunds what Unserved does, and an anonymous request's buckets with RefundsChallenge.
	Unauthorized
)

// Result is what the start of a response says about the whole request. The zero value changes nothing.
type Result struct {
	Outcome    Outcome
	Credential CredentialState
}

// DependsOnResult reports whether Adjust could change anything.
func (r *Reservation) DependsOnResult() bool {
	return r.refundsByStatus || r.Credential.tracked || r.refundsChallenge
}

// Adjust makes the refunds that result calls for, and records what it says about the request's credential.
func (r *Reservation) Adjust(result Result, now counters.Time) {
	r.limiter.recordCredential(&r.Credential, result.Credential, now)
	for _, c := range r.charges {
		if (result.Outcome == Unserved || result.Outcome == Unauthorized) && c.Bucket.RefundUnserved ||
			result.Outcome == Unauthorized && r.refundsChallenge && c.Bucket.RefundsChallenge ||
			result.Outcome == ServerError && c.Bucket.RefundErrors {
			r.limiter.adjustCharge(c, c.Cost, 0, now)
		}
	}
}

// adjustCharge changes a part of a reserved charge from reservedCost to actualCost. Every refund, actual cost and
// release of a permit goes through it. It ignores a charge in any other state, so no unit is refunded twice.
func (l *Limiter) adjustCharge(c *Charge, reservedCost, actualCost uint32, now counters.Time) {
	switch {
	case c.State != ChargeReserved:
	case actualCost > reservedCost:
		extra := actualCost - reservedCost
		c.extra = uint32(min(uint64(c.extra)+uint64(extra), math.MaxUint32))
		c.Remaining -= min(c.Remaining, extra)
		unleased, err := l.counters.ForceSpend(&c.Charge, extra, now)
		if err != nil {
			l.metrics.Increment(l.metrics.Failures[telemetry.StoreFailure])
		}
		if unleased > 0 {
			l.addPendingCharge(c, unleased, now)
		}
	case actualCost < reservedCost:
		units := min(reservedCost-actualCost, c.Cost)
		c.Refunded += units
		if units == c.Cost {
			c.State = ChargeCommitted
		}
		// On an error the caller stays charged, so the limit holds. A permit then expires by itself.
		if l.counters.RefundUnits(&c.Charge, units, now) == nil {
			c.Remaining = min(c.Remaining+units, c.Burst)
		}
	}
}
