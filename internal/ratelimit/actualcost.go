package ratelimit

import (
	"math"
	"slices"
	"strconv"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// parseActualCost reads a cost from the server, rounded up. Text that is not empty and not a cost is counted in the
// bucket's IgnoredCosts metric.
func (l *Limiter) parseActualCost(c *Charge, text string) (cost uint32, valid bool) {
	if text == "" {
		return 0, false
	}
	number, err := strconv.ParseFloat(text, 64)
	if err == nil && number >= 0 && number <= policy.MaxCount {
		return uint32(math.Ceil(number)), true
	}
	l.metrics.Increment(c.Bucket.Metrics.IgnoredCosts)
	return 0, false
}

// ReadHeaderCosts records the actual costs that getHeader returns for the buckets with actual_cost.header. It reports
// whether one of them should wait for the JSON-RPC responses, since an error among those would refund it.
func (r *Reservation) ReadHeaderCosts(getHeader func(name string) string) (awaitsResponses bool) {
	if r.task.role == taskGetter || r.task.role == resultGetter { // the cost is the task's
		r.limiter.tasks.readHeaderCosts(&r.task, getHeader)
		return false
	}
	for _, c := range r.charges {
		if c.State != ChargeReserved || c.Bucket.ActualCost.Header == "" {
			continue
		}
		if cost, valid := r.limiter.parseActualCost(c, getHeader(c.Bucket.ActualCost.Header)); valid {
			c.headerCost = uint32(math.Ceil(float64(cost) * getBucketFraction(c, r.charges)))
			c.hasHeaderCost = true
			c.hasActualCost = true
			awaitsResponses = awaitsResponses || c.Bucket.RefundErrors
		}
	}
	return awaitsResponses
}

// getBucketFraction returns c's share of a cost that covers the whole request. It is 1, unless the messages of a
// batch were charged to several counters of the bucket.
func getBucketFraction(c *Charge, charges []*Charge) float64 {
	var maxCostByMessage [jsonrpc.MaxBatch]uint32
	for _, other := range charges {
		for message := range other.messageCosts {
			if other.Bucket == c.Bucket {
				maxCostByMessage[message] = max(maxCostByMessage[message], other.getMessageCost(message))
			}
		}
	}
	var total float64
	for _, cost := range maxCostByMessage {
		total += float64(cost)
	}
	return min(float64(c.Cost)/total, 1)
}

// HasHeaderCosts reports whether ApplyHeaderCosts has anything to apply.
func (r *Reservation) HasHeaderCosts() bool {
	return slices.ContainsFunc(r.charges, func(c *Charge) bool { return c.hasHeaderCost })
}

// ApplyHeaderCosts adjusts the charges to what ReadHeaderCosts recorded, once.
func (r *Reservation) ApplyHeaderCosts(now counters.Time) {
	for _, c := range r.charges {
		if c.hasHeaderCost {
			c.hasHeaderCost = false
			r.limiter.adjustCharge(c, c.Cost, c.headerCost, now)
		}
	}
}
