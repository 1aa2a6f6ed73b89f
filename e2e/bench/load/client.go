// Package load generates traffic for the benchmark and the soak test, serves it, and measures Envoy's resource use. The
// client and the upstream do little per request, so that Envoy is the bottleneck.
package load

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// A Request is a POST of JSON, with the Accept header of an MCP client.
type Request struct {
	Path    string
	Headers [][2]string
	Body    []byte
}

// A Conn sends one request at a time. It connects on demand, and reconnects after the peer has closed.
type Conn struct {
	addr         string
	http2        *http.Client
	socket       net.Conn
	reader       *bufio.Reader
	headerBuffer []byte
}

// NewConns returns n connections to an address, for HTTP/1.1 or cleartext HTTP/2.
func NewConns(addr string, n int, http2 bool) []*Conn {
	conns := make([]*Conn, n)
	for i := range conns {
		conns[i] = &Conn{addr: addr}
		if http2 {
			transport := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true}
			transport.Protocols.SetUnencryptedHTTP2(true)
			conns[i].http2 = &http.Client{Transport: transport, Timeout: harness.Timeout}
		}
	}
	return conns
}

// Close ends the connections.
func Close(conns ...*Conn) {
	for _, c := range conns {
		if c.http2 != nil {
			c.http2.CloseIdleConnections()
		}
		if c.socket != nil {
			c.socket.Close()
			c.socket = nil
		}
	}
}

// A Response is a status and headers, without the body.
type Response struct {
	Status int
	Header http.Header
}

// Do sends a request and reads the whole response.
func (c *Conn) Do(request Request) (Response, error) {
	response, err := c.send(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	if response.Close {
		Close(c)
	}
	return Response{response.StatusCode, response.Header}, err
}

// Open sends a request to which the [Upstream] responds with an endless stream, which stays open until [Close].
func (c *Conn) Open(request Request) (Response, error) {
	request.Headers = append(slices.Clip(request.Headers), endless)
	response, err := c.send(request) //nolint:bodyclose // Close ends the connection instead
	if err != nil {
		return Response{}, err
	}
	return Response{response.StatusCode, response.Header}, nil
}

var mcpHeaders = [][2]string{{"Content-Type", "application/json"}, {"Accept", "application/json, text/event-stream"}}

func (c *Conn) send(request Request) (*http.Response, error) {
	headers := slices.Concat(mcpHeaders, request.Headers)
	if c.http2 != nil {
		post, err := http.NewRequest(http.MethodPost, "http://"+c.addr+request.Path, bytes.NewReader(request.Body))
		if err != nil {
			return nil, err
		}
		for _, header := range headers {
			post.Header.Add(header[0], header[1])
		}
		return c.http2.Do(post)
	}
	if c.socket == nil {
		socket, err := net.Dial("tcp", c.addr)
		if err != nil {
			return nil, err
		}
		c.socket, c.reader = socket, bufio.NewReader(socket)
	}
	c.headerBuffer = fmt.Appendf(c.headerBuffer[:0], "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n", request.Path, len(request.Body))
	for _, header := range headers {
		c.headerBuffer = fmt.Appendf(c.headerBuffer, "%s: %s\r\n", header[0], header[1])
	}
	if err := c.socket.SetDeadline(time.Now().Add(harness.Timeout)); err != nil {
		return nil, err
	}
	if _, err := (&net.Buffers{append(c.headerBuffer, "\r\n"...), request.Body}).WriteTo(c.socket); err != nil {
		return nil, err
	}
	return http.ReadResponse(c.reader, nil)
}

// A Pace says how long and how fast to send.
type Pace struct {
	Duration time.Duration
	MinCalls int // sent even if that takes longer than Duration
	Rate     int // calls per second over all connections; 0 sends each as soon as a connection is free
}

// Run calls send on all connections, with the call's number, and returns how long each call took.
// At a fixed rate, a call that had to wait for its connection is timed from when it was due.
func Run(conns []*Conn, pace Pace, send func(conn *Conn, n int) error) ([]time.Duration, error) {
	var (
		next      atomic.Int64
		failed    atomic.Bool
		running   sync.WaitGroup
		latencies = make([][]time.Duration, len(conns))
		errs      = make([]error, len(conns))
		start     = time.Now()
	)
	for i, conn := range conns {
		running.Go(func() {
			for !failed.Load() {
				n, due := int(next.Add(1))-1, time.Now()
				if pace.Rate > 0 {
					due = start.Add(time.Duration(n) * time.Second / time.Duration(pace.Rate))
				}
				if n >= pace.MinCalls && due.Sub(start) >= pace.Duration {
					return
				}
				if wait := time.Until(due); wait > 0 {
					time.Sleep(wait)
					due = time.Now() // a late timer is our delay, not the proxy's
				}
				if err := send(conn, n); err != nil && !failed.Swap(true) {
					errs[i] = err
				}
				latencies[i] = append(latencies[i], time.Since(due))
			}
		})
	}
	running.Wait()
	return slices.Concat(latencies...), errors.Join(errs...)
}
