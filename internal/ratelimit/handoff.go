package ratelimit

import (
	"bytes"

	"github.com/mcplimit/mcplimit/counters"
)

// A stage handoff carries the refund_verified charges from the before_auth stage to the after_auth stage. It owns
// them meanwhile. The after_auth stage takes them out if the caller is verified, and refunds them. Whatever is still
// listed when the response arrives, for example after a 401 from the auth filter, returns to the first stage.
//
// It is a list of entries. The two stages are updated separately, so the layout
// must stay readable by released modules. One trailing byte, which those ignore, says that the first
// stage will call Reclaim. Without it, the second stage saves the ABI call that writes the handoff back.
const reclaimMarker = 1

// AppendHandoff moves the reserved refund_verified charges to a handoff, and appends that to dst.
func (r *Reservation) AppendHandoff(dst []byte) []byte {
	for _, c := range r.charges {
		if c.State == ChargeReserved && c.Bucket.refundsVerified() {
			c.State = ChargeHandedOff
			dst = appendEntry(dst, &c.Charge)
			r.handoffNeedsReclaim = r.handoffNeedsReclaim || c.Bucket.RefundUnserved || c.Bucket.dependsOnResponse
		}
	}
	if r.handoffNeedsReclaim {
		dst = append(dst, reclaimMarker)
	}
	return dst
}

// NeedsReclaim reports whether the response could adjust a charge that was handed off.
func (r *Reservation) NeedsReclaim() bool { return r.handoffNeedsReclaim }

// Reclaim takes back the charges that handoff still lists. The second stage has refunded the others.
func (r *Reservation) Reclaim(handoff []byte) {
	var encoded [entrySize]byte
	for _, c := range r.charges {
		switch {
		case c.State != ChargeHandedOff:
		case bytes.Contains(handoff, appendEntry(encoded[:0], &c.Charge)):
			c.State = ChargeReserved
		default:
			c.State = ChargeCommitted
			c.Remaining = min(c.Remaining+c.Cost, c.Burst)
		}
	}
	r.handoffNeedsReclaim = false
}

// RefundsHandoffs reports whether RefundHandoff could refund anything.
func (l *Limiter) RefundsHandoffs() bool { return l.refundsHandoffs && l.HasEpoch }

// RefundHandoff refunds the charges in a verified caller's handoff. It appends to dst the entries whose table this
// policy lacks, and reports whether those must replace the handoff, for the first stage to reclaim.
func (l *Limiter) RefundHandoff(dst, handoff []byte, now counters.Time) (_ []byte, mustWriteBack bool) {
	for ; len(handoff) >= entrySize; handoff = handoff[entrySize:] {
		c := &l.adopted
		*c = l.parseEntry(handoff)
		if c.Table == nil || !c.Bucket.refundsVerified() {
			dst = append(dst, handoff[:entrySize]...)
			continue
		}
		l.adjustCharge(c, c.Cost, 0, now)
	}
	return dst, len(handoff) > 0
}
