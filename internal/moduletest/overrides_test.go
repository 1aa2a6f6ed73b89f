package moduletest

import (
	"strings"
	"testing"
	"time"
)

const planIdentities = "identities: {plan: {claims: plan}, org: {claims: org}, bought: {claims: bought}}\n"

// withUserClaims makes the auth filter authenticate the user sub, with further claims given as JSON members.
func (r request) withUserClaims(sub, claims string) request {
	return r.withClaims(`{"sub":"` + sub + `",` + claims + `}`)
}

func TestLimit_FromClaim(t *testing.T) {
	for _, scope := range []string{"local", "global"} {
		t.Run(scope, func(t *testing.T) {
			forEachStageLayout(t, func(t *testing.T, layout option) {
				policy := buildPolicy("b: {per: caller, limit: {from: bought, default: 2}, window: 1d, scope: "+scope+"}") + planIdentities
				g := newFakeRLS().startGateway(t, policy, layout)
				for bought, limit := range map[string]int{
					`5`: 5, `"5"`: 5, `0`: 0, `1e1`: 10,
					`null`: 2, `-1`: 2, `3.5`: 2, `1000000001`: 2, `1e30`: 2, `true`: 2, `""`: 2, `"unlimited"`: 2, `{"n":5}`: 2,
				} {
					r := newToolCall("a").withUserClaims(strings.ReplaceAll(bought, `"`, "'"), `"bought":`+bought)
					g.requireRemaining(limit, r, "b").requireFields(fields{"x-ratelimit-limit": limit})
				}
				g.requireRemaining(2, newToolCall("a").withUser("no claim"), "b")
			})
		})
	}
}

func TestLimit_FromMetadataNeverCredential(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: {from: bought, default: 2}}")+`
identities: {bought: [{metadata: {filter: envoy.filters.http.ext_authz, keys: credits}}, {credentials: x-credits}]}`)
	g.requireRemaining(4, newToolCall("a").withExtAuthz(`{"account":"ann","credits":4}`), "b")
	g.requireRemaining(2, newToolCall("a").withHeader("x-credits", "9"), "b")
}

func TestLimit_ChangedClaimKeepsCount(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: {from: bought, default: 2}, window: 1mo}")+planIdentities)
	g.requireRemaining(3, newToolCall("a").withUserClaims("ann", `"bought":3`), "b")
	g.requireRemaining(2, newToolCall("a").withUserClaims("ann", `"bought":5`), "b")
	g.requireRejected(newToolCall("a").withUserClaims("ann", `"bought":4`), "b")
}

func TestLimit_TierAndOverrideTakePrecedence(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: {from: bought, default: 2}}")+planIdentities+`
tiers: [{match: {plan: pro}, limits: {b: 3}}, {match: {plan: team}, base: 100}]
overrides: [{match: {org: acme}, limits: {b: 4}}]`)
	g.requireRemaining(3, newToolCall("a").withUserClaims("ann", `"bought":9,"plan":"pro"`), "b")
	g.requireRemaining(4, newToolCall("a").withUserClaims("bob", `"bought":9,"org":"acme"`), "b")
	g.requireRemaining(9, newToolCall("a").withUserClaims("cy", `"bought":9,"plan":"team"`), "b")
}

func TestOverride_AppliesOverTier(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, buildPolicy(`
a: {match: {tool: a}, per: caller, limit: 1, window: 1h},
b: {match: {tool: b}, per: caller, limit: 1, window: 1h},
c: {match: {tool: c}, per: caller, limit: base, window: 1h}`)+planIdentities+`
base: 1
tiers: [{name: pro, match: {plan: pro}, base: 4, limits: {a: 2, b: 3}}]
overrides:
  - {name: more, match: {org: [acme, both]}, limits: {a: 5}}
  - {name: wild, match: {org: "bo*"}, limits: {a: 7, b: 7}}
  - {name: late, match: {org: bolt}, limits: {a: 9}}
  - {name: based, match: {org: big}, base: 6}
  - {name: barred, match: {org: bad}, limits: {"*": 0, b: 1}}`, layout)
		type row struct {
			plan, org string
			a, b, c   int
			override  string
		}
		runSubtests(g, map[string]row{
			"neither":                  {"", "", 1, 1, 1, ""},
			"a tier alone":             {"pro", "other", 2, 3, 4, ""},
			"an override alone":        {"", "acme", 5, 1, 1, "more"},
			"both":                     {"pro", "acme", 5, 3, 4, "more"},
			"the first match wins":     {"pro", "both", 5, 3, 4, "more"},
			"a wildcard that is first": {"pro", "bolt", 7, 7, 4, "wild"},
			"a base":                   {"pro", "big", 2, 3, 6, "based"},
			"a star":                   {"pro", "bad", 0, 1, 0, "barred"},
		}, func(row row) {
			for tool, limit := range map[string]int{"a": row.a, "b": row.b, "c": row.c} {
				r := newToolCall(tool).withUserClaims(g.t.Name(), `"plan":"`+row.plan+`","org":"`+row.org+`"`)
				g.requireRemaining(limit, r, tool).requireFields(fields{"log.tier": row.plan, "log.override": row.override})
			}
		})
	})
}

func TestUntil_ExpiresWithoutReload(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 1, window: 1s}")+planIdentities+`
tiers:
  - {name: trial, match: {plan: pro}, limits: {b: 3}, until: "2027-03-04"}
  - {name: lapsed, match: {plan: pro}, limits: {b: 2}}
overrides:
  - {match: {org: acme}, limits: {b: 9}, until: "2020-01-01"}
  - {match: {org: acme}, limits: {b: 5}, until: "2027-03-03T03:00:00+02:00"}
  - {match: {org: acme}, limits: {b: 4}, until: "2027-03-03T02:00:00Z"}`, holdHeaders)
	r := newToolCall("a").withUserClaims("ann", `"plan":"pro","org":"acme"`)
	for i, hour := range []time.Duration{1, 2, 24} {
		g.advanceClock(startTime.Add(hour*time.Hour - time.Millisecond).Sub(g.clock.Now()))
		g.requireRemaining(5-i, r, "b").requireFields(fields{"log.tier": "trial"})
		g.advanceClock(time.Millisecond)
		g.requireRemaining(4-i, r, "b")
	}
	g.requireRejected(r, "b").requireFields(fields{"log.tier": "lapsed"})
}

func TestBurst_PerTierAndOverride(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 60, burst: 2, algorithm: token_bucket}")+planIdentities+`
tiers: [{match: {plan: pro}, limits: {b: 120}, burst: {b: 5}}]
overrides: [{match: {org: spiky}, burst: {b: 8}}, {match: {org: fast}, limits: {b: 180}}]`, holdHeaders)
	for claims, expected := range map[string]struct{ burst, perSecond int }{
		`"plan":"free"`: {2, 1}, `"plan":"pro"`: {5, 2}, `"plan":"pro","org":"spiky"`: {8, 2}, `"plan":"pro","org":"fast"`: {5, 3},
	} {
		g.advanceClock(time.Minute)
		r := newToolCall("a").withUserClaims("ann", claims)
		g.requireRemaining(expected.burst, r, "b")
		g.advanceClock(time.Second + time.Millisecond)
		g.requireRemaining(expected.perSecond, r, "b")
	}
}

func TestOverride_AddedByReloadKeepsCount(t *testing.T) {
	policy := buildPolicy("b: {per: org, limit: 2, window: 1mo}") + planIdentities
	g, r := startGateway(t, policy), newToolCall("a").withUserClaims("ann", `"org":"acme"`)
	g.requireRemaining(2, r, "b")
	g.reloadPolicy(policy + "overrides: [{match: {org: acme}, limits: {b: 5}}]")
	g.requireRemaining(3, r, "b")
	g.requireRemaining(2, newToolCall("a").withUserClaims("bob", `"org":"other"`), "b")
}
