package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

var mcpRouterFilters = []string{`
name: envoy.filters.http.mcp
typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.mcp.v3.Mcp}`, `
name: envoy.filters.http.mcp_router
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.mcp_router.v3.McpRouter
  servers: [{name: only, mcp_cluster: {cluster: backend, path: /mcp}, header_forwarding: {forward_all: true}}]`,
}

// serveKeyedBackend accepts the keys that begin with "valid", and responds with an event stream to those that contain
// "stream".
func serveKeyedBackend(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	key := r.Header.Get("X-Api-Key")
	contentType, body := "application/json", `{"jsonrpc":"2.0","id":1,"result":{}}`
	if strings.Contains(key, "stream") {
		contentType, body = "text/event-stream", "data: "+body+"\n\n"
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Mcp-Session-Id", "session")
	if !strings.HasPrefix(key, "valid") {
		w.WriteHeader(http.StatusUnauthorized)
	}
	_, _ = io.WriteString(w, body)
}

func TestMCPRouter_AcceptsOnlyBackendResults(t *testing.T) {
	t.Parallel()
	backend := httptest.NewServer(http.HandlerFunc(serveKeyedBackend))
	t.Cleanup(backend.Close)
	p := newDedicatedProxy(t, harness.Options{Clusters: []harness.Cluster{{Name: "backend", Addr: backend.Listener.Addr().String()}}})

	const attemptLimit = 30
	for _, stages := range [][]string{{"all"}, {"before_auth", "after_auth"}} {
		s := newSite()
		var filters []string
		for _, stage := range stages {
			policy := fmt.Sprintf("stage: %s\nbuckets: {attempts: {limit: %d, window: 1d}}", stage, attemptLimit)
			filters = append(filters, s.newLimiter(policy).Filter())
		}
		s = p.serveSite(t, s, harness.Listener{Filters: append(filters, mcpRouterFilters...), OmitRouter: true})
		keyCount := 0
		// countAdmitted sends, with a new key, one request more than attempts allows for a key that is not accepted.
		countAdmitted := func(key, members string) (count int) {
			keyCount++
			key += fmt.Sprint("-", keyCount)
			body := `{"jsonrpc":"2.0",` + members + `,"params":{"name":"echo","uri":"a://b"}}`
			client := dial(t, s.addr, http2)
			for range attemptLimit + 1 {
				got := client.send(harness.Request{Path: "/mcp", Body: body}.WithAPIKey(key))
				harness.RequireNoError(t, got.Err)
				if got.Status != http.StatusTooManyRequests {
					count++
				}
			}
			return count
		}
		for _, method := range []string{"tools/call", "resources/read", "prompts/get"} {
			members := `"id":1,"method":"` + method + `"`
			for key, expected := range map[string]int{
				"valid": attemptLimit + 1, "valid-stream": attemptLimit + 1, "forged": attemptLimit, "forged-stream": attemptLimit,
			} {
				expectEqual(t, key+" "+method, countAdmitted(key, members), expected)
			}
		}
		for _, members := range []string{
			`"id":1,"method":"initialize"`, `"id":1,"method":"ping"`, `"id":1,"method":"tools/list"`,
			`"method":"notifications/initialized"`, `"method":"tools/call"`, `"id":1,"result":{},"method":"tools/call"`,
		} {
			expectEqual(t, "forged "+members, countAdmitted("forged", members), attemptLimit)
		}
	}
}
