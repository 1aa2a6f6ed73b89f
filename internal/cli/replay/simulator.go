package replay

import (
	"strconv"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/cli/loggedcall"
	"github.com/mcplimit/mcplimit/internal/httpfilter"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// simulator runs logged requests through the filter's engine, with one limiter for each proxy. Global buckets are
// counted once for all the proxies, as if no units were ever leased.
type simulator struct {
	policy     *policy.Policy
	worker     *worker
	observer   observer
	classifier *classify.Classifier
	proxies    []*simulatedProxy
	// globalTables replaces the rate limit service.
	globalTables map[*policy.Bucket]*counters.Table
	// counters applies the logged final costs, since the limiters read no response.
	counters *counters.Client

	call classify.Call // scratch space
}

// observer follows the charges of each simulated request.
type observer interface {
	// Cost returns a charge's cost, which the log may override. 0 drops the charge.
	Cost(bucket *policy.Bucket, policyCost uint32) uint32
	// ResolveFinalCost returns what a charge of reservedCost costs after its response.
	ResolveFinalCost(bucket *policy.Bucket, reservedCost uint32) finalCost
	// Observe receives each charge that Cost has not dropped, with its source selected in call.
	Observe(call *classify.Call, charge observedCharge)
}

// observedCharge is a request's charge to one counter.
type observedCharge struct {
	Bucket   *policy.Bucket
	Limit    uint32
	Exceeded bool
	Final    finalCost
	// Repeat is the copy of Charge in the demand bucket. It is nil for a per-address bucket.
	Charge, Repeat *ratelimit.Charge
	// Demand is the counter's value if nothing were ever rejected. For a token bucket it is the total cost within the
	// last window. It includes this charge's final cost, and is 0 for a per-address bucket.
	Demand uint32
	// Evicted reports that a table was full, so this and later counters may start from another's count.
	Evicted bool
}

type simulatedProxy struct {
	limiter *ratelimit.Limiter
	// demandBuckets has, for each of the policy's buckets, a copy with no limit.
	demandBuckets map[*policy.Bucket]*ratelimit.Bucket
	pool          []*simulatedCall
}

// simulatedCall is a request that has been evaluated, and has not ended.
type simulatedCall struct {
	reservation ratelimit.Reservation
	proxy       *simulatedProxy
	endpoint    *policy.Endpoint
	plan        policy.Plan
	// rejected reports that an enforced bucket had too little budget.
	rejected bool
	// observed are the charges to pass to the observer.
	observed []*ratelimit.Charge
	// corrections and taskAdjustments are applied when the call ends.
	corrections     []costCorrection
	taskAdjustments []taskAdjustment
}

// costCorrection is a reserved charge whose final cost differs from its reserved one.
type costCorrection struct {
	charge *ratelimit.Charge
	cost   uint32
}

const (
	// globalCapacity stands for the capacity of the rate limit service, which max_callers does not bound.
	globalCapacity    = 10_000_000
	minDemandCapacity = 100_000
)

func newSimulator(p *policy.Policy, worker *worker, observer observer, proxyCount int) *simulator {
	singleStage := *p
	singleStage.Stage = policy.StageAll
	s := &simulator{
		policy: p, worker: worker, observer: observer, classifier: classify.New(&singleStage),
		globalTables: map[*policy.Bucket]*counters.Table{}, counters: counters.NewClient(worker, func() {}),
	}
	s.classifier.SetKeys([2]uint64{}, "") // the log has the labels already
	s.classifier.SetClock(worker.getTime)
	for _, bucket := range p.Buckets {
		if !bucket.IsGlobal() {
			continue
		}
		algorithm := counters.Fixed
		if bucket.Monthly {
			algorithm = counters.Monthly
		}
		s.globalTables[bucket] = counters.NewTable("global/"+bucket.Name, algorithm, bucket.Window, globalCapacity)
	}
	for range proxyCount {
		s.addProxy(singleStage)
	}
	return s
}

func (s *simulator) addProxy(p policy.Policy) {
	p.Name = strconv.Itoa(len(s.proxies)) // a policy's name is part of its tables' ids
	metrics := telemetry.NewMetrics(&p, s.worker, func() {})
	proxy := &simulatedProxy{
		limiter:       ratelimit.New(&p, ratelimit.Config{Store: s.worker, Metrics: metrics}),
		demandBuckets: map[*policy.Bucket]*ratelimit.Bucket{},
	}
	s.proxies = append(s.proxies, proxy)
	for _, bucket := range p.Buckets {
		spec := *bucket
		spec.Name += "/demand"
		spec.RLSUnit = ""
		spec.PerAddress = nil
		spec.Shadow = false
		if spec.Algorithm == policy.TokenBucket {
			spec.Algorithm = policy.Sliding
		}
		if bucket.IsGlobal() {
			proxy.demandBuckets[bucket] = s.proxies[0].limiter.NewBucket(&spec, globalCapacity)
		} else {
			proxy.demandBuckets[bucket] = proxy.limiter.NewBucket(&spec, max(p.MaxCallers, minDemandCapacity))
		}
	}
}

func (s *simulator) renewPermits() {
	for _, proxy := range s.proxies {
		proxy.limiter.RenewPermits(s.worker.getNow())
	}
}

// evaluate charges a request as the filter would. With no messages it charges only the attempt. It keeps no reference
// to the request's text.
func (s *simulator) evaluate(proxyIndex int, logged *loggedcall.Request, messages []jsonrpc.Message) *simulatedCall {
	call := &s.call
	loggedcall.Begin(call, s.classifier, logged)
	c := s.proxies[proxyIndex].newCall(logged.Endpoint)
	r := &c.reservation
	if !call.IsPreflight && c.proxy.limiter.TracksCredential(call) {
		r.LoadCredentialStatus(call, s.worker.getNow())
	}
	r.AddAttempt(call)
	s.reserve(c)
	if !c.rejected && len(messages) > 0 {
		r.AddCall(call, messages)
		s.reserve(c)
	}
	if c.rejected && !s.policy.Shadow {
		r.Commit(ratelimit.Completed, s.worker.getNow())
		r.Credential = ratelimit.CredentialStatus{} // the server would never have seen the credential
	}
	for _, charge := range c.observed {
		if charge.State != ratelimit.ChargeMerged {
			charge.SelectSource(call, messages)
			final := s.observer.ResolveFinalCost(charge.Bucket.Bucket, charge.Cost+charge.Refunded)
			if charge.State == ratelimit.ChargeReserved && final.cost != charge.Cost+charge.Refunded {
				c.corrections = append(c.corrections, costCorrection{charge, final.cost})
			}
			s.observer.Observe(call, s.measureDemand(c, charge, final))
		}
	}
	r.StartCall(logged.Endpoint, messages)
	c.plan = call.Plan
	return c
}

func (p *simulatedProxy) newCall(endpoint *policy.Endpoint) (c *simulatedCall) {
	if last := len(p.pool) - 1; last >= 0 {
		c = p.pool[last]
		p.pool = p.pool[:last]
	} else {
		c = &simulatedCall{proxy: p}
		c.reservation.Init(p.limiter, nil)
	}
	c.endpoint = endpoint
	c.rejected = false
	c.observed = c.observed[:0]
	c.corrections = c.corrections[:0]
	return c
}

func (s *simulator) reserve(c *simulatedCall) {
	for _, charge := range c.reservation.PendingCharges() {
		charge.Cost = s.observer.Cost(charge.Bucket.Bucket, charge.Cost)
		if charge.Cost == 0 {
			charge.Drop()
			continue
		}
		if charge.Bucket.IsGlobal() {
			charge.Table = s.globalTables[charge.Bucket.Bucket]
		}
		c.observed = append(c.observed, charge)
	}
	decision := c.proxy.limiter.Reserve(&c.reservation, s.worker.getNow())
	c.rejected = decision.Code != ratelimit.OK
}

// measureDemand repeats a charge in its bucket's unlimited copy. The repeat joins the call's reservation, so that it
// is refunded whenever a real charge would be. It gets its final cost at once, so that no peak includes an estimate.
func (s *simulator) measureDemand(c *simulatedCall, charge *ratelimit.Charge, final finalCost) observedCharge {
	observed := observedCharge{
		Bucket: charge.Bucket.Bucket, Limit: charge.Limit, Final: final, Charge: charge,
		Exceeded: charge.Outcome >= counters.Rejected, Evicted: charge.Evicted,
	}
	bucket := c.proxy.demandBuckets[observed.Bucket]
	if bucket == nil {
		return observed
	}
	counter := classify.Counter{Hash: [2]uint64{charge.Key.Shard, charge.Key.Fingerprint}}
	repeat := c.reservation.AppendCharge(bucket, counter)
	repeat.Cost = charge.Cost + charge.Refunded
	repeat.Burst = repeat.Limit
	c.proxy.limiter.Reserve(&c.reservation, s.worker.getNow())
	observed.Demand = ratelimit.Unlimited
	if repeat.WasAdmitted() {
		observed.Demand -= repeat.Remaining
	}
	if repeat.WasAdmitted() && repeat.Cost != final.cost {
		observed.Demand = clampCost(int64(observed.Demand) - int64(repeat.Cost) + int64(final.cost))
		s.setCost(&repeat.Charge, final.cost)
	}
	observed.Repeat = repeat
	observed.Evicted = observed.Evicted || repeat.Evicted
	return observed
}

// setCost changes the cost of a spent charge, even above its limit. On an error the counter keeps its value, as in the
// filter.
func (s *simulator) setCost(charge *counters.Charge, cost uint32) {
	switch now := s.worker.getNow(); {
	case cost < charge.Cost:
		_ = s.counters.RefundUnits(charge, charge.Cost-cost, now)
	case cost > charge.Cost:
		_, _ = s.counters.ForceSpend(charge, cost-charge.Cost, now)
		charge.Cost = cost
	}
}

// readDemand returns the value of the counter of a charge to a demand bucket, or 0 on an error.
func (s *simulator) readDemand(charge counters.Charge) uint32 {
	charge.Cost = 0
	if s.counters.Peek(&charge, s.worker.getNow()) != nil {
		return 0
	}
	return ratelimit.Unlimited - charge.Remaining
}

// noResponse is the status of a request whose client disconnected first.
const noResponse = 0

// dependsOnEndTime reports whether it matters when the call ends, if it ends with status.
func (c *simulatedCall) dependsOnEndTime(status int) bool {
	result := httpfilter.ClassifyStatus(status, c.endpoint)
	r := &c.reservation
	return r.HoldsPermits() || result.Outcome != ratelimit.Served || r.Credential.WouldChange(result.Credential) ||
		len(c.corrections) > 0 || len(c.taskAdjustments) > 0
}

// end ends the call with the status of its response, or with noResponse.
func (c *simulatedCall) end(status int, now counters.Time) {
	if status == noResponse {
		c.commit(ratelimit.Disconnected, now)
		return
	}
	c.reservation.Adjust(httpfilter.ClassifyStatus(status, c.endpoint), now)
	c.commit(ratelimit.Completed, now)
}

func (c *simulatedCall) commit(completion ratelimit.Completion, now counters.Time) {
	c.reservation.Commit(completion, now)
	c.reservation.Reset()
	c.proxy.pool = append(c.proxy.pool, c)
}
