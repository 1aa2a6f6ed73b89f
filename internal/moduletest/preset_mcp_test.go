package moduletest

import (
	"fmt"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

func TestMCPPreset_OneBucketPerClass(t *testing.T) {
	g := startGateway(t, "status_tools: [get_job, poll_*]")
	for class, requests := range map[string][]request{
		"submission": {
			newToolCall("search"), newToolCall("GET_JOB"), newRPCWithParams("resources/read", `{"uri":"a:b"}`), newRPCWithParams("prompts/get", `{"name":"get_job"}`),
			newRPC("tools/call"), newPost(`{"method":"tools/call","params":{"name":"search"}}`),
			newRPCWithParams("tools/call", `{"name":"search","requestState":"x","inputResponses":{}}`),
		},
		"status": {newToolCall("get_job"), newToolCall("poll_a"), newRPC("tasks/get"), newRPC("tasks/list"), newRPC("completion/complete"), newRPC("events/poll")},
		"session": {
			newRPC("ping"), newNotification("notifications/cancelled"), newRPC("subscriptions/listen"),
			newPost(`{"jsonrpc":"2.0","id":1,"result":{}}`), newPost(`{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":""}}`),
			newRequest("GET", "/mcp"), newRequest("HEAD", "/mcp"), newRequest("DELETE", "/mcp"), newRequest("OPTIONS", "/mcp"),
		},
		"catalog": {newRPC("initialize"), newRPC("server/discover"), newRPC("tools/list"), newRPC("resources/templates/list")},
	} {
		for _, r := range requests {
			g.advanceClock(2 * time.Hour) // so that the caller is new again
			g.checkCharged(r, "attempts", class).requireFields(fields{"log.class": class})
		}
	}
	g.advanceClock(2 * time.Hour)
	g.checkCharged(newRPC("skills/get"), "attempts", "catalog", "other_methods").requireFields(fields{"log.class": "catalog"})
}

func TestMCPPreset_LimitsFollowBase(t *testing.T) {
	for policy, base := range map[string]int{"": 60, "base: 2": 2} {
		g := startGateway(t, policy)
		g.requireRemaining(2*base, newToolCall("a").withUser("ann"), "submission").requireFields(overLimitFields(200, 2*base, 60))
		// Out of tool budget, a client can still connect and list.
		g.requireAdmitted(1, newRPC("initialize").withUser("ann"))
		g.requireAdmitted(1, newNotification("notifications/initialized").withUser("ann"))
		g.requireRemaining(base, newRPC("acme/run").withUser("ann"), "other_methods")
		g.requireRemaining(19*base-1, newRPC("tools/list").withUser("ann"), "catalog")
		g.requireRemaining(10*base, newRPC("tasks/get").withUser("ann"), "status")
		g.requireRemaining(20*base-1, newRPC("ping").withUser("ann"), "session")
	}
}

func TestMCPPreset_Paths(t *testing.T) {
	g := startGateway(t, "")
	for _, path := range []string{"/mcp", "/v1/mcp", "/a/b/c/mcp?x=1"} {
		g.advanceClock(2 * time.Hour)
		g.checkCharged(newToolCall("a").withPath(path), "attempts", "submission")
	}
	for _, path := range []string{"/", "/mcp/x", "/xmcp", "/?p=/mcp", "/token", "/oauth/token", "/register", "/oauth/revoke"} {
		g.checkCharged(newToolCall("a").withPath(path))
	}
}

func TestMCPPreset_CallerIdentity(t *testing.T) {
	list := newRPC("tools/list")
	ann := list.withClaims(`{"sub":"ann","iss":"idp","client_id":"app"}`)
	checkCallers(t, "buckets: {catalog: {limit: 1}}", "catalog", map[string]callerPair{
		"a new session and token": {ann.withKey("old").withHeader("mcp-session-id", "1"), ann.withKey("new").withHeader("mcp-session-id", "2"), sameCounter},
		"a new client":            {ann, list.withClaims(`{"sub":"ann","iss":"idp","client_id":"cli"}`), sameCounter},
		"a new address":           {ann, ann.withAddress("192.0.2.2"), sameCounter},
		"a new client name":       {newRPCWithParams("initialize", `{"clientInfo":{"name":"a"}}`), newRPCWithParams("initialize", `{"clientInfo":{"name":"b"}}`), sameCounter},
		"an unlisted host":        {ann, ann.withHost("other.example"), sameCounter},
		"another path":            {ann, ann.withPath("/other/mcp"), sameCounter},
		"one account's keys":      {list.withKey("1").withExtAuthz(`{"account":"a"}`), list.withKey("2").withExtAuthz(`{"account":"a"}`), sameCounter},
		"one key, two addresses":  {list.withKey("1"), list.withKey("1").withAddress("192.0.2.2"), sameCounter},
		"users at one address":    {ann, list.withClaims(`{"sub":"bob","iss":"idp"}`), separateCounters},
		"another issuer":          {ann, list.withClaims(`{"sub":"ann","iss":"other"}`), separateCounters},
		"keys at one address":     {list.withKey("1"), list.withKey("2"), separateCounters},
		"two addresses":           {list, list.withAddress("192.0.2.2"), separateCounters},
	})
}

func TestMCPPreset_AttemptsRefundedWhenVerified(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "", layout)
		for i := range 1300 {
			g.requireAdmitted(1, newToolCall("a").withKey(fmt.Sprint("token-", i)).withUser(fmt.Sprint(i)))
		}
		for i := range 1200 {
			g.requireAdmitted(1, newRPC("initialize").withKey(fmt.Sprint(i)))
		}
		g.requireRejected(newToolCall("a").withKey("one more"), "attempts").requireFields(overLimitFields(429, 1200, 60))
	})
}

func TestMCPPreset_FailedLoginsCountedBeforeAuth(t *testing.T) {
	g := startGateway(t, "base: 61\nbuckets: {attempts: {unless: {ip: [203.0.113.0/24]}}}", useTwoStages)
	for range 1220 {
		g.roundTrip(newToolCall("a").withKey("guess").withAuthDenied()).requireFields(fields{"status": 401})
		g.roundTrip(newToolCall("a").withKey("guess").withAuthDenied().withAddress("203.0.113.7")).requireFields(fields{"status": 401})
	}
	g.requireRejected(newToolCall("a").withKey("guess").withAuthDenied(), "attempts")
	g.requireAdmitted(1, newToolCall("a").withAddress("203.0.113.7"))
}

func TestMCPPreset_BatchIsAllOrNothing(t *testing.T) {
	g := startGateway(t, "base: 2\nbuckets: {catalog: {limit: 2}}")
	g.requireAdmitted(1, newBatch(newToolCall("a"), newToolCall("b"), newRPC("tools/list"), newToolCall("c")))
	g.requireRejected(newBatch(newRPC("tools/list"), newToolCall("a"), newNotification("notifications/progress"), newToolCall("b")), "submission").requireFields(fields{
		"status": 200, "retry-after": 60, "x-ratelimit-limit": 4, "x-ratelimit-remaining": 1,
		"$.#.id": jsonValue("[1,2,4]"), "$.0.error.code": -32029, "$.#.result.isError": jsonValue("[true,true]"),
	})
	g.requireRemaining(1, newRPC("tools/list"), "catalog")
	g.requireRemaining(1, newToolCall("a"), "submission")
}

func TestMCPPreset_OAuthEndpoints(t *testing.T) {
	g := startGateway(t, `
base: 70
endpoints: {register: {paths: [/oauth/register]}, token: {paths: [/oauth/token]}, revoke: {paths: [/oauth/revoke]}}`, useTwoStages)
	for _, endpoint := range []string{"register", "token", "revoke"} {
		g.requireRemaining(1400, newOAuthRequest(endpoint), "oauth").requireFields(overLimitFields(429, 1400, 60)).requireFields(fields{"$.error": "too_many_requests", "$.jsonrpc": nil})
		g.requireAdmitted(1, newOAuthRequest(endpoint).withAddress("192.0.2.2"))
	}
	g.injectFault(emulator.Failure)
	g.roundTrip(newOAuthRequest("token")).requireFields(fields{"reached_upstream": false, "status": 503, "$.error": "temporarily_unavailable"})
	g.roundTrip(newToolCall("a")).requireFields(unavailableFields)
}

func TestMCPPreset_RejectionStatesRetryAfter(t *testing.T) {
	g := startGateway(t, "")
	g.advanceClock(48 * time.Second)
	data := jsonValue(`{"code":"rate_limited","status":429,"retry_after":12,"retryAfterMs":12000,"bucket":"submission","limit":120,"window":60}`)
	g.requireRemaining(120, newToolCall("a"), "submission").requireFields(overLimitFields(200, 120, 12)).requireFields(fields{
		"$.jsonrpc": "2.0", "$.id": 1, "$.error": nil,
		"$.result.isError": true, "$.result.content.0.text": substring("Try again in 12 seconds."), "$.result._meta": data,
	})
	g.requireRejected(newRPCWithParams("prompts/get", `{"name":"a"}`), "submission").requireFields(overLimitFields(200, 120, 12)).requireFields(fields{
		"$.jsonrpc": "2.0", "$.id": 1, "$.error.code": -32029, "$.error.message": substring("Try again in 12 seconds."), "$.error.data": data,
	})
	g.requireAdmitted(1, newRPC("ping"))
}
