package moduletest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

func TestBudgetHeaders_DescribeMinRemainingBucket(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, buildPolicy("wide: {limit: 99}, narrow: {per: caller, limit: 5, window: 1h, cost: 2}")+planIdentities+`
tiers: [{name: pro, match: {plan: pro}, limits: {narrow: 9}}]
budget_headers:
  x-figures: "${used}+${remaining}=${limit}"
  x-times: "${reset} ${reset_at} ${window}"
  x-bucket: "${bucket}"
  x-tier: "${tier}"`, layout)
		g.advanceClock(10 * time.Minute)
		g.requireAdmitted(2, newToolCall("a").withUserClaims("ann", `"plan":"pro"`)).requireFields(fields{
			"x-figures": "4+5=9", "x-times": fmt.Sprint(3000, startTime.Add(time.Hour).Unix(), 3600), "x-bucket": "narrow", "x-tier": "pro",
			"x-ratelimit-limit": nil, "x-ratelimit-remaining": nil, "x-ratelimit-reset": nil,
		})
		g.requireAdmitted(1, newToolCall("a")).requireFields(fields{"x-figures": "2+3=5", "x-tier": nil})
	})
}

func TestBudgetHeaders_EmptySettingKeepsRejectionHeaders(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1}")+"budget_headers: {}")
	g.requireAdmitted(1, newToolCall("a")).requireFields(fields{"x-ratelimit-limit": nil, "x-ratelimit-remaining": nil, "x-ratelimit-reset": nil})
	g.requireRejected(newToolCall("a"), "b").requireFields(overLimitFields(200, 1, 60))
}

func TestBudgetHeaders_PerBucket(t *testing.T) {
	for _, scope := range []string{"local", "global"} {
		g := newFakeRLS().startGateway(t, buildPolicy(`rate: {limit: 5}, credits: {match: {tool: ask}, limit: 100, window: 1d, cost: 25, scope: `+scope+`,
budget_headers: {x-credits-left: "${remaining} of ${limit} ${bucket}"}}`))
		g.requireAdmitted(1, askCall).requireFields(fields{"x-credits-left": "75 of 100 credits", "x-ratelimit-limit": 5, "x-ratelimit-remaining": 4})
		g.requireAdmitted(1, newToolCall("a")).requireFields(fields{"x-credits-left": nil, "x-ratelimit-remaining": 3})
		g.sendRequest(askCall).waitForDecision().finishWith(emulator.Response{Status: 503}).requireFields(fields{"x-credits-left": "75 of 100 credits"})
	}
}

func TestBudgetHeaders_LowerUpstreamValueWins(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 10}")+`budget_headers: {RateLimit-Limit: "${limit}", RateLimit-Remaining: "${remaining}"}`)
	for upstreamRemaining, expected := range map[string]fields{
		"3":  {"ratelimit-limit": 100, "ratelimit-remaining": 3},
		"50": {"ratelimit-limit": 10, "ratelimit-remaining": 9},
	} {
		headers := emulator.Headers{{"ratelimit-limit", "100"}, {"ratelimit-remaining", upstreamRemaining}}
		g.sendRequest(newToolCall("a").withUser(upstreamRemaining)).finishWith(emulator.Response{Status: 200, Headers: headers}).requireFields(expected)
	}
}

func TestBudgetHeaders_IncludeActualCostFromHeader(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInHeader))
	g.sendRequest(askCall.withCostUser("ann")).streamResponse(newCostHeaderResponse("12"), 0).requireFields(fields{"x-ratelimit-remaining": 8})
	g.sendRequest(askCall.withCostUser("ann")).streamResponse(newCostHeaderResponse("12"), 0).requireFields(fields{"x-ratelimit-remaining": 0})
}

func TestReply_TierToolAndRemainingVariables(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 0, cost: 4}")+planIdentities+unwrapSettings+`
tiers: [{name: pro, match: {plan: pro}, limits: {b: 7}}]
replies: {error: {headers: {x-tool: "${tool}"}, body: {tier: "${tier}", tool: "${tool}", left: "${remaining}", text: "${tool} on ${tier}"}}}`)
	g.requireRemaining(1, askCall.withUserClaims("ann", `"plan":"pro"`), "b").
		requireFields(fields{"body": jsonValue(`{"tier":"pro","tool":"ask","left":3,"text":"ask on pro"}`), "x-tool": "ask"})
	g.requireRejected(newRPC("ping"), "b").requireFields(fields{"body": jsonValue(`{"left":0,"text":" on "}`), "x-tool": nil})
	g.requireRejected(newToolCallWithArguments("call_tool", `{"tool_name":"inner"}`), "b").requireFields(fields{"$.tool": "inner"})
	g.requireRejected(newToolCall(strings.Repeat("x", 200)), "b").requireFields(fields{"$.tool": strings.Repeat("x", 100) + "…"})
	g.requireRejected(newToolCall(`a\",\"tier\":\"x`), "b").requireFields(fields{"$.tool": `a","tier":"x`, "$.tier": nil})
	g.roundTrip(newToolCall(`a\r\nx-more: 1`)).requireFields(fields{"status": 400, "x-tool": nil})
}

func TestLogIdentities_OnlyVerifiedListedValues(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, buildPolicy("b: {per: [caller, plan], limit: 1}")+planIdentities+"log_identities: [org, caller]", layout)
		r := newToolCall("a").withUserClaims("ann", `"org":"acme","plan":"pro"`)
		expected := fields{"log.org_value": "acme", "log.caller_value": "ann", "log.plan_value": nil}
		g.requireAdmitted(1, r).requireFields(expected)
		g.requireRejected(r, "b").requireFields(expected)
		g.requireAdmitted(1, newToolCall("a").withKey("sk-secret")).requireFields(fields{"log.caller_value": nil, "log.org_value": nil})
		g.requireAdmitted(1, newToolCall("a")).requireFields(fields{"log.caller_value": nil})
		g.requireAdmitted(1, newToolCall("a").withUserClaims("bob", `"org":"a \"b\" verdict=refused"`)).
			requireFields(fields{"log.org_value": `a "b" verdict=refused`, "log.verdict": "admitted"})
	})
}
