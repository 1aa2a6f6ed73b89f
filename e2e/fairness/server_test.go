package fairness

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// deploymentHeader says which deployment's server a request is for.
	deploymentHeader = "X-Deployment"
	// arrivalHeader identifies a request whose sender is notified when the server has its headers.
	arrivalHeader = "X-Arrival"
	// The server accepts the API keys that start with validKeyPrefix, and responds to any other with 401.
	validKeyPrefix = "issued-"
	maxBody        = 16 << 20
)

var servers sync.Map // deployment name to *server

func routeToServer(w http.ResponseWriter, r *http.Request) {
	found, ok := servers.Load(r.Header.Get(deploymentHeader))
	if !ok {
		http.NotFound(w, r)
		return
	}
	found.(*server).ServeHTTP(w, r)
}

// A server is an MCP server that checks API keys itself. It has a resource under every file URI, and these tools:
//
//	echo, research and free respond at once. They differ only in the buckets that policies give them.
//	wait runs until finishLongCalls, even if its client has disconnected.
type server struct {
	sdk             http.Handler
	finishLongCalls func()
	arrivals        sync.Map     // the value of arrivalHeader to a func()
	rejectAll       atomic.Bool  // respond to every request with 401
	readDelay       atomic.Int64 // nanoseconds from a request's arrival until its body is read
	open            atomic.Int64 // requests that have arrived and not ended
	longCalls       atomic.Int64 // calls of wait that have started
}

func newServer() *server {
	finished := make(chan struct{})
	s := &server{finishLongCalls: sync.OnceFunc(func() { close(finished) })}
	sdk := mcp.NewServer(&mcp.Implementation{Name: "fairness", Version: "1"}, nil)
	addTool := func(name string, work func()) {
		tool := &mcp.Tool{Name: name, InputSchema: map[string]any{"type": "object"}}
		sdk.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			work()
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "done"}}}, nil
		})
	}
	for _, name := range []string{"echo", "research", "free"} {
		addTool(name, func() {})
	}
	addTool("wait", func() {
		s.longCalls.Add(1)
		<-finished
	})
	sdk.AddResourceTemplate(&mcp.ResourceTemplate{Name: "file", URITemplate: "file:///{name}"}, readFile)
	s.sdk = mcp.NewStreamableHTTPHandler(
		func(*http.Request) *mcp.Server { return sdk },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true, MaxRequestBodyBytes: maxBody},
	)
	return s
}

func readFile(_ context.Context, r *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
	return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: r.Params.URI, Text: "contents"}}}, nil
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.open.Add(1)
	defer s.open.Add(-1)
	if announce, ok := s.arrivals.LoadAndDelete(r.Header.Get(arrivalHeader)); ok {
		announce.(func())()
	}
	time.Sleep(time.Duration(s.readDelay.Load()))
	key := r.Header.Get("X-Api-Key")
	switch {
	case s.rejectAll.Load(), key != "" && !strings.HasPrefix(key, validKeyPrefix):
		w.WriteHeader(http.StatusUnauthorized)
	case strings.HasSuffix(r.URL.Path, "/"):
		http.Redirect(w, r, strings.TrimSuffix(r.URL.Path, "/"), http.StatusTemporaryRedirect)
	default:
		s.sdk.ServeHTTP(w, r)
	}
}
