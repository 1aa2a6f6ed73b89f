package moduletest

import (
	"testing"
	"time"
)

// These are requests that real clients send, and that strict validation would reject.

func TestOAuthDiscovery_IsNotMCPEndpoint(t *testing.T) {
	const metadata = "https://example.com/.well-known/oauth-protected-resource/mcp"
	g := startGateway(t, `
identities: {user: {claims: sub}}
endpoints: {mcp: {paths: [/**/mcp, /mcp/**], require: user, resource_metadata: "`+metadata+`"}}`)
	g.roundTrip(newToolCall("a")).requireFields(fields{"status": 401, "www-authenticate": `Bearer resource_metadata="` + metadata + `"`})
	for _, path := range []string{
		"/.well-known/oauth-protected-resource/mcp", "/.well-known/oauth-authorization-server/v1/mcp", "/mcp/.well-known/openid-configuration",
	} {
		g.checkCharged(newRequest("GET", path).withHeader("mcp-protocol-version", "2025-11-25"))
		g.roundTrip(newToolCall("a").withPath(path)).requireFields(fields{"status": 401})
	}
	g.roundTrip(newRequest("GET", "/.well-known/oauth-protected-resource/../../mcp")).requireFields(fields{"status": 401})
	g.checkMetrics(map[string]int{"unmatched_requests_total": 0})
}

func TestEmptyPost_ChargedAndForwarded(t *testing.T) {
	g := startGateway(t, "buckets: {session: {limit: 4, refund: never}}")
	empty := newPost("").withHeader("content-length", "0")
	trailed := newPost("")
	trailed.hasTrailers = true
	for _, r := range []request{newPost(""), empty, trailed} {
		g.roundTripUnauthorized(r).requireFields(fields{"reached_upstream": true, "status": 401, "log.class": "session"})
	}
	x := &exchange{g.Workers[0].Open(empty.Request, false), g, empty}
	x.Data("", false)
	x.Data(newToolCall("a").body, true)
	x.requireFields(fields{"reached_upstream": false, "log.cause": "unexpected_body"})
	g.requireRejected(empty, "session")
}

func TestCharset_ASCIICompatibleIsAdmitted(t *testing.T) {
	g := startGateway(t, "")
	for charset, arguments := range map[string]string{"us-ascii": `"\u00e9"`, "ISO-8859-1": "\"caf\xe9\"", `"windows-1252"`: `"é"`} {
		for _, r := range newRawArgumentsCall(arguments).withHeader("content-type", "application/json; charset="+charset).listFramings() {
			g.requireAdmitted(1, r).requireFields(fields{"log.tool": "a"})
		}
	}
}

func TestTokenBucket_RaisedRateAppliesImmediately(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 5, burst: 5, window: 1d, algorithm: token_bucket}")+`
identities: {plan: {claims: plan}}
tiers: [{match: {plan: pro}, limits: {b: 86400}}]`)
	g.requireRemaining(5, newToolCall("a").withUser("ann"), "b").requireFields(fields{"retry-after": 17280})
	pro := newToolCall("a").withClaims(`{"sub":"ann","plan":"pro"}`)
	g.requireRejected(pro, "b").requireFields(fields{"retry-after": 1})
	g.advanceClock(time.Second)
	g.requireRemaining(1, pro, "b")
}

func TestRejection_ReportsRemainingUnits(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy(`tries: {limit: 5, before_auth: true}, b: {limit: 47, window: 1d, cost: {expensive: 25}, algorithm: `+algorithm+`}`), useTwoStages)
		g.requireRemaining(1, newToolCall("expensive"), "b").requireFields(fields{
			"x-ratelimit-limit": 47, "x-ratelimit-remaining": 22, "$.error.message": substring("This request costs 25, and only 22 is left. Try again in"),
		})
		g.requireAdmitted(1, newRepeatedBatch(22, newToolCall("a")))
	})
}
