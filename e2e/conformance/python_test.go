//go:build long

package conformance

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// Python SDK 1.x logs a traceback for a request whose headers arrive and whose body does not.
func TestPython_NoTracebackOnRejection(t *testing.T) {
	const rejections = 30
	const policy = "buckets: {submission: {limit: 0}}"
	call := formatToolCall(`"name":"echo"`)
	// Many clients send the headers and the body in separate writes.
	split := variant{headers: fmt.Sprint("Content-Length: ", len(call)), writes: []string{"", call}}

	for name, flags := range map[string][]string{"one stage": nil, "two stages": getJWKSFlags(t)} {
		t.Run(name, func(t *testing.T) {
			server := startServer(t, newPythonCommand("1", "sessionserver.py", "1", "sse")...)
			proxy := startRunCommand(t, server, policy, flags...)
			token := newToken(newSubjectClaims("user"))
			for range rejections / 3 {
				for _, s := range []variant{{body: call}, split, {headers: chunked, writes: encodeChunks(call, "")}} {
					s.send(t, proxy.Addr, token)
				}
			}
			rejected := regexp.MustCompile(`status=200 .*verdict=refused`)
			waitForLog(t, proxy.Log, func() bool { return len(rejected.FindAllString(proxy.Log(), -1)) == rejections })
			openSession(t, proxy.Addr, token) // the server has processed all earlier requests after this
			if strings.Contains(server.Log(), "Traceback") {
				t.Errorf("the server logged:\n%s", server.Log())
			}
		})
	}

	t.Run("a filter that cannot hold the headers causes a traceback", func(t *testing.T) {
		server := startServer(t, newPythonCommand("1", "sessionserver.py", "1", "sse")...)
		proxy := startBareFilter(t, server, policy)
		waitForLog(t, server.Log, func() bool {
			split.send(t, proxy, "key")
			return strings.Contains(server.Log(), "Traceback")
		})
	})
}

// The server redirects /mcp/ to /mcp, so each call passes through the filter twice.
func TestPython_RedirectChargedOnce(t *testing.T) {
	const quota = 4
	server := startServer(t, newPythonCommand("1", "sessionserver.py", "1", "sse")...)
	policy := fmt.Sprintf("buckets: {daily: {match: {class: submission}, per: caller, limit: %d, window: 1d}}", quota)
	proxy := startRunCommand(t, server, policy)
	harness.AvoidMidnight(harness.Timeout)

	call := connectGo(t, "http://"+proxy.Addr+"/mcp/")
	for n := 1; n <= quota+1; n++ {
		got, err := call("echo")
		rejected := strings.Contains(got.Text, "Rate limit exceeded for daily")
		if err != nil || rejected != (n > quota) {
			t.Fatalf("call %d of a quota of %d: %+v, %v", n, quota, got, err)
		}
	}
	redirected := regexp.MustCompile(`status=307 .*method=tools/call`)
	waitForLog(t, proxy.Log, func() bool { return len(redirected.FindAllString(proxy.Log(), -1)) == quota })
	waitForLog(t, server.Log, func() bool { return strings.Count(server.Log(), "ran echo") == quota })
}

// openSession makes the handshake, and returns the header lines of a request in that session.
func openSession(t *testing.T, addr, key string) string {
	t.Helper()
	initialize := envelope + `"method":"initialize","params":{"protocolVersion":"` + handshake +
		`","capabilities":{},"clientInfo":{"name":"client","version":"1"}}}`
	id := variant{body: initialize}.send(t, addr, key).Get("Mcp-Session-Id")
	if id == "" {
		t.Fatal("the server opened no session")
	}
	headers := "Mcp-Session-Id: " + id + "\r\nMCP-Protocol-Version: " + handshake
	variant{headers: headers, body: `{"jsonrpc":"2.0","method":"notifications/initialized"}`}.send(t, addr, key)
	return headers
}
