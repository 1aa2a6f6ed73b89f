package manifests

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"sigs.k8s.io/yaml"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// The schema for editors must accept every shipped policy, and reject wrong keys, types and values.
func TestPolicySchema(t *testing.T) {
	text := harness.RunCommand(t, "schema")
	var parsed jsonschema.Schema
	harness.RequireNoError(t, json.Unmarshal([]byte(text), &parsed))
	schema := harness.Require(parsed.Resolve(nil))(t)

	valid := map[string]bool{
		fullPolicy: true,
		"buckets: {attempts: {match: null, per: ip}}": true,
		"bukets: {}":                       false,
		"base: -1":                         false,
		"preset: pomai":                    false,
		"buckets: {a: {limit: lots}}":      false,
		"buckets: {a: {algorithm: leaky}}": false,
		"tiers: [{base: 5}]":               false,
		"secret: {hidden: true}":           false,
	}
	for _, pattern := range []string{"policy/presets/*.json", "envoy/examples/*.yaml"} {
		files, _ := filepath.Glob(harness.Path(pattern))
		if len(files) == 0 {
			t.Errorf("no files match %s", pattern)
		}
		for _, file := range files {
			if strings.HasSuffix(file, ".cases.yaml") {
				continue
			}
			valid[harness.ReadFile(t, file)] = true
		}
	}
	for policy, expected := range valid {
		var value any
		harness.RequireNoError(t, yaml.Unmarshal([]byte(policy), &value))
		if err := schema.Validate(value); (err == nil) != expected {
			t.Errorf("expected valid=%v, got %v for:\n%s", expected, err, policy)
		}
	}
}
