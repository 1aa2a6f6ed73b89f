package e2e

import (
	"fmt"
	"net/http/httptrace"
	"sync"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// suspendProcess suspends p until resume is called or the test ends.
func suspendProcess(t *testing.T, p *harness.Process) (resume func()) {
	resume = func() {
		if err := p.Resume(); err != nil {
			t.Error(err)
		}
	}
	t.Cleanup(resume)
	harness.RequireNoError(t, p.Suspend())
	return resume
}

// The calls are written to one connection of a suspended Envoy, so that a worker reads them in one event loop
// iteration.
func (f *fleet) testCoalescedCallouts(t *testing.T) {
	const limit, calls = 5, 60
	sites := f.addSite(t, limit, "")[:2]
	for _, s := range sites {
		c := dial(t, s.addr, http2)
		c.expect(t, echo, admitted)
		for _, callers := range []int{1, 6, calls} {
			for _, r := range []harness.Request{echo, echo.WithPath(httpPath)} {
				runnableBefore, calloutsBefore := s.server.countRunnableCalls(t), sites.countCallouts(t)
				resume := suspendProcess(t, s.proxy.Process)
				var written sync.WaitGroup
				written.Add(calls)
				ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { written.Done() }})
				outcomes := make(chan string, calls)
				for n := range calls {
					built := buildRequest(r.WithAPIKey(fmt.Sprint(s.addr, r.Path, callers, "-", n%callers)), s.addr, http2).WithContext(ctx)
					go func() { outcomes <- harness.ReadResponse(c.roundTrip(built)).Outcome() }() //nolint:bodyclose // ReadResponse closes it
				}
				written.Wait()
				resume()
				got := outcomeCounts{}
				for range calls {
					got[<-outcomes]++
				}
				got.expectOnly(t, admitted, rejected)
				expectEqual(t, "admitted", got[admitted], min(calls, callers*limit))
				expectEqual(t, "calls that the server ran", s.server.countRunnableCalls(t)-runnableBefore, got[admitted])
				expectInRange(t, fmt.Sprintf("callouts for %d calls of %d callers", calls, callers), sites.countCallouts(t)-calloutsBefore, 1, calls/5)
			}
		}
	}
}

func (f *fleet) testLargePendingCalls(t *testing.T) {
	sites := f.addSite(t, 2, "")[:2]
	large := harness.NewToolCall("echo", largeText)
	for _, s := range sites {
		for n, r := range []harness.Request{large, padBody(echo), large.WithPath(httpPath)} {
			runnableBefore := s.server.countRunnableCalls(t)
			resume := suspendProcess(t, f.rls.Process)
			var waiting []<-chan harness.Response
			for _, w := range framings {
				calloutsBefore := sites.countCallouts(t)
				waiting = append(waiting, dial(t, s.addr, w).sendAsync(r.WithAPIKey(fmt.Sprint(s.addr, n, w.name))))
				harness.WaitUntil(t, "the call to wait", func() bool { return sites.countCallouts(t) > calloutsBefore })
			}
			time.Sleep(100 * time.Millisecond) // time for a wrongly forwarded body to arrive
			expectEqual(t, "calls that the server could run before their verdict", int(s.server.runnableCalls.Load())-runnableBefore, 0)
			resume()
			for i, pending := range waiting {
				got := <-pending
				expectEqual(t, framings[i].name, got.Outcome()+" "+got.Body, admitted+" "+formatDigestResult(r.Body))
			}
		}
	}

	// The other proxy has exhausted the budget, which this one learns only from its callout.
	for _, w := range framings {
		for i, s := range sites {
			for n, r := range []harness.Request{large, padBody(echo)} {
				key := fmt.Sprint("rejected ", w.name, i, n)
				sites[1-i].expect(t, echo.WithAPIKey(key), admitted, admitted)
				runnableBefore := s.server.countRunnableCalls(t)
				c := dial(t, s.addr, w)
				c.expect(t, r.WithAPIKey(key), rejected)
				expectEqual(t, "calls that the server could have run", s.server.countRunnableCalls(t)-runnableBefore, 0)
				// The local reply follows the callout at once, which closes an HTTP/1 connection if the request is
				// incomplete.
				if w.http2 || !w.streamed && r.Body == large.Body {
					c.expect(t, echo.WithAPIKey("after "+key), admitted)
				}
			}
		}
	}
}

func (f *fleet) testDisconnectWhilePending(t *testing.T) {
	const permits = 8
	sites := f.addSite(t, 100, fmt.Sprintf("  running: {per: caller, limit: %d, algorithm: in_flight}", permits))[:2]
	for _, s := range sites {
		for _, r := range []harness.Request{echo, echo.WithPath(httpPath)} {
			r = r.WithAPIKey(s.addr + r.Path)
			runnableBefore := s.server.countRunnableCalls(t)
			resume := suspendProcess(t, f.rls.Process)
			// The clients that disconnect call first on every worker, so they own any callout that the others share.
			var disconnecting []*conn
			var connected []<-chan harness.Response
			for i := range 2 * permits {
				c := dial(t, s.addr, []framing{http1, http2}[i%2])
				if pending := c.sendAsync(r); i < permits {
					disconnecting = append(disconnecting, c)
				} else {
					connected = append(connected, pending)
				}
				s.waitForStreams(t, i+1)
			}
			for _, c := range disconnecting {
				c.Close()
			}
			s.waitForStreams(t, permits)
			resume()
			for _, pending := range connected {
				expectEqual(t, "a call whose client stayed connected", (<-pending).Outcome(), admitted)
			}
			expectEqual(t, "calls that the server could have run", s.server.countRunnableCalls(t)-runnableBefore, permits)
			s.waitForStreams(t, 0)
			var running []*conn
			for permit := range permits + 1 {
				c := s.acquirePermit(t, r)
				expectEqual(t, "a permit is free", c != nil, permit < permits)
				if c != nil {
					running = append(running, c)
				}
			}
			for _, c := range running {
				c.Close()
			}
			s.waitForStreams(t, 0)
		}
	}
}
