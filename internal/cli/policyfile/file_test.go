package policyfile

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"
)

func encodeUTF16LE(text string) string {
	encoded, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+text)))
	return string(encoded)
}

func TestParse_SyntaxVariants(t *testing.T) {
	const five = `{"base":5}`
	for name, c := range map[string]struct{ file, expected string }{
		"empty":           {"", `{}`},
		"only comments":   {"# nothing yet\n---\n", `{}`},
		"BOM and CRLF":    {"\uFEFF# limits\r\nbase: 5 # a minute\r\n", five},
		"UTF-16":          {encodeUTF16LE("base: 5\r\n"), five},
		"markers":         {"---\nbase: 5\n...\n---\n", five},
		"JSON with tabs":  {"{\n\t\"base\":\t5\n}", five},
		"JSON with a BOM": {"\uFEFF" + `{"secret": "\ud83d\ude00"}`, `{"secret":"😀"}`},
		"JSON escapes":    {`{"status_tools": ["a\/b", "\ud83d\ude00", "\\ud83d\\ude00"]}`, `{"status_tools":["a/b","😀","\\ud83d\\ude00"]}`},
		"JSON, commented": {"// limits\n{\"base\": 5, /* a minute */\n}", five},
		"digit groups":    {"base: 1_000_000", `{"base":1000000}`},
		"anchors": {"buckets:\n  a: &slow {limit: 1, window: 1h}\n  b: {<<: *slow, limit: 2}",
			`{"buckets":{"a":{"limit":1,"window":"1h"},"b":{"limit":2,"window":"1h"}}}`},
		"text that YAML takes for more": {"status_tools: [2027-01-02, 007, no, .inf]\nbuckets: {404: {limit: 1}}",
			`{"buckets":{"404":{"limit":1}},"status_tools":["2027-01-02","007","no",".inf"]}`},
	} {
		sources, err := Parse("p.yaml", []byte(c.file))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := string(sources[0].JSON); got != c.expected {
			t.Errorf("%s: got %s, expected %s", name, got, c.expected)
		}
	}
}

const (
	wasmPlugin = "apiVersion: extensions.istio.io/v1alpha1\nkind: WasmPlugin\nmetadata: {name: limits}\nspec:\n  url: oci://r/mcplimit\n"
	filter     = "- typed_config:\n    config:\n      vm_config: {vm_id: x}\n      name: mcplimit\n      configuration:\n"
)

func TestParse_ValidationErrors(t *testing.T) {
	for _, c := range []struct{ file, expected string }{
		{"base: 5\nbuckets:\n  a:\n    limit: 1\n    windw: 1m", `5: buckets.a.windw: unknown key "windw"; did you mean "window"?`},
		{"{\n\"base\": 5,\n\"preset\": \"pomai\"}", `3: preset: unknown preset "pomai"; did you mean "pom-ai"?`},
		{"buckets:\n  a:\n    limit: 1\n    per:\n      - ip\n      - caler", `6: buckets.a.per[1]: unknown field or identity "caler"; did you mean "caller"?`},
		{"buckets:\n  b: &x\n    window: 0s\n  a:\n    <<: *x\n    limit: 1", `3: buckets.a.window: expected a duration from 1s to 31d, not "0s"`},
		{"\nbase: 010", `2: base: expected a number, not the string "010"`},
		{"base: 1\nbase: 2", `2: mapping key "base" already defined at line 1`},
		{"base: 1\n---\nbase: 2", `3: a second YAML document begins here, and a policy is one document`},
		{"buckets:\n\ta: {limit: 1}", "2: found character that cannot start any token; indent with spaces, not tabs, and quote a value that begins with @, % or `"},
		{"base: 1\nstatus_tools: [*_job]", `2: a value begins with * but names no anchor; quote it, as in "*_export"`},
		{"```yaml\nbase: 1\n```", "1: remove the ``` lines around the YAML"},
		{"base:\u00A01\nname: a", "2: mapping values are not allowed in this context; check the indentation, and quote a value that holds a colon and a space; " +
			"line 1 has a non-breaking space, which is no space to YAML"},
		{"{ // limits\n\"bse\": 5}", `2: bse: unknown key "bse"; did you mean "base"?`},
		{"TOKEN=abc", "1: a policy is a map of settings, such as `base: 60`"},
		{"a: &a [*a]", ` anchor 'a' value contains itself`},
		{wasmPlugin + "  pluginConfig:\n    bse: 5", `7: bse: unknown key "bse"; did you mean "base"?`},
		{wasmPlugin + "  pluginConfig:\n    hold_headers: true", "7: hold_headers: every request would hang, because this filter lacks " +
			"allow_on_headers_stop_iteration, which Istio and Envoy Gateway cannot set"},
		{wasmPlugin + "  pluginConfig: {secret: {env: KEY}}", `6: secret: this WasmPlugin does not pass $KEY to the Wasm VM`},
		{filter + "        value: |\n          {\n            \"base\": -1}", `8: base: expected a whole number from 0 to 1000000000, not -1`},
		{filter + "        value: 'base: 5'", `6: the module reads this string as JSON, and it is not`},
		{"apiVersion: v1\nkind: Service", ` no policy here: found no WasmPlugin, TrafficExtension, EnvoyExtensionPolicy or Wasm filter`},
	} {
		if _, err := Parse("p.yaml", []byte(c.file)); err == nil || err.Error() != "p.yaml:"+c.expected {
			t.Errorf("%q:\n got %v\nexpected p.yaml:%s", c.file, err, c.expected)
		}
	}
}

func TestParse_ErrorsOmitSecret(t *testing.T) {
	for _, file := range []string{
		"secret: *hunter2", "secret: !!int hunter2", "secret: [hunter2]", "secret: 1234\nbase: x", "secret:hunter2", "secret hunter2",
		"secret: \"hunter2\nbase: 1", "secret: hunter2\nsecret: hunter2", "secret: {hunter2}", "secret=hunter2", "secret: !hunter2",
		"secret: &hunter2", "{secret:hunter2}",
	} {
		if _, err := Parse("p.yaml", []byte(file)); err == nil || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "1234") {
			t.Errorf("%q: %v", file, err)
		}
	}
}

func TestParse_IgnoresOtherPlugins(t *testing.T) {
	other := strings.ReplaceAll(wasmPlugin, "mcplimit", "firewall") + "  pluginConfig: {rules: []}\n"
	list := "apiVersion: v1\nkind: List\nitems:\n  - " + strings.ReplaceAll(wasmPlugin+"  pluginConfig: {base: 2}", "\n", "\n    ")
	sources, err := Parse("p.yaml", []byte(other+"---\n"+wasmPlugin+"---\n"+list))
	if err != nil {
		t.Fatal(err)
	}
	if len(sources) != 2 || sources[0].Base != 60 || sources[1].Base != 2 {
		t.Errorf("got %+v", sources)
	}
}
