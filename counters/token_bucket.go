package counters

import (
	"math"
	"math/bits"
	"time"
)

// tokenBucket stores three numbers of eight bytes:
//   - the time at which the bucket is full again;
//   - the token interval from which that time was computed, so that a change of limit preserves the number of
//     tokens used. A watermark stores 0, and each new counter reads it with its own interval;
//   - the time since which the deficit has only grown by spending and shrunk by refilling, which refunds need.
//     A state may lack this number, and it is then unknown.
type tokenBucket struct{ window uint64 }

// tokenInterval returns the nanoseconds per token, rounded up so that the rate is never above the limit.
func (t *tokenBucket) tokenInterval(c *Charge) uint64 {
	return (t.window + uint64(c.Limit) - 1) / uint64(c.Limit)
}

// usage is the time until the bucket is full.
func (*tokenBucket) usage(state []byte, now Time) uint64 {
	if len(state) == 0 || Time(byteOrder.Uint64(state)) <= now {
		return 0
	}
	return byteOrder.Uint64(state) - uint64(now)
}

// readDeficit returns the time until the bucket is full, and the interval at which it is refilling.
func (t *tokenBucket) readDeficit(state []byte, c *Charge, now Time) (deficit, interval uint64) {
	deficit = t.usage(state, now)
	if deficit > 0 {
		interval = byteOrder.Uint64(state[8:])
	}
	if interval == 0 {
		interval = t.tokenInterval(c)
	}
	return deficit, interval
}

// steadySince returns the third number of a state. For a full bucket it is now-1, so that a spend at now is later.
func (t *tokenBucket) steadySince(state []byte, now Time) Time {
	if len(state) < 24 || t.usage(state, now) == 0 {
		return now - 1
	}
	return Time(byteOrder.Uint64(state[16:]))
}

func (*tokenBucket) encode(dst []byte, fullAt Time, interval uint64, steadySince Time) []byte {
	dst = byteOrder.AppendUint64(dst, uint64(fullAt))
	dst = byteOrder.AppendUint64(dst, interval)
	return byteOrder.AppendUint64(dst, uint64(steadySince))
}

func (t *tokenBucket) check(state []byte, c *Charge, now Time) Status {
	deficit, interval := t.readDeficit(state, c, now)
	chargeInterval := t.tokenInterval(c)
	maxUsage := uint64(c.Burst - c.Cost)
	spent := (deficit + interval - 1) / interval
	if spent > maxUsage {
		// A faster rate applies at once; see applyFasterRate.
		retryDelay := rescale(deficit-maxUsage*interval, interval, min(interval, chargeInterval))
		remaining := c.Burst - uint32(min(spent, uint64(c.Burst)))
		return Status{Outcome: Rejected, Remaining: remaining, Reset: time.Duration(retryDelay)}
	}
	untilFull := rescale(deficit, interval, chargeInterval) + uint64(c.Cost)*chargeInterval
	return Status{Remaining: uint32(maxUsage - spent), Reset: time.Duration(untilFull)}
}

// applyFasterRate switches the token bucket of a rejected charge to the charge's rate, if that is faster than the
// stored one. Otherwise a caller whose limit was raised would wait at the old rate for its first token.
func (cl *Client) applyFasterRate(v *shardView, c *Charge) {
	t, isTokenBucket := c.Table.algorithm.(*tokenBucket)
	if !isTokenBucket {
		return
	}
	deficit, interval := t.readDeficit(v.state, c, v.now)
	if chargeInterval := t.tokenInterval(c); chargeInterval < interval {
		cl.state = t.encode(cl.state[:0], v.now+Time(rescale(deficit, interval, chargeInterval)), chargeInterval, v.now)
		_ = cl.writeShard(v, c, cl.state) // if this fails, the caller's next rejection tries again
	}
}

func (t *tokenBucket) spend(dst, state []byte, c *Charge, now Time) []byte {
	deficit, interval := t.readDeficit(state, c, now)
	chargeInterval := t.tokenInterval(c)
	steadySince := t.steadySince(state, now)
	if chargeInterval != interval {
		steadySince = now
	}
	c.RefundMark = now + Time(rescale(deficit, interval, chargeInterval))
	return t.encode(dst, c.RefundMark+Time(uint64(c.Cost)*chargeInterval), chargeInterval, steadySince)
}

// refund returns to the bucket the part of the charge that has not been refilled yet.
//
// The refill of a charge starts at its RefundMark, the time at which the bucket would have been full without it. If
// another charge has been refunded since, that time has become earlier by an unknown amount. The refill is then assumed
// to have started at SpentAt, so that a refund is never too large.
func (t *tokenBucket) refund(dst, state []byte, c *Charge, now Time) []byte {
	deficit, interval := t.readDeficit(state, c, now)
	chargeInterval := t.tokenInterval(c)
	refillStart := c.RefundMark
	if t.steadySince(state, now) >= c.SpentAt {
		refillStart = c.SpentAt
	}
	credit := uint64(c.Cost) * chargeInterval
	credit -= min(credit, uint64(max(now-refillStart, 0)))
	deficit -= min(deficit, rescale(credit, chargeInterval, interval))
	return t.encode(dst, now+Time(deficit), interval, now)
}

func (t *tokenBucket) raiseWatermark(dst, watermark, evicted []byte, now Time) []byte {
	return t.encode(dst, now+Time(max(t.usage(watermark, now), t.usage(evicted, now))), 0, now)
}

// rescale converts duration from one token interval to another, for the same number of tokens. It rounds up.
func rescale(duration, from, to uint64) uint64 {
	if from == to {
		return duration
	}
	high, low := bits.Mul64(duration, to)
	if high >= from {
		return math.MaxInt64
	}
	scaled, remainder := bits.Div64(high, low, from)
	return scaled + min(remainder, 1)
}
