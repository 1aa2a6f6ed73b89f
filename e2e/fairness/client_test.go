package fairness

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

// A caller is an address and an optional credential. Envoy takes the address from X-Forwarded-For.
type caller struct {
	name, address      string
	header, credential string
}

func newVerifiedUser(name, address string) caller {
	return newTokenCaller(issuer.Token{User: name}, address)
}

func newTokenCaller(token issuer.Token, address string) caller {
	return caller{"user " + token.User, address, "Authorization", token.Bearer()}
}

func newKeyCaller(name, address string) caller {
	return caller{"key " + name, address, "X-Api-Key", validKeyPrefix + name}
}

func newForgedKeyCaller(n int, address string) caller {
	return caller{"forged key", address, "X-Api-Key", fmt.Sprint("forged-", n)}
}

// A request is a POST.
type request struct {
	caller caller
	path   string // default /servers/main/mcp
	body   string
}

func (c caller) newRequest(body string) request { return request{caller: c, body: body} }

func (d *deployment) buildRequest(r request) harness.Request {
	built := harness.Request{
		Path:    cmp.Or(r.path, "/servers/main/mcp"),
		Headers: []string{"X-Forwarded-For", r.caller.address, deploymentHeader, d.name},
		Body:    r.body,
	}
	if r.caller.header != "" {
		built = built.WithHeader(r.caller.header, r.caller.credential)
	}
	return built
}

// A result is the part of a response that does not depend on the time.
type result struct {
	// outcome is served, or the status with the code and bucket that the body names, or the error of the connection.
	outcome          string
	limit, remaining string
}

const served = "served"

var (
	errorMember  = regexp.MustCompile(`"(error|isError)"`)
	codeOrBucket = regexp.MustCompile(`"(?:code|bucket)":"(\w+)"`)
)

func summarizeResponse(response harness.Response) result {
	switch {
	case response.Status == 0:
		return result{outcome: "no response"}
	case response.Err != nil:
		return result{outcome: "truncated response"}
	}
	a := result{served, response.Header.Get("X-RateLimit-Limit"), response.Header.Get("X-RateLimit-Remaining")}
	text := response.Body
	if response.Status == http.StatusOK && strings.Contains(text, `"result"`) && !errorMember.MatchString(text) {
		return a
	}
	a.outcome = fmt.Sprint(response.Status)
	for _, match := range codeOrBucket.FindAllStringSubmatch(text, 2) {
		a.outcome += " " + match[1]
	}
	return a
}

// isOverDailyLimit reports whether the bucket "daily" rejected the call.
func (a result) isOverDailyLimit() bool {
	return strings.Contains(a.outcome, " rate_limited") && strings.Contains(a.outcome, " daily")
}

// A client sends requests to one deployment, and keeps its connections between them. It follows no redirect.
type client struct {
	*deployment
	t    *testing.T
	http harness.Client
}

func (d *deployment) newClient(t *testing.T) client {
	return d.newClientWith(t, harness.ClientOptions{})
}

func (d *deployment) newClientWith(t *testing.T, options harness.ClientOptions) client {
	httpClient := harness.NewClient(options)
	t.Cleanup(httpClient.CloseIdleConnections)
	return client{d, t, httpClient}
}

func (c client) send(r request) result {
	return summarizeResponse(c.http.Send("http://"+c.addr, c.buildRequest(r)))
}

// expect sends r the given number of times, and requires outcome each time.
func (c client) expect(r request, times int, outcome string) {
	c.t.Helper()
	for n := range times {
		if got := c.send(r); got.outcome != outcome {
			c.t.Fatalf("%s, call %d of %d: got %s, expected %s", r.caller.name, n+1, times, got.outcome, outcome)
		}
	}
}

// A rawRequest is one HTTP/1.1 request on its own connection, whose body the test writes piece by piece.
type rawRequest struct {
	net.Conn
	unsent    string
	arrived   chan struct{} // closed when the server has the headers
	responded chan struct{} // closed when result is set
	result    result
}

// startRawRequest sends a request's headers and this many bytes of its body. The connection closes with the test.
func (c client) startRawRequest(r request, bytes int) *rawRequest {
	conn := harness.Must(net.Dial("tcp", c.addr))
	c.t.Cleanup(func() { conn.Close() })
	s := &rawRequest{Conn: conn, unsent: r.body[bytes:], arrived: make(chan struct{}), responded: make(chan struct{})}
	built, id := c.buildRequest(r).Build("http://"+c.addr), rand.Text()
	built.Header.Set(arrivalHeader, id)
	c.server.arrivals.Store(id, func() { close(s.arrived) })

	var start strings.Builder
	fmt.Fprintf(&start, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n", built.URL.Path, c.addr, len(r.body))
	_ = built.Header.Write(&start) // a strings.Builder returns no error
	go func() {
		s.result = summarizeResponse(harness.ReadResponse(http.ReadResponse(bufio.NewReader(conn), built))) //nolint:bodyclose // ReadResponse closes it
		close(s.responded)
	}()
	s.write(start.String() + "\r\n" + r.body[:bytes])
	return s
}

// write ignores errors, since an early response may close the connection. The result shows what happened.
func (s *rawRequest) write(text string) {
	_ = s.SetWriteDeadline(time.Now().Add(harness.Timeout))
	_, _ = io.WriteString(s, text)
}

// sendMore sends up to this many more bytes of the body.
func (s *rawRequest) sendMore(bytes int) {
	bytes = min(bytes, len(s.unsent))
	s.write(s.unsent[:bytes])
	s.unsent = s.unsent[bytes:]
}

// sendSlowly sends this many bytes ten times a second, until the body or the request ends.
func (s *rawRequest) sendSlowly(bytes int) {
	ticker := time.NewTicker(time.Second / 10)
	defer ticker.Stop()
	for s.unsent != "" {
		select {
		case <-s.responded:
			return
		case <-ticker.C:
			s.sendMore(bytes)
		}
	}
}

const reachedServer = "reached the server"

// waitForArrival waits until the request has reached the server or has a response, and says which.
func (s *rawRequest) waitForArrival() result {
	select {
	case <-s.arrived:
		return result{outcome: reachedServer}
	case <-s.responded:
		return s.result
	case <-time.After(harness.Timeout):
		return result{outcome: "timed out"}
	}
}

func (s *rawRequest) waitForResult() result {
	select {
	case <-s.responded:
		return s.result
	case <-time.After(harness.Timeout):
		return result{outcome: "timed out"}
	}
}

// outcomeCounts counts responses by outcome.
type outcomeCounts map[string]int

// countMatching returns how many responses have an outcome that contains text.
func (all outcomeCounts) countMatching(text string) (sum int) {
	for outcome, n := range all {
		if strings.Contains(outcome, text) {
			sum += n
		}
	}
	return sum
}

// sendConcurrently calls send with each index below calls, from concurrency goroutines.
func sendConcurrently(calls, concurrency int, send func(n int) result) outcomeCounts {
	var (
		next    atomic.Int64
		senders sync.WaitGroup
		results = make([]result, calls)
	)
	for range concurrency {
		senders.Go(func() {
			for n := int(next.Add(1)) - 1; n < calls; n = int(next.Add(1)) - 1 {
				results[n] = send(n)
			}
		})
	}
	senders.Wait()
	all := outcomeCounts{}
	for _, a := range results {
		all[a.outcome]++
	}
	return all
}
