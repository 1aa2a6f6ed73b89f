//go:build long

// Package upgrade tests that the module takes over the counts of each released one, in an Envoy that keeps running.
// It builds the released modules from the repository's history, so it needs a clone that is not shallow.
package upgrade

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

// A release is a commit whose module stores counts in format 1, in shared data and in Redis.
type release struct {
	commit               string
	extraBuckets         string   // entries of `buckets` that only this release and later ones can load
	extraBudgets         []budget // of those buckets
	releasesOnDisconnect bool     // it releases a permit as soon as the client disconnects
}

var releases = []release{
	{commit: "0cc1258", releasesOnDisconnect: true},
	{
		commit: "e127c4c",
		extraBuckets: `
  monthly:  {match: {tool: monthly}, per: caller, limit: 5, window: 1mo}`,
		extraBudgets: []budget{{"monthly", 5, 2}},
	},
}

// Each bucket matches its own tools. The token bucket refills one unit a day, which no test observes.
const commonPolicy = `
base: 1000000
secret: what the proxies share
global: {cluster: ratelimit, timeout: 30s}
buckets:
  fixed:    {match: {tool: fixed}, per: caller, limit: 5, window: 24h}
  sliding:  {match: {tool: sliding}, per: caller, limit: 5, window: 24h, algorithm: sliding}
  tokens:   {match: {tool: tokens}, per: caller, limit: 5, window: 5d, algorithm: token_bucket}
  running:  {match: {tool: running}, per: caller, limit: 5, algorithm: in_flight}
  global:   {match: {tool: global}, per: caller, limit: 5, window: 24h, scope: global}
  leased:   {match: {tool: leased}, per: caller, limit: 400, window: 24h, scope: global}
  per_tool: {match: {tool: each_*}, per: [caller, tool], limit: 5, window: 24h}
  per_site: {match: {tool: site}, per: [site, caller], limit: 5, window: 24h}
  shared:   {match: {tool: shared}, limit: 20, window: 24h}`

// A budget is a tool, how many calls of it a caller may make, and how many it makes before the upgrade.
type budget struct {
	tool         string
	limit, spent int
}

var (
	perCallerBudgets = []budget{
		{"fixed", 5, 2}, {"sliding", 5, 2}, {"tokens", 5, 2}, {"global", 5, 2}, {"site", 5, 2},
		{"each_a", 5, 1}, {"each_b", 5, 5}, {"each_c", 5, 0},
		// After this many calls the proxy holds a lease, which the new module must continue to spend.
		{"leased", 400, 150},
	}
	permits      = budget{"running", 5, 2}
	sharedBudget = budget{"shared", 20, 7}
)

// A caller's headers give it its own address, so that the rejections of one do not delay those of another.
type caller struct {
	name    string
	headers [][2]string
}

// newCallers returns one caller of each kind. Tests that share a Redis must pass different ids.
func newCallers(id int) []caller {
	name := fmt.Sprint("caller-", id)
	forwardedFor := func(host int) [2]string {
		return [2]string{"X-Forwarded-For", fmt.Sprintf("2001:db8:%d:%d::1", id, host)}
	}
	return []caller{
		{"verified", [][2]string{forwardedFor(1), {"Authorization", issuer.Token{User: name}.Bearer()}}},
		{"key", [][2]string{forwardedFor(2), {"X-Api-Key", name}}},
		{"address", [][2]string{forwardedFor(3)}},
	}
}

func (c caller) newToolCall(tool string) load.Request {
	return load.Request{Path: "/mcp", Headers: c.headers, Body: load.Text.Call(tool, 0)}
}

func TestUpgrade_KeepsCounts(t *testing.T) {
	_, rls := harness.StartRedisAndRLS(t)
	testID := 0
	for _, r := range releases {
		t.Run(r.commit, func(t *testing.T) {
			module := r.buildModule(t)
			harness.AvoidMidnight(10 * time.Minute)
			for _, version := range harness.EnvoyVersions {
				testID++
				t.Run(version, func(t *testing.T) {
					r.testUpgrade(startProxy(t, version, module, commonPolicy+r.extraBuckets, rls), newCallers(testID))
				})
			}
		})
	}
}

func (r release) testUpgrade(p *proxy, callers []caller) {
	budgets := slices.Concat(perCallerBudgets, r.extraBudgets)
	var oldCalls []*load.Conn
	for _, c := range callers {
		for _, b := range budgets {
			p.spendBudget(c, b, 0, b.spent)
		}
		oldCalls = append(oldCalls, p.acquirePermits(c, permits.spent)...)
	}
	p.spendBudget(callers[0], sharedBudget, 0, sharedBudget.spent)

	p.replaceModule()

	for _, c := range callers {
		for _, b := range budgets {
			p.spendBudget(c, b, b.spent, b.limit)
			p.expectRejected(c, b)
		}
		p.acquirePermits(c, permits.limit-permits.spent)
		p.expectRejected(c, permits)
	}
	p.spendBudget(callers[1], sharedBudget, sharedBudget.spent, sharedBudget.limit)
	p.expectRejected(callers[2], sharedBudget)

	// The released module still serves the calls that began on it. It must release their permits, and no others.
	if r.releasesOnDisconnect {
		load.Close(oldCalls...)
	} else {
		p.finishOldCalls()
	}
	p.waitForOpenRequests(len(callers) * (permits.limit - permits.spent))
	for _, c := range callers {
		p.acquirePermits(c, permits.spent)
		p.expectRejected(c, permits)
	}
}

// buildModule builds the release with its own Makefile, and returns the module's path.
func (r release) buildModule(t *testing.T) string {
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	harness.NewCommand("git", "archive", "--output", archive, r.commit).Run(t)
	harness.NewCommand("tar", "-xf", archive, "-C", dir).Run(t)
	harness.NewCommand("make", "-C", dir, "module").Run(t)
	return filepath.Join(dir, "dist", "mcplimit.wasm")
}
