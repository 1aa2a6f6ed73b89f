package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// smallBuffer is the buffer limit of Envoy Gateway and of Istio's edge profile.
const smallBuffer = 32 << 10

// newHoldingListener returns listener with the module as its only filter, and with hold_headers set.
func (s *site) newHoldingListener(listener harness.Listener, policy string) harness.Listener {
	limiter := s.newLimiter(policy + "\nhold_headers: true")
	limiter.StopIteration = true
	listener.Filters = []string{limiter.Filter()}
	return listener
}

// expectUnchanged sends a request that must reach the server as it was sent.
func (c *conn) expectUnchanged(t *testing.T, r harness.Request) harness.Response {
	t.Helper()
	got := c.expect(t, r, admitted)
	expectEqual(t, "digest of what the server got", got.Body, formatDigestResult(r.Body))
	return got
}

// A rejected chunk is dropped, and so are all later chunks. That must neither fill the buffer, which would give a 413,
// nor close the connection: each client here has only one.
func TestBody_SmallBuffer(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		listener := harness.Listener{BufferLimit: smallBuffer, ConnectionManagerFields: enableTrailers}
		held := newSite()
		held = p.serveSite(t, held, held.newHoldingListener(listener, newDailyPolicy(3)))
		toHTTP1 := p.addSiteWith(t, listener, newDailyPolicy(3))
		listener.Cluster = "server-http2"
		toHTTP2 := p.addSiteWith(t, listener, newDailyPolicy(3))

		for name, s := range map[string]*site{"to-http1": toHTTP1, "to-http2": toHTTP2, "hold_headers": held} {
			for _, w := range framings {
				t.Run(name+"/"+w.name, func(t *testing.T) {
					before := s.server.countRunnableCalls(t)
					small, large := echo.WithAPIKey(w.name), harness.NewToolCall("echo", largeText).WithAPIKey(w.name)
					c := dial(t, s.addr, w)
					c.expectUnchanged(t, small)
					got := c.expectUnchanged(t, large)
					if w.trailers && s == toHTTP2 {
						expectEqual(t, "trailer", got.Header.Get("Got-Trailer"), "42")
					}
					c.expectUnchanged(t, padBody(small))
					c.expect(t, large, rejected)
					c.expect(t, padBody(small), rejected)
					c.expect(t, small, rejected)
					c.expectUnchanged(t, listTools)
					expectEqual(t, "calls that the server could have run", s.server.countRunnableCalls(t)-before, 4)
				})
			}
		}
	})
}

func TestBody_InvalidIsNotForwarded(t *testing.T) {
	var compressed bytes.Buffer
	gzipWriter := gzip.NewWriter(&compressed)
	harness.Require(io.WriteString(gzipWriter, echo.Body))(t)
	gzipWriter.Close()
	large := harness.NewToolCall("echo", largeText[:170_000]).Body
	open := func(body string) string { return strings.TrimSuffix(body, "}") }

	cases := []struct {
		name    string
		request harness.Request
		status  int
		cause   string
	}{
		{"not JSON", harness.Request{Body: "method=tools/call"}, 400, "malformed"},
		{"truncated", harness.Request{Body: open(echo.Body)}, 400, "malformed"},
		{"large and truncated", harness.Request{Body: open(large)}, 400, "malformed"},
		{"a comment", harness.Request{Body: open(echo.Body) + "/* */}"}, 400, "malformed"},
		{"a second message", harness.Request{Body: echo.Body + echo.Body}, 400, "malformed"},
		{"two methods", harness.Request{Body: open(echo.Body) + `,"method":"ping"}`}, 400, "ambiguous"},
		{"large with two methods", harness.Request{Body: open(large) + `,"Method":"ping"}`}, 400, "ambiguous"},
		{"gzip", harness.Request{Body: compressed.String()}.WithHeader("Content-Encoding", "gzip"), 415, "encoding"},
		{"UTF-7", echo.WithHeader("Content-Type", "application/json; charset=utf-7"), 415, "charset"},
		{"a body on DELETE", harness.Request{Method: http.MethodDelete, Body: echo.Body}, 400, "unexpected_body"},
		{"over max_body", harness.NewToolCall("echo", largeText[:340_000]), 413, "body_too_large"},
		{"a batch of 101", harness.Request{Body: "[" + strings.Repeat(echo.Body+",", 100) + echo.Body + "]"}, 413, "batch_too_large"},
	}
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.addSiteWith(t, harness.Listener{BufferLimit: smallBuffer, ConnectionManagerFields: enableTrailers}, newDailyPolicy(1)+"\nmax_body: 256KiB")
		for _, tc := range cases {
			for _, w := range framings {
				t.Run(tc.name+"/"+w.name, func(t *testing.T) {
					before := s.server.countRunnableCalls(t)
					expectEqual(t, "status", dial(t, s.addr, w).expect(t, tc.request, tc.cause).Status, tc.status)
					expectEqual(t, "calls that the server could have run", s.server.countRunnableCalls(t)-before, 0)
				})
			}
		}
		s.expect(t, echo, admitted) // none of them spent the limit of 1
		expectEqual(t, "calls that the server could have run", s.server.countRunnableCalls(t), 1)
	})
}

func TestHoldHeaders_RejectedAreNotForwarded(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := newSite()
		s = p.serveSite(t, s, s.newHoldingListener(harness.Listener{ConnectionManagerFields: enableTrailers}, newDailyPolicy(0)))
		for _, w := range framings {
			c := dial(t, s.addr, w)
			c.expect(t, echo, rejected, rejected)
			c.expect(t, listTools, admitted)
			c.expect(t, harness.Request{Body: "{]"}, "malformed") // last, since Envoy closes an HTTP/1 connection after a 400
		}
		s.expect(t, harness.Request{Method: http.MethodGet}, admitted)
		expectEqual(t, "requests that reached the server", int(s.server.headersReceived.Load()), len(framings)+1)
	})
}

// A slowReader returns one byte at a time, slowly enough that each is sent as a separate chunk.
type slowReader struct{ io.Reader }

func (d slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return d.Reader.Read(p[:1])
}

func TestBody_OneByteChunks(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.addSiteWith(t, harness.Listener{ConnectionManagerFields: enableTrailers}, newDailyPolicy(1))
		for _, w := range framings {
			c := dial(t, s.addr, w)
			r := harness.NewToolCall(`\u0065cho`, `é \"}} \\`).WithAPIKey(w.name)
			r.Body = "\uFEFF " + r.Body + "\n"
			r.BodyReader = slowReader{strings.NewReader(r.Body)}
			c.expectUnchanged(t, r)
			r.BodyReader = slowReader{strings.NewReader(r.Body[3:])} // the server's decoder would fail on a BOM
			c.expect(t, r, rejected)
		}
		expectEqual(t, "calls that the server could have run", s.server.countRunnableCalls(t), len(framings))
	})
}

func TestExpectContinue(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		forwarding := harness.Listener{ConnectionManagerFields: "proxy_100_continue: true"} // as under Istio
		held := newSite()
		sites := map[string]*site{
			"sent by Envoy": p.addSite(t, newDailyPolicy(1)),
			"forwarded":     p.addSiteWith(t, forwarding, newDailyPolicy(1)),
			"hold_headers":  p.serveSite(t, held, held.newHoldingListener(forwarding, newDailyPolicy(1))),
		}
		// This client times out before it would send the body without a 100 Continue.
		client := harness.NewClient(harness.ClientOptions{ExpectContinueTimeout: 2 * harness.Timeout})
		defer client.CloseIdleConnections()
		for name, s := range sites {
			for _, expected := range []string{admitted, rejected} {
				got := client.Send("http://"+s.addr, echo.WithHeader("Expect", "100-continue"))
				expectEqual(t, name, got.Outcome(), expected)
			}
			expectEqual(t, name+": calls that the server could have run", s.server.countRunnableCalls(t), 1)
		}
	})
}

// The server sends each event only when the client has the one before, so any delay is a deadlock.
func TestEventStream_NotBuffered(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.addSite(t, newDailyPolicy(10))
		for _, w := range []framing{http1, http2} {
			for _, r := range []harness.Request{echo, {Method: http.MethodGet}} {
				response := harness.Require(dial(t, s.addr, w).open(r.WithHeader("Response-Mode", "events")))(t) //nolint:bodyclose // closed below
				for n := range 5 {
					got := make([]byte, len(formatEvent(n)))
					harness.Require(io.ReadFull(response.Body, got))(t)
					expectEqual(t, "event", string(got), formatEvent(n))
					if n < 4 {
						s.server.commands <- sendEvent
					}
				}
				s.server.commands <- endStream
				expectEqual(t, "after the last event", string(harness.Require(io.ReadAll(response.Body))(t)), "")
				response.Body.Close()
			}
		}
	})
}

func TestWebSockets(t *testing.T) {
	runOnSharedProxies(t, func(t *testing.T, p *proxy) {
		s := p.addSiteWith(t, harness.Listener{ConnectionManagerFields: "upgrade_configs: [{upgrade_type: websocket}]"}, newDailyPolicy(0))
		upgrade := harness.Request{Method: http.MethodGet}.WithHeader("Connection", "Upgrade").WithHeader("Upgrade", "websocket")

		expectEqual(t, "status on an MCP path", s.expect(t, upgrade, "websocket").Status, 400)
		expectEqual(t, "requests that reached the server", s.server.headersReceived.Load(), 0)

		upgrade.Path = "/chat"
		transport := harness.NewClient(harness.ClientOptions{}).Transport
		response := harness.Require(transport.RoundTrip(upgrade.Build("http://" + s.addr)))(t) //nolint:bodyclose // closed below
		defer response.Body.Close()
		socket, ok := response.Body.(io.ReadWriter)
		if !ok {
			t.Fatalf("on another path: %s", response.Status)
		}
		defer time.AfterFunc(harness.Timeout, func() { response.Body.Close() }).Stop()
		for _, frame := range []string{echo.Body + "\n", "\x81\x00 not JSON\n"} {
			harness.Require(io.WriteString(socket, frame))(t)
			expectEqual(t, "frame", harness.Require(bufio.NewReader(socket).ReadString('\n'))(t), frame)
		}
	})
}
