package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// A framing is an HTTP version and a way to delimit a request's body.
type framing struct {
	name                      string
	http2, streamed, trailers bool
}

var (
	http1    = framing{name: "http1"}
	http2    = framing{name: "http2", http2: true}
	framings = []framing{
		http1,
		{name: "http1-chunked", streamed: true},
		{name: "http1-trailers", streamed: true, trailers: true},
		http2,
		{name: "http2-trailers", http2: true, streamed: true, trailers: true},
	}
)

// enableTrailers is the setting without which Envoy drops the trailers of HTTP/1.
const enableTrailers = "http_protocol_options: {enable_trailers: true}"

var (
	echo      = harness.NewToolCall("echo", "hi")
	listTools = harness.Request{Body: `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`}
	largeText = strings.Repeat(`some \"text\" {[ `, 3_000_000/17)
)

// padBody appends 3 MB of white space to the message, so that most of the body arrives after the decision.
func padBody(r harness.Request) harness.Request {
	r.Body += strings.Repeat(" ", len(largeText))
	return r
}

// buildRequest returns r as a request to addr, framed as w says.
func buildRequest(r harness.Request, addr string, w framing) *http.Request {
	built := r.Build("http://" + addr)
	if w.streamed && r.Body != "" {
		built.ContentLength = -1
	}
	if w.trailers {
		built.Trailer = http.Header{"Checksum": {"42"}}
	}
	return built
}

// A conn is exactly one connection: it never redials, so a second response proves that the connection stayed open.
// harness.Client cannot guarantee that.
type conn struct {
	addr      string
	framing   framing
	roundTrip func(*http.Request) (*http.Response, error)
	io.Closer
}

func dial(t *testing.T, addr string, w framing) *conn {
	t.Helper()
	socket := harness.Require(net.Dial("tcp", addr))(t)
	t.Cleanup(func() { socket.Close() })
	harness.RequireNoError(t, socket.SetDeadline(time.Now().Add(3*harness.Timeout)))
	c := &conn{addr: addr, framing: w, Closer: socket}
	if w.http2 {
		transport := &http.Transport{
			Protocols:   new(http.Protocols),
			DialContext: func(context.Context, string, string) (net.Conn, error) { return socket, nil },
		}
		transport.Protocols.SetUnencryptedHTTP2(true)
		c.roundTrip = harness.Require(transport.NewClientConn(context.Background(), "http", addr))(t).RoundTrip
		return c
	}
	// Go's own HTTP/1 client drops a connection when its writer goroutine reports completion late, as on a busy
	// machine.
	reader := bufio.NewReader(socket)
	c.roundTrip = func(r *http.Request) (*http.Response, error) {
		go r.Write(socket) //nolint:errcheck // the response may come, and the connection close, before the body is written
		return http.ReadResponse(reader, r)
	}
	return c
}

// open sends a request and returns as soon as the response headers have arrived.
func (c *conn) open(r harness.Request) (*http.Response, error) {
	return c.roundTrip(buildRequest(r, c.addr, c.framing))
}

func (c *conn) send(r harness.Request) harness.Response {
	return harness.ReadResponse(c.open(r)) //nolint:bodyclose // ReadResponse closes it
}

// sendAsync is send in the background.
func (c *conn) sendAsync(r harness.Request) <-chan harness.Response {
	pending := make(chan harness.Response, 1)
	go func() { pending <- c.send(r) }()
	return pending
}

// expect sends a request once for each outcome, and returns the last response.
func (c *conn) expect(t *testing.T, r harness.Request, outcomes ...string) (last harness.Response) {
	t.Helper()
	for i, expected := range outcomes {
		if last = c.send(r); last.Outcome() != expected {
			t.Fatalf("call %d: got %s, expected %s\n%d %.500s", i+1, last.Outcome(), expected, last.Status, last.Body)
		}
	}
	return last
}

// expect does the same on a new HTTP/1.1 connection.
func (s *site) expect(t *testing.T, r harness.Request, outcomes ...string) harness.Response {
	t.Helper()
	return dial(t, s.addr, http1).expect(t, r, outcomes...)
}

const (
	admitted    = harness.Admitted
	rejected    = "rate_limited"
	unavailable = "rate_limit_unavailable"
)

// outcomeCounts counts responses by outcome.
type outcomeCounts map[string]int

// sendConcurrently sends n requests to each address at once, over eight connections to each, which gives every
// worker one of HTTP/1.1 and one of HTTP/2. An address that is listed twice gets twice the load.
func sendConcurrently(t *testing.T, r harness.Request, n int, addrs ...string) outcomeCounts {
	t.Helper()
	const connsPerAddr = 8
	var conns []*conn
	for _, addr := range addrs {
		for index := range connsPerAddr {
			conns = append(conns, dial(t, addr, []framing{http1, http2}[index/4]))
		}
	}
	var mu sync.Mutex
	var senders sync.WaitGroup
	total := outcomeCounts{}
	for i, c := range conns {
		senders.Go(func() {
			defer c.Close()
			for sent := i % connsPerAddr; sent < n; sent += connsPerAddr {
				outcome := c.send(r).Outcome()
				mu.Lock()
				total[outcome]++
				mu.Unlock()
			}
		})
	}
	senders.Wait()
	return total
}

func (got outcomeCounts) expect(t *testing.T, expected outcomeCounts) {
	t.Helper()
	if !maps.Equal(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

// A loadGenerator sends a steady stream of calls while a test injects a change or a fault.
type loadGenerator struct {
	mu     sync.Mutex
	counts outcomeCounts
	stop   func()
}

// startLoad calls each address from four clients until stop. They disable keep-alive, so that they reach a reloaded
// listener at once, and sleep between calls, so that they do not exhaust the tests' limits too early.
func startLoad(t *testing.T, r harness.Request, addrs ...string) *loadGenerator {
	ctx, cancel := context.WithTimeout(t.Context(), 3*harness.Timeout)
	client := harness.NewClient(harness.ClientOptions{DisableKeepAlives: true})
	var clients sync.WaitGroup
	l := &loadGenerator{counts: outcomeCounts{}, stop: func() { cancel(); clients.Wait() }}
	t.Cleanup(l.stop)
	for _, addr := range slices.Repeat(addrs, 4) {
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				outcome := client.Send("http://"+addr, r).Outcome()
				l.mu.Lock()
				l.counts[outcome]++
				l.mu.Unlock()
			}
		})
	}
	return l
}

func (l *loadGenerator) getCounts() outcomeCounts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.counts)
}

// waitForOutcomes waits for n more responses with outcome.
func (l *loadGenerator) waitForOutcomes(t *testing.T, n int, outcome string) {
	t.Helper()
	target := l.getCounts()[outcome] + n
	harness.WaitUntil(t, fmt.Sprintf("%d more calls to be %s", n, outcome), func() bool { return l.getCounts()[outcome] >= target })
}

// expectOnly fails the test if there is any other outcome.
func (got outcomeCounts) expectOnly(t *testing.T, outcomes ...string) {
	t.Helper()
	for outcome, n := range got {
		if !slices.Contains(outcomes, outcome) {
			t.Errorf("%d calls were %s", n, outcome)
		}
	}
}

// apiKeyTransport is a transport that sends its value as X-Api-Key.
type apiKeyTransport string

func (key apiKeyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("X-Api-Key", string(key))
	return http.DefaultTransport.RoundTrip(r)
}

// connectSDKClient starts a session of the official Go client.
func connectSDKClient(t *testing.T, addr, key string) *mcp.ClientSession {
	t.Helper()
	transport := &mcp.StreamableClientTransport{Endpoint: "http://" + addr + "/mcp", HTTPClient: &http.Client{Transport: apiKeyTransport(key)}}
	session := harness.Require(mcp.NewClient(&mcp.Implementation{Name: "e2e", Version: "1"}, nil).Connect(context.Background(), transport, nil))(t)
	t.Cleanup(func() { session.Close() })
	return session
}
