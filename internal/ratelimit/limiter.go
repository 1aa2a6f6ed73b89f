// Package ratelimit decides whether a call fits its buckets, and keeps its charges until their cost is final.
// It knows no HTTP and no streams, and takes the time as an argument.
//
// A call's charges are collected in a Reservation:
//
//	r.AddCall(call, messages)                 // price the call
//	r.Prepare(call, body, ...)                // cancellations, and what to look for in the response
//	decision := limiter.Reserve(r, now)       // spend all the charges, or none
//	r.Adjust(result, now)                     // refunds by the response's status
//	r.AdjustForResponse(call, response, now)  // actual costs, errors, interim results and tasks
//	r.Commit(ratelimit.Completed, now)        // the final cost; permits are released
//
// It promises that a Reserve which rejects spends nothing, that a bucket in shadow mode rejects nothing, that
// on_failure decides about a call that cannot be counted, and that no unit is refunded twice. If a refund cannot be
// stored the caller stays charged, so an error never raises a limit.
package ratelimit

import (
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/intrusive"
	"github.com/mcplimit/mcplimit/internal/rls"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Limiter applies the buckets of one policy on one worker. It is not safe for concurrent use.
type Limiter struct {
	// Epoch is the clock offset and hash seed. Until HasEpoch is true it is only this worker's proposal, and every
	// charge fails with telemetry.StoreFailure.
	Epoch    counters.Epoch
	HasEpoch bool
	// RLS counts the global buckets. The limiter's owner sends its callouts.
	RLS *rls.Client

	policy   *policy.Policy
	store    counters.Store
	counters *counters.Client
	metrics  *telemetry.Metrics
	buckets  []*Bucket // in the order of policy.Buckets
	// credentials caches each credential's status. It is nil if no bucket of this stage needs that.
	credentials *counters.Table
	// tableOwners finds the table of a stored or handed-off charge by its id.
	tableOwners     map[uint64]tableOwner
	refundsHandoffs bool
	endpoints       []endpointNeeds // in the order of policy.Endpoints
	running         runningCalls
	mirrors         mirrors
	tasks           taskTracker
	// refundedRounds is nil if no bucket refunds interim results.
	refundedRounds *Bucket
	// renewals are the reservations whose permits must be renewed.
	renewals intrusive.Set[Reservation]

	// Scratch space.
	matched    []*policy.Bucket
	spending   []*counters.Charge
	unenforced []Decision
	adopted    Charge
	allowance  counters.Charge
	builtIn    Reservation
}

// Config holds a Limiter's dependencies.
type Config struct {
	Store   counters.Store
	Metrics *telemetry.Metrics
	// Epoch becomes the store's epoch, if it has none yet.
	Epoch counters.Epoch
	// RequestFlush is called when Limiter.RLS has callouts to send.
	RequestFlush func()
}

// New returns a limiter, and defines the metrics of its buckets.
func New(p *policy.Policy, config Config) *Limiter {
	metrics := config.Metrics
	l := &Limiter{Epoch: config.Epoch, policy: p, store: config.Store, metrics: metrics}
	l.counters = counters.NewClient(config.Store, func() { metrics.Increment(metrics.CASRetries) })
	l.mirrors.counters = l.counters
	l.tableOwners = map[uint64]tableOwner{}
	for _, spec := range p.Buckets {
		b := l.NewBucket(spec, p.MaxCallers)
		b.isLoggedQuota = spec.IsQuota()
		l.buckets = append(l.buckets, b)
		l.refundsHandoffs = l.refundsHandoffs || b.refundsVerified()
	}
	for _, endpoint := range p.Endpoints {
		l.endpoints = append(l.endpoints, newEndpointNeeds(p, endpoint))
	}
	l.builtIn.Init(l, nil)
	if p.OpenTasks != nil {
		l.running = newRunningCalls(l)
		l.tasks = taskTracker{l, newChargeStore(l, "tasks"), l.NewBucket(p.OpenTasks, p.MaxCallers)}
	}
	if p.RefundedRounds != nil {
		l.refundedRounds = l.NewBucket(p.RefundedRounds, p.MaxCallers)
	}
	l.RLS = newRLSClient(l, config.RequestFlush)
	l.credentials = newCredentialTable(p)
	l.LoadEpoch()
	return l
}

// LoadEpoch adopts the epoch that the proxy's workers share. If the store fails, HasEpoch stays false.
func (l *Limiter) LoadEpoch() {
	if epoch, err := counters.LoadOrStoreEpoch(l.store, l.Epoch); err == nil {
		l.Epoch = epoch
		l.HasEpoch = true
	}
}
