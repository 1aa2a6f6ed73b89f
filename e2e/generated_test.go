package e2e

import (
	"slices"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// getGenerateArgs returns the arguments for an Envoy on free ports, in front of the tests' upstream unless flags name
// another.
func getGenerateArgs(t *testing.T, policy string, flags ...string) []string {
	args := []string{
		"generate", "envoy", harness.WriteTempFile(t, "policy.yaml", policy), "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0",
	}
	if !slices.Contains(flags, "--upstream") {
		args = append(args, "--upstream", getUpstreamAddr())
	}
	return append(args, flags...)
}

// generateEnvoy returns the bootstrap that the command prints.
func generateEnvoy(t *testing.T, policy string, flags ...string) string {
	t.Helper()
	return harness.RunCommand(t, getGenerateArgs(t, policy, flags...)...)
}

// A generatedProxy is an Envoy on a config that the command wrote, with a server of its own behind it.
type generatedProxy struct {
	*harness.Envoy
	site *site
}

func startGenerated(t *testing.T, version, config string) generatedProxy {
	t.Helper()
	envoy := harness.StopOnCleanup(harness.StartBootstrap(harness.Options{Version: version, Workers: 2}, config))(t)
	s := newSite()
	s.addr = envoy.Addr("mcplimit")
	return generatedProxy{envoy, s}
}

// expect sends a request once for each outcome, and returns the last response.
func (g generatedProxy) expect(t *testing.T, r harness.Request, outcomes ...string) harness.Response {
	t.Helper()
	return g.site.expect(t, r.WithHeader(siteHeader, g.site.name), outcomes...)
}

// runOnEachVersion runs a test once for each Envoy that the project is tested on.
func runOnEachVersion(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for _, version := range harness.EnvoyVersions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}
