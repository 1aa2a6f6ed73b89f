package moduletest

import (
	"fmt"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

func TestRefund_ByResponseStatus(t *testing.T) {
	onMCP := map[int]bool{200: false, 202: false, 304: true, 307: true, 400: true, 401: true, 404: true, 429: true, 500: false, 502: true, 503: true, 504: false}
	onHTTP := map[int]bool{200: false, 304: false, 400: false, 401: true, 404: false, 429: false, 500: false, 502: true, 503: true, 504: false}
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy("b: {per: caller, limit: 1, window: 1h, algorithm: "+algorithm+"}"))
		for path, statuses := range map[string]map[int]bool{"/mcp": onMCP, "/api/a": onHTTP} {
			for status, refunded := range statuses {
				r := newToolCall("a").withPath(path).withUser(fmt.Sprint(path, status))
				x := g.sendRequest(r).requireFields(fields{"reached_upstream": true})
				g.advanceClock(3 * time.Second)
				if x.finishWith(emulator.Response{Status: status}); refunded {
					x.requireFields(fields{"x-ratelimit-remaining": 1})
					g.requireAdmitted(1, r)
				}
				g.requireRejected(r, "b")
			}
		}
	})
}

func TestRefund_DefaultByBucket(t *testing.T) {
	for bucket, refunded := range map[string]bool{
		"window: 1h": true, "window: 59m": false, "window: 1h, refund: never": false, "window: 1m, refund: unserved": true,
		"window: 1d, before_auth: true": false, "window: 1d, shadow: true": true,
	} {
		g := startGateway(t, buildPolicy("b: {limit: 1, "+bucket+"}"))
		g.sendRequest(newToolCall("a")).finishWith(emulator.Response{Status: 503, Local: true})
		if x := g.roundTrip(newToolCall("a")); (x.getLogField("verdict") == "admitted") != refunded {
			t.Errorf("%s: %v", bucket, x)
		}
	}
}

func TestRefund_UpstreamOutageSpendsNoQuota(t *testing.T) {
	s := newFakeRLS()
	for _, scope := range []string{"local", "global"} {
		g := s.startGateway(t, buildPolicy("b: {per: caller, limit: 100, window: 1d, scope: "+scope+"}"))
		for range 150 {
			g.sendRequest(newToolCall("a")).waitForDecision().requireFields(fields{"reached_upstream": true}).finishWith(emulator.Response{Status: 503, Local: true})
		}
		g.sendRequest(newRepeatedBatch(100, newToolCall("a"))).waitForDecision().requireFields(fields{"reached_upstream": true}).finishWith(emulator.Response{Status: 307})
		g.requireRemaining(100, newToolCall("a"), "b")
	}
}

// In each of these the server has had the whole message, and may have run it.
func TestRefund_ClientCannotTrigger(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 1, window: 1d}"))
	sendWholeMessage := func(r request) *exchange {
		x := g.sendHeaders(r)
		x.Data(r.body, false)
		return x.requireFields(fields{"reached_upstream": true})
	}
	for name, interrupt := range map[string]func(request){
		"disconnect":             func(r request) { g.sendRequest(r).Close() },
		"text after the message": func(r request) { sendWholeMessage(r).Data("x", true) },
		"broken framing":         func(r request) { sendWholeMessage(r).Respond(emulator.Response{Status: 400, Local: true}) },
		"stalling": func(r request) {
			x := sendWholeMessage(r)
			g.advanceClock(time.Minute)
			x.requireFields(fields{"status": 408})
		},
	} {
		r := newToolCall("a").withKey(name)
		interrupt(r)
		g.requireRejected(r, "b")
	}
}

func TestRefund_UnauthorizedKeysLeaveNoCount(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 3, window: 1d}")+"max_callers: 1000")
	for i := range 5000 {
		g.roundTripUnauthorized(newRepeatedBatch(3, newToolCall("a")).withKey(formatName(i))).requireFields(fields{"reached_upstream": true})
	}
	for i := range 200 {
		g.requireAdmitted(3, newToolCall("a").withKey(fmt.Sprint("new-caller-", i)))
	}
}

func TestGlobalBucket_RaisedLimitIgnoresRejectedCalls(t *testing.T) {
	s := newFakeRLS()
	policy := buildPolicy("b: {per: caller, limit: 2, window: 1d, scope: global}") + `
identities: {plan: {claims: plan}}
tiers: [{match: {plan: pro}, limits: {b: 5}}]`
	first, second := s.startGateway(t, policy, withSeed(1)), s.startGateway(t, policy, withSeed(2))
	first.requireAdmitted(2, newToolCall("a").withUser("ann"))
	second.requireRejected(newToolCall("a").withUser("ann"), "b")
	second.requireRejected(newToolCall("a").withUser("ann"), "b")
	second.requireRemaining(3, newToolCall("a").withClaims(`{"sub":"ann","plan":"pro"}`), "b")
}
