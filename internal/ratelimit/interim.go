package ratelimit

import (
	"slices"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

func canBeInterim(method string) bool {
	return method == policy.CallTool || method == policy.GetPrompt || method == policy.ReadResource
}

// adjustForInterim charges a round that ended in a request for input. A cost that the server reports for it stands,
// and otherwise the quotas are refunded. A client could repeat such rounds for ever, so only so many a minute are.
func (l *Limiter) adjustForInterim(r *Reservation, call *classify.Call, response *jsonrpc.Response, now counters.Time) {
	r.ApplyHeaderCosts(now)
	l.adjustMessageCosts(r, call, 0, response, now)
	isRefundable := func(c *Charge) bool {
		return c.State == ChargeReserved && c.Bucket.RefundInterim && !c.hasActualCost
	}
	if !slices.ContainsFunc(r.charges, isRefundable) ||
		l.Reserve(l.priceBuiltIn(l.refundedRounds, call), now).Code != OK {
		return
	}
	for _, c := range r.charges {
		if isRefundable(c) {
			l.adjustCharge(c, c.Cost, 0, now)
		}
	}
}
