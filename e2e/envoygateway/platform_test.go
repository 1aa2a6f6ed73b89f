//go:build long

package envoygateway

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/kubetest"
)

// platform is Envoy Gateway with the Gateway of testdata/platform.yaml, and an operator's shell.
type platform struct {
	*node
	server      *kubetest.Server
	shopClient  *kubetest.ShopClient
	auth0, okta kubetest.Issuer
	registry    string
	dir         string // the operator's working directory
}

func startPlatform(t *testing.T) *platform {
	kubetest.StartKubernetes(t)
	crds := filepath.Join(os.Getenv("GATEWAY_SOURCE"), "charts/gateway-helm/charts/crds/crds")
	kubetest.InstallCRDs(t, crds+"/gatewayapi-crds.yaml", crds+"/generated")
	kubetest.StartRLS(t)
	p := &platform{
		server:     kubetest.StartServer(t),
		shopClient: kubetest.NewShopClient(kubetest.Caller{Address: "127.0.0.9"}),
		auth0:      kubetest.NewIssuer("https://auth0.example.test"),
		okta:       kubetest.NewIssuer("https://okta.example.test"),
		registry:   kubetest.StartRegistry(t),
		dir:        t.TempDir(),
	}
	t.Setenv("IMAGE", harness.RunCommand(t, "push", p.registry+"/mcplimit:1.0"))

	kubetest.Kubectl(t, "", "create namespace "+systemNamespace)
	harness.Command{Args: []string{"envoy-gateway", "certgen", "--disable-topology-injector"}}.Run(t)
	writeSecret("/certs", "envoy-gateway")
	kubetest.Start(t, t.TempDir(), nil,
		"envoy-gateway", "server", "--config-path", harness.Must(filepath.Abs("testdata/config.yaml")))

	kubetest.Kubectl(t, "", "apply -f testdata/platform.yaml")
	kubetest.Kubectl(t, fmt.Sprintf(`
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: mcp}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: mcp}]
  jwt:
    providers:
      - {name: auth0, issuer: %q, localJWKS: {type: Inline, inline: %q}}
      - {name: okta, issuer: %q, localJWKS: {type: Inline, inline: %q}}
`, p.auth0.URL, p.auth0.JWKS(), p.okta.URL, p.okta.JWKS()), "apply -f -")
	p.node = startNode(t, p.shopClient)
	kubetest.Poller.WaitUntil(t, "the SecurityPolicy", func() bool {
		return kubetest.Summarize(kubetest.Caller{}.CallTool("echo", "")) == "401"
	})
	return p
}

var page = kubetest.ReadPage("guides/envoy-gateway.md")

// runDocsSection runs the first block of commands under a heading of the docs, and returns what they print.
func (p *platform) runDocsSection(t *testing.T, heading string) string {
	t.Helper()
	return p.runShell(t, page.FindBlocks(t, heading, "sh")[0])
}

// runShell runs script in the operator's directory, and returns its combined output on one line.
func (p *platform) runShell(t *testing.T, script string) string {
	t.Helper()
	script = strings.NewReplacer("ghcr.io/acme", p.registry, ".local:8080", ".local:8090").Replace(script)
	shell := harness.Command{Args: []string{"bash", "-euo", "pipefail", "-c", script}, Dir: p.dir, MergeStderr: true}
	return strings.Join(strings.Fields(shell.Run(t)), " ")
}

// generateCommand is the start of the command that the docs use.
const generateCommand = `mcplimit generate envoy-gateway policy.yaml --image "$IMAGE" --gateway eg --route mcp ` +
	`--jwt-provider auth0 --jwt-provider okta `

// setPolicy writes the operator's policy, with a limit of tool calls and more settings. The window slides, so no test
// crosses a window boundary.
func (p *platform) setPolicy(limit int, settings, buckets string) {
	harness.Must(harness.WriteFile(p.dir, "policy.yaml", fmt.Sprintf(`
endpoints: {mcp: {reply: named}}
replies: {named: {headers: {x-bucket: "${bucket}"}}}
%s
buckets:
  submission: {limit: %d, window: 1h, algorithm: sliding}
  %s
`, settings, limit, buckets)))
}

// newNamedUser returns a user of auth0 with a new token.
func (p *platform) newNamedUser(name string) kubetest.Caller {
	return kubetest.Caller{}.WithToken(p.auth0.SignToken(name, "desktop"))
}

func (p *platform) newUser() kubetest.Caller { return p.newNamedUser(rand.Text()) }

func (p *platform) waitForLimit(t *testing.T, limit string) {
	t.Helper()
	kubetest.WaitForLimit(t, limit, p.newUser)
}

// waitForListener waits until the listeners that Envoy serves satisfy a condition, and none is still warming.
func waitForListener(t *testing.T, description string, condition func(config string) bool) {
	t.Helper()
	kubetest.Poller.WaitUntil(t, description, func() bool {
		const dump = envoyAdmin + "/config_dump?resource=dynamic_listeners"
		return condition(kubetest.Get(dump+"&mask=active_state")) && !strings.Contains(kubetest.Get(dump), "warming_state")
	})
}

func expectText(t *testing.T, text, expected string) {
	t.Helper()
	if !strings.Contains(text, expected) {
		t.Errorf("expected %q in:\n%s", expected, text)
	}
}
