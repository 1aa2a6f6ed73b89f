package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

func TestClaims_NumbersAndScopes(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := newSite()
		policy := harness.WriteTempFile(t, "policy.yaml", `
identities: {org: {claims: org_id}, scope: {claims: scope}}
buckets: {daily: {per: org, limit: 5, window: 1d}}
tiers: [{match: {scope: premium}, limits: {daily: 9}}]
name: `+s.name)
		s = p.serveSite(t, s, harness.Listener{Filters: harness.GenerateFilters(t, append(getJWKSFlags(t), policy)...)})
		newCall := func(org any, scope string) harness.Request {
			return echo.WithToken(issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "aud": "mcp", "sub": "ann", "org_id": org, "scope": scope}))
		}
		// The bytes of these numbers' doubles are the texts ABCDEF0C and ABCDEFPC.
		const exactPrintable, roundedPrintable = 4580862939316801, 18323451757267205
		for _, step := range []struct {
			org           any
			scope, budget string
		}{
			{1<<53 - 1, "openid", "4 of 5"},
			{1<<53 - 2, "openid premium", "8 of 9"},
			{"1234567890123456789", "", "4 of 5"},
			{"ABCDEFPC", "", "4 of 5"},
			{exactPrintable, "", "4 of 5"},
			{"4580862939316801", "", "3 of 5"},
		} {
			expectEqual(t, "the budget", formatBudget(s.expect(t, newCall(step.org, step.scope), admitted)), step.budget)
		}
		for _, org := range []int64{1<<53 + 1, 1234567890123456789, roundedPrintable} {
			got := dial(t, s.addr, http1).send(newCall(org, ""))
			if got.Status != http.StatusBadRequest || !strings.Contains(got.Body, "inexact_identity") {
				t.Errorf("org_id %d: got %+v, expected 400 inexact_identity", org, got)
			}
		}
	})
}
