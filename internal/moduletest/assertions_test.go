package moduletest

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// checkCharged requires a request to be admitted, and checks in the metrics that exactly the expected buckets were
// charged.
func (g *gateway) checkCharged(r request, expected ...string) *exchange {
	g.t.Helper()
	before := g.Scrape()
	x := g.requireAdmitted(1, r)
	got := listAdmittingBuckets(before, g.Scrape())
	if expected = slices.Sorted(slices.Values(strings.Fields(strings.Join(expected, " ")))); !slices.Equal(got, expected) {
		g.t.Errorf("charged %v, expected %v: %v", got, expected, x)
	}
	return x
}

// listAdmittingBuckets returns the sorted names of the buckets that admitted a call between two scrapes.
func listAdmittingBuckets(before, after map[string]int64) (names []string) {
	for metric, value := range after {
		_, labels, _ := strings.Cut(metric, ";bucket=")
		if name, isAdmitted := strings.CutSuffix(labels, ";outcome=admitted"); isAdmitted && value != before[metric] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// A callerPair is two requests, and whether they share a counter.
type callerPair struct {
	first, second request
	sharesCounter bool
}

const sameCounter, separateCounters = true, false

// checkCallers checks whether each pair shares a counter. In policy, bucket must allow one call a minute.
func checkCallers(t *testing.T, policy, bucket string, rows map[string]callerPair) {
	g := startGateway(t, policy)
	runSubtests(g, rows, func(row callerPair) {
		g.advanceClock(2 * time.Minute)
		g.requireAdmitted(1, row.first)
		if !row.sharesCounter {
			g.requireAdmitted(1, row.second)
		}
		g.requireRejected(row.second, bucket)
	})
}

// raceWorkers has every worker make n calls, interleaved at each access to the store, and counts those admitted.
// The requests are assigned to the workers round-robin.
func (g *gateway) raceWorkers(seed, n int, requests ...request) (admitted int) {
	g.t.Helper()
	var all []*exchange
	var tasks []func()
	for i, worker := range g.Workers {
		tasks = append(tasks, func() {
			for range n {
				x := g.sendHeadersTo(worker, requests[i%len(requests)]).sendBody()
				all = append(all, x)
			}
		})
	}
	g.Store.Race(uint64(seed), tasks...)
	for _, x := range all {
		if x.finish().reachedUpstream() {
			admitted++
		} else {
			x.requireFields(fields{"log.verdict": "refused"})
		}
	}
	return admitted
}

// windowAlgorithms are those that count calls in a window.
var windowAlgorithms = []string{"fixed", "sliding", "token_bucket"}

func forEachAlgorithm(t *testing.T, test func(t *testing.T, algorithm string)) {
	for _, algorithm := range windowAlgorithms {
		t.Run(algorithm, func(t *testing.T) { test(t, algorithm) })
	}
}
