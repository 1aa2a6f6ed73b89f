package kubetest

import (
	"bufio"
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// ShopClient is the client of /shop, a service that shares the proxy and is not MCP. The limiter must not affect it.
type ShopClient struct {
	// Mutex blocks its requests while the test replaces the proxy's only pod.
	sync.Mutex
	caller Caller
}

var newRequestID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// NewShopClient returns a client that sends the headers which a change to the proxy's client IP detection would alter.
func NewShopClient(caller Caller) *ShopClient {
	return &ShopClient{caller: caller.WithPath("/shop").
		WithHeader("Authorization", "basic bmVpZ2hib3Vy").
		WithHeader("X-Forwarded-For", "203.0.113.7").
		WithHeader("X-Forwarded-Proto", "https").
		WithHeader("X-Request-Id", "from-the-edge").
		WithHeader("X-Envoy-Original-Path", "/store")}
}

// Exchange describes one request as the service got it, and its response as the client got it.
func (n *ShopClient) Exchange() string {
	n.Lock()
	defer n.Unlock()
	response := n.caller.Post(`{"item": 1}`)
	var text strings.Builder
	fmt.Fprintln(&text, response.Status)
	_ = response.Header.WriteSubset(&text, map[string]bool{"Date": true, "X-Envoy-Upstream-Service-Time": true})
	return newRequestID.ReplaceAllString(text.String()+"\n"+response.Body, "a new id")
}

// Monitor sends requests until stop is called or the test ends. Each [ShopClient.Exchange] must equal the first
// successful one.
func (n *ShopClient) Monitor(t *testing.T) (stop func()) {
	var before string
	Poller.WaitUntil(t, "the shop client's route", func() bool {
		before = n.Exchange()
		return strings.HasPrefix(before, "200\n")
	})
	stopped := make(chan struct{})
	var monitor sync.WaitGroup
	monitor.Go(func() {
		for sent := 1; ; sent++ {
			if now := n.Exchange(); now != before {
				t.Errorf("the shop client's exchange %d was:\n%s\nExpected:\n%s", sent, now, before)
				return
			}
			select {
			case <-stopped:
				t.Logf("%d exchanges of the shop client were unchanged", sent)
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopped)
		monitor.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// ExpectNotHeld checks that the service can respond to a request before its body is sent.
func (n *ShopClient) ExpectNotHeld(t *testing.T) {
	t.Helper()
	n.caller.expectBeforeBody(t, "", http.StatusOK)
}

// ExpectContinue checks that a client which waits for 100 Continue gets it.
func (c Caller) ExpectContinue(t *testing.T) {
	t.Helper()
	c.expectBeforeBody(t, "Expect: 100-continue\r\n", http.StatusContinue)
}

// expectBeforeBody sends only the headers of a POST, with more header lines.
func (c Caller) expectBeforeBody(t *testing.T, lines string, expected int) {
	t.Helper()
	conn := harness.Must(c.Connect())
	defer conn.Close()
	defer time.AfterFunc(10*time.Second, func() { conn.Close() }).Stop()
	for name, value := range c.Headers {
		lines += name + ": " + value + "\r\n"
	}
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: 10\r\nContent-Type: application/json\r\n"+
		"Accept: application/json, text/event-stream\r\n%s\r\n", cmp.Or(c.Path, "/mcp"), ProxyAddress, lines)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatalf("the headers were held: %v", err)
	}
	defer response.Body.Close()
	if response.StatusCode != expected {
		t.Errorf("got %s, expected %d", response.Status, expected)
	}
}
