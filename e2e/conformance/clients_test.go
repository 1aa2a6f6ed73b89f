//go:build long

package conformance

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// The first is the unmodified default policy. The others lower the limit only to need fewer calls.
var replies = []struct{ name, policy string }{
	{"tool_result", ""},
	{"error", "base: 10\nendpoints: {mcp: {reply: error}}"},
	{"http", "base: 10\nendpoints: {mcp: {reply: http}}"},
}

// TestClients_Rejection measures the table in docs/reference/clients.md, and fails if the page differs.
func TestClients_Rejection(t *testing.T) {
	var listeners []harness.Listener
	for _, c := range clients {
		for _, reply := range replies {
			listeners = append(listeners, c.newListener(len(listeners), reply.policy))
		}
	}
	envoy := startEnvoy(t, startServers(t), listeners)

	// Every client may have to wait for the next minute, so all run at once, whatever -parallel says.
	cells := make([]string, len(listeners))
	var all sync.WaitGroup
	for i, listener := range listeners {
		c, reply := clients[i/len(replies)], replies[i%len(replies)].name
		all.Go(func() {
			t.Run(c.name+" "+c.revision+" "+reply, func(t *testing.T) {
				cells[i] = describeRejection(t, c.connect(t, envoy.URL(listener.Name)+"/mcp"), reply)
				log := getListenerLog(envoy, listener)
				if !strings.Contains(log, "revision="+c.revision) || strings.Count(log, "method=initialize") > 1 {
					t.Errorf("the client did not keep one session on %s:\n%s", c.revision, log)
				}
			})
		})
	}
	all.Wait()

	table := formatTableRow("Client", "Revision", "`tool_result` (default)", "`error`", "`http`") + "|---|---|---|---|---|\n"
	for i, c := range clients {
		table += formatTableRow(append([]string{c.name, c.revision}, cells[i*len(replies):][:len(replies)]...)...)
	}
	expectDocumented(t, table)
}

var retryAdvice = regexp.MustCompile(`Try again in (\d+) ?s`)

// describeRejection calls until it is rejected, waits for the advised time, calls again, and describes what the caller
// saw. A reply that is meant for MCP clients must show the wait and keep the session.
func describeRejection(t *testing.T, call session, reply string) string {
	mustRecover := reply != "http"
	var got outcome
	for calls := 0; !got.Thrown && !got.IsError; calls++ {
		var err error
		got, err = call("echo")
		switch {
		case err != nil && calls > 0 && !mustRecover:
			return "**session dies**"
		case err != nil:
			t.Fatal(err)
		case calls > 1000:
			t.Fatal("never rejected")
		}
	}
	t.Logf("%+v", got)

	seen := "`isError` result"
	if got.Thrown {
		seen = fmt.Sprintf("error `%v`", got.Code)
	}
	wait := time.Minute
	match := retryAdvice.FindStringSubmatch(got.Text)
	switch {
	case match == nil && mustRecover:
		t.Error("the caller does not see the wait")
	case match == nil:
		seen += ", **no wait**"
	case got.Data.RetryAfterMs > 0:
		seen += ", wait in text and data"
	case got.Meta.RetryAfterMs > 0:
		seen += ", wait in text and `_meta`"
	default:
		seen += ", wait in text"
	}
	if match != nil {
		seconds, _ := strconv.Atoi(match[1])
		wait = time.Duration(seconds) * time.Second
	}
	time.Sleep(wait)
	if got, err := call("echo"); err != nil || got.Text != "done" {
		t.Errorf("after waiting %s: %+v, %v", wait, got, err)
	}
	return seen
}

func TestClients_ResumeStream(t *testing.T) {
	var listeners []harness.Listener
	for i, c := range clients {
		listeners = append(listeners, c.newListener(i, ""))
	}
	envoy := startEnvoy(t, startServers(t), listeners)
	for i, c := range clients {
		if c.revision != handshake { // later revisions have no resumption
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			call := c.connect(t, envoy.URL(listeners[i].Name)+"/mcp")
			if got, err := call("close_stream"); err != nil || got.Text != "done" {
				t.Fatalf("got %+v, %v", got, err)
			}
			resumed := regexp.MustCompile(`GET 200 .*resumes=\w+.* verdict=admitted`)
			waitForLog(t, envoy.AccessLog, func() bool { return resumed.MatchString(getListenerLog(envoy, listeners[i])) })
		})
	}
}

// newListener gives the client budgets of its own, and a server that speaks its revision.
func (c client) newListener(n int, policy string) harness.Listener {
	name := fmt.Sprint("client", n)
	return harness.Listener{
		Name: name, Cluster: c.revision, Filters: newLimiterFilters("name: " + name + "\n" + policy),
		AccessLog: name + " %REQ(:METHOD)% %RESPONSE_CODE% %RESP(Content-Type)% revision=%REQ(MCP-Protocol-Version)%" +
			" resumes=%REQ(Last-Event-ID)% %FILTER_STATE(wasm.mcplimit:PLAIN)%",
	}
}

func getListenerLog(envoy *harness.Envoy, listener harness.Listener) (log string) {
	for line := range strings.Lines(envoy.AccessLog()) {
		if strings.HasPrefix(line, listener.Name+" ") {
			log += line
		}
	}
	return log
}

// startServers starts a server for each revision. The one that keeps sessions makes clients fall back to the handshake.
func startServers(t *testing.T) (clusters []harness.Cluster) {
	server := mcp.NewServer(&mcp.Implementation{Name: "server", Version: "1"}, nil)
	for _, name := range []string{"echo", "close_stream"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, call *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
			if name == "close_stream" { // the client can then get the result only by resuming the stream
				call.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: 100 * time.Millisecond})
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "done"}}}, nil, nil
		})
	}
	for revision, options := range map[string]*mcp.StreamableHTTPOptions{
		handshake: {EventStore: mcp.NewMemoryEventStore(nil)},
		stateless: {Stateless: true},
	} {
		listener := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options))
		t.Cleanup(listener.Close)
		clusters = append(clusters, harness.Cluster{Name: revision, Addr: listener.Listener.Addr().String()})
	}
	return clusters
}
