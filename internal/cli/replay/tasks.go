package replay

import (
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/policy"
)

// This file applies the adjustments of tasks. The log has no task ids, so an adjustment goes to the counters of a
// recent tool call by the same caller on the same proxy.

// maxTaskCandidates bounds the calls that are kept for each taskKey.
const maxTaskCandidates = 256

type taskKey struct {
	proxyIndex int
	caller     string
	bucket     *policy.Bucket
}

// taskCandidate is a call that may have created a task.
type taskCandidate struct {
	lineNumber int
	loggedCost int64
	// counterCount is the number of charges, apart from those to per-address buckets.
	counterCount int64
	charges      []candidateCharge
}

// candidateCharge has copies of a charge and of its repeat in the demand bucket. One that was not spent has no Table.
type candidateCharge struct {
	spent, demand counters.Charge
	limit         uint32
	owner         *ownerStats
	peakFields    []string
}

// taskAdjustment is the difference between a task's final charge and its cost, summed over the bucket's counters.
type taskAdjustment struct {
	key        taskKey
	difference int64
}

// mayReturnTaskOutcome reports whether e is of a task method, or of a stream of notifications.
func mayReturnTaskOutcome(e *accesslog.Entry) bool {
	return strings.HasPrefix(e.Method, "tasks/") || e.Method == "subscriptions/listen" ||
		e.Class == string(policy.Session) && e.Method == ""
}

func mayAdjustTask(e *accesslog.Entry) bool {
	return e.Charges != "" && (mayReturnTaskOutcome(e) || strings.Contains(e.Charges, ":-"))
}

// recordTaskCandidate keeps a charge that a later line may adjust. owner may be nil.
func (s *simulation) recordTaskCandidate(call *classify.Call, charge observedCharge, owner *ownerStats) {
	e := s.line.entry
	if !charge.Final.isLogged || !charge.Bucket.DependsOnResponse() || e.Method != policy.CallTool {
		return
	}
	caller, hasTasks := s.traffic.summary.taskCallers[e.Caller]
	if !hasTasks {
		return
	}
	key := taskKey{e.Proxy, caller, s.getConfiguredBucket(charge.Bucket)}
	candidates := s.taskCandidates[key]
	if len(candidates) == 0 || candidates[len(candidates)-1].lineNumber != s.line.number {
		candidates = append(candidates[max(0, len(candidates)-maxTaskCandidates+1):],
			&taskCandidate{lineNumber: s.line.number, loggedCost: charge.Final.loggedCost})
		s.taskCandidates[key] = candidates
	}
	candidate := candidates[len(candidates)-1]
	if charge.Bucket == key.bucket {
		candidate.counterCount++
	}
	copied := candidateCharge{
		spent:  copySpentCharge(charge.Charge, charge.Final.cost),
		demand: copySpentCharge(charge.Repeat, charge.Final.cost),
		limit:  charge.Limit, owner: owner,
	}
	for _, subject := range s.stats[charge.Bucket].otherSubjects {
		copied.peakFields = append(copied.peakFields, strings.Clone(call.Field(subject.Field)))
	}
	candidate.charges = append(candidate.charges, copied)
}

func copySpentCharge(charge *ratelimit.Charge, cost uint32) (copied counters.Charge) {
	if charge != nil && charge.WasAdmitted() {
		copied = charge.Charge
		copied.Cost = cost
	}
	return copied
}

// readTaskAdjustments returns the items of the current line's charges that are not the request's own.
func (s *simulation) readTaskAdjustments() (adjustments []taskAdjustment) {
	e := s.line.entry
	if !mayAdjustTask(e) {
		return nil
	}
	var listedBuckets []*policy.Bucket
	for name, amount := range accesslog.ParseCharges(e.Charges) {
		b := s.buckets[name]
		isOwnCharge := countOccurrences(listedBuckets, b) < countOccurrences(s.line.chargedBuckets, b)
		listedBuckets = append(listedBuckets, b)
		if b != nil && (amount < 0 || amount > 0 && !isOwnCharge && mayReturnTaskOutcome(e)) {
			key := taskKey{e.Proxy, s.traffic.summary.taskCallers[e.Caller], b}
			adjustments = append(adjustments, taskAdjustment{key, amount})
		}
	}
	return adjustments
}

// takeTaskCandidate removes and returns the latest call that the adjustment refunds in full, or else the latest that
// it does not take below 0. It returns nil if there is neither.
func (s *simulation) takeTaskCandidate(adjustment taskAdjustment) *taskCandidate {
	candidates := s.taskCandidates[adjustment.key]
	index := -1
	for i, candidate := range slices.Backward(candidates) {
		total := candidate.loggedCost*candidate.counterCount + adjustment.difference
		if total == 0 {
			index = i
			break
		}
		if total > 0 && index < 0 {
			index = i
		}
	}
	if index < 0 {
		return nil
	}
	candidate := candidates[index]
	s.taskCandidates[adjustment.key] = slices.Delete(candidates, index, index+1)
	return candidate
}

func (s *simulation) adjustTask(adjustment taskAdjustment) {
	candidate := s.takeTaskCandidate(adjustment)
	if candidate == nil {
		return
	}
	cost := clampCost(candidate.loggedCost + adjustment.difference/max(1, candidate.counterCount))
	// A bucket with no actual_cost has refund: errors, and keeps its own price unless the task was refunded.
	if cost > 0 && adjustment.key.bucket.ActualCost == (policy.ActualCostSource{}) {
		return
	}
	for _, charge := range candidate.charges {
		if charge.spent.Table != nil {
			s.simulator.setCost(&charge.spent, cost)
		}
		if charge.demand.Table == nil {
			continue
		}
		s.simulator.setCost(&charge.demand, cost)
		if demand := s.simulator.readDemand(charge.demand); demand > charge.owner.peak {
			charge.owner.peak = demand
			charge.owner.limit = charge.limit
			charge.owner.peakFields = charge.peakFields
		}
	}
}
