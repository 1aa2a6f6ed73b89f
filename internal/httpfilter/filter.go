// Package httpfilter is the state machine of one HTTP stream: it reads the request's headers and body, asks the
// engine in package ratelimit for a decision, sends the local reply, and reports the response to the engine.
//
// It reaches the proxy only through Host and StreamHost. docs/design/architecture.md has its state diagram.
package httpfilter

import (
	"fmt"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/overload"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/internal/rls"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Filter applies one policy on one worker. It is not safe for concurrent use.
type Filter struct {
	Limiter *ratelimit.Limiter
	// Preflights is the bucket of policy.Policy.Preflights.
	Preflights *ratelimit.Bucket

	policy     *policy.Policy
	mode       mode
	host       Host
	secret     string
	classifier *classify.Classifier
	metrics    *telemetry.Metrics
	sampler    *telemetry.LogSampler
	scheduler  scheduler
	// nextPeriodicAt is when runPeriodicTasks is due.
	nextPeriodicAt counters.Time

	resetGuard overload.ResetGuard
	buffers    overload.BufferBudget
	bodyCap    overload.IncompleteBodyCap

	servedPreflights ratelimit.ServedPreflights

	// responseProjection is what to keep of a JSON-RPC response.
	responseProjection *jsonrpc.Projection
	// hasBucketHeaders reports that some bucket has its own budget_headers.
	hasBucketHeaders bool
	// budgetHeaderNames caches policy.Policy.ListBudgetHeaderNames.
	budgetHeaderNames []string

	// Scratch space, which the streams share.
	headers      classify.RequestHeaders
	buffer       []byte
	chargeCosts  []telemetry.ChargeCost
	quotaCharges []telemetry.QuotaCharge
	replyValues  reply.Values
	replyLimit   reply.Limit
}

// Environment is what a filter reads once, when it starts.
type Environment struct {
	Now time.Time
	// Random seeds the proxy's hashes, if this is its first filter.
	Random [2]uint64
	Getenv func(name string) string
}

// New returns a filter, and defines all its metrics.
func New(p *policy.Policy, host Host, env Environment) (*Filter, error) {
	secret, err := loadSecret(p, env)
	if err != nil {
		return nil, err
	}
	if p.Global != nil {
		if err := host.EnableCallouts(); err != nil {
			return nil, err
		}
	}
	f := &Filter{
		policy:             p,
		mode:               newMode(p),
		host:               host,
		secret:             secret,
		classifier:         classify.New(p),
		sampler:            telemetry.NewLogSampler(host),
		scheduler:          newScheduler(host, p.BodyTimeout),
		responseProjection: jsonrpc.NewResponseProjection(p.ActualCostKeys()),
	}
	f.metrics = telemetry.NewMetrics(p, host, f.scheduler.tickSoon)
	f.Limiter = ratelimit.New(p, ratelimit.Config{
		Store:        host,
		Metrics:      f.metrics,
		Epoch:        counters.Epoch{Offset: time.Duration(env.Now.UnixNano()) - host.Monotonic(), Seed: env.Random},
		RequestFlush: host.RequestCallouts,
	})
	f.bodyCap = overload.NewIncompleteBodyCap(p, f.Limiter)
	f.Preflights = f.Limiter.NewBucket(p.Preflights, p.MaxCallers)
	f.servedPreflights = f.Limiter.NewServedPreflights()
	f.budgetHeaderNames = p.ListBudgetHeaderNames()
	f.classifier.SetKeys(f.Limiter.Epoch.Seed, secret)
	f.classifier.SetClock(func() time.Time { return time.Unix(0, int64(f.Now())) })
	for _, identity := range p.Identities {
		if f.classifier.ReadsIdentity(identity) {
			f.metrics.DefineIdentity(identity)
		}
	}
	for _, bucket := range p.Buckets {
		f.hasBucketHeaders = f.hasBucketHeaders || len(bucket.BudgetHeaders.Headers) > 0
	}
	return f, f.scheduler.setTickPeriod(f.scheduler.idlePeriod)
}

func loadSecret(p *policy.Policy, env Environment) (string, error) {
	name := p.Secret.Env
	if name == "" {
		return p.Secret.Value, nil
	}
	secret := env.Getenv(name)
	if secret == "" {
		return "", fmt.Errorf("secret.env: the Wasm VM has no variable %q; give it in the VM's environment", name)
	}
	return secret, nil
}

// retryEpoch loads the shared epoch for a worker that started while the store was failing.
func (f *Filter) retryEpoch() {
	f.Limiter.LoadEpoch()
	f.classifier.SetKeys(f.Limiter.Epoch.Seed, f.secret)
}

// Now reads the clock that all workers share. Each call is an ABI call.
func (f *Filter) Now() counters.Time {
	return counters.Time(f.host.Monotonic() + f.Limiter.Epoch.Offset)
}

// OnTick resumes the streams whose timers have expired, and runs the periodic tasks when they are due.
func (f *Filter) OnTick() {
	// A ready stream still has its timer, so it would be queued a second time.
	if len(f.scheduler.ready) == 0 {
		now := f.Now()
		// Half a tick early is closer than a whole tick late.
		if now+counters.Time(f.scheduler.period/2) >= f.nextPeriodicAt {
			f.nextPeriodicAt = now + counters.Time(ratelimit.RenewInterval)
			f.runPeriodicTasks(now)
		}
		f.scheduler.queueExpired(now)
		f.metrics.Flush()
	}
	f.scheduler.resumeReady()
}

func (f *Filter) runPeriodicTasks(now counters.Time) {
	f.Limiter.RenewPermits(now)
	f.metrics.ResetRate()
	f.sampler.Flush(now)
	f.resetGuard.RemoveExpired(now)
	f.Limiter.RLS.PollOutbox(now)
}

// SendCallouts passes the waiting callouts to send. Each for which that returns true must end in OnCalloutResponse.
func (f *Filter) SendCallouts(send func(*rls.Callout) bool) {
	f.Limiter.RLS.Flush(f.Now(), func(callout *rls.Callout) bool {
		f.metrics.Increment(f.metrics.RLSCallouts)
		return send(callout)
	})
	f.scheduler.resumeReady()
}

// OnCalloutResponse resumes the streams that waited for callout. read returns rls.NoResponse if there is no response.
func (f *Filter) OnCalloutResponse(callout *rls.Callout, read func() (status int, body []byte)) {
	f.Limiter.RLS.MarkReceived(callout)
	status, body := read()
	f.Limiter.RLS.Deliver(callout, status, body, f.Now())
	f.scheduler.resumeReady()
}

// OnPanic must follow a panic in a callback of the filter. Otherwise the streams that it was serving could hang.
func (f *Filter) OnPanic() {
	f.Limiter.RLS.FailIdle()
	f.scheduler.tickNow()
}

// Close sends the buffered metrics.
func (f *Filter) Close() { f.metrics.Flush() }
