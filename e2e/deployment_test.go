package e2e

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

var (
	proxyFlag    = flag.String("proxy", "", "`host:port` of a running Envoy with compose/policy.yaml, for TestDeployment")
	replicasFlag = flag.String("replicas", "", "`host:port,...` of running Envoys with compose/policy-global.yaml, for TestDeployment")
)

// deployedLimit is the number of tool calls in both of the policies under compose/.
const deployedLimit = 20

// TestDeployment knows its Envoys only by address. Without -proxy, it starts what the Compose file
// describes as local programs.
func TestDeployment(t *testing.T) {
	t.Parallel()
	proxy, replicas := *proxyFlag, strings.Split(*replicasFlag, ",")
	if proxy == "" {
		proxy, replicas = runComposeFileLocally(t)
	}
	t.Run("one proxy", func(t *testing.T) { checkDeployment(t, []string{proxy}) })
	if replicas[0] != "" {
		t.Run("replicas", func(t *testing.T) { checkDeployment(t, replicas) })
	}
}

// checkDeployment checks that the proxies at addrs enforce one shared limit. It uses new callers on every run.
func checkDeployment(t *testing.T, addrs []string) {
	client := harness.NewClient(harness.ClientOptions{})
	defer client.CloseIdleConnections()
	for _, addr := range addrs {
		harness.WaitUntil(t, addr+" to serve", func() bool {
			return client.Send("http://"+addr, echo.WithAPIKey(rand.Text())).Outcome() == admitted
		})
	}
	// The server's tool count returns how often it was called with text, including the call made here.
	expectRunCount := func(t *testing.T, text string, expected int) {
		t.Helper()
		got := dial(t, addrs[0], http1).expect(t, harness.NewToolCall("count", text).WithAPIKey(rand.Text()), admitted)
		if !strings.Contains(got.Body, fmt.Sprintf(`"text":"%d"`, expected+1)) {
			t.Errorf("expected %d earlier runs, got %s", expected, got.Body)
		}
	}

	t.Run("concurrent calls get exactly the limit", func(t *testing.T) {
		key := rand.Text()
		sendConcurrently(t, harness.NewToolCall("count", key).WithAPIKey(key), 2*deployedLimit, addrs...).
			expect(t, outcomeCounts{admitted: deployedLimit, rejected: (2*len(addrs) - 1) * deployedLimit})
		expectRunCount(t, key, deployedLimit)
		dial(t, addrs[0], http1).expect(t, listTools.WithAPIKey(key), admitted)
	})

	t.Run("3 MB are admitted, and rejected", func(t *testing.T) {
		for _, w := range []framing{http1, http2} {
			key := rand.Text()
			large := harness.NewToolCall("echo", largeText).WithAPIKey(key)
			c := dial(t, addrs[len(addrs)-1], w)
			expectEqual(t, "the text came back", strings.Contains(c.expect(t, large, admitted).Body, `"`+largeText+`"`), true)
			sendConcurrently(t, echo.WithAPIKey(key), deployedLimit, addrs[0]).expect(t, outcomeCounts{admitted: deployedLimit - 1, rejected: 1})
			c.expect(t, large, rejected)
			c.expect(t, listTools.WithAPIKey(key), admitted)
		}
	})

	t.Run("an ambiguous call does not run", func(t *testing.T) {
		key := rand.Text()
		r := harness.NewToolCall("count", key).WithAPIKey(key)
		r.Body = `{"method":"ping",` + r.Body[1:]
		dial(t, addrs[0], http1).expect(t, r, "ambiguous")
		expectRunCount(t, key, 0)
	})

	t.Run("the official client", func(t *testing.T) {
		session := connectSDKClient(t, addrs[0], rand.Text())
		for n := range deployedLimit + 1 {
			result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "echo"})
			// The wait reaches the caller in an error or in a tool's result, as the policy's reply says.
			message := fmt.Sprintf("%v %s", err, harness.Require(json.Marshal(result))(t))
			expectEqual(t, fmt.Sprintf("call %d is rejected (%s)", n+1, message), strings.Contains(message, "Try again in"), n == deployedLimit)
		}
		harness.Require(session.ListTools(t.Context(), nil))(t)
	})
}
