//go:build long

package conformance

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// Each server verifies tokens itself, and prints "ran TOOL USER" when it runs a call.
var authServers = []struct {
	name string
	argv []string
}{
	{"Go 1.9.1", []string{filepath.Join(toolsDir, "goauthserver"), signingKey}},
	{"TypeScript 1", newNodeCommand("authserver.mjs", "sdk1", signingKey)},
	{"TypeScript 2", newNodeCommand("authserver.mjs", "sdk2", signingKey)},
	{"Python 1", newPythonCommand("1", "authserver.py", "1", signingKey)},
	{"Python 2", newPythonCommand("2", "authserver.py", "2", signingKey)},
	{"strips the scheme", newNodeCommand("authserver.mjs", "strip", signingKey)},
	{"query or last word", newNodeCommand("authserver.mjs", "query", signingKey)},
}

const userPolicy = `
identities:
  org: {claims: org}
buckets:
  costly: {match: {tool: costly}, per: caller, limit: 3, window: 24h, algorithm: sliding}
  cheap:  {match: {tool: cheap},  per: org,    limit: 3, window: 24h, algorithm: sliding}
  session: {refund: never}  # so that the response to a challenged request shows its charge
tiers:
  - {name: blocked, match: {caller: blocked-*}, limits: {costly: 0}}
`

// istioJWTAuthn is the filter that istiod writes for a RequestAuthentication with forwardOriginalToken.
var istioJWTAuthn = fmt.Sprintf(`
name: envoy.filters.http.jwt_authn
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
  bypass_cors_preflight: true
  providers:
    origins-0:
      issuer: %q
      local_jwks: {inline_string: %q}
      forward: true
      payload_in_metadata: payload
      normalize_payload_in_metadata: {space_delimited_claims: [scope, permission]}
  rules:
  - match: {prefix: /}
    requires: {requires_any: {requirements: [{provider_name: origins-0}, {allow_missing: {}}]}}
`, issuer, jwks)

// An authSite is a server that verifies tokens, behind a proxy that does so too.
type authSite struct {
	server program
	addr   string // of the proxy
	name   string // keeps its users apart from those of the server's other sites
}

// TestBypass_TokenVariants puts a jwt_authn between the filter's stages, and servers that read the token
// in their own way behind them. Whatever a server runs must be charged to the user that it ran as.
func TestBypass_TokenVariants(t *testing.T) {
	for _, s := range authServers {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			server := startServer(t, s.argv...)
			istio := startEnvoy(t, []harness.Cluster{{Name: "server", Addr: server.Addr}}, []harness.Listener{
				{Name: "open"},
				{Name: "istio", Filters: []string{
					harness.Limiter{Policy: userPolicy + "stage: before_auth"}.Filter(),
					istioJWTAuthn,
					harness.Limiter{Policy: userPolicy + "stage: after_auth"}.Filter(),
				}},
			})
			unfiltered := authSite{server, istio.Addr("open"), "open"}
			runnable := unfiltered.countRunnable(t)
			t.Logf("of %d variants, %s runs %d without the filter", len(tokenVariants), s.name, runnable)

			for _, site := range []authSite{
				{server, startRunCommand(t, server, userPolicy, getJWKSFlags(t)...).Addr, "run"},
				{server, istio.Addr("istio"), "istio"},
			} {
				t.Run(site.name+"/variants", site.testChargedUser)
				t.Run(site.name+"/blocked user", site.testBlockedUser)
				t.Run(site.name+"/object claim", site.testObjectClaim)
				t.Run(site.name+"/empty POST", func(t *testing.T) { site.testChallenge(t, unfiltered) })
			}
		})
	}
}

func (a authSite) getUserName(role string, n int) string {
	return fmt.Sprintf("%s-%s-%d", role, a.name, n)
}

// waitForServerLog returns once the server's log has its lines for all earlier calls.
func (a authSite) waitForServerLog(t *testing.T) {
	user := "last-" + t.Name()
	variant{}.send(t, a.addr, newToken(newSubjectClaims(user)))
	waitForLog(t, a.server.Log, func() bool { return a.server.countRuns("costly", user) > 0 })
}

func (a authSite) countRunnable(t *testing.T) (runnable int) {
	for n, s := range tokenVariants {
		s.newRequest(a.getUserName("user", n), a.getUserName("user", n)).send(t, a.addr, a.getUserName("user", n))
	}
	a.waitForServerLog(t)
	for n := range tokenVariants {
		runnable += a.server.countRuns("costly", a.getUserName("user", n))
	}
	return runnable
}

// testChargedUser sends each variant budget+2 times, for two users of its own, with new tokens each time.
func (a authSite) testChargedUser(t *testing.T) {
	for n, s := range tokenVariants {
		for range budget + 2 {
			s.newRequest(a.getUserName("user", n), a.getUserName("other", n)).send(t, a.addr, a.getUserName("user", n))
		}
	}
	a.waitForServerLog(t)

	var admitted int
	for n, s := range tokenVariants {
		if runs := a.server.countRuns("costly", a.getUserName("user", n)); s.mustBeServed && runs != budget {
			t.Errorf("%s: the server ran %d calls, expected %d", s, runs, budget)
		}
		var total int
		for _, user := range []string{a.getUserName("user", n), a.getUserName("other", n)} {
			runs := a.server.countRuns("costly", user)
			total += runs
			if spent := parseSpentBefore(t, variant{}.send(t, a.addr, s.signToken(user))); runs > spent {
				t.Errorf("%s: the server ran %d calls as %s, who was charged %d", s, runs, user, spent)
			}
		}
		admitted += min(total, 1)
	}
	t.Logf("%s: the server runs %d behind the filter", t.Name(), admitted)
}

func (a authSite) testBlockedUser(t *testing.T) {
	for n, s := range tokenVariants {
		s.newRequest(a.getUserName("blocked", n), a.getUserName("helper", n)).send(t, a.addr, a.getUserName("blocked", n))
	}
	a.waitForServerLog(t)
	for n, s := range tokenVariants {
		if a.server.countRuns("costly", a.getUserName("blocked", n)) > 0 {
			t.Errorf("%s: the server ran a call of a blocked user", s)
		}
	}
}

// testObjectClaim has the members of two organizations spend from the budget of each.
func (a authSite) testObjectClaim(t *testing.T) {
	const members = 30
	for _, org := range []string{"first", "second"} {
		for n := range members {
			token := newToken(jwt.MapClaims{"sub": a.getUserName(org, n), "org": newOrganizationClaim(org)})
			variant{body: cheap}.send(t, a.addr, token)
		}
	}
	a.waitForServerLog(t)
	for _, org := range []string{"first", "second"} {
		var runs int
		for n := range members {
			runs += a.server.countRuns("cheap", a.getUserName(org, n))
		}
		if runs != budget {
			t.Errorf("the server ran %d calls for the %s organization, expected %d", runs, org, budget)
		}
	}
}

// testChallenge checks that an empty POST with no token is charged, and gets the server's own challenge.
func (a authSite) testChallenge(t *testing.T, unfiltered authSite) {
	const sessionLimit = 1200
	for n, s := range emptyPosts {
		s.credentials = noToken
		expected := s.send(t, unfiltered.addr, "anonymous").Get("WWW-Authenticate")
		got := s.send(t, a.addr, a.getUserName("anonymous", n))
		if expected == "" || got.Get("WWW-Authenticate") != expected {
			t.Errorf("%s: got the challenge %q, and the server sends %q", s, got.Get("WWW-Authenticate"), expected)
		}
		if got.Get("X-RateLimit-Remaining") != fmt.Sprint(sessionLimit-1) {
			t.Errorf("%s: it was not charged once: %v", s, got)
		}
	}
}
