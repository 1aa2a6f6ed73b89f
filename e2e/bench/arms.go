package main

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// An arm is one filter chain under comparison. In its YAML fields, LIMIT is replaced by the case's limit.
type arm struct {
	name          string
	policy        string // for a module: YAML, one top-level key a line
	module        string // the module's file; default dist/mcplimit.wasm
	stages        bool   // two instances of the module, around the auth filter
	parser        string // for native filters: the filter that parses the body
	limiter       string // for native filters: the filter that limits
	actions       string // for native filters: the virtual host fields that limiter needs
	enforcesLimit bool   // it rejects calls over the limit, and sets rate limit headers
	perTool       bool   // each of a caller's tools has a budget
	expectedCost  int    // the final cost of a call, if the policy reads it from the request or the response
}

// The arms' names, which are also the tables' columns.
const (
	noFilter    = "no filter"
	mcplimitArm = "mcplimit"
	otherArm    = "other module"
	mcp         = "`mcp`"
	toJSON      = "`json_to_metadata`"
	service     = "`ratelimit`"
	idle        = "idle Go SDK"
	plain       = "one plain bucket"
	without     = "without the feature"
	fiveOnly    = "five buckets"
)

var idleModule = harness.Path(".tools", "idle.wasm")

func withLimit(text string, limit int) string {
	return strings.ReplaceAll(text, "LIMIT", strconv.Itoa(limit))
}

func (a arm) formatPolicy(name, stage string, limit int) string {
	return fmt.Sprintf("name: %s\nstage: %s\n%s", name, stage, withLimit(a.policy, limit))
}

// newListener returns the arm's filter chain. Arms with the same vm share a VM and its shared data.
func (a arm) newListener(name, vm string, limit int, jwt bool) harness.Listener {
	instance := func(stage string) string {
		policy := a.formatPolicy(name, stage, limit)
		hold := strings.Contains(policy, "hold_headers: true")
		return harness.Limiter{Policy: policy, Module: a.module, VMID: vm, StopIteration: hold}.Filter()
	}
	var filters []string
	if a.stages {
		filters = append(filters, instance("before_auth"))
	}
	if jwt {
		filters = append(filters, jwtFilter)
	}
	switch {
	case a.stages:
		filters = append(filters, instance("after_auth"))
	case cmp.Or(a.policy, a.module) != "":
		filters = append(filters, instance("all"))
	case a.parser != "":
		filters = append(filters, a.parser, withLimit(a.limiter, limit))
	}
	return harness.Listener{
		Name: name, Filters: filters, VirtualHostFields: withLimit(a.actions, limit),
		BufferLimit:             8 << 20, // Envoy's own parsers buffer the body
		ConnectionManagerFields: "{xff_num_trusted_hops: 1, generate_request_id: false}",
	}
}

const (
	types     = `"@type": type.googleapis.com/envoy.extensions.filters.http.`
	jwtSecret = "a key that signs the benchmark's tokens"
)

var jwtFilter = `{name: envoy.filters.http.jwt_authn, typed_config: {` + types + `jwt_authn.v3.JwtAuthentication,
  providers: {issuer: {issuer: bench, payload_in_metadata: payload, jwt_cache_config: {jwt_cache_size: 1000},
    local_jwks: {inline_string: '{"keys": [{"kty": "oct", "alg": "HS256", "k": "` + base64.RawURLEncoding.EncodeToString([]byte(jwtSecret)) + `"}]}'}}},
  rules: [{match: {prefix: /}, requires: {provider_name: issuer}}]}}`

// A parser is one of Envoy's filters that put a body's method and tool into metadata.
type parser struct{ name, filter, method, tool string }

var (
	mcpParser = parser{
		name: mcp,
		filter: `{name: envoy.filters.http.mcp, typed_config: {` + types + `mcp.v3.Mcp,
  traffic_mode: PASS_THROUGH, max_request_body_size: 8388608}}`,
		method: formatMetadataAction("method", "envoy.filters.http.mcp", "method"),
		tool:   formatMetadataAction("tool", "envoy.filters.http.mcp", "params", "name"),
	}
	jsonParser = parser{
		name: toJSON,
		filter: `{name: envoy.filters.http.json_to_metadata, typed_config: {` + types + `json_to_metadata.v3.JsonToMetadata,
  request_rules: {rules: [
    {selectors: [{key: method}], on_present: {metadata_namespace: body, key: method}},
    {selectors: [{key: params}, {key: name}], on_present: {metadata_namespace: body, key: tool}}]}}}`,
		method: formatMetadataAction("method", "body", "method"),
		tool:   formatMetadataAction("tool", "body", "tool"),
	}
)

// formatMetadataAction is a rate limit action that reads a value which an earlier filter has set.
func formatMetadataAction(key, filter string, path ...string) string {
	return fmt.Sprintf("{metadata: {descriptor_key: %s, metadata_key: {key: %s, path: [{key: %s}]}}}", key, filter, strings.Join(path, "}, {key: "))
}

// newPerToolArm is the parser and local_ratelimit, with one bucket per caller and tool.
func (p parser) newPerToolArm(identity callerKind) arm {
	a := p.newLocalArm(
		fmt.Sprintf("{actions: [%s, %s, %s]}", identity.action, p.method, p.tool),
		formatDescriptor("LIMIT", "{key: "+identity.key+"}, {key: method, value: tools/call}, {key: tool}"))
	a.perTool = true
	return a
}

// newTwoBudgetArm is the parser and local_ratelimit, with what a tool call spends in the default preset:
// one budget per address, and one per caller.
func (p parser) newTwoBudgetArm(identity callerKind) arm {
	return p.newLocalArm(
		fmt.Sprintf("{actions: [%s]}, {actions: [%s, %s]}", byAddress.action, identity.action, p.method),
		formatDescriptor("1000000000", "{key: remote_address}")+", "+formatDescriptor("LIMIT", "{key: "+identity.key+"}, {key: method, value: tools/call}"))
}

func formatDescriptor(limit, entries string) string {
	return fmt.Sprintf("{entries: [%s], token_bucket: {max_tokens: %s, tokens_per_fill: %[2]s, fill_interval: 3600s}}", entries, limit)
}

// newLocalArm returns an arm with local_ratelimit. A request that matches no descriptor gets a limit of 1, so that the
// run fails if the parser extracts nothing.
func (p parser) newLocalArm(rateLimits, descriptors string) arm {
	return arm{name: p.name, parser: p.filter, enforcesLimit: true, limiter: `{name: local, typed_config: {` + types + `local_ratelimit.v3.LocalRateLimit,
  stat_prefix: local, enable_x_ratelimit_headers: DRAFT_VERSION_03, max_dynamic_descriptors: 200000,
  filter_enabled: {runtime_key: enabled, default_value: {numerator: 100}},
  filter_enforced: {runtime_key: enforced, default_value: {numerator: 100}},
  token_bucket: {max_tokens: 1, fill_interval: 3600s}, always_consume_default_token_bucket: false,
  rate_limits: [` + rateLimits + `], descriptors: [` + descriptors + `]}}`}
}

// serviceArm is Envoy's own client of the rate limit service, behind the parser that is faster on small calls.
var serviceArm = arm{
	name: service, parser: jsonParser.filter, enforcesLimit: true, perTool: true,
	limiter: `{name: envoy.filters.http.ratelimit, typed_config: {` + types + `ratelimit.v3.RateLimit,
  domain: native, timeout: 30s, failure_mode_deny: true, enable_x_ratelimit_headers: DRAFT_VERSION_03,
  rate_limit_service: {transport_api_version: V3, grpc_service: {envoy_grpc: {cluster_name: service_grpc}}}}}`,
	actions: fmt.Sprintf(`rate_limits: [{actions: [{generic_key: {descriptor_key: limit, descriptor_value: "LIMIT"}}, %s, %s]}]`, byKey.action, jsonParser.tool),
}

// newRLSConfigs returns the service's domains: mcplimit's, and one for serviceArm with these limits.
func newRLSConfigs(limits ...int) []string {
	native := "domain: native\ndescriptors:"
	for _, limit := range limits {
		native += fmt.Sprintf(`
- {key: limit, value: "%d", descriptors: [{key: key, descriptors: [{key: tool, rate_limit: {unit: day, requests_per_unit: %[1]d}}]}]}`, limit)
	}
	return []string{native, "domain: mcplimit\ndescriptors: [{key: day, rate_limit: {unit: day, requests_per_unit: 4294967295}}]"}
}
