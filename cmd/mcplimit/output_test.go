package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/policy"
)

func TestShow_RoundTrip(t *testing.T) {
	for _, preset := range policy.Presets() {
		written := `{"preset": "` + preset + `", "status_tools": ["no", "1", "*"], "buckets": {"attempts": {"limit": 1, "enabled": false}}}`
		expected, err := policy.Load([]byte(written))
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range []string{"show -", "show - --json"} {
			shown := runCommand(t, written, line).stdout
			if got, err := policyfile.Parse("shown", []byte(shown)); err != nil || got[0].Hash() != expected.Hash() {
				t.Errorf("%s, %s: another policy, or %v:\n%s", preset, line, err, shown)
			}
		}
	}
}

func TestOutput_RedactsSecret(t *testing.T) {
	for _, line := range []string{"show -", "show - --json", "check -", "explain - http://localhost/mcp -H X-Api-Key:hunter2"} {
		if got := runCommand(t, "{base: 1, secret: hunter2}", line); got.code != 0 || got.contains("hunter2") {
			t.Errorf("%s: got %+v", line, got)
		}
	}
	if got := runCommand(t, runCommand(t, "secret: hunter2", "show -").stdout, "check -"); got.code != exitFailure {
		t.Errorf("the placeholder for a secret loads: %+v", got)
	}
}

func TestExport_WarnsOfCredential(t *testing.T) {
	const key = "Zq8f3kLm29XbT7pWc4Rv81Hd"
	for _, line := range []string{"show -", "show - --json", "generate envoy - --filters-only", "generate istio - --image m --selector a=b"} {
		got := runCommand(t, "tiers: [{match: {caller: "+key+"}, base: 5}]", line)
		warnings := commandResult{stderr: got.stderr}
		if !strings.Contains(got.stdout, key) || !warnings.contains("stdin:1: tiers[0].match.caller: if the value is a key") || warnings.contains(key) {
			t.Errorf("%s: got %+v", line, got)
		}
		if got := runCommand(t, "tiers: [{match: {caller: ann}, base: 5}]", line); got.contains("warning:") {
			t.Errorf("%s warns of a name: %s", line, got.stderr)
		}
	}
}

func TestOutput_EscapesText(t *testing.T) {
	const policy = `{buckets: {b: {limit: 1, match: {tool: "\e[2J*"}}}, endpoints: {mcp: {paths: [/mcp, "/\e[2J"]}}}`
	call := strings.NewReplacer("echo", `\u001b[2J`, `"id":1`, "\"id\":\"\u009b2J\"").Replace(toolCall)
	for _, got := range []commandResult{
		runCommand(t, policy, "check -"),
		runCommand(t, policy, "explain - /mcp -d "+call),
		runCommand(t, `{apiVersion: v, kind: WasmPlugin, metadata: {name: "\e[2J"}, spec: {phase: AUTHN}}`, "check -"),
		runCommand(t, "", "check \x1b[2J"),
	} {
		if !got.contains("2J") || strings.ContainsAny(got.stdout+got.stderr, "\x1b\u009b") {
			t.Errorf("got %q", got.stdout+got.stderr)
		}
	}
}

// JSON and YAML allow these characters in a string, so their encoders do not escape them.
func TestOutput_EscapesJSONAndYAML(t *testing.T) {
	const text = "a\u202e\u009b\U000e0001"
	policy := fmt.Sprintf("buckets: {b: {limit: 1, match: {tool: [%+q, %+q]}}}", text, "\u202e")
	for _, got := range []commandResult{
		runCommand(t, policy, "show -"),
		runCommand(t, policy, "show - --json"),
		runCommand(t, policy, "check - --json"),
		runCommand(t, "", "explain mcp /mcp --json -d", strings.Replace(toolCall, "echo", text, 1)),
		runCommand(t, fmt.Sprintf("- {name: %+q, tool: a, expect: refused}", text), "test mcp - --json"),
		runCommand(t, "", "check --json", text),
		runCommand(t, "", "check", writeTempFile(t, text, "base: 1")),
		runCommand(t, "", "test mcp", writeTempFile(t, text, "- {tool: a, expect: admitted}")),
	} {
		if !got.contains("202e") || strings.ContainsAny(got.stdout+got.stderr, text[1:]) {
			t.Errorf("got %+q", got.stdout+got.stderr)
		}
	}
	hash := func(text string) uint32 { return must(policyfile.Parse("policy", []byte(text)))[0].Hash() }
	for _, line := range []string{"show -", "show - --json"} {
		if shown := runCommand(t, policy, line).stdout; hash(shown) != hash(policy) {
			t.Errorf("the escapes have changed the policy:\n%s", shown)
		}
	}
}
