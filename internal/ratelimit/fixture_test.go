package ratelimit_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/enginetest"
	. "github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/rls"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// A fixture is one limiter on a timeline that the test advances.
type fixture struct {
	*Limiter
	t          *testing.T
	policy     *policy.Policy
	host       *enginetest.Host
	now        counters.Time
	readyCount int
}

func newFixture(t *testing.T, members string) *fixture {
	t.Helper()
	return newFixtureOn(t, enginetest.NewHost(), members)
}

func newFixtureOn(t *testing.T, host *enginetest.Host, members string) *fixture {
	t.Helper()
	p := enginetest.LoadPolicy(t, members)
	config := Config{Store: host, Metrics: telemetry.NewMetrics(p, host, func() {}), RequestFlush: func() {}}
	return &fixture{Limiter: New(p, config), t: t, policy: p, host: host, now: enginetest.At(10 * time.Second)}
}

func (f *fixture) Now() counters.Time { return f.now }

func (f *fixture) advance(d time.Duration) { f.now += counters.Time(d) }

// newToolCalls returns one message for each tool, with ids from 1.
func newToolCalls(tools ...string) (messages []jsonrpc.Message) {
	for i, tool := range tools {
		messages = append(messages, jsonrpc.Message{Kind: policy.Request, ID: strconv.Itoa(i + 1), Method: policy.CallTool, Name: tool})
	}
	return messages
}

// price returns a reservation with the pending charges of key's attempt and, if there are tools, of calls to them.
func (f *fixture) price(key string, tools ...string) *Reservation {
	f.t.Helper()
	r := new(Reservation)
	r.Init(f.Limiter, func() { f.readyCount++ })
	call := enginetest.NewCall(f.policy, key, "192.0.2.1")
	if f.TracksCredential(call) {
		r.LoadCredentialStatus(call, f.now)
	}
	r.AddAttempt(call)
	messages := newToolCalls(tools...)
	r.AddCall(call, messages)
	if len(messages) > 1 {
		if err := r.Prepare(call, Body{Messages: messages, IsBatch: true}, Session{}, f); err != nil {
			f.t.Fatal(err.Message)
		}
	}
	return r
}

func (f *fixture) requireCode(r *Reservation, expected Code) Decision {
	f.t.Helper()
	decision := f.Reserve(r, f.now)
	if decision.Code != expected {
		f.t.Fatalf("got the decision %+v, expected the code %d", decision, expected)
	}
	return decision
}

// reserve requires a call to be admitted, and starts it.
func (f *fixture) reserve(key string, tools ...string) *Reservation {
	f.t.Helper()
	r := f.price(key, tools...)
	f.requireCode(r, OK)
	r.StartCall(f.policy.Endpoints[0], newToolCalls(tools...))
	return r
}

// requireRemaining checks the budget of the caller "a" in the local bucket, and spends none of it.
func (f *fixture) requireRemaining(bucket string, expected uint32) {
	f.t.Helper()
	r := f.price("a", "probe")
	for _, c := range r.PendingCharges() {
		if c.Bucket.Name == bucket {
			c.Cost = 0
			if err := counters.NewClient(f.host, nil).Peek(&c.Charge, f.now); err != nil || c.Remaining != expected {
				f.t.Fatalf("%s has %d left (%v), expected %d", bucket, c.Remaining, err, expected)
			}
			return
		}
	}
	f.t.Fatalf("a call is not charged to %s", bucket)
}

// respond passes each JSON-RPC response in body to r.
func (f *fixture) respond(r *Reservation, body string) {
	projection := jsonrpc.NewResponseProjection(f.policy.ActualCostKeys())
	reader := jsonrpc.NewResponseReader(jsonrpc.SingleJSON, projection, func(response *jsonrpc.Response) {
		r.AdjustForResponse(enginetest.NewCall(f.policy, "a", "192.0.2.1"), response, f.now)
	})
	reader.Write([]byte(body))
	reader.Close()
}

// flushCallout requires exactly one callout to be waiting.
func (f *fixture) flushCallout() *rls.Callout {
	f.t.Helper()
	var callouts []*rls.Callout
	f.RLS.Flush(f.now, func(callout *rls.Callout) bool {
		callouts = append(callouts, callout)
		return true
	})
	if len(callouts) != 1 {
		f.t.Fatalf("got %d callouts, expected 1", len(callouts))
	}
	return callouts[0]
}

func (f *fixture) deliver(callout *rls.Callout, counts ...int) {
	f.RLS.Deliver(callout, 200, enginetest.FormatRLSResponse(callout.Body(), 50*time.Second, counts...), f.now)
}
