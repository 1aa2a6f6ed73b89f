package moduletest

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// The module reuses its request objects and buffers, and recovers from panics. These tests look for state that leaks
// from one request to another.

// formatOutcome returns all that a client and an operator see of an exchange, except its timestamp.
func (x *exchange) formatOutcome() string {
	line := strings.Replace(x.FilterState["wasm.mcplimit"], " at="+x.getLogField("at"), " at=TIME", 1)
	return fmt.Sprint(x.reachedUpstream(), *x.Response, line)
}

func TestIsolation_NoStateCarriesOver(t *testing.T) {
	const policy = `
cors: {origins: [https://app.example.com]}
endpoints: {mcp: {paths: [/mcp, "/{site}/mcp"]}, api: {paths: [/api/**], protocol: http}}
identities: {plan: [{claims: [plan]}]}
buckets:
  b: {match: [{tool: drop}, {prompt: drop}, {site: closed}, {endpoint: api, verb: DELETE}], limit: 0}
  trial: {match: {tool: trial}, limit: 0, shadow: true}
  running: {per: caller, limit: 1000, algorithm: in_flight}
  attempts: {enabled: false}
tiers: [{name: banned, match: [{plan: banned}, {ip: 10.0.0.0/8}], base: 0}, {name: all, match: {has: caller}, base: unlimited}]`
	drop := newToolCall("drop")
	requests := []request{
		newToolCall("a"), newToolCall("trial").withKey("1").withExtraHeader("x-api-key", "2"), newRPC("ping").withUser("ann"), newRepeatedBatch(40, newToolCall("b")), newLargeToolCall("c", 20<<10),
		drop, drop.withID(`"x"`).withHeader("origin", "https://app.example.com"), drop.withHeader("mcp-protocol-version", "2026-07-28"), newBatch(newRPC("ping"), drop),
		newRPCWithParams("prompts/get", `{"name":"drop"}`), newToolCall("a").withPath("/closed/mcp"), newToolCall("a").withClaims(`{"plan":"banned"}`), newToolCall("a").withAddress("10.0.0.1"),
		newRequest("GET", "/mcp"), newRequest("GET", "/api/a"), newRequest("GET", "/api/a?_method=DELETE"), newToolCall("a").withPath("/other"),
		newPost(messagePrefix + `"method":"tools/ca`), newPost("\xef\xbb"), newPost(""), newToolCall("a").withHeader("content-encoding", "gzip"), newToolCall("a").withHeader("content-length", "99999999"),
	}
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g, expected := startGateway(t, policy, layout, withWorkers(1)), map[int]string{}
		for i, r := range requests {
			g.upgradeModule() // a new VM has served no request
			expected[i] = g.roundTrip(r).formatOutcome()
		}
		random := rand.New(rand.NewPCG(9, 10))
		for range 1500 {
			i, other := random.IntN(len(requests)), requests[random.IntN(len(requests))]
			abandoned := g.sendHeaders(other)
			if other.body != "" {
				abandoned.Data(other.body[:random.IntN(len(other.body))], false)
			}
			abandoned.Close()
			g.advanceClock(2 * time.Minute) // so that its reset penalty expires
			x := g.sendHeaders(requests[i])
			g.roundTrip(other) // between its headers and its body
			if got := x.sendBody().finish().formatOutcome(); got != expected[i] {
				t.Fatalf("after %v\ngot      %s\nexpected %s", other, got, expected[i])
			}
		}
	})
}

// The results of host calls go into a fixed arena, or onto the heap when that is full.
func TestArena_OversizedValuesAreReadWhole(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: [caller, tool], limit: 60, algorithm: sliding}")+"max_callers: 200", withWorkers(1))
	var calls []request
	for i := range 100 {
		calls = append(calls, newToolCall(formatName(i)))
	}
	r := newBatch(calls...).withKey("k").withExtraHeader("cookie", strings.Repeat("c", 300<<10))
	for i := range 60 {
		g.requireAdmitted(1, r).requireFields(fields{"x-ratelimit-remaining": 59 - i})
		g.advanceClock(990 * time.Millisecond)
	}
	g.requireRejected(newToolCall(formatName(99)).withKey("k"), "b")
}

// failOnce makes call number n of a host function fail, counting from 0. The returned function ends the injection, and
// reports whether that call was made.
func (g *gateway) failOnce(function string, n int) (reached func() bool) {
	g.ShouldFail = func(called string) bool {
		if called != function {
			return false
		}
		n--
		return n == -1
	}
	return func() bool {
		g.ShouldFail = nil
		return n < 0
	}
}

// The SDK panics when a metric cannot be incremented, which puts a panic at each stage of a call.
func TestPanic_NoHangOrPermitLeak(t *testing.T) {
	g := newFakeRLS().startGateway(t, buildPolicy(`
tries: {per: caller, limit: 9, before_auth: true}, calls: {match: {tool: a}, per: caller, limit: 1, window: 1h, scope: global},
running: {limit: 2, algorithm: in_flight}`), withWorkers(1))
	for _, function := range []string{"proxy_increment_metric", "proxy_enqueue_shared_queue", "proxy_http_call", "proxy_get_buffer_bytes"} {
		for n := 0; ; n++ {
			r := newToolCall("a").withKey(fmt.Sprint(function, n))
			reached := g.failOnce(function, n)
			first, second := g.sendRequest(r), g.sendRequest(r)
			g.advanceClock(5 * time.Second)
			if first.isPending() || second.isPending() || first.reachedUpstream() && second.reachedUpstream() {
				t.Errorf("%s %d failed, and a call hangs or both ran: %v %v", function, n, first, second)
			}
			first.finish()
			second.finish()
			done := !reached()
			if x := g.roundTrip(newRepeatedBatch(2, newRPC("ping"))); !x.reachedUpstream() {
				t.Errorf("%s %d failed, and a permit leaked: %v", function, n, x)
			}
			if g.advanceClock(2 * time.Minute); done {
				if n == 0 {
					t.Errorf("%s was never called", function)
				}
				break
			}
		}
	}
	if len(g.getLogLines("error")) == 0 || g.getMetric("failures_total;cause=internal") == 0 {
		t.Error("no panic was logged or counted")
	}
}

func TestHostReadFailure_FollowsOnFailure(t *testing.T) {
	closed, open := startGateway(t, ""), startGateway(t, "on_failure: open")
	for _, function := range []string{"proxy_get_header_map_pairs", "proxy_get_buffer_bytes"} {
		closed.failOnce(function, 0)
		closed.roundTrip(newToolCall("a")).requireFields(fields{"reached_upstream": false, "status": 503})
		open.failOnce(function, 0)
		open.requireAdmitted(1, newToolCall("a"))
	}
	open.checkMetrics(map[string]int{"failures_total;cause=internal": 2})
}

func TestInFlight_BeforeAuthPermitIsReleased(t *testing.T) {
	g := startGateway(t, buildPolicy("open: {per: ip, limit: 1, algorithm: in_flight, before_auth: true}, b: {match: {tool: drop}, limit: 0}"), useTwoStages)
	for _, r := range []request{newToolCall("a"), newToolCall("a").withUser("ann"), newToolCall("a").withAuthDenied(), newToolCall("drop"), newPost("{")} {
		x := g.sendHeaders(r)
		g.requireRejected(newToolCall("a"), "open")
		x.sendBody().finishWith(emulator.Response{Status: 200})
		g.requireAdmitted(1, newToolCall("a"))
	}
}
