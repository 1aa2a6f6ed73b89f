package replay

import (
	"math"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/httpfilter"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/policy"
)

// This file derives a charge's final cost under the replayed policy from the line's charges field.

// finalCost is what a charge costs once its response has been read.
type finalCost struct {
	cost uint32
	// loggedCost is the charge under the logging policy. It is valid if isLogged is true.
	loggedCost int64
	isLogged   bool
}

// ResolveFinalCost implements observer.
func (s *simulation) ResolveFinalCost(b *policy.Bucket, reservedCost uint32) finalCost {
	final := finalCost{cost: reservedCost}
	if b.Algorithm == policy.InFlight || b.BeforeAuth || !b.RefundInterim && !b.DependsOnResponse() {
		return final
	}
	e := s.line.entry
	final.loggedCost, final.isLogged = s.line.readNextCharge(b, s.getConfiguredBucket(b).Name)
	switch {
	case b.RefundErrors && e.IsResetBeforeResult():
		final.cost = 0
	case !final.isLogged:
		s.stats[b].lacksFinalCosts = true
	case final.loggedCost == 0 && s.line.hasErrorStatus(): // the replayed policy's refund decides
	case b.ActualCost != policy.ActualCostSource{}, final.loggedCost == 0:
		final.cost = clampCost(final.loggedCost)
	}
	return final
}

// getConfiguredBucket returns the parent of a per-address bucket, or else b.
func (s *simulation) getConfiguredBucket(b *policy.Bucket) *policy.Bucket {
	if b.Index >= len(s.policy.Buckets) {
		return b
	}
	return s.policy.Buckets[b.Index]
}

// readNextCharge returns the logged amount of the next charge to b. The line lists them under name, in order.
func (line *currentLine) readNextCharge(b *policy.Bucket, name string) (amount int64, isLogged bool) {
	earlierCount := countOccurrences(line.chargedBuckets, b)
	line.chargedBuckets = append(line.chargedBuckets, b)
	for bucketName, amount := range accesslog.ParseCharges(line.entry.Charges) {
		if bucketName != name || amount < 0 {
			continue
		}
		if earlierCount == 0 {
			return amount, true
		}
		earlierCount--
	}
	return 0, false
}

func (line *currentLine) hasErrorStatus() bool {
	status := parseStatus(line.entry)
	return status != noResponse && httpfilter.ClassifyStatus(status, line.request.Endpoint).Outcome != ratelimit.Served
}

func countOccurrences[T comparable](items []T, target T) (count int) {
	for _, item := range items {
		if item == target {
			count++
		}
	}
	return count
}

func clampCost(amount int64) uint32 { return uint32(min(max(amount, 0), math.MaxUint32)) }
