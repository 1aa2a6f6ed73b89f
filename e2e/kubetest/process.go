// Package kubetest is what the tests of Istio and Envoy Gateway share: a Kubernetes API server with no nodes,
// the servers behind a proxy, and its callers. Ports are fixed, because isolate.sh gives the tests a network of
// their own. It is a module so that those two, whose dependencies clash, can both import it.
package kubetest

import (
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// Start runs a program in dir, with additional environment variables, until it is stopped or the test ends.
// It panics on an error, because it also runs outside the test's goroutine.
func Start(t *testing.T, dir string, env []string, args ...string) *harness.Process {
	program := harness.Program{Args: args, Dir: dir, Env: env, StopSignal: syscall.SIGTERM}
	return harness.StopOnCleanup(harness.Must(harness.StartProgram(program)), nil)(t)
}

// Poller has a long interval because some conditions run kubectl, and others send calls that count against a limit.
var Poller = harness.Poller{Timeout: 90 * time.Second, Interval: 200 * time.Millisecond}

// Get returns the body at url whatever its status, or "" while the server is down.
func Get(url string) string {
	body, _ := harness.Get(url)
	return body
}

// GetLimiterMetrics returns the limiter's lines of a page of Prometheus metrics.
func GetLimiterMetrics(url string) string {
	return strings.Join(regexp.MustCompile(`(?m)^mcplimit_.*$`).FindAllString(Get(url), -1), "\n")
}
