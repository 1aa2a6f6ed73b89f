// Package envoy generates the configuration that runs a policy on Envoy, Istio and Envoy Gateway.
//
// Each generator adapts the policy to its platform (stage, jwt_key, hold_headers, the rate limit service's cluster),
// and returns the platform's limitations as notes. Errors and notes name the command's flags, because the options
// map directly to those flags.
package envoy

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"

	"go.yaml.in/yaml/v3"

	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Output is generated YAML, with notes for the operator.
type Output struct {
	YAML  string
	Notes []string
}

// statsTag extracts one label from the module's stat names, whose format is NAME;label=value;label=value.
type statsTag struct{ Label, Regex string }

func statsTags() (tags []statsTag) {
	for _, label := range telemetry.MetricLabels {
		tags = append(tags, statsTag{label, `^wasmcustom\.mcplimit_.*?(;` + label + `=([^;]*))`})
	}
	return tags
}

// stages are the two instances around an auth filter, in order.
var stages = []policy.Stage{policy.StageBeforeAuth, policy.StageAfterAuth}

// RateLimitService generates the config of envoyproxy/ratelimit.
func RateLimitService(p *policy.Policy) (Output, error) {
	domain := policy.DefaultDomain
	if p.Global != nil {
		domain = p.Global.Domain
	}
	text, err := render("ratelimit", map[string]any{"Domain": domain, "Units": policy.RLSUnits})
	return Output{YAML: text}, err
}

func hasGlobalBucket(p *policy.Policy) bool {
	return slices.ContainsFunc(p.Buckets, (*policy.Bucket).IsGlobal)
}

// document is a policy as its operator wrote it, with the preset not merged in.
type document map[string]any

// parse validates a policy and returns both its document and its compiled form.
func parse(source []byte) (document, *policy.Policy, error) {
	p, err := policy.Load(source)
	if err != nil {
		return nil, nil, err
	}
	doc := document{}
	// The YAML decoder keeps integers as int. As encoding/json's float64, 1000000 would print as 1e+06.
	if err := yaml.Unmarshal(source, (*map[string]any)(&doc)); err != nil {
		return nil, nil, err
	}
	return doc, p, nil
}

// with returns a shallow copy of d in which key is set to value.
func (d document) with(key string, value any) document {
	changed := document{}
	maps.Copy(changed, d)
	changed[key] = value
	return changed
}

// secretNotes returns the notes about the policy's secret. location completes the sentence "Set NAME ...".
func secretNotes(p *policy.Policy, location string) []string {
	switch {
	case p.Secret.Env != "":
		return []string{fmt.Sprintf("Set %s %s: without it the policy does not load.", p.Secret.Env, location)}
	case p.Secret.Value != "":
		return []string{"The output contains the policy's secret. With `secret: {env: NAME}` it would not."}
	}
	return nil
}

//go:embed templates/*.tmpl
var templateFiles embed.FS

var templates = func() *template.Template {
	t := template.New("")
	return template.Must(t.Funcs(template.FuncMap{
		"include":   func(name string, data any) (string, error) { return execute(t, name, data) },
		"indent":    func(n int, s string) string { return strings.ReplaceAll(s, "\n", "\n"+strings.Repeat(" ", n)) },
		"quote":     func(v any) (string, error) { return toJSON(v, "") },
		"json":      func(v any) (string, error) { return toJSON(v, "  ") },
		"yaml":      toYAML,
		"statsTags": statsTags,
	}).ParseFS(templateFiles, "templates/*.tmpl"))
}()

func render(name string, data any) (string, error) { return execute(templates, name, data) }

func execute(t *template.Template, name string, data any) (string, error) {
	var out strings.Builder
	err := t.ExecuteTemplate(&out, name, data)
	return out.String(), err
}

// toJSON also quotes values in the templates, because JSON is valid YAML.
func toJSON(v any, indent string) (string, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(v)
	return strings.TrimSuffix(out.String(), "\n"), err
}

func toYAML(v any) (string, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := encoder.Encode(v)
	return strings.TrimSuffix(out.String(), "\n"), err
}
