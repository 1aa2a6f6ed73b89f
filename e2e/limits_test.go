package e2e

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// newDailyPolicy returns a policy that gives each caller limit tool calls a day, and raises the preset's per-minute
// limits out of reach.
func newDailyPolicy(limit int) string {
	return fmt.Sprintf("base: 1000000\nbuckets: {submission: {limit: %d, window: 24h}}", limit)
}

func TestPolicy_StringOrStruct(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		for _, asStruct := range []bool{false, true} {
			s := newSite()
			// A Struct's numbers are doubles, and Envoy may print a large one with an exponent.
			limiter := s.newLimiter(newDailyPolicy(2) + "\nmax_body: 16000000\ntiers: [{match: {ip: 192.0.2.0/24}, base: 10000000}]")
			limiter.Struct = asStruct
			s = p.serveSite(t, s, harness.Listener{Filters: []string{limiter.Filter()}})

			first := s.expect(t, echo, admitted)
			expectEqual(t, "limit", first.Header.Get("X-RateLimit-Limit"), "2")
			expectEqual(t, "remaining", first.Header.Get("X-RateLimit-Remaining"), "1")

			midnight := time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)
			maxWait := time.Until(midnight)
			rejection := s.expect(t, echo, admitted, rejected)
			expectEqual(t, "status", rejection.Status, 200)
			expectEqual(t, "content type", rejection.Header.Get("Content-Type"), "application/json")
			expectEqual(t, "remaining", strings.Join(rejection.Header.Values("X-RateLimit-Remaining"), ","), "0")
			wait := harness.Require(strconv.Atoi(rejection.Header.Get("Retry-After")))(t)
			expectInRange(t, "Retry-After", wait, int(time.Until(midnight).Seconds())-1, int(maxWait.Seconds())+2)

			s.expect(t, listTools, admitted)
			s.expect(t, echo.WithAPIKey("another caller"), admitted)
		}
	})
}

func TestPolicy_EmptyUsesPreset(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.serveSite(t, newSite(), harness.Listener{Filters: []string{harness.Limiter{Struct: true}.Filter()}})
		expectEqual(t, "limit of tool calls", s.expect(t, echo, admitted).Header.Get("X-RateLimit-Limit"), "120")
		expectEqual(t, "limit of listings", s.expect(t, listTools, admitted).Header.Get("X-RateLimit-Limit"), "1200")
	})
}

func TestLimit_ExactUnderConcurrency(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.addSite(t, `
preset: none
endpoints: {mcp: {paths: /mcp}}
buckets:
  fixed:   {match: {tool: fixed}, per: caller, limit: 200, window: 24h}
  sliding: {match: {tool: sliding}, per: caller, limit: 200, window: 24h, algorithm: sliding}
  tokens:  {match: {tool: tokens}, per: caller, limit: 1, burst: 200, window: 24h, algorithm: token_bucket}
  narrow:  {match: {tool: both}, per: caller, limit: 200, window: 24h}
  wide:    {match: {tool: [both, wide]}, limit: 1000, window: 24h}`+holdHeaders)
		for _, tool := range []string{"fixed", "sliding", "tokens", "both"} {
			sendConcurrently(t, harness.NewToolCall(tool, ""), 400, s.addr).expect(t, outcomeCounts{admitted: 200, rejected: 200})
		}
		expectEqual(t, "calls that the server ran", s.server.countRunnableCalls(t), 800)
		left := s.expect(t, harness.NewToolCall("wide", ""), admitted).Header.Get("X-RateLimit-Remaining")
		expectEqual(t, "remaining of the shared budget, which rejections must not spend", left, "799")
	})
}

func TestSDKClient_RetriesAfterRejection(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		// The stateless server speaks 2026-07-28, which reserves -32029.
		for cluster, code := range map[string]int64{"stateless": 429, "sessions": -32029} {
			s := p.addSiteWith(t, harness.Listener{Cluster: cluster}, `
endpoints: {mcp: {reply: error}}
buckets: {submission: {limit: 1, window: 1s, algorithm: sliding}}`)
			t.Run(cluster, func(t *testing.T) {
				session := connectSDKClient(t, s.addr, "a key")
				params := &mcp.CallToolParams{Name: "echo", Arguments: map[string]string{"text": "hi"}}

				var rejection *jsonrpc.Error
				harness.WaitUntil(t, "a rejection", func() bool {
					_, err := session.CallTool(t.Context(), params)
					if err != nil && !errors.As(err, &rejection) {
						t.Fatal(err)
					}
					return err != nil
				})
				expectEqual(t, "code", rejection.Code, code)
				wait := regexp.MustCompile(`"retryAfterMs":(\d+)`).FindSubmatch(rejection.Data)
				if wait == nil {
					t.Fatalf("no wait in %s", rejection.Data)
				}
				time.Sleep(harness.Require(time.ParseDuration(string(wait[1]) + "ms"))(t))
				result := harness.Require(session.CallTool(t.Context(), params))(t)
				expectEqual(t, "result after the wait", result.Content[0].(*mcp.TextContent).Text, "hi")
			})
		}
	})
}

// On Envoy 1.36 to 1.38, a Go module that has ever had a timer calls poll_oneoff in a later garbage collection, and
// traps on its result. The runtime sets a timer itself when its scavenger is scheduled after the heap has shrunk. That
// is rare, so the test sets gcstoptheworld, which schedules it in each collection.
func TestVM_SurvivesGarbageCollection(t *testing.T) {
	t.Parallel()
	p := newDedicatedProxy(t, harness.Options{Version: harness.OldestEnvoy, Workers: 1, Env: []string{"GODEBUG=gcstoptheworld=1,scavtrace=1"}})
	s := newSite()
	limiter := s.newLimiter(newDailyPolicy(0) + holdHeaders + "endpoints: {mcp: {reply: error}}")
	limiter.HostEnv, limiter.Module = []string{"GODEBUG"}, *moduleFlag
	s = p.serveSite(t, s, harness.Listener{Filters: []string{limiter.Filter()}})

	// Admitting a call allocates almost nothing. Long ids do allocate: the module keeps them, and repeats them in a
	// rejection.
	message := `{"jsonrpc":"2.0","id":"` + strings.Repeat("i", 8000) + `","method":"tools/call","params":{"name":"echo"}}`
	incomplete := "[" + strings.Repeat(message+",", 19)
	batch := harness.Request{Body: incomplete + message + "]"}

	var open []*conn
	for range 20 {
		c := dial(t, s.addr, framing{streamed: true})
		c.sendAsync(withStalledBody(t, batch, incomplete))
		open = append(open, c)
	}
	harness.WaitUntil(t, "the heap to grow", func() bool {
		return p.getStat(t, "http."+s.name+".downstream_cx_rx_bytes_total") > len(open)*len(incomplete)
	})
	for _, c := range open {
		c.Close()
	}
	s.waitForStreams(t, 0)

	// The runtime prints a line for each collection, in pieces that Envoy logs one by one.
	pieces, scavenged := regexp.MustCompile(`(?m)^.*wasm log mcplimit: |\n`), regexp.MustCompile(`scav [1-9]\d* KiB work \(bg\)`)
	harness.WaitUntil(t, "ten collections after the scavenger has slept", func() bool {
		sendConcurrently(t, batch, 16, s.addr).expect(t, outcomeCounts{"HTTP 200": 16})
		after := scavenged.Split(pieces.ReplaceAllString(p.Log(), ""), 2)
		return t.Failed() || len(after) == 2 && strings.Count(after[1], "scav ") >= 10
	})
	sendConcurrently(t, listTools, 16, s.addr).expect(t, outcomeCounts{admitted: 16})
}

var moduleFlag = flag.String("module", "", "`path` of another module for TestVM_SurvivesGarbageCollection, which must fail on .tools/linked.wasm")
