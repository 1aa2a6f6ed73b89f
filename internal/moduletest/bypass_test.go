package moduletest

import (
	"testing"
	"time"
)

func TestPreflight_ChargedAfterDisconnect(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "preset: pendium", layout)
		preflight := newPreflight("/api/a")
		g.sendRequest(preflight).Close()
		g.requireRemaining(15, preflight, "anonymous")
		g.advanceClock(2 * time.Minute)
		g.checkCharged(preflight, "cors_preflights")
	})
}

func TestPreflight_ChargedAfterAuthDenial(t *testing.T) {
	g := startGateway(t, `
preset: none
endpoints: {mcp: {paths: /mcp}}
identities: {caller: [{metadata: {filter: envoy.filters.http.ext_authz, keys: account}}, ip]}
buckets: {failures: {per: ip, limit: 5, before_auth: true, refund_verified: true}}`, useTwoStages)
	guess := newPreflight("/mcp").withHeader("x-auth-token", "k").withAuthDenied()
	for range 1 + 5 {
		g.roundTrip(guess).requireFields(fields{"status": 401})
	}
	g.roundTrip(guess).requireFields(fields{"status": 429})
}

func TestPreflight_ChunkedBodyNeedsRequiredIdentity(t *testing.T) {
	preflight := newPreflight("/api/export/a")
	preflight.body = "{}"
	startGateway(t, "preset: pendium").roundTrip(preflight).requireFields(fields{"status": 401, "reached_upstream": false})
}

func TestChallengeRefund_NeedsFiniteAttempts(t *testing.T) {
	for _, policy := range []string{
		"buckets: {b: {per: caller, limit: 2}, attempts: {unless: {ip: 192.0.2.0/24}}}",
		"buckets: {b: {per: caller, limit: 2}}\ntiers: [{match: {ip: 192.0.2.0/24}, limits: {attempts: unlimited}}]",
	} {
		g := startGateway(t, policy)
		call := newToolCall("a").withAddress("192.0.2.7")
		for range 2 {
			g.roundTripUnauthorized(call).requireFields(fields{"reached_upstream": true})
		}
		g.requireRejected(call, "b")
	}
}

func TestMCPPreset_ZeroBaseBlocksOAuth(t *testing.T) {
	g := startGateway(t, "endpoints: {token: {paths: /oauth/token}}\ntiers: [{match: {ip: 192.0.2.0/24}, base: 0}]")
	g.requireRejected(newOAuthRequest("token"), "oauth")
}

func TestBodyTimeout_NoExtensionForCompleteJSONWithPermit(t *testing.T) {
	g := startGateway(t, "buckets: {b: {limit: 1, algorithm: in_flight}}")
	call := newLargeToolCall("a", 700_000).withKey("k")
	x := g.sendHeaders(call)
	x.Data(call.body, false)
	for range 4 {
		g.advanceClock(10 * time.Second)
	}
	x.requireFields(fields{"status": 408})
}
