package fairness

import (
	"fmt"
	"strings"
	"sync"
	"testing"
)

// A scenario is one kind of abusive traffic from a noisy neighbor, under one policy.
type scenario struct {
	name      string
	policy    policy
	sendNoise func(*noisyNeighbor)
	// floodCredential is the kind of credential that the neighbor forges by the thousand at the shared address, if any.
	// A valid one that first appears among those is indistinguishable from them, so new callers of that kind use other
	// addresses.
	floodCredential credentialKind
}

type credentialKind int

const (
	apiKeys credentialKind = iota + 1
	signedTokens
)

// A policy is the default preset with a daily quota, and what a scenario adds to that.
type policy struct {
	dailyPer string // default caller
	buckets  string // more entries of `buckets`, on one line
	settings string
}

func (p policy) String() string {
	if p.dailyPer == "" {
		p.dailyPer = "caller"
	}
	return fmt.Sprintf(`
endpoints: {mcp: {paths: "/servers/{site}/mcp"}}
buckets: {
  daily: {match: {class: submission}, unless: {tool: [research, free, wait]},
    per: %s, limit: %d, window: 24h, scope: SCOPE},
  %s}
%s`, p.dailyPer, dailyLimit, p.buckets, p.settings)
}

// TestFairness_NoisyNeighbor runs the same normal callers on two deployments of one policy. Only the second has the
// neighbor.
func TestFairness_NoisyNeighbor(t *testing.T) {
	t.Parallel()
	for _, tc := range listTestCases() {
		t.Run(tc.scenario.name, func(t *testing.T) { runInVariants(t, tc.variants, tc.scenario.run) })
	}
}

// A testCase is a scenario, and the variants in which it runs.
type testCase struct {
	scenario scenario
	variants []variant
}

func (s scenario) run(t *testing.T, v variant) {
	s.compare(t, v.deploy(t, s.policy.String()), v.deploy(t, s.policy.String()))
}

func (s scenario) compare(t *testing.T, baseline, noisy *deployment) {
	expected := s.recordResults(t, baseline, func(*noisyNeighbor) {})
	for _, e := range expected {
		if e.result.outcome != served && !e.result.isOverDailyLimit() {
			t.Fatalf("with no neighbor: %s: %v", e.call, e.result)
		}
	}
	if last := expected[len(expected)-1]; !last.result.isOverDailyLimit() {
		t.Fatalf("with no neighbor, the daily quota did not end: %s: %v", last.call, last.result)
	}

	got := s.recordResults(t, noisy, s.sendNoise)
	var differences []string
	for n := range min(len(got), len(expected)) {
		if got[n] != expected[n] {
			difference := fmt.Sprintf("%s: got %v, expected %v", got[n].call, got[n].result, expected[n].result)
			differences = append(differences, difference)
		}
		if got[n].call != expected[n].call {
			break // A caller was rejected early or late, so the rest of the two records do not line up.
		}
	}
	if len(differences) > 0 {
		shown := strings.Join(differences[:min(len(differences), 8)], "\n")
		t.Errorf("with seed %d, the neighbor changed %d of %d results:\n%s", *seed, len(differences), len(expected), shown)
	}
}

// recordResults returns the results of the normal callers. They send one round while the neighbor is sending, and one
// after it has sent everything but still holds its requests open.
func (s scenario) recordResults(t *testing.T, d *deployment, sendNoise func(*noisyNeighbor)) []entry {
	normal := newNormalCallers(t, d, s.floodCredential)
	normal.start()

	halfway := make(chan struct{})
	n := &noisyNeighbor{client: d.newClient(t), signalHalfway: sync.OnceFunc(func() { close(halfway) })}
	var noise sync.WaitGroup
	noise.Go(func() {
		defer n.signalHalfway()
		sendNoise(n)
	})
	<-halfway
	normal.sendRound()
	noise.Wait()
	normal.sendRound()
	normal.finish()
	return normal.record
}
