//go:build long

package conformance

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

func newInFlightPolicy(limit int) string {
	return fmt.Sprintf(`
buckets:
  running: {match: {class: submission}, per: caller, limit: %d, algorithm: in_flight}`, limit)
}

const permits = 2

// The server sends a progress event before it sleeps, which the filter must not read as the result.
var slowCall = formatToolCall(`"name":"slow","_meta":{"progressToken":1}`)

// Up to revision 2025-11-25 a disconnect does not cancel a call, so the server continues to run it.
func TestPermit_HeldAfterDisconnect(t *testing.T) {
	for _, major := range []string{"1", "2"} {
		for _, format := range []string{"json", "sse"} {
			argv := newPythonCommand(major, "sessionserver.py", major, format)
			t.Run("Python "+major+"/"+format+"/run", func(t *testing.T) {
				t.Parallel()
				server := startServer(t, argv...)
				abandonCalls(t, server, startRunCommand(t, server, newInFlightPolicy(permits)).Addr)
			})
			t.Run("Python "+major+"/"+format+"/istio", func(t *testing.T) {
				t.Parallel()
				server := startServer(t, argv...)
				abandonCalls(t, server, startBareFilter(t, server, newInFlightPolicy(permits)))
			})
		}
	}
}

// abandonCalls sends slow calls and disconnects after each. The server prints how many are running whenever one starts.
func abandonCalls(t *testing.T, server program, proxy string) {
	const calls = 30
	session := openSession(t, proxy, "key")
	for n := 1; n <= calls; n++ {
		body := strings.Replace(slowCall, `"id":1`, fmt.Sprint(`"id":`, n), 1)
		conn := variant{headers: session, body: body}.write(t, proxy, "key")
		waitForLog(t, server.Log, func() bool { return strings.Count(server.Log(), "running ") >= min(n, permits) })
		time.Sleep(50 * time.Millisecond) // for the call to start, if it was admitted
		conn.Close()
	}

	// Another caller is still served, and its call comes after all those in the server's output.
	variant{headers: openSession(t, proxy, "other"), body: formatToolCall(`"name":"echo"`)}.send(t, proxy, "other")
	waitForLog(t, server.Log, func() bool { return strings.Contains(server.Log(), "ran echo") })
	reached := func(running int) bool { return strings.Contains(server.Log(), fmt.Sprintln("running", running)) }
	if !reached(permits) || reached(permits+1) {
		t.Errorf("expected a maximum concurrency of %d:\n%s", permits, server.Log())
	}
}

// Some clients close the stream as soon as they have the result, and others call again while it is still open.
// Neither has a call running.
func TestPermit_SequentialCalls(t *testing.T) {
	const calls = 40
	for format, contentType := range map[string]string{
		"json": "application/json", "sse": "text/event-stream", "lingering": "text/event-stream",
	} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			clusters := []harness.Cluster{
				{Name: handshake, Addr: startServer(t, newPythonCommand("1", "sessionserver.py", "1", format)...).Addr},
				{Name: stateless, Addr: startServer(t, newPythonCommand("2", "sessionserver.py", "2", format)...).Addr},
			}
			var listeners []harness.Listener
			for i, c := range clients {
				listeners = append(listeners, c.newListener(i, newInFlightPolicy(1)))
			}
			envoy := startEnvoy(t, clusters, listeners)

			for i, c := range clients {
				t.Run(c.name+" "+c.revision, func(t *testing.T) {
					call := c.connect(t, envoy.URL(listeners[i].Name)+"/mcp")
					for n := 1; n <= calls; n++ {
						if got, err := call("echo"); err != nil || got.Text != "done" {
							t.Fatalf("call %d: %+v, %v", n, got, err)
						}
					}
					log := func() string { return getListenerLog(envoy, listeners[i]) }
					waitForLog(t, log, func() bool { return strings.Count(log(), "method=tools/call") == calls })
					expected := regexp.MustCompile(contentType + ".* revision=" + c.revision + " .*method=tools/call")
					if len(expected.FindAllString(log(), -1)) != calls {
						t.Errorf("not every response was %s on %s:\n%s", contentType, c.revision, log())
					}
				})
			}
		})
	}
}
