//go:build long

package browser

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// fetchRequest holds the arguments of fetch().
type fetchRequest struct {
	URL     string            `json:"url"`
	Method  string            `json:"method,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Body    string            `json:"body,omitempty"`
}

// fetchResult is what the page can read of a response. Error is set if the browser blocked it.
type fetchResult struct {
	Status      int
	Headers     map[string]string // by name in lower case
	Body, Error string
}

// A page is testdata/page.html, open in Chromium on an origin of its own.
type page struct {
	origin   string
	requests chan fetchRequest
	results  chan fetchResult
}

func openPage(t *testing.T) *page {
	p := &page{requests: make(chan fetchRequest, 1), results: make(chan fetchResult, 1)}
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServer(http.Dir("testdata")))
	mux.HandleFunc("POST /next", func(w http.ResponseWriter, r *http.Request) {
		var result *fetchResult
		if json.NewDecoder(r.Body).Decode(&result) == nil && result != nil {
			p.results <- *result
		}
		select {
		case request := <-p.requests:
			_ = json.NewEncoder(w).Encode(request) // on an error, fetch times out
		case <-t.Context().Done():
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	p.origin = server.URL

	args := []string{
		cmp.Or(os.Getenv("CHROMIUM"), "chromium"), "--headless", "--user-data-dir=profile", "--no-first-run",
		"--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-breakpad", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-port=0", // keeps a headless browser running after the page has loaded
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root with its sandbox
	}
	program := harness.Program{Args: append(args, p.origin+"/page.html"), StopSignal: syscall.SIGTERM}
	harness.StopOnCleanup(harness.StartProgram(program))(t)
	return p
}

// fetch has the page send request.
func (p *page) fetch(t *testing.T, request fetchRequest) fetchResult {
	t.Helper()
	p.requests <- request
	select {
	case result := <-p.results:
		return result
	case <-time.After(harness.Timeout):
		t.Fatalf("the page reported no result for %+v", request)
		return fetchResult{}
	}
}

// expect checks that the page can read the response to request, and that it has this status and these headers.
func (p *page) expect(t *testing.T, request fetchRequest, status int, headers map[string]string) fetchResult {
	t.Helper()
	result := p.fetch(t, request)
	if result.Status != status {
		t.Fatalf("%s: got %+v, expected status %d", request.URL, result, status)
	}
	for name, expected := range headers {
		if got := result.Headers[name]; got != expected {
			t.Errorf("%s: got %q, expected %q, in %+v", name, got, expected, result)
		}
	}
	return result
}
