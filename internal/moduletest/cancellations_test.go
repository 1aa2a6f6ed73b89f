package moduletest

import (
	"fmt"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// holdHeadersLater is the Istio configuration, in which a buffer filter holds the headers of small requests. The
// emulator has no such filter, so only a complete request counts as forwarded.
func holdHeadersLater(c *emulator.Config) {
	c.Chain[1] = prependSetting(`"hold_headers":"later"`, c.Chain[1])
}

func forEachHoldMode(t *testing.T, test func(t *testing.T, hold option)) {
	for name, hold := range map[string]option{"not held": useOneStage, "held": holdHeaders, "held later": holdHeadersLater} {
		t.Run(name, func(t *testing.T) { test(t, hold) })
	}
}

func (r request) withContentLength() request {
	return r.withHeader("content-length", fmt.Sprint(len(r.body)))
}

// abandonCalls sends r callCount times, and disconnects from each after runTime. It returns how many were forwarded.
func (g *gateway) abandonCalls(callCount int, r request, runTime time.Duration) (forwardedCount int) {
	for range callCount {
		x := g.sendRequest(r)
		if x.Upstream.Ended {
			forwardedCount++
		}
		g.advanceClock(runTime)
		x.Close()
	}
	return forwardedCount
}

func TestResetGuard_BlocksAbandonedCallsWithinLimit(t *testing.T) {
	call := newToolCall("a").withContentLength()
	forEachHoldMode(t, func(t *testing.T, hold option) {
		for name, row := range map[string]struct {
			policy string
			request
		}{
			"a key":           {"base: 1000", call.withKey("k")},
			"a user":          {"base: 1000", call.withUser("bob")},
			"no charge":       {"preset: none\nendpoints: {mcp: {paths: /mcp, protocol: mcp}}", call},
			"an event stream": {"base: 1000", newRequest("GET", "/mcp").withKey("k")},
		} {
			g := startGateway(t, row.policy, withWorkers(1), hold)
			if count := g.abandonCalls(600, row.request, time.Millisecond); count < 50 || count > 52 {
				t.Errorf("%s: %d calls were forwarded, expected 50 to 52", name, count)
			}
			g.requireAdmitted(1, call.withKey("other").withAddress("198.51.100.9"))
		}
	})
}

func TestResetGuard_BlockedCallSpendsNothing(t *testing.T) {
	forEachHoldMode(t, func(t *testing.T, hold option) {
		g := startGateway(t, buildPolicy("b: {per: caller, limit: 200, window: 1d}"), withWorkers(1), hold)
		r := newToolCall("a").withID("7").withUser("bob").withContentLength()
		forwardedCount := g.abandonCalls(600, r, 0)
		g.roundTrip(r).requireFields(fields{"status": 429, "retry-after": 1, "log.cause": "too_many_resets"})
		g.advanceClock(time.Second)
		g.requireRemaining(200-forwardedCount, r, "b")
	})
}

func TestResetGuard_OrdinaryCancellationsNotBlocked(t *testing.T) {
	r := newToolCall("a").withKey("k").withContentLength()
	forEachHoldMode(t, func(t *testing.T, hold option) {
		for _, policy := range []string{"base: 10000", "preset: none\nendpoints: {mcp: {paths: /mcp, protocol: mcp}}"} {
			g := startGateway(t, policy, withWorkers(1), hold)
			for range 3 {
				var running []*exchange
				for range 150 {
					running = append(running, g.sendRequest(r).requireFields(fields{"reached_upstream": true}))
				}
				g.advanceClock(3 * time.Second) // the client's timeout
				for _, x := range running {
					x.Close()
				}
			}
			for range 300 {
				g.abandonCalls(1, r, 0)
				g.requireAdmitted(3, r)
			}
		}
	})
}

// A reset's age counts from when the upstream gets the headers, which a client can delay.
func TestResetGuard_DelayedForwardingStillEarly(t *testing.T) {
	r := newToolCall("a").withKey("k").withContentLength()
	g := startGateway(t, "base: 10000", withWorkers(1), holdHeadersLater)
	for range 3 {
		var open []*exchange
		for range 40 {
			x := g.sendHeaders(r)
			x.Data(r.body, false)
			open = append(open, x)
		}
		g.advanceClock(3 * time.Second)
		for _, x := range open {
			x.Data("", true)
			x.Close()
		}
	}
	if count := g.abandonCalls(10, r, 0); count > 1 {
		t.Errorf("%d more calls were forwarded, expected at most 1", count)
	}
}
