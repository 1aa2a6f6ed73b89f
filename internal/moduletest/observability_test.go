package moduletest

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

func TestMetrics_CountEachRequestOnce(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "base: 2", layout)
		defined := len(g.Metrics)
		g.requireAdmitted(1, newRepeatedBatch(3, newToolCall("a")).withKey("k"))
		g.requireRemaining(1, newToolCall("a").withKey("k"), "submission")
		g.requireAdmitted(1, newRPC("ping"))
		g.roundTrip(newPost("[]"))
		g.requireAdmitted(2, newToolCall("a").withPath("/wrong").withHeader("mcp-protocol-version", "2025-11-25"))
		g.requireAdmitted(1, newRequest("GET", "/index.html"))
		g.checkMetrics(map[string]int{
			"bucket_calls_total;bucket=submission;outcome=admitted": 2,
			"bucket_calls_total;bucket=submission;outcome=refused":  1,
			"bucket_calls_total;bucket=session;outcome=admitted":    1,
			"bucket_calls_total;bucket=catalog;outcome=admitted":    0,
			"bucket_calls_total;bucket=attempts;outcome=admitted":   2, // the first call with the key, and the first without
			"bucket_evictions_total;bucket=submission":              0,
			"bad_requests_total;cause=invalid":                      1,
			"unmatched_requests_total":                              2,
			"identities_total;identity=caller;source=credentials":   3,
			"failures_total;cause=internal":                         0,
			"cas_retries_total":                                     0,
		})
		g.requireAdmitted(1, newRPC("ping").withUser("ann"))
		g.requireAdmitted(1, newRPC("ping").withExtAuthz(`{"account":"a"}`))
		g.checkMetrics(map[string]int{"identities_total;identity=caller;source=claims": 1, "identities_total;identity=caller;source=metadata": 1})
		if len(g.Metrics) != defined {
			t.Errorf("traffic defined %d metrics, and Envoy never frees one", len(g.Metrics)-defined)
		}
	})
}

func TestMetrics_PolicyHash(t *testing.T) {
	g := startGateway(t, "base: 2")
	first := g.getMetric("policy_hash;stage=all")
	g.reloadPolicy("base: 3")
	second := g.getMetric("policy_hash;stage=all")
	if other := startGateway(t, "base: 2", withSeed(9)).getMetric("policy_hash;stage=all"); first <= 0 || second == first || other != first {
		t.Errorf("the hash was %d, then %d after a change, and %d on another proxy", first, second, other)
	}
}

func TestAccessLog_RejectionFields(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "base: 1", layout)
		for kind, r := range map[string]request{"key": newToolCall("search").withKey("k"), "id": newToolCall("search").withUser("ann"), "ip": newToolCall("search")} {
			label := g.requireAdmitted(2, r).requireFields(fields{"log.verdict": "admitted", "log.tool": "search"}).getLogField("caller")
			x := g.requireRejected(r, "submission").requireFields(fields{"log.caller": label, "$.result._meta.bucket": "submission"})
			expected := "^verdict=refused bucket=submission class=submission method=tools/call tool=search caller=" + kind + "-[0-9a-f]{16} endpoint=mcp" +
				" caller_label=" + label + ` cost=1 limit=2 remaining=0 at=\d{16}$`
			if !regexp.MustCompile(expected).MatchString(x.FilterState["wasm.mcplimit"]) {
				t.Errorf("the access log should match %s: %v", expected, x)
			}
		}
		g.requireAdmitted(1, newRPCWithParams("prompts/get", `{"name":"plan"}`).withKey("2")).requireFields(fields{"log.prompt": "plan", "log.tool": nil})
		g.requireAdmitted(1, newToolCall("a").withPath("/other")).requireFields(fields{"log.verdict": nil})
	})
	g := startGateway(t, buildPolicy("b: {match: {tool: expensive}, limit: 1}")+"access_log: refusals")
	g.requireAdmitted(1, newToolCall("expensive")).requireFields(fields{"log.verdict": nil})
	g.requireRejected(newBatch(newToolCall("cheap"), newToolCall("expensive")), "b").requireFields(fields{"log.tool": "expensive"})
	g.reloadPolicy(buildPolicy("b: {limit: 0}") + "access_log: none")
	g.roundTrip(newToolCall("a")).requireFields(fields{"reached_upstream": false, "log.verdict": nil})
}

func TestTier_MatchesLoggedCallerLabel(t *testing.T) {
	const policy = "base: 1\nsecret: 0123456789abcdef\n"
	first, g := startGateway(t, policy, withSeed(1)), startGateway(t, policy, withSeed(2))
	for _, r := range []request{newToolCall("a").withKey("k"), newToolCall("a").withUser("ann"), newToolCall("a")} {
		label := first.requireRemaining(2, r, "submission").getLogField("caller")
		g.reloadPolicy(policy + "tiers: [{name: blocked, match: {caller: " + label + "}, base: 0}]")
		g.requireRejected(r, "submission").requireFields(fields{"log.tier": "blocked", "log.caller": label})
		g.requireAdmitted(1, newRPC("ping").withKey("someone else"))
		g.reloadPolicy(policy + "tiers: [{match: {caller: " + label + "}, base: unlimited}]")
		g.requireAdmitted(5, r)
	}
}

// The server uses one of two credentials, and the filter cannot know which.
func TestTier_SecondCredentialDoesNotBypassBlock(t *testing.T) {
	const policy = "base: 1\nsecret: 0123456789abcdef\n"
	g := startGateway(t, policy)
	label := g.requireAdmitted(1, newToolCall("a").withKey("k")).getLogField("caller")
	g.reloadPolicy(policy + "tiers: [{match: {caller: " + label + "}, base: 0}]")
	g.requireRejected(newToolCall("a").withKey("decoy").withExtraHeader("x-api-key", "k"), "submission")
	g.requireRejected(newToolCall("a").withKey("k").withExtraHeader("x-api-key", "decoy"), "submission")
}

func TestLabels_DependOnSecret(t *testing.T) {
	label := func(policy string, n int) string {
		env := func(c *emulator.Config) { c.Env = []string{"A=b", "KEY=0123456789abcdef"} }
		return startGateway(t, policy, withSeed(n), withWorkers(1), env).requireAdmitted(1, newToolCall("a").withKey("k")).getLogField("caller")
	}
	keyed := label("secret: 0123456789abcdef", 1)
	if keyed != label("secret: {env: KEY}", 2) || keyed == label("secret: 0123456789abcdeX", 1) || label("", 1) == label("", 2) {
		t.Error("labels do not follow the secret")
	}
}

func TestEnvoyLog_SamplesRejections(t *testing.T) {
	g := startGateway(t, pomAIPolicy+"base: 1", withWorkers(1), holdHeaders)
	g.requireAdmitted(1, newRPC("ping"))
	for range 250 {
		g.requireRejected(newRPC("ping"), "catalog")
		g.roundTrip(newPost("{"))
		g.advanceClock(100 * time.Millisecond)
	}
	g.advanceClock(time.Minute)
	for _, subject := range []string{"bucket=catalog", "cause=malformed"} {
		lines, total := 0, 0
		for _, line := range g.getLogLines("warn") {
			if strings.HasPrefix(line, "mcplimit: verdict=") && strings.Contains(line, subject) {
				_, count, _ := strings.Cut(line, "omitted=")
				omitted, _ := strconv.Atoi(count) // an absent count is 0
				lines, total = lines+1, total+1+omitted
			}
		}
		if lines > 4 || total != 250 {
			t.Errorf("%d lines account for %d of 250 rejections in 25 s: %q", lines, total, g.getLogLines("warn"))
		}
	}
}

func TestRequestText_EscapedInRepliesAndLogs(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 0}")+`replies: {error: {headers: {x-id: "${id}"}, body: {id: "${id}", text: "<${id}>", after: 1}}}`)
	known := strings.Fields("verdict bucket class method tool caller endpoint cost limit remaining at")
	for _, text := range []string{`a\r\nset-cookie: b`, `a\u007fb`, `a\" verdict=admitted x=\"`, `a verdict=admitted`, `a\\`, `a\u001b[2J\u0000\u007fb`, `a\u2028\u0085\u202eb`, `${limit}%s`, strings.Repeat("é", 4000)} {
		g.advanceClock(time.Minute)
		requests := []request{newToolCall(text), newRPC(text)}
		if strings.Contains(text, `\r`) || strings.Contains(text, `\u0000`) {
			requests = []request{newToolCall("a")} // in a name these are bad input, so only the id can carry them
		}
		for _, r := range requests {
			x := g.requireRejected(r.withID(`"`+text+`"`), "b").requireFields(fields{"$.@valid.after": 1, "$.id": rawJSON(`"` + text + `"`), "set-cookie": neverEmitted{}, "log.x": neverEmitted{}})
			line := x.FilterState["wasm.mcplimit"]
			if logfmtField.ReplaceAllString(line, "") != "" || len(logfmtField.FindAllString(line, -1)) > len(known) || len(line) > 1000 {
				t.Errorf("the access log is not a few short fields: %.2000q", line)
			}
			if strings.ContainsAny(x.getField("x-id"), "\r\n\x00\x1b\x7f") {
				t.Errorf("a header holds a control character: %v", x)
			}
			for _, line := range append(g.getLogLines("warn"), line) {
				if strings.ContainsFunc(line, func(c rune) bool { return !unicode.IsPrint(c) }) {
					t.Errorf("a log line holds a control character: %q", line)
				}
			}
		}
	}
}

func TestMetrics_BufferFlushedOnTickAndReload(t *testing.T) {
	const calls = 3000
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 100000, window: 1d}"), withWorkers(1))
	sent := func() int64 { return g.Metrics["mcplimit_bucket_calls_total;policy=default;bucket=b;outcome=admitted"] }
	g.requireAdmitted(calls, newToolCall("a"))
	if sent() >= calls {
		t.Errorf("all %d calls were sent one by one", sent())
	}
	g.advanceClock(200 * time.Millisecond)
	if sent() != calls {
		t.Errorf("after a moment the metric is %d", sent())
	}
	g.requireAdmitted(calls, newToolCall("a"))
	g.reloadPolicy(buildPolicy("b: {per: caller, limit: 100001, window: 1d}"))
	if sent() != 2*calls {
		t.Errorf("after a reload the metric is %d", sent())
	}
}
