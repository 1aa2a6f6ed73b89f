package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mcplimit/mcplimit/policy"
)

const (
	withPlan = "identities: {plan: {claims: plan}, org: {claims: org}}\n"
	withKey  = "secret: s\nidentities: {key: {credentials: x-api-key}}\n"
	withAPI  = "endpoints: {api: {paths: /api/**, protocol: http}}\n"
)

func TestLint_UnreachableIsError(t *testing.T) {
	const hidden = `tiers[1].match: the tier "2" can never apply, since the first match wins and "1" comes before it`
	tiers := func(matches ...string) string {
		return withPlan + "tiers: [{base: 9, match: " + strings.Join(matches, "}, {base: 9, match: ") + "}]"
	}
	for _, c := range []struct{ policy, expected string }{
		{tiers("{plan: pro}", "{plan: pro}"), "stdin:2: " + hidden},
		{tiers("{plan: pro}", "{plan: pro, org: acme}"), hidden},
		{tiers("{}", "{plan: pro}"), hidden},
		{tiers("{plan: p*}", "{plan: [pro, plus*]}"), hidden},
		{tiers("{has: plan}", "{plan: pro}"), hidden},
		{tiers("{has: caller}", "{plan: pro}"), hidden},
		{tiers("{protocol: mcp}", "{plan: pro}"), hidden},
		{tiers("{ip: 10.0.0.0/8}", "{ip: [10.1.0.0/16, 10.2.3.4]}"), hidden},
		{tiers("{plan: a}", "{plan: b}", "[{plan: [a, b]}, {plan: a, org: x}]"), `the tier "3" can never apply`},
		{tiers("{plan: a}, until: 2099-01-01", "{plan: a}, until: 2098-01-01"), hidden},
		{withPlan + "overrides: [{match: {org: a}, base: 1}, {name: trial, match: {org: a}, base: 2, until: 2099-01-01}]", `the override "trial" can never apply`},
		{tiers("[{plan: a}, {site: nowhere}]"), "tiers[0].match[1]: the rule can never hold"},
		{"buckets: {b: {limit: 1, match: [{tool: a}, {tool: b, class: catalog}]}}", "buckets.b.match[1]: the rule can never hold"},
		{"buckets: {b: {limit: 1, match: {ip: 10.1.0.0/16}, unless: {ip: 10.0.0.0/8}}}", "its unless excludes all"},
		{"buckets: {b: {limit: 1, match: {tool: a}, unless: {class: submission}}}", "its unless excludes all"},
		{"endpoints: {a: {paths: /api/**}, b: {paths: '/api/{site}/**'}}", `endpoints.b.paths: "/api/{site}/**" can never match, since "/api/**" of the endpoint "a"`},
		{"endpoints: {a: {paths: /x}, b: {paths: /x, hosts: '**'}}", `endpoints.b.paths: "/x" can never match`},
		{"endpoints: {a: {paths: '/?p&q'}, b: {paths: '/?q&p'}}", "can never match"},
		{tiers("{caller: 10.0.0.0/8}"), "to match a range, use the field ip"},
		{tiers("{plan: key-0123456789abcdef}"), `no source of "plan" gives this kind of label`},

		{withAPI + "buckets: {b: {limit: 9, match: {endpoint: api}, cost: {POST: 5}}}", "stdin:2: buckets.b.cost.POST: the keys of cost are tools"},
		{withAPI + "buckets: {b: {limit: 9, cost: {POST: 5}}}", "not verbs, paths or methods"},
		{withAPI + "buckets: {b: {limit: 9, cost: {/api/export: 5}}}", "not verbs, paths or methods"},
		{"buckets: {submission: {cost: {resources/read: 5}}}", "not verbs, paths or methods"},
		{"buckets: {catalog: {cost: {search: 5}}}", "the bucket matches no tools/call"},
		{"buckets: {b: {limit: 9, match: {tool: export_*}, cost: {import_*: 5}}}", "the cost can never apply"},
		{"{status_tools: poll, buckets: {submission: {cost: {poll: 5}}}}", "the cost can never apply"},
		{"buckets: {b: {limit: 9, unless: {tool: a}, cost: {a: 5}}}", "the cost can never apply"},
	} {
		if got := runCommand(t, c.policy, "check -"); got.code != exitFailure || !got.contains(c.expected) {
			t.Errorf("%s: got %d %s, expected %q", c.policy, got.code, got.stderr, c.expected)
		}
		// A proxy that is given a new module must still load the policy that it has.
		if _, err := policy.Load(convertToJSON(t, c.policy)); err != nil {
			t.Errorf("%s: the module does not load it: %v", c.policy, err)
		}
	}
}

func convertToJSON(t *testing.T, text string) []byte {
	t.Helper()
	var document any
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatal(err)
	}
	return must(json.Marshal(document))
}

func TestLint_NoFalsePositives(t *testing.T) {
	policies := []string{
		withPlan + "tiers: [{match: {plan: pro, org: a}, base: 9}, {match: {plan: pro}, base: 8}, {match: {}, base: 7}]",
		withPlan + "tiers: [{match: {plan: a}, until: 2098-01-01}, {match: {plan: a}, until: 2099-01-01}, {match: [{plan: a}, {org: b}]}]",
		withPlan + "tiers: {match: {plan: a}, base: 9}\noverrides: {match: {plan: a, org: b}, base: 8}",
		withKey + "tiers: [{match: {key: key-0123456789abcdef}, base: 9}, {match: {has: key}, base: 8}]",
		"{secret: s, tiers: [{match: {caller: '*'}, base: 9}, {match: {caller: key-0123456789abcdef}, base: 8}]}",
		"tiers: [{match: {ip: 10.1.0.0/16}, base: 9}, {match: {ip: 10.0.0.0/8}, base: 8}, {match: {ip: '::/0'}, base: 8}]",
		"tiers: [{match: {caller: [ann, sk_johnson, 203.0.113.7, 0b1c6c1e-8f0a-4c1b-9d5e-3a7f2e6b4c8d]}, base: 9}]",
		"endpoints: {a: {paths: ['/a/*', /a/**, /a/b]}, b: {paths: /a/b, hosts: example.com}}",
		"{status_tools: get_*, buckets: {submission: {cost: {'*': 2, '*_report': 3}}, status: {cost: {'*_job': 0}}}}",
		"buckets: {b: {limit: 9, match: {tool: export_*}, per: [tool, arguments.x], cost: {'*_pdf': 2, export_csv: 3}}}",
		"buckets: {submission: {per: [site, caller, tool]}, catalog: {per: null}}",
	}
	for _, preset := range []string{"mcp", "pendium", "pom-ai"} {
		policies = append(policies, "preset: "+preset, runCommand(t, "", "show "+preset).stdout)
		for _, platform := range []string{"envoy --upstream a:1", "istio --image m --selector a=b", "envoy-gateway --image m --gateway g"} {
			policies = append(policies, runCommand(t, "", "generate "+platform+" "+preset).stdout)
		}
	}
	for _, changed := range []string{
		"{preset: pom-ai, endpoints: {native: {paths: []}, mcp: {batches: null}}}",
		"{preset: pom-ai, endpoints: {native: {enabled: false}, token: {enabled: false}}}",
		"{preset: pendium, endpoints: {scan: {enabled: false}}, buckets: {scans: {enabled: false}}}",
	} {
		policies = append(policies, changed, runCommand(t, changed, "generate istio - --image m --selector a=b").stdout)
	}
	for _, text := range policies {
		if got := runCommand(t, text, "check - --strict --auth-filter"); got.code != 0 {
			t.Errorf("%s: got %s", text, got.stderr)
		}
	}
}

func TestLint_NoEffectWarnings(t *testing.T) {
	const httpOnly = "preset: none\n" + withAPI + "buckets: {b: {limit: 1}}\n"
	for _, c := range []struct{ policy, expected string }{
		{withPlan + "tiers: [{match: {plan: a}}, {match: {plan: [a, b]}}]", `tiers[1].match: some of its values have no effect, since the tier "1"`},
		{withPlan, "stdin:1: identities.org: has no effect"},
		{"buckets: {b: {limit: 1, match: {class: [catalog, submission], tool: a}}}", "buckets.b.match.class[0]: the value can never match"},
		{"buckets: {b: {limit: 1, unless: {site: a}}}", "buckets.b.unless: the rule can never hold"},
		{"buckets: {catalog: {per: tool}}", "buckets.catalog.per: tool has no effect"},
		{"buckets: {b: {limit: 1, per: site}}", "site has no effect, since no endpoint has hosts"},
		{"buckets: {b: {limit: 1, per: }}", "buckets.b.per: has no effect, since it has no value"},
		{"buckets: {oauth: {limit: 1}}", "buckets.oauth: has no effect"},
		{"buckets: {b: {limit: 1, cost: 0, actual_cost: {header: x-cost}}}", "buckets.b.actual_cost: has no effect"},
		{withAPI + "buckets: {b: {limit: 1, match: {endpoint: api}, actual_cost: {meta: k}}}", "buckets.b.actual_cost: has no effect"},
		{"buckets: {b: {limit: 1, algorithm: in_flight, before_auth: true, refund_verified: true}}", "buckets.b.refund_verified: has no effect"},
		{withAPI + "tiers: {match: {endpoint: api}, limits: {submission: 1}}", "tiers[0].limits.submission: has no effect"},
		{"endpoints: {token: {paths: /token, batches: refuse}}", "endpoints.token.batches: has no effect"},
		{"endpoints: {token: {hosts: example.com}}", "endpoints.token: has no effect"},
		{"endpoints: {mcp: {require: caller}}", "endpoints.mcp.require: has no effect"},
		{"endpoints: {mcp: {paths: [/**/mcp, '/**/{site}/mcp']}}", `"/**/{site}/mcp" can never match`},
		{"identities: {caller: [{claims: sub, fallback: true}, ip]}", "identities.caller[0].fallback: has no effect"},
		{"{identities: {k: path}, buckets: {b: {limit: 1, per: k}}}", "identities.k: has no effect, since no endpoint's pattern has a {key}"},
		{"replies: {upsell: {status: 402}}", "replies.upsell: has no effect"},
		{"replies: {http: {otherwise: plain}}", "replies.http.otherwise: has no effect"},
		{"{secret: s, global: {cluster: c}}", "global: has no effect"},
		{"on_failure: local", "on_failure: has no effect"},
		{"cors: {origins: []}", "cors: has no effect"},
		{httpOnly + "status_tools: a", "status_tools: has no effect"},
		{httpOnly + "base: 5", "base: has no effect"},
		{httpOnly + "tiers: {match: {verb: GET}, base: 5}", "tiers[0].base: has no effect"},
	} {
		got := runCommand(t, c.policy, "check - --auth-filter")
		if got.code != 0 || !got.contains(c.expected) || !got.contains("[no-effect]") {
			t.Errorf("%s: got %d %s, expected %q", c.policy, got.code, got.stderr, c.expected)
		}
	}
}

func TestLint_RedactsCredentials(t *testing.T) {
	const known, plain, random = "sk-live-hunter2", "hunter2", "hunter2hunter2hunter2"
	for _, c := range []struct {
		policy   string
		code     int
		expected string
	}{
		{"tiers: {match: {caller: " + known + "}}", exitFailure, "tiers[0].match.caller: the value is a key or a token"},
		{"overrides: {match: {caller: [ann, Bearer hunter2]}}", exitFailure, "overrides[0].match.caller[1]: the value is a key"},
		{"buckets: {b: {limit: 1, unless: {caller: eyJhbGciOiJI.hunter2.x}}}", exitFailure, "buckets.b.unless.caller: the value is a key"},
		{withKey + "buckets: {b: {limit: 1, match: {key: " + plain + "}}}", exitFailure, `"key" has no verified source`},
		{"tiers: {match: {ip: " + known + "}}", exitFailure, `"(hidden)" is not an address`},
		{"tiers: {match: {caller: " + plain + "}}", 0, "only a caller whom an auth filter has verified can match"},
		{"tiers: {match: {caller: " + random + "}}", 0, "if the value is a key or part of a label, it never matches"},
		{"tiers: {match: {caller: key-0123*}}", 0, "[credential]"},
		{"{identities: {k: {header: x-api-key}}, tiers: {match: {k: " + plain + "}}}", 0, "seems to be a credential"},
		{"{identities: {k: {header: authorization}}, log_identities: k}", 0, "the access log would then show"},
		{"buckets: {b: {limit: 1, match: {arguments.api_key: " + plain + "}}}", 0, "arguments.api_key=(hidden)"},
		{"endpoints: {mcp: {paths: /" + known + "/mcp}}", 0, "/(hidden)/mcp"},
	} {
		got := runCommand(t, c.policy, "check -")
		if got.code != c.code || !got.contains(c.expected) || got.contains("hunter2") || runCommand(t, c.policy, "check - --json").contains("hunter2") {
			t.Errorf("%s: got %+v, expected %d and %q", c.policy, got, c.code, c.expected)
		}
	}
	for _, line := range []string{"show -", "generate envoy - --filters-only", "explain - /mcp"} {
		if got := runCommand(t, "tiers: {match: {caller: "+known+"}}", line); got.code != exitFailure || got.contains("hunter2") {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}

func TestLint_TighterBucket(t *testing.T) {
	const office, pro = "tiers: {name: office, match: {ip: 10.0.0.0/8}, ", "identities: {plan: {claims: plan}}\ntiers: {name: pro, match: {plan: pro}, "
	const exports = "buckets: {exports: {match: {tool: export}, per: caller, limit: 5%s}}\n"
	for _, c := range []struct {
		policy, expected string
		warns            bool
	}{
		{"preset: pom-ai\n" + office + "limits: {submission: 5000}}", `"office" raises submission to 5000 per 1m, but attempts is tighter, at 1200 per 1m (counted per ip, site); raise that here too`, true},
		{"preset: pom-ai\n" + office + "limits: {submission: unlimited}}", "to unlimited, but attempts is tighter", true},
		{"preset: pom-ai\n" + pro + "limits: {'*': 5000}}", "when it runs ahead of the auth filter); no token is verified there yet", true},
		{"preset: pom-ai\n" + office + "limits: {'*': 5000}}", "", false},
		{office + "limits: {submission: 5000}}", "office submission to 5000 per 1m attempts at 1200 per 1m ip, until the server accepts the caller", false},
		{pro + "limits: {submission: 5000}}", "", false},
		{"buckets: {address: {per: ip, limit: 300}}\n" + pro + "limits: {submission: 600}}", "but address is tighter, at 300 per 1m", true},
		{"buckets: {address: {per: ip, limit: 300, shadow: true}}\n" + pro + "limits: {submission: 600}}", "", false},
		{fmt.Sprintf(exports, "") + "overrides: {name: o, match: {ip: 10.0.0.1}, limits: {exports: 121}}", "but submission is tighter, at 120 per 1m", true},
		{fmt.Sprintf(exports, "") + pro + "limits: {exports: 120}}", "", false},
		{fmt.Sprintf(exports, ", cost: 5") + pro + "limits: {exports: 600}}", "", false},
		{fmt.Sprintf(exports, ", window: 1h") + pro + "limits: {exports: 7200}}", "", false},
		{fmt.Sprintf(exports, ", window: 1h") + pro + "limits: {exports: 7201}}", "but submission is tighter", true},
		{fmt.Sprintf(exports, ", window: 1h") + pro + "limits: {exports: unlimited}}", "", false},
	} {
		got := runCommand(t, c.policy, "check - --auth-filter")
		if got.code != 0 || !got.contains(c.expected) || got.contains("[tighter-bucket]") != c.warns || got.contains("HELD BY") != (c.expected != "") {
			t.Errorf("%s: got %+v, expected %q", c.policy, got, c.expected)
		}
	}
}

// The bounds of callers_per_address follow the tier, so they are never the tighter limit for one caller.
func TestLint_AddressBoundNotTighter(t *testing.T) {
	const policy = "{buckets: {submission: {callers_per_address: 1}}, tiers: {match: {ip: 127.0.0.1}, limits: {submission: 900}}}"
	if got := runCommand(t, policy, "explain - /mcp -H X-Api-Key:k -d "+toolCall); !got.contains("request 901 is the first") {
		t.Errorf("got %+v", got)
	}
}

func TestLint_GlobalAdviceLoads(t *testing.T) {
	advice := regexp.MustCompile("add `(.*?)`")
	for _, c := range []struct{ policy, unsupported string }{
		{"buckets: {q: {limit: 1, window: 30d, algorithm: sliding}}", ""},
		{"{secret: s, buckets: {q: {limit: 1, window: 1mo}}}", ""},
		{"{secret: s, global: {cluster: c}, buckets: {q: {limit: 1, window: 7d}}}", ""},
		{"buckets: {q: {limit: 1, window: 2d}}", "cannot count q:"},
		{"buckets: {q: {limit: 9, window: 1d, algorithm: token_bucket, burst: 2}}", "cannot count q:"},
		{"buckets: {q: {limit: 1, algorithm: in_flight}}", "cannot count attempts, q:"},
		{"preset: pendium", "cannot count attempts:"},
		{"preset: pom-ai", ""},
	} {
		got := runCommand(t, c.policy, "check - --replicas 2 --json")
		changes := advice.FindAllStringSubmatch(got.stdout, -1)
		if len(changes) == 0 || !got.contains(c.unsupported) {
			t.Errorf("%s: got %s", c.policy, got.stdout)
		}
		for _, change := range changes {
			changed := must(json.Marshal(mergeMaps(parseYAML(t, c.policy), parseYAML(t, change[1]))))
			if after := runCommand(t, string(changed), "check -"); after.code != 0 || !after.contains("global") {
				t.Errorf("%s with %s: %s", c.policy, change[1], after.stderr)
			}
		}
	}
}

func parseYAML(t *testing.T, text string) (object map[string]any) {
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func mergeMaps(object, changes map[string]any) map[string]any {
	for key, change := range changes {
		if inner, isMap := object[key].(map[string]any); isMap {
			change = mergeMaps(inner, change.(map[string]any))
		}
		object[key] = change
	}
	return object
}

func TestLint_LargePolicyDuration(t *testing.T) {
	var overrides strings.Builder
	overrides.WriteString(withPlan + "overrides:\n")
	for i := range 4000 {
		fmt.Fprintf(&overrides, "- {match: {plan: pro, org: o%d}, limits: {submission: 500}}\n", i)
		fmt.Fprintf(&overrides, "- {match: {org: p%d-*}, base: 500}\n", i)
		fmt.Fprintf(&overrides, "- {match: {ip: 10.%d.%d.0/24}, base: 500}\n", i/256, i%256)
	}
	overrides.WriteString("- {match: {plan: pro, org: o3999}}\n")
	aliasBomb := "name: &a " + strings.Repeat("x", 180_000) + "\nstatus_tools: [" + strings.Repeat("*a, ", 20_000) + "]"
	for text, expected := range map[string]string{
		overrides.String(): `the override "12001" can never apply`,
		aliasBomb:          "stdin:2: the aliases up to here expand to more than 16 MiB",
		"a: &a [*a]":       "contains itself",
	} {
		start := time.Now()
		got := runCommand(t, text, "check -")
		if elapsed := time.Since(start); got.code != exitFailure || !got.contains(expected) || elapsed > 20*time.Second {
			t.Errorf("took %s, and got %.300s, expected %q", elapsed, got.stderr, expected)
		}
	}
}
