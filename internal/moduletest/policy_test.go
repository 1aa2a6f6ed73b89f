package moduletest

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

func TestBucket_MatchAndUnless(t *testing.T) {
	g := startGateway(t, "")
	peer := newToolCall("a")
	peer.Peer = "spiffe://mesh/ns/a/sa/agent"
	type row struct {
		rule                  string
		matching, nonMatching []request
	}
	runSubtests(g, map[string]row{
		"a wildcard":       {"match: {tool: 'ex*_?'}", []request{newToolCall("ex_?"), newToolCall("export_?")}, []request{newToolCall("export_a"), newToolCall("an_export_?"), newRPCWithParams("prompts/get", `{"name":"ex_?"}`)}},
		"a prompt":         {"match: {prompt: 'p*'}", []request{newRPCWithParams("prompts/get", `{"name":"plan"}`)}, []request{newToolCall("plan")}},
		"a resource":       {"match: {resource: 'db://*/rows'}", []request{newRPCWithParams("resources/read", `{"uri":"db://a/b/rows"}`)}, []request{newRPCWithParams("resources/read", `{"uri":"db://a"}`)}},
		"any tool":         {"match: {tool: '*'}", []request{newToolCall("a")}, []request{newRPC("ping"), newRequest("GET", "/mcp")}},
		"any of values":    {"match: {method: [ping, 'tasks/*']}", []request{newRPC("ping"), newRPC("tasks/get")}, []request{newRPC("Ping"), newToolCall("ping")}},
		"all fields":       {"match: {tool: a, has: plan}", []request{newToolCall("a").withClaims(`{"plan":"x"}`)}, []request{newToolCall("a"), newToolCall("b").withClaims(`{"plan":"x"}`)}},
		"any of maps":      {"match: [{tool: a}, {verb: DELETE}]", []request{newToolCall("a"), newRequest("DELETE", "/api/a")}, []request{newToolCall("b"), newRequest("GET", "/mcp")}},
		"unless":           {"match: {class: submission}, unless: {tool: a}", []request{newToolCall("b"), newBatch(newToolCall("a"), newToolCall("b"))}, []request{newToolCall("a"), newRPC("ping")}},
		"a protocol":       {"match: {protocol: http}", []request{newToolCall("a").withPath("/api/a")}, []request{newToolCall("a")}},
		"a kind":           {"match: {message: [notification, response]}", []request{newNotification("a"), newPost(`{"id":1,"result":1}`)}, []request{newRPC("notifications/a"), newRequest("GET", "/mcp")}},
		"ranges":           {"match: {ip: [10.0.0.0/8, '2001:db8::1']}", []request{newToolCall("a").withAddress("::ffff:10.1.2.3"), newToolCall("a").withAddress("2001:db8::1")}, []request{newToolCall("a").withAddress("11.0.0.1"), newToolCall("a").withAddress("2001:db8::2")}},
		"a claim":          {"match: {plan: 'pro*'}", []request{newToolCall("a").withClaims(`{"plan":"pro plus"}`)}, []request{newToolCall("a"), newToolCall("a").withClaims(`{"plan":"free"}`), newToolCall("a").withKey("pro")}},
		"a list claim":     {"match: {plan: pro}", []request{newToolCall("a").withClaims(`{"plan":["beta","pro"]}`)}, []request{newToolCall("a").withClaims(`{"plan":["prof"]}`), newToolCall("a").withClaims(`{"plan":[]}`), newToolCall("a").withClaims(`{"plan":{"pro":"no"}}`)}},
		"a number claim":   {"match: {plan: '42'}", []request{newToolCall("a").withClaims(`{"plan":42}`), newToolCall("a").withClaims(`{"plan":"42"}`)}, []request{newToolCall("a").withClaims(`{"plan":43}`)}},
		"a boolean claim":  {"match: {plan: 'true'}", []request{newToolCall("a").withClaims(`{"plan":true}`)}, []request{newToolCall("a").withClaims(`{"plan":false}`)}},
		"a nested claim":   {"match: {role: admin}", []request{newToolCall("a").withClaims(`{"realm":{"roles":["admin"]}}`)}, []request{newToolCall("a").withClaims(`{"realm":"admin"}`)}},
		"an mTLS peer":     {"match: {mesh: 'spiffe://mesh/*'}", []request{peer}, []request{newToolCall("a")}},
		"not a credential": {"match: {caller: ann}", []request{newToolCall("a").withUser("ann")}, []request{newToolCall("a").withKey("ann")}},
	}, func(row row) {
		g.reloadPolicy(buildPolicy("b: {limit: 0, "+row.rule+"}") + "identities: {plan: [{claims: [plan]}], role: [{claims: [[realm, roles]]}], mesh: [peer]}")
		for _, r := range row.matching {
			g.requireRejected(r, "b")
		}
		for _, r := range row.nonMatching {
			g.requireAdmitted(1, r)
		}
	})
}

func TestBucket_PerSeparatesCounters(t *testing.T) {
	for per, rows := range map[string]map[string]callerPair{
		"[]":       {"everyone": {newToolCall("a").withKey("1"), newRequest("GET", "/api/a").withAddress("192.0.2.2"), sameCounter}},
		"endpoint": {"two": {newToolCall("a"), newToolCall("a").withPath("/api/a"), separateCounters}, "one": {newToolCall("a").withPath("/api/a"), newToolCall("a").withPath("/api/b"), sameCounter}},
		"method":   {"two": {newToolCall("a"), newRPC("ping"), separateCounters}, "one": {newToolCall("a"), newToolCall("b"), sameCounter}},
		"[caller, tool]": {
			"two tools": {newToolCall("a"), newToolCall("b"), separateCounters}, "two callers": {newToolCall("a").withKey("1"), newToolCall("a").withKey("2"), separateCounters},
			"a tool name variant": {newToolCall("a"), newToolCall(` \u0061`), sameCounter},
		},
	} {
		checkCallers(t, buildPolicy("b: {limit: 1, per: "+per+"}"), "b", rows)
	}
}

func TestPreset_MergesFieldByField(t *testing.T) {
	g := startGateway(t, `
jwt_key: provider
endpoints: {mcp: {paths: [/rpc]}}
buckets: {submission: {limit: 2}, catalog: {enabled: false}, attempts: {limit: {times_base: 2, at_least: 130}, count: requests}}`)
	r := newToolCall("a").withPath("/rpc").withMetadata("jwt_authn", `{"provider":{"sub":"ann"}}`)
	g.requireRemaining(2, r, "submission")
	g.checkCharged(newToolCall("a"))
	g.requireRemaining(130, newRPC("tools/list").withPath("/rpc"), "attempts")
}

func TestTier_Limits(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: base}, c: {per: caller, limit: 6}")+`
base: 2
identities: {plan: [{claims: [plan]}, {metadata: {filter: envoy.filters.http.ext_authz, keys: [plan]}}, {header: x-plan}]}
tiers:
  - {name: banned, match: {plan: banned}, base: 0}
  - {name: office, match: {ip: 10.0.0.0/8}, limits: {"*": unlimited}}
  - {name: pro, match: {plan: pro}, base: 4}
  - {name: team, match: {plan: team}, base: unlimited}
  - {name: trial, match: {plan: trial}, base: 1, limits: {b: {times_base: 3}}}`)
	pro := newToolCall("a").withClaims(`{"sub":"ann","plan":"pro"}`)
	g.requireRemaining(4, pro, "b").requireFields(fields{"x-ratelimit-limit": 4, "log.tier": "pro"})
	g.requireRemaining(4, newToolCall("a").withKey("1").withExtAuthz(`{"plan":"pro"}`), "b")
	g.requireRemaining(6, newToolCall("a").withKey("2").withHeader("x-plan", "team"), "c")
	g.requireRemaining(3, newToolCall("a").withKey("3").withHeader("x-plan", "trial"), "b")
	g.requireRemaining(2, newToolCall("a").withKey("4").withHeader("x-plan", "other"), "b").requireFields(fields{"log.tier": nil})
	g.requireAdmitted(20, pro.withAddress("10.0.0.1")).requireFields(fields{"x-ratelimit-limit": nil})
	g.requireRejected(newToolCall("a").withHeader("x-plan", "banned").withAddress("10.0.0.1"), "b") // the first match wins
}

func TestTier_ChangeKeepsCount(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy("b: {per: caller, limit: 4, algorithm: "+algorithm+"}")+`
identities: {plan: [{claims: [plan]}]}
tiers: [{match: {plan: pro}, limits: {b: 10}}]`)
		free, pro := newToolCall("a").withUser("ann"), newToolCall("a").withClaims(`{"sub":"ann","plan":"pro"}`)
		g.requireRemaining(4, free, "b")
		g.requireRemaining(6, pro, "b")
		g.advanceClock(time.Duration(g.requireRejected(free, "b").requireFields(fields{"x-ratelimit-remaining": 0}).getInt("retry-after")) * time.Second)
		g.requireAdmitted(1, free)
	})
}

func TestShadowBucket_ReportsWithoutRejecting(t *testing.T) {
	g := startGateway(t, buildPolicy("trial: {limit: 2, window: 1h, shadow: true}, real: {limit: 4}"))
	g.requireAdmitted(2, newToolCall("a")).requireFields(fields{"log.verdict": "admitted", "x-ratelimit-limit": 4})
	g.requireAdmitted(2, newToolCall("a")).requireFields(fields{"log.verdict": "would_refuse", "log.bucket": "trial", "x-ratelimit-remaining": 0, "retry-after": nil})
	g.checkMetrics(map[string]int{
		"bucket_calls_total;bucket=trial;outcome=admitted": 2, "bucket_calls_total;bucket=trial;outcome=would_refuse": 2,
		"bucket_calls_total;bucket=trial;outcome=refused": 0, "bucket_calls_total;bucket=real;outcome=admitted": 4,
	})
	g.requireRejected(newToolCall("a"), "real").requireFields(overLimitFields(200, 4, 60))
	if lines := g.getLogLines("warn"); len(lines) == 0 || !strings.Contains(lines[0], "verdict=would_refuse bucket=trial") {
		t.Errorf("Envoy's log has %q", lines)
	}
}

func TestShadowBucket_StoreFailureRejectsNothing(t *testing.T) {
	g := startGateway(t, buildPolicy("trial: {limit: 2, shadow: true}"))
	g.injectFault(emulator.Failure)
	g.requireAdmitted(1, newToolCall("a"))
}

func TestShadowPolicy_RejectsNothing(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, pendiumPolicy+"shadow: true\nhold_headers: true\nbuckets: {attempts: {limit: 1, count: requests}}", layout, stopHeaders)
		g.requireAdmitted(16, newToolCall("a")).requireFields(fields{"log.verdict": "would_refuse", "log.bucket": "anonymous", "x-ratelimit-limit": nil})
		g.requireAdmitted(2, brandsRequest.withKey("k")).requireFields(fields{"log.verdict": "would_refuse", "log.bucket": "attempts"})
		g.requireAdmitted(1, exportRequest)
		g.requireAdmitted(1, newPost(newToolCall("a").body+"x").withChunkSize(len(newToolCall("a").body)))
		g.injectFault(emulator.Failure)
		g.requireAdmitted(1, newToolCall("a").withUser("ann")).requireFields(fields{"log.verdict": "failed"})
	})
}

func stopHeaders(c *emulator.Config) { c.StopHeaders = true }

func TestHoldHeaders_RejectedSmallCallNeverReachesUpstream(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "hold_headers: true\n"+blockedToolPolicy, layout, stopHeaders)
		for _, r := range newToolCall("drop").listFramings() {
			if x := g.requireRejected(r, "b"); r.chunkSize == 0 && x.Upstream.Headers != nil {
				t.Errorf("the server saw the headers: %v", x)
			}
		}
		for _, r := range append(newToolCall("a").listFramings(), newLargeToolCall("a", 1<<20).withChunkSize(48<<10), newRequest("GET", "/mcp"), newToolCall("a").withPath("/other")) {
			g.requireAdmitted(1, r)
		}
		g.requireRejected(newLargeToolCall("drop", 1<<20).withChunkSize(48<<10), "b")
	})
}

func TestInvalidPolicy_RejectedWithOneLogLine(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1}"))
	g.requireAdmitted(1, newToolCall("a"))
	const global = `"secret":"0123456789abcdef","global":{"cluster":"c"},`
	runSubtests(g, map[string][]string{ // a policy, then the substrings expected in its error
		"not JSON":           {`{"base": `},
		"not an object":      {`[]`},
		"deep":               {strings.Repeat(`{"a":`, 20000) + "1" + strings.Repeat("}", 20000)},
		"unknown key":        {`{"buckets":{"b":{"limt":1}}}`, "buckets.b", "limt", "limit"},
		"repeated key":       {`{"base":1,"base":2}`, "base"},
		"unknown preset":     {`{"preset":"pomai"}`, "preset", "pomai", "pom-ai"},
		"wrong type":         {`{"base":"many"}`, "base", "many"},
		"negative limit":     {`{"buckets":{"b":{"limit":-1}}}`, "buckets.b.limit", "-1"},
		"fractional limit":   {`{"buckets":{"b":{"limit":1.5}}}`, "buckets.b.limit", "1.5"},
		"no limit":           {`{"buckets":{"b":{"per":"ip"}}}`, "buckets.b", "limit"},
		"long window":        {`{"buckets":{"b":{"limit":1,"window":"32d"}}}`, "buckets.b.window", "32d", "31d"},
		"dangling identity":  {`{"buckets":{"b":{"limit":1,"per":"calller"}}}`, "buckets.b.per", "calller", `"caller"`},
		"dangling reply":     {`{"endpoints":{"mcp":{"reply":"eror"}}}`, "endpoints.mcp.reply", "eror", `"error"`},
		"dangling bucket":    {`{"tiers":[{"match":{"ip":"10.0.0.0/8"},"limits":{"catalg":1}}]}`, "tiers", "catalg", "catalog"},
		"unknown variable":   {`{"replies":{"error":{"body":{"a":"${limt}"}}}}`, "replies.error", "limt", "limit"},
		"can never match":    {`{"buckets":{"b":{"limit":1,"match":{"tool":"a","class":"catalog"}}}}`, "buckets.b", "never"},
		"body before auth":   {`{"buckets":{"b":{"limit":1,"before_auth":true,"match":{"tool":"a"}}}}`, "buckets.b", "tool"},
		"a line in a name":   {`{"buckets":{"a\nb;c=d":{"limit":1}}}`, "buckets"},
		"an unset variable":  {`{"secret":{"env":"UNSET"}}`, "secret", "UNSET"},
		"global, no secret":  {`{"global":{"cluster":"c"},"buckets":{"catalog":{"scope":"global"}}}`, "secret"},
		"global, no cluster": {`{"secret":"0123456789abcdef","buckets":{"catalog":{"scope":"global"}}}`, "cluster"},
		"global, sliding":    {`{` + global + `"buckets":{"catalog":{"scope":"global","algorithm":"sliding"}}}`, "buckets.catalog", "fixed"},
		"global, 90s":        {`{` + global + `"buckets":{"catalog":{"scope":"global","window":"90s"}}}`, "buckets.catalog", "1m", "1d"},
		"global, refunded":   {`{` + global + `"buckets":{"attempts":{"scope":"global"}}}`, "buckets.attempts", "refund_verified"},
	}, func(row []string) {
		g.Logs, g.Metrics["mcplimit_rejected_policies_total"] = nil, 0
		if err := g.Reload(row[0]); !errors.Is(err, emulator.ErrRejected) {
			g.t.Fatalf("the load gave %v", err)
		}
		lines := g.getLogLines("error")
		if len(g.Logs) != 1 || len(lines) != 1 || strings.Contains(lines[0], "\n") || g.Metrics["mcplimit_rejected_policies_total"] != 1 {
			g.t.Fatalf("expected one error line and one count, got %q and %d", g.Logs, g.Metrics["mcplimit_rejected_policies_total"])
		}
		// The prefix contains "limit", so it is removed before the search.
		message, hasPrefix := strings.CutPrefix(lines[0], "mcplimit: policy rejected: ")
		if !hasPrefix {
			g.t.Errorf("%q lacks the prefix of a rejected policy", lines[0])
		}
		for _, word := range row[1:] {
			if !strings.Contains(message, word) {
				g.t.Errorf("%q lacks %q", lines[0], word)
			}
		}
		g.requireRejected(newToolCall("a"), "b") // the old policy still serves
	})
}

func TestConfig_EmptyIsDefaultPreset(t *testing.T) {
	g := startGateway(t, "", func(c *emulator.Config) { c.Chain = []string{""} })
	g.requireRemaining(120, newToolCall("a"), "submission")
}

func TestConfig_NumbersAsDoubles(t *testing.T) {
	for _, config := range []string{
		`{"base":2.0,"max_body":1.048576e+06,"max_callers":1e+06}`,
		"\n\x11\n\x04base\x12\x09\x11\x00\x00\x00\x00\x00\x00\x00\x40", // a Struct, which Envoy gives in protobuf's encoding
	} {
		startGateway(t, "", func(c *emulator.Config) { c.Chain = []string{config} }).requireRemaining(4, newToolCall("a"), "submission")
	}
}

func TestPolicies_IsolatedByName(t *testing.T) {
	named := func(name, limit string) string {
		return convertToJSON(t, "{preset: none, name: "+name+", endpoints: {mcp: {paths: [/"+name+"]}}, buckets: {b: {limit: "+limit+"}}}")
	}
	g := startGateway(t, "", func(c *emulator.Config) { c.Chain = []string{named("one", "2"), named("two", "3")} })
	g.requireRemaining(2, newToolCall("a").withPath("/one"), "b")
	g.requireRemaining(3, newToolCall("a").withPath("/two"), "b")
}
