package e2e

import (
	"bufio"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

func TestGenerated_DirectoryReload(t *testing.T) {
	runOnEachVersion(t, func(t *testing.T, version string) {
		dir, certificates := filepath.Join(t.TempDir(), "deploy"), t.TempDir()
		client := newTLSClient(t, renewCertificate(t, certificates))
		flags := slices.Concat(getTLSFlags(certificates), getJWKSFlags(t), []string{"--dir", dir})
		generateEnvoy(t, newDailyPolicy(2), flags...)
		envoy := startGenerated(t, version, harness.ReadFile(t, filepath.Join(dir, "envoy.yaml")))
		ann := echo.WithToken(newToken("ann", "", 0))
		send := func(r harness.Request) harness.Response { return harness.ReadResponse(envoy.sendOverTLS(client, r)) } //nolint:bodyclose // ReadResponse closes it

		stream := harness.Require(envoy.sendOverTLS(client, ann.WithHeader("Response-Mode", "events")))(t) //nolint:bodyclose // on the next line
		defer stream.Body.Close()
		expectEqual(t, "the second call", send(ann).Outcome(), admitted)
		expectEqual(t, "the third call", send(ann).Outcome(), rejected)

		// Neither an invalid policy nor a change that needs a restart reaches the running Envoy.
		for expected, args := range map[string][]string{
			`unknown key "bse"`: getGenerateArgs(t, newDailyPolicy(100)+"\nbse: 1", flags...),
			"restart Envoy":     getGenerateArgs(t, newDailyPolicy(100)+"\njwt_key: other", flags...),
		} {
			_, err := harness.NewMcplimitCommand(args...).Output()
			expectEqual(t, "the error says "+expected, err != nil && strings.Contains(err.Error(), expected), true)
		}
		expectEqual(t, "a call after those", send(ann).Outcome(), rejected)

		generateEnvoy(t, newDailyPolicy(4), flags...)
		var got harness.Response
		harness.WaitUntil(t, "the new policy", func() bool { got = send(ann); return got.Outcome() != rejected })
		expectEqual(t, "the budget under the new policy", formatBudget(got), "1 of 4")

		client = newTLSClient(t, renewCertificate(t, certificates))
		harness.WaitUntil(t, "the new certificate", func() bool { got = send(ann); return got.Err == nil })
		expectEqual(t, "the budget under the new certificate", formatBudget(got), "0 of 4")

		envoy.site.server.commands <- sendEvent
		envoy.site.server.commands <- endStream
		events := 0
		for lines := bufio.NewScanner(stream.Body); lines.Scan(); {
			events += strings.Count(lines.Text(), "data:")
		}
		expectEqual(t, "events on the stream that was open all along", events, 2)
	})
}
