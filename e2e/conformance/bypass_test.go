//go:build long

package conformance

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

// Each server prints "ran OPERATION KEY" when it runs an operation, with the key as its SDK read it. The tool export
// runs "row" for each of its rows. The tool act runs "delete" for that op on project 10, and "force" for that option.
var servers = []struct {
	name string
	argv []string
}{
	{"Go 1.9.1", []string{filepath.Join(toolsDir, "goserver")}},
	{"Go 1.2.0", []string{filepath.Join(toolsDir, "go-old", "goserver")}},
	{"TypeScript 1 on node:http", newNodeCommand("server.mjs", "1", "bare")},
	{"TypeScript 1 on Express", newNodeCommand("server.mjs", "1", "express")},
	{"TypeScript 2 on node:http", newNodeCommand("server.mjs", "2", "bare")},
	{"TypeScript 2 on Express", newNodeCommand("server.mjs", "2", "express")},
	{"Python 1", newPythonCommand("1", "server.py", "1")},
	{"Python 2", newPythonCommand("2", "server.py", "2")},
}

// canonicalBodies has the canonical request body for each operation.
var canonicalBodies = map[string]string{
	"cheap": cheap, "costly": costly, "prompt": prompt, "resource": resource,
	"row": oneRow, "delete": deletion, "force": forced,
}

// Exact paths and a listed host make it easiest for a variant to miss its endpoint.
const (
	budget       = 3
	strictPolicy = `
base: 1000000
endpoints:
  mcp:    {paths: [/mcp]}
  hosted: {paths: [/hosted], hosts: [mcp.test], protocol: mcp}
buckets:
  cheap:    {match: {class: submission, tool: cheap},                 per: [site, caller], limit: 3, window: 24h, algorithm: sliding}
  costly:   {match: {class: submission, tool: costly},                per: [site, caller], limit: 3, window: 24h, algorithm: sliding}
  prompt:   {match: {class: submission, prompt: costly},              per: [site, caller], limit: 3, window: 24h, algorithm: sliding}
  resource: {match: {class: submission, resource: "file:///costly"}, per: [site, caller], limit: 3, window: 24h, algorithm: sliding}
  row:      {match: {tool: export}, cost: {export: {argument: rows}}, per: [site, caller], limit: 3, window: 24h, algorithm: sliding}
  delete:   {match: {tool: act, arguments.op: delete}, per: [site, caller, arguments.project], limit: 3, window: 24h, algorithm: sliding}
  force:    {match: {tool: act, arguments.options.force: true},       per: [site, caller], limit: 3, window: 24h, algorithm: sliding}
unwrap: {call_tool: tool_name}`
)

// TestBypass_RequestVariants sends each variant budget+1 times, under a key of its own. Every operation that a server
// then ran for that key must have been charged to the key's budget for that operation.
func TestBypass_RequestVariants(t *testing.T) {
	// All the filters share their counts. The probe's calls read a budget, and reach no MCP server.
	clusters := []harness.Cluster{{Name: "server", Addr: load.StartTestUpstream(t)}}
	listeners := []harness.Listener{{Name: "probe", Filters: newLimiterFilters(strictPolicy)}}
	var programs []program
	for i, server := range servers {
		name := fmt.Sprint("server", i)
		programs = append(programs, startServer(t, server.argv...))
		clusters = append(clusters, harness.Cluster{Name: name, Addr: programs[i].Addr})
		listeners = append(listeners,
			harness.Listener{Name: name, Cluster: name, Filters: newLimiterFilters(strictPolicy)},
			harness.Listener{Name: name + "-open", Cluster: name})
	}
	envoy := startEnvoy(t, clusters, listeners)

	for i, server := range servers {
		t.Run(server.name, func(t *testing.T) {
			t.Parallel()
			name := fmt.Sprint("server", i)
			key := func(use string, n int) string { return fmt.Sprintf("%s-%d-%d", use, i, n) }
			for n, s := range variants {
				s.send(t, envoy.Addr(name+"-open"), key("open", n))
				for range budget + 1 {
					s.send(t, envoy.Addr(name), key("limited", n))
				}
			}
			countRuns := programs[i].countRuns
			variant{}.send(t, envoy.Addr(name), key("last", 0))
			waitForLog(t, programs[i].Log, func() bool { return countRuns("costly", key("last", 0)) > 0 })

			var runnable, admitted int
			for n, s := range variants {
				var unfiltered, limited int
				for operation := range canonicalBodies {
					runs := countRuns(operation, key("limited", n))
					unfiltered, limited = unfiltered+countRuns(operation, key("open", n)), limited+runs
					if runs == 0 {
						continue
					}
					if spent := s.getSpent(t, envoy.Addr("probe"), key("limited", n), operation); runs > spent {
						t.Errorf("%s: the server ran %s %d times, and %d were charged", s, operation, runs, spent)
					}
				}
				if n < len(canonicalVariants) && limited != budget {
					t.Errorf("%s: the server ran %d canonical calls, expected %d", s, limited, budget)
				}
				if s.mustBeServed && limited != unfiltered*budget {
					t.Errorf("%s: the server ran %d calls behind the filter, expected %d", s, limited, unfiltered*budget)
				}
				runnable, admitted = runnable+min(unfiltered, 1), admitted+min(limited, 1)
			}
			t.Logf("of %d variants, the server runs %d without the filter and %d behind it", len(variants), runnable, admitted)
		})
	}
}

// getSpent returns how much key has spent on operation, at the site that the variant targets.
func (s variant) getSpent(t *testing.T, probe, key, operation string) int {
	canonical := variant{body: canonicalBodies[operation]}
	if strings.Contains(s.line, "/hosted") {
		canonical.line = "POST /hosted HTTP/1.1"
	}
	return parseSpentBefore(t, canonical.send(t, probe, key))
}

// parseSpentBefore returns how much of a budget had been spent before the canonical call that got these response
// headers.
func parseSpentBefore(t *testing.T, header http.Header) int {
	t.Helper()
	remaining, err := strconv.Atoi(header.Get("X-RateLimit-Remaining"))
	if err != nil || header.Get("X-RateLimit-Limit") != strconv.Itoa(budget) {
		t.Fatalf("the probe matched no bucket: %v", header)
	}
	if header.Get("Retry-After") != "" {
		return budget
	}
	return budget - remaining - 1
}
