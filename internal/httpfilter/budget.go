package httpfilter

import (
	"strconv"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/policy"
)

// responseHeaders are the headers of the upstream's response, or of a local reply that is being built.
type responseHeaders interface {
	GetResponseHeader(name string) string
	SetResponseHeader(name string, value []byte)
}

// budgetWriter sets budget headers. Admitted and rejected calls share it, so that a header means the same on both.
type budgetWriter struct {
	filter      *Filter
	call        *classify.Call
	reservation *ratelimit.Reservation
	response    responseHeaders
}

// addAdmittedHeaders adds the policy's budget_headers for the bucket with the lowest remaining budget, and the own
// budget_headers of each bucket that was charged, or that was exceeded in shadow mode.
func (w *budgetWriter) addAdmittedHeaders() {
	if tightest := w.reservation.Tightest; tightest != nil {
		w.setHeaders(&w.filter.policy.BudgetHeaders, tightest)
	}
	if !w.filter.hasBucketHeaders {
		return
	}
	for _, c := range w.reservation.Charges() {
		if c.WasAdmitted() || c.Bucket.Shadow && c.Outcome >= counters.Rejected {
			w.setHeaders(&c.Bucket.BudgetHeaders, c)
		}
	}
}

// renderRejectedHeaders returns the policy's budget_headers for the bucket that rejects a call, and the own
// budget_headers of each bucket that the call matched.
func (w budgetWriter) renderRejectedHeaders(decision *ratelimit.Decision, now counters.Time) reply.Headers {
	var headers reply.Headers
	w.response = &headers
	rejecting := *decision.Charge
	rejecting.Reset = decision.RetryAfter(now)
	rejecting.ResetAt = now + counters.Time(rejecting.Reset)
	w.setHeaders(&w.filter.policy.BudgetHeaders, &rejecting)
	w.setHeaders(&rejecting.Bucket.BudgetHeaders, &rejecting)
	for _, c := range w.reservation.Charges() {
		own := &c.Bucket.BudgetHeaders
		switch {
		case c == decision.Charge || len(own.Headers) == 0 || c.State == ratelimit.ChargeMerged:
		case c.WasAdmitted():
			w.setHeaders(own, c)
		default:
			if current := w.filter.Limiter.PeekCharge(c, now); current != nil {
				w.setHeaders(own, current)
			}
		}
	}
	return headers
}

func (w *budgetWriter) setHeaders(headers *policy.BudgetHeaders, c *ratelimit.Charge) {
	f := w.filter
	if headers.Remaining != "" {
		if w.hasTighterLimit(headers.Remaining, c.Remaining) {
			return
		}
	} else if !f.mode.readsCall && w.hasAnyHeader(headers) {
		return // there is no figure to compare, so the first stage yields to the second
	}
	limit := &f.replyLimit
	limit.Bucket = c.Bucket.Bucket
	limit.Quota = c.Quota()
	limit.Remaining = c.Remaining
	limit.NeverFits = c.Outcome == counters.ExceedsBurst
	// Nearly every response gets these headers, so only the values that they use are computed.
	if headers.Variables.Has(policy.VarReset) {
		limit.Reset = time.Duration(c.ResetAt - f.Now())
	}
	if headers.Variables.Has(policy.VarResetAt) {
		limit.ResetAt = c.ResetTime().Unix()
	}
	if headers.Variables.Has(policy.VarWindow) {
		limit.Window = c.Bucket.WindowAt(w.getChargeTime(c)).Length()
	}
	if headers.Variables.Has(policy.VarTier) {
		c.SelectSource(w.call, nil)
		f.replyValues.Tier = getTierName(w.call)
	}
	f.replyValues.Limit = limit
	for i := range headers.Headers {
		header := &headers.Headers[i]
		var complete bool
		f.buffer, complete = f.replyValues.AppendText(f.buffer[:0], header.Value)
		if len(f.buffer) > 0 && (complete || !limit.NeverFits) {
			w.response.SetResponseHeader(header.Name, f.buffer)
		}
	}
}

// getChargeTime returns a time in the window that c describes.
func (w *budgetWriter) getChargeTime(c *ratelimit.Charge) counters.Time {
	if c.WasAdmitted() {
		return w.reservation.ReservedAt
	}
	return w.filter.Now()
}

// hasTighterLimit reports whether the upstream or a later filter has rejected the call, or has put a value no higher
// than remaining in the named header. Its headers then stay as they are.
func (w *budgetWriter) hasTighterLimit(name string, remaining uint32) bool {
	value := w.response.GetResponseHeader(name)
	if value == "" {
		return false
	}
	existing, err := strconv.ParseUint(value, 10, 64)
	return err != nil || existing <= uint64(remaining) || w.response.GetResponseHeader(reply.RetryAfterHeader) != ""
}

func (w *budgetWriter) hasAnyHeader(headers *policy.BudgetHeaders) bool {
	for i := range headers.Headers {
		if w.response.GetResponseHeader(headers.Headers[i].Name) != "" {
			return true
		}
	}
	return false
}
