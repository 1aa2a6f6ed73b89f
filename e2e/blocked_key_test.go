package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// The steps are those of "Block a key" in docs/guides/envoy.md.
func TestGenerated_BlocksKeyByLabel(t *testing.T) {
	runOnEachVersion(t, func(t *testing.T, version string) {
		const secret = "secret: 0123456789abcdef\n"
		keys := startKeyService(t)
		leaked, other := keys.addKey(t, "acme", "free"), keys.addKey(t, "acme", "free")
		explanation := harness.RunCommand(t, "explain", harness.WriteTempFile(t, "policy.yaml", secret), "/mcp", "-H", "X-Api-Key: "+leaked)
		label := regexp.MustCompile(`key-\w{16}`).FindString(explanation)
		// Without attempts, only the stage after the auth filter can reject the key.
		for _, buckets := range []string{"{}", "{attempts: {enabled: false}}"} {
			policy := secret + fmt.Sprintf("buckets: %s\ntiers: [{name: blocked, match: {caller: %s}, limits: {'*': 0}}]", buckets, label)
			envoy := startGenerated(t, version, generateEnvoy(t, policy, "--ext-authz", keys.url+"/check"))
			for _, call := range []harness.Request{echo.WithAPIKey(leaked), echo.WithToken(leaked)} {
				got := dial(t, envoy.site.addr, http1).send(call.WithHeader(siteHeader, envoy.site.name))
				expectEqual(t, "the blocked key's budget", formatBudget(got), "0 of 0")
			}
			expectEqual(t, "requests that reached the server", envoy.site.server.headersReceived.Load(), 0)
			expectEqual(t, "the other key's budget", formatBudget(envoy.expect(t, echo.WithAPIKey(other), admitted)), "119 of 120")
		}
	})
}
