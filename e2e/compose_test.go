package e2e

import (
	"fmt"
	"net"
	"path"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/types"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// runComposeFileLocally loads the Compose file as Compose does, and starts its services as local
// programs on the files that it mounts. It returns the addresses of the Envoys.
func runComposeFileLocally(t *testing.T) (proxy string, replicas []string) {
	harness.CommandPath() // compose.sh uses the outputs of the build
	harness.NewCommand("bash", "e2e/compose.sh", "prepare").Run(t)
	options := harness.Require(cli.NewProjectOptions([]string{harness.Path("e2e", "docker-compose.yaml")}, cli.WithProfiles([]string{"global"})))(t)
	services := harness.Require(options.LoadProject(t.Context()))(t).Services
	for name, service := range services {
		for _, port := range service.Ports {
			expectEqual(t, name+" publishes on", port.HostIP, "127.0.0.1")
		}
	}

	server, limiter := services["mcpserver"], services["ratelimit"]
	setting := func(name string) string { return *limiter.Environment[name] }
	readMountedFile(t, server, server.Command[0])
	expectEqual(t, "the service's Redis", setting("REDIS_URL"), services["redis"].Name+":6379")
	config := readMountedFile(t, limiter, path.Join(setting("RUNTIME_ROOT"), setting("RUNTIME_SUBDIRECTORY"), "config", "mcplimit.yaml"))

	redis := harness.StopOnCleanup(harness.StartRedis(services["redis"].Command[1:]...))(t)
	local := map[string]string{
		strings.Replace(server.Command[2], "0.0.0.0", server.Name, 1): harness.StopOnCleanup(harness.StartMCPServer())(t).Addr,
		limiter.Name + ":" + setting("PORT"):                          harness.StopOnCleanup(harness.StartRLS(redis, config))(t).Addr,
		"0.0.0.0:9901":                                                "127.0.0.1:0",
	}
	start := func(name string) string { return startEnvoyService(t, services[name], local) }
	return start("envoy"), []string{start("envoy-a"), start("envoy-b")}
}

// readMountedFile returns the file that a service sees at this path.
func readMountedFile(t *testing.T, service types.ServiceConfig, target string) string {
	t.Helper()
	for _, volume := range service.Volumes {
		if volume.Target == target {
			return harness.ReadFile(t, volume.Source)
		}
	}
	t.Fatalf("%s mounts nothing at %s", service.Name, target)
	return ""
}

// startEnvoyService changes nothing in the service's config but paths and addresses.
func startEnvoyService(t *testing.T, service types.ServiceConfig, local map[string]string) string {
	socket := func(addr string) string {
		host, port, _ := net.SplitHostPort(addr)
		return fmt.Sprintf("address: %q, port_value: %s}", host, port)
	}
	changes := []string{"STRICT_DNS", "STATIC", socket(fmt.Sprint("0.0.0.0:", service.Ports[0].Target)), socket("127.0.0.1:0")}
	for composeAddr, here := range local {
		changes = append(changes, socket(composeAddr), socket(here))
	}
	for _, volume := range service.Volumes {
		changes = append(changes, volume.Target, volume.Source)
	}
	config := strings.NewReplacer(changes...).Replace(readMountedFile(t, service, service.Command[1]))
	if strings.Count(config, "port_value") != strings.Count(config, `address: "127.0.0.1"`) {
		t.Fatalf("the config of %s has an address that the Compose file does not explain:\n%s", service.Name, config)
	}

	version, official := strings.CutPrefix(service.Image, "envoyproxy/envoy:v")
	if !official || version != harness.NewestEnvoy {
		t.Fatalf("%s runs %s, and the tests run %s", service.Name, service.Image, harness.NewestEnvoy)
	}
	options := harness.Options{Version: version, Env: service.Environment.ToMapping().Values()}
	return harness.StopOnCleanup(harness.StartBootstrap(options, config))(t).Addr("mcplimit")
}
