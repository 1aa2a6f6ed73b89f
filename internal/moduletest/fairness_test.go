package moduletest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// These tests check that no caller can degrade another's service. attempts_test.go, permits_test.go and resets_test.go
// have more of them.

func TestFairness_UniqueNamesEvictNoOtherCaller(t *testing.T) {
	names := map[string]func(i int) request{
		"site":     func(i int) request { return newToolCall("a").withPath("/" + formatName(i) + "/mcp") },
		"tool":     func(i int) request { return newToolCall(formatName(i)) },
		"resource": func(i int) request { return newRPCWithParams("resources/read", `{"uri":"file:///`+formatName(i)+`"}`) },
	}
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		for per, newNamedCall := range names {
			g := startGateway(t, `
preset: none
max_callers: 1000
endpoints: {mcp: {paths: [/mcp, "/{site}/mcp"]}}
buckets: {b: {per: [caller, `+per+`], limit: 3, window: 1d, algorithm: `+algorithm+`}}`, withWorkers(1), holdHeaders)
			g.requireAdmitted(1, newNamedCall(-1).withUser("early"))
			for i := range 4000 {
				if got := g.countAdmitted(4, newNamedCall(i).withUser("hostile")); got > 3 {
					t.Fatalf("%s %d was admitted %d times", per, i, got)
				}
			}
			for i := range 4000 {
				g.roundTrip(newNamedCall(i).withUser("hostile")).requireFields(fields{"reached_upstream": false})
			}
			g.requireRemaining(2, newNamedCall(-1).withUser("early"), "b")
			for i := range 200 {
				g.requireRemaining(3, newNamedCall(0).withUser(formatName(i)), "b")
			}
		}
	})
}

func TestFairness_UniqueToolsTakeNoOtherPermits(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: [caller, tool], limit: 2, algorithm: in_flight}")+"max_callers: 1000", withWorkers(1), holdHeaders)
	admittedBatches := 0
	for i := range 100 {
		var calls []request
		for j := range 100 {
			calls = append(calls, newToolCall(formatName(100*i+j)))
		}
		if g.sendRequest(newBatch(calls...).withAddress(fmt.Sprint("192.0.2.", i%3))).reachedUpstream() {
			admittedBatches++
		}
	}
	if admittedBatches == 0 {
		t.Fatal("no batch was admitted, so no permit is held")
	}
	for i := range 200 {
		g.sendRequest(newToolCall("a").withKey(formatName(i))).requireFields(fields{"reached_upstream": true})
	}
}

func TestFairness_ThousandsOfURIsCountedExactly(t *testing.T) {
	for _, size := range []string{"", "max_callers: 10000"} {
		g := startGateway(t, buildPolicy("b: {per: [caller, resource], limit: 1, window: 1d}")+size, withWorkers(1), holdHeaders)
		for i := range 5000 {
			g.requireRemaining(1, newRPCWithParams("resources/read", `{"uri":"file:///`+formatName(i)+`"}`).withUser("ann"), "b")
		}
	}
}

// sendIncomplete sends all of a request but its last byte.
func (g *gateway) sendIncomplete(r request) *exchange {
	x := g.sendHeaders(r)
	x.Data(r.body[:len(r.body)-1], false)
	return x
}

func TestBodyTimeout_StalledOrTricklingBody(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "", layout)
		noBody, stalled, trickling := g.sendHeaders(newToolCall("a")), g.sendIncomplete(newToolCall("a").withID("7")), g.sendHeaders(newLargeToolCall("a", 1<<20))
		for second := range 42 {
			if second == 29 && (noBody.Response != nil || stalled.Response != nil || trickling.Response != nil) {
				t.Fatal("a body timed out early")
			}
			trickling.Data(trickling.request.body[10*second:10*second+10], false)
			g.advanceClock(time.Second)
		}
		g.advanceClock(10 * time.Second)
		for _, x := range []*exchange{noBody, stalled, trickling} {
			x.requireFields(fields{"reached_upstream": false, "status": 408, "log.cause": "body_timeout"})
		}
		stalled.requireFields(fields{"$.id": 7})
	})
}

func TestBodyTimeout_SparesSlowUploadAndIdleResponse(t *testing.T) {
	g := startGateway(t, "")
	x := g.sendHeaders(newLargeToolCall("a", 16<<20-100))
	for rest := x.request.body; rest != ""; g.advanceClock(time.Second) {
		size := min(len(rest), 100_000)
		x.Data(rest[:size], size == len(rest))
		rest = rest[size:]
	}
	g.advanceClock(time.Hour)
	x.finish().requireFields(fields{"reached_upstream": true, "status": 200})
}

func TestBodyTimeout_NotEnforcedInShadow(t *testing.T) {
	g := startGateway(t, "shadow: true")
	x := g.sendIncomplete(newToolCall("a"))
	g.advanceClock(time.Hour)
	x.Data("}", true)
	x.finish().requireFields(fields{"reached_upstream": true, "log.verdict": "would_refuse", "log.cause": "body_timeout"})
}

func TestIncompleteBodies_CappedPerCallerAndAddress(t *testing.T) {
	const uncountedBodies = 16 * 2 // on two workers
	for name, row := range map[string]struct {
		newRequest func(i int) request
		maxHeld    int
	}{
		"one token":   {func(int) request { return newToolCall("a").withUser("hostile") }, 200 + uncountedBodies},
		"forged keys": {func(i int) request { return newToolCall("a").withKey(formatName(i % 1000)) }, 400 + uncountedBodies},
	} {
		g := startGateway(t, "", useTwoStages)
		g.requireAdmitted(1, newToolCall("a").withKey("known"))
		var held []*exchange
		for i := range 4000 {
			if x := g.sendHeaders(row.newRequest(i)); x.Upstream.Headers != nil {
				held = append(held, x)
			} else {
				x.requireFields(fields{"status": 429}).Close()
			}
		}
		if len(held) != row.maxHeld {
			t.Errorf("%s: %d requests are held, expected %d", name, len(held), row.maxHeld)
		}
		g.requireAdmitted(1, newToolCall("a").withUser("ann"))
		g.requireAdmitted(1, newToolCall("a").withKey("known"))
		g.advanceClock(41 * time.Second)
		for _, x := range held {
			x.requireFields(fields{"status": 408}).Close()
		}
		g.advanceClock(20 * time.Second)
		g.requireAdmitted(1, row.newRequest(0))
	}
}

func TestBufferBudget_EvictsLargestOwner(t *testing.T) {
	big := newPost(messagePrefix + strings.Repeat(`"a":"`+strings.Repeat("x", 8000)+`",`, 31) + `"method":"ping"}`)
	valid := newRPCWithParams("tools/call", `{"name":"a","requestState":"`+strings.Repeat("s", 6000)+`"}`).withChunkSize(5500)
	for name, withCaller := range map[string]func(request, string) request{"verified": request.withUser, "by key": request.withKey} {
		g := startGateway(t, "", withWorkers(1))
		g.requireAdmitted(1, withCaller(newToolCall("a"), "ann"))
		early := g.sendIncomplete(withCaller(valid, "ann"))
		var hostile []*exchange
		for range 190 {
			hostile = append(hostile, g.sendIncomplete(withCaller(big, "hostile")))
		}
		g.requireAdmitted(3, withCaller(valid, "ann"))
		g.requireAdmitted(1, withCaller(big, "ann").withChunkSize(48<<10))
		early.Data("}", true)
		early.finish().requireFields(fields{"reached_upstream": true})
		g.advanceClock(3 * time.Second)
		kept := 0
		for _, x := range hostile {
			if x.Response == nil {
				kept++
			}
		}
		if kept == 0 || kept*len(big.body) > 4*mebibyte {
			t.Errorf("%s: the hostile caller still has %d buffered bodies", name, kept)
		}
	}
}

func TestFairness_UserRejectionsSpendNoTenantBudget(t *testing.T) {
	for _, user := range []string{"caller", "user"} {
		s := newFakeRLS()
		g := s.startGateway(t, buildPolicy(`
a_tenant: {per: tenant, limit: 20, window: 1s, scope: global}, b_user: {per: `+user+`, limit: 2, window: 1s, scope: global}`)+`
identities: {tenant: {claims: org}, user: {claims: email}}`, holdHeaders)
		newMemberCall := func(name string) request {
			return newToolCall("a").withClaims(`{"sub":"` + name + `","email":"` + name + `","org":"acme"}`)
		}
		if got := g.countAdmitted(25, newMemberCall("busy")); got != 2 {
			t.Errorf("admitted %d of a limit of 2", got)
		}
		for i := range 9 {
			g.requireAdmitted(2, newMemberCall(formatName(i)))
		}
		g.requireRejected(newMemberCall("last"), "a_tenant")
	}
}

func TestGlobalBucket_RejectionWaitsForRequestEnd(t *testing.T) {
	gateways := newFakeRLS().startGateways(t, buildGlobalPolicy(1, "1h"))
	gateways[0].requireAdmitted(1, newToolCall("a"))
	for g, end := range map[*gateway]func(*exchange){
		gateways[1]: func(x *exchange) { x.Data("", true) },
		gateways[2]: func(x *exchange) { x.g.advanceClock(1500 * time.Millisecond) }, // the proxy has stopped reading
	} {
		x := g.sendHeaders(newToolCall("a"))
		x.Data(x.request.body, false)
		if g.advanceClock(100 * time.Millisecond); x.Response != nil {
			t.Fatalf("the reply came before the request's end: %v", x)
		}
		end(x)
		x.requireFields(fields{"reached_upstream": false, "status": 200, "log.bucket": "b"}).finishWith(emulator.Response{})
	}
}
