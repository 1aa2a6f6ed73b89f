package fairness

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// maxIncomplete is the default of max_unfinished, plus the 16 requests that each worker admits before it counts.
const maxIncomplete = 200 + 16*workers

func TestIncompleteBodies_Capped(t *testing.T) {
	runInVariants(t, mainVariants, func(t *testing.T, v variant) {
		// No request may time out and let another in under the cap, however busy the machine is.
		openUntilCapped(t, v.deploy(t, policy{settings: "body_timeout: 10m"}.String()), 2*maxIncomplete)
	})
}

func TestIncompleteBodies_TimeOut(t *testing.T) {
	runInVariants(t, mainVariants, func(t *testing.T, v variant) {
		d := v.deploy(t, policy{settings: "body_timeout: 1s"}.String())
		c, r := d.newClient(t), noisyUser.newRequest(formatLargeEcho(100_000))
		slow := c.startRawRequest(r, 100)
		go slow.sendSlowly(10)
		onlyHeaders := c.startRawRequest(r, 0)
		stalled := c.startRawRequest(r, 100)
		wholeMessage := c.startRawRequest(noisyUser.newRequest(echo+" "), len(echo))
		expectTimeouts(t, d, []*rawRequest{onlyHeaders, stalled, wholeMessage, slow})
	})
}

// Envoy nests the replies that the module sends from one callback, so too many at once would overflow its stack.
func TestIncompleteBodies_SimultaneousTimeouts(t *testing.T) {
	t.Parallel()
	d := variant{istio, "local"}.deploy(t, policy{settings: "body_timeout: 5s"}.String())
	c := d.newClient(t)
	rawRequests := make([]*rawRequest, 2000)
	for n := range rawRequests {
		rawRequests[n] = c.startRawRequest(newVerifiedUser(fmt.Sprint(n), sharedAddress).newRequest(echo), len(echo)/2)
	}
	expectTimeouts(t, d, rawRequests)
}

// openUntilCapped has one user begin this many requests, and returns those that reached the server.
// All the others must get 429.
func openUntilCapped(t *testing.T, d *deployment, requests int) (held []*rawRequest) {
	c := d.newClient(t)
	rawRequests := make([]*rawRequest, requests)
	sendConcurrently(requests, 8, func(n int) result {
		rawRequests[n] = c.startRawRequest(noisyUser.newRequest(echo), len(echo)/2)
		return rawRequests[n].waitForArrival()
	})
	for _, s := range rawRequests {
		select {
		case <-s.arrived:
			held = append(held, s)
		default:
			if got := s.waitForResult(); !strings.HasPrefix(got.outcome, "429") {
				t.Fatalf("a request that the server never saw got %s, expected 429", got.outcome)
			}
		}
	}
	t.Logf("%d of %d requests reached the server", len(held), requests)
	if len(held) < 200 || len(held) > maxIncomplete {
		t.Fatalf("expected from 200 to %d", maxIncomplete)
	}
	return held
}

// expectTimeouts requires 408 on each request, that none stays open on the server, and that their sender is served
// again.
func expectTimeouts(t *testing.T, d *deployment, rawRequests []*rawRequest) {
	for n, s := range rawRequests {
		if got := s.waitForResult(); !strings.HasPrefix(got.outcome, "408") {
			t.Fatalf("request %d got %s, expected 408", n, got.outcome)
		}
	}
	harness.WaitUntil(t, "the server's requests to end", func() bool { return d.server.open.Load() == 0 })
	d.newClient(t).expect(noisyUser.newRequest(echo), 1, served)
}

func TestPermit_HeldAfterDisconnect(t *testing.T) {
	const permits = 2
	const running = "running: {match: {tool: wait}, per: caller, limit: 2, window: 1h, algorithm: in_flight}"
	runInVariants(t, mainVariants, func(t *testing.T, v variant) {
		d := v.deploy(t, policy{buckets: running}.String())
		c, wait := d.newClient(t), noisyUser.newRequest(formatToolCall(1, "wait"))
		for n := range int64(permits) {
			s := c.startRawRequest(wait, len(wait.body))
			harness.WaitUntil(t, "the call to run", func() bool { return d.server.longCalls.Load() > n })
			s.Close()
		}
		harness.WaitUntil(t, "Envoy to see the client disconnect", func() bool { return d.countOpenRequests(t) == 0 })
		// From here, a wrongly admitted call ends at once, and shows in the outcome counts.
		d.server.finishLongCalls()
		const more = 28
		if got := sendConcurrently(more, more, func(int) result { return c.send(wait) }); got.countMatching("rate_limited") != more {
			t.Errorf("further calls got %v, expected all rejected", got)
		}
	})
}
