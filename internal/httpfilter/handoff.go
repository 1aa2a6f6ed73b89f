package httpfilter

import (
	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
)

// handoffStatus says how the before_auth stage ended. It is the first byte of the handoff's filter state, and the
// rest is the engine's list of charges. No filter state means handoffPassed with no charges. The values are released.
type handoffStatus byte

const (
	handoffPassed handoffStatus = iota
	// handoffHasVerdict means that the request passed with a logged verdict, which "admitted" must not replace.
	handoffHasVerdict
	// handoffWouldReject means that the request passed only because the policy is in shadow mode.
	handoffWouldReject
)

// writeHandoff ends the before_auth stage.
func (f *Filter) writeHandoff(host StreamHost, r *ratelimit.Reservation, status handoffStatus) {
	f.buffer = r.AppendHandoff(append(f.buffer[:0], byte(status)))
	if len(f.buffer) > 1 || status != handoffPassed {
		host.SetFilterState(f.mode.handoffStateName, f.buffer)
	}
}

// readHandoff refunds a verified caller's handed-off charges, and returns how the first stage ended.
func (f *Filter) readHandoff(host StreamHost, call *classify.Call) handoffStatus {
	refunds := f.Limiter.RefundsHandoffs() && call.IsVerified()
	if !refunds && !f.mode.handoffMayHaveVerdict {
		return handoffPassed
	}
	handoff := host.GetFilterState(f.mode.handoffStateName)
	if len(handoff) == 0 {
		return handoffPassed
	}
	status := handoffStatus(handoff[0])
	if refunds {
		var mustWriteBack bool
		f.buffer, mustWriteBack = f.Limiter.RefundHandoff(append(f.buffer[:0], byte(status)), handoff[1:], f.Now())
		if mustWriteBack {
			host.SetFilterState(f.mode.handoffStateName, f.buffer)
		}
	}
	// While a policy is leaving shadow mode, the first stage may still be in it.
	if status == handoffWouldReject && f.mode.enforces {
		return handoffHasVerdict
	}
	return status
}

// reclaimHandoff gives the first stage back the charges that no second stage has refunded.
func (f *Filter) reclaimHandoff(host StreamHost, r *ratelimit.Reservation) {
	if handoff := host.GetFilterState(f.mode.handoffStateName); len(handoff) > 0 {
		r.Reclaim(handoff[1:])
	}
}
