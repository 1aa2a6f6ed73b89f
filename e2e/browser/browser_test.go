//go:build long

package browser

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

const metadataPath = "/.well-known/oauth-protected-resource/mcp"

// policyFormat takes the URL of the resource metadata.
const policyFormat = `
endpoints:
  mcp: {reply: http, resource_metadata: %q}
  usage: {paths: /usage, protocol: usage}
identities:
  user: {claims: sub}
buckets:
  anonymous: {unless: {has: user}, per: ip, limit: 2, window: 1d}
  daily: {match: {has: user}, per: user, limit: 3, window: 1d}
  soft: {match: {has: user}, per: user, limit: 1, window: 1d, shadow: true, budget_headers: {x-soft-left: "${remaining}"}}
budget_headers: {x-left: "${remaining}", x-ratelimit-reset: "${reset_at}"}
`

// A deployment is Envoy with the config of `generate envoy --jwks`, and a server that handles CORS itself.
type deployment struct {
	*harness.Envoy
	url, metadataURL string
	preflightCount   atomic.Int64
}

func startDeployment(t *testing.T, version, settings string) *deployment {
	harness.AvoidMidnight(5 * time.Minute)
	d := &deployment{}
	server := httptest.NewServer(d)
	t.Cleanup(server.Close)
	addr := "127.0.0.1:" + harness.Require(harness.FindFreePorts(1))(t)[0]
	d.url = "http://" + addr
	d.metadataURL = d.url + metadataPath
	config := harness.RunCommand(t, "generate", "envoy",
		harness.WriteTempFile(t, "policy.yaml", fmt.Sprintf(policyFormat, d.metadataURL)+settings),
		"--listen", addr, "--admin", "127.0.0.1:0", "--upstream", server.URL,
		"--jwks", harness.WriteTempFile(t, "jwks.json", issuer.JWKS), "--jwt-issuer", issuer.Name, "--jwt-audience", "mcp")
	d.Envoy = harness.StopOnCleanup(harness.StartBootstrap(harness.Options{Version: version, Workers: 2}, config))(t)
	d.FailOnTrap(t)
	return d
}

// ServeHTTP is the server. It allows every origin, and knows nothing of budget headers or of /usage.
func (d *deployment) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/usage" {
		http.NotFound(w, r)
		return
	}
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Access-Control-Allow-Origin", "*")
	switch {
	case r.Method == http.MethodOptions:
		d.preflightCount.Add(1)
		w.Header().Set("Access-Control-Allow-Headers", "authorization, content-type")
		w.Header().Set("Access-Control-Max-Age", "0")
		w.WriteHeader(http.StatusNoContent)
	case r.URL.Path == metadataPath:
		fmt.Fprintf(w, `{"authorization_servers": [%q]}`, issuer.Name)
	default:
		for name, value := range map[string]string{"Mcp-Session-Id": "session", "X-Trace": "trace"} {
			w.Header().Set(name, value)
			w.Header().Add("Access-Control-Expose-Headers", name)
		}
		fmt.Fprint(w, `{"jsonrpc": "2.0", "id": 1, "result": {}}`)
	}
}

// newToolCall returns a call with token, or an anonymous one if that is empty.
func (d *deployment) newToolCall(token string) fetchRequest {
	request := fetchRequest{
		URL: d.url + "/mcp", Method: http.MethodPost, Headers: map[string]string{"content-type": "application/json"},
		Body: `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}`,
	}
	if token != "" {
		request.Headers["authorization"] = "Bearer " + token
	}
	return request
}

func (d *deployment) newUsageRequest(token string) fetchRequest {
	return fetchRequest{URL: d.url + "/usage", Headers: map[string]string{"authorization": "Bearer " + token}}
}

func newToken(user, audience string, lifetime time.Duration) string {
	return issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "sub": user, "aud": audience, "exp": time.Now().Add(lifetime).Unix()})
}

var metadataParameter = regexp.MustCompile(`^Bearer resource_metadata="([^"]+)", .*error="invalid_token"`)

func TestBrowser_ListedOrigin(t *testing.T) {
	for _, version := range harness.EnvoyVersions {
		t.Run(version, func(t *testing.T) {
			p := openPage(t)
			d := startDeployment(t, version, "cors: {origins: ["+p.origin+"]}")
			t.Run("sign-in", func(t *testing.T) { checkSignIn(t, p, d) })
			t.Run("budget headers", func(t *testing.T) { checkBudgetHeaders(t, p, d) })
			t.Run("preflights", func(t *testing.T) { checkPreflights(t, p, d) })
			t.Run("usage", func(t *testing.T) { checkUsage(t, p, d) })
			if count := countRepliesWithoutCORS(t, d); count != 0 {
				t.Errorf("got %d replies without CORS headers, expected 0", count)
			}
		})
	}
}

func checkSignIn(t *testing.T, p *page, d *deployment) {
	for name, token := range map[string]string{
		"expired":          newToken("ann", "mcp", -time.Hour),
		"another audience": newToken("ann", "other", time.Hour),
		"bad signature":    newToken("ann", "mcp", time.Hour) + "AAAA",
	} {
		challenge := p.expect(t, d.newToolCall(token), http.StatusUnauthorized, nil).Headers["www-authenticate"]
		match := metadataParameter.FindStringSubmatch(challenge)
		if match == nil {
			t.Fatalf("%s: got the challenge %q, expected one with resource_metadata and invalid_token", name, challenge)
		}
		if metadata := p.expect(t, fetchRequest{URL: match[1]}, http.StatusOK, nil); !strings.Contains(metadata.Body, issuer.Name) {
			t.Errorf("%s: got the metadata %q, expected it to name %s", name, metadata.Body, issuer.Name)
		}
	}
	p.expect(t, d.newToolCall(newToken("ann", "mcp", time.Hour)), http.StatusOK, nil)
}

func checkBudgetHeaders(t *testing.T, p *page, d *deployment) {
	call := d.newToolCall(newToken("bob", "mcp", time.Hour))
	const day = 24 * time.Hour
	resetAt := strconv.FormatInt(time.Now().Truncate(day).Add(day).Unix(), 10)
	for _, remaining := range []string{"2", "1", "0"} {
		p.expect(t, call, http.StatusOK, map[string]string{
			"x-left": remaining, "x-ratelimit-reset": resetAt, "x-soft-left": "0", "mcp-session-id": "session", "x-trace": "trace",
		})
	}
	rejection := p.expect(t, call, http.StatusTooManyRequests, map[string]string{
		"x-left": "0", "x-ratelimit-reset": resetAt, "x-soft-left": "0", "x-ratelimit-limit": "3",
	})
	if rejection.Headers["retry-after"] == "" {
		t.Errorf("the page cannot read Retry-After: %+v", rejection)
	}
}

// checkPreflights sends more preflights than the anonymous bucket's limit, before and after that bucket is exhausted.
func checkPreflights(t *testing.T, p *page, d *deployment) {
	countBefore := d.preflightCount.Load()
	signedIn := d.newToolCall(newToken("carol", "mcp", time.Hour))
	p.expect(t, signedIn, http.StatusOK, nil)
	p.expect(t, d.newToolCall(""), http.StatusOK, map[string]string{"x-left": "1"})
	p.expect(t, d.newToolCall(""), http.StatusOK, map[string]string{"x-left": "0"})
	p.expect(t, d.newToolCall(""), http.StatusTooManyRequests, nil)
	p.expect(t, signedIn, http.StatusOK, nil)
	if count := d.preflightCount.Load() - countBefore; count != 5 {
		t.Errorf("the server got %d preflights, expected 5", count)
	}
}

func checkUsage(t *testing.T, p *page, d *deployment) {
	token := newToken("dave", "mcp", time.Hour)
	p.expect(t, d.newToolCall(token), http.StatusOK, nil)
	const expected = `{"name":"daily","limit":3,"used":1,"remaining":2,`
	if usage := p.expect(t, d.newUsageRequest(token), http.StatusOK, nil); !strings.Contains(usage.Body, expected) {
		t.Errorf("got %s, expected it to contain %s", usage.Body, expected)
	}
	p.expect(t, d.newUsageRequest(newToken("dave", "mcp", -time.Hour)), http.StatusUnauthorized, nil)
}

func TestBrowser_WithoutCORSSetting(t *testing.T) {
	p := openPage(t)
	d := startDeployment(t, harness.NewestEnvoy, "")
	token := newToken("ann", "mcp", time.Hour)
	p.expect(t, d.newToolCall(token), http.StatusOK, map[string]string{"x-left": "2"})
	for _, request := range []fetchRequest{d.newToolCall(newToken("ann", "mcp", -time.Hour)), d.newUsageRequest(token)} {
		if result := p.fetch(t, request); result.Error == "" {
			t.Errorf("%s: got %+v, expected the browser to block it", request.URL, result)
		}
	}
	if count := countRepliesWithoutCORS(t, d); count != 2 {
		t.Errorf("got %d replies without CORS headers, expected 2", count)
	}
}

func countRepliesWithoutCORS(t *testing.T, d *deployment) int64 {
	return harness.Require(d.GetStatsAfterFlush())(t)["wasmcustom.mcplimit_replies_without_cors_total;policy=default"]
}
