package moduletest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

const inputRequired = `"resultType":"input_required","inputRequests":{"q":{"method":"elicitation/create"}},"requestState":"s"`

// stateless makes r a request of revision 2026-07-28.
func (r request) stateless() request { return r.withHeader("mcp-protocol-version", "2026-07-28") }

// exchangeJSON sends r, which must be admitted, and responds with a result that has members.
func (g *gateway) exchangeJSON(r request, members string) *exchange {
	g.t.Helper()
	x := g.sendRequest(r)
	x.sendResponse(newJSONResponse(formatResult("1", members)), 0)
	return x
}

func TestInterim_RefundedUnlessItHasOutputOrCost(t *testing.T) {
	long := `"` + strings.Repeat("x", 20_000) + `"`
	ask := askCall.stateless()
	forged := newRPCWithParams("tools/call", `{"name":"ask","requestState":"s","inputResponses":{},"resultType":"input_required"}`)
	forEachBucketKind(t, costInMeta, func(g *gateway) {
		g.checkCosts(map[string]costCase{
			"a question":                 newCostCase(ask, 0, formatResult("1", inputRequired)),
			"with empty content":         newCostCase(ask, 0, formatResult("1", `"content":[],"structuredContent":null,`+inputRequired)),
			"a long state":               newCostCase(ask, 0, formatResult("1", `"requestState":`+long+`,"resultType":"input_required"`)),
			"a prompt":                   newCostCase(newRPCWithParams("prompts/get", `{"name":"p"}`).stateless(), 0, formatResult("1", inputRequired)),
			"a reported cost":            newCostCase(ask, 2, formatResult("1", inputRequired+","+formatCostMeta("2"))),
			"a forged requestState":      newCostCase(forged.stateless(), 5, formatResult("1", `"resultType":"complete","content":[]`)),
			"echoed in the output":       newCostCase(ask, 5, formatResult("1", `"structuredContent":{`+inputRequired+`}`)),
			"echoed beside the output":   newCostCase(ask, 5, formatResult("1", inputRequired+`,"content":[{"text":`+long+`}]`)),
			"echoed with no question":    newCostCase(ask, 5, formatResult("1", `"resultType":"input_required"`)),
			"a revision without rounds":  newCostCase(askCall, 5, formatResult("1", inputRequired)),
			"a method without rounds":    newCostCase(newRPC("tools/list").stateless(), 1, formatResult("1", inputRequired)),
			"cut short before its close": newCostCase(ask, 5, strings.TrimSuffix(formatResult("1", inputRequired), "}}")),
		})
	})
}

func TestInterim_ConfirmedCallRunsOnce(t *testing.T) {
	g := startGateway(t, buildPolicy("hourly: {limit: 1, window: 1h}, minute: {limit: 9}"))
	g.exchangeJSON(renderCall.stateless(), inputRequired).requireFields(fields{"log.charges": "hourly:0"})
	g.exchangeJSON(renderCall.stateless(), `"content":[{}]`).requireFields(fields{"log.charges": "hourly:1"})
	g.requireRejected(renderCall.stateless(), "hourly")
}

func TestInterim_CountedInShortWindowsAndWithRefundNever(t *testing.T) {
	for _, keys := range []string{"window: 1m", "window: 1d, refund: never"} {
		g := startGateway(t, buildPolicy("quota: {limit: 9, window: 1h}, b: {limit: 1, "+keys+"}"))
		g.exchangeJSON(renderCall.stateless(), inputRequired)
		g.requireRejected(renderCall, "b")
	}
}

func TestInterim_HeaderCostStands(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInHeader))
	response := newCostHeaderResponse("3")
	response.Body = formatResult("1", inputRequired)
	g.sendRequest(askCall.stateless().withCostUser("a")).sendResponse(response, 0)
	g.checkSpent("a", 3)
}

func TestInterim_RefundsAreCappedForEachCaller(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInMeta))
	round := askCall.stateless().withCostUser("endless")
	for range 60 + 2 {
		g.exchangeJSON(round, inputRequired)
	}
	g.exchangeJSON(askCall.stateless().withCostUser("other"), inputRequired)
	g.advanceClock(62 * time.Second)
	g.exchangeJSON(round, inputRequired)
	g.checkSpent("endless", 10)
	g.checkSpent("other", 0)
}

func TestResponseBody_ReadOnlyWhereACountCanChange(t *testing.T) {
	for _, row := range []struct {
		bucket string
		r      request
		isRead bool
	}{
		{"window: 1m", renderCall.stateless(), false},
		{"window: 1d", renderCall, false},
		{"window: 1d, refund: never", renderCall.stateless(), false},
		{"window: 1d", newRPC("ping").stateless(), false},
		{"window: 1d", renderCall.stateless(), true},
		{"algorithm: in_flight", renderCall, true},
	} {
		g := startGateway(t, buildPolicy("b: {limit: 9, "+row.bucket+"}"))
		g.sendRequest(row.r).sendResponse(newJSONResponse("not JSON"), 0)
		if isRead := g.getMetric("unread_responses_total;cause=malformed") > 0; isRead != row.isRead {
			t.Errorf("%s, %v: the body is read: %t, expected %t", row.bucket, row.r, isRead, row.isRead)
		}
	}
}

func TestActualCost_ReadPastNonFiniteNumbersAndByteOrderMark(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInMeta))
	rows := map[string]costCase{"as the cost": newCostCase(askCall, 5, formatResultWithCost("1", "NaN"))}
	for _, number := range []string{"NaN", "Infinity", "-Infinity"} {
		for name, members := range map[string]string{
			"member": `"x":` + number,
			"short":  `"structuredContent":{"x":` + number + `}`,
			"long":   `"structuredContent":[` + strings.Repeat(number+", ", 999) + `1]`,
		} {
			rows[name+number] = newCostCase(askCall, 7, formatResult("1", members+","+formatCostMeta("7")))
		}
	}
	g.checkCosts(rows)
	for _, chunkSize := range []int{0, 1} {
		response := sseResponse
		response.Body = "\ufeffdata: " + formatResultWithCost("1", "7") + "\n\n"
		user := fmt.Sprint("mark", chunkSize)
		g.sendRequest(askCall.withCostUser(user)).sendResponse(response, chunkSize)
		g.checkSpent(user, 7)
	}
}

func TestUnreadResponse_CostStandsAndCauseIsReported(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInMeta))
	compressed := newJSONResponse("\x1f\x8b")
	compressed.Headers = append(compressed.Headers, [2]string{"content-encoding", "gzip"})
	for cause, response := range map[string]emulator.Response{
		"encoding": compressed, "malformed": newSSEResponse(formatResult("1", `"x":?,`+formatCostMeta("7"))),
	} {
		x := g.sendRequest(askCall.withCostUser(cause))
		x.sendResponse(response, 0)
		x.requireFields(fields{"log.unread": cause, "log.charges": "b:5"})
		g.checkMetrics(map[string]int{"unread_responses_total;cause=" + cause: 1})
		g.checkSpent(cause, 5)
	}
	g.sendRequest(askCall).sendResponse(newSSEResponse("ping", formatResultWithCost("1", "7")), 0)
	g.sendRequest(askCall).sendResponse(emulator.Response{Status: 500, Body: "<html>"}, 0)
	g.checkMetrics(map[string]int{"unread_responses_total;cause=malformed": 1})
}

func TestBrokenStream_RefundedOnlyIfUpstreamResetsIt(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy("refund: errors"))
	for user, row := range map[string]struct {
		r     request
		end   func(*exchange)
		spent int
	}{
		"reset":      {askCall, func(x *exchange) { x.ResetUpstream() }, 0},
		"disconnect": {askCall, func(*exchange) {}, 5},
		"clean end":  {askCall, func(x *exchange) { x.RespondData("", true) }, 5},
		"reset after one result of two": {newRepeatedBatch(2, askCall), func(x *exchange) {
			x.RespondData(resultEvent, false)
			x.ResetUpstream()
		}, 5},
	} {
		x := g.sendRequest(row.r.withCostUser(user)).streamResponse(newSSEResponse(), 0)
		x.requireFields(fields{"log.awaiting": "result"})
		row.end(x)
		x.Close()
		g.checkSpent(user, row.spent)
	}
}

func TestActualCost_ShortWaitWhileEstimatesAreOpen(t *testing.T) {
	forEachBucketKind(t, costInMeta, func(g *gateway) {
		ask := askCall.withCostUser("a")
		var running []*exchange
		for range 4 {
			running = append(running, g.sendRequest(ask).waitForDecision())
		}
		x := g.roundTrip(ask)
		if !x.reachedUpstream() {
			x.requireFields(fields{"retry-after": 1})
		}
		for _, call := range running {
			call.sendResponse(newJSONResponse(formatResultWithCost("1", "4")), 0)
			call.requireFields(fields{"log.charges": "b:4"})
		}
		x = g.roundTrip(ask)
		if wait := x.Response.Headers.Get("retry-after"); !x.reachedUpstream() && len(wait) < 4 {
			g.t.Errorf("the wait is %q once the costs are final, expected hours", wait)
		}
		g.checkSpent("a", 16)
	})
}
