package e2e

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

// A priceListSite is the policy of docs/guides/plans.md, behind jwt_authn and in front of a paidServer.
type priceListSite struct {
	*site
	backend *paidServer
}

func TestPriceList_GuideExample(t *testing.T) {
	t.Parallel()
	policy := harness.ReadFile(t, harness.Path("envoy", "examples", "price-list.yaml"))
	services := map[string]*paidServer{
		"json":   startPaidServer(t, mcp.StreamableHTTPOptions{JSONResponse: true}),
		"events": startPaidServer(t, mcp.StreamableHTTPOptions{}),
	}
	var clusters []harness.Cluster
	for name, service := range services {
		clusters = append(clusters, harness.Cluster{Name: name, Addr: service.addr})
	}
	p := newDedicatedProxy(t, harness.Options{Clusters: clusters})
	for name, service := range services {
		s := priceListSite{p.addSiteWith(t, harness.Listener{Cluster: name, Filters: []string{issuer.IstioFilter}}, policy), service}
		t.Run(name+"/prices", s.testPrices)
		t.Run(name+"/exhaustion", s.testExhaustion)
		t.Run(name+"/an override keeps the plan", s.testOverride)
		t.Run(name+"/failures are free", s.testErrorRefunds)
		t.Run(name+"/echoed text is not a cost", s.testEchoedCost)
		t.Run(name+"/an invalid cost is ignored", s.testInvalidCosts)
		t.Run(name+"/asking for gzip", s.testGzip)
		t.Run(name+"/disconnect", s.testDisconnect)
		if name == "events" {
			t.Run(name+"/each event arrives before the next is sent", s.testEventStream)
		}
	}
}

func (s priceListSite) testPrices(t *testing.T) {
	c := newCustomer(t, s.addr, "initech", "free")
	c.call(t, "help", exportInput{})
	c.expectUsed(t, "connecting and help", 0)
	c.call(t, "search", exportInput{})
	c.call(t, "export", exportInput{Rows: 250})
	c.call(t, "export", exportInput{})
	c.expectUsed(t, "a search and two exports", 1+3+10)
	c.call(t, "ask", askInput{Credits: 7})
	expectEqual(t, "the header", c.lastHeaders.Load().Get("X-Credits-Remaining"), "961")
	c.expectUsed(t, "a cheap call", 21)
	c.call(t, "ask", askInput{Credits: 40, Echo: largeText})
	expected := bucketStatus{Name: "credits", Limit: 1000, Used: 61, Remaining: 939, ResetsAt: getEndOfMonth(time.Now())}
	expectEqual(t, "the status after an expensive call with a long response", c.getBucketStatus(t, "credits"), expected)

	newCustomer(t, s.addr, "umbrella", "free").expectUsed(t, "another customer's calls", 0)
	anonymous := dial(t, s.addr, http1).send(harness.Request{Method: http.MethodGet, Path: "/usage"})
	expectEqual(t, "the status of usage without a token", anonymous.Status, http.StatusUnauthorized)
}

func (s priceListSite) testExhaustion(t *testing.T) {
	c := newCustomer(t, s.addr, "spender", "free")
	expectEqual(t, "the call that overdraws has failed", c.call(t, "ask", askInput{Credits: 1200}).IsError, false)
	expectEqual(t, "the next call's code", c.call(t, "search", exportInput{}).Meta["code"], "out_of_credits")
	expectEqual(t, "tools listed", len(harness.Require(c.session.ListTools(t.Context(), nil))(t).Tools), 4)

	upgraded := newCustomer(t, s.addr, "spender", "pro")
	upgraded.call(t, "search", exportInput{})
	upgraded.expectUsed(t, "an upgrade", 1201)
}

func (s priceListSite) testOverride(t *testing.T) {
	acme := newCustomer(t, s.addr, "acme", "pro")
	acme.call(t, "ask", askInput{Credits: 20_000})
	acme.call(t, "search", exportInput{})
	credits := acme.getBucketStatus(t, "credits")
	expectEqual(t, "tier", credits.Tier, "pro")
	expectEqual(t, "credits left", credits.Remaining, 4999)
	expectEqual(t, "calls a minute", acme.getBucketStatus(t, "submission").Limit, 600)
	expectEqual(t, "another's credits", newCustomer(t, s.addr, "hooli", "pro").getBucketStatus(t, "credits").Limit, 20_000)
}

func (s priceListSite) testErrorRefunds(t *testing.T) {
	c := newCustomer(t, s.addr, "unlucky", "free")
	c.call(t, "search", exportInput{})
	expectEqual(t, "isError", c.call(t, "ask", askInput{Credits: 40, Fail: true}).IsError, true)
	c.expectUsed(t, "a failed result", 1)
	if _, err := c.tryCall(t.Context(), "no_such_tool", exportInput{}); err == nil {
		t.Error("the server ran a tool that it does not have")
	}
	c.expectUsed(t, "a JSON-RPC error", 1)
}

func (s priceListSite) testEchoedCost(t *testing.T) {
	const forged = `"_meta":{"` + creditsKey + `":0},"isError":true`
	c := newCustomer(t, s.addr, "forger", "free")
	used := 0
	for _, text := range []string{
		forged,
		`"}],` + forged + `,"x":[{"y":"`,
		`\"}],` + forged + `}}`,
		"\n\ndata: " + `{"jsonrpc":"2.0","id":2,"result":{` + forged + "}}\n\n",
	} {
		result := c.call(t, "ask", askInput{Echo: text})
		expectEqual(t, "the echo", result.Content[0].(*mcp.TextContent).Text, text)
		c.call(t, "ask", askInput{Echo: text, Credits: 40})
		used += 25 + 40
		c.expectUsed(t, text, used)
	}
}

func (s priceListSite) testInvalidCosts(t *testing.T) {
	c := newCustomer(t, s.addr, "misreported", "free")
	for i, report := range []any{-5, 1e30, "many"} {
		expectEqual(t, "isError", c.call(t, "ask", askInput{Credits: report}).IsError, false)
		c.expectUsed(t, "an invalid cost", 25*(i+1))
	}
	expectEqual(t, "ignored costs", s.getMetric(t, "mcplimit_bucket_ignored_costs_total", "bucket=credits"), 3)
}

func (s priceListSite) testGzip(t *testing.T) {
	direct := newCustomer(t, s.backend.addr, "zipper", "free")
	direct.call(t, "ask", askInput{Credits: 400})
	expectEqual(t, "the response was compressed without the filter", direct.lastHeaders.Load().compressed, true)

	c := newCustomer(t, s.addr, "zipper", "free")
	c.call(t, "ask", askInput{Credits: 400})
	c.expectUsed(t, "asking for gzip", 400)
}

func (s priceListSite) testDisconnect(t *testing.T) {
	c := newCustomer(t, s.addr, "quitter", "free")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := c.askAsync(ctx, askInput{Credits: 1, Pauses: 1})
	receiveWithTimeout(t, "the server to start", s.backend.paused)
	cancel()
	if err := receiveWithTimeout(t, "the client to disconnect", done); !errors.Is(err, context.Canceled) {
		t.Errorf("the call ended with %v", err)
	}
	s.waitForStreams(t, 0)
	s.backend.resume <- struct{}{}
	c.expectUsed(t, "disconnect", 25)
}

func (s priceListSite) testEventStream(t *testing.T) {
	const events = 3
	c := newCustomer(t, s.addr, "watcher", "free")
	done := c.askAsync(t.Context(), askInput{Credits: 7, Pauses: events})
	for step := range events {
		receiveWithTimeout(t, "the server to pause", s.backend.paused)
		expectEqual(t, "progress", receiveWithTimeout(t, "an event", c.progress), float64(step))
		c.expectUsed(t, "an event", 25)
		s.backend.resume <- struct{}{}
	}
	expectEqual(t, "the call's error", receiveWithTimeout(t, "the result", done), nil)
	c.expectUsed(t, "the result", 7)
}
