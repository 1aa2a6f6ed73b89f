package moduletest

import (
	"testing"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

const (
	resourceMetadataURL = "https://example.com/.well-known/oauth-protected-resource/mcp"
	// jwtAuthnParameters are those of the challenge with which jwt_authn rejects a token.
	jwtAuthnParameters = `realm="https://example.com/mcp", error="invalid_token"`
)

// withAuthChallenge makes the auth filter respond with status, and with a WWW-Authenticate header for each challenge.
func (r request) withAuthChallenge(status int, challenges ...string) request {
	r.Auth = emulator.AuthResult{DenyStatus: status}
	for _, challenge := range challenges {
		r.Auth.DenyHeaders = append(r.Auth.DenyHeaders, [2]string{"www-authenticate", challenge})
	}
	return r
}

func TestChallenge_AuthFilterReplyAmended(t *testing.T) {
	const (
		metadata     = `Bearer resource_metadata="` + resourceMetadataURL + `"`
		invalidToken = "Bearer " + jwtAuthnParameters
		scope        = `Bearer error="insufficient_scope"`
	)
	type testCase struct {
		request   request
		status    int
		challenge string
	}
	call := newToolCall("a").withKey("k")
	for _, preset := range []string{"mcp", "pom-ai", "pendium", "none"} {
		policy := "preset: " + preset + "\nendpoints: {mcp: {paths: /mcp, resource_metadata: '" + resourceMetadataURL + "'}}"
		g := startGateway(t, policy, useTwoStages)
		runSubtests(g, map[string]testCase{
			"expired":          {call.withAuthChallenge(401, invalidToken), 401, metadata + ", " + jwtAuthnParameters},
			"another audience": {call.withAuthChallenge(403, invalidToken), 401, metadata + ", " + jwtAuthnParameters},
			"GET":              {newRequest("GET", "/mcp").withAuthChallenge(403, invalidToken), 401, metadata + ", " + jwtAuthnParameters},
			"no challenge":     {call.withAuthChallenge(401), 401, metadata},
			"bare challenge":   {call.withAuthChallenge(401, "Bearer"), 401, metadata},
			"two challenges":   {call.withAuthChallenge(401, `Bearer realm="a"`, "DPoP"), 401, metadata + `, realm="a", DPoP`},
			"own metadata":     {call.withAuthChallenge(401, `Bearer resource_metadata="x"`), 401, `Bearer resource_metadata="x"`},
			"another scheme":   {call.withAuthChallenge(401, `Basic realm="a"`), 401, `Basic realm="a"`},
			"missing scope":    {call.withAuthChallenge(403, scope), 403, scope},
		}, func(row testCase) {
			g.roundTrip(row.request).requireFields(fields{"status": row.status, "www-authenticate": row.challenge})
		})
		fromServer := emulator.Response{Status: 403, Headers: emulator.Headers{{"www-authenticate", invalidToken}}}
		g.sendRequest(newRequest("GET", "/mcp").withKey("k")).finishWith(fromServer).
			requireFields(fields{"status": 403, "www-authenticate": invalidToken})
	}
}

func TestChallenge_WithoutResourceMetadata(t *testing.T) {
	g := startGateway(t, "preset: pendium", useTwoStages)
	g.roundTrip(newRequest("GET", "/api/export/a")).requireFields(fields{"status": 401, "www-authenticate": `Bearer realm="mcp"`})
	otherAudience := newToolCall("a").withKey("k").withAuthChallenge(403, "Bearer "+jwtAuthnParameters)
	g.roundTrip(otherAudience).requireFields(fields{"status": 401, "www-authenticate": "Bearer " + jwtAuthnParameters})
	startGateway(t, "shadow: true", useTwoStages).roundTrip(otherAudience).requireFields(fields{"status": 403})
}
