package moduletest

import (
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// Either stage could refund these charges. A second refund would erase another caller's count.
func TestHandoff_RefundsOnce(t *testing.T) {
	call := newToolCall("a")
	for name, row := range map[string]struct {
		request
		status, expectedRemaining int
	}{
		"verified and unserved":       {call.withUser("u"), 503, 2},
		"verified and served":         {call.withUser("u"), 200, 2},
		"unverified and unserved":     {call, 503, 2},
		"unverified and served":       {call, 200, 1},
		"rejected by the auth filter": {call.withAuthDenied(), 200, 2},
	} {
		t.Run(name, func(t *testing.T) {
			forEachAlgorithm(t, func(t *testing.T, algorithm string) {
				g := startGateway(t, buildPolicy(
					"b: {per: ip, limit: 3, before_auth: true, refund_verified: true, refund: unserved, algorithm: "+algorithm+"}",
				)+"identities: {caller: [{claims: sub}]}", useTwoStages)
				g.requireAdmitted(1, call)
				r := row.request
				if r.Auth.DenyStatus != 0 {
					r = newRequest("GET", "/mcp").withAuthDenied() // a 401 before a body's end is never refunded
				}
				x := g.sendRequest(r).finishWith(emulator.Response{Status: row.status})
				x.requireFields(fields{"x-ratelimit-remaining": row.expectedRemaining})
				g.requireRemaining(row.expectedRemaining, call, "b")
			})
		})
	}
}

func TestPanic_DuringCalloutAffectsNoOtherRequest(t *testing.T) {
	service := newFakeRLS()
	service.responseLatency = 100 * time.Millisecond
	g := service.startGateway(t, buildPolicy("b: {per: caller, limit: 5, window: 1h, scope: global}"), withWorkers(1))
	inFlight := g.sendRequest(newToolCall("a").withKey("in-flight"))
	g.advanceClock(10 * time.Millisecond)

	// The next increment is that of the callouts' metric, in the plugin's own callback.
	unsent := g.sendRequest(newToolCall("a").withKey("unsent"))
	reached := g.failOnce("proxy_increment_metric", 0)
	g.advanceClock(10 * time.Millisecond)
	reached()
	g.requireOnePanic()
	unsent.finish().requireFields(fields{"status": 503, "log.cause": "service"})
	inFlight.finish()
	g.advanceClock(time.Second)

	// These two reuse the pooled streams of the first two.
	first, second := g.sendRequest(newToolCall("a").withKey("first")), g.sendRequest(newToolCall("a").withKey("second"))
	for _, x := range []*exchange{first.finish(), second.finish(), inFlight} {
		x.requireFields(fields{"reached_upstream": true, "log.verdict": "admitted"})
	}
}

// Envoy would forward trailers twice if held headers were released during a first chunk that trailers may follow.
func TestPanic_FailingOpenStillDelaysHeldHeaders(t *testing.T) {
	for _, function := range []string{"proxy_increment_metric", "proxy_get_buffer_bytes"} {
		t.Run(function, func(t *testing.T) {
			g := startGateway(t, "on_failure: open", holdHeaders)
			for name, next := range map[string]func(*exchange){
				"trailers":  (*exchange).Trailers,
				"next tick": func(*exchange) { g.advanceClock(200 * time.Millisecond) },
			} {
				x := g.sendHeaders(newToolCall("a"))
				reached := g.failOnce(function, 0)
				x.Data(x.request.body, false)
				if !reached() || x.Upstream.Headers != nil {
					t.Fatalf("%s: expected a failure that still holds the headers: %v", name, x)
				}
				if next(x); string(x.Upstream.Body) != x.request.body {
					t.Errorf("%s: the upstream received %q", name, x.Upstream.Body)
				}
				x.requireFields(fields{"log.cause": "internal"}).Close()
			}
		})
	}
}

// panicAtNextWrite makes the next write a CAS conflict, whose metric then cannot be incremented.
func (g *gateway) panicAtNextWrite() {
	g.Store.Inject = func(write bool, _ string) emulator.Fault {
		if !write {
			return emulator.NoFault
		}
		g.Store.Inject = nil
		g.failOnce("proxy_increment_metric", 0)
		return emulator.Conflict
	}
}

func (g *gateway) requireOnePanic() {
	g.t.Helper()
	if len(g.getLogLines("error")) != 1 {
		g.t.Fatalf("expected one recovered panic, got %v", g.Logs)
	}
}

// openIdleStreams makes every further incomplete body on a gateway's one worker take a permit of max_unfinished.
func (g *gateway) openIdleStreams() {
	for range 16 {
		g.sendHeaders(newToolCall("idle"))
	}
}

func TestPanic_WhileClosingLetsPermitsExpire(t *testing.T) {
	g := startGateway(t, buildPolicy("a: {limit: 1, algorithm: in_flight}, b: {limit: 1, algorithm: in_flight}"), withWorkers(1))
	x := g.sendRequest(newToolCall("a"))
	g.panicAtNextWrite()
	x.Close()
	g.requireOnePanic()
	g.advanceClock(61 * time.Second)
	g.requireAdmitted(1, newToolCall("a"))
}

func TestPanic_WhileReplyingStillReplies(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 2}")+"max_body: 1KiB", withWorkers(1))
	g.openIdleStreams()
	x := g.sendHeaders(newToolCall("a").withHeader("content-length", "5000"))
	g.panicAtNextWrite()
	x.Data(`{"id":1,`, false)
	g.requireOnePanic()
	x.requireFields(fields{"status": 503})
}

func TestInFlight_DisconnectAfterEarlyResponseKeepsPermit(t *testing.T) {
	g := startGateway(t, buildPolicy("running: {limit: 1, algorithm: in_flight}"), withWorkers(1))
	g.openIdleStreams()
	x := g.sendHeaders(newToolCall("a"))
	x.Respond(emulator.Response{Status: 200, Headers: emulator.Headers{{"content-type", "text/event-stream"}}})
	x.sendBody().requireFields(fields{"reached_upstream": true}).Close()
	g.requireRejected(newToolCall("a"), "running")
}
