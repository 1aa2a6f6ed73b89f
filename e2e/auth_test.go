package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

// extAuthz is an ext_authz filter whose service is authorize.
const extAuthz = `
name: envoy.filters.http.ext_authz
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
  http_service:
    server_uri: {uri: "http://authz", cluster: server, timeout: 60s}
    path_prefix: /authz
    authorization_response: {dynamic_metadata_from_headers: {patterns: [{exact: account}]}}
`

// authorize accepts a token "ACCOUNT/anything" as that account, and rejects any other token.
func authorize(w http.ResponseWriter, r *http.Request) {
	token, present := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if account, _, ok := strings.Cut(token, "/"); ok {
		w.Header().Set("Account", account)
	} else if present {
		w.WriteHeader(http.StatusUnauthorized)
	}
}

func TestStages_AroundAuthFilter(t *testing.T) {
	filters := []struct {
		name, config, source string
		token                func(user, serial string) string
	}{
		{"jwt_authn", issuer.IstioFilter, "claims", func(user, serial string) string {
			return issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "sub": user, "jti": serial})
		}},
		{"ext_authz", extAuthz, "metadata", func(user, serial string) string { return user + "/" + serial }},
	}
	const policy = `
base: 1000000
buckets:
  submission: {limit: 3, window: 24h}
  attempts: {limit: 20, window: 24h}
stage: `
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		for _, filter := range filters {
			t.Run(filter.name, func(t *testing.T) {
				s := newSite()
				s = p.serveSite(t, s, harness.Listener{BufferLimit: smallBuffer, ConnectionManagerFields: enableTrailers, Filters: []string{
					s.newLimiter(policy + "before_auth").Filter(), filter.config, s.newLimiter(policy + "after_auth").Filter(),
				}})

				// All tokens of one user share one budget, separate from other users'. Each verified call's attempt is
				// refunded.
				for _, w := range framings {
					c := dial(t, s.addr, w)
					large := harness.NewToolCall("echo", largeText[:340_000])
					first := c.expectUnchanged(t, echo.WithToken(filter.token(w.name, "1")))
					expectEqual(t, "the tighter stage's header", strings.Join(first.Header.Values("X-RateLimit-Remaining"), ","), "2")
					c.expectUnchanged(t, large.WithToken(filter.token(w.name, "2")))
					c.expect(t, echo.WithToken(filter.token(w.name, "3")), admitted, rejected)
					c.expect(t, large.WithToken(filter.token(w.name, "4")), rejected)
				}
				expectEqual(t, "calls that the server could have run", s.server.countRunnableCalls(t), 3*len(framings))
				sendConcurrently(t, listTools.WithToken(filter.token("concurrent", "1")), 200, s.addr).expect(t, outcomeCounts{admitted: 200})
				if s.getMetric(t, "mcplimit_identities_total", "identity=caller", "source="+filter.source) == 0 {
					t.Errorf("no caller was counted as known by %s", filter.source)
				}

				// The address therefore still has all 20 attempts, for a caller with no token and for forged tokens.
				s.expect(t, echo, admitted)
				for i := range 20 {
					s.expect(t, echo.WithToken(fmt.Sprint("forged", i)), "HTTP 401")
				}
				expectEqual(t, "status", s.expect(t, echo.WithToken("forged"), rejected).Status, 429)
			})
		}
	})
}

// Envoy passes a claim as untyped bytes, and a list or a map in its own serialization.
func TestClaims_EveryType(t *testing.T) {
	cases := []struct {
		name   string
		claims jwt.MapClaims
		limit  string
	}{
		{"none that a tier matches", jwt.MapClaims{"plan": "free", "level": 4, "admin": false, "groups": []string{"dev"}}, "10"},
		{"string", jwt.MapClaims{"plan": "pro"}, "11"},
		{"string of a double's length", jwt.MapClaims{"plan": "business"}, "12"},
		{"string of a boolean's length", jwt.MapClaims{"plan": "x"}, "13"},
		{"number", jwt.MapClaims{"level": 3}, "14"},
		{"large number", jwt.MapClaims{"level": 1234567890123}, "15"},
		{"boolean", jwt.MapClaims{"admin": true}, "16"},
		{"list", jwt.MapClaims{"groups": []string{"dev", "ops", "qa"}}, "17"},
		{"list of one", jwt.MapClaims{"groups": []string{"ops"}}, "17"},
		{"string in place of the list", jwt.MapClaims{"groups": "ops"}, "17"},
		{"list of numbers", jwt.MapClaims{"level": []int{1, 3}}, "14"},
		{"empty list", jwt.MapClaims{"groups": []string{}}, "10"},
		{"part of an element", jwt.MapClaims{"groups": []string{"devops"}}, "10"},
		{"nested", jwt.MapClaims{"realm": map[string]any{"roles": []string{"user", "owner"}}}, "18"},
		{"nested in something else", jwt.MapClaims{"realm": "owner"}, "10"},
		{"map in place of a string", jwt.MapClaims{"plan": map[string]any{"pro": "pro"}}, "10"},
		{"named by a URL", jwt.MapClaims{"https://example.com/plan": "pro"}, "19"},
		{"beside a null", jwt.MapClaims{"plan": "pro", "admin": nil}, "11"},
	}
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.addSiteWith(t, harness.Listener{Filters: []string{issuer.IstioFilter}}, newDailyPolicy(10)+`
identities:
  plan:   [{claims: [plan]}]
  level:  [{claims: [level]}]
  admin:  [{claims: [admin]}]
  group:  [{claims: [groups]}]
  role:   [{claims: [[realm, roles]]}]
  custom: [{claims: ["https://example.com/plan"]}]
tiers:
- {match: {plan: pro}, limits: {submission: 11}}
- {match: {plan: business}, limits: {submission: 12}}
- {match: {plan: x}, limits: {submission: 13}}
- {match: {level: 3}, limits: {submission: 14}}
- {match: {level: 1234567890123}, limits: {submission: 15}}
- {match: {admin: true}, limits: {submission: 16}}
- {match: {group: ops}, limits: {submission: 17}}
- {match: {role: owner}, limits: {submission: 18}}
- {match: {custom: pro}, limits: {submission: 19}}`)
		for _, tc := range cases {
			tc.claims = maps.Clone(tc.claims)
			tc.claims["iss"] = issuer.Name
			tc.claims["sub"] = tc.name
			got := s.expect(t, echo.WithToken(issuer.Sign(tc.claims)), admitted)
			expectEqual(t, tc.name, got.Header.Get("X-RateLimit-Limit"), tc.limit)
		}
	})
}
