package moduletest

import (
	"fmt"
	"testing"
)

// A hosted client sends the requests of hundreds of users from one address.

func TestHostedClient_HandshakeBeforeEachCall(t *testing.T) {
	preamble := []request{
		newRPC("server/discover"), newRPC("initialize"), newNotification("notifications/initialized"),
		newRequest("GET", "/mcp"), newRPC("logging/setLevel"), newRPC("tools/list"), newRPC("prompts/list"),
		newRPC("resources/list"), newRPC("resources/templates/list"),
	}
	for name, identify := range map[string]func(request) request{
		"verified user":  func(r request) request { return r.withUser("ann") },
		"unverified key": func(r request) request { return r.withKey("k") },
		"anonymous":      func(r request) request { return r },
	} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, "")
			for range 120 {
				for _, r := range preamble {
					g.requireAdmitted(1, identify(r))
				}
				g.requireAdmitted(1, identify(newToolCall("a")))
				g.requireAdmitted(1, identify(newRequest("DELETE", "/mcp")))
			}
			g.requireRejected(identify(newToolCall("a")), "submission")
		})
	}
}

func TestHostedClient_ForgedKeysShareCatalogLimit(t *testing.T) {
	g := startGateway(t, "", holdHeaders)
	batch := newRepeatedBatch(100, newRPC("tools/list"))
	for i := range 60 {
		g.requireAdmitted(1, batch.withKey(fmt.Sprint(i)))
	}
	g.requireRejected(batch.withKey("one more"), "catalog_new_per_address")
}

func TestHostedClient_OAuthRequests(t *testing.T) {
	g := startGateway(t, "endpoints: {register: {paths: /oauth/register}, token: {paths: /oauth/token}}")
	g.requireAdmitted(500, newOAuthRequest("register"))
	g.requireAdmitted(500, newOAuthRequest("token"))
	// Guesses have the same bound as on the MCP endpoint.
	for range 700 {
		g.roundTripUnauthorized(newOAuthRequest("token")).requireFields(fields{"reached_upstream": true})
	}
	g.requireRejected(newOAuthRequest("token"), "oauth")
}

func TestHostedClient_EverySignInGetsChallenge(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		for _, policy := range []string{"", "base: 1", "buckets: {burst: {per: caller, limit: 5, window: 10s}}"} {
			g := startGateway(t, policy, layout)
			for range 300 {
				for _, r := range []request{newRPC("server/discover"), newRPC("initialize"), newToolCall("a"), newPost("")} {
					g.roundTripUnauthorized(r).requireFields(fields{"reached_upstream": true, "status": 401})
				}
			}
			g.requireRejected(newRPC("initialize"), "attempts")
			g.requireAdmitted(1, newToolCall("a").withKey("token"))
		}
	})
}

func TestChallengeRefund_KeepsOtherCharges(t *testing.T) {
	call := newToolCall("a")
	for name, row := range map[string]struct {
		policy  string
		request request
	}{
		"a credential":       {"buckets: {b: {per: caller, limit: 2}}", call.withKey("k")},
		"a verified caller":  {"buckets: {b: {per: caller, limit: 2}}", call.withUser("ann")},
		"refund: never":      {"buckets: {b: {per: caller, limit: 2, refund: never}}", call},
		"a bucket per ip":    {"buckets: {b: {per: ip, limit: 2}}", call},
		"attempts disabled":  {"buckets: {b: {per: caller, limit: 2}, attempts: {enabled: false}}", call},
		"attempts in shadow": {"buckets: {b: {per: caller, limit: 2}, attempts: {shadow: true}}", call},
		"an http endpoint":   {"endpoints: {token: {paths: /oauth/token}}\nbuckets: {b: {per: caller, limit: 2}}", newOAuthRequest("token")},
		"the preset pom-ai":  {"preset: pom-ai\nbuckets: {b: {per: caller, limit: 2}}", call},
		"the preset pendium": {"preset: pendium\nbuckets: {b: {per: account, limit: 2}}", call},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, row.policy)
			for range 2 {
				g.roundTripUnauthorized(row.request).requireFields(fields{"reached_upstream": true})
			}
			g.requireRejected(row.request, "b")
		})
	}
}
