package e2e

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

type bucketUsage struct {
	Name                   string
	Limit, Used, Remaining int
	ResetsAt               time.Time `json:"resets_at"`
}

func TestUsage_MatchesProxies(t *testing.T) {
	t.Parallel()
	const policy = `
base: 100000
secret: what the proxies share
global: {cluster: ratelimit, timeout: 30s}
identities: {plan: {claims: plan}}
buckets:
  large: {per: caller, limit: 10000, window: 24h, scope: global}
  small: {match: {tool: expensive}, per: caller, limit: 20, window: 24h, scope: global, cost: 2}
tiers: [{name: pro, match: {plan: pro}, limits: {small: 100}}]`
	redis, service := harness.StartRedisAndRLS(t)
	config := generateEnvoy(t, policy, append(getJWKSFlags(t), "--ratelimit", service.Addr)...)
	proxies := []generatedProxy{startGenerated(t, harness.OldestEnvoy, config), startGenerated(t, harness.NewestEnvoy, config)}
	path := harness.WriteTempFile(t, "policy.yaml", policy)
	usage := func(caller ...string) (large, small bucketUsage) {
		t.Helper()
		var parsed struct{ Buckets []bucketUsage }
		text := harness.RunCommand(t, slices.Concat([]string{"usage", path, "--ratelimit", "http://" + service.Addr, "--json"}, caller)...)
		if err := json.Unmarshal([]byte(text), &parsed); err != nil || len(parsed.Buckets) != 2 {
			t.Fatalf("%v in %s", err, text)
		}
		return parsed.Buckets[0], parsed.Buckets[1]
	}
	for _, p := range proxies {
		sendConcurrently(t, echo.WithAPIKey("k").WithHeader(siteHeader, p.site.name), 500, p.site.addr).expect(t, outcomeCounts{admitted: 500})
		p.expect(t, harness.NewToolCall("expensive", "").WithAPIKey("k"), admitted, admitted, admitted)
		p.expect(t, harness.NewToolCall("expensive", "").WithToken(newToken("ann", "pro", 0)), admitted)
	}
	counts := func() string {
		var all []string
		for _, key := range regexp.MustCompile(`mcplimit\S+`).FindAllString(harness.Require(redis.Do("KEYS *"))(t), -1) {
			if count := harness.Require(redis.Do("GET " + key))(t); !strings.HasSuffix(count, "\n0\r\n") {
				all = append(all, key+count)
			}
		}
		slices.Sort(all)
		expectEqual(t, "counters in Redis", len(all), 4)
		return strings.Join(all, "")
	}
	before := counts()

	byKey := []string{"-H", "X-Api-Key: k"}
	large, small := usage(byKey...)
	// Each proxy holds at most a twentieth of what it has spent, for each of its two workers.
	expectInRange(t, "used of the limit that has leases", large.Used, 1006, 1006+2*1006/20)
	expectEqual(t, "remaining", large.Remaining, 10000-large.Used)
	midnight := time.Now().UTC().Truncate(24 * time.Hour).Add(24 * time.Hour)
	expectInRange(t, "seconds from midnight to the reset", int(small.ResetsAt.Sub(midnight).Seconds()), -2, 2)
	toTriple := func(s bucketUsage) [3]int { return [3]int{s.Used, s.Limit, s.Remaining} }
	expectEqual(t, "the limit that has no leases", toTriple(small), [3]int{12, 20, 8})

	label := regexp.MustCompile(`caller_label=key-\w+`).FindString(waitForLogs(t, 1008, proxies)[0])
	largeByLabel, smallByLabel := usage("--label", label)
	expectEqual(t, "by label", [2][3]int{toTriple(largeByLabel), toTriple(smallByLabel)}, [2][3]int{toTriple(large), toTriple(small)})
	_, small = usage("--claims", `{"sub":"ann","iss":"`+issuer.Name+`","plan":"pro"}`)
	expectEqual(t, "by claims", toTriple(small), [3]int{4, 100, 96})
	_, small = usage("-H", "X-Api-Key: an unknown key")
	expectEqual(t, "an unknown key", toTriple(small), [3]int{0, 20, 20})

	expectEqual(t, "the counts after reading them", counts(), before)
	proxies[0].expect(t, harness.NewToolCall("expensive", "").WithAPIKey("k"), admitted, admitted, admitted, admitted, rejected)
	proxies[1].expect(t, harness.NewToolCall("expensive", "").WithAPIKey("k"), rejected)
	_, small = usage(byKey...)
	expectEqual(t, "a spent budget", toTriple(small), [3]int{20, 20, 0})
}
