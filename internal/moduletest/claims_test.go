package moduletest

import (
	"fmt"
	"testing"
)

func TestScopes_MatchEachElement(t *testing.T) {
	const rest = "\nbuckets: {submission: {limit: 1}}\ntiers: [{match: {scope: premium}, limits: {submission: 2}}]"
	for _, key := range []string{"scope", "scp", "scopes", "https://example.com/claims/scope"} {
		g := startGateway(t, fmt.Sprintf(
			"identities: {scope: [{claims: %q}, {metadata: {filter: envoy.filters.http.ext_authz, keys: %[1]q}}]}", key)+rest)
		for value, limit := range map[string]int{
			`"openid premium"`: 2, `"premium"`: 2, `" premium  email "`: 2, `["openid","premium"]`: 2, `["openid premium"]`: 2,
			`"openid premium:read"`: 1, `"openid,premium"`: 1, `"Premium"`: 1, `" "`: 1,
		} {
			user := fmt.Sprintf("%q", value)
			g.requireRemaining(limit, newToolCall("a").withClaims(fmt.Sprintf(`{"sub":%s,%q:%s}`, user, key, value)), "submission")
			g.requireRemaining(limit, newToolCall("a").withExtAuthz(fmt.Sprintf(`{"account":%q,%q:%s}`, "a"+value, key, value)), "submission")
		}
	}
	// Any other claim is one value, so a user cannot choose a name that contains a privileged one.
	g := startGateway(t, "identities: {scope: {claims: name}}"+rest)
	g.requireRemaining(1, newToolCall("a").withClaims(`{"name":"openid premium"}`), "submission")
}

func TestScopes_CounterIgnoresOrderAndForm(t *testing.T) {
	newCall := func(scope string) request { return newToolCall("a").withClaims(`{"scope":` + scope + `}`) }
	checkCallers(t, "identities: {scope: {claims: scope}}\nbuckets: {b: {per: scope, limit: 1}}", "b", map[string]callerPair{
		"another order": {newCall(`"a b"`), newCall(`"b a a"`), sameCounter},
		"an array":      {newCall(`"a b"`), newCall(`["b","a"]`), sameCounter},
		"a subset":      {newCall(`"a b"`), newCall(`"a"`), separateCounters},
	})
}

func TestNumericClaim_RoundedValueIsRejected(t *testing.T) {
	for _, use := range []string{
		"buckets: {b: {per: org, limit: 9}}", "overrides: [{match: {org: '9007199254740992'}, base: 9}]", "log_identities: org",
	} {
		forEachStageLayout(t, func(t *testing.T, layout option) {
			g := startGateway(t, "identities: {org: {claims: org_id}}\n"+use, layout)
			for _, value := range []string{
				"9007199254740992", "9007199254740993", "1234567890123456789", "-1234567890123456789", "18446744073709551615",
				"[1,1234567890123456789]", `{"id":1234567890123456789}`,
				"18323451757267205", // the bytes of its double are the text ABCDEFPC
			} {
				g.roundTrip(newToolCall("a").withClaims(`{"sub":"ann","org_id":` + value + `}`)).requireFields(fields{
					"reached_upstream": false, "status": 400, "log.cause": "inexact_identity", "$.error.message": substring("org"),
				})
			}
		})
	}
}

func TestNumericClaim_ExactValuesAreDistinct(t *testing.T) {
	newCall := func(org string) request { return newToolCall("a").withClaims(`{"org_id":` + org + `}`) }
	checkCallers(t, "identities: {org: {claims: org_id}}\nbuckets: {b: {per: org, limit: 1}}", "b", map[string]callerPair{
		"the largest numbers":            {newCall("9007199254740990"), newCall("9007199254740991"), separateCounters},
		"64-bit numbers in strings":      {newCall(`"1234567890123456789"`), newCall(`"1234567890123456788"`), separateCounters},
		"strings that look like doubles": {newCall(`"ABCDEFPC"`), newCall(`"BBCDEFPC"`), separateCounters},
		"a double that looks like text":  {newCall("4580862939316801"), newCall(`"4580862939316801"`), sameCounter},
		"that double and the same text":  {newCall("4580862939316801"), newCall(`"ABCDEF0C"`), separateCounters},
	})
}

func TestNumericClaim_LargeLimitUsesDefault(t *testing.T) {
	g := startGateway(t, "identities: {bought: {claims: credits}}\nbuckets: {b: {per: caller, limit: {from: bought, default: 2}}}")
	g.requireRemaining(2, newToolCall("a").withClaims(`{"sub":"ann","credits":9223372036854775807}`), "b")
}

func TestNumericClaim_ShadowBucketRejectsNothing(t *testing.T) {
	g := startGateway(t, "identities: {org: {claims: org_id}}\nbuckets: {b: {match: {org: '*'}, per: org, limit: 9, shadow: true}}")
	g.requireAdmitted(1, newToolCall("a").withClaims(`{"sub":"ann","org_id":1234567890123456789}`))
}

func TestNumericClaim_PolicyKeepsEveryDigit(t *testing.T) {
	g := startGateway(t, "identities: {org: {claims: org_id}}\ntiers: [{match: {org: 1234567890123456789}, limits: {submission: 1}}]")
	g.requireRemaining(1, newToolCall("a").withClaims(`{"sub":"ann","org_id":"1234567890123456789"}`), "submission")
	g.requireAdmitted(2, newToolCall("a").withClaims(`{"sub":"bob","org_id":"1234567890123456800"}`))
}
