package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
)

// A table is a group of cases that one Envoy runs.
type table struct {
	title, note string
	workers     int  // default 1
	global      bool // with the rate limit service and Redis, whose CPU counts too
	latency     bool // one row per arm, with percentiles
	cases       []benchCase
}

// A benchCase is a traffic pattern, and the arms that are compared on it with the chain that has no filter.
type benchCase struct {
	name    string
	arms    []arm // mcplimit's is first
	targets []target

	path           string      // default /mcp
	kind           load.Kind   // default text
	size           int         // of the body, in bytes; default 130
	arguments      string      // additional arguments, after the long one
	batch          int         // messages in a batch
	headers        [][2]string // additional request headers
	identity       callerKind  // default byKey
	callers        int         // default 100; each has called before timing starts
	callsPerCaller int         // a caller is replaced by a new one after this many calls; default never
	connections    int         // default 16
	rate           int         // calls per second; default unlimited
	http2          bool
	responseHeader [2]string // the request header that selects the upstream's response

	limit    int  // default highLimit
	cost     int  // of one request; default 1
	rejected bool // the limit is exhausted before timing starts
}

// A target bounds the ratio of mcplimit's CPU time to that of the fastest of arms, or to its own in the case earlier.
type target struct {
	arms                []string
	earlier             string
	maxRatio, goalRatio float64 // 0 for none
	includeBaseline     bool    // compare all of Envoy's CPU, and not only what the arms add to it
}

func compareWith(maxRatio, goalRatio float64, arms ...string) []target {
	return []target{{arms: arms, maxRatio: maxRatio, goalRatio: goalRatio}}
}

var (
	smallCall = compareWith(1, 0.5, mcp)
	largeCall = compareWith(0.4, 0.2, mcp, toJSON)
	compared  = compareWith(0, 0, mcp)
)

// newBucketArm returns mcplimit's arm with the native arms' features: one bucket per caller and tool, and rate limit
// headers. fields are appended to the bucket, and lines to the policy.
func newBucketArm(fields string, lines ...string) arm {
	return arm{name: mcplimitArm, enforcesLimit: true, perTool: true, policy: `preset: none
access_log: refusals
endpoints: {mcp: {paths: [/mcp]}}
identities: {caller: [` + byKey.source + `]}
buckets:
  calls: {match: {method: tools/call}, per: [caller, tool], limit: LIMIT, ` + fields + "}\n" + strings.Join(lines, "\n")}
}

// withNative returns subject and both native arms.
func withNative(subject arm, identity callerKind) []arm {
	return []arm{subject.replaceInPolicy(byKey.source, identity.source), mcpParser.newPerToolArm(identity), jsonParser.newPerToolArm(identity)}
}

var (
	equivalentArms = withNative(newBucketArm(""), byKey)
	idleArm        = arm{name: idle, module: idleModule}

	plainCall  = benchCase{name: "small call", arms: equivalentArms, targets: slices.Concat(smallCall, compareWith(0.7, 0.5, otherArm))}
	noEndpoint = benchCase{
		name: "no endpoint", arms: []arm{{name: mcplimitArm, policy: "preset: mcp"}, idleArm}, path: "/index.html",
		targets: slices.Concat(compareWith(1.25, 0.5, idle), compareWith(0.65, 0.5, otherArm)),
	}
)

const (
	kB = 1000
	mB = 1000 * kB
)

var tables = []table{
	{title: "Calls", note: "One bucket per API key and tool, with `X-RateLimit` headers.", cases: []benchCase{
		plainCall,
		{name: "15 KB of records", arms: equivalentArms, targets: largeCall, kind: load.Records, size: 15 * kB},
		{name: "260 KB of text", arms: equivalentArms, targets: compareWith(0.25, 0.2, mcp, toJSON), size: 260 * kB},
		{name: "1 MB of records", arms: equivalentArms, targets: largeCall, kind: load.Records, size: mB},
	}},
	{title: "Steps", note: "Where a small call's time goes: each policy does one thing more than the last.", cases: listStepCases()},
	{title: "Bodies", note: "The same arms. Bodies of 400 KB and more come over two connections.", cases: listBodyCases()},
	{title: "Presets", note: "As shipped but for their limits. The native arm has a budget per address and one per caller.", cases: listPresetCases()},
	{title: "Traffic", note: "Small calls, with one bucket per caller and tool. Rejections show all of Envoy's CPU, not what is added.", cases: []benchCase{
		{name: "callers by JWT", arms: withNative(newBucketArm(""), byJWT), targets: compared, identity: byJWT},
		{name: "callers by address", arms: withNative(newBucketArm(""), byAddress), targets: compared, identity: byAddress},
		{name: "an SDK's headers, 700 B of records", arms: equivalentArms, targets: compared, headers: sdkHeaders, kind: load.Records, size: 700},
		{name: "HTTP/2", arms: equivalentArms, targets: compared, http2: true},
		{name: "response of 200 events", arms: append(equivalentArms[:2:2], idleArm), targets: compared, responseHeader: load.Events},
		{name: "batch of 10", arms: equivalentArms[:1], batch: 10, cost: 10},
		noEndpoint,
		{name: "rejections, `hold_headers`", arms: withNative(newBucketArm("window: 24h", "hold_headers: true"), byKey), targets: compared, limit: 1, rejected: true},
		{name: "100,000 callers", arms: equivalentArms[:2], targets: compared, callers: 100_000},
	}},
	{title: "Features", note: "Small calls. Each policy adds one feature to the plain bucket.", cases: []benchCase{
		newFeatureCase("`sliding`", newBucketArm("algorithm: sliding")),
		newFeatureCase("`token_bucket`", newBucketArm("algorithm: token_bucket, window: 1h")),
		newFeatureCase("`in_flight`", newBucketArm("algorithm: in_flight")),
		newFeatureCase("`cost`", newBucketArm("cost: {export_*: 9, search: 1}")),
		newFeatureCase("three windows", newBucketArm("",
			"  second: {match: {method: tools/call}, per: caller, limit: 1000000, window: 1s}",
			"  month: {match: {method: tools/call}, per: caller, limit: 1000000000, window: 31d}")),
		newFeatureCase("wildcards", newBucketArm("unless: [{tool: [admin_*, '*_status']}, {resource: 'file:///*'}, {prompt: draft_*}]")),
		newFeatureCase("`tiers`", newBucketArm("", `tiers:
- {match: {plan: pro}, limits: {calls: unlimited}}
- {match: {ip: 203.0.113.0/24}, limits: {calls: 0}}
- {match: {ip: 127.0.0.0/8}, limits: {calls: LIMIT}}`).replaceInPolicy("identities: {", "identities: {plan: [{header: x-plan}], ")),
		newFeatureCase("`shadow`", newBucketArm("shadow: true")),
		newFeatureCase("`on_failure: open`", newBucketArm("", "on_failure: open")),
		newFeatureCase("`hold_headers`", newBucketArm("", "hold_headers: true")),
		newFeatureCase("`cors` and `tool_result`", newBucketArm("", "cors: {origins: ['https://*.example.com']}").replaceInPolicy("[/mcp]", "[/mcp], reply: tool_result")),
		newFeatureCase("`mcp-sse`", newBucketArm("").replaceInPolicy("[/mcp]", "[/mcp], protocol: mcp-sse")),
		newFeatureCase("`access_log: all`", newBucketArm("").replaceInPolicy("access_log: refusals", "access_log: all")),
		newFeatureCase("`window: 1mo`", newBucketArm("window: 1mo")),
		newFeatureCase("`callers_per_address`", newBucketArm("callers_per_address: 10").replaceInPolicy("[caller, tool]", "caller").forAllTools()),
		newFeatureCase("`count: credentials`", newBucketArm("", "  tries: {per: ip, limit: 1000000, before_auth: true, count: credentials}")),
		newFeatureCase("`budget_headers`", newBucketArm(`budget_headers: {ratelimit: '"${bucket}";r=${remaining};t=${reset}'}`)),
		newFeatureCase("`unwrap`", newBucketArm("", "unwrap: {search: tool}")),
		newFeatureCase("`refund: errors`", newBucketArm("refund: errors")),
		newFeatureCase("`actual_cost`", newBucketArm("actual_cost: {meta: "+load.CostKey+"}")),
		newFeatureCase("`actual_cost`, 200 events", newBucketArm("actual_cost: {meta: "+load.CostKey+"}")).withResponseHeader(load.Events),
		newClaimFeatureCase("a limit from a claim", newBucketArm("").replaceInPolicy("limit: LIMIT", "limit: {from: plan, default: LIMIT}")),
		newClaimFeatureCase("a tier with `until`", newBucketArm("", "tiers: [{match: {plan: pro}, limits: {calls: LIMIT}, until: 2099-01-01}]")),
		newClaimFeatureCase("`log_identities`", newBucketArm("", "log_identities: [plan]").replaceInPolicy("access_log: refusals", "access_log: all")),
		{name: "500 buckets", arms: []arm{newManyBucketsArm(500), newManyBucketsArm(5).withName(fiveOnly)}, targets: compareWith(1.5, 0, fiveOnly)},
	}},
	{title: "Plans", note: "Each policy beside the same one without the feature. The three arguments come last in their call.", cases: listPlanCases()},
	{title: "Two workers", workers: 2, cases: []benchCase{
		{name: "one hot key", arms: equivalentArms, targets: compared, callers: 1},
	}},
	{title: "Latency", note: "Small calls at a fixed rate, in rounds five times as long.", latency: true, cases: []benchCase{
		{name: "4,000 a second", arms: equivalentArms, rate: 4000},
	}},
	{title: "Global buckets", note: "Small calls. CPU is that of Envoy, the service and Redis.", global: true, latency: true, cases: []benchCase{
		{name: "limit of 100,000", arms: globalArms, targets: compareWith(0.25, 0, service), limit: 100_000, callers: 1, callsPerCaller: 95_000},
		{name: "a round trip each", arms: globalArms, targets: compareWith(1.5, 0, service), limit: 100, callers: 1000, callsPerCaller: 20},
		{name: "a round trip each, 500 a second", arms: globalArms, limit: 100, callers: 1000, callsPerCaller: 20, rate: 500},
	}},
}

var globalArms = []arm{newBucketArm("scope: global, window: 24h", "secret: the benchmark's own secret", "global: {cluster: service, timeout: 30s}"), serviceArm}

func (a arm) withName(name string) arm {
	a.name = name
	return a
}

func (a arm) replaceInPolicy(text, replacement string) arm {
	a.policy = strings.Replace(a.policy, text, replacement, 1)
	return a
}

func newFeatureCase(name string, subject arm) benchCase {
	return benchCase{name: name, arms: []arm{subject, newBucketArm("").withName(plain)}, targets: compareWith(0, 0, plain)}
}

// newClaimFeatureCase times a feature that reads a second claim, called plan.
func newClaimFeatureCase(name string, subject arm) benchCase {
	c := newFeatureCase(name, subject.replaceInPolicy("identities: {", "identities: {plan: {claims: plan}, "))
	for i := range c.arms {
		c.arms[i] = c.arms[i].replaceInPolicy(byKey.source, byJWT.source)
	}
	c.identity = byJWT
	return c
}

func (c benchCase) withResponseHeader(response [2]string) benchCase {
	c.responseHeader = response
	return c
}

func (a arm) forAllTools() arm {
	a.perTool = false
	return a
}

// sdkHeaders are the optional headers that a Node client sends, plus those that a tracing proxy adds.
var sdkHeaders = [][2]string{
	{"Mcp-Session-Id", "3f0e9d5c-6f6b-4b53-9a57-1d2f0c8e7a41"}, {"Mcp-Protocol-Version", "2025-11-25"},
	{"Accept-Language", "*"}, {"Sec-Fetch-Mode", "cors"}, {"User-Agent", "node"}, {"Accept-Encoding", "gzip, deflate"},
	{"X-Request-Id", "9c1b7a52-0d43-4e0b-8a6f-52e7c3d1b9f0"},
	{"Traceparent", "00-5b8aa5a2d2c872e8321cf37308d69df2-051581bf3cb55c13-01"},
}

// newManyBucketsArm has n buckets, of which one matches.
func newManyBucketsArm(n int) arm {
	var lines []string
	for i := range n - 1 {
		match := []string{"tool: tool_%d", "tool: group%d_*", "prompt: prompt_%d", "method: custom/%d"}[i%4]
		lines = append(lines, fmt.Sprintf("  b%[1]d: {match: {"+strings.Replace(match, "%d", "%[1]d", 1)+"}, per: caller, limit: 10}", i))
	}
	return newBucketArm("", lines...)
}

func listBodyCases() (cases []benchCase) {
	for _, kind := range load.Kinds {
		tenTimes := target{earlier: kind.Name + ", 400 KB", maxRatio: 12}
		cases = append(cases,
			benchCase{name: kind.Name + ", 100 B", arms: equivalentArms, targets: smallCall, kind: kind, size: 100},
			benchCase{name: kind.Name + ", 15 KB", arms: equivalentArms, targets: largeCall, kind: kind, size: 15 * kB},
			benchCase{name: kind.Name + ", 400 KB", arms: equivalentArms, targets: largeCall, kind: kind, size: 400 * kB, connections: 2},
			benchCase{name: kind.Name + ", 4 MB", arms: equivalentArms, targets: append(largeCall[:1:1], tenTimes), kind: kind, size: 4 * mB, connections: 2},
		)
	}
	return cases
}

// A preset is timed with keys, with JWTs, and with JWTs in two stages.
type preset struct {
	name, limits string
	targets      []target
}

var defaultPreset = preset{"mcp", "base: LIMIT", slices.Concat(compared, compareWith(0.7, 0.5, otherArm))}

func (p preset) listCases() []benchCase {
	one := arm{name: mcplimitArm, enforcesLimit: true, policy: "preset: " + p.name + "\n" + p.limits}
	two := one
	two.stages = true
	name := "`" + p.name + "`, "
	return []benchCase{
		{name: name + "keys", arms: []arm{one, mcpParser.newTwoBudgetArm(byKey)}, targets: p.targets},
		{name: name + "JWT", arms: []arm{one, mcpParser.newTwoBudgetArm(byJWT)}, targets: p.targets, identity: byJWT},
		{name: name + "JWT, two stages", arms: []arm{two, mcpParser.newTwoBudgetArm(byJWT)}, targets: p.targets, identity: byJWT},
	}
}

func listPresetCases() []benchCase {
	return slices.Concat(
		defaultPreset.listCases(),
		preset{"pom-ai", "base: LIMIT", compared}.listCases(),
		preset{"pendium", "buckets: {account: {limit: LIMIT}, attempts: {limit: 1000000000}}", compared}.listCases(),
	)
}

// listStepCases add one feature at a time, from a filter that only matches the path to one that does as much as the
// default preset.
func listStepCases() (cases []benchCase) {
	whole := newBucketArm("")
	uncounted := func(a arm) arm { return arm{name: mcplimitArm, policy: a.policy} }
	logged := whole.replaceInPolicy("access_log: refusals", "access_log: all")
	identified := logged.replaceInPolicy("identities: {caller: ["+byKey.source+"]}", "")
	guarded := identified
	guarded.policy += "  attempts: {per: ip, limit: 1000000000, before_auth: true}"
	for _, step := range []struct {
		name string
		arm
	}{
		{"enter the module, read the headers, match the path", uncounted(whole.replaceInPolicy("[/mcp]", "[/other]"))},
		{"hash the key; read, scan and parse the body", uncounted(whole.replaceInPolicy("method: tools/call", "method: ping"))},
		{"count in shared data", uncounted(newBucketArm("shadow: true"))},
		{"set the `X-RateLimit` headers", whole},
		{"offer the verdict to the access log", logged},
		{"look for a JWT's claims and ext_authz's metadata", identified},
		{"read the address, and count it too", guarded},
	} {
		cases = append(cases, benchCase{name: step.name, arms: []arm{step.arm, equivalentArms[1]}, targets: compared})
	}
	return cases
}
