package fairness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// sendSplit sends r in three parts, with a pause before each of the last two.
func (c client) sendSplit(r request) result {
	third := len(r.body)/3 + 1
	s := c.startRawRequest(r, third)
	defer s.Close()
	for range 2 {
		time.Sleep(20 * time.Millisecond)
		s.sendMore(third)
	}
	return s.waitForResult()
}

func TestRejectionLoop_OtherToolGetsOwnDecision(t *testing.T) {
	runInVariants(t, holdVariants, func(t *testing.T, v variant) {
		c := v.deploy(t, policy{settings: highLimits}.String()).newClient(t)
		c.expect(noisyKey.newRequest(echo), dailyLimit, served)
		other := noisyKey.newRequest(formatToolCall(1, "free"))
		const parallelCount = 75 * workers
		got := sendConcurrently(6*parallelCount, parallelCount, func(n int) result {
			if n%10 > 0 {
				return result{outcome: "loop: " + c.sendSplit(noisyKey.newRequest(echo)).outcome}
			}
			return result{outcome: "other: " + c.sendSplit(other).outcome}
		})
		t.Log(got)
		for outcome := range got {
			isOwnDecision := outcome == "other: "+served || strings.HasPrefix(outcome, "loop: ") && result{outcome: outcome}.isOverDailyLimit()
			// Only a request whose headers cannot be held may be blocked.
			isBlocked := v.setup.name == istio.name && strings.HasSuffix(outcome, "429 too_many_resets")
			if !isOwnDecision && !isBlocked {
				t.Errorf("%d requests got %q", got[outcome], outcome)
			}
		}
	})
}

func TestRejectionLoop_SmallSplitBodyHeldAfterReset(t *testing.T) {
	t.Parallel()
	c := variant{standalone, "local"}.deploy(t, policy{}.String()).newClient(t)
	// These connections are open together, so that every worker gets a reset.
	var abandoned []*rawRequest
	for range 8 * workers {
		abandoned = append(abandoned, c.startRawRequest(noisyKey.newRequest(formatLargeEcho(20_000)), 100))
		abandoned[len(abandoned)-1].waitForArrival()
	}
	for _, s := range abandoned {
		s.Close()
	}
	harness.WaitUntil(t, "Envoy to see the client disconnect", func() bool { return c.countOpenRequests(t) == 0 })

	r := noisyKey.newRequest(formatLargeEcho(15_000))
	for range dailyLimit {
		if got := c.sendSplit(r); got.outcome != served {
			t.Fatalf("got %s, expected %s", got.outcome, served)
		}
	}
	s := c.startRawRequest(r, 100)
	go s.sendSlowly(5000)
	if got := s.waitForArrival(); !got.isOverDailyLimit() {
		t.Errorf("got %s, expected a rejection that the server never sees", got.outcome)
	}
}

// keysLoopOnRejections has three keys at the shared address loop on rejections. Half of the new callers are there too.
var keysLoopOnRejections = scenario{
	name: "three keys loop on rejections",
	sendNoise: func(n *noisyNeighbor) {
		n.sendAll(2*loopCalls, 3*highConcurrency, "rate_limited", func(i int) result {
			return n.send(newKeyCaller(fmt.Sprint("neighbor-", i%3), sharedAddress).newRequest(echo))
		})
	},
}
