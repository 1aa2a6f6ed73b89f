//go:build long

package istio

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/e2e/kubetest"
)

const (
	envoyAdmin = "http://127.0.0.1:15000"
	istioStats = "http://127.0.0.1:15090/stats/prometheus"

	drainDuration = 3 * time.Second
)

// mesh is etcd and the API server, with a registry and the servers that a proxy calls.
type mesh struct {
	registry, image string
	server          *kubetest.Server
	issuer          kubetest.Issuer
	globalCalls     int // so far, over all proxies
}

func startMesh(t *testing.T) *mesh {
	kubetest.StartKubernetes(t)
	kubetest.InstallCRDs(t,
		getIstioPath("manifests/charts/base/files/crd-all.gen.yaml"),
		getIstioPath("tests/integration/pilot/testdata/gateway-api-crd.yaml"))
	kubetest.Kubectl(t, "", "create namespace istio-system")
	kubetest.Kubectl(t, "", "apply -f testdata/services.yaml")
	kubetest.StartRLS(t)
	m := &mesh{
		registry: kubetest.StartRegistry(t),
		server:   kubetest.StartServer(t),
		issuer:   kubetest.NewIssuer("https://auth.example.test"),
	}
	m.image = harness.RunCommand(t, "push", m.registry+"/mcplimit:test")
	return m
}

// startIstiod starts istiod without the features that need a certificate authority or Istio's own build of Envoy.
func startIstiod(t *testing.T, env []string) {
	dir := t.TempDir()
	meshConfig := harness.Must(harness.WriteFile(dir, "mesh.yaml", "{enableAutoMtls: false, defaultProviders: {metrics: []}}"))
	kubetest.Start(t, dir, append(env,
		"ENABLE_CA_SERVER=false", "PILOT_CERT_PROVIDER=none", "PILOT_ENABLE_METADATA_EXCHANGE=false",
		"PILOT_ENABLE_ALPN_FILTER=false", "VALIDATION_WEBHOOK_CONFIG_NAME=", "INJECTION_WEBHOOK_CONFIG_NAME=",
		"CLOUD_PLATFORM=none", "POD_NAME=istiod", "ENABLE_LEADER_ELECTION=false",
	), "pilot-discovery", "discovery", "--kubeconfig", os.Getenv("KUBECONFIG"), "--meshConfig", meshConfig,
		"--grpcAddr=127.0.0.1:15010", "--httpAddr=127.0.0.1:15080", "--httpsAddr=", "--secureGRPCAddr=")
	kubetest.Poller.WaitUntil(t, "istiod", func() bool { return harness.IsListening("127.0.0.1:15010") })
}

// startAgent starts Istio's agent, and so an Envoy, as a pod of a namespace.
func startAgent(t *testing.T, dir, role, namespace string, env []string) *harness.Process {
	// Istio turns this extension on for every waypoint, and stock Envoy lacks it. Only Istio's metrics use it.
	bootstrap := string(harness.Must(os.ReadFile(getIstioPath("tools/packaging/common/envoy_bootstrap.json"))))
	bootstrap = strings.ReplaceAll(bootstrap, "if .metadata_discovery", "if false")
	agent := kubetest.Start(t, dir, append(env,
		"CLOUD_PLATFORM=none", "POD_NAME=mcp", "POD_NAMESPACE="+namespace, "INSTANCE_IP=10.0.0.1",
		"ISTIO_META_INTERCEPTION_MODE=NONE", "ISTIO_META_CLUSTER_ID=Kubernetes",
		"MCPLIMIT_SECRET=the same on every proxy",
		fmt.Sprintf(`PROXY_CONFIG={discoveryAddress: "127.0.0.1:15010", controlPlaneAuthPolicy: NONE, binaryPath: %q,
			configPath: %q, concurrency: 2, drainDuration: %s, terminationDrainDuration: 1s}`,
			os.Getenv("ENVOY"), dir, drainDuration),
	), "pilot-agent", "proxy", role, "--templateFile", harness.Must(harness.WriteFile(dir, "template.json", bootstrap)))
	kubetest.Poller.WaitUntil(t, "the proxy", func() bool {
		return strings.HasPrefix(kubetest.Get(envoyAdmin+"/ready"), "LIVE")
	})
	return agent
}

func getIstioPath(path string) string { return filepath.Join(os.Getenv("ISTIO_SOURCE"), path) }

// waitForListener waits until the config of Envoy's listeners contains text, and none is still warming.
func waitForListener(t *testing.T, text string) {
	t.Helper()
	kubetest.Poller.WaitUntil(t, text, func() bool {
		listeners := kubetest.Get(envoyAdmin + "/config_dump?resource=dynamic_listeners")
		return strings.Contains(listeners, text) && !strings.Contains(listeners, "warming_state")
	})
}
