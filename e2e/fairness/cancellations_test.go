package fairness

import (
	"fmt"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// holdVariants has each way to handle a request's headers: forwarded at once, held by the module, and held later.
var holdVariants = []variant{{istio, "local"}, {standalone, "local"}, {istioWithBuffer, "local"}}

// cancelledCalls disconnects from each call as soon as it runs. No bucket rejects any of them.
func cancelledCalls(sender caller, concurrency int) scenario {
	body := formatToolCall(1, "wait")
	return scenario{
		name:   fmt.Sprintf("%s cancels calls within its limit, %d at a time", sender.name, concurrency),
		policy: policy{settings: highLimits},
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(loopCalls, concurrency, "too_many_resets", func(int) result {
				s := n.startRawRequest(sender.newRequest(body), len(body))
				defer s.Close()
				return s.waitForArrival()
			})
		},
	}
}

func TestCancellations_OrdinaryClientServed(t *testing.T) {
	// Each worker gets more disconnects of each kind than would block a caller if all of them counted.
	const callCount = 60 * workers
	runInVariants(t, holdVariants, func(t *testing.T, v variant) {
		d := v.deploy(t, policy{settings: highLimits}.String())
		c := d.newClient(t)
		wait, free := noisyKey.newRequest(formatToolCall(1, "wait")), noisyKey.newRequest(formatToolCall(1, "free"))
		startCall := func() *rawRequest {
			s := c.startRawRequest(wait, len(wait.body))
			if got := s.waitForArrival(); got.outcome != reachedServer {
				t.Fatalf("got %s, expected the call to reach the server", got.outcome)
			}
			return s
		}

		var running []*rawRequest
		for range callCount {
			running = append(running, startCall())
		}
		time.Sleep(3 * time.Second) // the client's timeout
		for _, s := range running {
			s.Close()
		}
		harness.WaitUntil(t, "Envoy to see the client disconnect", func() bool { return d.countOpenRequests(t) == 0 })

		// The penalty belongs to a worker, so each call has its own connection, which may go to any worker.
		for range callCount {
			startCall().Close()
			for range 4 {
				s := c.startRawRequest(free, len(free.body))
				if got := s.waitForResult(); got.outcome != served {
					t.Fatalf("got %s, expected %s", got.outcome, served)
				}
				s.Close()
			}
		}
	})
}
