package e2e

import (
	"compress/gzip"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// creditsKey is where the price list's server reports what a call cost.
const creditsKey = "com.example/credits"

// A paidServer is the service of docs/guides/plans.md, on the official SDK. It compresses for a client that asks.
type paidServer struct {
	addr   string
	paused chan struct{} // receives a value each time that a call of ask pauses
	resume chan struct{} // resumes that call
}

// askInput is the arguments of the tool ask, which control its behavior.
type askInput struct {
	Credits any    `json:"credits,omitempty"` // the actual cost that it reports, if any
	Echo    string `json:"echo,omitempty"`    // the text that it returns
	Pauses  int    `json:"pauses,omitempty"`  // how often it reports progress and waits
	Fail    bool   `json:"fail,omitempty"`
}

type exportInput struct {
	Rows int `json:"rows,omitempty"`
}

func startPaidServer(t *testing.T, options mcp.StreamableHTTPOptions) *paidServer {
	s := &paidServer{paused: make(chan struct{}), resume: make(chan struct{})}
	server := mcp.NewServer(&mcp.Implementation{Name: "paid", Version: "1"}, nil)
	for _, name := range []string{"help", "search", "export"} {
		mcp.AddTool(server, &mcp.Tool{Name: name},
			func(context.Context, *mcp.CallToolRequest, exportInput) (*mcp.CallToolResult, any, error) {
				return &mcp.CallToolResult{}, nil, nil
			})
	}
	mcp.AddTool(server, &mcp.Tool{Name: "ask"},
		func(ctx context.Context, call *mcp.CallToolRequest, q askInput) (*mcp.CallToolResult, any, error) {
			for step := range q.Pauses {
				// This fails if the response is JSON, which cannot carry progress, or if the client has disconnected.
				_ = call.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: "p", Progress: float64(step)})
				if err := s.pause(t.Context()); err != nil {
					return nil, nil, err
				}
			}
			result := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: q.Echo}}, IsError: q.Fail}
			if q.Credits != nil {
				result.Meta = mcp.Meta{creditsKey: q.Credits}
			}
			return result, nil, nil
		})
	options.Stateless = true
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &options)
	listener := httptest.NewServer(withGzip(handler))
	t.Cleanup(listener.Close)
	s.addr = listener.Listener.Addr().String()
	return s
}

func (s *paidServer) pause(test context.Context) error {
	select {
	case s.paused <- struct{}{}:
	case <-test.Done():
	}
	select {
	case <-s.resume:
		return nil
	case <-test.Done():
		return errors.New("the test has ended")
	}
}

func withGzip(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		gzipWriter := gzip.NewWriter(w)
		defer gzipWriter.Close()
		next.ServeHTTP(gzipResponse{w, gzipWriter}, r)
	})
}

type gzipResponse struct {
	http.ResponseWriter
	gzipWriter *gzip.Writer
}

func (r gzipResponse) Write(p []byte) (int, error) { return r.gzipWriter.Write(p) }

func (r gzipResponse) Flush() {
	r.gzipWriter.Flush()
	r.ResponseWriter.(http.Flusher).Flush()
}
