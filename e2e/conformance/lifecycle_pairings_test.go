//go:build long

package conformance

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/conformance/lifecycle"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

// An sdk has a client program and a server program, which package lifecycle describes.
type sdk struct {
	name                     string
	revisions                []string
	clientTasks, serverTasks string // the revision whose tasks that program supports, if any
	clientArgv, serverArgv   []string
}

// Only the 1.x releases have the tasks of 2025-11-25, and only TypeScript 2 has the 2026 extension. The programs for
// Python 2 and the Go server implement the extension on their SDKs' hooks. The Go client has no hook that can read a task.
var sdks = []sdk{
	{"Go1.9.1", []string{handshake, stateless}, "", stateless,
		[]string{filepath.Join(toolsDir, "golifecycle"), "client"}, []string{filepath.Join(toolsDir, "golifecycle"), "server"}},
	{"TypeScript1.32.3", []string{handshake}, handshake, handshake,
		newNodeCommand("lifecycleclient.mjs", "1"), newNodeCommand("lifecycleserver.mjs", "1")},
	{"TypeScript2.6.0", []string{handshake, stateless}, stateless, stateless,
		newNodeCommand("lifecycleclient.mjs", "2"), newNodeCommand("lifecycleserver.mjs", "2")},
	{"Python1.30.0", []string{handshake}, handshake, handshake,
		newPythonCommand("1", "lifecycleclient.py", "1"), newPythonCommand("1", "lifecycleserver1.py")},
	{"Python2.4.1", []string{handshake, stateless}, stateless, stateless,
		newPythonCommand("2", "lifecycleclient.py", "2"), newPythonCommand("2", "lifecycleserver2.py")},
}

// A pairing is a client and a server on one revision, with a listener and counters of its own.
type pairing struct {
	name, revision   string
	hasTasks         bool
	cancelsOnTimeout bool // whether the client cancels a call that times out
	client, server   program
	listener         harness.Listener
	envoy            *harness.Envoy
}

// startPairings starts each SDK's client and server, and returns every pairing that has a revision in common.
func startPairings(t *testing.T, policy string, tools ...string) (pairings []*pairing) {
	var clients []program
	for _, s := range sdks {
		clients = append(clients, startServer(t, s.clientArgv...))
	}
	var clusters []harness.Cluster
	var listeners []harness.Listener
	for _, serverSDK := range sdks {
		server := startServer(t, slices.Concat(serverSDK.serverArgv, tools)...)
		clusters = append(clusters, harness.Cluster{Name: serverSDK.name, Addr: server.Addr})
		for i, clientSDK := range sdks {
			for _, revision := range serverSDK.revisions {
				if !slices.Contains(clientSDK.revisions, revision) {
					continue
				}
				name := fmt.Sprint("pairing", len(pairings))
				listeners = append(listeners, harness.Listener{
					Name: name, Cluster: serverSDK.name, Filters: newLimiterFilters("name: " + name + "\n" + policy),
					AccessLog: "%REQ(X-Api-Key)% %REQ(:METHOD)% %RESPONSE_CODE% flags=%RESPONSE_FLAGS%" +
						" revision=%REQ(MCP-Protocol-Version)% resumes=%REQ(Last-Event-ID)% %FILTER_STATE(wasm.mcplimit:PLAIN)%",
				})
				pairings = append(pairings, &pairing{
					name: revision + "," + clientSDK.name + "-to-" + serverSDK.name, revision: revision,
					hasTasks:         clientSDK.clientTasks == revision && serverSDK.serverTasks == revision,
					cancelsOnTimeout: clientSDK.name != "Python1.30.0",
					client:           clients[i], server: server, listener: listeners[len(pairings)],
				})
			}
		}
	}
	envoy := startEnvoy(t, clusters, listeners)
	envoy.FailOnTrap(t)
	for _, p := range pairings {
		p.envoy = envoy
	}
	return pairings
}

// A tenant is one API key, with one session of a pairing's client.
type tenant struct {
	*pairing
	t           *testing.T
	key         string
	releaseFile string
}

var (
	commandClient = harness.NewClient(harness.ClientOptions{Timeout: 30 * time.Second})
	// eventPoller has a short timeout, so that a wrong count does not cost [harness.Timeout] in each pairing.
	eventPoller = harness.Poller{Timeout: 15 * time.Second, Interval: 50 * time.Millisecond}
)

// connectTenant opens a session with an API key that is unique to the test and role.
func (p *pairing) connectTenant(t *testing.T, role string) *tenant {
	t.Helper()
	key := strings.NewReplacer("/", ".", ",", ".").Replace(t.Name()) + "." + role
	c := &tenant{p, t, key, filepath.Join(t.TempDir(), "release")}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("access log of the %s:\n%s", role, strings.Join(c.filterLog(p.envoy.AccessLog()), "\n"))
		}
	})
	c.requireSuccess(c.execute(lifecycle.Command{Operation: "connect", URL: p.envoy.URL(p.listener.Name) + "/mcp", Revision: p.revision}))
	return c
}

// execute sends a command to the client. It may be called from any goroutine.
func (c *tenant) execute(command lifecycle.Command) (got lifecycle.Outcome) {
	command.Caller, command.Job.Caller = c.key, c.key
	command.TimeoutMs = cmp.Or(command.TimeoutMs, eventPoller.Timeout.Milliseconds())
	response := commandClient.Send("http://"+c.client.Addr, harness.Request{Path: "/", Body: string(harness.Must(json.Marshal(command)))})
	if err := cmp.Or(response.Err, json.Unmarshal([]byte(response.Body), &got)); err != nil {
		return lifecycle.Outcome{Thrown: true, Text: fmt.Sprintf("the client program failed: %v: %s", err, response.Body)}
	}
	return got
}

func (c *tenant) runJob(operation, tool string, job lifecycle.Job) lifecycle.Outcome {
	job.Task = operation != "call"
	return c.execute(lifecycle.Command{Operation: operation, Tool: tool, Job: job})
}

// startCalls executes count concurrent calls, and returns a channel that receives their outcomes.
func (c *tenant) startCalls(count int, command lifecycle.Command) <-chan lifecycle.Outcome {
	command.Operation = "call"
	outcomes := make(chan lifecycle.Outcome, count)
	for range count {
		go func() { outcomes <- c.execute(command) }()
	}
	return outcomes
}

// releaseJobs ends the jobs whose ReleaseFile is c.releaseFile.
func (c *tenant) releaseJobs() { harness.RequireNoError(c.t, os.WriteFile(c.releaseFile, nil, 0o600)) }

// requireSuccess returns the outcome's text.
func (c *tenant) requireSuccess(got lifecycle.Outcome) string {
	c.t.Helper()
	if got.Thrown || got.IsError {
		c.t.Fatalf("expected a result, got %+v", got)
	}
	return got.Text
}

func (c *tenant) requireRejection(got lifecycle.Outcome, bucket string) {
	c.t.Helper()
	if !got.Thrown && !got.IsError || !strings.Contains(got.Text, "Rate limit exceeded for "+bucket) {
		c.t.Fatalf("expected a rejection by the bucket %s, got %+v", bucket, got)
	}
}

// queryTask executes an operation on a task, and returns the text of its outcome.
func (c *tenant) queryTask(operation, taskID string) string {
	c.t.Helper()
	return c.requireSuccess(c.execute(lifecycle.Command{Operation: operation, TaskID: taskID}))
}

func (c *tenant) waitForTaskStatus(taskID, status string) {
	c.t.Helper()
	eventPoller.WaitUntil(c.t, "the task status "+status, func() bool { return c.queryTask("get_task_status", taskID) == status })
}

// filterLog returns the lines of log that start with the tenant's key, without the key.
func (c *tenant) filterLog(log string) (lines []string) {
	for line := range strings.Lines(log) {
		if rest, ok := strings.CutPrefix(line, c.key+" "); ok && strings.HasSuffix(rest, "\n") {
			lines = append(lines, strings.TrimSpace(rest))
		}
	}
	return lines
}

// waitForLines waits until at least count of the tenant's lines in a log match pattern.
func (c *tenant) waitForLines(getLog func() string, count int, pattern string) {
	c.t.Helper()
	matcher := regexp.MustCompile(pattern)
	eventPoller.WaitUntil(c.t, fmt.Sprintf("%d log lines that match %q", count, pattern), func() bool {
		return len(slices.DeleteFunc(c.filterLog(getLog()), func(line string) bool { return !matcher.MatchString(line) })) >= count
	})
}

// A record is the server's count of a tenant's jobs, and the sum of the credits that the completed ones cost.
type record struct{ asked, started, failed, credits int }

func (c *tenant) getRecord() (r record) {
	for _, line := range c.filterLog(c.server.Log()) {
		switch event, credits, _ := strings.Cut(line, " "); event {
		case "asked":
			r.asked++
		case "started":
			r.started++
		case "failed":
			r.failed++
		case "completed":
			r.credits += harness.Must(strconv.Atoi(credits))
		}
	}
	return r
}

// getUsage returns the tenant's count in a bucket, from the usage endpoint.
func (c *tenant) getUsage(bucket string) int {
	c.t.Helper()
	var usage struct {
		Buckets []struct {
			Name string
			Used int
		}
	}
	response := commandClient.Send(c.envoy.URL(c.listener.Name), harness.Request{Method: "GET", Path: "/usage"}.WithAPIKey(c.key))
	harness.RequireNoError(c.t, cmp.Or(response.Err, json.Unmarshal([]byte(response.Body), &usage)))
	for _, b := range usage.Buckets {
		if b.Name == bucket {
			return b.Used
		}
	}
	c.t.Fatalf("the usage endpoint has no bucket %s: %s", bucket, response.Body)
	return 0
}

var (
	loggedCredits = regexp.MustCompile(` charges=(?:\S*,)?credits:(-?\d+)`)
	upstreamReset = regexp.MustCompile(` flags=(UC|UR|UPE) `)
)

// sumLoggedCredits returns the tenant's charges to the bucket credits, according to the access log.
func (c *tenant) sumLoggedCredits() (sum int) {
	for _, line := range c.filterLog(c.envoy.AccessLog()) {
		// Envoy logs a stream that the upstream has reset before the filter refunds it.
		isRefunded := strings.Contains(line, " awaiting=result") && upstreamReset.MatchString(line)
		if match := loggedCredits.FindStringSubmatch(line); match != nil && !isRefunded {
			sum += harness.Must(strconv.Atoi(match[1]))
		}
	}
	return sum
}

// expectConverges fails unless get returns expected before the timeout of eventPoller.
func expectConverges[T comparable](t *testing.T, description string, get func() T, expected T) {
	t.Helper()
	var got T
	if !eventPoller.Poll(func() bool { got = get(); return got == expected }) {
		t.Errorf("%s: got %+v, expected %+v", description, got, expected)
	}
}
