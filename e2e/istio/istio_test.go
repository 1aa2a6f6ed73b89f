//go:build long

package istio

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/kubetest"
)

// policy is a format whose argument is the limit of tool calls. Its windows slide or last 30 days, so that no test
// crosses a window boundary.
const policy = `
preset: pom-ai
secret: {env: MCPLIMIT_SECRET}
global: {cluster: ratelimit}
endpoints:
  mcp: {batches: null, reply: named}
replies:
  named: {headers: {x-bucket: "${bucket}"}, body: {id: null}}
identities:
  workload: peer
buckets:
  submission: {limit: %d, window: 1h, algorithm: sliding}
  attempts: {limit: 20, window: 1h, algorithm: sliding}
  monthly: {match: {tool: count}, per: caller, limit: 3, window: 30d, scope: global}
  workloads: {match: {ip: 127.0.0.8}, per: workload, limit: 1, window: 1h, algorithm: sliding}
  addresses: {match: {ip: 198.51.100.0/24}, per: ip, limit: 1, window: 1h, algorithm: sliding}
`

// kind is one kind of proxy. Its name is that of its namespace, and of its file in testdata.
type kind struct {
	name, role string
	flags      string // for the generator
	target     string // for a RequestAuthentication
	podLabels  string
	istiodEnv  []string
	agentEnv   []string
	hasTags    bool // its bootstrap has our stats_tags
	serverSide bool // use server-side apply, which the generator recommends for a null in a reply
}

var kinds = []kind{{
	name: "gateway", role: "router",
	flags:     "--selector app=mcp",
	target:    "selector: {matchLabels: {app: mcp}}",
	podLabels: `{"app":"mcp"}`,
}, {
	name: "sidecar", role: "sidecar",
	flags:      "--for sidecar --selector app=mcp --port 10000",
	target:     "selector: {matchLabels: {app: mcp}}",
	podLabels:  `{"app":"mcp"}`,
	hasTags:    true,
	serverSide: true,
}, {
	name: "waypoint", role: "waypoint",
	flags:  "--for waypoint --gateway waypoint --service mcp",
	target: `targetRefs: [{group: "", kind: Service, name: mcp}]`,
	podLabels: `{"gateway.networking.k8s.io/gateway-name":"waypoint",` +
		`"gateway.istio.io/managed":"istio.io-mesh-controller"}`,
	istiodEnv: []string{"PILOT_ENABLE_AMBIENT=true"},
	// For later proxies istiod keeps the peer in a kind of filter state that only Istio's build of Envoy has.
	agentEnv: []string{"ISTIO_META_ISTIO_VERSION=1.29.1"},
}, {
	name: "gateway-api", role: "router",
	flags:     "--gateway edge --traffic-extension",
	target:    "targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]",
	podLabels: `{"gateway.networking.k8s.io/gateway-name":"edge"}`,
}}

// proxy is a running proxy of one kind.
type proxy struct {
	kind
	*mesh
	agent      *harness.Process
	authority  *authority
	shopClient *kubetest.ShopClient
	probes     int
}

func TestIstio(t *testing.T) {
	m := startMesh(t)
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			p := m.startProxy(t, k)
			stopMonitoring := p.shopClient.Monitor(t)
			p.deploy(t, fmt.Sprintf(policy, 3), "")
			p.waitForLimit(t, "3")

			t.Run("limits per client and user", p.testUserLimits)
			t.Run("bad tokens count per address", p.testAttempts)
			t.Run("counts and streams outlive a policy update", p.testPolicyUpdate)
			t.Run("a global budget outlives its proxy", p.testGlobalBudget)
			t.Run("nulls keep their meaning", p.testNulls)
			t.Run("access log and metrics", p.testLogAndMetrics)
			t.Run("bearer in lower case is the same user", p.testBearerCase)
			t.Run("a small rejected call never reaches the server", p.testHoldHeaders)
			t.Run("check reads what kubectl prints", p.testCheck)
			if k.role == "waypoint" {
				t.Run("peers", p.testPeers)
			}
			t.Run("a failed pull in shadow rejects nothing", p.testPullFailureInShadow)
			t.Run("remove", p.testRemoval)

			// These two change other traffic, as the docs say.
			stopMonitoring()
			t.Run("the client's address", p.testClientAddress)
			t.Run("a failed pull denies when enforcing", p.testPullFailure)
		})
	}

	t.Run("the API server accepts the other targets", func(t *testing.T) {
		for _, flags := range []string{"--gateway waypoint", "--service mcp --traffic-extension"} {
			command := "generate istio mcp --for waypoint --image " + m.image + " " + flags
			kubetest.Kubectl(t, harness.RunCommand(t, strings.Fields(command)...), "apply --dry-run=server -f -")
		}
	})
}

func (m *mesh) startProxy(t *testing.T, k kind) *proxy {
	p := &proxy{kind: k, mesh: m, authority: newAuthority()}
	p.shopClient = kubetest.NewShopClient(p.newCallerAt("127.0.0.9"))
	kubetest.Kubectl(t, "", "create namespace "+k.name)
	p.kubectl(t, "", "apply -f testdata/"+k.name+".yaml")
	t.Cleanup(func() { p.kubectl(t, "", "delete -f testdata/"+k.name+".yaml") })
	p.kubectl(t, fmt.Sprintf(`
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: mcp}
spec:
  %s
  jwtRules: [{issuer: %q, jwks: %q}]
`, k.target, m.issuer.URL, m.issuer.JWKS()), "apply -f -")
	startIstiod(t, k.istiodEnv)

	dir := t.TempDir()
	p.authority.install(dir)
	env := append([]string{"ISTIO_METAJSON_LABELS=" + k.podLabels}, k.agentEnv...)
	if k.hasTags {
		p.kubectl(t, harness.RunCommand(t, "generate", "istio-labels"), "apply -f -")
		override := p.kubectl(t, "", `get configmap mcplimit-labels -o jsonpath={.data.custom_bootstrap\.json}`)
		env = append(env, "ISTIO_BOOTSTRAP_OVERRIDE="+harness.Must(harness.WriteFile(dir, "custom_bootstrap.json", override)))
	}
	p.agent = startAgent(t, dir, k.role, k.name, env)
	return p
}

func (p *proxy) kubectl(t *testing.T, input, arguments string) string {
	t.Helper()
	return kubetest.Kubectl(t, input, "-n "+p.name+" "+arguments)
}

func (p *proxy) generate(t *testing.T, policy, flags string) string {
	t.Helper()
	if !strings.Contains(flags, "--image") {
		flags += " --image " + p.image
	}
	command := "generate istio - --ratelimit ratelimit.mcp.svc.cluster.local:18080 -n " + p.name
	return harness.NewMcplimitCommand(strings.Fields(command + " " + p.flags + " " + flags)...).WithStdin(policy).Run(t)
}

func (p *proxy) deploy(t *testing.T, policy, flags string) {
	t.Helper()
	p.kubectl(t, p.generate(t, policy, flags), fmt.Sprintf("apply --server-side=%t -f -", p.serverSide))
}

func (p *proxy) newCallerAt(address string) kubetest.Caller {
	if p.role == "waypoint" {
		return p.authority.newCaller(address, "client")
	}
	return kubetest.Caller{Address: address}
}

// newUser returns a user with a new token.
func (p *proxy) newUser(address, name, client string) kubetest.Caller {
	return p.newCallerAt(address).WithToken(p.issuer.SignToken(name, client))
}

// newCaller returns a caller with an unused address.
func (p *proxy) newCaller() kubetest.Caller {
	p.probes++
	return p.newCallerAt(fmt.Sprintf("127.1.%d.%d", p.probes/250, p.probes%250+1))
}

func (p *proxy) waitForLimit(t *testing.T, limit string) {
	t.Helper()
	kubetest.WaitForLimit(t, limit, p.newCaller)
}

func (p *proxy) testUserLimits(t *testing.T) {
	p.newUser("127.0.0.2", "ann", "desktop").Expect(t, "echo", "ok ok")
	p.newUser("127.0.0.2", "ann", "desktop").Expect(t, "echo", "ok submission") // a new token shares the user's budget
	p.newUser("127.0.0.2", "ann", "phone").Expect(t, "echo", "ok ok ok submission")
	p.newUser("127.0.0.2", "bob", "desktop").Expect(t, "echo", "ok ok ok submission")
}

func (p *proxy) testAttempts(t *testing.T) {
	forged := p.issuer.SignToken("ann", "desktop") + "x"
	p.newCallerAt("127.0.0.3").WithToken(forged).Expect(t, "echo", strings.Repeat("401 ", 20)+"attempts")
	p.newCallerAt("127.0.0.4").WithToken(forged).Expect(t, "echo", "401")
	withChosenAddress := "attempts"
	if p.role == "waypoint" {
		withChosenAddress = "401" // A waypoint trusts the header, as the docs say.
	}
	p.newCallerAt("127.0.0.3").WithToken(forged).WithHeader("X-Forwarded-For", "203.0.113.9").Expect(t, "echo", withChosenAddress)
}

func (p *proxy) testPolicyUpdate(t *testing.T) {
	stream := harness.Require(p.newCaller().Send(http.MethodGet, ""))(t) //nolint:bodyclose // closed below
	defer stream.Body.Close()
	p.deploy(t, fmt.Sprintf(policy, 5), "")
	p.waitForLimit(t, "5")
	p.newUser("127.0.0.5", "ann", "desktop").Expect(t, "echo", "ok ok submission")
	time.Sleep(drainDuration + time.Second)
	if open := p.server.Streams.Load(); open != 1 {
		t.Errorf("%d streams are open, expected the one from before the update", open)
	}
}

// testGlobalBudget makes one call through each of the four proxies, against a global limit of 3.
func (p *proxy) testGlobalBudget(t *testing.T) {
	expected := []string{"ok", "ok", "ok", "monthly"}[p.globalCalls]
	p.globalCalls++
	p.newUser("127.0.0.6", "cy", "desktop").Expect(t, "count", expected)
}

func (p *proxy) testNulls(t *testing.T) {
	if got := p.newCaller().Post(`[{"jsonrpc":"2.0","id":1,"method":"ping"}]`); got.Status != http.StatusOK {
		t.Errorf("a batch got %d %s", got.Status, got.Body)
	}
	if got := p.newCallerAt("127.0.0.3").CallTool("echo", ""); (got.Body == `{"id":null}`) != p.serverSide {
		t.Errorf("a rejection's body is %s", got.Body)
	}
}

func (p *proxy) testLogAndMetrics(t *testing.T) {
	// The shop client sends this address, and a waypoint trusts it.
	shopRequests := regexp.MustCompile(`client=(127\.0\.0\.9|203\.0\.113\.7) `)
	rejection := regexp.MustCompile(
		`client=127\.0\.0\.2 verb=POST .*verdict=refused .*bucket=submission .*tool=echo .*caller=id-[0-9a-f]{16}`)
	kubetest.Poller.WaitUntil(t, "the access log", func() bool { return rejection.MatchString(p.agent.Log()) })
	if shopRequests.MatchString(p.agent.Log()) {
		t.Error("the shop client's requests are in our log")
	}
	if strings.Contains(p.agent.Log(), "verb=CONNECT") {
		t.Error("a tunnel is in our log")
	}
	expected := "mcplimit_bucket_calls_total_policy_default_bucket_submission_outcome_refused{} 4"
	if p.hasTags {
		expected = `mcplimit_bucket_calls_total{policy="default",bucket="submission",outcome="refused"} 4`
	}
	if stats := kubetest.GetLimiterMetrics(istioStats); !strings.Contains(stats, expected) {
		t.Errorf("expected %s among:\n%s", expected, stats)
	}
}

func (p *proxy) testBearerCase(t *testing.T) {
	for _, scheme := range []string{"bearer ", "BEARER "} {
		p.newCaller().WithHeader("Authorization", scheme+p.issuer.SignToken("ann", "desktop")).Expect(t, "echo", "submission")
		p.newCaller().WithHeader("Authorization", scheme+p.issuer.SignToken("ann", "desktop")+"x").Expect(t, "echo", "401")
	}
}

func (p *proxy) testHoldHeaders(t *testing.T) {
	token := p.issuer.SignToken("ann", "desktop")
	var callers []kubetest.Caller
	for _, path := range slices.Repeat([]string{"/mcp", "/MCP", "/%6dcp", "/a/../mcp", "/mcp?a=b"}, 10) {
		callers = append(callers, p.newCaller().WithToken(token).WithPath(path))
	}
	p.server.ExpectNotForwarded(t, callers)
	for _, size := range []int{99_000, 3 << 20} {
		if response := p.newCaller().CallTool("echo", strings.Repeat("x", size)); kubetest.Summarize(response) != "ok" {
			t.Errorf("a call of %d bytes got %s: %.200s", size, kubetest.Summarize(response), response.Body)
		}
	}
	p.shopClient.ExpectNotHeld(t)
	p.newCaller().ExpectContinue(t)

	p.deploy(t, fmt.Sprintf(policy, 4)+"hold_headers: false", "")
	p.waitForLimit(t, "4")
	p.server.ExpectHeadersForwarded(t, p.newCaller().WithToken(token))
}

func (p *proxy) testCheck(t *testing.T) {
	live := p.kubectl(t, "", "get wasmplugins,trafficextensions,requestauthentications,envoyfilters -o yaml")
	harness.NewMcplimitCommand("check", "--strict", "-").WithStdin(live).Run(t)
}

func (p *proxy) testPeers(t *testing.T) {
	p.authority.newCaller("127.0.0.8", "billing").Expect(t, "echo", "ok workloads")
	p.authority.newCaller("127.0.0.8", "search").Expect(t, "echo", "ok workloads")
}

func (p *proxy) testPullFailureInShadow(t *testing.T) {
	p.deploy(t, fmt.Sprintf(policy, 5)+"shadow: true", "--image "+p.registry+"/missing:1")
	kubetest.Poller.WaitUntil(t, "the pull to fail", func() bool {
		filters := kubetest.Get(envoyAdmin + "/config_dump?resource=ecds_filters")
		return strings.Contains(filters, "RBAC") && !strings.Contains(filters, "wasm.v3.Wasm")
	})
	p.waitForLimit(t, "")
}

func (p *proxy) testRemoval(t *testing.T) {
	p.deploy(t, fmt.Sprintf(policy, 6), "")
	p.waitForLimit(t, "6")
	p.kubectl(t, p.generate(t, fmt.Sprintf(policy, 6), ""), "delete -f -")
	p.waitForLimit(t, "")
}

func (p *proxy) testClientAddress(t *testing.T) {
	p.deploy(t, fmt.Sprintf(policy, 7), "--trusted-hops 2")
	p.waitForLimit(t, "7")
	waitForListener(t, "xff_num_trusted_hops")
	p.newCaller().WithHeader("X-Forwarded-For", "203.0.113.1, 198.51.100.1, 10.0.0.2").Expect(t, "echo", "ok")
	p.newCaller().WithHeader("X-Forwarded-For", "203.0.113.2, 198.51.100.1, 10.0.0.3").Expect(t, "echo", "addresses")
	if p.role == "router" {
		return // The generator rejects --client-ip-header there.
	}
	p.deploy(t, fmt.Sprintf(policy, 8), "--client-ip-header CF-Connecting-IP")
	p.waitForLimit(t, "8")
	waitForListener(t, "CF-Connecting-IP")
	p.newCaller().WithHeader("CF-Connecting-IP", "198.51.100.2").Expect(t, "echo", "ok")
	p.newCaller().WithHeader("CF-Connecting-IP", "198.51.100.2").Expect(t, "echo", "addresses")
	p.newCaller().WithHeader("X-Forwarded-For", "198.51.100.2").Expect(t, "echo", "ok")
}

func (p *proxy) testPullFailure(t *testing.T) {
	p.deploy(t, fmt.Sprintf(policy, 5), "--image "+p.registry+"/missing:1")
	kubetest.Poller.WaitUntil(t, "a denial", func() bool {
		return p.newCaller().CallTool("echo", "").Status == http.StatusForbidden
	})
}
