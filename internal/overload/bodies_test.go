package overload

import (
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/enginetest"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

func TestIncompleteBodyCap_BoundsEachCaller(t *testing.T) {
	p := enginetest.LoadPolicy(t, `"max_unfinished": 2, "buckets": {"running": {"per": "caller", "limit": 9, "algorithm": "in_flight", "before_auth": true}}`)
	host := enginetest.NewHost()
	limiter := ratelimit.New(p, ratelimit.Config{Store: host, Metrics: telemetry.NewMetrics(p, host, nil)})
	bodyCap := NewIncompleteBodyCap(p, limiter)
	open := func(key string, openCount int, expected ratelimit.Code) *ratelimit.Reservation {
		t.Helper()
		r, call := new(ratelimit.Reservation), enginetest.NewCall(p, key, "192.0.2.1")
		r.Init(limiter, nil)
		bodyCap.AddPermit(r, call, openCount)
		r.AddAttempt(call)
		if code := limiter.Reserve(r, startTime).Code; code != expected {
			t.Fatalf("%s got the code %d, expected %d", key, code, expected)
		}
		return r
	}
	first := open("a", freeIncompleteBodies, ratelimit.OK)
	open("a", freeIncompleteBodies, ratelimit.OK)
	open("a", freeIncompleteBodies, ratelimit.OverLimit)
	open("a", freeIncompleteBodies-1, ratelimit.OK)
	open("b", freeIncompleteBodies, ratelimit.OK)
	bodyCap.ReleasePermit(first, startTime)
	open("a", freeIncompleteBodies, ratelimit.OK)
	if !first.HoldsPermits() {
		t.Error("the permit of another bucket was released too")
	}
}

func TestBodyDeadline_ExpiresBelowMinUploadRate(t *testing.T) {
	for name, row := range map[string]struct {
		isForwarded                                  bool
		initialBytes, bytesPerSecond, expectedSecond int
	}{
		"stalled":                               {false, 0, 0, 30},
		"stalled after a burst":                 {false, 10 << 20, 0, 30},
		"at half the rate":                      {false, 0, minUploadRate / 2, 60},
		"above the rate":                        {false, 0, minUploadRate + 1, 1000},
		"forwarded, too small for backpressure": {true, minBackpressureBytes - 1, 0, 30},
		"forwarded, stalled after 100 KiB":      {true, 100 << 10, 0, 80},
		"forwarded, stalled after a burst":      {true, 10 << 20, 0, 300},
		"forwarded, at half the rate":           {true, 0, minUploadRate / 2, 60},
	} {
		var deadline BodyDeadline
		second := 0
		for ; second < 1000; second++ {
			receivedBytes, forwardedBytes := row.initialBytes+second*row.bytesPerSecond, 0
			if row.isForwarded {
				forwardedBytes = receivedBytes
			}
			if deadline.IsExpired(receivedBytes, forwardedBytes, 30*time.Second, enginetest.At(time.Duration(second)*time.Second)) {
				break
			}
		}
		if second != row.expectedSecond {
			t.Errorf("%s: expired after %d s, expected %d s", name, second, row.expectedSecond)
		}
	}
}
