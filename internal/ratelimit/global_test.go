package ratelimit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/enginetest"
	. "github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/rls"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

const globalBuckets = `"buckets": {"global": {"per": "caller", "limit": 2, "scope": "global"}, "local": {"limit": 9}}`

func TestReserve_GlobalBucketIsPendingUntilCounted(t *testing.T) {
	for count, expected := range map[int]struct {
		Code
		localRemaining uint32
	}{2: {OK, 8}, 3: {OverLimit, 9}} {
		f := newFixture(t, globalBuckets)
		r := f.price("a", "x")
		f.requireCode(r, Pending)
		callout := f.flushCallout()
		f.requireCode(r, Pending)
		f.requireRemaining("local", 9)
		f.deliver(callout, count)
		if f.readyCount != 1 {
			t.Fatalf("onReady was called %d times", f.readyCount)
		}
		f.requireCode(r, expected.Code)
		f.requireRemaining("local", expected.localRemaining)
		f.requireCode(f.price("a", "x"), OverLimit) // from the stored count, with no callout
	}
}

func TestReserve_FetchesNarrowestCounterFirst(t *testing.T) {
	f := newFixture(t, `"buckets": {"user": {"per": "caller", "limit": 2, "scope": "global"}, "all": {"limit": 99, "window": "1h", "scope": "global"}}`)
	r := f.price("a", "x")
	f.requireCode(r, Pending)
	callout := f.flushCallout()
	if body := string(callout.Body()); strings.Contains(body, "hour") {
		t.Fatalf("the shared counter is fetched before the caller's fits: %s", body)
	}
	f.deliver(callout, 3)
	f.requireCode(r, OverLimit)
}

func TestReserve_RLSFailureFollowsOnFailure(t *testing.T) {
	for mode, expected := range map[string][3]Code{"closed": {Error, Error, Error}, "open": {OK, OK, OK}, "local": {OK, OK, OverLimit}} {
		t.Run(mode, func(t *testing.T) {
			f := newFixture(t, `"on_failure": "`+mode+`", `+globalBuckets)
			r := f.price("a", "x")
			f.requireCode(r, Pending)
			f.RLS.Deliver(f.flushCallout(), rls.NoResponse, nil, f.now)
			d := f.requireCode(r, expected[0])
			if d.Code == OK {
				d = d.Unenforced[0]
			}
			if d.Cause != telemetry.RLSFailure {
				t.Errorf("got %+v", d)
			}
			f.requireCode(f.price("a", "x"), expected[1])
			f.requireCode(f.price("a", "x"), expected[2])
		})
	}
}

func TestReserve_BackoffDuringAttemptDoesNotExemptCall(t *testing.T) {
	f := newFixture(t, `"on_failure": "open", "buckets": {"attempts": {"per": "ip", "limit": 9, "scope": "global", "before_auth": true},
		"calls": {"limit": 2, "scope": "global"}}`)
	f.requireCode(f.price("other"), Pending)
	f.RLS.Deliver(f.flushCallout(), rls.NoResponse, nil, f.now)
	r := f.reserve("a")
	f.advance(time.Second)
	r.AddCall(enginetest.NewCall(f.policy, "a", "192.0.2.1"), newToolCalls("x"))
	f.requireCode(r, Pending)
}

func TestCancel_LeavesFetchedUnitsToLaterCalls(t *testing.T) {
	for name, cancelsFirst := range map[string]bool{"before the response": true, "after the response": false} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, globalBuckets)
			r := f.price("a", "x")
			f.requireCode(r, Pending)
			callout := f.flushCallout()
			if cancelsFirst {
				r.Cancel(f.now)
			}
			f.deliver(callout, 1)
			r.Cancel(f.now)
			f.reserve("a", "x")
			f.requireCode(f.price("a", "x"), Pending)
		})
	}
}

func TestReset_DetachesCalloutInFlight(t *testing.T) {
	f := newFixture(t, globalBuckets)
	r := f.price("a", "x")
	f.requireCode(r, Pending)
	stale := f.flushCallout()
	r.Reset()
	r.AddCall(enginetest.NewCall(f.policy, "b", "192.0.2.1"), newToolCalls("x"))
	f.requireCode(r, Pending)
	current := f.flushCallout()
	f.deliver(stale, 1)
	if f.requireCode(r, Pending); f.readyCount != 0 {
		t.Error("an earlier call's response woke the reservation")
	}
	f.deliver(current, 3)
	f.requireCode(r, OverLimit)
}

func TestReadUsage_SpendsNothing(t *testing.T) {
	f := newFixture(t, `"buckets": {"global": {"per": "caller", "limit": 9, "scope": "global"}, "shared": {"limit": 9}}`)
	query := f.NewUsageQuery(enginetest.NewCall(f.policy, "a", "192.0.2.1"), func() { f.readyCount++ }, f.now)
	callout := f.flushCallout()
	if code := f.ReadUsage(query, f.now).Code; code != Pending || !strings.Contains(string(callout.Body()), `"hitsAddend":0}`) {
		t.Fatalf("got the code %d and the callout %s", code, callout.Body())
	}
	f.deliver(callout, 4)
	if code := f.ReadUsage(query, f.now).Code; code != OK || f.readyCount != 1 || len(query.Counters) != 1 || query.Counters[0].Remaining != 5 {
		t.Errorf("got the code %d and %+v", code, query.Counters)
	}
}
