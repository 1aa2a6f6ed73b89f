// Package fairness tests on a real Envoy that what one caller sends never changes the responses that another gets.
//
// A request goes through the Envoy under test, then over HTTP/2 through a second Envoy, as it would to a sidecar,
// and ends at a server on the official Go SDK. The tests share these programs, and each adds a deployment of its own.
// Without the build tag "long", only a quick selection runs.
package fairness

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

const (
	workers = 2
	// A deployment has a cluster to itself, so that it shares no connection with another test's.
	maxDeployments = 400
	// directCluster reaches the servers over HTTP/1.1, with no sidecar.
	directCluster = "direct"
)

var (
	envoyVersion = flag.String("envoy", harness.NewestEnvoy, "the `version` of the Envoy under test")
	modulePath   = flag.String("module", "", "the `file` of the module under test; default dist/mcplimit.wasm, built from the current sources")
	seed         = flag.Uint64("seed", 1, "chooses what the normal callers send")
)

// The programs that all tests share.
var (
	proxy   sharedEnvoy
	sidecar *harness.Envoy
	// outageAddr is the address of the cluster "late". Nothing listens there until TestQuota_RefundedOnOutage does.
	outageAddr string
)

func TestMain(m *testing.M) {
	// Most tests wait more than they compute.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	flag.Parse()
	harness.AvoidMidnight(maxRunDuration)

	server := httptest.NewServer(http.HandlerFunc(routeToServer))
	defer server.Close()
	sidecar = harness.Must(harness.StartEnvoy(harness.Options{
		Workers:   1,
		Clusters:  []harness.Cluster{{Name: "server", Addr: server.Listener.Addr().String()}},
		Listeners: []harness.Listener{{Name: "inbound", ConnectionManagerFields: "stream_idle_timeout: 0s"}},
	}))
	defer sidecar.Stop()

	redis := harness.Must(harness.StartRedis())
	defer redis.Stop()
	service := harness.Must(harness.StartRLS(redis, harness.Must(harness.NewMcplimitCommand("generate", "ratelimit").Output())))
	defer service.Stop()

	outageAddr = harness.Must(harness.FindFreeAddr())
	clusters := []harness.Cluster{{Name: "ratelimit", Addr: service.Addr}, {Name: "late", Addr: outageAddr}}
	clusters = append(clusters, harness.Cluster{Name: directCluster, Addr: server.Listener.Addr().String()})
	for n := range maxDeployments {
		toSidecar := harness.Cluster{Name: formatDeploymentName(n), Addr: sidecar.Addr("inbound"), HTTP2: true}
		clusters = append(clusters, toSidecar)
	}
	proxy.Envoy = harness.Must(harness.StartEnvoy(harness.Options{
		Version:   *envoyVersion,
		Workers:   workers,
		Clusters:  clusters,
		Listeners: proxy.getListeners(),
	}))
	defer proxy.Stop()
	m.Run()
}

// getModulePath returns the module that -module names, or else the current build.
func getModulePath() string {
	if *modulePath != "" {
		return *modulePath
	}
	return harness.ModulePath()
}

func formatDeploymentName(n int) string { return fmt.Sprint("deployment", n) }
