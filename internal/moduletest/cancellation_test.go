package moduletest

import (
	"fmt"
	"testing"
	"time"
)

const twoPermits = "b: {limit: 2, algorithm: in_flight}"

func (r request) inSession(user, session string) request {
	return r.withUser(user).withHeader("mcp-session-id", session)
}

func newCancellation(id string) request {
	return newPost(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":` + id + `}}`)
}

// startCall leaves a call of the user "a" running, with an open event stream.
func (g *gateway) startCall(id int) *exchange {
	g.t.Helper()
	return g.sendRequest(renderCall.withID(fmt.Sprint(id)).inSession("a", "s")).streamResponse(newSSEResponse(), 0)
}

func (g *gateway) cancelCall(id int) {
	g.t.Helper()
	g.roundTrip(newCancellation(fmt.Sprint(id)).inSession("a", "s"))
}

func TestCancellation_ReleasesPermitOnce(t *testing.T) {
	for name, cancel := range map[string]func(*gateway, *exchange){
		"stream stays open":  func(g *gateway, _ *exchange) { g.cancelCall(1) },
		"after renewals":     func(g *gateway, _ *exchange) { g.advanceClock(5 * time.Minute); g.cancelCall(1) },
		"before renewals":    func(g *gateway, _ *exchange) { g.cancelCall(1); g.advanceClock(5 * time.Minute) },
		"twice":              func(g *gateway, _ *exchange) { g.cancelCall(1); g.cancelCall(1) },
		"then a disconnect":  func(g *gateway, x *exchange) { g.cancelCall(1); x.Close() },
		"after a disconnect": func(g *gateway, x *exchange) { x.Close(); g.cancelCall(1) },
		"then a result":      func(g *gateway, x *exchange) { g.cancelCall(1); x.RespondData(resultEvent, true) },
	} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, buildPolicy(twoPermits))
			x := g.startCall(1)
			g.startCall(2)
			cancel(g, x)
			g.startCall(3)
			g.requireRejected(renderCall, "b").requireFields(fields{"retry-after": 1})
		})
	}
}

func TestCancellation_MatchesCallerSessionAndID(t *testing.T) {
	g := startGateway(t, buildPolicy(twoPermits))
	g.startCall(1)
	g.startCall(0)
	for _, r := range []request{
		newCancellation("1").inSession("other", "s").withAddress("192.0.2.2"), newCancellation("1").inSession("a", "other"),
		newCancellation("3").inSession("a", "s"), newNotification("notifications/cancelled").inSession("a", "s"),
	} {
		g.requireRejected(r, "b")
	}
}

func TestCancellation_PastAllowanceHoldsPermit(t *testing.T) {
	g := startGateway(t, buildPolicy(twoPermits))
	var last *exchange
	for id := range 4 {
		last = g.startCall(id)
		g.cancelCall(id)
	}
	g.advanceClock(20 * time.Second)
	g.requireRejected(renderCall, "b").requireFields(fields{"retry-after": 40})

	last.RespondData(resultEvent, true)
	g.startCall(4)
	g.requireRejected(renderCall, "b").requireFields(fields{"retry-after": 1})
	g.advanceClock(41 * time.Second)
	g.requireAdmitted(1, renderCall) // though the third call's stream is still open
}

func TestCancellation_DisconnectInStatelessRevision(t *testing.T) {
	g := startGateway(t, buildPolicy(twoPermits))
	for range 4 {
		g.sendRequest(renderCall.stateless()).streamResponse(newSSEResponse(), 0).Close()
	}
	g.requireRejected(renderCall, "b").requireFields(fields{"retry-after": 60})
}

func TestCancellation_ErrorIsNotRefunded(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(onlyToolCalls+"refund: errors"))
	cancelled := g.sendRequest(askCall.inSession("a", "s"))
	failing := g.sendRequest(askCall.withID("2").inSession("a", "s"))
	g.roundTrip(newCancellation("1.0").inSession("other", "s"))
	cancelled.sendResponse(newSSEResponse(formatError("1")), 0)
	failing.sendResponse(newSSEResponse(formatError("2")), 0)
	for _, r := range []request{
		newCancellation(`1,"REQUESTID":2`), newCancellation("1").inSession("a", "s").withExtraHeader("mcp-session-id", "t"),
	} {
		g.roundTrip(r).requireFields(fields{"reached_upstream": false, "log.cause": "ambiguous"})
	}
	reset := g.sendRequest(askCall.withID("3").inSession("a", "s")).streamResponse(newSSEResponse(), 0)
	g.cancelCall(3)
	reset.ResetUpstream()
	reset.Close()
	g.checkSpent("a", 10)
}

func TestInFlight_ResumableStreamKeepsPermit(t *testing.T) {
	for events, isHeld := range map[string]bool{"id: 1\ndata:\n\n": true, "": false, resultEvent: false} {
		g := startGateway(t, buildPolicy("b: {limit: 1, algorithm: in_flight}"))
		x := g.startCall(1)
		x.RespondData(events, true)
		x.Close()
		if isAdmitted := g.roundTrip(renderCall).reachedUpstream(); isAdmitted == isHeld {
			t.Errorf("%q: the next call is admitted: %t", events, isAdmitted)
		}
		g.advanceClock(61 * time.Second)
		g.requireAdmitted(1, renderCall)
	}
}
