package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestOutput_JSON(t *testing.T) {
	const tiered = `
preset: pom-ai
identities: {n: {claims: n}}
endpoints: {native: {require: n}}
buckets: {q: {limit: {from: n, default: 5}, unless: {tool: a}, window: 1d}}
tiers: [{name: t, match: {ip: 10.0.0.1}, limits: {submission: unlimited}, until: 2001-01-01}]`
	const plugin = "{apiVersion: v, kind: WasmPlugin, metadata: {name: p}, spec: {}}"
	reference := string(must(os.ReadFile(repositoryRoot + "/docs/reference/command.md")))
	for _, c := range []struct {
		stdin, line    string
		code           int
		path, expected string
	}{
		{tiered, "check - --json", 0, `policies.0.buckets.#(name=="q")`, `{"name":"q","window":"1d","algorithm":"fixed","per":[],"global":false,"shadow":false,"before_auth":false,"limit":5,"burst":5,"limit_from":"n","match":"every call","unless":"tool=a"}`},
		{tiered, "check - --json", 0, "policies.0.tiers", `[{"name":"t","match":"ip=10.0.0.1","until":"2001-01-01T00:00:00Z","limits":{"submission":{"limit":null,"burst":null}},"tighter":{"submission":"attempts"}}]`},
		{tiered, "check - --json --strict", exitFailure, `warnings.#(name=="ended").[file,line]`, `["stdin",6]`},
		{plugin, "check - --json --auth-filter", 0, "[policies.0.instances,warnings]", `[[{"kind":"WasmPlugin","name":"p","stage":"all"}],[]]`},
		{"\nbse: 1", "check --json -", exitFailure, "error", `{"message":"bse: unknown key \"bse\"; did you mean \"base\"?","file":"stdin","line":2}`},
		{"", "check mcp --fast --json", exitUsage, "error", `{"message":"unknown flag: --fast"}`},

		{"", "explain --json mcp /mcp --json " + toolCall, 0, "[endpoint,messages,admits,refused,first.reply,next.reply.status]", `["mcp",[{"class":"submission","method":"tools/call","name":"echo"}],120,false,null,200]`},
		{"", "explain mcp /mcp --json=" + toolCall + " --json", 0, "buckets.#.[name,cost,limit,until_accepted]", `[["attempts",1,1200,true],["submission",1,120,false]]`},
		{"", "explain mcp --json /mcp -d {", 0, "[refused,admits,first.reply.status,next]", `[true,0,400,null]`},
		{"", "explain mcp /health --json", 0, "[endpoint,buckets,admits,notes]", `[null,[],null,[]]`},
		{"", "explain mcp --json", exitUsage, "error.message", `"URL is missing"`},

		{"- {name: a, expect: admitted}", "test mcp - --json", 0, "@this", `{"file":"stdin","passed":1,"failed":0,"requests":1,"cases":[{"name":"a","line":1,"requests":1}],"notes":[]}`},
		{"- url: /\n  expect: refused", "test mcp - --json", exitFailure, "cases.0.failure", `{"request":1,"time":"2026-01-01T00:00:00Z","differences":[{"line":2,"field":"verdict","want":"refused","got":"unmatched"}],"log":"","count":1}`},
		{"- {}", "test mcp - --json", exitFailure, "error.[file,line]", `["stdin",1]`},
	} {
		got := runCommand(t, c.stdin, c.line)
		if part := gjson.Get(got.stdout, c.path).Get("@ugly").Raw; got.code != c.code || !json.Valid([]byte(got.stdout)) || part != c.expected {
			t.Errorf("%s: got %d and %s, expected %s, in:\n%s", c.line, got.code, part, c.expected, got.stdout)
		}
		for _, name := range listFieldNames(gjson.Parse(got.stdout)) {
			if !strings.Contains(reference, "`"+name+"`") {
				t.Errorf("%s: docs/reference/command.md lacks the field %s", c.line, name)
			}
		}
	}
}

func listFieldNames(value gjson.Result) (names []string) {
	if value.Type != gjson.JSON {
		return nil
	}
	for key, part := range value.All() {
		if value.IsObject() {
			names = append(names, key.Str)
		}
		// The keys of these are the names of headers and buckets.
		if key.Str != "headers" && key.Str != "limits" && key.Str != "tighter" {
			names = append(names, listFieldNames(part)...)
		}
	}
	return names
}
