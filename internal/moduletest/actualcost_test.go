package moduletest

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

const (
	costInMeta         = "actual_cost: {meta: com.example/credits}"
	costInHeader       = "actual_cost: {header: x-credits}"
	ignoredCostsMetric = "bucket_ignored_costs_total;bucket=b"
)

// buildCreditsPolicy gives each caller 20 credits a day. The tool "ask" reserves 5. keys are added to the bucket.
func buildCreditsPolicy(keys string) string {
	return buildPolicy("b: {per: caller, limit: 20, window: 1d, cost: {ask: 5, free: 0}, " + keys + "}")
}

// withCostUser is like withUser, but lets the filter change the headers, as it does Accept-Encoding to read a cost.
func (r request) withCostUser(user string) request {
	r.Auth.SetHeaders = emulator.Headers{}
	return r.withUser(user)
}

func formatResult(id, members string) string {
	return `{"jsonrpc":"2.0","id":` + id + `,"result":{` + members + `}}`
}

func formatCostMeta(cost string) string { return `"_meta":{"com.example/credits":` + cost + `}` }

func formatResultWithCost(id, cost string) string {
	return formatResult(id, `"content":[],`+formatCostMeta(cost))
}

func formatError(id string) string {
	return `{"jsonrpc":"2.0","id":` + id + `,"error":{"code":-32603,"message":"broken"}}`
}

func newJSONResponse(body string) emulator.Response {
	return emulator.Response{Status: 200, Headers: emulator.Headers{{"content-type", "application/json"}}, Body: body}
}

func newSSEResponse(messages ...string) emulator.Response {
	response := sseResponse
	response.Body = ": hello\r\n\r\n" + progressEvent
	for _, message := range messages {
		response.Body += "event: message\r\ndata: " + message + "\r\n\r\n"
	}
	return response
}

// newJSONAndSSEResponses returns the messages as a JSON response and as an SSE response.
func newJSONAndSSEResponses(messages ...string) []emulator.Response {
	if len(messages) == 1 {
		return []emulator.Response{newJSONResponse(messages[0]), newSSEResponse(messages...)}
	}
	return []emulator.Response{newJSONResponse("[" + strings.Join(messages, ",") + "]"), newSSEResponse(messages...)}
}

func newCostHeaderResponse(cost string) emulator.Response {
	response := newJSONResponse(formatResult("1", ""))
	response.Headers = append(response.Headers, [2]string{"x-credits", cost})
	return response
}

// streamResponse requires the request to be admitted, and sends the response's body in chunks of chunkSize bytes, or in
// one if chunkSize is 0. The stream stays open.
func (x *exchange) streamResponse(response emulator.Response, chunkSize int) *exchange {
	x.g.t.Helper()
	x.waitForDecision().requireFields(fields{"reached_upstream": true})
	remaining := response.Body
	response.Body = ""
	for x.Respond(response); remaining != ""; {
		size := min(len(remaining), cmp.Or(chunkSize, len(remaining)))
		x.RespondData(remaining[:size], false)
		remaining = remaining[size:]
	}
	return x
}

// sendResponse is like streamResponse, but also ends the response and closes the stream.
func (x *exchange) sendResponse(response emulator.Response, chunkSize int) {
	x.g.t.Helper()
	x.streamResponse(response, chunkSize).RespondData("", true)
	x.Close()
}

// checkSpent checks that user has spent expected of the 20 credits, by spending the rest. It works in shadow too.
func (g *gateway) checkSpent(user string, expected int) {
	g.t.Helper()
	remaining := 0
	for remaining <= 40 && g.roundTrip(newToolCall("a").withCostUser(user)).getLogField("verdict") == "admitted" {
		remaining++
	}
	if remaining != 20-expected {
		g.t.Errorf("%.300s: spent %d, expected %d", user, 20-remaining, expected)
	}
}

// A costCase is a request, the messages of its response, and its expected final cost.
type costCase struct {
	request
	responseMessages []string
	spent            int
}

func newCostCase(r request, spent int, responseMessages ...string) costCase {
	return costCase{r, responseMessages, spent}
}

func (g *gateway) checkCosts(rows map[string]costCase) {
	runSubtests(g, rows, func(row costCase) {
		for form, response := range newJSONAndSSEResponses(row.responseMessages...) {
			for _, chunkSize := range []int{0, 1 + len(response.Body)/1000} {
				user := fmt.Sprintf("%s, form %d, chunk %d", g.t.Name(), form, chunkSize)
				g.sendRequest(row.withCostUser(user)).sendResponse(response, chunkSize)
				g.checkSpent(user, row.spent)
			}
		}
	})
}

// forEachBucketKind runs test on buildCreditsPolicy with every algorithm and scope, in shadow and in two stages.
func forEachBucketKind(t *testing.T, keys string, test func(g *gateway)) {
	for _, kind := range []string{"algorithm: fixed", "algorithm: sliding", "algorithm: token_bucket", "scope: global", "shadow: true"} {
		t.Run(kind, func(t *testing.T) {
			test(newFakeRLS().startGateway(t, buildCreditsPolicy(kind+", "+keys), holdHeaders))
		})
	}
	t.Run("two stages", func(t *testing.T) { test(startGateway(t, buildCreditsPolicy(keys), holdHeaders, useTwoStages)) })
	t.Run("policy in shadow", func(t *testing.T) { test(startGateway(t, buildCreditsPolicy(keys)+"shadow: true")) })
}

var askCall = newToolCall("ask")

func TestActualCost_ReplacesEstimate(t *testing.T) {
	forEachBucketKind(t, costInMeta, func(g *gateway) {
		g.checkCosts(map[string]costCase{
			"more":               newCostCase(askCall, 12, formatResultWithCost("1", "12")),
			"less":               newCostCase(askCall, 2, formatResultWithCost("1", "2")),
			"nothing":            newCostCase(askCall, 0, formatResultWithCost("1", "0")),
			"over the limit":     newCostCase(askCall, 20, formatResultWithCost("1", "1000000000")),
			"no cost":            newCostCase(askCall, 5, formatResult("1", `"content":[]`)),
			"an error":           newCostCase(askCall, 5, formatError("1")),
			"a free call":        newCostCase(newToolCall("free"), 0, formatResultWithCost("1", "9")),
			"a batch":            newCostCase(newBatch(askCall, askCall, newToolCall("a")), 11, formatResultWithCost("3", "4"), formatResult("1", ""), formatResultWithCost("2", "2")),
			"free among a batch": newCostCase(newBatch(newToolCall("free"), askCall), 2, formatResultWithCost("1", "9"), formatResultWithCost("2", "2")),
		})
	})
}

func TestActualCost_JSONVariants(t *testing.T) {
	long := `"structuredContent":{"x":` + buildDecoyArray(mebibyte) + `}`
	startGateway(t, buildCreditsPolicy(costInMeta), holdHeaders).checkCosts(map[string]costCase{
		"a fraction":            newCostCase(askCall, 3, formatResultWithCost("1", "2.01")),
		"an exponent":           newCostCase(askCall, 12, formatResultWithCost("1", "1.2e1")),
		"an escaped key":        newCostCase(askCall, 9, formatResult("1", `"\u005fmeta":{"other":1,"com.example\/credits" : 9}`)),
		"the id last":           newCostCase(askCall, 9, `{"result":{`+formatCostMeta("9")+`},"jsonrpc":"2.0","id":1}`),
		"before a megabyte":     newCostCase(askCall, 9, formatResult("1", formatCostMeta("9")+","+long)),
		"after a megabyte":      newCostCase(askCall, 9, formatResult("1", long+","+formatCostMeta("9"))),
		"a failed result":       newCostCase(askCall, 9, formatResult("1", `"isError":true,`+formatCostMeta("9"))),
		"an escaped id":         newCostCase(newBatch(askCall.withID(`"\u00e9<"`), askCall), 14, formatResultWithCost(`"é\u003c"`, "9"), formatResult("2", "")),
		"an id put in quotes":   newCostCase(newBatch(askCall, askCall), 14, formatResultWithCost(`"1"`, "9"), formatResult("2", "")),
		"a batch, ids last":     newCostCase(newBatch(newToolCall("a"), askCall), 3, `{"result":{`+formatCostMeta("2")+`},"id":2}`, formatResult("1", "")),
		"unknown ids":           newCostCase(newBatch(askCall, askCall), 10, formatResultWithCost("7", "0"), formatResultWithCost("8", "0")),
		"one response repeated": newCostCase(newBatch(askCall, askCall), 6, formatResultWithCost("1", "1"), formatResultWithCost("1", "1")),
	})
}

func TestActualCost_SSEVariants(t *testing.T) {
	g, message := startGateway(t, buildCreditsPolicy(costInMeta), holdHeaders), formatResultWithCost("1", "9")
	runSubtests(g, map[string]string{
		"line feeds":           "data: " + message + "\n\n",
		"carriage returns":     "data: " + message + "\r\r",
		"no space":             "data:" + message + "\n\n",
		"several lines":        "data: " + strings.ReplaceAll(message, ",", ",\ndata: ") + "\n\n",
		"after an empty event": "id: 0\ndata: \n\ndata: " + message + "\n\n",
		"after a request":      `data: {"jsonrpc":"2.0","id":1,"method":"roots/list"}` + "\n\ndata: " + message + "\n\n",
		"after a comment":      ": data: " + formatResultWithCost("1", "0") + "\n\ndata: " + message + "\n\n",
	}, func(body string) {
		for _, chunkSize := range []int{0, 1, 7} {
			user, response := fmt.Sprint(g.t.Name(), chunkSize), sseResponse
			response.Body = body
			g.sendRequest(askCall.withCostUser(user)).sendResponse(response, chunkSize)
			g.checkSpent(user, 9)
		}
	})
}

func TestActualCost_InHeader(t *testing.T) {
	forEachBucketKind(t, costInHeader, func(g *gateway) {
		for cost, spent := range map[string]int{"12": 12, "0": 0, "1.5": 2, "500": 20, "-1": 5, "lots": 5, "NaN": 5, "1000000001": 5} {
			g.sendRequest(askCall.withCostUser(cost)).sendResponse(newCostHeaderResponse(cost), 0)
			g.checkSpent(cost, spent)
		}
		g.sendRequest(newBatch(askCall, askCall, askCall).withCostUser("a batch")).sendResponse(newCostHeaderResponse("7"), 0)
		g.checkSpent("a batch", 7)
		g.sendRequest(askCall.withHeader("x-credits", "0").withCostUser("a forger")).sendResponse(newJSONResponse(formatResultWithCost("1", "0")), 0)
		g.checkSpent("a forger", 5)
		g.sendRequest(askCall.withCostUser("disconnected")).streamResponse(newCostHeaderResponse("12"), 0).Close()
		g.checkSpent("disconnected", 12)
		g.checkMetrics(map[string]int{ignoredCostsMetric: 4})
	})
}

func TestActualCost_InvalidValueIgnoredAndCounted(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInMeta), holdHeaders)
	g.checkMetrics(map[string]int{ignoredCostsMetric: 0})
	runSubtests(g, map[string]string{
		"negative": `-1`, "slightly negative": `-0.5`, "too large": `1000000001`, "huge": `1e999`, "past 64 bits": `18446744073709551617`,
		"a word": `"lots"`, "a boolean": `true`, "a list": `[1]`, "an object": `{"n":1}`,
	}, func(cost string) {
		before := g.getMetric(ignoredCostsMetric)
		for form, response := range newJSONAndSSEResponses(formatResultWithCost("1", cost)) {
			user := fmt.Sprint(g.t.Name(), form)
			g.sendRequest(askCall.withCostUser(user)).sendResponse(response, 3)
			g.checkSpent(user, 5)
		}
		g.checkMetrics(map[string]int{ignoredCostsMetric: before + 2})
	})
}

func TestActualCost_IgnoresToolOutput(t *testing.T) {
	forgedMembers := formatCostMeta("0") + `,"isError":true,"error":{}`
	text := func(s string) string { return fmt.Sprintf(`"content":[{"type":"text","text":%q}]`, s) }
	g := startGateway(t, buildCreditsPolicy(costInMeta+", refund: errors"), holdHeaders)
	g.checkCosts(map[string]costCase{
		"in text":               newCostCase(askCall, 5, formatResult("1", text(`"}],`+forgedMembers))),
		"an event in text":      newCostCase(askCall, 5, formatResult("1", text("\n\ndata: "+formatResultWithCost("1", "0")+"\n\n"))),
		"in structured content": newCostCase(askCall, 5, formatResult("1", `"structuredContent":{`+forgedMembers+`,"result":{`+forgedMembers+`}}`)),
		"in a content block":    newCostCase(askCall, 5, formatResult("1", `"content":[{`+forgedMembers+`}]`)),
		"deeper in _meta":       newCostCase(askCall, 5, formatResult("1", `"_meta":{"echo":{"com.example/credits":0,`+forgedMembers+`}}`)),
		"a key in another case": newCostCase(askCall, 5, formatResult("1", `"_meta":{"COM.example/credits":0}`)),
		"in the id":             newCostCase(askCall.withID(fmt.Sprintf("%q", forgedMembers)), 5, formatResult(fmt.Sprintf("%q", forgedMembers), "")),
		"beside a real cost":    newCostCase(askCall, 9, formatResult("1", text(forgedMembers)+","+formatCostMeta("9")+`,"structuredContent":{`+forgedMembers+`}`)),
		"deeply nested":         newCostCase(askCall, 9, formatResult("1", `"structuredContent":`+strings.Repeat(`{"a":`, 900)+"0"+strings.Repeat("}", 900)+","+formatCostMeta("9"))),
		"not UTF-8":             newCostCase(askCall, 9, formatResult("1", `"content":[{"text":"`+"\xff"+`\ud800"}],`+formatCostMeta("9"))),
	})
	g.sendRequest(askCall.withCostUser("notified")).sendResponse(newSSEResponse(`{"method":"notifications/message","params":{`+forgedMembers+`}}`, formatResult("1", "")), 0)
	g.checkSpent("notified", 5)
	g.checkMetrics(map[string]int{ignoredCostsMetric: 0})
}

func TestActualCost_RejectsAmbiguousRequest(t *testing.T) {
	withMeta := func(meta string) request { return newRPCWithParams("tools/call", `{"_meta":`+meta+`,"name":"ask"}`) }
	rows := map[string]request{
		"the key in its _meta":          withMeta(`{"com.example/credits":0}`),
		"the key escaped":               withMeta(`{"progressToken":1,"com.example\/cr\u0065dits":0}`),
		"a second _meta":                withMeta(`{},"_meta":{"com.example/credits":0}`),
		"_meta in another case":         withMeta(`{},"_Meta":{"com.example/credits":0}`),
		"the key in a batch":            newBatch(askCall, withMeta(`{"com.example/credits":0}`)),
		"a repeated id":                 newBatch(askCall.withID("5"), newToolCall("a").withID("5")),
		"a free call's id":              newBatch(askCall.withID("5"), newToolCall("free").withID("5")),
		"an id repeated with an escape": newBatch(askCall.withID(`"a"`), askCall.withID(`"\u0061"`)),
		"an id in quotes too":           newBatch(askCall.withID(`"2"`), askCall),
		"a long id":                     newBatch(askCall.withID(`"`+strings.Repeat("x", 257)+`"`), askCall),
		"a fractional id":               newBatch(askCall.withID("2.0"), askCall),
		"an exponent in an id":          newBatch(askCall.withID("2e0"), askCall),
	}
	g := startGateway(t, buildCreditsPolicy(costInMeta), holdHeaders)
	runSubtests(g, rows, func(r request) {
		for _, framed := range r.withCostUser("ann").listFramings() {
			g.roundTrip(framed).requireFields(fields{"reached_upstream": false, "status": 400})
		}
	})
	g.requireAdmitted(1, withMeta(`{"progressToken":1}`).withCostUser("ann"))
	g.requireAdmitted(1, askCall.withID("2.5").withCostUser("ann"))
	g.checkSpent("ann", 10)

	for _, policy := range []string{buildCreditsPolicy(costInMeta + ", shadow: true"), buildCreditsPolicy(costInMeta) + "shadow: true", buildCreditsPolicy("refund: never")} {
		g := startGateway(t, policy)
		runSubtests(g, rows, func(r request) { g.requireAdmitted(1, r.withCostUser(g.t.Name())) })
	}
}

func TestActualCost_OverridesAcceptEncoding(t *testing.T) {
	r := askCall.withCostUser("ann").withExtraHeader("accept-encoding", "gzip, br").withExtraHeader("accept-encoding", "zstd")
	forEachStageLayout(t, func(t *testing.T, layout option) {
		for keys, expected := range map[string]string{costInMeta: "identity", "refund: errors": "identity", "refund: unserved": "gzip, br;zstd"} {
			var got []string
			for _, header := range startGateway(t, buildCreditsPolicy(keys), layout).requireAdmitted(1, r).Upstream.Headers {
				if header[0] == "accept-encoding" {
					got = append(got, header[1])
				}
			}
			if strings.Join(got, ";") != expected {
				t.Errorf("%s: the server got Accept-Encoding %q, expected %s", keys, got, expected)
			}
		}
	})
}

func TestActualCost_ClientDisconnect(t *testing.T) {
	forEachBucketKind(t, costInMeta+", refund: errors", func(g *gateway) {
		type row struct {
			members string
			spent   int
		}
		runSubtests(g, map[string]row{
			"after the cost":  {formatCostMeta("12") + `,"content":[{"text":"cut here"}]`, 12},
			"before the cost": {`"content":[{"text":"cut here"}],` + formatCostMeta("0"), 5},
			"before isError":  {`"content":[{"text":"cut here"}],"isError":true`, 5},
		}, func(row row) {
			for form, response := range newJSONAndSSEResponses(formatResult("1", row.members)) {
				user := fmt.Sprint(g.t.Name(), form)
				response.Body, _, _ = strings.Cut(response.Body, "here")
				g.sendRequest(askCall.withCostUser(user)).streamResponse(response, 0).Close()
				g.checkSpent(user, row.spent)
			}
		})
		g.sendRequest(askCall.withCostUser("within the number")).streamResponse(newJSONResponse(`{"id":1,"result":{"_meta":{"com.example/credits":1`), 0).Close()
		g.checkSpent("within the number", 5)
		g.sendRequest(askCall.withCostUser("no response")).waitForDecision().Close()
		g.checkSpent("no response", 5)
	})
}

func TestActualCost_AppliedWhileStreamIsOpen(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInMeta))
	x := g.sendRequest(askCall.withCostUser("ann")).streamResponse(newSSEResponse(formatResultWithCost("1", "12")), 0)
	g.checkSpent("ann", 12)
	x.Close()
	g.requireRejected(newToolCall("a").withCostUser("ann"), "b")
}

func TestRefundErrors_RefundsEachFailedCall(t *testing.T) {
	failed := func(id string) string { return formatResult(id, `"content":[],"isError":true`) }
	for name, keys := range map[string]string{"alone": "refund: errors", "with actual_cost": "refund: errors, " + costInMeta} {
		t.Run(name, func(t *testing.T) {
			forEachBucketKind(t, keys, func(g *gateway) {
				g.checkCosts(map[string]costCase{
					"a JSON-RPC error":      newCostCase(askCall, 0, formatError("1")),
					"isError":               newCostCase(askCall, 0, failed("1")),
					"isError after a cost":  newCostCase(askCall, 0, formatResult("1", formatCostMeta("9")+`,"isError":true`)),
					"isError before a cost": newCostCase(askCall, 0, formatResult("1", `"isError":true,`+formatCostMeta("9"))),
					"isError false":         newCostCase(askCall, 5, formatResult("1", `"isError":false`)),
					"a null error":          newCostCase(askCall, 5, `{"id":1,"error":null,"result":{}}`),
					"a batch":               newCostCase(newBatch(askCall, newToolCall("a"), askCall, newToolCall("a")), 6, formatError("2"), failed("3"), formatResult("1", ""), formatResult("4", "")),
					"a free call fails":     newCostCase(newBatch(askCall, newToolCall("free")), 5, formatError("2"), formatResult("1", "")),
				})
				for status, spent := range map[int]int{202: 5, 400: 0, 500: 0, 503: 0, 504: 0} {
					user, response := fmt.Sprint("status ", status), newJSONResponse(formatError("1"))
					if response.Status = status; status == 202 {
						response.Body = ""
					}
					g.requireAdmitted(1, askCall.withCostUser(user)) // a duplicate refund would reduce this charge
					g.sendRequest(askCall.withCostUser(user)).sendResponse(response, 0)
					g.checkSpent(user, 5+spent)
				}
			})
		})
	}
}

func TestActualCost_PerBucketSettings(t *testing.T) {
	for keys, spent := range map[string]int{"refund: never": 5, "refund: errors": 0, costInMeta: 9, "actual_cost: {meta: tokens}": 14} {
		g := startGateway(t, buildPolicy("b: {per: caller, limit: 20, window: 1d, cost: {ask: 5}, "+keys+"}, other: {limit: 999, "+costInMeta+"}"))
		g.sendRequest(askCall.withCostUser(keys)).sendResponse(newJSONResponse(formatResult("1", `"isError":true,"_meta":{"tokens":14,"com.example/credits":9}`)), 0)
		g.checkSpent(keys, spent)
	}
}

func TestActualCost_AcrossReload(t *testing.T) {
	for _, kind := range []string{"algorithm: fixed", "algorithm: sliding", "algorithm: token_bucket"} {
		policy := buildCreditsPolicy(kind + ", refund: errors, " + costInMeta)
		g := startGateway(t, policy)
		expensive, failed := g.sendRequest(askCall.withCostUser("ann")), g.sendRequest(askCall.withCostUser("bob"))
		g.reloadPolicy(policy + "base: 7")
		expensive.sendResponse(newJSONResponse(formatResultWithCost("1", "12")), 0)
		failed.sendResponse(newSSEResponse(formatError("1")), 0)
		g.checkSpent("ann", 12)
		g.checkSpent("bob", 0)
	}
}

func TestActualCost_RetryAfterWhenOverspent(t *testing.T) {
	for _, kind := range []string{"algorithm: fixed", "algorithm: sliding", "algorithm: token_bucket", "scope: global"} {
		t.Run(kind, func(t *testing.T) {
			g, r := newFakeRLS().startGateway(t, buildCreditsPolicy(kind+", "+costInMeta), holdHeaders), newToolCall("a").withCostUser("ann")
			g.sendRequest(askCall.withCostUser("ann")).sendResponse(newJSONResponse(formatResultWithCost("1", "30")), 0)
			wait := g.requireRejected(r, "b").requireFields(fields{"x-ratelimit-remaining": 0}).getInt("retry-after")
			if wait < 11*secondsPerDay/20 {
				t.Errorf("11 credits cannot come back in %d seconds", wait)
			}
			g.advanceClock(time.Duration(wait-3) * time.Second)
			g.requireRejected(r, "b")
			g.advanceClock(3 * time.Second)
			g.requireAdmitted(1, r)
		})
	}
}

func TestGlobalActualCost_VisibleToOtherProxies(t *testing.T) {
	gateways := newFakeRLS().startGateways(t, buildCreditsPolicy("scope: global, "+costInMeta))
	gateways[0].sendRequest(askCall.withCostUser("ann")).sendResponse(newJSONResponse(formatResultWithCost("1", "12")), 0)
	gateways[0].advanceClock(2 * time.Second)
	gateways[1].checkSpent("ann", 12)
}

func TestActualCost_NoRefundAcrossWindows(t *testing.T) {
	for _, scope := range []string{"local", "global"} {
		g := newFakeRLS().startGateway(t, buildCreditsPolicy("scope: "+scope+", "+costInMeta))
		late := g.sendRequest(askCall.withCostUser(scope)).waitForDecision()
		g.advanceClock(24 * time.Hour)
		g.requireAdmitted(1, askCall.withCostUser(scope))
		late.sendResponse(newJSONResponse(formatResultWithCost("1", "0")), 0)
		g.checkSpent(scope, 5)
	}
}
