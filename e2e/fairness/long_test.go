//go:build long

package fairness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

const (
	maxRunDuration     = 40 * time.Minute
	newCallersPerRound = 50 // of each kind, in each round of the normal callers
	megabyte           = 1_000_000
)

var mainVariants = allVariants

func listTestCases() (all []testCase) {
	atSharedAddress := func(i int) caller { return newForgedKeyCaller(i, sharedAddress) }
	scenarios := []scenario{
		expiredTokens(1),
		withFloodCredential(signedTokens, expiredTokens(2*loopCalls)),
		forgedKeysAtManyAddresses(10_000, 40_000),
		withFloodCredential(apiKeys, forgedKeysAtSharedAddress),
		withFloodCredential(apiKeys, slowBodies("forged keys", atSharedAddress, 1000)),
		withFloodCredential(apiKeys, largeBatches("forged keys", atSharedAddress, "401")),
		uniqueSites(10_000, 40_000),
		uniqueToolsInFlight(5000),
		incompleteCalls,
		keysLoopOnRejections,
	}
	for _, sender := range []caller{noisyUser, noisyKey} {
		scenarios = append(scenarios,
			rejectionLoop(sender, 200),
			rejectionLoop(sender, 3*megabyte/2),
			malformedLoop(sender),
			uniqueURIs(sender, 5000),
			uniqueTools(sender, 5000),
			incompleteBatches(sender),
			slowBodies(sender.name, constantCaller(sender), 1000),
			abandonedCalls(sender),
			disconnects("rejections", sender, echo, 0),
			disconnects("its own bodies", sender, echo, 10),
			largeBatches(sender.name, constantCaller(sender), "rate_limited"),
		)
	}
	for _, s := range scenarios {
		all = append(all, testCase{s, allVariants})
	}
	for _, sender := range []caller{noisyUser, noisyKey} {
		for _, concurrency := range []int{1, highConcurrency} {
			all = append(all, testCase{cancelledCalls(sender, concurrency), append(holdVariants, variant{standalone, "global"})})
		}
	}
	// This is the number of keys that overfills a table of the default size.
	return append(all, testCase{forgedKeysAtManyAddresses(100_000, 165_000), []variant{{standalone, "local"}}})
}

func withFloodCredential(kind credentialKind, s scenario) scenario {
	s.floodCredential = kind
	return s
}

var forgedKeysAtSharedAddress = scenario{
	name: "forged keys at the shared address",
	sendNoise: func(n *noisyNeighbor) {
		n.sendAll(2*loopCalls, highConcurrency, "401", func(i int) result {
			return n.send(newForgedKeyCaller(i, sharedAddress).newRequest(echo))
		})
	},
}

// uniqueTools sends four times as many tool names as the table is sized for. The server responds to each with an error.
func uniqueTools(sender caller, maxCallers int) scenario {
	return scenario{
		name:   sender.name + " sends unique tool names",
		policy: policy{dailyPer: "[caller, tool]", settings: fmt.Sprint(highLimits, "max_callers: ", maxCallers)},
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(4*maxCallers/maxBatch, highConcurrency, "200", func(i int) result {
				body := formatBatch(maxBatch, func(id int) string { return formatToolCall(id, fmt.Sprint(i, "-", id)) })
				return n.send(sender.newRequest(body))
			})
		},
	}
}

// The other tests put the command's filters into an Envoy of their own. This one runs the command itself.
func TestFairness_RunCommand(t *testing.T) {
	binary := harness.Require(harness.InstallEnvoy(*envoyVersion))(t)
	t.Setenv("ENVOY", binary)
	s := rejectionLoop(noisyKey, 3*megabyte/2)
	policy := strings.ReplaceAll(s.policy.String(), "SCOPE", "local")
	s.compare(t, startRunCommand(t, policy), startRunCommand(t, policy))
}

func startRunCommand(t *testing.T, policy string) *deployment {
	d := newDeployment(t)
	args := append(getCommandArgs(t, policy), "--upstream", "h2c://"+sidecar.Addr("inbound"), "--trusted-hops", "1")
	d.addr = harness.StopOnCleanup(harness.StartRunCommand(args...))(t).Addr
	return d
}

func TestSlowUpload_Admitted(t *testing.T) {
	t.Parallel()
	const bytesPerSecond = 100_000
	body := formatLargeEcho(maxBody)
	var uploads []*rawRequest
	for _, v := range allVariants {
		uploads = append(uploads, v.deploy(t, policy{}.String()).newClient(t).startRawRequest(noisyKey.newRequest(body), 0))
		go uploads[len(uploads)-1].sendSlowly(bytesPerSecond / 10)
	}
	time.Sleep(maxBody / bytesPerSecond * time.Second)
	for n, upload := range uploads {
		if got := upload.waitForResult(); got.outcome != served {
			t.Errorf("%s: got %s", allVariants[n], got.outcome)
		}
	}
}

func TestBackpressure_LateReaderServedByDefault(t *testing.T) {
	runInVariants(t, holdVariants, func(t *testing.T, v variant) {
		requireLateReaderServed(t, v, "", 6*megabyte, 50*time.Second)
	})
}

func TestIncompleteBodies_CappedAtScale(t *testing.T) {
	// One setup runs at a time, because each needs thousands of file descriptors.
	for _, v := range []variant{{istio, "local"}, {standalone, "local"}} {
		t.Run(v.String(), func(t *testing.T) {
			d := v.deploy(t, policy{}.String())
			expectTimeouts(t, d, openUntilCapped(t, d, 4000))
		})
	}
}
