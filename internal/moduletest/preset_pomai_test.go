package moduletest

import (
	"fmt"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

const pomAIPolicy = "preset: pom-ai\n"

var pollCall = newToolCall("pom_get_task")

func newOAuthRequest(endpoint string) request {
	return newPost("grant_type=refresh_token").withPath("/oauth/"+endpoint).withHeader("content-type", "application/x-www-form-urlencoded")
}

func TestPomAIPreset_LimitsFollowBase(t *testing.T) {
	for _, row := range []struct {
		policy                                string
		catalog, submission, status, attempts int
	}{
		{"", 60, 120, 600, 1200},
		{"base: 10", 10, 120, 600, 1200},
		{"base: 61", 61, 122, 610, 1220},
	} {
		g := startGateway(t, pomAIPolicy+row.policy, useTwoStages)
		// One caller spends all three in one window, so they are independent.
		g.requireRemaining(row.status, pollCall.withKey("a"), "status").requireFields(overLimitFields(200, row.status, 60))
		g.requireRemaining(row.submission, newToolCall("pom_create").withKey("a"), "submission").requireFields(overLimitFields(200, row.submission, 60))
		g.requireRemaining(row.catalog, newRPC("tools/list").withKey("a"), "catalog").requireFields(overLimitFields(200, row.catalog, 60))

		failed := pollCall.withKey("wrong").withAddress("192.0.2.9").withAuthDenied()
		for range row.attempts {
			g.roundTrip(failed).requireFields(fields{"status": 401})
		}
		g.requireRejected(failed, "attempts").requireFields(overLimitFields(429, row.attempts, 60))
		g.requireRejected(pollCall.withUser("ann").withAddress("192.0.2.9"), "attempts")
		g.requireAdmitted(1, pollCall.withUser("ann").withAddress("192.0.2.10"))
	}
}

func TestPomAIPreset_BucketSelection(t *testing.T) {
	g := startGateway(t, pomAIPolicy)
	type row struct {
		request
		bucket string
	}
	runSubtests(g, map[string]row{
		"initialize":             {newRPC("initialize"), "catalog"},
		"listing":                {newRPC("resources/list"), "catalog"},
		"ping":                   {newRPC("ping"), "catalog"},
		"unknown method":         {newRPC("pom/readiness"), "catalog"},
		"task method":            {newRPC("tasks/get"), "catalog"},
		"completion":             {newRPC("completion/complete"), "catalog"},
		"listen":                 {newRPC("subscriptions/listen"), "catalog"},
		"native ping":            {newRPC("ping").withPath("/mcp-native"), "catalog"},
		"native notification":    {newNotification("notifications/initialized").withPath("/mcp-native"), "catalog"},
		"native response":        {newPost(`{"jsonrpc":"2.0","id":1,"result":{}}`).withPath("/mcp-native"), "catalog"},
		"tool":                   {newToolCall("pom_create"), "submission"},
		"dry run":                {newRPCWithParams("tools/call", `{"name":"pom_create","arguments":{"dry_run":true}}`), "submission"},
		"array in the arguments": {newRPCWithParams("tools/call", `{"name":"pom_create","arguments":{"all":[{"method":"ping"},{}]}}`), "submission"},
		"resource":               {newRPCWithParams("resources/read", `{"uri":"pom://a"}`), "submission"},
		"prompt":                 {newRPCWithParams("prompts/get", `{"name":"pom_get_task"}`), "submission"},
		"native tool":            {newToolCall("pom_create").withPath("/mcp-native"), "submission"},
		"poll":                   {pollCall, "status"},
		"native poll":            {pollCall.withPath("/mcp-native"), "status"},
		"standard notification":  {newNotification("notifications/initialized"), ""},
		"stream":                 {newRequest("GET", "/mcp"), ""},
		"native stream":          {newRequest("GET", "/mcp-native"), ""},
	}, func(row row) { g.checkCharged(row.request, "attempts", row.bucket) })
}

func TestPomAIPreset_WindowsAlignedToMinute(t *testing.T) {
	g := startGateway(t, pomAIPolicy)
	g.advanceClock(59 * time.Second)
	g.requireRemaining(60, newRPC("ping"), "catalog").requireFields(overLimitFields(200, 60, 1))
	g.advanceClock(time.Second - time.Millisecond)
	g.requireRejected(newRPC("ping"), "catalog").requireFields(overLimitFields(200, 60, 1))
	g.advanceClock(time.Millisecond)
	g.requireRemaining(60, newRPC("ping"), "catalog").requireFields(overLimitFields(200, 60, 60))
	g.advanceClock(47500 * time.Millisecond)
	g.requireRejected(newRPC("ping"), "catalog").requireFields(overLimitFields(200, 60, 13))
}

func TestPomAIPreset_CallerIdentity(t *testing.T) {
	ping := newRPC("ping")
	pair := ping.withClaims(`{"sub":"ann","iss":"idp","client_id":"app"}`)
	checkCallers(t, pomAIPolicy+"base: 1", "catalog", map[string]callerPair{
		"another token":          {pair.withKey("old"), pair.withKey("new"), sameCounter},
		"another session":        {pair.withHeader("mcp-session-id", "1"), pair.withHeader("mcp-session-id", "2"), sameCounter},
		"the other endpoint":     {pair, pair.withPath("/mcp-native"), sameCounter},
		"a key, by two people":   {ping.withKey("k"), ping.withHeader("x-api-key", "k").withAddress("192.0.2.2"), sameCounter},
		"ext_authz, two tokens":  {ping.withKey("old").withExtAuthz(`{"user":"ann","client":"app"}`), ping.withKey("new").withExtAuthz(`{"user":"ann","client":"app"}`), sameCounter},
		"another user":           {pair, ping.withClaims(`{"sub":"bob","iss":"idp","client_id":"app"}`), separateCounters},
		"another client":         {pair, ping.withClaims(`{"sub":"ann","iss":"idp","client_id":"cli"}`), separateCounters},
		"another issuer":         {pair, ping.withClaims(`{"sub":"ann","iss":"other","client_id":"app"}`), separateCounters},
		"another azp":            {ping.withClaims(`{"sub":"ann","azp":"app"}`), ping.withClaims(`{"sub":"ann","azp":"cli"}`), separateCounters},
		"ext_authz, two users":   {ping.withExtAuthz(`{"user":"ann","client":"app"}`), ping.withExtAuthz(`{"user":"bob","client":"app"}`), separateCounters},
		"ext_authz, two clients": {ping.withExtAuthz(`{"user":"ann","client":"app"}`), ping.withExtAuthz(`{"user":"ann","client":"cli"}`), separateCounters},
		"unverified tokens":      {ping.withKey("old"), ping.withKey("new"), separateCounters},
	})
}

func TestPomAIPreset_CountersPerSite(t *testing.T) {
	g := startGateway(t, pomAIPolicy+`
endpoints:
  mcp: {paths: ["/{site}/mcp"]}
  token: {paths: ["/{site}/oauth/token"]}
tiers: [{match: {site: big}, base: 70}]`, useTwoStages)
	for site, base := range map[string]int{"main": 60, "shop": 60, "big": 70} {
		path := "/" + site + "/mcp"
		g.requireRemaining(base, newRPC("ping").withPath(path), "catalog")
		g.requireRemaining(2*base, newToolCall("pom_create").withPath(path), "submission")
		g.requireRemaining(10*base, pollCall.withPath(path), "status")
		g.requireRemaining(7*base-3, newRequest("GET", path), "attempts")
		g.requireRemaining(5, newOAuthRequest("token").withPath("/"+site+"/oauth/token"), "oauth")
	}
	delegated := newRPCWithParams("tools/call", `{"name":"pom_create","arguments":{"site":"shop"}}`).withPath("/main/mcp").withAddress("192.0.2.2").withKey("k")
	g.requireRemaining(120, delegated, "submission")
	g.requireAdmitted(1, delegated.withPath("/shop/mcp"))
}

func TestPomAIPreset_OAuthEndpointsBeforeAuth(t *testing.T) {
	g := startGateway(t, pomAIPolicy, useTwoStages)
	g.advanceClock(20 * time.Second)
	for _, endpoint := range []string{"register", "token", "revoke"} {
		g.roundTrip(newOAuthRequest(endpoint).withAuthDenied()).requireFields(fields{"status": 401})
		g.requireAdmitted(10, newRequest("OPTIONS", "/oauth/"+endpoint))
		g.requireRemaining(4, newOAuthRequest(endpoint), "oauth").requireFields(overLimitFields(429, 5, 40)).requireFields(fields{"$.error": "rate_limited", "$.jsonrpc": nil})
		g.requireRejected(newOAuthRequest(endpoint).withUser("ann"), "oauth")
		g.requireAdmitted(1, newOAuthRequest(endpoint).withAddress("192.0.2.2"))
	}
	g.checkMetrics(map[string]int{"bucket_calls_total;bucket=attempts;outcome=admitted": 0})
}

func TestPomAIPreset_Replies(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, pomAIPolicy+"base: 1", layout)
		g.advanceClock(48 * time.Second)
		ping := newRPC("ping").withID(`"a"`)
		data := jsonValue(`{"code":"rate_limited","status":429,"retry_after":12}`)
		rejection := fields{"$.jsonrpc": "2.0", "$.id": "a", "$.error.code": -32029, "$.error.data": data}
		g.requireRemaining(1, ping, "catalog").requireFields(overLimitFields(200, 1, 12)).requireFields(rejection)
		g.requireRejected(ping.withHeader("mcp-protocol-version", "2026-07-28"), "catalog").requireFields(rejection)
		g.requireRejected(ping.withPath("/mcp-native"), "catalog").requireFields(overLimitFields(429, 1, 12))

		for _, path := range []string{"/mcp", "/mcp-native"} {
			for _, n := range []int{1, 2} {
				g.roundTrip(newRepeatedBatch(n, pollCall).withPath(path)).requireFields(fields{"reached_upstream": false, "status": 400, "$.error.code": -32600, "$.error.data.code": "batch_refused"})
			}
		}

		busy := emulator.Response{Status: 429, Headers: emulator.Headers{{"retry-after", "7"}}, Body: `{"code":"pom_ai_task_busy"}`}
		g.sendRequest(newToolCall("pom_create")).finishWith(busy).requireFields(fields{"status": 429, "retry-after": 7, "body": busy.Body})

		g.injectFault(emulator.Failure)
		for _, path := range []string{"/mcp", "/mcp-native"} {
			g.roundTrip(pollCall.withPath(path)).requireFields(fields{"reached_upstream": false, "status": 503, "$.error.data.code": "pom_ai_mcp_rate_unavailable", "$.error.data.status": 503})
		}
		g.roundTrip(newOAuthRequest("token")).requireFields(fields{"reached_upstream": false, "status": 503, "$.error": "temporarily_unavailable"})
	})
}

func TestPomAIPreset_RaceForLastUnit(t *testing.T) {
	g := startGateway(t, pomAIPolicy+"base: 2")
	for round := range 50 {
		ping := newRPC("ping").withKey(fmt.Sprint(round))
		g.requireAdmitted(1, ping)
		if admittedCount := g.raceWorkers(round, 1, ping); admittedCount != 1 {
			t.Fatalf("round %d: %d calls got the last unit", round, admittedCount)
		}
	}
}
