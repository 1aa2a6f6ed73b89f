package moduletest

import (
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// These calls wait for the rate limit service.

func TestPendingCall_BufferedThenForwardedUnchanged(t *testing.T) {
	for _, layout := range []option{useOneStage, useTwoStages} {
		for _, extra := range []string{"", "hold_headers: true"} {
			s := newFakeRLS()
			s.responseLatency = 20 * time.Millisecond
			g := s.startGateway(t, buildPolicy("tries: {per: caller, limit: 9, window: 24h, before_auth: true, scope: global}, b: {per: caller, limit: 1, window: 24h, scope: global}")+extra,
				layout, stopHeaders)
			requests := append(newToolCall("a").listFramings(), newPost(newToolCall("a").body+"\n \n").withChunkSize(len(newToolCall("a").body)), newLargeToolCall("a", 1<<20).withChunkSize(48<<10), newRequest("GET", "/mcp"), newToolCall("a").withPath("/api/a"))
			for i, r := range requests {
				r = r.withKey(formatName(i))
				first, second := g.sendRequest(r), g.sendRequest(r)
				for g.advanceClock(time.Millisecond); first.isPending() && second.isPending(); g.advanceClock(time.Millisecond) {
					if first.reachedUpstream() || second.reachedUpstream() || g.clock.Now().After(startTime.Add(time.Minute)) {
						t.Fatalf("a call reached the upstream before its decision, or hangs: %v", first)
					}
				}
				if first.finish().reachedUpstream() == second.finish().reachedUpstream() {
					t.Fatalf("exactly one should run: %v %v", first, second)
				}
			}
		}
	}
}

func TestPendingCall_TrailingTextNeverReachesUpstream(t *testing.T) {
	g := newFakeRLS().startGateway(t, buildGlobalPolicy(5, "1h"))
	x := g.sendRequest(newPost(newToolCall("a").body + newToolCall("b").body).withChunkSize(len(newToolCall("a").body)))
	if g.advanceClock(time.Second); len(x.Upstream.Body) > len(newToolCall("a").body) || x.isPending() {
		t.Errorf("the server got %q: %v", x.Upstream.Body, x)
	}
}

func TestPendingCall_DisconnectLeaksNothing(t *testing.T) {
	s := newFakeRLS()
	g := s.startGateway(t, buildPolicy("b: {limit: 4, window: 1h, scope: global}, running: {limit: 3, algorithm: in_flight}"), withWorkers(1))
	for _, delay := range []time.Duration{0, s.requestLatency} { // before and after its callout is sent
		disconnected, connected := g.sendRequest(newToolCall("a")), g.sendRequest(newToolCall("a"))
		if delay > 0 {
			g.advanceClock(delay)
		}
		disconnected.Close()
		connected.finish().requireFields(fields{"reached_upstream": true})
	}
	g.requireRemaining(2, newToolCall("a"), "b")
}

func TestPendingCall_SurvivesReloadAndUpgrade(t *testing.T) {
	g := newFakeRLS().startGateway(t, buildGlobalPolicy(9, "1h"))
	before := g.sendRequest(newToolCall("a"))
	g.reloadPolicy(buildGlobalPolicy(9, "1h") + "secret: 0123456789abcdef\nglobal: {cluster: ratelimit}\nbase: 1")
	between := g.sendRequest(newToolCall("a"))
	g.upgradeModule()
	for _, x := range []*exchange{g.sendRequest(newToolCall("a")), before, between} {
		x.finish().requireFields(fields{"reached_upstream": true})
	}
	g.requireRemaining(6, newToolCall("a"), "b")
}

// The next stream would reuse the disconnected stream's request object, if that were back in the pool.
func TestPendingCall_LateRLSResponseAffectsNoOtherCall(t *testing.T) {
	s := newFakeRLS()
	g := s.startGateway(t, buildGlobalPolicy(1, "1h"), withWorkers(1))
	g.requireRemaining(1, newToolCall("a").withKey("spent"), "b")
	disconnected := g.sendRequest(newToolCall("a").withKey("disconnected"))
	g.advanceClock(s.requestLatency)
	disconnected.Close()
	next := g.sendHeaders(newToolCall("a").withKey("spent"))
	if g.advanceClock(time.Second); next.Response != nil {
		t.Errorf("a call got a response before its body was sent: %v", next)
	}
	next.sendBody().finish().requireFields(fields{"log.verdict": "refused"})
	g.requireRemaining(1, newToolCall("a").withKey("disconnected"), "b")
}

func TestPendingCall_RejectedBatchSpendsNothing(t *testing.T) {
	s := newFakeRLS()
	gateways := s.startGateways(t, buildPolicy("b: {per: tool, limit: 1, window: 1h, scope: global}"))
	gateways[0].requireAdmitted(1, newToolCall(formatName(99)))
	var calls []request
	for i := range 100 {
		calls = append(calls, newToolCall(formatName(i)))
	}
	gateways[1].requireRejected(newBatch(calls...), "b")
	gateways[1].checkMetrics(map[string]int{"service_calls_total": 2})
	gateways[1].requireRemaining(1, newBatch(calls[:99]...), "b")
}

func TestPendingCall_RejectionAfterUpstreamResponse(t *testing.T) {
	gateways := newFakeRLS().startGateways(t, buildGlobalPolicy(1, "1h"))
	gateways[0].requireAdmitted(1, newToolCall("a"))
	x := gateways[1].sendRequest(newToolCall("a"))
	x.Respond(emulator.Response{Status: 200})
	if gateways[1].advanceClock(time.Second); !x.Reset || x.reachedUpstream() {
		t.Errorf("reset = %t, reachedUpstream = %t: %v", x.Reset, x.reachedUpstream(), x)
	}
}

func TestPendingCall_ForwardedWholeInShadow(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		s := newFakeRLS()
		g := s.startGateway(t, buildPolicy("tries: {limit: 3, before_auth: true, scope: global}, b: {limit: 2, scope: global}")+"shadow: true", layout)
		g.requireAdmitted(1, newPost(newToolCall("a").body+"x").withChunkSize(len(newToolCall("a").body)))
		g.requireAdmitted(4, newToolCall("a").withChunkSize(7)).requireFields(fields{"log.verdict": "would_refuse"})
		s.handler = (*emulator.Callout).Reset
		g.advanceClock(time.Minute)
		g.requireAdmitted(2, newToolCall("a").withChunkSize(7)).requireFields(fields{"log.verdict": "failed", "log.cause": "service"})
	})
}

// Envoy nests the calls that follow from one callback, and its stack overflows after some hundreds.
func TestPendingCall_ThousandsResumeAtOnce(t *testing.T) {
	g := newFakeRLS().startGateway(t, buildGlobalPolicy(1000, "1h")+"max_unfinished: 9999\nhold_headers: true", withWorkers(1), stopHeaders)
	var pending, stalled []*exchange
	for i := range 2000 {
		pending = append(pending, g.sendRequest(newToolCall("a")))
		stalled = append(stalled, g.sendHeaders(newToolCall("a").withKey(formatName(i))))
	}
	g.advanceClock(time.Second)
	admittedCount := 0
	for _, x := range pending {
		if x.isPending() {
			t.Fatalf("a call is still pending: %v", x)
		}
		if x.finish().reachedUpstream() {
			admittedCount++
		}
	}
	if admittedCount != 1000 {
		t.Errorf("admitted %d of a limit of 1000", admittedCount)
	}
	g.advanceClock(40 * time.Second)
	for _, x := range stalled {
		x.requireFields(fields{"status": 408})
	}
}
