package e2e

import (
	"errors"
	"regexp"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// writeModifiedModule writes the module with one more custom section, which makes it new code to Envoy, and returns its
// path.
func writeModifiedModule(t *testing.T) string {
	return harness.WriteTempFile(t, "newer.wasm", harness.ReadFile(t, harness.ModulePath())+"\x00\x06\x05newer")
}

func TestReload_KeepsCountsUnderLoad(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := newSite()
		apply := func(limit int, module, extraPolicy string) {
			limiter := s.newLimiter(newDailyPolicy(limit) + holdHeaders + extraPolicy)
			limiter.Module = module
			s = p.serveSite(t, s, harness.Listener{Filters: []string{limiter.Filter()}})
		}
		apply(40, "", "")
		load := startLoad(t, echo, s.addr)
		load.waitForOutcomes(t, 1, admitted)

		// Each change is applied while calls arrive, and none may reset a count.
		apply(40, "", "max_callers: 500")
		load.waitForOutcomes(t, 20, rejected)
		apply(80, "", "max_callers: 200000")
		apply(120, writeModifiedModule(t), "")
		harness.WaitUntil(t, "the raised limit to be spent", func() bool { return load.getCounts()[admitted] >= 120 })
		apply(120, "", "status_tools: [poll]")
		load.waitForOutcomes(t, 40, rejected)
		load.stop()

		load.getCounts().expectOnly(t, admitted, rejected)
		expectEqual(t, "admitted", load.getCounts()[admitted], 120)
		expectEqual(t, "calls that the server ran", s.server.countRunnableCalls(t), 120)
		s.waitForStreams(t, 0)
	})
}

func TestReload_KeepsPermit(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		const policy = "buckets: {running: {match: {class: submission}, limit: 1, algorithm: in_flight}}\nbase: "
		s := p.addSite(t, policy+"1000000")
		old := harness.Require(dial(t, s.addr, http1).open(echo.WithHeader("Response-Mode", "events")))(t) //nolint:bodyclose // ReadResponse closes it
		p.serveSite(t, s, harness.Listener{Filters: []string{s.newLimiter(policy + "2000000").Filter()}})
		harness.WaitUntil(t, "the new policy", func() bool {
			return s.expect(t, listTools, admitted).Header.Get("X-RateLimit-Limit") == "40000000" // 20 times base
		})
		s.expect(t, echo, rejected)
		s.server.commands <- endStream
		expectEqual(t, "the old call was truncated", harness.ReadResponse(old, nil).Err != nil, false)
		s.waitForStreams(t, 0)
		s.expect(t, echo, admitted)
	})
}

func TestPolicy_InvalidLogsOneLine(t *testing.T) {
	const bad = "buckets: {submission: {limt: 5}}"
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := newSite()
		// The two policies differ, since Envoy remembers one that failed and does not load it again.
		expectRejected := func(when string) {
			const counter = "wasmcustom.mcplimit_rejected_policies_total"
			logged, counted := len(p.Log()), p.getStat(t, counter)
			if _, err := p.setListener(s, harness.Listener{Filters: []string{s.newLimiter(bad + "\nstatus_tools: [" + when + "]").Filter()}}); !errors.Is(err, harness.ErrRejected) {
				t.Fatalf("%s: got %v, expected ErrRejected", when, err)
			}
			lines := regexp.MustCompile(`mcplimit: policy rejected: .*`).FindAllString(p.Log()[logged:], -1)
			if len(lines) != 1 || !regexp.MustCompile(`buckets\.submission.*limt.*limit`).MatchString(lines[0]) {
				t.Errorf("%s: expected one line with the field path, the unknown key and the closest valid key, got %q", when, lines)
			}
			expectEqual(t, when+": rejected policies", p.getStat(t, counter)-counted, 1)
		}
		p.addSite(t, "") // so that the proxy runs
		expectRejected("first load")

		// After a rejected reload, the old policy stays in effect with its counts.
		s = p.serveSite(t, s, harness.Listener{Filters: []string{s.newLimiter(newDailyPolicy(2)).Filter()}})
		s.expect(t, echo, admitted)
		expectRejected("reload")
		s.expect(t, echo, admitted, rejected)
	})
}
