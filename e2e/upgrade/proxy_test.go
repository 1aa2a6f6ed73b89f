//go:build long

package upgrade

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

const (
	workers = 2
	// moduleHeader is the response header in which a listener names its module.
	moduleHeader = "x-module"
)

// A proxy is an Envoy with the module's two stages around jwt_authn, as under Istio.
type proxy struct {
	*harness.Envoy
	t              *testing.T
	policy         string
	module         string // the path of the module that every response must pass through
	finishOldCalls func() // makes the server finish the open calls that began before replaceModule
}

func startProxy(t *testing.T, version, module, policy string, rls *harness.RLS) *proxy {
	oldServer, finish := startOldServer(t)
	p := &proxy{t: t, policy: policy, module: module, finishOldCalls: finish}
	p.Envoy = harness.StopOnCleanup(harness.StartEnvoy(harness.Options{
		Version: version,
		Workers: workers,
		Clusters: []harness.Cluster{
			{Name: "old-server", Addr: oldServer},
			{Name: "new-server", Addr: load.StartTestUpstream(t)},
			{Name: "ratelimit", Addr: rls.Addr},
		},
		Listeners: []harness.Listener{p.newListener("old-server")},
	}))(t)
	return p
}

// startOldServer starts the server behind the released module. It keeps the calls of permits.tool open until finish
// is called, and responds to the others at once.
func startOldServer(t *testing.T) (addr string, finish func()) {
	finished := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		if string(body) == string(caller{}.newToolCall(permits.tool).Body) {
			w.(http.Flusher).Flush()
			select {
			case <-finished:
			case <-r.Context().Done():
			}
		}
		fmt.Fprint(w, `data: {"jsonrpc":"2.0","id":1,"result":{"content":[]}}`+"\n\n")
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), sync.OnceFunc(func() { close(finished) })
}

func (p *proxy) newListener(cluster string) harness.Listener {
	stage := func(name string) string {
		return harness.Limiter{Policy: p.policy + "\nstage: " + name, Module: p.module}.Filter()
	}
	return harness.Listener{
		Name:                    "mcp",
		Cluster:                 cluster,
		Filters:                 []string{stage("before_auth"), issuer.IstioFilter, stage("after_auth")},
		ConnectionManagerFields: "xff_num_trusted_hops: 1",
		VirtualHostFields:       fmt.Sprintf("response_headers_to_add: [{header: {key: %s, value: %q}}]", moduleHeader, p.module),
	}
}

// replaceModule loads the current module, and waits until every worker uses it for new connections.
func (p *proxy) replaceModule() {
	p.module = harness.ModulePath()
	harness.RequireNoError(p.t, p.Reload(p.newListener("new-server")))
	harness.WaitUntil(p.t, "the new module", func() bool {
		conns := load.NewConns(p.Addr("mcp"), 8*workers, false)
		defer load.Close(conns...)
		for _, conn := range conns {
			response, err := conn.Do(caller{}.newToolCall("uncounted"))
			if err != nil || response.Header.Get(moduleHeader) != p.module {
				return false
			}
		}
		return true
	})
}

// dial returns a connection that closes when the test ends. Envoy balances the open ones over its workers.
func (p *proxy) dial() *load.Conn {
	conn := load.NewConns(p.Addr("mcp"), 1, false)[0]
	p.t.Cleanup(func() { load.Close(conn) })
	return conn
}

// isAdmitted reports whether the call was admitted. It ends the test if the call was neither admitted nor rejected.
func (p *proxy) isAdmitted(response load.Response, err error) bool {
	p.t.Helper()
	if err != nil || response.Status != http.StatusOK || response.Header.Get(moduleHeader) != p.module {
		p.t.Fatalf("got %v, %v, expected 200 through %s", response, err, p.module)
	}
	return response.Header.Get("Retry-After") == ""
}

// spendBudget raises c's count in b from one value to another, and checks X-RateLimit-Remaining after each call.
func (p *proxy) spendBudget(c caller, b budget, from, to int) {
	p.t.Helper()
	conn := p.dial()
	for spent := from + 1; spent <= to; spent++ {
		response, err := conn.Do(c.newToolCall(b.tool))
		admitted, remaining := p.isAdmitted(response, err), response.Header.Get("X-RateLimit-Remaining")
		if !admitted || remaining != strconv.Itoa(b.limit-spent) {
			p.t.Errorf("%s, call %d of %d to %s: admitted is %t, with %s remaining",
				c.name, spent, b.limit, b.tool, admitted, remaining)
			return
		}
	}
}

// acquirePermits starts count calls that stay open, each holding a permit.
func (p *proxy) acquirePermits(c caller, count int) (conns []*load.Conn) {
	p.t.Helper()
	for n := range count {
		conns = append(conns, p.dial())
		if !p.isAdmitted(conns[n].Open(c.newToolCall(permits.tool))) {
			p.t.Errorf("%s got only %d of %d more permits", c.name, n, count)
			break
		}
	}
	return conns
}

func (p *proxy) expectRejected(c caller, b budget) {
	p.t.Helper()
	if p.isAdmitted(p.dial().Do(c.newToolCall(b.tool))) {
		p.t.Errorf("%s got more than %d calls of %s", c.name, b.limit, b.tool)
	}
}

func (p *proxy) waitForOpenRequests(expected int) {
	harness.WaitUntil(p.t, fmt.Sprint(expected, " open requests"), func() bool {
		stats, err := p.GetStats()
		return err == nil && stats["http.mcp.downstream_rq_active"] == int64(expected)
	})
}
