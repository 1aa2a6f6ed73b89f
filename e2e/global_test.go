package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// A fleet is three Envoys that count in one rate limit service.
type fleet struct {
	redis   *harness.Redis
	rls     *harness.RLS
	proxies []*proxy
}

// The scenarios run one after another, because several of them stop the service.
func TestGlobal(t *testing.T) {
	t.Parallel()
	f := &fleet{}
	f.redis, f.rls = harness.StartRedisAndRLS(t, "--appendonly", "yes", "--appendfsync", "no")
	for _, version := range []string{harness.OldestEnvoy, harness.NewestEnvoy, harness.NewestEnvoy} {
		f.proxies = append(f.proxies, newDedicatedProxy(t, harness.Options{
			Version:  version,
			Clusters: []harness.Cluster{{Name: "ratelimit", Addr: f.rls.Addr}, {Name: "no-hosts"}},
			Env:      []string{"MCPLIMIT_SECRET=what the three proxies share"},
		}))
	}
	t.Run("shared budget", f.testSharedBudget)
	t.Run("every window", f.testEveryWindow)
	t.Run("tiers and costs", f.testTiersAndCosts)
	t.Run("a local rejection spends nothing", f.testLocalRejection)
	t.Run("Redis keys are hashes", f.testKeysAreHashed)
	t.Run("misconfigured", f.testMisconfiguration)
	t.Run("callouts are coalesced", f.testCoalescedCallouts)
	t.Run("large pending calls", f.testLargePendingCalls)
	t.Run("disconnect while pending", f.testDisconnectWhilePending)
	t.Run("slow service", f.testSlowRLS)
	t.Run("on_failure", f.testOnFailure)
	t.Run("outages under load", f.testOutages)
	t.Run("proxy restarts", f.testProxyRestart)
}

// A replicatedSite is one policy and one server behind each proxy of the fleet.
type replicatedSite []*site

// longTimeoutRLS has a timeout that a busy machine does not reach.
const longTimeoutRLS = "cluster: ratelimit, timeout: 30s"

// addSite gives each caller a global daily limit, which calls to /mcp and to /api both count against.
func (f *fleet) addSite(t *testing.T, limit int, extraPolicy string) replicatedSite {
	return f.addSiteWith(t, fmt.Sprintf("limit: %d", limit), longTimeoutRLS, extraPolicy)
}

// addSiteWith takes fields of that bucket, fields of `global`, and extra lines of the policy.
func (f *fleet) addSiteWith(t *testing.T, bucket, global, extraPolicy string) (sites replicatedSite) {
	t.Helper()
	s := newSite()
	limiter := s.newLimiter(fmt.Sprintf(`
preset: none
secret: {env: MCPLIMIT_SECRET}
global: {%s}
endpoints: {mcp: {paths: /mcp}, api: {paths: /api, protocol: http}}
buckets:
  quota: {per: caller, window: 24h, scope: global, %s}
%s`, global, bucket, extraPolicy) + holdHeaders)
	limiter.HostEnv = []string{"MCPLIMIT_SECRET"}
	listener := harness.Listener{BufferLimit: smallBuffer, ConnectionManagerFields: enableTrailers, Filters: []string{limiter.Filter()}}
	for _, p := range f.proxies {
		sites = append(sites, p.serveSite(t, s, listener))
	}
	return sites
}

func (sites replicatedSite) getAddrs() (addrs []string) {
	for _, s := range sites {
		addrs = append(addrs, s.addr)
	}
	return addrs
}

func (sites replicatedSite) countCallouts(t *testing.T) (total int) {
	for _, s := range sites {
		total += s.getMetric(t, "mcplimit_service_calls_total")
	}
	return total
}

// httpPath is the endpoint with `protocol: http`, where the decision does not wait for the body.
const httpPath = "/api"

// httpGet is a request to httpPath for sendConcurrently. It has no body, because a rejection on the headers closes an
// HTTP/1 connection if a body is still to come.
var httpGet = harness.Request{Method: http.MethodGet}.WithPath(httpPath)

func (f *fleet) testSharedBudget(t *testing.T) {
	for _, limit := range []int{1, 200, 2000} {
		sites := f.addSite(t, limit, "")
		addrs := sites.getAddrs()
		minimum := limit
		if limit > 200 {
			minimum = limit * 95 / 100
		}
		for name, distribute := range map[string]func(harness.Request) []outcomeCounts{
			"even": func(r harness.Request) []outcomeCounts {
				return []outcomeCounts{sendConcurrently(t, r, limit/2+8, addrs...)}
			},
			// The first two proxies then stay idle, and keep what they have leased.
			"uneven": func(r harness.Request) []outcomeCounts {
				return []outcomeCounts{sendConcurrently(t, r, limit*3/10, addrs[0]), sendConcurrently(t, r, limit*3/10, addrs[1]), sendConcurrently(t, r, limit/2+8, addrs[2])}
			},
			"on the headers": func(harness.Request) []outcomeCounts {
				return []outcomeCounts{sendConcurrently(t, httpGet, limit/2+8, addrs...)}
			},
		} {
			runnableBefore, total := sites[0].server.countRunnableCalls(t), 0
			for _, part := range distribute(echo.WithAPIKey(name)) {
				part.expectOnly(t, admitted, rejected)
				total += part[admitted]
			}
			expectInRange(t, fmt.Sprintf("admitted of %d, %s", limit, name), total, minimum, limit)
			expectEqual(t, "calls that the server ran", sites[0].server.countRunnableCalls(t)-runnableBefore, total)
		}

		before := sites.countCallouts(t)
		sendConcurrently(t, echo.WithAPIKey("even"), 40, addrs...).expect(t, outcomeCounts{rejected: 120})
		expectEqual(t, "callouts for a spent budget", sites.countCallouts(t)-before, 0)
	}

	sites := f.addSite(t, 100_000, "")
	sendConcurrently(t, echo, 1000, sites.getAddrs()...).expect(t, outcomeCounts{admitted: 3000})
	initialCallouts := sites.countCallouts(t)
	expectInRange(t, "callouts for the first 3,000 calls of 100,000", initialCallouts, 1, 1500)
	sites[0].expect(t, echo, slices.Repeat([]string{admitted}, 500)...)
	expectInRange(t, "callouts for 500 more, one at a time", sites.countCallouts(t)-initialCallouts, 1, 25)
}

// A window that the service's config lacks, or that it names otherwise, would be a failure.
func (f *fleet) testEveryWindow(t *testing.T) {
	windows := map[string]int{"1s": 1, "1m": 60, "1h": 3600, "1d": 86400, "7d": 7 * 86400, "30d": 30 * 86400}
	var buckets string
	for window := range windows {
		buckets += fmt.Sprintf("  per_%[1]s: {match: {tool: %[1]s}, limit: 5, window: %[1]s, scope: global}\n", window)
	}
	s := f.addSite(t, 100, buckets)[0]
	for window, seconds := range windows {
		header := s.expect(t, harness.NewToolCall(window, ""), admitted).Header
		expectEqual(t, window+": remaining", header.Get("X-RateLimit-Remaining"), "4")
		expectInRange(t, window+": reset", harness.Require(strconv.Atoi(header.Get("X-RateLimit-Reset")))(t), 1, seconds)
	}
}

func (f *fleet) testTiersAndCosts(t *testing.T) {
	sites := f.addSiteWith(t, "limit: 100, cost: {heavy: 7}", longTimeoutRLS, `
identities: {plan: [{header: x-plan}]}
tiers: [{match: {plan: pro}, limits: {quota: 150}}]`)
	addrs := sites.getAddrs()

	sendConcurrently(t, echo.WithAPIKey("upgrades"), 50, addrs...).expect(t, outcomeCounts{admitted: 100, rejected: 50})
	// What the service counted for calls that were then rejected is lost, since it gives no refunds.
	upgraded := sendConcurrently(t, echo.WithAPIKey("upgrades").WithHeader("X-Plan", "pro"), 50, addrs...)
	upgraded.expectOnly(t, admitted, rejected)
	expectInRange(t, "admitted after the upgrade", upgraded[admitted], 50-3*8, 50)
	sendConcurrently(t, echo.WithAPIKey("pro").WithHeader("X-Plan", "pro"), 100, addrs...).expect(t, outcomeCounts{admitted: 150, rejected: 150})

	heavy := sendConcurrently(t, harness.NewToolCall("heavy", "").WithAPIKey("heavy"), 16, addrs...)
	heavy.expectOnly(t, admitted, rejected)
	expectInRange(t, "calls of cost 7", heavy[admitted], 100/7-2, 100/7)
	expectInRange(t, "spent in all", 7*heavy[admitted]+sendConcurrently(t, echo.WithAPIKey("heavy"), 16, addrs...)[admitted], 84, 100)
}

func (f *fleet) testLocalRejection(t *testing.T) {
	sites := f.addSite(t, 10, "  rare: {match: {tool: rare}, per: caller, limit: 1, window: 24h}")
	for _, s := range sites {
		s.expect(t, harness.NewToolCall("rare", ""), admitted, rejected, rejected, rejected)
	}
	sendConcurrently(t, echo, 8, sites.getAddrs()...).expect(t, outcomeCounts{admitted: 7, rejected: 17})
}

func (f *fleet) testKeysAreHashed(t *testing.T) {
	keys := func() []string {
		return regexp.MustCompile(`(?m)^[^*$]\S*`).FindAllString(harness.Require(f.redis.Do("KEYS *"))(t), -1)
	}
	before := keys()
	for _, s := range f.addSite(t, 10, "") {
		s.expect(t, echo.WithAPIKey("sk-live-0a1b2c3d"), admitted)
		s.expect(t, echo, admitted)
	}
	added := slices.DeleteFunc(keys(), func(key string) bool { return slices.Contains(before, key) })
	expectEqual(t, "keys for two callers on three proxies", len(added), 2)
	for _, key := range added {
		if !regexp.MustCompile(`^mcplimit_day_[0-9a-f]{16,}_\d+$`).MatchString(key) {
			t.Errorf("the key %q holds more than a hash", key)
		}
	}
}
