package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

func getJWKSFlags(t *testing.T) []string {
	return []string{"--jwks", harness.WriteTempFile(t, "jwks.json", issuer.JWKS), "--jwt-issuer", issuer.Name, "--jwt-audience", "mcp"}
}

// newToken returns one of a user's tokens. Each serial number gives another, as a refresh does.
func newToken(user, plan string, serial int) string {
	return issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "aud": "mcp", "sub": user, "plan": plan, "jti": fmt.Sprint(serial)})
}

// formatBudget returns "REMAINING of LIMIT" from the rate limit headers.
func formatBudget(response harness.Response) string {
	return response.Header.Get("X-RateLimit-Remaining") + " of " + response.Header.Get("X-RateLimit-Limit")
}

// keyService is the example auth service of the docs.
type keyService struct {
	*harness.Process
	file, url string
}

var keyScript = harness.Path("docs", "api-keys", "authz.py")

func startKeyService(t *testing.T) keyService {
	file := filepath.Join(t.TempDir(), "keys.jsonl")
	program := harness.Program{Args: []string{"python3", keyScript, "serve", file, "--port", "0"}}
	server := harness.StopOnCleanup(harness.StartServer(program))(t)
	return keyService{server.Process, file, "http://" + server.Addr}
}

func (s keyService) addKey(t *testing.T, account, plan string) string {
	return harness.NewCommand("python3", keyScript, "add", s.file, account, plan).Run(t)
}

func TestGenerated_KeysAndTokens(t *testing.T) {
	runOnEachVersion(t, func(t *testing.T, version string) {
		keys := startKeyService(t)
		policy := harness.ReadFile(t, harness.Path("docs", "api-keys", "policy.yaml"))
		flags := append(getJWKSFlags(t), "--ext-authz", keys.url+"/check")
		envoy := startGenerated(t, version, generateEnvoy(t, policy, flags...))
		free, second, pro := keys.addKey(t, "acme", "free"), keys.addKey(t, "acme", "free"), keys.addKey(t, "globex", "pro")

		for _, step := range []struct {
			name   string
			call   harness.Request
			budget string
		}{
			{"a key", echo.WithAPIKey(free), "9 of 10"},
			{"the key as a bearer token", echo.WithToken(free), "8 of 10"},
			{"the account's other key", echo.WithAPIKey(second), "7 of 10"},
			{"a key with forged auth headers", echo.WithAPIKey(free).WithHeader("Account", "x").WithHeader("Plan", "pro"), "6 of 10"},
			{"a paid key", echo.WithToken(pro), "99 of 100"},
			{"a token", echo.WithToken(newToken("ann", "free", 1)), "9 of 10"},
			{"a refreshed token", echo.WithToken(newToken("ann", "free", 2)), "8 of 10"},
			{"a paid token", echo.WithToken(newToken("bob", "pro", 1)), "99 of 100"},
			{"no key, with forged auth headers", echo.WithHeader("Account", "globex").WithHeader("Plan", "pro"), "9 of 10"},
		} {
			expectEqual(t, step.name, formatBudget(envoy.expect(t, step.call, admitted)), step.budget)
		}
		for _, w := range framings {
			large := harness.NewToolCall("echo", largeText).WithAPIKey(pro).WithHeader(siteHeader, envoy.site.name)
			dial(t, envoy.site.addr, w).expect(t, large, admitted)
		}
		envoy.expect(t, echo.WithAPIKey(free), append(slices.Repeat([]string{admitted}, 6), rejected)...)

		headersBefore := envoy.site.server.headersReceived.Load()
		for name, r := range map[string]harness.Request{
			"a forged key":       echo.WithAPIKey("forged"),
			"an expired token":   echo.WithToken(issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "aud": "mcp", "sub": "ann", "exp": 1000})),
			"another audience":   echo.WithToken(issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "aud": "other", "sub": "ann"})),
			"another issuer":     echo.WithToken(issuer.Sign(jwt.MapClaims{"iss": "other", "aud": "mcp", "sub": "ann"})),
			"a bad signature":    echo.WithToken(newToken("ann", "pro", 1) + "AAAA"),
			"a key with a token": echo.WithAPIKey(free).WithToken(newToken("ann", "free", 3)),
			"two keys":           echo.WithAPIKey(free).WithToken(pro),
		} {
			challenge := envoy.expect(t, r, "HTTP 401").Header.Get("WWW-Authenticate")
			expectEqual(t, name, challenge, `Bearer error="invalid_token"`)
		}
		keys.Kill()
		envoy.expect(t, echo.WithAPIKey(pro), "HTTP 503")
		expectEqual(t, "requests that reached the server", envoy.site.server.headersReceived.Load(), headersBefore)
		envoy.expect(t, echo.WithToken(newToken("bob", "pro", 2)), admitted)
	})
}

func TestGenerated_ExtAuthzOnly(t *testing.T) {
	t.Parallel()
	envoy := startGenerated(t, harness.NewestEnvoy, generateEnvoy(t, newDailyPolicy(2), "--ext-authz", getUpstreamAddr()+"/authz/"))
	envoy.expect(t, echo.WithToken("acme/1"), admitted)
	envoy.expect(t, echo.WithToken("acme/2"), admitted, rejected)
	envoy.expect(t, echo.WithToken("forged"), "HTTP 401")
}

func TestGenerated_FiltersOnly(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := newSite()
		policy := harness.WriteTempFile(t, "policy.yaml", newDailyPolicy(2)+"\nname: "+s.name)
		filters := harness.GenerateFilters(t, append(getJWKSFlags(t), policy)...)
		s = p.serveSite(t, s, harness.Listener{Filters: filters})
		s.expect(t, echo.WithToken(newToken("ann", "", 1)), admitted)
		s.expect(t, echo.WithToken(newToken("ann", "", 2)), admitted, rejected)
		expectEqual(t, "requests that reached the server", s.server.headersReceived.Load(), 2)
	})
}

func TestGenerated_VerifiesOnlyServerToken(t *testing.T) {
	runOnEachVersion(t, func(t *testing.T, version string) {
		envoy := startGenerated(t, version, generateEnvoy(t, newDailyPolicy(10), getJWKSFlags(t)...))
		ann, bob := newToken("ann", "", 0), newToken("bob", "", 0)
		for i, scheme := range []string{"Bearer ", "bearer ", "Bearer  ", "Bearer\t", "DPoP "} {
			got := envoy.expect(t, echo.WithHeader("Authorization", scheme+newToken("ann", "", i)), admitted)
			expectEqual(t, scheme, formatBudget(got), fmt.Sprint(9-i, " of 10"))
		}
		envoy.expect(t, echo.WithHeader("Authorization", "Basic YTpi"), admitted)

		headersBefore := envoy.site.server.headersReceived.Load()
		for _, header := range []string{
			ann, "Token " + ann, `Bearer "` + ann + `"`, "Token " + ann + " Bearer " + bob,
			"Bearer " + bob + " " + ann, "Bearer " + bob + ",Bearer " + ann, "\xff Bearer " + bob,
		} {
			got := dial(t, envoy.site.addr, http1).send(echo.WithHeader("Authorization", header).WithHeader(siteHeader, envoy.site.name))
			if got.Status != http.StatusForbidden && got.Status != http.StatusBadRequest {
				t.Errorf("%q: got %+v, expected status 400 or 403", header, got)
			}
		}
		expectEqual(t, "requests that reached the server", envoy.site.server.headersReceived.Load(), headersBefore)

		// Whether or not these are admitted, they must not be charged to the user in the query.
		inQuery := harness.Request{Path: "/mcp?access_token=" + bob, Body: echo.Body}.WithHeader(siteHeader, envoy.site.name)
		for _, r := range []harness.Request{inQuery, inQuery.WithToken(ann), inQuery.WithAPIKey("a key")} {
			if got := dial(t, envoy.site.addr, http1).send(r); got.Err != nil {
				t.Fatal(got.Err)
			}
		}
		expectEqual(t, "the other user's budget", formatBudget(envoy.expect(t, echo.WithToken(bob), admitted)), "9 of 10")
	})
}
