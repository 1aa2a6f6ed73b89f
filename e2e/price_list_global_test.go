package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

// With a limit of 200, a proxy fetches no more units than a call needs, so every count is exact.
const globalCredits = `
secret: what the two proxies share
global: {` + longTimeoutRLS + `}
identities: {org: {claims: org_id}}
endpoints: {usage: {paths: /usage, protocol: usage}}
buckets:
  credits:
    match: {class: submission}
    per: org
    limit: 200
    window: %s
    scope: global
    cost: {ask: 25}
    actual_cost: {meta: ` + creditsKey + `}
    refund: errors`

func TestPriceList_GlobalBucket(t *testing.T) {
	t.Parallel()
	_, service := harness.StartRedisAndRLS(t)
	clusters := []harness.Cluster{
		{Name: "ratelimit", Addr: service.Addr},
		{Name: "paid", Addr: startPaidServer(t, mcp.StreamableHTTPOptions{}).addr},
	}
	first := newDedicatedProxy(t, harness.Options{Version: harness.OldestEnvoy, Clusters: clusters})
	second := newDedicatedProxy(t, harness.Options{Version: harness.NewestEnvoy, Clusters: clusters})
	listener := func(s *site, window string) harness.Listener {
		limiter := s.newLimiter(fmt.Sprintf(globalCredits, window))
		return harness.Listener{Cluster: "paid", Filters: []string{issuer.IstioFilter, limiter.Filter()}}
	}

	t.Run("actual costs, refunds and usage", func(t *testing.T) {
		s := newSite()
		local := newCustomer(t, first.serveSite(t, s, listener(s, "1d")).addr, "initech", "free")
		remote := newCustomer(t, second.serveSite(t, s, listener(s, "1d")).addr, "initech", "free")
		// An actual cost above the reserved one is sent to the rate limit service concurrently with the response.
		waitForUsed := func(used int) {
			t.Helper()
			harness.WaitUntil(t, fmt.Sprint("the other proxy to see ", used), func() bool { return remote.getBucketStatus(t, "credits").Used >= used })
		}

		local.call(t, "ask", askInput{Credits: 40})
		waitForUsed(40)
		remote.expectUsed(t, "an expensive call on the other proxy", 40)
		local.expectUsed(t, "an expensive call", 40)

		local.call(t, "ask", askInput{Credits: 7})
		local.expectUsed(t, "a cheap call", 47)
		remote.expectUsed(t, "a refund that the first proxy holds", 65)

		expectEqual(t, "isError", local.call(t, "ask", askInput{Credits: 90, Fail: true}).IsError, true)
		local.expectUsed(t, "a failure", 47)

		local.call(t, "ask", askInput{Credits: 152})
		waitForUsed(199)
		local.expectUsed(t, "spending the refunded units", 199)
		expectEqual(t, "the last credit was rejected", remote.call(t, "search", exportInput{}).IsError, false)
		for _, c := range []*customer{local, remote} {
			expectEqual(t, "the rejecting bucket", c.call(t, "search", exportInput{}).Meta["bucket"], "credits")
		}
	})

	// The pinned service treats a month as a 30-day window aligned to the Unix epoch, which is correct only if that
	// window and the calendar month end together.
	t.Run("a service without calendar months", func(t *testing.T) {
		const thirtyDays = 30 * 24 * 60 * 60
		now := time.Now()
		outcome, failures := unavailable, 1
		if (now.Unix()/thirtyDays+1)*thirtyDays == getEndOfMonth(now).Unix() {
			outcome, failures = admitted, 0
		}
		s := newSite()
		s = second.serveSite(t, s, listener(s, "1mo"))
		search := harness.Request{Body: `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search"}}`}
		s.expect(t, search.WithToken(issuer.Sign(jwt.MapClaims{"iss": issuer.Name, "sub": "ann", "org_id": "initech"})), outcome)
		expectEqual(t, "failures", s.getMetric(t, "mcplimit_failures_total", "cause=calendar_month"), failures)
	})
}
