package e2e

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// strictServer responds to HTTP/1 requests, and counts the connections on which invalid bytes follow a request.
type strictServer struct {
	url       string
	corrupted atomic.Int64
}

func startStrictServer(t *testing.T) *strictServer {
	listener := harness.Require(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	s := &strictServer{url: "http://" + listener.Addr().String()}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.serve(conn)
		}
	}()
	return s
}

func (s *strictServer) serve(conn net.Conn) {
	defer conn.Close()
	reader := bufio.NewReader(conn)
	for {
		if _, err := reader.Peek(1); err != nil {
			return
		}
		received, err := http.ReadRequest(reader)
		if err != nil {
			s.corrupted.Add(1)
			return
		}
		if _, err := io.Copy(io.Discard, received.Body); err != nil {
			return
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
	}
}

// The whole request arrives during the ext_authz callout, and only then does the second stage receive its body.
func TestTrailers_KeepUpstreamConnectionValid(t *testing.T) {
	runOnEachVersion(t, func(t *testing.T, version string) {
		server, keys := startStrictServer(t), startKeyService(t)
		config := generateEnvoy(t, "base: 10000", "--upstream", server.url, "--ext-authz", keys.url+"/check")
		envoy := startGenerated(t, version, config)
		key := keys.addKey(t, "acme", "pro")
		declared := framing{name: "http2-trailers-with-length", http2: true, trailers: true}
		for _, w := range append(framings, declared) {
			// A rejection may close an HTTP/1 connection, so each request has its own.
			status := func(r harness.Request) int { return dial(t, envoy.site.addr, w).send(r.WithAPIKey(key)).Status }
			for range 10 {
				expectEqual(t, w.name+", truncated", status(harness.Request{Body: `{"id":1,`}), http.StatusBadRequest)
				expectEqual(t, w.name+", small", status(echo), http.StatusOK)
				expectEqual(t, w.name+", large", status(harness.NewToolCall("echo", largeText[:17*4000])), http.StatusOK)
			}
			expectEqual(t, "corrupt connections after "+w.name, server.corrupted.Load(), 0)
		}
	})
}
