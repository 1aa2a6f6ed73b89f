package moduletest

import (
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// buildUsagePolicy is like buildPolicy, with a usage endpoint too.
func buildUsagePolicy(buckets string) string {
	return strings.Replace(buildPolicy(buckets), "endpoints: {", "endpoints: {usage: {paths: /usage, protocol: usage}, ", 1)
}

var usageRequest = newRequest("GET", "/usage")

// requireUsage requires a local reply with status 200 and the expected fields.
func (g *gateway) requireUsage(r request, expected fields) {
	g.t.Helper()
	g.roundTrip(r).requireFields(fields{"reached_upstream": false, "status": 200, "content-type": "application/json"}).requireFields(expected)
}

func usageFields(used, remaining int) fields {
	return fields{"$.buckets.0.used": used, "$.buckets.0.remaining": remaining}
}

func TestUsage_ReportsCounterStatus(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, buildUsagePolicy("credits: {match: {class: submission}, per: caller, limit: 10, window: 1mo, cost: {ask: 25}}")+planIdentities+`
tiers: [{name: pro, match: {plan: pro}, limits: {credits: 200}}]
overrides: [{match: {org: acme}, limits: {credits: 300}}]`, layout)
		g.requireAdmitted(2, askCall.withUserClaims("ann", `"plan":"pro"`))
		g.requireUsage(usageRequest.withUserClaims("ann", `"plan":"pro"`), fields{"body": jsonValue(`{"tier": "pro", "buckets": [
{"name": "credits", "limit": 200, "used": 50, "remaining": 150, "window": 2678400, "resets_at": "2027-04-01T00:00:00Z"}]}`)})
		g.requireUsage(usageRequest.withUserClaims("ann", `"plan":"pro","org":"acme"`), usageFields(50, 250))
		g.requireUsage(usageRequest.withUser("ann"), fields{"$.tier": rawJSON("null"), "$.buckets.0.limit": 10, "$.buckets.0.remaining": 0})
	})
}

func TestUsage_IsolatedPerCallerAndSpendsNothing(t *testing.T) {
	for _, kind := range []string{"algorithm: fixed", "algorithm: sliding", "algorithm: token_bucket", "scope: global"} {
		t.Run(kind, func(t *testing.T) {
			g := newFakeRLS().startGateway(t, buildUsagePolicy("b: {per: caller, limit: 5, window: 1d, "+kind+"}"))
			g.requireAdmitted(3, newToolCall("a").withUser("ann"))
			g.requireAdmitted(1, newToolCall("a").withKey("k"))
			for range 10 {
				g.requireUsage(usageRequest.withUser("ann"), usageFields(3, 2))
			}
			g.requireUsage(usageRequest.withKey("k"), usageFields(1, 4))
			for _, r := range []request{usageRequest, usageRequest.withUser("bob"), usageRequest.withKey("ann"), usageRequest.withPath("/usage?caller=ann&sub=ann").withUser("bob")} {
				g.requireUsage(r, usageFields(0, 5))
			}
			g.roundTrip(usageRequest.withKey("mine").withExtraHeader("x-api-key", "k")).requireFields(fields{"reached_upstream": false, "status": 400, "$.buckets": nil})
			g.roundTrip(usageRequest.withUser("ann").withAuthDenied()).requireFields(fields{"status": 401, "$.buckets": nil})
			g.requireRemaining(2, newToolCall("a").withUser("ann"), "b")
			g.requireUsage(usageRequest.withUser("ann"), usageFields(5, 0))
			g.requireRemaining(5, newToolCall("a").withUser("bob"), "b")
		})
	}
}

func TestUsage_ListsOnlyCallersBuckets(t *testing.T) {
	type row struct {
		bucket string
		listed int
	}
	for name, row := range map[string]row{
		"per caller":               {"per: caller", 1},
		"per another identity":     {"per: org", 1},
		"per caller and address":   {"per: [caller, ip]", 1},
		"per caller and site":      {"per: [caller, site]", 1},
		"for some tools":           {"per: caller, match: {tool: a, endpoint: mcp}", 1},
		"for the caller's org":     {"per: caller, match: {org: acme}", 1},
		"unless some tool":         {"per: caller, unless: {org: acme, tool: a}", 1},
		"shared by all":            {"match: {tool: a}", 0},
		"per address":              {"per: ip", 0},
		"per an identity it lacks": {"per: plan", 0},
		"per tool":                 {"per: [caller, tool]", 0},
		"per argument":             {"per: [caller, arguments.repo]", 0},
		"before auth":              {"per: caller, before_auth: true", 0},
		"in shadow":                {"per: caller, shadow: true", 0},
		"for another org":          {"per: caller, match: {org: other, tool: a}", 0},
		"unless the caller's org":  {"per: caller, unless: {org: acme}", 0},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, buildUsagePolicy("b: {limit: 5, "+row.bucket+"}")+planIdentities)
			g.requireUsage(usageRequest.withUserClaims("ann", `"org":"acme"`), fields{"$.buckets.#": row.listed})
		})
	}
}

func TestUsage_PerSiteBucketNeedsSite(t *testing.T) {
	g := startGateway(t, `
preset: none
endpoints: {mcp: {paths: "/s/{site}/mcp"}, usage: {paths: ["/s/{site}/usage", /usage], protocol: usage}}
buckets: {b: {per: [caller, site], limit: 5}}`)
	g.requireAdmitted(2, newToolCall("a").withPath("/s/one/mcp"))
	g.requireUsage(usageRequest.withPath("/s/one/usage"), usageFields(2, 3))
	g.requireUsage(usageRequest.withPath("/s/two/usage"), usageFields(0, 5))
	g.requireUsage(usageRequest, fields{"$.buckets": rawJSON("[]")})
}

func TestUsage_NullWhenNotApplicable(t *testing.T) {
	null := rawJSON("null")
	startGateway(t, buildUsagePolicy("b: {per: caller, limit: unlimited}")).requireUsage(usageRequest,
		fields{"$.buckets.0.name": "b", "$.buckets.0.limit": null, "$.buckets.0.used": null, "$.buckets.0.remaining": null})
	g := startGateway(t, buildUsagePolicy("b: {per: caller, limit: 3, algorithm: in_flight}"))
	running := g.sendRequest(newToolCall("a"))
	g.requireUsage(usageRequest, fields{"$.buckets.0.used": 1, "$.buckets.0.remaining": 2, "$.buckets.0.window": null, "$.buckets.0.resets_at": null})
	running.finish()
	g.requireUsage(usageRequest, usageFields(0, 3))
}

func TestUsage_FollowsActualCostsAndClock(t *testing.T) {
	g := startGateway(t, buildUsagePolicy("b: {per: caller, limit: 20, window: 1d, cost: 5, "+costInMeta+"}"))
	g.sendRequest(askCall.withCostUser("ann")).sendResponse(newJSONResponse(formatResultWithCost("1", "12")), 0)
	g.requireUsage(usageRequest.withCostUser("ann"), usageFields(12, 8))
	g.sendRequest(askCall.withCostUser("ann")).sendResponse(newJSONResponse(formatResultWithCost("1", "12")), 0)
	g.requireUsage(usageRequest.withCostUser("ann"), fields{"$.buckets.0.remaining": 0, "$.buckets.0.resets_at": "2027-03-04T00:00:00Z"})
	g.advanceClock(24 * time.Hour)
	g.requireUsage(usageRequest.withCostUser("ann"), usageFields(0, 20))
}

func TestUsage_ReadsGlobalBucketsFromRLS(t *testing.T) {
	s := newFakeRLS().useCalendarMonths()
	gateways := s.startGateways(t, buildUsagePolicy(`
day: {per: caller, limit: 9, window: 1d, scope: global}, month: {per: caller, limit: 20, window: 1mo, scope: global}`))
	gateways[0].requireAdmitted(3, newToolCall("a"))
	gateways[1].requireAdmitted(1, newToolCall("a"))
	for _, g := range gateways {
		g.requireUsage(usageRequest, fields{
			`$.buckets.#(name=="day").used`: 4, `$.buckets.#(name=="day").remaining`: 5,
			`$.buckets.#(name=="month").used`: 4, `$.buckets.#(name=="month").resets_at`: "2027-04-01T00:00:00Z",
		})
	}
	s.handler = (*emulator.Callout).Reset
	gateways[2].roundTrip(usageRequest).requireFields(fields{"reached_upstream": false, "status": 503, "$.buckets": nil})
	s.useCalendarMonths().clock.Advance(2 * time.Second)
	gateways[2].requireRemaining(5, newToolCall("a"), "day")
}

func TestUsage_UnavailableOnReadFailure(t *testing.T) {
	failed := fields{"reached_upstream": false, "status": 503, "$.buckets": nil}
	newFakeRLS().startGateway(t, buildUsagePolicy("b: {per: caller, limit: 9, window: 1mo, scope: global}")).roundTrip(usageRequest).requireFields(failed)
	g := startGateway(t, buildUsagePolicy("b: {per: caller, limit: 9}"))
	g.requireAdmitted(1, newToolCall("a"))
	g.injectFault(emulator.Failure)
	g.roundTrip(usageRequest).requireFields(failed)
}

func TestUsage_SpendsOnlyFromMatchingBuckets(t *testing.T) {
	for _, match := range []string{"endpoint: usage", "protocol: usage"} {
		g := startGateway(t, buildUsagePolicy("reads: {match: {"+match+"}, per: caller, limit: 2}, rest: {limit: 0}, gets: {match: {verb: GET}, limit: 0}"))
		g.requireUsage(usageRequest, fields{"$.buckets.#": 1})
		g.requireUsage(usageRequest, fields{"$.buckets.#": 1})
		g.requireRejected(usageRequest, "reads").requireFields(fields{"status": 429})
	}
}

func TestUsage_ForwardedForOtherVerbsAndInShadow(t *testing.T) {
	policy := buildUsagePolicy("b: {per: caller, limit: 1}")
	g := startGateway(t, policy)
	for _, r := range []request{newRequest("OPTIONS", "/usage"), newRequest("DELETE", "/usage"), newPost("{}").withPath("/usage")} {
		g.requireAdmitted(2, r)
	}
	startGateway(t, policy+"shadow: true").requireAdmitted(1, usageRequest)
}
