//go:build long

package conformance

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// A framework runs an agent whose scripted model calls a tool three times, and prints each result that it reads.
type framework struct {
	name string
	argv []string
}

var frameworks = []framework{
	{"LangGraph 1.3.7 with langchain-mcp-adapters 0.3.2", newPythonCommand("langgraph", "agent_langgraph.py")},
	{"openai-agents 0.30.0", newPythonCommand("openai-agents", "agent_openai.py")},
	{"pydantic-ai 2.85.0", newPythonCommand("pydantic-ai", "agent_pydantic.py")},
	{`pydantic-ai with ` + "`tool_error_behavior=\"failed\"`", newPythonCommand("pydantic-ai", "agent_pydantic.py", "failed")},
}

// noTelemetry is an agent's whole environment, so it has no provider API key and sends no telemetry.
var noTelemetry = []string{
	"LANGSMITH_TRACING=false",
	"OPENAI_AGENTS_DISABLE_TRACING=true",
	"OTEL_SDK_DISABLED=true",
	"FASTMCP_TELEMETRY_MODE=off",
	"FASTMCP_CHECK_FOR_UPDATES=off",
	"PYDANTIC_AI_NO_BANNER=1",
}

// The first call is admitted, and the other two are rejected.
const oneCall = "buckets: {submission: {limit: 1, window: 10m, algorithm: sliding}}\n"

const (
	readsTheWait = "reads the wait"
	crashes      = "**the run crashes**"
)

// TestFrameworks_Rejection measures the table in docs/reference/clients.md, and fails if the page differs.
func TestFrameworks_Rejection(t *testing.T) {
	var listeners []harness.Listener
	for range frameworks {
		for _, reply := range replies {
			listeners = append(listeners, client{revision: handshake}.newListener(len(listeners), oneCall+reply.policy))
		}
	}
	envoy := startEnvoy(t, startServers(t), listeners)

	table := formatTableRow("Framework", "Reply", "At the first rejection", "At the second") + "|---|---|---|---|\n"
	for i, listener := range listeners {
		f, reply := frameworks[i/len(replies)], replies[i%len(replies)]
		t.Run(f.name+" "+reply.name, func(t *testing.T) {
			first, second := f.describeRejections(t, envoy.URL(listener.Name)+"/mcp")
			// A crash counts only if a rejection caused it.
			rejections := 2
			if first == crashes {
				rejections = 1
			}
			waitForLog(t, envoy.AccessLog, func() bool {
				return strings.Count(getListenerLog(envoy, listener), "verdict=refused") == rejections
			})
			if reply.policy == "" && first != readsTheWait {
				t.Errorf("at the default rejection: %s", first)
			}
			table += formatTableRow(f.name, fmt.Sprintf("`%s`", reply.name), first, second)
		})
	}
	expectDocumented(t, table)
}

var anyRetryAdvice = regexp.MustCompile(`Try again in \d+ (second|minute)`)

// describeRejections runs the agent, and describes the effect of each of its two rejected calls.
func (f framework) describeRejections(t *testing.T, url string) (first, second string) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, f.argv[0], f.argv[1:]...)
	stderr := new(syncBuffer)
	cmd.Args, cmd.Env, cmd.Stderr = append(cmd.Args, url), noTelemetry, stderr
	stdout, err := cmd.Output()
	results := strings.Split(strings.TrimSpace(string(stdout)), "\n")
	if ctx.Err() != nil || !strings.Contains(results[0], "done") || (err == nil) != (len(results) == 3) {
		t.Fatalf("the agent hung, or did not follow its script (%v):\n%s%s", err, stdout, stderr)
	}
	t.Logf("the model read:\n%s", stdout)

	describe := func(call int) string {
		switch {
		case call > len(results):
			return ""
		case call == len(results):
			return crashes
		case anyRetryAdvice.MatchString(results[call]):
			return readsTheWait
		}
		return "**reads an error with no wait**"
	}
	return describe(1), describe(2)
}
