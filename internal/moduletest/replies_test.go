package moduletest

import (
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// startExhaustedGateway starts a gateway whose bucket b is exhausted for the next minute.
func startExhaustedGateway(t *testing.T, policy string) *gateway {
	t.Helper()
	g := startGateway(t, "buckets: {b: {limit: 2}}\n"+policy)
	g.requireAdmitted(2, newToolCall("a"))
	return g
}

func TestReply_ErrorCodeByProtocolVersion(t *testing.T) {
	g, pinned := startExhaustedGateway(t, ""), startExhaustedGateway(t, "error_code: -32029")
	for version, code := range map[string]int{"": -32029, "2025-03-26": -32029, "2025-11-25": -32029, "2026-07-28": 429, "2027-06-01": 429} {
		r := newRPC("tools/list").withHeader("mcp-protocol-version", version)
		g.requireRejected(r, "b").requireFields(fields{"$.error.code": code})
		pinned.requireRejected(r, "b").requireFields(fields{"$.error.code": -32029})
	}
	g.injectFault(emulator.Failure)
	if code := g.roundTrip(newToolCall("a").withHeader("mcp-protocol-version", "2026-07-28")).getInt("$.error.code"); code <= -32020 && code >= -32099 {
		t.Errorf("the unavailable reply uses the reserved code %d", code)
	}
}

func TestReply_EchoesIDExactly(t *testing.T) {
	g := startGateway(t, "buckets: {b: {limit: 0}}")
	for _, id := range []string{`0`, `-0`, `9007199254740993`, `1.50e+2`, `""`, `"7"`, `"\u00e9\"<é>\/"`, `"${limit}"`, `"` + strings.Repeat("i", 200) + `"`} {
		for _, r := range newToolCall("a").withID(id).listFramings() {
			g.requireRejected(r, "b").requireFields(fields{"status": 200, "$.id": rawJSON(id)})
		}
	}
}

func TestReply_Formats(t *testing.T) {
	asError := fields{"$.jsonrpc": "2.0", "$.id": 1, "$.error.code": -32029, "$.error.data.retry_after": 60, "$.result": nil}
	asResult := fields{
		"$.jsonrpc": "2.0", "$.id": 1, "$.error": nil, "$.result.isError": true, "$.result.resultType": "complete", "$.result.structuredContent": neverEmitted{},
		"$.result.content.0.type": "text", "$.result.content.0.text": substring("60 seconds"),
	}
	for _, row := range []struct {
		endpoint   string
		status     int
		tool, list fields
	}{
		{"reply: error", 200, asError, asError},
		{"reply: http", 429, asError, asError},
		{"reply: tool_result", 200, asResult, asError},
		{"protocol: mcp-sse", 429, asError, asError},
		{"protocol: mcp-sse, reply: tool_result", 429, asError, asError},
	} {
		g := startExhaustedGateway(t, "endpoints: {mcp: {"+row.endpoint+"}}")
		g.requireRejected(newToolCall("a"), "b").requireFields(overLimitFields(row.status, 2, 60)).requireFields(row.tool)
		g.requireRejected(newRPC("tools/list"), "b").requireFields(overLimitFields(row.status, 2, 60)).requireFields(row.list)
		// HTTP 200 without the request's id breaks clients.
		for _, r := range []request{newNotification("tools/call"), newToolCall("a").withID("null"), newRequest("GET", "/mcp"), newBatch(newNotification("a"), newNotification("b"))} {
			g.requireRejected(r, "b").requireFields(overLimitFields(429, 2, 60)).requireFields(fields{"$.id": nil, "$.error.data.code": "rate_limited"})
		}
		// The id of a response belongs to the server's request, so the reply must not be a JSON-RPC response to that
		// id.
		g.requireRejected(newPost(`{"jsonrpc":"2.0","id":1,"result":{}}`), "b").requireFields(overLimitFields(429, 2, 60))
	}
}

func TestReply_FormatPerBatchMessage(t *testing.T) {
	startExhaustedGateway(t, "endpoints: {mcp: {reply: tool_result}}").requireRejected(newBatch(newToolCall("a"), newRPC("ping")), "b").
		requireFields(fields{"status": 200, "$.#": 2, "$.0.result.isError": true, "$.1.error.code": -32029, "$.1.id": 2})
}

func TestReply_CustomTemplate(t *testing.T) {
	g := startGateway(t, `
buckets: {b: {limit: 1, window: 1h, code: quota}}
endpoints: {mcp: {reply: mine, unavailable: down}}
replies:
  mine:
    status: 402
    headers: {X-Wait: "${retry_after}s", Link: <https://example.com/plans>}
    body: {id: "${id}", text: "${id} in ${bucket}: ${advice}", all: ["${code}", "${limit}", "${window}", "${retry_after_ms}", "${status}", true, null]}
  down: {status: 500, body: {why: "${code}", wait: "${retry_after}"}}`)
	g.requireRemaining(1, newToolCall("a").withID("7"), "b").requireFields(overLimitFields(402, 1, 3600)).requireFields(fields{
		"x-wait": "3600s", "link": "<https://example.com/plans>",
		"$.id": 7, "$.text": "7 in b: Try again in 3600s.", "$.all.0": "quota", "$.all.1": 1, "$.all.2": 3600, "$.all.3": 3600000, "$.all.5": true,
	})
	g.requireRejected(newNotification("a"), "b").requireFields(fields{"status": 402, "$.id": nil})
	g.injectFault(emulator.Failure)
	g.roundTrip(newToolCall("a")).requireFields(fields{"status": 500, "body": jsonValue(`{"why":"rate_limit_unavailable"}`)})
}

func TestReply_HTTPEndpoint(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1}"))
	g.requireRemaining(1, newPost("not JSON").withPath("/api/a"), "b").requireFields(overLimitFields(429, 1, 60)).
		requireFields(fields{"$.error": "rate_limited", "$.retry_after": 60, "$.jsonrpc": nil, "log.class": nil})
}

func TestReply_CostOverLimitHasNoRetryAfter(t *testing.T) {
	for _, algorithm := range append([]string{"in_flight"}, windowAlgorithms...) {
		g := startGateway(t, buildPolicy(`a: {limit: 1, window: 24h}, zero: {match: {tool: zero}, limit: 0, algorithm: `+algorithm+`},
b: {match: {method: tools/call}, limit: 3, cost: {big: 4}, algorithm: `+algorithm+`}`))
		g.requireAdmitted(1, newRPC("ping")) // so that a bucket with a finite wait rejects too
		noRetryFields := fields{"retry-after": nil, "body": substring("Waiting will not help"), "$.error.data.retry_after": nil, "$.error.data.retryAfterMs": nil}
		g.requireRejected(newToolCall("zero"), "zero").requireFields(noRetryFields).requireFields(fields{"x-ratelimit-remaining": 0})
		g.requireRejected(newToolCall("big"), "b").requireFields(noRetryFields).requireFields(fields{"x-ratelimit-remaining": 3})
	}
	g := startGateway(t, buildPolicy("b: {limit: 10, burst: 2, algorithm: token_bucket}"))
	g.requireRejected(newRepeatedBatch(3, newToolCall("a")), "b").requireFields(fields{"retry-after": nil, "body": substring("Waiting will not help")})
}

func TestReply_CORSHeaders(t *testing.T) {
	g := startExhaustedGateway(t, "cors: {origins: [https://app.example.com, 'https://*.example.org'], credentials: true}")
	for _, origin := range []string{"https://app.example.com", "https://a.example.org"} {
		for _, r := range []request{newToolCall("a"), newPost("{"), newRequest("GET", "/mcp")} {
			g.roundTrip(r.withHeader("origin", origin)).requireFields(fields{
				"reached_upstream": false, "access-control-allow-origin": origin, "access-control-allow-credentials": true,
				"access-control-expose-headers": substring("etry-"), "vary": substring("rigin"),
			})
		}
	}
	for _, origin := range []string{"", "null", "https://app.example.com.evil.test", "http://app.example.com", "https://evilexample.org"} {
		g.requireRejected(newToolCall("a").withHeader("origin", origin), "b").requireFields(fields{"access-control-allow-origin": nil})
	}
	g.advanceClock(time.Minute)
	g.requireAdmitted(1, newToolCall("a").withHeader("origin", "https://app.example.com")).requireFields(fields{"access-control-allow-origin": nil})
	startExhaustedGateway(t, "").requireRejected(newToolCall("a").withHeader("origin", "https://app.example.com"), "b").requireFields(fields{"access-control-allow-origin": nil})
}

func TestBudgetHeaders_DefaultAcrossStages(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, buildPolicy("tries: {per: ip, limit: 10, window: 1h, before_auth: true}, calls: {per: caller, limit: 5}"), layout)
		limits := func(limit, remaining, reset int) fields {
			return fields{"x-ratelimit-limit": limit, "x-ratelimit-remaining": remaining, "x-ratelimit-reset": reset, "retry-after": nil}
		}
		g.advanceClock(20 * time.Second)
		g.requireAdmitted(2, newToolCall("a").withKey("1")).requireFields(limits(5, 3, 40))
		g.requireAdmitted(5, newToolCall("a").withKey("2")).requireFields(limits(5, 0, 40))
		g.requireAdmitted(1, newToolCall("a").withKey("3")).requireFields(limits(10, 2, 3580))

		server := func(remaining string) emulator.Response {
			return emulator.Response{Status: 200, Headers: emulator.Headers{{"x-ratelimit-limit", "99"}, {"x-ratelimit-remaining", remaining}, {"x-ratelimit-reset", "7"}}}
		}
		g.sendRequest(newToolCall("a").withAddress("192.0.2.2")).finishWith(server("1")).requireFields(limits(99, 1, 7))
		x := g.sendRequest(newToolCall("a").withAddress("192.0.2.2")).finishWith(server("98")).requireFields(limits(5, 3, 40))
		if len(x.Response.Headers) != 4 {
			t.Errorf("a header is repeated: %v", x)
		}
		// The first stage must not overwrite the second's rejection, even when it is as near its own limit.
		g.requireAdmitted(1, newToolCall("a").withKey("4"))
		g.requireRejected(newToolCall("a").withKey("2"), "calls").requireFields(overLimitFields(200, 5, 40))
	})
}
