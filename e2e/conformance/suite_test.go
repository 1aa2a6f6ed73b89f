//go:build long

package conformance

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// The suite does not test limits, so this shows only that the filter is transparent to admitted calls.
func TestOfficialSuite_SameResults(t *testing.T) {
	for _, run := range []struct{ revision, stateless string }{{"2025-11-25", "false"}, {"2026-07-28", "true"}} {
		t.Run(run.revision, func(t *testing.T) {
			addr := harness.Require(harness.FindFreeAddr())(t)
			harness.StopOnCleanup(harness.StartProgram(harness.Program{
				Args:    []string{filepath.Join(toolsDir, "everything-server"), "-http=" + addr, "-stateless=" + run.stateless},
				IsReady: func(*harness.Process) bool { return harness.IsListening(addr) },
			}))(t)
			envoy := startEnvoy(t, []harness.Cluster{{Name: "server", Addr: addr}}, []harness.Listener{
				{Name: "without"},
				{Name: "with", Filters: newLimiterFilters("base: 100000"), AccessLog: "%FILTER_STATE(wasm.mcplimit:PLAIN)%"},
			})

			without, with := runSuite(t, envoy.URL("without"), run.revision), runSuite(t, envoy.URL("with"), run.revision)
			checks := maps.Clone(with)
			maps.Copy(checks, without)
			var all string
			for check := range checks {
				if with[check] != without[check] {
					t.Errorf("%s: %q with the filter, %q without", check, with[check], without[check])
				}
				all += with[check]
			}
			passed := strings.Count(all, "SUCCESS")
			t.Logf("%d checks pass and %d fail", passed, strings.Count(all, "FAILURE"))
			if passed == 0 || !strings.Contains(envoy.AccessLog(), "verdict=admitted") {
				t.Error("the suite passed nothing through the filter")
			}
		})
	}
}

var timestamp = regexp.MustCompile(`-\d{4}-\d\d-\d\dT.*`)

// runSuite returns the statuses of each scenario's checks. The suite must pass, which lets unscored checks fail.
func runSuite(t *testing.T, url, revision string) map[string]string {
	t.Helper()
	dir := t.TempDir()
	argv := newNodeCommand("node_modules/.bin/conformance", "server", "--url", url+"/mcp", "--requirements", revision, "--output-dir", dir)
	if _, err := (harness.Command{Args: argv, MergeStderr: true}).Output(); err != nil {
		t.Errorf("the suite failed: %v", err)
	}
	files := harness.Require(filepath.Glob(filepath.Join(dir, "*", "checks.json")))(t)
	statuses := map[string]string{}
	for _, file := range files {
		var checks []struct{ ID, Status string }
		harness.RequireNoError(t, json.Unmarshal([]byte(harness.ReadFile(t, file)), &checks))
		scenario := timestamp.ReplaceAllString(filepath.Base(filepath.Dir(file)), "")
		for _, check := range checks {
			if check.Status != "INFO" { // a trace of the traffic, not a verdict
				statuses[scenario+"/"+check.ID] += check.Status + " "
			}
		}
	}
	return statuses
}
