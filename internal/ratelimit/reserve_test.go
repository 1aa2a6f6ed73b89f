package ratelimit_test

import (
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/enginetest"
	. "github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

func TestReserve_AllOrNothing(t *testing.T) {
	f := newFixture(t, `"buckets": {"wide": {"limit": 10}, "narrow": {"per": "caller", "limit": 2}}`)
	f.reserve("a", "x")
	r := f.price("a", "x", "x")
	if d := f.requireCode(r, OverLimit); d.Charge.Bucket.Name != "narrow" || d.Charge.Cost != 2 || d.Charge.Remaining != 1 {
		t.Errorf("got the charge %+v", d.Charge)
	}
	if r.HasPendingCharges() || r.Tightest != nil {
		t.Error("a rejected reservation still has a charge")
	}
	f.requireRemaining("wide", 9)
	f.requireRemaining("narrow", 1)
	if tightest := f.reserve("b", "x").Tightest; tightest.Bucket.Name != "narrow" || tightest.Remaining != 1 {
		t.Errorf("got the tightest charge %+v", tightest)
	}
}

func TestDecision_RetryAfter(t *testing.T) {
	for name, row := range map[string]struct {
		buckets           string
		expected, after5s time.Duration
	}{
		"the longest of two waits": {`"a": {"limit": 1}, "b": {"limit": 1, "window": "1h"}`, time.Hour - 10*time.Second, time.Hour - 15*time.Second},
		"a wait that has passed":   {`"a": {"limit": 1, "window": "2s"}`, 2 * time.Second, time.Millisecond},
		"a permit's estimate":      {`"a": {"limit": 1, "algorithm": "in_flight"}`, time.Second, time.Second},
		"a cost that never fits":   {`"a": {"limit": 1}, "b": {"match": {"tool": "y"}, "limit": 1, "cost": 0}, "c": {"match": {"tool": "y"}, "limit": 0}`, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, `"buckets": {`+row.buckets+"}")
			f.reserve("a", "x")
			d := f.requireCode(f.price("a", "y"), OverLimit)
			atOnce := d.RetryAfter(f.now)
			f.advance(5 * time.Second)
			if later := d.RetryAfter(f.now); atOnce != row.expected || later != row.after5s {
				t.Errorf("got %v and %v, expected %v and %v", atOnce, later, row.expected, row.after5s)
			}
		})
	}
}

func TestReserve_ShadowBucketIsUnenforced(t *testing.T) {
	f := newFixture(t, `"buckets": {"enforced": {"limit": 3}, "trial": {"limit": 1, "shadow": true}, "wide": {"limit": 9, "shadow": true}}`)
	f.reserve("a", "x")
	d := f.requireCode(f.price("a", "x"), OK)
	if len(d.Unenforced) != 1 || d.Unenforced[0].Code != OverLimit || d.Unenforced[0].Charge.Bucket.Name != "trial" {
		t.Errorf("got %+v", d.Unenforced)
	}
	f.requireRemaining("enforced", 1)
	f.requireRemaining("wide", 7)
	if count := f.host.Metrics["mcplimit_bucket_calls_total;policy=default;bucket=trial;outcome=would_refuse"]; count != 1 {
		t.Errorf("counted %d calls over the limit: %v", count, f.host.Metrics)
	}
	// A call that an enforced bucket rejects spends nothing in shadow either.
	f.requireCode(f.price("a", "x", "x"), OverLimit)
	f.requireRemaining("wide", 7)
}

func TestReserve_StoreFailureFollowsOnFailure(t *testing.T) {
	for mode, expected := range map[string]Code{"closed": Error, "local": Error, "open": OK} {
		t.Run(mode, func(t *testing.T) {
			f := newFixture(t, `"on_failure": "`+mode+`", "buckets": {"b": {"limit": 5}}`)
			f.host.StoreFails = true
			d := f.requireCode(f.price("a", "x"), expected)
			if expected == OK {
				d = d.Unenforced[0]
			}
			if d.Cause != telemetry.StoreFailure || d.Charge.State != ChargeDropped {
				t.Errorf("got %+v", d)
			}
			f.host.StoreFails = false
			f.requireRemaining("b", 5)
		})
	}
}

func TestReserve_FailsUntilEpochLoads(t *testing.T) {
	host := enginetest.NewHost()
	host.StoreFails = true
	f := newFixtureOn(t, host, `"buckets": {"b": {"limit": 5}}`)
	host.StoreFails = false
	f.requireCode(f.price("a", "x"), Error)
	f.LoadEpoch()
	f.reserve("a", "x")
}

func TestCancel_KeepsEarlierCharges(t *testing.T) {
	f := newFixture(t, `"buckets": {"attempts": {"per": "ip", "limit": 5, "before_auth": true}, "calls": {"limit": 5}}`)
	r := f.reserve("a")
	r.AddCall(enginetest.NewCall(f.policy, "a", "192.0.2.1"), newToolCalls("x"))
	r.Cancel(f.now)
	f.requireCode(r, OK)
	f.requireRemaining("attempts", 4)
	f.requireRemaining("calls", 5)
}

func TestCredentialStatus_ExemptsAcceptedCredential(t *testing.T) {
	f := newFixture(t, `"buckets": {"attempts": {"per": "ip", "limit": 2, "before_auth": true, "count": "credentials", "window": "1d"}}`)
	accept := func(r *Reservation) { r.Adjust(Result{Credential: CredentialAccepted}, f.now) }
	accept(f.reserve("real"))
	f.reserve("guess-1")
	f.requireCode(f.price("guess-2"), OverLimit)
	r := f.reserve("real")
	if len(r.Charges()) != 0 || r.Credential.IsNew() {
		t.Fatalf("an accepted credential has the charges %v", r.Charges())
	}

	r.Adjust(Result{Credential: CredentialRejected}, f.now)
	accept(f.reserve("real"))
	if !f.price("real").Credential.IsNew() {
		t.Error("a success right after a rejection made the credential accepted")
	}
	f.advance(time.Minute)
	accept(f.price("real"))
	f.advance(time.Hour - time.Second)
	if f.price("real").Credential.IsNew() {
		t.Error("the credential is new within an hour of its acceptance")
	}
	if f.advance(time.Second); !f.price("real").Credential.IsNew() {
		t.Error("the credential is still accepted after an hour")
	}
}
