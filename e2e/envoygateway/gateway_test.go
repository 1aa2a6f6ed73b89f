//go:build long

package envoygateway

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

// Each step depends on the state that the previous one left.
func TestEnvoyGateway(t *testing.T) {
	p := startPlatform(t)
	defer p.run()()
	stopMonitoring := p.shopClient.Monitor(t)
	defer stopMonitoring()
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"install", p.testInstall},
		{"users of both providers", p.testUserLimits},
		{"the Gateway's policies still hold", p.testExistingPolicies},
		{"many idle streams", p.testIdleStreams},
		{"counts outlive a policy update", p.testPolicyUpdate},
		{"API keys", p.testAPIKeys},
		{"the patch keeps rejected calls from the server", p.testPatch},
		{"the patch and the policy in any order", p.testPatchOrder},
		{"an image that cannot be pulled", p.testPullFailure},
		{"a secret and a global bucket", p.testGlobalBucket},
		{"remove", p.testRemoval},
		{"check finds a policy that disables the limiter", p.testPolicyConflict},
		{"the Gateway's own EnvoyProxy", p.testOwnProxy},
		{"telemetry in the EnvoyProxy", p.testProxyTelemetry},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
	// These two change the whole Gateway.
	stopMonitoring()
	t.Run("a limiter on the whole Gateway", p.testGatewayWideLimiter)
	t.Run("the client's address", p.testClientAddress)
}

func (p *platform) testInstall(t *testing.T) {
	p.setPolicy(3, "", "")
	if output := p.runDocsSection(t, "Install"); strings.Contains(output, "warning:") {
		t.Errorf("check warned: %s", output)
	}
	p.waitForLimit(t, "3")
}

func (p *platform) testUserLimits(t *testing.T) {
	p.newNamedUser("ann").Expect(t, "echo", "ok ok")
	p.newNamedUser("ann").Expect(t, "echo", "ok submission") // a new token shares the user's budget
	kubetest.Caller{}.WithToken(p.okta.SignToken("bob", "desktop")).Expect(t, "echo", "ok ok")
	kubetest.Caller{}.WithToken(p.okta.SignToken("bob", "desktop")).Expect(t, "echo", "ok submission")
	expectText(t, kubetest.GetLimiterMetrics(envoyStats),
		"mcplimit_bucket_calls_total_policy_default_bucket_submission_outcome_refused{} 2")
}

func (p *platform) testExistingPolicies(t *testing.T) {
	p.newUser().WithHeader("X-Trial", "a").Expect(t, "echo", "ok 429")
	if response := p.newUser().CallTool("echo", ""); response.Header.Get("X-Platform") != "stamped" {
		t.Errorf("the Gateway's Lua did not run: %v", response.Header)
	}
}

// testIdleStreams exceeds Envoy's default limit of 1,024 streams, and the Gateway's timeouts of three seconds.
func (p *platform) testIdleStreams(t *testing.T) {
	const streams = 1040
	user := p.newUser()
	for range streams {
		response := harness.Require(user.Send(http.MethodGet, ""))(t) //nolint:bodyclose // closed below
		defer response.Body.Close()
	}
	time.Sleep(4 * time.Second)
	user.Expect(t, "echo", "ok")
	if open := p.server.Streams.Load(); open != streams {
		t.Errorf("%d of %d streams are open", open, streams)
	}
}

func (p *platform) testPolicyUpdate(t *testing.T) {
	p.setPolicy(4, "", "")
	p.runDocsSection(t, "Install")
	p.waitForLimit(t, "4")
	p.newNamedUser("ann").Expect(t, "echo", "ok submission")
}

func (p *platform) testAPIKeys(t *testing.T) {
	key := func(client string) kubetest.Caller {
		return kubetest.Caller{Path: "/keys/mcp"}.WithHeader("X-Api-Key", "key-of-"+client)
	}
	p.runDocsSection(t, "API keys")
	kubetest.Poller.WaitUntil(t, "the limiter", func() bool {
		return kubetest.Summarize(key("initech").CallTool("echo", "")) == "submission"
	})
	key("acme").Expect(t, "echo", "ok ok ok ok submission")
	key("acme").WithHeader("X-Client-Id", "globex").Expect(t, "echo", "submission")
	key("acme").WithHeader("X-Client-Id", "someone-new").Expect(t, "echo", "submission")
	key("globex").Expect(t, "echo", "ok ok ok ok submission")
	p.newNamedUser("ann").WithHeader("X-Client-Id", "someone-new").Expect(t, "echo", "submission")
	if warnings := p.runCheck(t); strings.Contains(warnings, "warning:") {
		t.Errorf("check warned: %s", warnings)
	}
	p.runShell(t, "kubectl delete -f mcplimit-keys.yaml")
}

// runCheck returns the output of `mcplimit check` on the cluster's resources.
func (p *platform) runCheck(t *testing.T) string {
	return p.runShell(t, "kubectl get gateway-api,envoy-gateway,envoyextensionpolicies -A -o yaml | mcplimit check -")
}

func holdsHeaders(config string) bool { return strings.Contains(config, `\"hold_headers\":true`) }

func (p *platform) testPatch(t *testing.T) {
	p.server.ExpectHeadersForwarded(t, p.newNamedUser("ann"))
	p.runDocsSection(t, "Patch the listener")
	waitForListener(t, "the patch", func(config string) bool {
		return holdsHeaders(config) && strings.Contains(config, "FAIL_RELOAD")
	})
	p.waitForLimit(t, "4")
	p.server.ExpectNotForwarded(t, slices.Repeat([]kubetest.Caller{p.newNamedUser("ann")}, 50))
	large := p.newUser().CallTool("echo", strings.Repeat("x", 3<<20))
	if kubetest.Summarize(large) != "ok" {
		t.Errorf("a call of 3 MiB got %s", kubetest.Summarize(large))
	}
	p.newUser().ExpectContinue(t)
	p.shopClient.ExpectNotHeld(t)
	p.expectVerdictsLogged(t)
}

func (p *platform) expectVerdictsLogged(t *testing.T) {
	t.Helper()
	rejection := regexp.MustCompile(`verb=POST .*verdict=refused .*bucket=submission .*tool=echo .*caller=id-`)
	kubetest.Poller.WaitUntil(t, "the access log", func() bool { return rejection.MatchString(p.pod.Load().Log()) })
	if output := p.pod.Load().Log(); strings.Contains(output, "client=127.0.0.9 ") {
		t.Error("the shop client's requests are in our log")
	}
}

// testPatchOrder applies the EnvoyPatchPolicy and the EnvoyExtensionPolicy each without the other. No call may hang.
func (p *platform) testPatchOrder(t *testing.T) {
	p.setPolicy(5, "", "")
	p.runDocsSection(t, "Install") // The patch was generated for the previous policy.
	p.waitForLimit(t, "5")

	p.runDocsSection(t, "Patch the listener")
	waitForListener(t, "the patch", holdsHeaders)
	p.runShell(t, "kubectl delete envoyextensionpolicy mcplimit")
	p.waitForLimit(t, "")

	p.runShell(t, "kubectl apply -f mcplimit.yaml")
	waitForListener(t, "the patch", holdsHeaders)
	p.runShell(t, "kubectl delete envoypatchpolicy mcplimit")
	waitForListener(t, "the patch to be removed", func(config string) bool { return !holdsHeaders(config) })
	p.waitForLimit(t, "5")
}

func (p *platform) testPullFailure(t *testing.T) {
	t.Setenv("IMAGE", p.registry+"/missing:1")
	p.runShell(t, generateCommand+"| kubectl apply -f -")
	kubetest.Poller.WaitUntil(t, "the route to fail", func() bool {
		return p.newUser().CallTool("echo", "").Status == http.StatusInternalServerError
	})
	p.setPolicy(5, "shadow: true", "")
	p.runShell(t, generateCommand+"| kubectl apply -f -")
	p.waitForLimit(t, "")
}

const (
	globalSettings = "secret: {env: MCPLIMIT_SECRET}\nglobal: {cluster: ratelimit}"
	globalBucket   = "monthly: {match: {tool: count}, per: caller, limit: 3, window: 30d, scope: global}"
)

func (p *platform) testGlobalBucket(t *testing.T) {
	p.setPolicy(6, globalSettings, globalBucket)
	p.runDocsSection(t, "A secret and global buckets")
	p.waitForLimit(t, "6")
	p.newNamedUser("cy").Expect(t, "count", "ok ok")

	pod := p.pod.Load()
	if got := fmt.Sprint(pod.Spec.Replicas, " ", pod.envoy().Image); got != "3 registry.example.test/envoy:hardened" {
		t.Errorf("the class's replicas and image are now %s", got)
	}
	expectText(t, fmt.Sprint(pod.envoy().Env), "REGION north")
	kubetest.Poller.WaitUntil(t, "the class's log", func() bool { return strings.Contains(pod.Log(), "class-log /shop") })
	if strings.Contains(pod.Log(), "Wasm VM failed") || strings.Contains(pod.Log(), "failed to load") {
		t.Errorf("the module was loaded in a pod without the secret:\n%s", pod.Log())
	}
}

func (p *platform) testRemoval(t *testing.T) {
	before := p.pod.Load()
	p.runShell(t, strings.Join(page.FindBlocks(t, "Remove", "sh"), ""))
	p.waitForNewPod(t, before)
	p.waitForLimit(t, "")
}

func (p *platform) waitForNewPod(t *testing.T, old *pod) {
	t.Helper()
	kubetest.Poller.WaitUntil(t, "a new pod", func() bool { return p.pod.Load() != old && isReady() })
}

// testPolicyConflict checks that the conflict which `mcplimit check` warns of does disable the limiter.
func (p *platform) testPolicyConflict(t *testing.T) {
	p.setPolicy(7, "", "")
	p.runDocsSection(t, "Install")
	p.waitForLimit(t, "7")
	kubetest.Kubectl(t, "",
		`patch httproute mcp --type json -p [{"op":"add","path":"/spec/rules/0/name","value":"all"}]`)
	applyTeamExtension(t, "name: mcp, sectionName: all", "mergeType: StrategicMerge")
	p.waitForLimit(t, "")
	expectText(t, p.runCheck(t), "EnvoyExtensionPolicy default/team switches the limiter off on HTTPRoute mcp")
	p.runShell(t, "kubectl delete envoyextensionpolicy team; kubectl delete -f mcplimit.yaml")
}

// applyTeamExtension gives a route an extension that is not ours.
func applyTeamExtension(t *testing.T, route, settings string) {
	kubetest.Kubectl(t, fmt.Sprintf(`
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata: {name: team}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, %s}]
  lua: [{type: Inline, inline: function envoy_on_request(handle) end}]
  %s
`, route, settings), "apply -f -")
}

func (p *platform) testGatewayWideLimiter(t *testing.T) {
	const switchedOff = "EnvoyExtensionPolicy default/team switches the limiter off on HTTPRoute mcp"
	p.setPolicy(10, "", "")
	p.runShell(t, strings.Replace(generateCommand, "--route mcp", "", 1)+"--only policies | kubectl apply -f -")
	p.waitForLimit(t, "")
	expectText(t, p.runCheck(t), "default/platform and default/mcplimit both target Gateway eg")
	p.runShell(t, "kubectl delete envoyextensionpolicy platform")
	p.waitForLimit(t, "10")

	applyTeamExtension(t, "name: mcp", "")
	p.waitForLimit(t, "")
	expectText(t, p.runCheck(t), switchedOff)

	applyTeamExtension(t, "name: mcp", "mergeType: StrategicMerge")
	p.waitForLimit(t, "10")
	if warnings := p.runCheck(t); strings.Contains(warnings, switchedOff) {
		t.Errorf("check warned: %s", warnings)
	}
	p.runShell(t, "kubectl delete envoyextensionpolicy team")
}

func (p *platform) setEnvoyProxy(t *testing.T, name string) {
	before := p.pod.Load()
	kubetest.Kubectl(t, "", fmt.Sprintf(`patch gateway eg --type merge -p {"spec":{"infrastructure":{"parametersRef":`+
		`{"group":"gateway.envoyproxy.io","kind":"EnvoyProxy","name":%q}}}}`, name))
	p.waitForNewPod(t, before)
}

func (p *platform) testOwnProxy(t *testing.T) {
	kubetest.Kubectl(t, "", "apply -f testdata/own-proxy.yaml")
	p.setEnvoyProxy(t, "own")
	before := p.pod.Load()
	p.setPolicy(8, globalSettings, globalBucket)
	p.runShell(t, generateCommand+"--ratelimit ratelimit.mcp.svc.cluster.local:8080 --patch-listener default/eg/http "+
		"| tee mcplimit.yaml | kubectl apply -f -")
	waitForListener(t, "the patch", holdsHeaders)
	p.waitForLimit(t, "8")
	p.newNamedUser("cy").Expect(t, "count", "ok monthly") // An earlier pod has spent the rest.
	p.runShell(t, "kubectl delete -f mcplimit.yaml")
	p.waitForLimit(t, "")
	if p.pod.Load() != before {
		t.Error("the pod was replaced")
	}
}

func (p *platform) testProxyTelemetry(t *testing.T) {
	p.setPolicy(1, "", "")
	p.runShell(t, generateCommand+"--proxy-telemetry | kubectl apply -f -")
	expectText(t, p.runCheck(t), "replaces the access log of EnvoyProxy default/class")
	p.setEnvoyProxy(t, "mcplimit")
	p.waitForLimit(t, "1")
	p.newUser().Expect(t, "echo", "ok submission")
	expectText(t, kubetest.GetLimiterMetrics(envoyStats),
		`mcplimit_bucket_calls_total{policy="default",bucket="submission",outcome="refused"} 1`)
	p.expectVerdictsLogged(t)
	kubetest.Poller.WaitUntil(t, "the default log", func() bool {
		return strings.Contains(p.pod.Load().Log(), `"x-envoy-origin-path":"/shop"`)
	})
}

func (p *platform) testClientAddress(t *testing.T) {
	const perAddress = "addresses: {match: {tool: count}, per: ip, limit: 1, window: 1h, algorithm: sliding}"
	from := func(header, value string) kubetest.Caller { return p.newUser().WithHeader(header, value) }
	p.setPolicy(9, "", perAddress)
	p.runShell(t, generateCommand+"--client-ip-header CF-Connecting-IP | kubectl apply -f -")
	expectText(t, p.runCheck(t), "ClientTrafficPolicy default/platform and default/mcplimit both target Gateway eg")

	p.runShell(t, "kubectl delete clienttrafficpolicy platform")
	waitForListener(t, "the header", func(config string) bool { return strings.Contains(config, "CF-Connecting-IP") })
	p.waitForLimit(t, "9")
	from("CF-Connecting-IP", "203.0.113.1").Expect(t, "count", "ok addresses")
	from("CF-Connecting-IP", "203.0.113.2").Expect(t, "count", "ok addresses")

	p.runShell(t, generateCommand+"--trusted-hops 1 | kubectl apply -f -")
	waitForListener(t, "the hops", func(config string) bool { return strings.Contains(config, "XffConfig") })
	p.waitForLimit(t, "9")
	from("X-Forwarded-For", "198.51.100.1, 203.0.113.3").Expect(t, "count", "ok")
	from("X-Forwarded-For", "198.51.100.2, 203.0.113.3").Expect(t, "count", "addresses")
	from("X-Forwarded-For", "198.51.100.2, 203.0.113.4").Expect(t, "count", "ok")
}
