package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

// A customer is a user of an organisation, with the official Go client.
type customer struct {
	addr, token string
	session     *mcp.ClientSession
	progress    chan float64
	lastHeaders atomic.Pointer[responseHeaders] // of the response to the latest POST
}

type responseHeaders struct {
	http.Header
	compressed bool
}

func newCustomer(t *testing.T, addr, org, plan string) *customer {
	t.Helper()
	c := &customer{addr: addr, progress: make(chan float64, 10)}
	c.token = issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "sub": "ann-of-" + org, "org_id": org, "plan": plan})
	client := mcp.NewClient(&mcp.Implementation{Name: "e2e", Version: "1"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			c.progress <- r.Params.Progress
		},
	})
	transport := &mcp.StreamableClientTransport{Endpoint: "http://" + addr + "/mcp", HTTPClient: &http.Client{Transport: c}}
	c.session = harness.Require(client.Connect(context.Background(), transport, nil))(t)
	t.Cleanup(func() { c.session.Close() })
	return c
}

// RoundTrip adds the token. Go's transport then asks for gzip, as it does for every client that does not forbid it.
func (c *customer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+c.token)
	response, err := http.DefaultTransport.RoundTrip(r)
	if err == nil && r.Method == http.MethodPost {
		c.lastHeaders.Store(&responseHeaders{response.Header, response.Uncompressed})
	}
	return response, err
}

func (c *customer) tryCall(ctx context.Context, tool string, arguments any) (*mcp.CallToolResult, error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Timeout)
	defer cancel()
	return c.session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
}

func (c *customer) call(t *testing.T, tool string, arguments any) *mcp.CallToolResult {
	t.Helper()
	return harness.Require(c.tryCall(t.Context(), tool, arguments))(t)
}

// askAsync calls ask in the background, and delivers the call's error.
func (c *customer) askAsync(ctx context.Context, q askInput) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := c.tryCall(ctx, "ask", q)
		done <- err
	}()
	return done
}

// A bucketStatus is one bucket in the response of the usage endpoint, with the caller's tier.
type bucketStatus struct {
	Tier, Name             string
	Limit, Used, Remaining int
	ResetsAt               time.Time `json:"resets_at"`
}

func (c *customer) getBucketStatus(t *testing.T, bucket string) bucketStatus {
	t.Helper()
	client := harness.NewClient(harness.ClientOptions{DisableKeepAlives: true})
	got := client.Send("http://"+c.addr, harness.Request{Method: http.MethodGet, Path: "/usage"}.WithToken(c.token))
	var usage struct {
		Tier    string
		Buckets []bucketStatus
	}
	if err := json.Unmarshal([]byte(got.Body), &usage); err != nil {
		t.Fatalf("%v: %+v", err, got)
	}
	for _, s := range usage.Buckets {
		if s.Name == bucket {
			s.Tier = usage.Tier
			return s
		}
	}
	t.Fatalf("usage does not list %s: %+v", bucket, got)
	return bucketStatus{}
}

func (c *customer) expectUsed(t *testing.T, after string, expected int) {
	t.Helper()
	expectEqual(t, "credits used after "+after, c.getBucketStatus(t, "credits").Used, expected)
}

func receiveWithTimeout[V any](t *testing.T, description string, from <-chan V) (value V) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(harness.Timeout):
		t.Fatalf("timed out after %s waiting for %s", harness.Timeout, description)
	}
	return value
}

func getEndOfMonth(now time.Time) time.Time {
	year, month, _ := now.UTC().Date()
	return time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC)
}
