package e2e

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// withEndlessResponse makes the server stream its response until the client disconnects.
func withEndlessResponse(r harness.Request) harness.Request {
	return r.WithHeader("Response-Mode", "events").WithHeader("Ignore-Commands", "yes")
}

// withStalledBody makes the body stop after this text, until the test ends.
func withStalledBody(t *testing.T, r harness.Request, text string) harness.Request {
	source, sink := io.Pipe()
	go io.WriteString(sink, text) //nolint:errcheck // fails only when the request was aborted
	t.Cleanup(func() { sink.Close() })
	r.BodyReader = source
	return r
}

// acquirePermit starts a call that runs until its connection closes, or returns nil if it is rejected.
func (s *site) acquirePermit(t *testing.T, r harness.Request) *conn {
	t.Helper()
	c, wait := s.tryPermit(t, r)
	if c == nil {
		expectEqual(t, "its Retry-After", wait, time.Second)
	}
	return c
}

// tryPermit is acquirePermit for a bucket that may know the wait, which it returns if the call is rejected.
func (s *site) tryPermit(t *testing.T, r harness.Request) (_ *conn, wait time.Duration) {
	t.Helper()
	c := dial(t, s.addr, http1)
	response := harness.Require(c.open(withEndlessResponse(r)))(t) //nolint:bodyclose // it ends with the connection
	if response.Header.Get("Content-Type") == "text/event-stream" {
		return c, 0
	}
	rejection := harness.ReadResponse(response, nil)
	expectEqual(t, "a call with no permit", rejection.Outcome(), rejected)
	c.Close()
	return nil, harness.Require(time.ParseDuration(rejection.Header.Get("Retry-After") + "s"))(t)
}

// A callEnding makes a call and ends it in one particular way. It calls running while the call must hold a permit.
type callEnding func(t *testing.T, s *site, c *conn, r harness.Request, running func())

func endByServer(last streamCommand) callEnding {
	return func(t *testing.T, s *site, c *conn, r harness.Request, running func()) {
		response := harness.Require(c.open(r.WithHeader("Response-Mode", "events")))(t) //nolint:bodyclose // ReadResponse closes it
		running()
		s.server.commands <- last
		expectEqual(t, "the response was truncated", harness.ReadResponse(response, nil).Err != nil, last == resetStream)
	}
}

func disconnectAfter(part string) callEnding {
	return func(t *testing.T, s *site, c *conn, r harness.Request, running func()) {
		headersBefore := s.server.headersReceived.Load()
		c.sendAsync(withStalledBody(t, r, part))
		harness.WaitUntil(t, "the call to reach the server", func() bool { return s.server.headersReceived.Load() > headersBefore })
		if part == r.Body && !strings.HasPrefix(r.Path, "/mcp") {
			running()
		}
		c.Close()
	}
}

var callEndings = map[string]callEnding{
	"immediate response": func(t *testing.T, _ *site, c *conn, r harness.Request, _ func()) { c.expect(t, r, admitted) },
	"stream ends":        endByServer(endStream),
	"server resets":      endByServer(resetStream),
	"a later filter rejects the headers": func(t *testing.T, _ *site, c *conn, r harness.Request, _ func()) {
		c.expect(t, r.WithToken("forged"), "HTTP 401")
	},
	"a later filter rejects the body": func(t *testing.T, _ *site, c *conn, r harness.Request, _ func()) {
		r.Body = harness.NewToolCall("forbidden", "").Body
		r.Path += "/mcp"
		c.expect(t, r, "forbidden")
	},
	"client disconnects after the headers":     disconnectAfter(""),
	"client disconnects within the body":       disconnectAfter(echo.Body[:40]),
	"client disconnects before the body's end": disconnectAfter(echo.Body),
}

// disconnects are the endings after which the server may still be running the call.
var disconnects = map[string]callEnding{
	"client disconnects before the response": func(_ *testing.T, _ *site, c *conn, r harness.Request, running func()) {
		c.sendAsync(r.WithHeader("Response-Mode", "never"))
		running()
		c.Close()
	},
	"client disconnects within the response": func(t *testing.T, _ *site, c *conn, r harness.Request, running func()) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel() // on HTTP/2 this resets the stream and keeps the connection
		harness.Require(c.roundTrip(buildRequest(withEndlessResponse(r), c.addr, c.framing).WithContext(ctx)))(t)
		running()
		if !c.framing.http2 {
			c.Close()
		}
	},
}

func TestPermit_HeldAfterDisconnect(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		const window = 8 * time.Second
		s := p.addSite(t, "buckets: {running: {per: caller, limit: 1, window: 8s, algorithm: in_flight}}"+holdHeaders)
		startTime := time.Now()
		var callers []harness.Request
		for name, disconnect := range disconnects {
			for _, w := range []framing{{name: "http1", streamed: true}, http2} {
				r, headersBefore := echo.WithAPIKey(fmt.Sprint(len(callers))), s.server.headersReceived.Load()
				sentAt := time.Now()
				disconnect(t, s, dial(t, s.addr, w), r, func() {
					harness.WaitUntil(t, "the call to reach the server", func() bool { return s.server.headersReceived.Load() > headersBefore })
				})
				s.waitForStreams(t, 0)
				harness.WaitUntil(t, "the wait until the permit expires", func() bool {
					c, wait := s.tryPermit(t, r)
					expectEqual(t, name+": a permit is free at once", c != nil, false)
					return wait <= window && time.Since(sentAt)+wait >= window
				})
				callers = append(callers, r)
			}
		}
		for _, r := range callers {
			harness.WaitUntil(t, "the permit to expire", func() bool {
				c, _ := s.tryPermit(t, r)
				return c != nil
			})
		}
		expectEqual(t, "the permits lasted their window", time.Since(startTime) >= window, true)
	})
}

func TestPermit_ReleasedExactlyOnce(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := newSite()
		s = p.serveSite(t, s, harness.Listener{Filters: []string{
			s.newLimiter(`
preset: none
endpoints: {mcp: {paths: /mcp/**}, api: {paths: /api/**, protocol: http}}
buckets: {running: {limit: 2, algorithm: in_flight}}`).Filter(),
			extAuthz,
			harness.Limiter{Policy: "{name: later, buckets: {blocked: {match: {tool: forbidden}, limit: 0, code: forbidden}}}"}.Filter(),
		}})
		countAcquired := func(t *testing.T) int {
			return s.getMetric(t, "mcplimit_bucket_calls_total", "bucket=running", "outcome=admitted")
		}
		probe := echo
		probe.Path = "/api/probe"
		// One permit is held throughout, so that a double release would show as an extra free permit.
		s.acquirePermit(t, probe)

		for name, end := range callEndings {
			for _, path := range []string{"/mcp/call", "/api/call"} {
				for _, w := range []framing{{name: "http1", streamed: true}, http2} {
					t.Run(name+path+"/"+w.name, func(t *testing.T) {
						r, before := echo, countAcquired(t)
						r.Path = path
						end(t, s, dial(t, s.addr, w), r, func() {
							harness.WaitUntil(t, "the call to acquire its permit", func() bool { return countAcquired(t) > before })
							expectEqual(t, "a permit is free while the call runs", s.acquirePermit(t, probe) != nil, false)
						})
						s.waitForStreams(t, 1)

						second := s.acquirePermit(t, probe)
						if second == nil {
							t.Fatal("the permit was not released")
						}
						expectEqual(t, "a third permit is free", s.acquirePermit(t, probe) != nil, false)
						second.Close()
						s.waitForStreams(t, 1)
					})
				}
			}
		}
	})
}

func TestPermit_ConcurrentCalls(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.addSite(t, "base: 1000000\nbuckets: {running: {match: {class: submission}, per: caller, limit: 3, algorithm: in_flight}}"+holdHeaders)
		sendConcurrently(t, echo, 400, s.addr).expectOnly(t, admitted, rejected)
		s.waitForStreams(t, 0)
		for permit := range 4 {
			expectEqual(t, "a permit is free after the concurrent calls", s.acquirePermit(t, echo) != nil, permit < 3)
		}
	})
}
