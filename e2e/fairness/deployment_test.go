package fairness

import (
	"cmp"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/issuer"
)

// A setup is a way to put the module and jwt_authn into Envoy.
type setup struct {
	name    string
	filters func(t *testing.T, policy string) []string
}

var (
	// Under Istio the module cannot hold headers, so the server sees those of a call that is then rejected.
	istio = setup{"istio", newIstioFilters}
	// The EnvoyFilter of `mcplimit generate istio` adds a buffer filter, which holds the headers of small requests.
	istioWithBuffer = setup{"istio with buffer", func(t *testing.T, policy string) []string {
		return append(newIstioFilters(t, policy+"\nhold_headers: later"), bufferFilter)
	}}
	// These are the filters of `mcplimit run` and `mcplimit generate envoy`.
	standalone = setup{"standalone", generateFilters}
)

// bufferFilter buffers the requests whose Content-Length has at most five digits.
const bufferFilter = `
name: buffer
typed_config:
  "@type": type.googleapis.com/envoy.extensions.common.matching.v3.ExtensionWithMatcher
  extension_config:
    name: envoy.filters.http.buffer
    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer, max_request_bytes: 100000}
  xds_matcher:
    matcher_list:
      matchers:
        - on_match:
            action:
              name: skip
              typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.common.matcher.action.v3.SkipFilter}
          predicate:
            not_matcher:
              single_predicate:
                input:
                  name: header
                  typed_config:
                    "@type": type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput
                    header_name: content-length
                value_match: {safe_regex: {google_re2: {}, regex: "[0-9]{1,5}"}}`

func newIstioFilters(_ *testing.T, policy string) []string {
	stage := func(name string) string {
		return harness.Limiter{Policy: policy + "\nstage: " + name, Struct: true, Module: getModulePath()}.Filter()
	}
	return []string{stage("before_auth"), issuer.IstioFilter, stage("after_auth")}
}

func generateFilters(t *testing.T, policy string) []string {
	return harness.GenerateFilters(t, getCommandArgs(t, policy)...)
}

// getCommandArgs returns the arguments that give the command a policy, the module and the issuer's keys.
func getCommandArgs(t *testing.T, policy string) []string {
	return []string{
		harness.WriteTempFile(t, "policy.yaml", policy), "--module", getModulePath(),
		"--jwks", harness.WriteTempFile(t, "jwks.json", issuer.JWKS), "--jwt-issuer", issuer.Name,
	}
}

// A variant is a setup, and the scope that a policy's buckets get where it says SCOPE.
type variant struct {
	setup setup
	scope string
}

var allVariants = []variant{{istio, "local"}, {istio, "global"}, {standalone, "local"}, {standalone, "global"}}

func (v variant) String() string { return v.setup.name + "," + v.scope }

// runInVariants runs a test in each of the variants, all at once.
func runInVariants(t *testing.T, variants []variant, test func(*testing.T, variant)) {
	t.Parallel()
	for _, v := range variants {
		t.Run(v.String(), func(t *testing.T) {
			t.Parallel()
			test(t, v)
		})
	}
}

// A deployment is one policy on a listener of its own, with a server of its own behind it.
type deployment struct {
	name   string // of the policy, the listener and its cluster
	addr   string
	server *server
}

var deploymentCount atomic.Int64

func newDeployment(t *testing.T) *deployment {
	n := int(deploymentCount.Add(1)) - 1
	if n >= maxDeployments {
		t.Fatalf("the tests need more than %d deployments", maxDeployments)
	}
	d := &deployment{name: formatDeploymentName(n), server: newServer()}
	servers.Store(d.name, d.server)
	t.Cleanup(d.server.finishLongCalls)
	return d
}

// deploy adds a deployment whose requests go through the sidecar.
func (v variant) deploy(t *testing.T, policy string) *deployment {
	return v.deployOn(t, policy, "")
}

// deployOn adds a deployment whose requests go to the named cluster.
func (v variant) deployOn(t *testing.T, policy, cluster string) *deployment {
	t.Helper()
	d := newDeployment(t)
	// The service's timeout is one that a busy machine does not reach.
	const settings = "\nname: %s\nsecret: what the tests' proxies share\nglobal: {cluster: ratelimit, timeout: 30s}"
	policy = strings.ReplaceAll(policy, "SCOPE", v.scope) + fmt.Sprintf(settings, d.name)

	proxy.FailOnTrap(t)
	addr, err := proxy.addListener(harness.Listener{
		Name:                    d.name,
		Cluster:                 cmp.Or(cluster, d.name),
		Filters:                 v.setup.filters(t, policy),
		ConnectionManagerFields: "{xff_num_trusted_hops: 1, stream_idle_timeout: 0s}",
	})
	if err != nil {
		t.Fatal(err)
	}
	d.addr = addr
	t.Cleanup(func() { proxy.removeListener(d.name) })
	return d
}

// sharedEnvoy is the Envoy under test.
type sharedEnvoy struct {
	*harness.Envoy
	mu        sync.Mutex
	listeners sync.Map // name to harness.Listener
}

func (e *sharedEnvoy) addListener(listener harness.Listener) (addr string, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.listeners.Store(listener.Name, listener)
	if err := e.Reload(e.getListeners()...); err != nil {
		e.removeListener(listener.Name)
		return "", err
	}
	return e.Addr(listener.Name), nil
}

// removeListener leaves a listener out of the next reload.
func (e *sharedEnvoy) removeListener(name string) { e.listeners.Delete(name) }

// getListeners returns the listeners. The one without filters lets Envoy start before any test has added its own.
func (e *sharedEnvoy) getListeners() []harness.Listener {
	all := []harness.Listener{{Name: "idle", Cluster: "late"}}
	for _, listener := range e.listeners.Range {
		all = append(all, listener.(harness.Listener))
	}
	return all
}

// countOpenRequests is how many requests the deployment's listener has open.
func (d *deployment) countOpenRequests(t *testing.T) int64 {
	stats := harness.Require(proxy.GetStatsAfterFlush())(t)
	return stats["http."+d.name+".downstream_rq_active"]
}
