package main

import (
	"io"
	"strings"
	"testing"
)

func TestCommand_ExitCodes(t *testing.T) {
	for _, c := range []struct {
		stdin, line string
		code        int
		expected    string
	}{
		{"", "--version", 0, "mcplimit version devel"},
		{"", "completion zsh", 0, "#compdef mcplimit"},
		{"", "check pendium", 0, "is valid"},
		{"", "check mcp --strict --auth-filter", 0, "is valid"},
		{"", "check mcp --strict", exitFailure, "a warning fails the check"},
		{"\nbse: 1", "check -", exitFailure, `stdin:2: bse: unknown key "bse"; did you mean "base"?`},
		{"\n", "check - --strict --auth-filter", exitFailure, "The policy is empty"},
		{"", "generate envoy - --filters-only", 0, "warning: The policy is empty"},
		{"bse: 1", "generate ratelimit -", exitFailure, "stdin:1: bse"},
		{"", "check nowhere.yaml", exitFailure, "nowhere.yaml is neither a file nor a preset (mcp, none, pendium, pom-ai)"},
		{"apiVersion: v\nkind: WasmPlugin\nspec: {}", "show -", exitFailure, "stdin is proxy config (WasmPlugin)"},
		{"secret: {env: UNSET_IN_TESTS}", "run - --upstream localhost:1", exitFailure, "$UNSET_IN_TESTS, which is not set"},
		{"", "push localhost/m --module main.go", exitFailure, "main.go is not a WebAssembly module"},
		{"", "chek", exitUsage, `did you mean "check"?`},
		{"", "generate", exitUsage, "generate needs one of: envoy, istio"},
		{"", "generate isto", exitUsage, `did you mean "istio"?`},
		{"", "check", exitUsage, "POLICY is missing"},
		{"", "check mcp none", exitUsage, `unexpected argument "none"`},
		{"", "check mcp --fast", exitUsage, "unknown flag: --fast See `mcplimit check --help`."},
		{"", "run mcp", exitUsage, "--upstream is missing"},
		{"", "run mcp --upstream a:1 --upstream b:1", exitUsage, "--upstream is given twice"},
		{"", "generate envoy mcp --jwks k --jwt-issuer a --jwt-issuer=b", exitUsage, "--jwt-issuer is given twice"},
		{"", "generate istio mcp -n a --namespace b", exitUsage, "--namespace is given twice"},
		{"", "check mcp --replicas 2 --replicas 3", exitUsage, "--replicas is given twice"},
		{"", "check mcp --strict --replicas 3 --auth-filter --accept replicas", 0, "is valid"},
		{"", "check mcp --strict --replicas 3 --accept replicas", exitFailure, "as in --accept no-auth-filter"},
		{"", "check mcp --strict --replicas 3 --accept replicas,shadow --accept no-auth-filter", 0, "is valid"},
		{"", "check mcp --accept replica", exitUsage, `unknown warning "replica"; did you mean "replicas"?`},
		{"", "check mcp --replicas 0", exitUsage, "--replicas: expected a number from 1"},
		{"", "generate istio mcp --image m --selector a=1 --selector b=2,a=3", exitUsage, `--selector names the label "a" twice`},
		{"", "explain mcp /mcp -H Host:a -H host:b", exitUsage, "the header Host is given twice"},
		{"", "explain mcp /mcp -X GET -XPOST", exitUsage, "--request is given twice"},
		{"", "explain mcp /mcp -H a:1 -H b:2 -d { -d }", 0, "Endpoint"},
		{"", "generate envoy mcp --filters-only --jwks k --jwt-audience a --jwt-audience b", 0, `["a","b"]`},
		{"", "__complete generate envoy --upstream a --ups", 0, "--upstream-ca"},
		{"", "generate envoy mcp --upstream a:1 --jwks=", exitUsage, "--jwks is empty"},
		{"", "run mcp --upstream a:1 --allow-from=", exitUsage, "--allow-from is empty"},
		{"", "generate envoy mcp --filters-only --listen :1", exitUsage, "--listen cannot go with --filters-only"},
		{"", "generate envoy mcp --around-auth", exitUsage, "--around-auth needs --filters-only"},
		{"", "generate envoy mcp --upstream a:1 --module m --dir main.go", exitFailure, "not a directory"},
		{"", "run mcp --upstream a:1 --jwks nowhere.json", exitUsage, "--jwks: stat nowhere.json"},
		{"", "run mcp --upstream a:1 --tls-cert main.go --tls-key main.go", exitUsage, "--tls-cert and --tls-key: tls:"},
		{"", "push UPPER/case!", exitUsage, "is not a reference"},
	} {
		if got := runCommand(t, c.stdin, c.line); got.code != c.code || !got.contains(c.expected) {
			t.Errorf("%s: got %+v, expected %d and %q", c.line, got, c.code, c.expected)
		}
	}
}

func TestCommand_FailsOnWriteError(t *testing.T) {
	reader, closed := io.Pipe()
	reader.Close()
	for _, line := range []string{"check mcp", "show mcp", "explain mcp /mcp"} {
		var stderr strings.Builder
		if code := execute(t.Context(), strings.Fields(line), nil, closed, &stderr); code != exitFailure {
			t.Errorf("%s: exit %d, %q", line, code, stderr.String())
		}
	}
}
