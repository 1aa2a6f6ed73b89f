package kubetest

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// StartRegistry returns the address of an image registry that the test's programs trust.
func StartRegistry(t *testing.T) string {
	images := httptest.NewTLSServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(images.Close)
	t.Setenv("SSL_CERT_FILE", harness.Must(harness.WriteFile(t.TempDir(), "registry.pem", EncodeCertificatePEM(images.Certificate().Raw))))
	return images.Listener.Addr().String()
}

// StartRLS starts Redis, and envoyproxy/ratelimit on port 8090. Envoy Gateway takes 8080.
func StartRLS(t *testing.T) {
	dir := t.TempDir()
	Start(t, dir, nil, "redis-server", "--bind", "127.0.0.1", "--save", "")
	Poller.WaitUntil(t, "Redis", func() bool { return harness.IsListening("127.0.0.1:6379") })
	harness.Must(harness.WriteFile(dir, "ratelimit/config/mcplimit.yaml", harness.RunCommand(t, "generate", "ratelimit")))
	Start(t, dir, []string{
		"HOST=127.0.0.1", "PORT=8090", "GRPC_PORT=8082", "USE_STATSD=false",
		"REDIS_SOCKET_TYPE=tcp", "REDIS_URL=127.0.0.1:6379",
		"RUNTIME_ROOT=" + dir, "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_WATCH_ROOT=false",
	}, "service_cmd")
	Poller.WaitUntil(t, "the rate limit service", func() bool { return harness.IsListening("127.0.0.1:8090") })
}

// Server is the upstream of every route, on port 8000. A POST to a path that ends in /mcp goes to a real MCP server,
// and a GET of one opens an idle stream. Any other path responds with the request's headers.
type Server struct {
	Calls   atomic.Int64 // the POSTs to an MCP path whose headers have arrived
	Streams atomic.Int64 // the GET streams that are open

	mcp httputil.ReverseProxy
}

// StartServer starts the one Server.
func StartServer(t *testing.T) *Server {
	const mcpAddress = "127.0.0.1:8001"
	Start(t, t.TempDir(), nil, "mcpserver", "-listen", mcpAddress)
	Poller.WaitUntil(t, "the MCP server", func() bool { return harness.IsListening(mcpAddress) })
	s := &Server{mcp: httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.Path, r.Out.Host = "http", mcpAddress, "/mcp", ""
		},
		ErrorLog: log.New(io.Discard, "", 0),
	}}
	listener := harness.Must(net.Listen("tcp", "127.0.0.1:8000"))
	t.Cleanup(func() { listener.Close() })
	go func() { _ = http.Serve(listener, s) }() // ends with the listener
	return s
}

// ExpectNotForwarded sends calls that the bucket "submission" rejects. None may reach the server, and none may be
// delayed as rejections are when headers are not held.
func (s *Server) ExpectNotForwarded(t *testing.T, callers []Caller) {
	t.Helper()
	before := s.Calls.Load()
	for _, caller := range callers {
		start := time.Now()
		caller.WithDelayedBody().Expect(t, "echo", "submission")
		if elapsed := time.Since(start); elapsed >= 2*time.Second {
			t.Fatalf("a rejection took %s", elapsed)
		}
	}
	if reached := s.Calls.Load() - before; reached != 0 {
		t.Errorf("%d of %d rejected calls reached the server", reached, len(callers))
	}
}

// ExpectHeadersForwarded is the control for ExpectNotForwarded: the headers of a rejected call do reach the server.
func (s *Server) ExpectHeadersForwarded(t *testing.T, caller Caller) {
	t.Helper()
	before := s.Calls.Load()
	Poller.WaitUntil(t, "a rejected call's headers to reach the server", func() bool {
		caller.WithDelayedBody().Expect(t, "echo", "submission")
		return s.Calls.Load() > before
	})
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case !strings.HasSuffix(strings.ToLower(r.URL.Path), "/mcp"):
		w.Header().Set("Connection", "close") // Otherwise Go would wait for the body before it responds.
		_ = r.Header.Write(w)                 // the caller notices a missing response
	case r.Method == http.MethodGet:
		s.Streams.Add(1)
		defer s.Streams.Add(-1)
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, ": open\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	default:
		s.Calls.Add(1)
		s.mcp.ServeHTTP(w, r)
	}
}
