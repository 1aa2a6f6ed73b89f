// Package workload holds the typical small requests, for which the build lays out the module's code and whose ABI calls
// the benchmark counts. They run on the emulator, so every run is deterministic.
package workload

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// Case is one caller's request under one policy.
type Case struct {
	Name string

	chain   []string
	path    string
	headers emulator.Headers
	claims  map[string]any
	body    string
}

const (
	oneBucketPolicy = `{"preset": "none", "access_log": "refusals", "endpoints": {"mcp": {"paths": ["/mcp"]}},
		"identities": {"caller": [{"credentials": ["x-api-key"]}]},
		"buckets": {"calls": {"match": {"method": "tools/call"}, "per": ["caller", "tool"], "limit": 1000000}}}`

	smallBody = `{"jsonrpc":"2.0","id":1,"method":"tools/call",` +
		`"params":{"arguments":{"q":"some words"},"name":"search"}}`
)

func buildPolicy(settings string) string { return `{` + settings + `"base": 1000000}` }

var (
	keyHeaders   = emulator.Headers{{"x-api-key", "sk-0123456789abcdef0123456789abcdef"}}
	tokenHeaders = emulator.Headers{{"authorization", "Bearer eyJhbGciOiJIUzI1NiJ9.e30.c2lnbmF0dXJl"}}
	claims       = map[string]any{"iss": "https://idp.example.com", "sub": "user-0"}

	sdkHeaders = emulator.Headers{
		{"mcp-session-id", "3f0e9d5c"}, {"mcp-protocol-version", "2025-11-25"}, {"user-agent", "node"},
		{"accept-encoding", "gzip, deflate"}, {"x-request-id", "9c1b7a52"},
	}
	sdkBody = `{"method": "tools/call", "params": {"name": "getPage", "arguments": {"text": "` +
		strings.Repeat("some words ", 30) + `", "rows": [1, 2]}, ` +
		`"_meta": {"progressToken": 7}}, "jsonrpc": "2.0", "id": "7"}`
)

// Cases are the requests of the workload.
var Cases = []Case{
	{Name: "small call", chain: []string{oneBucketPolicy}, path: "/mcp", headers: keyHeaders, body: smallBody},
	{Name: "no endpoint", chain: []string{buildPolicy("")}, path: "/index.html", headers: keyHeaders, body: smallBody},
	{Name: "`mcp`, keys", chain: []string{buildPolicy("")}, path: "/mcp", headers: keyHeaders, body: smallBody},
	{
		Name: "`mcp`, JWT", chain: []string{emulator.Auth, buildPolicy("")},
		path: "/mcp", headers: tokenHeaders, claims: claims, body: smallBody,
	},
	{
		Name: "`mcp`, JWT, two stages",
		chain: []string{
			buildPolicy(`"stage": "before_auth",`), emulator.Auth, buildPolicy(`"stage": "after_auth",`),
		},
		path: "/mcp", headers: tokenHeaders, claims: claims, body: smallBody,
	},
	{
		Name: "`mcp`, an SDK's call, `hold_headers`", chain: []string{buildPolicy(`"hold_headers": true,`)},
		path: "/v1/mcp", headers: slices.Concat(keyHeaders, sdkHeaders), body: sdkBody,
	},
}

// CallCount is the number of requests that Run sends. By the last, the worker counts as busy.
const CallCount = 2000

// Run starts a proxy and sends the case's request Calls times. It calls beforeEach before each request.
func (c *Case) Run(engine emulator.Engine, beforeEach func()) error {
	clock := emulator.NewClock(time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC))
	proxy, err := emulator.Start(engine, emulator.Config{Clock: clock, Chain: c.chain, StopHeaders: true})
	defer func() { proxy.Close() }()
	for i := 0; i < CallCount && err == nil; i++ {
		beforeEach()
		err = c.send(proxy.Workers[0])
	}
	if err != nil {
		return fmt.Errorf("%s: %w: %v", c.Name, err, proxy.Logs)
	}
	return nil
}

// send makes the callbacks that Envoy makes on HTTP/1.1, where each body ends with an empty chunk.
func (c *Case) send(worker *emulator.Worker) error {
	request := emulator.Request{Address: "192.0.2.1:40000", Headers: append(emulator.Headers{
		{":authority", "example.com"}, {":path", c.path}, {":method", "POST"}, {":scheme", "http"},
		{"content-length", strconv.Itoa(len(c.body))}, {"content-type", "application/json"},
		{"accept", "application/json, text/event-stream"}, {"x-forwarded-proto", "http"},
	}, c.headers...)}
	request.Auth.Metadata = map[string]any{"envoy.filters.http.jwt_authn": map[string]any{"payload": c.claims}}
	stream := worker.Open(request, false)
	defer stream.Close()
	stream.Data(c.body, false)
	stream.Data("", true)
	if stream.Response != nil || !stream.Upstream.Ended {
		return fmt.Errorf("the call was not admitted: %v", stream.Response)
	}
	stream.Respond(emulator.Response{Status: http.StatusOK})
	stream.RespondData("{}", false)
	stream.RespondData("", true)
	remaining := stream.Response.Headers.Get("x-ratelimit-remaining")
	if isLimited := strings.HasSuffix(c.path, "/mcp"); isLimited != (remaining != "") {
		return fmt.Errorf("unexpected x-ratelimit-remaining in the response: %q", remaining)
	}
	return nil
}
