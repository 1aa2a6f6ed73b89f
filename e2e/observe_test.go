package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// newLoggingListener returns a listener whose access log lines are "SITE MARKER FIELDS". MARKER is the Mark header.
func (s *site) newLoggingListener(policy string) harness.Listener {
	return harness.Listener{
		AccessLog: s.name + " %REQ(mark)% %FILTER_STATE(wasm.mcplimit:PLAIN)%",
		Filters:   []string{s.newLimiter(policy).Filter()},
	}
}

// waitForLogLine waits for the access log line of the request with marker, and returns its fields.
func (s *site) waitForLogLine(t *testing.T, marker string) string {
	t.Helper()
	line := regexp.MustCompile(`(?m)^` + s.name + ` ` + marker + ` (.*)\n`)
	harness.WaitUntil(t, "the line of "+marker, func() bool { return line.MatchString(s.proxy.AccessLog()) })
	return line.FindStringSubmatch(s.proxy.AccessLog())[1]
}

var (
	callerLabel = regexp.MustCompile(`\b(key|id|ip)-[0-9a-f]{16}\b`)
	loggedTime  = regexp.MustCompile(`\bat=\d{16}\b`)
)

func TestAccessLog_Fields(t *testing.T) {
	const secret = "sk-live-9f8e7d6c5b4a"
	steps := []struct {
		request       harness.Request
		outcome, line string
	}{
		{echo.WithAPIKey(secret), admitted, `verdict=admitted bucket=submission class=submission method=tools/call tool=echo caller=key-HASH endpoint=mcp caller_label=key-HASH cost=1 limit=1 remaining=0 at=TIME charges=submission:1`},
		{echo.WithAPIKey(secret), rejected, `verdict=refused bucket=submission class=submission method=tools/call tool=echo caller=key-HASH endpoint=mcp caller_label=key-HASH cost=1 limit=1 remaining=0 at=TIME`},
		{harness.NewToolCall("echo", largeText[:340_000]).WithToken(secret), rejected, `verdict=refused bucket=submission class=submission method=tools/call tool=echo caller=key-HASH endpoint=mcp caller_label=key-HASH cost=1 limit=1 remaining=0 at=TIME`},
		{listTools, admitted, `verdict=would_refuse bucket=trial class=catalog method=tools/list caller=ip-HASH endpoint=mcp caller_label=ip-HASH cost=1 limit=0 remaining=0 at=TIME`},
		{harness.Request{Body: "{]"}, "malformed", `verdict=bad_request cause=malformed caller=ip-HASH endpoint=mcp caller_label=ip-HASH at=TIME`},
		{harness.NewToolCall(`a\" verdict=\"b\u2028c`, ""), admitted, `verdict=admitted bucket=submission class=submission method=tools/call tool="a\" verdict=\"b\u2028c" caller=ip-HASH endpoint=mcp caller_label=ip-HASH cost=1 limit=1 remaining=0 at=TIME charges=submission:1`},
		{harness.Request{Path: "/elsewhere"}, admitted, `-`},
	}
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := newSite()
		s = p.serveSite(t, s, s.newLoggingListener(`
buckets:
  submission: {limit: 1, window: 24h}
  trial: {match: {class: catalog}, limit: 0, shadow: true}`))
		var replies strings.Builder
		for i, step := range steps {
			marker := strconv.Itoa(i)
			fmt.Fprint(&replies, s.expect(t, step.request.WithHeader("Mark", marker), step.outcome))
			line := loggedTime.ReplaceAllString(s.waitForLogLine(t, marker), "at=TIME")
			expectEqual(t, "line", callerLabel.ReplaceAllString(line, "$1-HASH"), step.line)
		}
		for source, text := range map[string]string{
			"the replies": replies.String(), "the access log": p.AccessLog(), "Envoy's log": p.Log(), "the stats": harness.Require(p.GetAdmin("/stats"))(t),
		} {
			expectEqual(t, "the key shows in "+source, strings.Contains(text, secret), false)
		}
	})
}

func TestAccessLog_LabelMatchesTier(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := newSite()
		s = p.serveSite(t, s, s.newLoggingListener(newDailyPolicy(1)))
		s.expect(t, echo.WithAPIKey("exempt").WithHeader("Mark", "exempt"), admitted, rejected)
		s.expect(t, listTools.WithAPIKey("blocked").WithHeader("Mark", "blocked"), admitted)

		p.serveSite(t, s, s.newLoggingListener(newDailyPolicy(1)+fmt.Sprintf(`
tiers:
- {match: {caller: %s}, limits: {"*": unlimited}}
- {match: {caller: %s}, limits: {catalog: 0}}`,
			callerLabel.FindString(s.waitForLogLine(t, "exempt")), callerLabel.FindString(s.waitForLogLine(t, "blocked")))))
		harness.WaitUntil(t, "the tier to block its caller", func() bool { return dial(t, s.addr, http1).send(listTools.WithAPIKey("blocked")).Outcome() == rejected })
		harness.WaitUntil(t, "the tier to exempt its caller", func() bool { return dial(t, s.addr, http1).send(echo.WithAPIKey("exempt")).Outcome() == admitted })
		s.expect(t, echo.WithAPIKey("anyone else"), admitted, rejected)
	})
}

func TestEnvoyLog_SamplesRejections(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		const bucket, rejections = "sampled", 200
		s := p.addSite(t, "base: 1000000\nbuckets: {"+bucket+": {match: {class: submission}, limit: 0}}"+holdHeaders)
		earlier := len(p.Log()) // with -count, the shared Envoy has logged such rejections before
		sendConcurrently(t, echo, rejections, s.addr).expect(t, outcomeCounts{rejected: rejections})
		expectEqual(t, "rejections in the metric", s.getMetric(t, "mcplimit_bucket_calls_total", "bucket="+bucket, "outcome=refused"), rejections)

		sampleLine := regexp.MustCompile(`mcplimit: .*bucket=` + bucket + `\b.*`)
		omitted := regexp.MustCompile(`omitted=(\d+)`)
		var lines []string
		harness.WaitUntil(t, "every rejection to be logged or counted as omitted", func() bool {
			lines = sampleLine.FindAllString(p.Log()[earlier:], -1)
			accounted := 0
			for _, line := range lines {
				if count := omitted.FindStringSubmatch(line); count != nil {
					accounted += harness.Require(strconv.Atoi(count[1]))(t)
				}
				if strings.Contains(line, "caller=") {
					accounted++
				}
			}
			return accounted == rejections
		})
		if len(lines) > rejections/10 {
			t.Errorf("%d lines for %d rejections", len(lines), rejections)
		}
	})
}

func TestCORS_LocalReply(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.addSite(t, newDailyPolicy(0)+"\ncors: {origins: ['https://*.example.com'], credentials: true}")
		const origin = "https://app.example.com"
		for _, w := range framings {
			header := dial(t, s.addr, w).expect(t, harness.NewToolCall("echo", largeText[:170_000]).WithHeader("Origin", origin), rejected).Header
			expectEqual(t, "allowed origin", header.Get("Access-Control-Allow-Origin"), origin)
			expectEqual(t, "credentials", header.Get("Access-Control-Allow-Credentials"), "true")
			expectEqual(t, "Retry-After is exposed", strings.Contains(strings.ToLower(header.Get("Access-Control-Expose-Headers")), "retry-after"), true)
		}
		allowed := func(r harness.Request, outcome string) string {
			return s.expect(t, r, outcome).Header.Get("Access-Control-Allow-Origin")
		}
		expectEqual(t, "on a bad request", allowed(harness.Request{Body: "{]"}.WithHeader("Origin", origin), "malformed"), origin)
		expectEqual(t, "for another origin", allowed(echo.WithHeader("Origin", "https://example.org"), rejected), "")
		expectEqual(t, "on the server's own response", allowed(listTools.WithHeader("Origin", origin), admitted), "")
	})
}
