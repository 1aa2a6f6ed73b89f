package e2e

import (
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcplimit/mcplimit/e2e/issuer"
)

// pom-ai does not read a response's status for its own sake, so this depends on when jwt_authn replies.
func TestGenerated_InvalidTokenChallenge(t *testing.T) {
	const metadataURL = "https://example.com/.well-known/oauth-protected-resource/mcp"
	const policy = "preset: pom-ai\nendpoints: {mcp: {resource_metadata: '" + metadataURL + "'}}"
	runOnEachVersion(t, func(t *testing.T, version string) {
		envoy := startGenerated(t, version, generateEnvoy(t, policy, getJWKSFlags(t)...))
		for name, token := range map[string]string{
			"an expired token": issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "aud": "mcp", "sub": "ann", "exp": 1000}),
			"another audience": issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "aud": "other", "sub": "ann"}),
			"a bad signature":  newToken("ann", "", 1) + "AAAA",
		} {
			for _, framing := range framings {
				request := echo.WithToken(token).WithHeader(siteHeader, envoy.site.name)
				challenge := dial(t, envoy.site.addr, framing).expect(t, request, "HTTP 401").Header.Get("WWW-Authenticate")
				if !strings.HasPrefix(challenge, `Bearer resource_metadata="`+metadataURL+`", `) {
					t.Errorf("%s: got the challenge %q, expected resource_metadata", name, challenge)
				}
			}
		}
	})
}
