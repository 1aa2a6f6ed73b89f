package moduletest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

func TestActualCost_HugeValuesDoNotOverflow(t *testing.T) {
	// Together these are just over 1<<32.
	costs := []string{"1000000000", "1000000000", "1000000000", "1000000000", "294967297"}
	forEachBucketKind(t, costInMeta, func(g *gateway) {
		var running []*exchange
		var responseMessages []string
		for i, cost := range costs {
			running = append(running, g.sendRequest(newToolCall("a").withCostUser("ann")).waitForDecision())
			responseMessages = append(responseMessages, formatResultWithCost(fmt.Sprint(i+1), cost))
		}
		for i, x := range running {
			x.sendResponse(newJSONResponse(formatResultWithCost("1", costs[i])), 0)
		}
		g.checkSpent("ann", 20)
		g.checkCosts(map[string]costCase{"in a batch": newCostCase(newRepeatedBatch(5, newToolCall("a")), 20, responseMessages...)})
	})
}

func TestActualCost_RefundKeepsOverspend(t *testing.T) {
	forEachBucketKind(t, costInMeta+", refund: errors", func(g *gateway) {
		for cost, spent := range map[string]int{"18": 18, "24": 20} {
			expensive, failed := g.sendRequest(askCall.withCostUser(cost)).waitForDecision(), g.sendRequest(newRepeatedBatch(3, askCall).withCostUser(cost)).waitForDecision()
			expensive.sendResponse(newJSONResponse(formatResultWithCost("1", cost)), 0)
			failed.sendResponse(newSSEResponse(formatError("1"), formatError("2"), formatError("3")), 0)
			g.checkSpent(cost, spent)
		}
		g.checkCosts(map[string]costCase{
			"the cost first": newCostCase(newBatch(askCall, askCall, askCall), 18, formatResultWithCost("1", "18"), formatError("2"), formatResultWithCost("3", "0")),
			"the cost last":  newCostCase(newBatch(askCall, askCall, askCall), 18, formatError("2"), formatResultWithCost("3", "0"), formatResultWithCost("1", "18")),
		})
	})
}

func TestActualCost_HeaderWithRefundErrors(t *testing.T) {
	forEachBucketKind(t, costInHeader+", refund: errors", func(g *gateway) {
		type row struct {
			request
			status int
			body   string
			spent  int
		}
		runSubtests(g, map[string]row{
			"a result":             {askCall, 200, formatResult("1", ""), 12},
			"an error":             {askCall, 200, formatError("1"), 0},
			"a 500":                {askCall, 500, "", 0},
			"no body":              {askCall, 200, "", 12},
			"no JSON":              {askCall, 200, "<html>", 12},
			"truncated":            {askCall, 200, `{"id":1,"result":{"content":[`, 12},
			"a free call":          {newToolCall("free"), 200, formatResult("1", ""), 0},
			"a batch that fails":   {newBatch(askCall, askCall), 200, "[" + formatError("1") + "," + formatError("2") + "]", 0},
			"a batch, half failed": {newBatch(askCall, askCall), 200, "[" + formatError("1") + "," + formatResult("2", "") + "]", 12},
		}, func(row row) {
			response := newCostHeaderResponse("12")
			response.Status, response.Body = row.status, row.body
			g.sendRequest(row.withCostUser(g.t.Name())).sendResponse(response, 0)
			g.checkSpent(g.t.Name(), row.spent)
		})
		g.sendRequest(askCall.withCostUser("disconnected")).streamResponse(emulator.Response{Status: 200, Headers: newCostHeaderResponse("12").Headers}, 0).Close()
		g.checkSpent("disconnected", 12)
	})
}

func TestActualCost_HTTPEndpoint(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInHeader+", refund: errors"))
	for status, spent := range map[int]int{200: 12, 404: 12, 401: 0, 500: 0} {
		user, response := fmt.Sprint("status ", status), newCostHeaderResponse("12")
		response.Status, response.Body = status, formatError("1")
		g.sendRequest(newRequest("GET", "/api/a").withUser(user)).sendResponse(response, 0)
		g.checkSpent(user, spent)
	}
}

func TestActualCost_BatchAdjustsEachCounter(t *testing.T) {
	policy := func(keys string) string {
		return buildPolicy("b: {match: {method: tools/call}, per: tool, limit: 20, window: 1d, " + keys + "}")
	}
	r := newBatch(newRPC("ping"), newToolCall("x"), newToolCall("y"), newToolCall("x")).withCostUser("ann")
	g := startGateway(t, policy(costInMeta+", refund: errors"))
	g.sendRequest(r).sendResponse(newSSEResponse(formatResultWithCost("1", "9"), formatResultWithCost("3", "7"), formatError("4"), formatResultWithCost("2", "3")), 0)
	g.requireRemaining(17, newToolCall("x").withCostUser("ann"), "b")
	g.requireRemaining(13, newToolCall("y").withCostUser("ann"), "b")

	g = startGateway(t, policy(costInHeader))
	g.sendRequest(r).sendResponse(newCostHeaderResponse("12"), 0)
	g.requireRemaining(12, newToolCall("x").withCostUser("ann"), "b")
	g.requireRemaining(16, newToolCall("y").withCostUser("ann"), "b")
}

// A server may run a call that has no id, and never respond to it.
func TestActualCost_CallWithoutID(t *testing.T) {
	callWithoutID := newPost(`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"ask"}}`)
	startGateway(t, buildCreditsPolicy(costInMeta+", refund: errors")).checkCosts(map[string]costCase{
		"beside an error":   newCostCase(newBatch(callWithoutID, newToolCall("a")), 5, formatError("2")),
		"beside a cost":     newCostCase(newBatch(callWithoutID, newToolCall("a")), 5, formatResultWithCost("2", "0")),
		"an error to no id": newCostCase(newBatch(callWithoutID, newToolCall("a")), 6, formatError("null"), formatResult("2", "")),
	})
}

func TestActualCost_ChargesBothCredentials(t *testing.T) {
	g, probe := startGateway(t, buildCreditsPolicy(costInMeta)), newToolCall("a").withHeader("accept-encoding", "identity")
	g.sendRequest(askCall.withKey("1").withExtraHeader("x-api-key", "2")).sendResponse(newJSONResponse(formatResultWithCost("1", "12")), 0)
	g.requireRemaining(8, probe.withKey("1"), "b")
	g.requireRemaining(8, probe.withKey("2"), "b")
}

func TestActualCost_CountsAgainstAddressLimit(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInMeta+", callers_per_address: 2"))
	g.sendRequest(askCall.withKey("1")).sendResponse(newJSONResponse(formatResultWithCost("1", "20")), 0)
	g.requireRejected(askCall.withKey("2"), "b_new_per_address")
}

func TestActualCost_UnreadableResponseKeepsEstimate(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInMeta+", refund: errors"))
	compressed := newJSONResponse(compressGzip(formatResultWithCost("1", "0")))
	compressed.Headers = append(compressed.Headers, [2]string{"content-encoding", "gzip"})
	runSubtests(g, map[string]emulator.Response{
		"compressed":         compressed,
		"empty":              newJSONResponse(""),
		"no JSON":            newJSONResponse("<html>" + formatError("1")),
		"a string":           newJSONResponse(fmt.Sprintf("%q", formatError("1"))),
		"broken":             newJSONResponse(`{"id":1,"result":{"a":,` + formatCostMeta("0") + `}}`),
		"only invalid JSON":  newSSEResponse("}{", "[[", `"`),
		"only open brackets": newJSONResponse(strings.Repeat("[", mebibyte)),
	}, func(response emulator.Response) {
		g.sendRequest(askCall.withCostUser(g.t.Name())).sendResponse(response, 4096)
		g.checkSpent(g.t.Name(), 5)
	})
}

func TestActualCost_EventReleasesPermit(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 20, window: 1d, "+costInMeta+"}, permits: {per: caller, limit: 1, algorithm: in_flight}"))
	g.sendRequest(askCall.withCostUser("ann")).streamResponse(newSSEResponse(formatResultWithCost("1", "12")), 5)
	g.requireRemaining(8, newToolCall("a").withCostUser("ann"), "b")
}

func TestGlobalActualCost_DeferredWhileRLSIsDown(t *testing.T) {
	s := newFakeRLS()
	gateways := []*gateway{s.startGateway(t, buildCreditsPolicy("scope: global, "+costInMeta), withWorkers(1)), s.startGateway(t, buildCreditsPolicy("scope: global, "+costInMeta), withSeed(1))}
	x := gateways[0].sendRequest(askCall.withCostUser("ann")).waitForDecision()
	s.handler = (*emulator.Callout).Reset
	x.sendResponse(newJSONResponse(formatResultWithCost("1", "12")), 0)
	s.clock.Advance(5 * time.Second)
	s.handler = nil
	gateways[0].requireAdmitted(1, newToolCall("a").withCostUser("bob"))
	s.clock.Advance(5 * time.Second)
	gateways[1].checkSpent("ann", 12)
}

func TestGlobalActualCost_LateCostCountsInNextWindow(t *testing.T) {
	s := newFakeRLS()
	gateways := s.startGateways(t, buildCreditsPolicy("scope: global, "+costInMeta))
	x := gateways[0].sendRequest(askCall.withCostUser("ann")).waitForDecision()
	s.clock.Advance(24*time.Hour + time.Minute)
	x.sendResponse(newJSONResponse(formatResultWithCost("1", "12")), 0)
	s.clock.Advance(time.Second)
	gateways[1].checkSpent("ann", 12-5)
}

func TestGlobalActualCost_AcrossReload(t *testing.T) {
	s, policy := newFakeRLS(), buildCreditsPolicy("scope: global, "+costInMeta)
	gateways := s.startGateways(t, policy)
	x := gateways[0].sendRequest(askCall.withCostUser("ann")).waitForDecision()
	gateways[0].reloadPolicy(policy + "base: 7\nsecret: 0123456789abcdef\nglobal: {cluster: ratelimit}")
	x.sendResponse(newJSONResponse(formatResultWithCost("1", "12")), 0)
	gateways[0].advanceClock(11 * time.Second) // the new policy polls for pending charges every 10 s
	gateways[1].checkSpent("ann", 12)
}

// The proxy leases a large limit from the RLS in blocks, so an actual cost may be charged partly to a lease.
func TestGlobalActualCost_OvershootIsBounded(t *testing.T) {
	const limit, cost = 5000, 37
	gateways := newFakeRLS().startGateways(t, buildPolicy(fmt.Sprintf("b: {per: caller, limit: %d, window: 1d, scope: global, %s}", limit, costInMeta)))
	spent := 0
	for i := range 200 {
		if x := gateways[i%3].sendRequest(askCall.withCostUser("ann")).waitForDecision(); x.reachedUpstream() {
			x.sendResponse(newJSONResponse(formatResultWithCost("1", fmt.Sprint(cost))), 0)
			spent += cost
		}
		gateways[0].advanceClock(100 * time.Millisecond)
	}
	if spent >= limit+len(gateways)*cost || spent < limit*95/100 {
		t.Errorf("spent %d of a limit of %d", spent, limit)
	}
}

func TestActualCost_AppliedBeforeResultEnds(t *testing.T) {
	long := formatResult("1", formatCostMeta("12")+`,"content":[{"type":"text","text":"`+strings.Repeat("x", 100_000)+`"}]`)
	g := startGateway(t, buildCreditsPolicy(costInMeta), holdHeaders)
	for i, response := range newJSONAndSSEResponses(long) {
		user := fmt.Sprint("user ", i)
		response.Body = response.Body[:50_000]
		g.sendRequest(askCall.withCostUser(user)).streamResponse(response, 1000)
		g.checkSpent(user, 12)
	}
}
