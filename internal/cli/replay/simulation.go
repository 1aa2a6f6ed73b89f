package replay

import (
	"container/heap"
	"slices"
	"strconv"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// simulation replays the traffic under one policy.
type simulation struct {
	policy      Policy
	traffic     *Traffic
	reader      *reader
	worker      *worker
	simulator   *simulator
	running     runningCallHeap
	nextRenewal time.Duration

	buckets map[string]*policy.Bucket
	gaps    map[lineShape]*dataGaps
	stats   map[*policy.Bucket]*bucketStats
	// matchedTiers has the tiers and overrides that some request matched.
	matchedTiers map[*policy.Tier]bool
	// taskCandidates has, oldest first, the calls that an adjustment of a task may belong to.
	taskCandidates map[taskKey][]*taskCandidate
	verdicts       Verdicts
	partial        partialCounts

	line currentLine
}

// partialCounts counts the lines that could not be replayed in full.
type partialCounts struct{ otherEndpoint, bodyUnread, truncatedBatch, wrapperCalls int }

// currentLine is the state of the line being evaluated, for the methods that implement observer.
type currentLine struct {
	number  int
	entry   *accesslog.Entry
	request *request
	gaps    *dataGaps
	// pricedBuckets has the bucket of each charge so far whose cost depends on an argument.
	pricedBuckets []*policy.Bucket
	// chargedBuckets has the bucket of each charge so far whose cost a response can change.
	chargedBuckets []*policy.Bucket
	// rejectedBy is the first bucket whose limit was exceeded.
	rejectedBy string
}

func newSimulation(p Policy, traffic *Traffic) *simulation {
	s := &simulation{
		policy:         p,
		traffic:        traffic,
		reader:         newReader(p),
		worker:         newWorker(),
		buckets:        map[string]*policy.Bucket{},
		gaps:           map[lineShape]*dataGaps{},
		stats:          map[*policy.Bucket]*bucketStats{},
		matchedTiers:   map[*policy.Tier]bool{},
		taskCandidates: map[taskKey][]*taskCandidate{},
	}
	for _, b := range withPerAddressBuckets(slices.Concat(p.BuiltInBuckets, p.Buckets)) {
		s.buckets[b.Name] = b
		s.stats[b] = newBucketStats(b)
	}
	s.simulator = newSimulator(p.Policy, s.worker, s, len(traffic.log.Proxies))
	return s
}

func withPerAddressBuckets(buckets []*policy.Bucket) (all []*policy.Bucket) {
	for _, b := range buckets {
		all = append(all, b)
		if b.PerAddress != nil {
			all = append(all, b.PerAddress, b.NewPerAddress)
		}
	}
	return all
}

// evaluate replays a line, and returns the name of a bucket that would reject it, or "".
func (s *simulation) evaluate(e *accesslog.Entry) (rejectedBy string) {
	s.advance(e.At)
	req := s.reader.read(e)
	if req == nil {
		s.partial.otherEndpoint++
		return ""
	}
	s.line = currentLine{
		number: s.line.number + 1, entry: e, request: req,
		pricedBuckets: s.line.pricedBuckets[:0], chargedBuckets: s.line.chargedBuckets[:0],
	}
	s.line.gaps = s.recordGaps(req.shape)
	s.countPartial(e, req)
	keepsRejection := s.keepsLoggedRejection(e, req)
	if keepsRejection && !s.buckets[e.Bucket].Shadow {
		req.messages = req.messages[:0]
	}
	call := s.simulator.evaluate(e.Proxy, &req.Request, req.messages)
	if plan := call.plan; plan != (policy.Plan{}) {
		s.matchedTiers[plan.Tier] = true
		s.matchedTiers[plan.Override] = true
	}
	call.taskAdjustments = s.readTaskAdjustments()
	s.endCall(call, e)

	rejectedBy = s.line.rejectedBy
	if rejectedBy == "" && keepsRejection {
		rejectedBy = s.buckets[e.Bucket].Name
		s.verdicts.AsLogged++
	}
	s.verdicts.record(e, rejectedBy)
	return rejectedBy
}

func (s *simulation) recordGaps(shape lineShape) *dataGaps {
	g := s.gaps[shape]
	if g == nil {
		g = findGaps(s.policy.Policy, &s.traffic.summary, shape)
		s.gaps[shape] = g
	}
	g.lineCount++
	return g
}

func (s *simulation) countPartial(e *accesslog.Entry, req *request) {
	switch {
	case len(req.messages) == 0 && !isBadRequest(e):
		s.partial.bodyUnread++
	case req.isBatchTruncated:
		s.partial.truncatedBatch++
	case len(s.policy.Wrappers) > 0 && e.Tool != "" && s.policy.Wrapper(e.Tool) != nil:
		s.partial.wrapperCalls++
	}
}

func wasOverLimit(e *accesslog.Entry) bool {
	return e.Cause == "" && (e.Verdict == telemetry.Rejected || e.Verdict == telemetry.WouldReject)
}

// keepsLoggedRejection reports whether the line was rejected by a bucket of the policy that cannot evaluate it. Such a
// call was not charged to the other buckets, so the replay must not charge it either.
func (s *simulation) keepsLoggedRejection(e *accesslog.Entry, req *request) bool {
	if !wasOverLimit(e) {
		return false
	}
	b := s.buckets[e.Bucket]
	if b == nil {
		return false
	}
	isBuiltIn := b.Index >= len(s.policy.Buckets)
	return isBuiltIn || s.line.gaps.reasons[b] != "" || len(req.messages) == 0 && !b.BeforeAuth
}

// Observe implements observer.
func (s *simulation) Observe(call *classify.Call, charge observedCharge) {
	if charge.Exceeded && s.line.rejectedBy == "" {
		s.line.rejectedBy = charge.Bucket.Name
	}
	owner := s.stats[charge.Bucket].record(&s.line, call, charge)
	s.recordTaskCandidate(call, charge, owner)
}

// endCall ends a request now, or when its line says that it ended.
func (s *simulation) endCall(call *simulatedCall, e *accesslog.Entry) {
	// A rejection's status comes from the filter, not from the upstream.
	if e.Verdict == telemetry.Rejected {
		call.commit(ratelimit.Completed, s.worker.getNow())
		return
	}
	status := parseStatus(e)
	if e.EndTime > e.At && call.dependsOnEndTime(status) {
		heap.Push(&s.running, runningCall{endTime: e.EndTime, status: status, call: call})
	} else {
		s.applyResponse(call, status)
	}
}

// applyResponse gives a call its final costs, adjusts the tasks whose outcome it has returned, and ends it.
func (s *simulation) applyResponse(call *simulatedCall, status int) {
	for _, correction := range call.corrections {
		s.simulator.setCost(&correction.charge.Charge, correction.cost)
	}
	for _, adjustment := range call.taskAdjustments {
		s.adjustTask(adjustment)
	}
	call.end(status, s.worker.getNow())
}

// parseStatus returns noResponse if the client disconnected, and 200 if the line has no status.
func parseStatus(e *accesslog.Entry) int {
	if e.IsClientDisconnect() {
		return noResponse
	}
	if status, err := strconv.Atoi(e.Status); err == nil {
		return status
	}
	return httpstatus.OK
}

// endRunningCalls ends the calls that outlast the last line's start, since a task's adjustment can raise a peak.
func (s *simulation) endRunningCalls() {
	for len(s.running) > 0 {
		s.advance(s.running[0].endTime)
	}
}

// advance advances the clock, and ends the calls that have ended by then.
func (s *simulation) advance(to time.Duration) {
	for len(s.running) > 0 && s.running[0].endTime <= to {
		ended := heap.Pop(&s.running).(runningCall)
		s.worker.advance(ended.endTime)
		s.applyResponse(ended.call, ended.status)
	}
	s.worker.advance(to)
	// One late renewal replaces any number of missed ones, since no call has requested a permit in between.
	if to >= s.nextRenewal && len(s.running) > 0 {
		s.simulator.renewPermits()
		s.nextRenewal = to + ratelimit.RenewInterval
	}
}
