package e2e

import (
	"sync"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

func (f *fleet) testMisconfiguration(t *testing.T) {
	for name, global := range map[string]string{
		"unknown domain":      longTimeoutRLS + ", domain: unknown", // in which the service allows everything
		"no healthy upstream": "cluster: no-hosts",                  // to which Envoy responds before the callout returns
		"unknown cluster":     "cluster: unknown",
	} {
		t.Run(name, func(t *testing.T) {
			sites := f.addSiteWith(t, "limit: 10", global, "")
			for _, s := range sites {
				expectEqual(t, "status", s.expect(t, echo, unavailable).Status, 503)
				expectEqual(t, "failures", s.getMetric(t, "mcplimit_failures_total", "cause=service"), 1)
			}
			for _, r := range []harness.Request{echo, httpGet} {
				sendConcurrently(t, r, 16, sites.getAddrs()...).expect(t, outcomeCounts{unavailable: 48})
			}
			expectEqual(t, "calls that the server could have run", sites[0].server.countRunnableCalls(t), 0)
		})
	}
}

func (f *fleet) testSlowRLS(t *testing.T) {
	sites := f.addSiteWith(t, "limit: 100", "cluster: ratelimit, timeout: 200ms", "")
	resume := suspendProcess(t, f.rls.Process)
	for _, r := range []harness.Request{echo, echo.WithPath(httpPath), harness.NewToolCall("echo", largeText[:340_000])} {
		sendConcurrently(t, r, 8, sites.getAddrs()...).expect(t, outcomeCounts{unavailable: 24})
	}
	expectEqual(t, "calls that the server could have run", sites[0].server.countRunnableCalls(t), 0)
	resume()
	for _, s := range sites {
		c := dial(t, s.addr, http1)
		harness.WaitUntil(t, "recovery", func() bool { return c.send(echo).Outcome() == admitted })
	}
}

// startOutage kills p, and returns a function that restarts it. That function also runs when the test ends.
func startOutage(t *testing.T, p *harness.Process) (end func()) {
	p.Kill()
	end = sync.OnceFunc(func() {
		if err := p.Start(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(end)
	return end
}

func (f *fleet) testOnFailure(t *testing.T) {
	const limit, calls = 10, 200
	modes := []struct {
		name     string
		expected outcomeCounts
		sites    replicatedSite
	}{
		{name: "closed", expected: outcomeCounts{unavailable: 3 * calls}},
		{name: "open", expected: outcomeCounts{admitted: 3 * calls}},
		{name: "local", expected: outcomeCounts{admitted: 3 * limit, rejected: 3 * (calls - limit)}},
	}
	for i, mode := range modes {
		modes[i].sites = f.addSite(t, limit, "on_failure: "+mode.name)
	}
	end := startOutage(t, f.rls.Process)
	for _, mode := range modes {
		start := time.Now()
		sendConcurrently(t, echo, calls, mode.sites.getAddrs()...).expect(t, mode.expected)
		// A worker's backoff is 0.1, 0.2, 0.4, 0.8 and then 1 s. Its two clients may both call before the first
		// backoff.
		expectInRange(t, mode.name+": callouts to a stopped service", mode.sites.countCallouts(t), 1, 3*4*(6+int(time.Since(start).Seconds())))
	}
	end()
	for _, mode := range modes {
		c := dial(t, mode.sites[0].addr, http1)
		harness.WaitUntil(t, mode.name+" to count again", func() bool { return c.send(echo.WithAPIKey("later")).Outcome() == rejected })
	}
}

func (f *fleet) testOutages(t *testing.T) {
	for name, process := range map[string]*harness.Process{"redis": f.redis.Process, "service": f.rls.Process} {
		t.Run(name, func(t *testing.T) {
			const limit = 600
			sites := f.addSite(t, limit, "")
			load := startLoad(t, echo, sites.getAddrs()...)
			load.waitForOutcomes(t, 50, admitted)
			end := startOutage(t, process)
			load.waitForOutcomes(t, 30, unavailable)
			end()
			load.waitForOutcomes(t, 30, rejected)
			load.stop()
			load.getCounts().expectOnly(t, admitted, rejected, unavailable)
			expectInRange(t, "admitted", load.getCounts()[admitted], limit*8/10, limit)
			expectEqual(t, "calls that the server ran", sites[0].server.countRunnableCalls(t), load.getCounts()[admitted])
		})
	}
}

func (f *fleet) testProxyRestart(t *testing.T) {
	sites := f.addSite(t, 100, "")
	sendConcurrently(t, echo, 20, sites.getAddrs()...).expect(t, outcomeCounts{admitted: 60})
	restarted := sites[2]
	restarted.proxy.Kill()
	harness.RequireNoError(t, restarted.proxy.Start())
	sendConcurrently(t, echo, 100, restarted.proxy.Addr(restarted.name)).expect(t, outcomeCounts{admitted: 40, rejected: 60})
	sendConcurrently(t, echo, 8, sites[0].addr, sites[1].addr).expect(t, outcomeCounts{rejected: 16})
}
