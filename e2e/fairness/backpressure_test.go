package fairness

import (
	"strings"
	"testing"
	"time"
)

// requireLateReaderServed uploads size bytes to a server that starts to read them after readDelay. There is no
// sidecar, whose HTTP/2 window would take the whole body.
func requireLateReaderServed(t *testing.T, v variant, settings string, size int, readDelay time.Duration) {
	d := v.deployOn(t, policy{settings: settings}.String(), directCluster)
	d.server.readDelay.Store(int64(readDelay))
	s := d.newClient(t).startRawRequest(noisyKey.newRequest(formatLargeEcho(size)), size)
	if got := s.waitForResult(); got.outcome != served {
		t.Errorf("got %s, expected %s", got.outcome, served)
	}
}

func TestBackpressure_LateReaderServed(t *testing.T) {
	runInVariants(t, holdVariants, func(t *testing.T, v variant) {
		// The size exceeds Envoy's buffers and the kernel's together.
		requireLateReaderServed(t, v, "body_timeout: 2s", 15_000_000, 6*time.Second)
	})
}

func TestBackpressure_StalledClientTimesOut(t *testing.T) {
	t.Parallel()
	d := variant{standalone, "local"}.deployOn(t, policy{settings: "body_timeout: 1s"}.String(), directCluster)
	s := d.newClient(t).startRawRequest(noisyKey.newRequest(formatLargeEcho(6_000_000)), 3_000_000)
	if got := s.waitForResult(); !strings.HasPrefix(got.outcome, "408") {
		t.Errorf("got %s, expected 408", got.outcome)
	}
}
