// Package moduletest has the filter's scenario tests. They run on internal/emulator, whose clock moves only when a test
// advances it, so every run is deterministic.
//
// By default they run the filter as native Go, which needs no build and gives coverage. With the build tag
// wasm_module they run the built module, dist/mcplimit.wasm, and fail if it is stale. `make test` runs both.
package moduletest

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// startTime is when every test begins. Each fixed window up to a day long begins then too.
var startTime = time.Date(2027, time.March, 3, 0, 0, 0, 0, time.UTC)

// A gateway is a proxy in front of an upstream that responds to every complete request. Requests go to its workers
// round-robin.
type gateway struct {
	*emulator.Proxy
	t            *testing.T
	clock        *emulator.Clock
	requestCount int
	knownFields  map[string]bool // see validateFieldName
}

type option func(*emulator.Config)

func withWorkers(n int) option { return func(c *emulator.Config) { c.Workers = n } }

func withSeed(n int) option { return func(c *emulator.Config) { c.Seed = uint64(n) } }

// holdHeaders sets hold_headers, as the generated Envoy config does. A rejection then resets no upstream stream, so the
// reset guard never delays it, and a loop of rejections does not advance the clock.
func holdHeaders(c *emulator.Config) {
	c.StopHeaders = true
	c.Chain[1] = prependSetting(`"hold_headers":true`, c.Chain[1])
}

func prependSetting(setting, policy string) string {
	if policy == "{}" {
		return "{" + setting + "}"
	}
	return "{" + setting + "," + policy[1:]
}

func useOneStage(*emulator.Config) {}

// useTwoStages runs the policy on both sides of the auth filter, as the Istio configuration does.
func useTwoStages(c *emulator.Config) {
	c.Chain = []string{prependSetting(`"stage":"before_auth"`, c.Chain[1]), emulator.Auth, prependSetting(`"stage":"after_auth"`, c.Chain[1])}
}

func forEachStageLayout(t *testing.T, test func(t *testing.T, layout option)) {
	t.Run("one stage", func(t *testing.T) { test(t, useOneStage) })
	t.Run("two stages", func(t *testing.T) { test(t, useTwoStages) })
}

// startGateway runs a policy, written in YAML, behind an auth filter on two workers. A trap fails the test.
func startGateway(t *testing.T, policy string, options ...option) *gateway {
	t.Helper()
	return startGatewayOn(t, engine, policy, options...)
}

func startGatewayOn(t *testing.T, engine emulator.Engine, policy string, options ...option) *gateway {
	t.Helper()
	config := emulator.Config{Clock: emulator.NewClock(startTime), Chain: []string{emulator.Auth, convertToJSON(t, policy)}, Workers: 2}
	for _, apply := range options {
		apply(&config)
	}
	proxy, err := emulator.Start(engine, config)
	t.Cleanup(func() {
		proxy.Close()
		if len(proxy.Traps) > 0 {
			t.Errorf("the module trapped: %v\n%v", proxy.Traps[0], proxy.Logs)
		}
	})
	if err != nil {
		t.Fatalf("%v: %v", err, proxy.Logs)
	}
	return &gateway{Proxy: proxy, t: t, clock: config.Clock, knownFields: map[string]bool{}}
}

// buildPolicy returns a policy with only these buckets, an MCP endpoint and an HTTP one. More keys may be appended.
func buildPolicy(buckets string) string {
	return "preset: none\nendpoints: {mcp: {paths: [/mcp]}, api: {paths: [/api/**], protocol: http}}\nbuckets: {" + buckets + "}\n"
}

func convertToJSON(t *testing.T, policy string) string {
	t.Helper()
	document := map[string]any{}
	if err := yaml.Unmarshal([]byte(policy), &document); err != nil {
		t.Fatal(err)
	}
	encoded, err := json.Marshal(document)
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}

// runSubtests runs a subtest for every row of a table, on the one gateway, in no particular order.
func runSubtests[Row any](g *gateway, rows map[string]Row, test func(Row)) {
	parent := g.t
	for name, row := range rows {
		parent.Run(name, func(t *testing.T) {
			g.t = t
			test(row)
		})
	}
	g.t = parent
}

func (g *gateway) advanceClock(d time.Duration) { g.clock.Advance(d) }

func (g *gateway) reloadPolicy(policy string) {
	g.t.Helper()
	if err := g.Reload(emulator.Auth, convertToJSON(g.t, policy)); err != nil {
		g.t.Fatalf("%v: %v", err, g.Logs)
	}
}

// sendHeaders sends the headers to the next worker.
func (g *gateway) sendHeaders(r request) *exchange {
	g.requestCount++
	return g.sendHeadersTo(g.Workers[g.requestCount%len(g.Workers)], r)
}

func (g *gateway) sendHeadersTo(worker *emulator.Worker, r request) *exchange {
	return &exchange{worker.Open(r.Request, r.body == "" && !r.hasTrailers), g, r}
}

// sendRequest sends a complete request. If it is admitted, the stream stays open with no response.
func (g *gateway) sendRequest(r request) *exchange { return g.sendHeaders(r).sendBody() }

// roundTrip sends a request, waits for its response and closes the stream.
func (g *gateway) roundTrip(r request) *exchange {
	g.t.Helper()
	return g.sendRequest(r).finish()
}

// countAdmitted makes n calls and counts those that reach the server.
func (g *gateway) countAdmitted(n int, r request) (count int) {
	g.t.Helper()
	for range n {
		if g.roundTrip(r).reachedUpstream() {
			count++
		}
	}
	return count
}

// requireAdmitted requires n calls in a row to reach the server, and returns the last.
func (g *gateway) requireAdmitted(n int, r request) (last *exchange) {
	g.t.Helper()
	for i := range n {
		if last = g.roundTrip(r); !last.reachedUpstream() {
			g.t.Fatalf("call %d of %d was not admitted: %v", i+1, n, last)
		}
	}
	return last
}

// requireRejected requires bucket to reject a call.
func (g *gateway) requireRejected(r request, bucket string) *exchange {
	g.t.Helper()
	return g.roundTrip(r).requireFields(fields{"reached_upstream": false, "log.verdict": "refused", "log.bucket": bucket})
}

// requireRemaining requires exactly n calls to be left in the bucket, and returns the rejection that follows.
func (g *gateway) requireRemaining(n int, r request, bucket string) *exchange {
	g.t.Helper()
	g.requireAdmitted(n, r)
	return g.requireRejected(r, bucket)
}

// checkMetrics checks metrics. Their names are written without "mcplimit_" and the default policy's label.
func (g *gateway) checkMetrics(expected map[string]int) {
	g.t.Helper()
	for name, value := range expected {
		if got := g.getMetric(name); got != value {
			g.t.Errorf("%s = %d, expected %d", name, got, value)
		}
	}
}

func (g *gateway) getMetric(short string) int {
	g.t.Helper()
	name, labels, _ := strings.Cut(short, ";")
	value, defined := g.Scrape()[strings.TrimSuffix("mcplimit_"+name+";policy=default;"+labels, ";")]
	if !defined {
		g.t.Fatalf("the metric %s is not defined", short)
	}
	return int(value)
}

// getLogLines returns the lines of one level in Envoy's log.
func (g *gateway) getLogLines(level string) (lines []string) {
	for _, line := range g.Logs {
		if line.Level == level {
			lines = append(lines, line.Text)
		}
	}
	return lines
}

// injectFault applies fault to every access to the store, until it is called with NoFault.
func (g *gateway) injectFault(fault emulator.Fault) {
	g.Store.Inject = func(bool, string) emulator.Fault { return fault }
}

// requireAdmittedAtInterval requires n calls to be admitted, and advances the clock by interval before each.
func (g *gateway) requireAdmittedAtInterval(n int, interval time.Duration, r request) {
	g.t.Helper()
	for range n {
		g.advanceClock(interval)
		g.requireAdmitted(1, r)
	}
}

// requireServed requires a call to be admitted, and sends a JSON-RPC response with result and headers.
func (g *gateway) requireServed(r request, result string, headers ...[2]string) {
	g.t.Helper()
	x := g.sendRequest(r).waitForDecision().requireFields(fields{"reached_upstream": true})
	defer x.Close()
	x.Respond(emulator.Response{Status: 200, Headers: append(headers, [2]string{"content-type", "application/json"})})
	x.RespondData(`{"jsonrpc":"2.0","id":1,"result":`+result+"}", true)
}
