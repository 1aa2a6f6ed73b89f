// Package e2e tests the built module in real Envoys, with four workers each.
//
// Starting an Envoy compiles the module, so most tests share one Envoy of each version, and
// add to it a site of their own: a listener, a policy and a server that records what it got.
package e2e

import (
	"flag"
	"fmt"
	"log"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

func TestMain(m *testing.M) {
	// Most tests wait more than they compute.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	// The tests' fixed windows are a day long. Let none of them end during the run.
	harness.AvoidMidnight(5 * time.Minute)

	// The official SDK's server, without sessions and with them.
	for name, flags := range map[string][]string{"stateless": nil, "sessions": {"-sessions", "-stream"}} {
		server, err := harness.StartMCPServer(flags...)
		if err != nil {
			log.Fatal(err)
		}
		defer server.Stop()
		for _, p := range sharedProxies {
			p.options.Clusters = append(p.options.Clusters, harness.Cluster{Name: name, Addr: server.Addr})
		}
	}
	for _, p := range sharedProxies {
		defer p.stop()
	}
	m.Run()
}

// A proxy is an Envoy in front of the tests' upstream, to which tests add sites.
type proxy struct {
	*harness.Envoy
	options harness.Options
	mu      sync.Mutex
}

var sharedProxies = []*proxy{
	{options: harness.Options{Version: harness.OldestEnvoy}},
	{options: harness.Options{Version: harness.NewestEnvoy}},
}

// runOnSharedProxies runs a test on the shared Envoy of each version.
func runOnSharedProxies(t *testing.T, test func(*testing.T, *proxy)) {
	t.Parallel()
	for _, p := range sharedProxies {
		t.Run(p.options.Version, func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

// newDedicatedProxy returns a proxy that starts with its first site and stops with the test.
func newDedicatedProxy(t *testing.T, options harness.Options) *proxy {
	p := &proxy{options: options}
	t.Cleanup(p.stop)
	return p
}

func (p *proxy) stop() {
	if p.Envoy != nil {
		p.Stop()
	}
}

// A site is one listener with a server of its own behind it.
type site struct {
	name   string // of the listener and of the policy
	addr   string
	proxy  *proxy
	server *server
}

var siteCount atomic.Int64

func newSite() *site {
	s := &site{name: fmt.Sprint("site", siteCount.Add(1)), server: newServer()}
	servers.Store(s.name, s.server)
	return s
}

// newLimiter returns the module as Istio configures it. The policy gets the site's name, which separates its counts
// from those of the other sites.
func (s *site) newLimiter(policy string) harness.Limiter {
	return harness.Limiter{Policy: policy + "\nname: " + s.name, StopIteration: strings.Contains(policy, holdHeaders)}
}

// holdHeaders is for the policy of a test with many rejections. It holds the headers, as the generated config does,
// so that a rejection resets nothing and is sent at once.
const holdHeaders = "\nhold_headers: true # for StopIteration\n"

// addSite adds a site whose only filter is the module with this policy.
func (p *proxy) addSite(t *testing.T, policy string) *site {
	t.Helper()
	return p.addSiteWith(t, harness.Listener{}, policy)
}

// addSiteWith does the same on listener, whose filters come ahead of the module.
func (p *proxy) addSiteWith(t *testing.T, listener harness.Listener, policy string) *site {
	t.Helper()
	s := newSite()
	listener.Filters = append(listener.Filters, s.newLimiter(policy).Filter())
	return p.serveSite(t, s, listener)
}

// serveSite adds a site's listener to the proxy, or replaces it. The test fails if the module traps.
func (p *proxy) serveSite(t *testing.T, s *site, listener harness.Listener) *site {
	t.Helper()
	addr := harness.Require(p.setListener(s, listener))(t)
	if s.proxy == p {
		return s
	}
	p.FailOnTrap(t)
	return &site{name: s.name, addr: addr, proxy: p, server: s.server}
}

func (p *proxy) setListener(s *site, listener harness.Listener) (addr string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	listener.Name = s.name
	listener.VirtualHostFields = fmt.Sprintf("request_headers_to_add: [{header: {key: %s, value: %s}}]", siteHeader, s.name)
	options := p.options
	options.Listeners = []harness.Listener{listener}
	for _, other := range p.options.Listeners {
		if other.Name != s.name {
			options.Listeners = append(options.Listeners, other)
		}
	}
	if p.Envoy == nil {
		options.Clusters = append(options.Clusters,
			harness.Cluster{Name: "server", Addr: getUpstreamAddr()},
			harness.Cluster{Name: "server-http2", Addr: getUpstreamAddr(), HTTP2: true})
		p.Envoy, err = harness.StartEnvoy(options)
	} else {
		err = p.Reload(options.Listeners...)
	}
	if err != nil {
		return "", err
	}
	p.options.Listeners = options.Listeners
	return p.Addr(s.name), nil
}

// getStat returns one of Envoy's counters or gauges, or 0 if it has not been used.
func (p *proxy) getStat(t *testing.T, name string) int {
	t.Helper()
	stats := harness.Require(p.GetStats())(t)
	return int(stats[name])
}

// getMetric returns one of the module's metrics for this site's policy. Each label is "name=value".
func (s *site) getMetric(t *testing.T, name string, labels ...string) int {
	t.Helper()
	time.Sleep(harness.MetricsLag)
	return s.proxy.getStat(t, strings.Join(append([]string{"wasmcustom." + name, "policy=" + s.name}, labels...), ";"))
}

// waitForStreams waits until the listener has n requests open.
func (s *site) waitForStreams(t *testing.T, n int) {
	t.Helper()
	harness.WaitUntil(t, fmt.Sprint(n, " open streams"), func() bool {
		return s.proxy.getStat(t, "http."+s.name+".downstream_rq_active") == n
	})
}

func expectEqual[V comparable](t *testing.T, description string, got, expected V) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %v, expected %v", description, got, expected)
	}
}

func expectInRange(t *testing.T, description string, got, minimum, maximum int) {
	t.Helper()
	t.Logf("%s: %d", description, got)
	if got < minimum || got > maximum {
		t.Errorf("%s: got %d, expected %d to %d", description, got, minimum, maximum)
	}
}
