package fairness

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

var quotaHolders = []caller{newVerifiedUser("ann", "198.51.100.1"), newKeyCaller("bob", "198.51.100.2")}

// expectUpstreamFailures has each quota owner send calls that the server does not run.
func (c client) expectUpstreamFailures(path, status string) {
	c.t.Helper()
	for _, sender := range quotaHolders {
		c.expect(request{sender, path, echo}, 2*dailyLimit, status)
	}
}

// expectFullQuota requires that each quota owner is served exactly dailyLimit calls.
func (c client) expectFullQuota() {
	c.t.Helper()
	for _, sender := range quotaHolders {
		c.expect(sender.newRequest(echo), dailyLimit, served)
		if got := c.send(sender.newRequest(echo)); !got.isOverDailyLimit() {
			c.t.Errorf("%s, one call over the quota: got %s", sender.name, got.outcome)
		}
	}
}

func TestQuota_RefundedOnOutage(t *testing.T) {
	t.Parallel()
	var clients []client
	for _, v := range allVariants {
		c := v.deployOn(t, policy{}.String(), "late").newClient(t)
		c.expectUpstreamFailures("", "503")
		clients = append(clients, c)
	}
	listener := harness.Require(net.Listen("tcp", outageAddr))(t)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(routeToServer)}}
	server.Start()
	defer server.Close()
	for _, c := range clients {
		c.expectFullQuota()
	}
}

func TestQuota_RefundedOnRedirectAnd401(t *testing.T) {
	runInVariants(t, mainVariants, func(t *testing.T, v variant) {
		c := v.deploy(t, policy{}.String()).newClient(t)
		c.expectUpstreamFailures("/servers/main/mcp/", "307")
		c.server.rejectAll.Store(true)
		c.expectUpstreamFailures("", "401")
		c.server.rejectAll.Store(false)
		c.expectFullQuota()
	})
}

// While the table is not full, each of a caller's many URIs keeps a counter of its own.
func TestQuota_ExactForManyURIs(t *testing.T) {
	const uris = 5000
	const twiceEach = highLimits + `buckets:
  reads: {match: {method: resources/read}, per: [caller, resource], limit: 2, window: 24h, scope: SCOPE}`
	reader := newVerifiedUser("reader", "198.51.100.1")
	runInVariants(t, mainVariants, func(t *testing.T, v variant) {
		c := v.deploy(t, twiceEach).newClient(t)
		read := func(n int) result { return c.send(reader.newRequest(formatResourceRead(1, fmt.Sprint(n)))) }
		first := sendConcurrently(uris/maxBatch, 2, func(n int) result { return c.send(reader.newRequest(formatResourceBatch(n))) })
		second := sendConcurrently(uris, 8, func(n int) result {
			got := read(n)
			return result{outcome: got.outcome + ", leaving " + got.remaining}
		})
		const sample = 8
		third := sendConcurrently(sample, sample, func(n int) result { return read(n * uris / sample) })
		if first[served] != uris/maxBatch || second[served+", leaving 0"] != uris {
			t.Errorf("the batches of first reads got %v, and the second reads %v", first, second)
		}
		if third.countMatching("rate_limited") != sample {
			t.Errorf("a sample of third reads got %v, expected all rejected", third)
		}
	})
}

// A one-second window has no leases, so a unit taken from the tenant's count for a rejected call would be lost.
func TestQuota_RejectionsDoNotChargeTenant(t *testing.T) {
	const perSecond = `
identities: {tenant: {claims: org_id}}
buckets:
  everyone: {match: {class: submission}, per: tenant, limit: 20, window: 1s, scope: SCOPE}
  one_user: {match: {class: submission}, per: [tenant, caller], limit: 2, window: 1s, scope: SCOPE}`
	heavyUser := newTokenCaller(issuer.Token{User: "heavy", Tenant: "acme"}, sharedAddress)
	otherUser := newTokenCaller(issuer.Token{User: "other", Tenant: "acme"}, sharedAddress)
	runInVariants(t, []variant{{istio, "global"}, {standalone, "global"}}, func(t *testing.T, v variant) {
		c := v.deploy(t, perSecond).newClient(t)
		var bursts sync.WaitGroup
		defer bursts.Wait()
		for range 4 {
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
			bursts.Go(func() {
				got := sendConcurrently(25, 25, func(int) result { return c.send(heavyUser.newRequest(echo)) })
				if got.countMatching("rate_limited") == 0 {
					t.Errorf("25 calls at once got %v, expected rejections", got)
				}
			})
			time.Sleep(time.Second / 2)
			c.expect(otherUser.newRequest(echo), 1, served)
		}
	})
}
