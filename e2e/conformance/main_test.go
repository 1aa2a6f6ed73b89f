//go:build long

// Package conformance runs the official MCP clients, servers and conformance suite, and agent frameworks,
// through a real Envoy.
package conformance

import (
	"bytes"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

var toolsDir = harness.Path(".tools", "conformance")

func TestMain(m *testing.M) {
	if _, err := harness.NewCommand("bash", "e2e/conformance/install.sh", toolsDir).Output(); err != nil {
		log.Fatal(err)
	}
	// `mcplimit run` must use the same Envoy as the other tests.
	envoy, err := harness.InstallEnvoy(harness.NewestEnvoy)
	if err == nil {
		err = os.Setenv("ENVOY", envoy)
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// newNodeCommand returns the command line of a script in node/.
func newNodeCommand(script string, args ...string) []string {
	return append([]string{"node", filepath.Join(toolsDir, "node", script)}, args...)
}

// newPythonCommand returns the command line of a script in python/, with the packages of requirements-PINS.txt. -B
// keeps bytecode out of the repository.
func newPythonCommand(pins, script string, args ...string) []string {
	interpreter := filepath.Join(toolsDir, "python-"+pins, "bin", "python")
	return append([]string{interpreter, "-B", harness.Path("e2e", "conformance", "python", script)}, args...)
}

// A syncBuffer collects a program's output while a test reads it.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *syncBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *syncBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// A program is a running server or proxy.
type program struct{ *harness.Server }

// startServer starts a program, and waits until it has printed its address.
func startServer(t *testing.T, argv ...string) program {
	t.Helper()
	return program{harness.StopOnCleanup(harness.StartServer(harness.Program{Args: argv}))(t)}
}

// countRuns returns how often the server has logged that it ran operation for caller.
func (p program) countRuns(operation, caller string) int {
	return strings.Count(p.Log(), "ran "+operation+" "+caller+"\n")
}

// waitForLog polls until done returns true. On a timeout it ends the test and shows the result of output.
func waitForLog(t *testing.T, output func() string, done func() bool) {
	t.Helper()
	if !harness.DefaultPoller.Poll(done) {
		t.Fatalf("timed out after %s, with this log:\n%s", harness.Timeout, output())
	}
}

func startEnvoy(t *testing.T, clusters []harness.Cluster, listeners []harness.Listener) *harness.Envoy {
	t.Helper()
	return harness.StopOnCleanup(harness.StartEnvoy(harness.Options{Workers: 2, Clusters: clusters, Listeners: listeners}))(t)
}

func newLimiterFilters(policy string) []string {
	return []string{harness.Limiter{Policy: policy}.Filter()}
}

// startRunCommand puts `mcplimit run` in front of a server.
func startRunCommand(t *testing.T, server program, policy string, flags ...string) program {
	t.Helper()
	args := append([]string{harness.WriteTempFile(t, "policy.yaml", policy), "--upstream", "http://" + server.Addr}, flags...)
	return program{harness.StopOnCleanup(harness.StartRunCommand(args...))(t)}
}

// startBareFilter puts the module in front of a server as Istio sets it up, and returns the proxy's address.
func startBareFilter(t *testing.T, server program, policy string) string {
	t.Helper()
	clusters := []harness.Cluster{{Name: "server", Addr: server.Addr}}
	return startEnvoy(t, clusters, []harness.Listener{{Name: "bare", Filters: newLimiterFilters(policy)}}).Addr("bare")
}

// expectDocumented fails unless docs/reference/clients.md shows a table that a test has measured.
func expectDocumented(t *testing.T, table string) {
	t.Helper()
	t.Log("\n" + table)
	if !strings.Contains(harness.ReadFile(t, harness.Path("docs/reference/clients.md")), table) {
		t.Error("docs/reference/clients.md does not show this table")
	}
}

func formatTableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
