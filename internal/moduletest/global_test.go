package moduletest

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

func buildGlobalPolicy(limit int, window string) string {
	return buildPolicy(fmt.Sprintf("b: {per: caller, limit: %d, window: %s, scope: global, cost: {big: 7}}", limit, window))
}

func TestGlobalBucket_SharedUnderAnyLoadDistribution(t *testing.T) {
	for _, limit := range []int{1, 200, 5000} {
		s := newFakeRLS()
		gateways := s.startGateways(t, buildGlobalPolicy(limit, "24h"))
		for name, selectGateway := range map[string]func(i int) int{
			"even":              func(i int) int { return i % 3 },
			"two go idle":       func(i int) int { return min(2, i*3/limit) },
			"one, then another": func(i int) int { return min(1, i*2/limit) },
		} {
			admitted, before := 0, len(s.requests)
			for i := range limit + limit/4 + 10 {
				admitted += gateways[selectGateway(i)].countAdmitted(1, newToolCall("a").withKey(name))
			}
			if admitted > limit || admitted < limit*95/100 || limit <= 200 && admitted != limit {
				t.Errorf("%s: admitted %d of a limit of %d", name, admitted, limit)
			}
			if callouts := len(s.requests) - before; limit == 5000 && callouts > limit/5 {
				t.Errorf("%s: %d callouts for a limit of %d", name, callouts, limit)
			}
		}
	}
}

func TestGlobalBucket_ConcurrentCallsGetExactLimit(t *testing.T) {
	gateways := newFakeRLS().startGateways(t, buildGlobalPolicy(100, "1h"))
	var all []*exchange
	for i := range 300 {
		all = append(all, gateways[i%3].sendRequest(newToolCall("a")))
	}
	admitted := 0
	for _, x := range all {
		if x.finish().reachedUpstream() {
			admitted++
		} else {
			x.requireFields(fields{"log.verdict": "refused"})
		}
	}
	if admitted != 100 {
		t.Errorf("admitted %d of a limit of 100", admitted)
	}
}

func TestGlobalBucket_CostsAndTiersNeverOvershoot(t *testing.T) {
	gateways := newFakeRLS().startGateways(t, buildGlobalPolicy(300, "24h")+"tiers: [{match: {ip: 10.0.0.0/8}, limits: {b: 1000}}]")
	random, spent := rand.New(rand.NewPCG(5, 6)), 0
	for range 600 {
		tool, cost, ip, limit := "a", 1, "192.0.2.1", 300
		if random.IntN(2) == 0 {
			tool, cost = "big", 7
		}
		if random.IntN(4) > 0 {
			ip, limit = "10.0.0.1", 1000
		}
		if x := gateways[random.IntN(3)].roundTrip(newToolCall(tool).withKey("k").withAddress(ip)); x.reachedUpstream() {
			if spent += cost; spent > limit {
				t.Fatalf("spent %d of a limit of %d: %v", spent, limit, x)
			}
		}
	}
	if spent < 900 {
		t.Errorf("spent only %d of 1000", spent)
	}
}

func TestGlobalBucket_SurvivesRestartAndCachesRejection(t *testing.T) {
	s := newFakeRLS()
	old := s.startGateway(t, buildGlobalPolicy(5, "24h"), withSeed(1))
	old.requireAdmitted(3, newToolCall("a").withKey("k"))
	old.Close()
	s.clock.Advance(time.Hour)
	g := s.startGateway(t, buildGlobalPolicy(5, "24h"), withSeed(2))
	wait := g.requireRemaining(2, newToolCall("a").withKey("k"), "b").getInt("retry-after")
	callouts := len(s.requests)
	g.advanceClock(22 * time.Hour)
	if g.countAdmitted(50, newToolCall("a").withKey("k")) != 0 || len(s.requests) != callouts {
		t.Errorf("rejections made %d callouts", len(s.requests)-callouts)
	}
	g.checkMetrics(map[string]int{"service_calls_total": callouts - 3})
	g.advanceClock(time.Duration(wait)*time.Second - 22*time.Hour)
	g.requireRemaining(5, newToolCall("a").withKey("k"), "b")
}

func TestGlobalBucket_LocalRejectionSpendsNothing(t *testing.T) {
	s := newFakeRLS()
	g := s.startGateway(t, buildPolicy("b: {limit: 3, window: 1h, scope: global}, local: {per: caller, limit: 1}"))
	g.requireAdmitted(1, newToolCall("a").withKey("1"))
	for range 10 {
		g.requireRejected(newToolCall("a").withKey("1"), "local")
	}
	// Both pass the local check and lease a unit. One then fails the local bucket, and its unit stays for the next
	// call.
	first, second := g.sendRequest(newToolCall("a").withKey("2")), g.sendRequest(newToolCall("a").withKey("2"))
	if first.finish().reachedUpstream() == second.finish().reachedUpstream() {
		t.Fatalf("exactly one should run: %v %v", first, second)
	}
	g.requireAdmitted(1, newToolCall("a").withKey("3"))
	g.requireRejected(newToolCall("a").withKey("4"), "b")
}

// Calls are counted in the RLS's windows, so none of those may exceed the limit.
func TestGlobalBucket_ClockSkewNeverExceedsLimit(t *testing.T) {
	for _, row := range []struct {
		window string
		unit   time.Duration
		limit  int
		skew   time.Duration
	}{
		{"1m", time.Minute, 400, 0},
		{"1m", time.Minute, 400, 20300 * time.Millisecond},
		{"1m", time.Minute, 400, -20300 * time.Millisecond},
		{"1m", time.Minute, 400, -time.Hour - 900*time.Millisecond},
		{"1s", time.Second, 20, 400 * time.Millisecond},
		{"1s", time.Second, 20, -400 * time.Millisecond},
	} {
		s := newFakeRLS()
		s.clockSkew = row.skew
		gateways, admitted := s.startGateways(t, buildGlobalPolicy(row.limit, row.window)), map[time.Time]int{}
		window := func() time.Time { return s.clock.Now().Add(s.clockSkew - s.responseLatency).Truncate(row.unit) }
		s.clock.Advance(window().Add(row.unit * 3 / 2).Sub(s.clock.Now().Add(s.clockSkew))) // from mid-window, so that leases are left at its end
		for i := 0; len(admitted) < 5; i++ {
			admitted[window()] += 0
			if gateways[i%3].roundTrip(newToolCall("a")).reachedUpstream() {
				admitted[window()]++
			}
			s.clock.Advance(row.unit / time.Duration(row.limit) * 2 / 3)
		}
		full := 0
		for _, count := range admitted {
			if count > row.limit {
				t.Errorf("%+v: a window admitted %d", row, count)
			}
			if count >= row.limit*95/100 {
				full++
			}
		}
		if full < 3 {
			t.Errorf("%+v: whole windows were underused: %v", row, admitted)
		}
	}
}

func TestGlobalBucket_RetryAfterFollowsRLSClock(t *testing.T) {
	for _, skew := range []time.Duration{0, 20300 * time.Millisecond, -20300 * time.Millisecond} {
		s := newFakeRLS()
		s.clockSkew = skew
		g := s.startGateway(t, buildGlobalPolicy(3, "1m"))
		for _, delay := range []time.Duration{0, 700 * time.Millisecond, 11 * time.Second} {
			g.advanceClock(delay)
			wait := g.requireRemaining(3, newToolCall("a").withKey(delay.String()), "b").getInt("$.error.data.retryAfterMs")
			remaining := time.Minute - time.Duration(g.clock.Now().Add(skew).UnixNano())%time.Minute
			if stated := time.Duration(wait) * time.Millisecond; stated < remaining || stated > remaining+2*time.Second {
				t.Errorf("skew %v: Retry-After is %v when the window has %v left", skew, stated, remaining)
			}
			g.advanceClock(time.Duration(wait) * time.Millisecond)
			g.requireAdmitted(1, newToolCall("a").withKey(delay.String()))
		}
	}
}

func TestRLSFailure_FailsClosed(t *testing.T) {
	newHandler := func(status int, body string) func(*emulator.Callout) {
		return func(c *emulator.Callout) { c.Respond(time.Millisecond, status, body) }
	}
	s := newFakeRLS()
	g := s.startGateway(t, buildGlobalPolicy(3, "24h"))
	runSubtests(g, map[string]func(*emulator.Callout){
		"down":           newHandler(503, "no healthy upstream"),
		"reset":          (*emulator.Callout).Reset,
		"silent":         func(*emulator.Callout) {},
		"without Redis":  newHandler(400, "dial tcp: connection refused"),
		"unknown domain": newHandler(200, `{"overallCode":"OK","statuses":[{"code":"OK"}]}`),
		"another server": newHandler(200, `<html>`),
		"another limit":  newHandler(200, `{"overallCode":"OK","statuses":[{"code":"OK","currentLimit":{"requestsPerUnit":10,"unit":"DAY"},"limitRemaining":11,"durationUntilReset":"9s"}]}`),
		"another unit":   newHandler(200, `{"overallCode":"OK","statuses":[{"code":"OK","currentLimit":{"requestsPerUnit":10,"unit":"MINUTE"},"limitRemaining":9,"durationUntilReset":"9s"}]}`),
	}, func(handler func(*emulator.Callout)) {
		r, startedAt, callouts, failures := newToolCall("a").withKey(g.t.Name()), g.clock.Now(), len(s.requests), g.getMetric("failures_total;cause=service")
		s.handler = handler
		g.roundTrip(r).requireFields(unavailableFields)
		if elapsed := g.clock.Now().Sub(startedAt); elapsed > 510*time.Millisecond {
			g.t.Errorf("the reply took %v", elapsed)
		}
		for range 99 {
			g.roundTrip(r).requireFields(unavailableFields)
			g.advanceClock(10 * time.Millisecond)
		}
		// Each worker's backoff takes four failures to reach a second.
		if made, elapsed := len(s.requests)-callouts, g.clock.Now().Sub(startedAt); made > len(g.Workers)*(4+int(elapsed/time.Second)) {
			g.t.Errorf("100 calls in %v made %d callouts to a failed RLS", elapsed, made)
		}
		g.checkMetrics(map[string]int{"failures_total;cause=service": failures + 100})
		s.handler = nil
		g.advanceClock(1100 * time.Millisecond)
		g.requireRemaining(3, r, "b")
	})
}

func TestRLSFailure_OnFailureModes(t *testing.T) {
	for mode, expected := range map[string]int{"closed": 0, "local": 3, "open": 5} {
		s := newFakeRLS()
		s.handler = (*emulator.Callout).Reset
		g := s.startGateway(t, buildPolicy("b: {limit: 3, scope: global}, own: {limit: 5}")+"on_failure: "+mode)
		if got := g.countAdmitted(8, newToolCall("a")); got != expected {
			t.Errorf("on_failure: %s admitted %d, expected %d", mode, got, expected)
		}
	}
}

func TestRLSFailure_MissingCluster(t *testing.T) {
	g := startGateway(t, buildGlobalPolicy(3, "1h")+"secret: 0123456789abcdef\nglobal: {cluster: missing}")
	g.roundTrip(newToolCall("a")).requireFields(unavailableFields)
}

func TestGlobalBucket_ShadowRejectsNothing(t *testing.T) {
	s := newFakeRLS()
	g := s.startGateway(t, buildPolicy("b: {per: caller, limit: 2, window: 1h, scope: global, shadow: true}"))
	g.requireAdmitted(4, newToolCall("a")).requireFields(fields{"log.verdict": "would_refuse"})
	s.handler = (*emulator.Callout).Reset
	g.requireAdmitted(2, newToolCall("a").withKey("k"))
}

func TestGlobalBucket_FirstSecondOfWindow(t *testing.T) {
	s := newFakeRLS()
	gateways := s.startGateways(t, buildGlobalPolicy(5, "1m"))
	s.clock.Advance(58 * time.Second)
	admitted := 0
	for i := range 30 {
		admitted += gateways[i%3].countAdmitted(1, newToolCall("a"))
	}
	if admitted != 5 {
		t.Errorf("admitted %d of a limit of 5", admitted)
	}
}
