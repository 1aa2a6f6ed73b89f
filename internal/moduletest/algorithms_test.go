package moduletest

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

const day = 24 * time.Hour

func TestFixedWindow_AlignedToUTC(t *testing.T) {
	for text, window := range map[string]time.Duration{"1s": time.Second, "90s": 90 * time.Second, "24h": day, "31d": 31 * day} {
		g := startGateway(t, buildPolicy("b: {limit: 2, window: "+text+"}"), withWorkers(1))
		g.advanceClock(300 * time.Millisecond)
		remaining := window - time.Duration(g.clock.Now().UnixNano())%window
		g.requireRemaining(2, newToolCall("a"), "b").requireFields(fields{"$.error.data.retryAfterMs": remaining.Milliseconds(), "$.error.data.window": int(window.Seconds())})
		g.advanceClock(remaining - time.Millisecond)
		g.requireRejected(newToolCall("a"), "b").requireFields(fields{"retry-after": 1})
		g.advanceClock(time.Millisecond)
		g.requireRemaining(2, newToolCall("a"), "b").requireFields(fields{"retry-after": int(window.Seconds())})
	}
}

func TestSlidingWindow_ErrorBound(t *testing.T) {
	const limit, window = 100, time.Minute
	g := startGateway(t, buildPolicy("b: {limit: 100, algorithm: sliding}"))
	random := rand.New(rand.NewPCG(3, 4))
	var admitted []time.Time
	for range 5000 {
		g.advanceClock(time.Duration(random.ExpFloat64() * random.ExpFloat64() * float64(400*time.Millisecond)))
		age := day
		if len(admitted) >= limit {
			age = g.clock.Now().Sub(admitted[len(admitted)-limit])
		}
		x := g.roundTrip(newToolCall("a"))
		if x.reachedUpstream() {
			admitted = append(admitted, g.clock.Now())
		}
		if x.reachedUpstream() && age < window || !x.reachedUpstream() && age > window+window/60 {
			t.Fatalf("the call %d before this one was %v ago: %v", limit, age, x)
		}
	}
}

func TestTokenBucket_RefillsUpToBurst(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 6, burst: 3, algorithm: token_bucket, cost: {big: 3}}"))
	g.requireRemaining(3, newToolCall("a"), "b").requireFields(fields{"retry-after": 10})
	g.requireRejected(newToolCall("big"), "b").requireFields(fields{"retry-after": 30})
	g.advanceClock(25 * time.Second)
	g.requireRemaining(2, newToolCall("a"), "b").requireFields(fields{"retry-after": 5})
	g.advanceClock(time.Hour)
	g.requireRemaining(3, newToolCall("a"), "b")

	// burst defaults to the limit, and a rate whose interval is not a whole number of time units does not drift.
	g = startGateway(t, buildPolicy("b: {limit: 7, window: 1s, algorithm: token_bucket}"), holdHeaders)
	g.requireRemaining(7, newToolCall("a"), "b")
	total := 0
	for range 1000 {
		g.advanceClock(100 * time.Millisecond)
		total += g.countAdmitted(2, newToolCall("a"))
	}
	if total < 699 || total > 700 {
		t.Errorf("admitted %d in 100 s at 7 a second", total)
	}
}

func TestAlgorithms_MaxValuesDoNotOverflow(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		for _, window := range []string{"1s", "31d"} {
			g := startGateway(t, buildPolicy("b: {limit: 1000000000, cost: {big: 333333333}, window: "+window+", algorithm: "+algorithm+"}"), withWorkers(1))
			g.requireRejected(newRepeatedBatch(13, newToolCall("big")), "b") // the sum of 13 overflows 32 bits
			g.requireRemaining(3, newToolCall("big"), "b")
			g.requireRemaining(1, newToolCall("a"), "b")
		}
	})
}

func TestCost_PerToolAndSummedOverBatch(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy(`b: {limit: 100, cost: {"deep_*": 25, deep_peek: 2, free: 0}, algorithm: `+algorithm+"}"))
		for _, step := range []struct {
			request
			remaining int
		}{
			{newToolCall("a"), 99}, {newToolCall("deep_research"), 74}, {newToolCall("deep_peek"), 72},
			{newRPCWithParams("prompts/get", `{"name":"deep_research"}`), 71},
			{newBatch(newToolCall("deep_a"), newToolCall("free"), newToolCall(" deep_b"), newToolCall("a")), 20},
		} {
			g.requireAdmitted(1, step.request).requireFields(fields{"x-ratelimit-remaining": step.remaining})
		}
		g.requireRejected(newToolCall("deep_research"), "b")
		g.requireRemaining(20, newToolCall("a"), "b")
		g.requireAdmitted(1, newToolCall("free"))
	})
}

const singlePermitBucket = "b: {match: {tool: render}, per: caller, limit: 1, algorithm: in_flight}"

var renderCall = newToolCall("render")

func TestInFlight_PermitReleasedExactlyOnce(t *testing.T) {
	later := convertToJSON(t, buildPolicy("b: {match: {caller: blocked}, limit: 0}")+"name: later")
	g := startGateway(t, buildPolicy("b: {match: [{tool: render}, {verb: GET}], limit: 2, algorithm: in_flight}, none: {match: {tool: 'no'}, limit: 0}"),
		func(c *emulator.Config) { c.Chain = []string{c.Chain[1], emulator.Auth, later} })
	g.sendRequest(renderCall).requireFields(fields{"reached_upstream": true}) // holds one of the two permits throughout, which exposes a double release
	runSubtests(g, map[string]func(){
		"completed":                         func() { g.requireAdmitted(1, renderCall) },
		"client disconnect":                 func() { g.sendRequest(renderCall).Close(); g.advanceClock(time.Minute) },
		"client disconnect in the response": func() { x := g.sendRequest(renderCall); x.Respond(emulator.Response{Status: 200}); x.Close() },
		"upstream reset in the response":    func() { x := g.sendRequest(renderCall); x.Respond(sseResponse); x.ResetUpstream() },
		"client disconnect before end":      func() { x := g.sendHeaders(renderCall); x.Data(renderCall.body, false); x.Close() },
		"client disconnect in the body":     func() { x := g.sendHeaders(renderCall); x.Data(renderCall.body[:30], false); x.Close() },
		"denied by a later filter": func() {
			g.roundTrip(newRequest("GET", "/mcp").withAuthDenied()).requireFields(fields{"status": 401})
		},
		"rejected by a later plugin": func() { g.roundTrip(renderCall.withUser("blocked")).requireFields(fields{"reached_upstream": false}) },
		"rejected by another bucket": func() {
			g.roundTrip(newBatch(renderCall, newToolCall("no"))).requireFields(fields{"reached_upstream": false})
		},
		"text after the message": func() { g.sendRequest(newPost(renderCall.body + "x").withChunkSize(len(renderCall.body))).Close() },
	}, func(end func()) {
		end()
		second := g.sendRequest(renderCall).requireFields(fields{"reached_upstream": true})
		g.roundTrip(renderCall).requireFields(fields{"reached_upstream": false})
		second.finish()
	})
}

func TestInFlight_StreamedResponseHoldsPermit(t *testing.T) {
	g := startGateway(t, buildPolicy(singlePermitBucket), holdHeaders)
	x := g.sendRequest(renderCall)
	x.Respond(emulator.Response{Status: 200, Headers: emulator.Headers{{"content-type", "text/event-stream"}}})
	x.requireFields(fields{"x-ratelimit-limit": nil})
	g.requireAdmitted(1, renderCall.withKey("another caller"))
	for range 100 {
		g.requireRejected(renderCall, "b").requireFields(overLimitFields(200, 1, 1))
		g.advanceClock(37 * time.Second)
	}
	x.RespondData("", true)
	g.requireAdmitted(2, renderCall)
}

func TestInFlight_PermitPerBatchMessage(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: tool, limit: 3, algorithm: in_flight}"))
	x := g.sendRequest(newBatch(renderCall, renderCall, newToolCall("a")))
	g.requireRejected(newBatch(renderCall, renderCall), "b")
	g.requireAdmitted(1, newBatch(renderCall, newToolCall("a"), newToolCall("a")))
	x.finish()
	g.requireAdmitted(1, newRepeatedBatch(3, renderCall))
}

func TestInFlight_ConcurrentWorkers(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 5, algorithm: in_flight}"), withWorkers(4))
	for round := range 30 {
		if admittedCount := g.raceWorkers(round, 3, renderCall); admittedCount != 5 {
			t.Fatalf("round %d: %d calls run at once, expected 5", round, admittedCount)
		}
	}
}

func TestInFlight_PermitExpiresAfterVMCrash(t *testing.T) {
	g := startGateway(t, buildPolicy(singlePermitBucket))
	g.sendHeadersTo(g.Workers[0], renderCall).sendBody()
	g.advanceClock(5 * time.Minute)
	g.Workers[0].Kill()
	g.advanceClock(45 * time.Second)
	g.requireRejected(renderCall, "b")
	g.advanceClock(16 * time.Second)
	g.requireAdmitted(2, renderCall)
}

func TestInFlight_WindowLimitsPermitLifetime(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1, window: 30s, algorithm: in_flight}"))
	overdue := g.sendRequest(renderCall)
	g.advanceClock(29 * time.Second)
	g.requireRejected(renderCall, "b")
	g.advanceClock(2 * time.Second)
	g.sendRequest(renderCall).requireFields(fields{"reached_upstream": true})
	overdue.finish() // must not release the second call's permit
	g.requireRejected(renderCall, "b")
}

func TestInFlight_NeverEvicts(t *testing.T) {
	g := startGateway(t, buildPolicy(singlePermitBucket)+"max_callers: 10")
	g.sendRequest(renderCall.withKey("first"))
	for i := 0; g.getMetric("failures_total;cause=table_full") == 0; i++ {
		if x := g.sendRequest(renderCall.withKey(formatName(i))); !x.reachedUpstream() {
			x.requireFields(unavailableFields)
		}
		if i > 5000 {
			t.Fatal("the table has no maximum size")
		}
	}
	g.requireRejected(renderCall.withKey("first"), "b")
}
