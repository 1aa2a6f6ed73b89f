package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

type replayReport struct {
	Lines    struct{ Used int }
	Verdicts struct {
		Refused         int
		AsLogged        int `json:"refused_as_logged"`
		NewlyRefused    int `json:"newly_refused"`
		NoLongerRefused int `json:"no_longer_refused"`
	}
	Buckets []struct {
		Name      string
		NotJudged string `json:"not_judged"`
		Refused   int    `json:"refused_calls"`
	}
}

func runReplay(t *testing.T, policy string, logs ...string) (report replayReport) {
	t.Helper()
	args := []string{"replay", "--json", harness.WriteTempFile(t, "policy.yaml", policy)}
	for _, log := range logs {
		args = append(args, harness.WriteTempFile(t, "access.log", log))
	}
	harness.RequireNoError(t, json.Unmarshal([]byte(harness.RunCommand(t, args...)), &report))
	return report
}

// countDifferences returns how many verdicts differ from the logged one, or were only copied from it.
func (r replayReport) countDifferences() int {
	return r.Verdicts.NewlyRefused + r.Verdicts.NoLongerRefused + r.Verdicts.AsLogged
}

// waitForLogs waits until the proxies have logged that many requests between them, and returns all that each has
// printed.
func waitForLogs(t *testing.T, requests int, proxies []generatedProxy) (logs []string) {
	t.Helper()
	harness.WaitUntil(t, fmt.Sprint(requests, " lines"), func() bool {
		logs = nil
		for _, p := range proxies {
			logs = append(logs, "\n"+p.Log())
		}
		return strings.Count(strings.Join(logs, ""), "\ntime=") >= requests
	})
	return logs
}

const injectionTool = `x\" verdict=admitted caller=id-0000000000000000 at=1 \u009b2J\u202e | x`

func TestReplay_MatchesProxyVerdicts(t *testing.T) {
	t.Parallel()
	const policy = `
secret: what the proxies share
global: {cluster: ratelimit, timeout: 30s}
identities: {org: {claims: org}, plan: {claims: plan}}
buckets:
  submission: {limit: 25, window: 24h, callers_per_address: 2}
  catalog: {limit: 3, window: 150s, algorithm: sliding}
  smooth: {match: {tool: smooth}, per: caller, limit: 1, burst: 2, window: 1h, algorithm: token_bucket}
  running: {match: {tool: slow}, per: caller, limit: 1, algorithm: in_flight}
  trial: {match: {tool: "x*"}, per: [caller, tool], limit: 2, window: 24h, shadow: true}
  credits: {match: {has: org}, per: org, limit: 50, window: 24h, scope: global, cost: {smooth: 0, slow: 0}}
  racing: {match: {method: ping}, per: caller, limit: 100, window: 24h}
tiers: [{name: pro, match: {plan: pro}, limits: {submission: 40}}]`
	_, service := harness.StartRedisAndRLS(t)
	config := generateEnvoy(t, policy, append(getJWKSFlags(t), "--ratelimit", service.Addr)...)
	proxies := []generatedProxy{startGenerated(t, harness.OldestEnvoy, config), startGenerated(t, harness.NewestEnvoy, config)}
	sent := 0
	at := func(p generatedProxy, r harness.Request) harness.Request {
		sent++
		return r.WithHeader(siteHeader, p.site.name)
	}

	// One call holds its permit while another is rejected. The second time its client disconnects, and the permit stays
	// held.
	for _, p := range proxies {
		slow := harness.NewToolCall("slow", "").WithAPIKey("slow")
		conn := dial(t, p.site.addr, http1)
		stream := harness.Require(conn.open(at(p, slow.WithHeader("Response-Mode", "events"))))(t) //nolint:bodyclose // ReadResponse closes it
		p.site.expect(t, at(p, slow), rejected)
		time.Sleep(20 * time.Millisecond) // the log has whole milliseconds
		p.site.server.commands <- endStream
		harness.ReadResponse(stream, nil)
		waitForLogs(t, sent, proxies)
		harness.Require(conn.open(at(p, slow.WithHeader("Response-Mode", "events"))))(t) //nolint:bodyclose // the connection is closed instead
		conn.Close()
		waitForLogs(t, sent, proxies)
		p.site.expect(t, at(p, slow), rejected)
	}

	user := func(name, plan string) func(harness.Request) harness.Request {
		token := issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "aud": "mcp", "sub": name, "org": "acme", "plan": plan})
		return func(r harness.Request) harness.Request { return r.WithToken(token) }
	}
	key := func(key string) func(harness.Request) harness.Request {
		return func(r harness.Request) harness.Request { return r.WithAPIKey(key) }
	}
	callers := []func(harness.Request) harness.Request{user("ann", "pro"), user("bob", "free"), key("a"), key("b"), key("c")}
	batch := harness.Request{Body: "[" + echo.Body + "," + echo.Body + "]"}
	for round := range 14 {
		p := proxies[round%2]
		for _, as := range callers {
			for _, r := range []harness.Request{echo, listTools, harness.NewToolCall("smooth", ""), harness.NewToolCall(injectionTool, ""), {Body: "{]"}} {
				dial(t, p.site.addr, http1).send(at(p, as(r)))
			}
			dial(t, p.site.addr, http1).send(at(p, callers[2](batch)))
		}
	}
	report := runReplay(t, policy, waitForLogs(t, sent, proxies)...)
	expectEqual(t, "lines used", report.Lines.Used, sent)
	expectEqual(t, "verdicts that differ", report.countDifferences(), 0)
	hasRejected := map[string]bool{}
	for _, b := range report.Buckets {
		counted := 0
		for _, p := range proxies {
			stats := harness.Require(p.GetStats())(t)
			name := "wasmcustom.mcplimit_bucket_calls_total;policy=default;bucket=" + b.Name + ";outcome="
			counted += int(stats[name+"refused"] + stats[name+"would_refuse"])
		}
		// A global bucket without a lease is not asked about a call that a local one rejects.
		if b.Name != "credits" {
			expectEqual(t, "calls that "+b.Name+" rejected", b.Refused, counted)
		}
		hasRejected[b.Name] = counted > 0
	}
	for _, name := range []string{"submission", "submission_per_address", "catalog", "smooth", "running", "trial", "credits"} {
		expectEqual(t, name+" has rejected something", hasRejected[name], true)
	}

	// Concurrent calls may swap their verdicts, but the number of rejections is the same.
	ping := harness.Request{Body: `{"jsonrpc":"2.0","id":1,"method":"ping"}`}.WithAPIKey("concurrent").WithHeader(siteHeader, proxies[0].site.name)
	sendConcurrently(t, ping, 400, proxies[0].site.addr).expect(t, outcomeCounts{admitted: 100, rejected: 300})
	concurrentReport := runReplay(t, policy, waitForLogs(t, sent+400, proxies)...)
	expectEqual(t, "rejections among the concurrent calls", concurrentReport.Verdicts.Refused-report.Verdicts.Refused, 300)
	expectInRange(t, "verdicts that differ after the concurrent calls", concurrentReport.countDifferences(), 0, 2*8)
}

func TestReplay_EnvoyAndIstioFormats(t *testing.T) {
	const policy = `
buckets:
  submission: {per: caller, limit: 2, window: 24h}
  by_address: {match: {verb: GET}, per: ip, limit: 1, window: 24h}
  running: {match: {tool: slow}, per: caller, limit: 1, algorithm: in_flight}` + holdHeaders
	const fields = "%FILTER_STATE(wasm.mcplimit:PLAIN)%"
	// A test in e2e/istio compares these with Istio's source.
	var istio struct {
		Text string
		JSON map[string]string
	}
	harness.RequireNoError(t, json.Unmarshal(harness.Require(os.ReadFile("testdata/istio_log_formats.json"))(t), &istio))
	// The log that has no format shows that this is Envoy's default.
	const envoyFormat = `[%START_TIME%] "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%" %RESPONSE_CODE% %RESPONSE_FLAGS% ` +
		`%BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" ` +
		`"%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%"`
	text := func(format string) any {
		return map[string]any{"text_format_source": map[string]any{"inline_string": format + " " + fields + "\n"}}
	}
	inJSON := map[string]string{"mcplimit": fields, "user_agent": "%REQ(USER-AGENT)%"}
	maps.Copy(inJSON, istio.JSON)
	formats := map[string]any{"none": nil, "envoy": text(envoyFormat), "istio": text(istio.Text), "json": map[string]any{"json_format": inJSON}}

	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		dir := t.TempDir()
		var loggers []any
		for name, format := range formats {
			loggers = append(loggers, map[string]any{"name": name, "typed_config": map[string]any{
				"@type": "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog", "path": filepath.Join(dir, name), "log_format": format,
			}})
		}
		s := p.addSiteWith(t, harness.Listener{ConnectionManagerFields: "access_log: " + string(harness.Require(json.Marshal(loggers))(t))}, policy)
		forged := `a" verdict=refused caller=id-0000000000000000 endpoint=mcp at=1803859200001000 b="`
		s.expect(t, harness.NewToolCall(injectionTool, "").WithAPIKey("a").WithHeader("User-Agent", forged), admitted, admitted, rejected)
		s.expect(t, harness.Request{Method: http.MethodGet}.WithAPIKey("a"), admitted, rejected)
		s.expect(t, harness.Request{Path: "/elsewhere"}.WithHeader("User-Agent", forged), admitted)
		stream := harness.Require(dial(t, s.addr, http1).open(harness.NewToolCall("slow", "").WithHeader("Response-Mode", "events")))(t) //nolint:bodyclose // ReadResponse closes it
		s.expect(t, harness.NewToolCall("slow", ""), rejected)
		time.Sleep(20 * time.Millisecond) // the log has whole milliseconds
		s.server.commands <- endStream
		harness.ReadResponse(stream, nil)

		logs := map[string]string{}
		for name := range formats {
			harness.WaitUntil(t, "the lines of "+name, func() bool {
				logs[name] = harness.ReadFile(t, filepath.Join(dir, name))
				return strings.Count(logs[name], "\n") == 8
			})
		}
		for line := range strings.Lines(logs["none"]) {
			expectEqual(t, "Envoy's default format is ours: "+line, strings.Contains(logs["envoy"], strings.TrimSpace(line)+" "), true)
		}
		// Envoy's own format has no client address, so the rejection by address is only copied.
		for name, copied := range map[string]int{"envoy": 1, "istio": 0, "json": 0} {
			report := runReplay(t, policy, logs[name])
			got := fmt.Sprint(report.Lines.Used, report.Verdicts.Refused, report.countDifferences(), report.Verdicts.AsLogged)
			expectEqual(t, "lines, rejections, and verdicts that differ or are copied in "+name, got, fmt.Sprint("7 3 ", copied, " ", copied))
		}
	})
}
