package e2e

import "testing"

// A busy worker flushes its metric buffer on a tick, which it schedules from inside a request. One connection keeps all
// the calls on one worker.
func TestMetrics_BusyWorkerFlushesOnTick(t *testing.T) {
	const calls = 1200
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.addSite(t, "base: 1000000")
		c := dial(t, s.addr, http1)
		for range calls {
			c.expect(t, echo, admitted)
		}
		counted := s.getMetric(t, "mcplimit_bucket_calls_total", "bucket=submission", "outcome=admitted")
		expectEqual(t, "admitted calls in the metric", counted, calls)
	})
}
