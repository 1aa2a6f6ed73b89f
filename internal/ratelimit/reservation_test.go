package ratelimit_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/enginetest"
	. "github.com/mcplimit/mcplimit/internal/ratelimit"
)

func TestAdjust_RefundsByOutcome(t *testing.T) {
	for outcome, expected := range map[Outcome][3]uint32{Served: {3, 3, 3}, Unserved: {3, 4, 4}, ServerError: {3, 3, 4}} {
		f := newFixture(t, `"buckets": {"never": {"limit": 5}, "unserved": {"limit": 5, "refund": "unserved"}, "errors": {"limit": 5, "refund": "errors"}}`)
		f.reserve("other", "x")
		r := f.reserve("a", "x")
		r.Adjust(Result{Outcome: outcome}, f.now)
		r.Adjust(Result{Outcome: outcome}, f.now)
		for i, bucket := range []string{"never", "unserved", "errors"} {
			f.requireRemaining(bucket, expected[i])
		}
	}
}

const creditsPolicy = `"buckets": {"credits": {"limit": 100, "cost": 10, "refund": "errors", "actual_cost": {"meta": "cost"}}}`

func TestAdjustForResponse_AppliesActualCost(t *testing.T) {
	for body, expected := range map[string]uint32{
		`{"id": 1, "result": {"_meta": {"cost": 3}}}`:                   97,
		`{"id": 1, "result": {"_meta": {"cost": 24.2}}}`:                75,
		`{"id": 1, "result": {"_meta": {"cost": 500}}}`:                 0,
		`{"id": 1, "result": {"_meta": {"cost": -1}}}`:                  90,
		`{"id": 1, "result": {}}`:                                       90,
		`{"id": 1, "error": {"code": 1}}`:                               100,
		`{"id": 1, "result": {"isError": true, "_meta": {"cost": 50}}}`: 100,
		`{"id": 1, "result": {"_meta": {"cost": 3}, "cut": "sho`:        90,
		`{"id": 1, "result": {"_meta": {"cost": 30}, "cut": "sho`:       70,
	} {
		t.Run(body, func(t *testing.T) {
			f := newFixture(t, creditsPolicy)
			r := f.reserve("a", "x")
			f.respond(r, body)
			f.respond(r, body)
			r.Commit(Completed, f.now)
			f.requireRemaining("credits", expected)
		})
	}
}

func TestAdjustForResponse_MatchesBatchByID(t *testing.T) {
	f := newFixture(t, `"buckets": {"credits": {"limit": 100, "cost": {"large": 30, "*": 1}, "refund": "errors"}}`)
	r := f.reserve("a", "small", "large", "small")
	f.respond(r, `[{"id": 2, "error": {}}, {"id": 2, "error": {}}, {"id": 9, "error": {}}, {"id": 1, "result": {}}]`)
	f.requireRemaining("credits", 98)
	if !r.AwaitsCosts() {
		t.Error("the third response is not awaited")
	}
}

func TestPrepare_RejectsDuplicateIDsInBatch(t *testing.T) {
	f := newFixture(t, creditsPolicy)
	messages := newToolCalls("x", "x")
	messages[1].ID = messages[0].ID
	r := f.price("a")
	call := enginetest.NewCall(f.policy, "a", "192.0.2.1")
	r.AddCall(call, messages)
	if r.Prepare(call, Body{Messages: messages, IsBatch: true}, Session{}, f) == nil {
		t.Error("a batch with one id twice was accepted")
	}
}

func TestCommit_AppliesHeaderCostOnceAndIsFinal(t *testing.T) {
	f := newFixture(t, `"buckets": {"credits": {"limit": 100, "cost": 10, "refund": "errors", "actual_cost": {"header": "x-cost"}}}`)
	r := f.reserve("a", "x")
	if !r.ReadHeaderCosts(func(name string) string { return map[string]string{"x-cost": "25"}[name] }) {
		t.Error("the cost does not wait for a response that could refund it")
	}
	r.Commit(Completed, f.now)
	r.Commit(Completed, f.now)
	r.Adjust(Result{Outcome: ServerError}, f.now)
	f.respond(r, `{"id": 1, "error": {}}`)
	f.requireRemaining("credits", 75)
}

const permitPolicy = `"buckets": {"running": {"limit": 2, "algorithm": "in_flight"}}`

func TestPermits_ReleasedByLastResponse(t *testing.T) {
	f := newFixture(t, permitPolicy)
	r := f.reserve("a", "x", "y")
	f.respond(r, `{"id": 1, "result": {}}`)
	f.requireRemaining("running", 0)
	f.respond(r, `{"id": 2, "result": {}}`)
	f.reserve("b", "x")
	r.Commit(Completed, f.now)
	f.requireRemaining("running", 1)
}

func TestPermits_RenewedUntilOneWindowAfterDisconnect(t *testing.T) {
	f := newFixture(t, permitPolicy)
	r := f.reserve("a", "x")
	renewFor := func(duration time.Duration) {
		for range duration / RenewInterval {
			f.advance(RenewInterval)
			f.RenewPermits(f.now)
		}
	}
	renewFor(10 * time.Minute)
	f.requireRemaining("running", 1)
	r.Commit(Disconnected, f.now)
	renewFor(50 * time.Second)
	f.requireRemaining("running", 1)
	renewFor(20 * time.Second)
	f.requireRemaining("running", 2)
}

func TestPermits_ReleasedOnDisconnectBeforeStart(t *testing.T) {
	f := newFixture(t, permitPolicy)
	r := f.price("a", "x")
	f.requireCode(r, OK)
	r.Commit(Disconnected, f.now)
	f.requireRemaining("running", 2)
}

const handoffBucket = `"b": {"per": "ip", "limit": 5, "before_auth": true, "refund_verified": true, "refund": "unserved"}`

func TestHandoff_HasOneOwner(t *testing.T) {
	for name, row := range map[string]struct {
		secondStageBuckets string
		isVerified         bool
	}{
		"refunded by the second stage":    {handoffBucket, true},
		"not taken by the second stage":   {handoffBucket, false},
		"unknown to the second stage too": {`"other": {"per": "ip", "limit": 5, "before_auth": true, "refund_verified": true}`, true},
	} {
		t.Run(name, func(t *testing.T) {
			first := newFixture(t, `"stage": "before_auth", "buckets": {`+handoffBucket+"}")
			second := newFixtureOn(t, first.host, `"stage": "after_auth", "buckets": {`+row.secondStageBuckets+"}")
			first.reserve("other")
			r := first.reserve("a")
			handoff := r.AppendHandoff(nil)
			r.Adjust(Result{Outcome: Unserved}, first.now)
			r.Cancel(first.now)
			first.requireRemaining("b", 3)

			if row.isVerified {
				var mustWriteBack bool
				if handoff, mustWriteBack = second.RefundHandoff(nil, handoff, second.now); !mustWriteBack {
					t.Fatal("the first stage is not told what it still owns")
				}
			}
			r.Reclaim(handoff)
			r.Adjust(Result{Outcome: Unserved}, first.now)
			first.requireRemaining("b", 4)
		})
	}
}

// Whatever happens to one reservation, and in whatever order, it never refunds more than it spent.
func TestReservation_NeverRefundsAnotherCallsUnits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		f := newFixture(t, `"buckets": {"credits": {"limit": 100, "cost": 10, "refund": "errors", "actual_cost": {"meta": "cost"}},
			"running": {"limit": 9, "algorithm": "in_flight"}}`)
		f.reserve("other", "x", "x", "x")
		r := f.reserve("a", "x", "x")
		operations := []func(){
			func() { r.Adjust(Result{Outcome: Unserved}, f.now) },
			func() { r.Adjust(Result{Outcome: ServerError}, f.now) },
			func() { f.respond(r, `{"id": 1, "error": {}}`) },
			func() { f.respond(r, `{"id": 2, "result": {"_meta": {"cost": 0}}}`) },
			func() { r.Cancel(f.now) },
			func() { f.Reserve(r, f.now) },
		}
		for range 8 {
			operations[random.IntN(len(operations))]()
		}
		operations[0]()
		r.Commit(Completed, f.now)
		r.Commit(Completed, f.now)
		f.requireRemaining("credits", 70)
		f.requireRemaining("running", 6)
	}
}

func TestReservation_ReuseAllocatesNothing(t *testing.T) {
	f := newFixture(t, `"buckets": {"b": {"per": "caller", "limit": 5}}`)
	r := f.price("a")
	call, messages := enginetest.NewCall(f.policy, "a", "192.0.2.1"), newToolCalls("x")
	if count := testing.AllocsPerRun(10, func() { r.AddCall(call, messages); r.Reset() }); count != 0 {
		t.Errorf("pricing a call makes %v allocations", count)
	}
}
