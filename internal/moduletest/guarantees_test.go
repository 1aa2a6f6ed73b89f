package moduletest

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// Two more guarantees have files of their own: no bypass in variants_test.go and badinput_test.go, and bounded memory
// in floods_test.go and memory_test.go.

func TestRace_AdmitsExactlyTheLimit(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy("b: {per: caller, limit: 20, window: 1s, algorithm: "+algorithm+"}"), withWorkers(4))
		for round := range 40 { // each round also races to create a key, or to renew a window
			if admittedCount := g.raceWorkers(round, 10, newToolCall("a").withKey(fmt.Sprint(round%20))); admittedCount != 20 {
				t.Fatalf("round %d: admitted %d of 40, expected 20", round, admittedCount)
			}
			g.advanceClock(100 * time.Millisecond)
		}
		if g.getMetric("cas_retries_total") == 0 {
			t.Error("no write had a CAS conflict, so the test proves nothing")
		}
	})
}

func TestRace_TwoBucketsLoseNoCount(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy(strings.ReplaceAll(`
own: {match: {method: tools/call}, per: caller, limit: 6, algorithm: A},
all: {limit: 10, algorithm: A}`, "A", algorithm)), withWorkers(4))
		for round := range 60 {
			admittedCount := g.raceWorkers(round, 4, newToolCall("a").withKey("1"), newToolCall("a").withKey("2"))
			if remaining := g.countAdmitted(11, newRPC("ping")); admittedCount+remaining != 10 {
				t.Fatalf("round %d: %d calls were admitted and %d units were left of 10", round, admittedCount, remaining)
			}
			g.advanceClock(2 * time.Minute)
		}
	})
}

func TestRace_StalledWorkerDoesNotRewindWindow(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy("b: {limit: 5, window: 2s, algorithm: "+algorithm+"}"))
		g.requireAdmitted(4, newToolCall("a"))
		g.Store.Inject = func(bool, string) emulator.Fault { // the stalled worker has read the clock by now
			g.Store.Inject = nil
			g.advanceClock(3 * time.Second)
			for range 5 {
				g.sendHeadersTo(g.Workers[1], newToolCall("a")).sendBody().finish().requireFields(fields{"reached_upstream": true})
			}
			return emulator.NoFault
		}
		g.sendHeadersTo(g.Workers[0], newToolCall("a")).sendBody().finish()
		g.requireRejected(newToolCall("a"), "b")
	})
}

func TestRejection_SpendsNothingAndKeepsRetryAfter(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy("all: {limit: 5, window: 1h}, own: {per: caller, limit: 1, algorithm: "+algorithm+"}"), holdHeaders)
		overLimitCall := newToolCall("a").withKey("over-limit")
		wait := g.requireRemaining(1, overLimitCall, "own").getInt("retry-after")
		for ; wait > 0; wait-- {
			g.requireRejected(overLimitCall, "own").requireFields(fields{"retry-after": wait})
			g.advanceClock(time.Second)
		}
		g.requireAdmitted(1, overLimitCall)
		for _, other := range []string{"1", "2", "3"} {
			g.requireAdmitted(1, newToolCall("a").withKey(other))
		}
		g.requireRejected(newToolCall("a").withKey("4"), "all")
	})
}

func TestRejection_OnlyBeforeAuthBucketsKeepCharge(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, buildPolicy("tries: {per: ip, limit: 4, before_auth: true}, calls: {limit: 1}"), layout)
		g.requireAdmitted(1, newToolCall("a"))
		for range 3 {
			g.requireRejected(newToolCall("a"), "calls")
		}
		g.requireRejected(newToolCall("a"), "tries")
	})
}

func TestRejection_WithholdsBodyAndKeepsConnection(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "buckets: {b: {match: {tool: drop}, limit: 0}}", layout)
		for _, r := range []request{newToolCall("drop"), newPost(newToolCall("drop").body + "\r\n  "), newBatch(newRPC("ping"), newToolCall("drop")), newLargeToolCall("drop", 100<<10)} {
			for _, framed := range r.listFramings() {
				if x := g.requireRejected(framed, "b"); !x.Ended {
					t.Errorf("the reply came before the request's end, which closes an HTTP/1 connection: %v", x)
				}
			}
		}
	})
}

func TestRejection_LargeBatchKeepsConnection(t *testing.T) {
	r := newRepeatedBatch(100, newToolCall("a"))
	r.endsWithEmptyChunk = true
	if x := startGateway(t, "base: 1").requireRejected(r.withHeader("content-length", fmt.Sprint(len(r.body))), "submission"); !x.Ended {
		t.Errorf("the reply came before the request's end: %v", x)
	}
}

func TestRejection_AfterUpstreamResponseResetsStream(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {match: {tool: a}, limit: 0}"))
	x := g.sendHeaders(newToolCall("a"))
	x.Respond(emulator.Response{Status: 200})
	if x.sendBody(); !x.Reset || x.reachedUpstream() {
		t.Errorf("reset = %t, reachedUpstream = %t: %v", x.Reset, x.reachedUpstream(), x)
	}
}

func TestRetryAfter_MaxOverRejectingBuckets(t *testing.T) {
	g := startGateway(t, buildPolicy("a: {limit: 2, window: 10s}, b: {limit: 2, window: 1h}, c: {limit: 2}, d: {limit: 3, window: 24h}"))
	g.requireRemaining(2, newToolCall("a"), "b").requireFields(overLimitFields(200, 2, 3600)).requireFields(fields{"x-ratelimit-reset": 3600, "$.error.data.bucket": "b", "$.error.data.window": 3600})
}

func TestRetryAfter_IsExact(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy(strings.ReplaceAll(`
short: {limit: 7, window: 7s, algorithm: A, cost: {big: 3}},
long: {limit: 31, window: 90s, algorithm: A, cost: {big: 5}}`, "A", algorithm)), holdHeaders)
		random := rand.New(rand.NewPCG(1, 2))
		for rejectionCount := 0; rejectionCount < 150; g.advanceClock(time.Duration(random.Int64N(int64(time.Second)))) {
			r := []request{newToolCall("a"), newToolCall("big"), newBatch(newToolCall("a"), newToolCall("big"))}[random.IntN(3)]
			x := g.roundTrip(r)
			if x.reachedUpstream() {
				continue
			}
			rejectionCount++
			path := "$.error.data.retryAfterMs"
			if r.body[0] == '[' {
				path = "$.0.error.data.retryAfterMs"
			}
			wait := x.getInt(path)
			x.requireFields(fields{"retry-after": (wait + 999) / 1000})
			if wait > 1 {
				g.advanceClock(time.Duration(wait-1) * time.Millisecond)
				g.roundTrip(r).requireFields(fields{"reached_upstream": false})
			}
			g.advanceClock(time.Millisecond)
			g.requireAdmitted(1, r)
		}
	})
}

// The harness compares the headers and body that reach the server with those sent.
func TestAdmittedCall_UnchangedAndUnbuffered(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "", layout)
		for _, r := range []request{newToolCall("a"), newPost("\ufeff \n" + newToolCall("é").body + "\n"), newLargeToolCall("a", 50<<10)} {
			for _, framed := range r.listFramings() {
				g.requireAdmitted(1, framed.withKey("k"))
			}
		}
		g.requireAdmitted(1, newLargeToolCall("last", 3<<20).withChunkSize(48<<10)).requireFields(fields{"log.tool": "last"})

		x := g.sendHeaders(newToolCall("a"))
		if x.Data(x.request.body[:20], false); len(x.Upstream.Body) != 20 {
			t.Errorf("the server has %d bytes of the first 20", len(x.Upstream.Body))
		}
	})
}

func TestStoreFailure_FailsClosedByDefault(t *testing.T) {
	for name, inject := range map[string]func(bool, string) emulator.Fault{
		"reads fail":             func(bool, string) emulator.Fault { return emulator.Failure },
		"writes always conflict": func(bool, string) emulator.Fault { return emulator.Conflict },
		"only writes fail":       func(write bool, _ string) emulator.Fault { return selectFault(write, emulator.Failure) },
		"only reads fail":        func(write bool, _ string) emulator.Fault { return selectFault(!write, emulator.Failure) },
	} {
		t.Run(name, func(t *testing.T) {
			closed, open := startGateway(t, buildPolicy("b: {limit: 2}")), startGateway(t, buildPolicy("b: {limit: 2}")+"on_failure: open")
			closed.Store.Inject, open.Store.Inject = inject, inject
			closed.roundTrip(newToolCall("a").withID("7")).requireFields(unavailableFields).requireFields(fields{"$.id": 7, "$.error.data.status": 503, "content-type": "application/json"})
			closed.roundTrip(newRequest("GET", "/mcp")).requireFields(unavailableFields)
			closed.roundTrip(newRequest("GET", "/api/a")).requireFields(unavailableFields)
			closed.requireAdmitted(1, newRequest("GET", "/other"))
			open.requireAdmitted(3, newToolCall("a")).requireFields(fields{"log.verdict": "failed"})
			open.roundTrip(newPost("{")).requireFields(fields{"status": 400})
			for _, g := range []*gateway{closed, open} {
				g.checkMetrics(map[string]int{"failures_total;cause=store": 3})
				g.injectFault(emulator.NoFault)
				g.requireRemaining(2, newToolCall("a"), "b")
			}
		})
	}
}

func selectFault(condition bool, fault emulator.Fault) emulator.Fault {
	if condition {
		return fault
	}
	return emulator.NoFault
}

func TestCredential_NeverLeaks(t *testing.T) {
	const secret = "sk-live-7Qx9TopSecret"
	s := newFakeRLS()
	g := s.startGateway(t, buildPolicy(`
local: {per: caller, limit: 2}, trial: {per: caller, limit: 1, shadow: true}, running: {per: caller, limit: 9, algorithm: in_flight},
shared: {per: caller, limit: 9, scope: global}, tries: {per: caller, limit: 99, before_auth: true}`)+`
identities: {caller: [{credentials: [authorization, x-api-key]}, {query: token}]}
replies: {error: {headers: {x-caller: "${caller}"}, body: {caller: "${caller}", message: "${message}"}}}`, useTwoStages)
	var seen strings.Builder
	for _, fault := range []emulator.Fault{emulator.NoFault, emulator.Failure} {
		g.injectFault(fault)
		for _, r := range []request{newToolCall("a"), newPost("{,"), newRequest("GET", "/api/a"), newToolCall("a").withPath("/elsewhere")} {
			for _, r := range []request{
				r.withKey(secret), r.withHeader("x-api-key", secret), r.withPath(r.Headers.Get(":path") + "?token=" + secret),
				r.withKey(secret).withExtraHeader("x-api-key", secret+"2").withExtraHeader("x-api-key", secret+"3"),
			} {
				x := g.roundTrip(r)
				fmt.Fprintln(&seen, *x.Response, x.FilterState)
			}
		}
	}
	g.advanceClock(time.Minute)
	fmt.Fprintln(&seen, g.Logs, g.Metrics, s.requests)
	for key, value := range g.Store.All() {
		fmt.Fprintln(&seen, key, string(value))
	}
	if len(s.requests) == 0 || len(g.getLogLines("warn")) == 0 {
		t.Fatal("there was no callout or no log line to search")
	}
	part := []byte(secret[9:18])
	for _, form := range []string{string(part), strings.ToLower(string(part)), hex.EncodeToString(part), base64.StdEncoding.EncodeToString(part)} {
		if strings.Contains(seen.String(), form) {
			t.Errorf("found %q in:\n%s", form, &seen)
		}
	}
}
