package main

import (
	"fmt"
	"strings"
	"testing"
)

func formatResource(kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: %s, spec: {%s},\n"+
		"metadata: {name: %s, namespace: apps, labels: {team: ai}}}\n", kind, spec, name)
}

func TestLint_EnvoyGatewayConflicts(t *testing.T) {
	const (
		onGateway           = "targetRefs: [{kind: Gateway, name: eg}]"
		onRoute             = "targetRefs: [{kind: HTTPRoute, name: mcp}]"
		extension           = "EnvoyExtensionPolicy"
		disabledWarning     = "EnvoyExtensionPolicy apps/other switches the limiter off on "
		byTeam              = "targetSelectors: [{kind: HTTPRoute, matchExpressions: [{key: team, operator: %s}]}]"
		providers           = ", jwt: {providers: [{name: a}, {name: b}]}"
		apiKeys             = ", apiKeyAuth: {sanitize: true, forwardClientIDHeader: X-Client}"
		forgedHeaderWarning = "trusts the header x-client, which apiKeyAuth does not set on all of HTTPRoute "
	)
	platform := formatResource("GatewayClass", "shared", "parametersRef: {kind: EnvoyProxy, name: class, namespace: apps}") +
		formatResource("Gateway", "eg", "gatewayClassName: shared") +
		formatResource("HTTPRoute", "mcp", "parentRefs: [{name: eg}]") +
		formatResource("HTTPRoute", "elsewhere", "parentRefs: [{name: eg, namespace: other}]")

	for _, c := range []struct {
		flags, kind, spec string
		expected          string // empty for no warning
	}{
		{"", extension, onRoute, disabledWarning + "HTTPRoute mcp"},
		{"", extension, "targetRef: {kind: HTTPRoute, name: mcp}", disabledWarning + "HTTPRoute mcp"},
		{"", extension, "targetRefs: [{kind: Gateway, name: eg, sectionName: http}]",
			disabledWarning + "Gateway eg, section http"},
		{"", extension, "targetSelectors: [{kind: HTTPRoute, matchLabels: {team: ai}}]", disabledWarning + "HTTPRoute mcp"},
		{"", extension, "targetSelectors: [{kind: HTTPRoute, matchLabels: {team: web}}]", ""},
		{"", extension, fmt.Sprintf(byTeam, "Exists"), disabledWarning},
		{"", extension, fmt.Sprintf(byTeam, "NotIn, values: [ai]"), ""},
		{"-n apps", extension, "targetRefs: [{kind: HTTPRoute, name: elsewhere}]", ""},
		{"", extension, onRoute + ", mergeType: StrategicMerge", ""},
		{"", extension, onRoute + ", mergeType: StrategicMerge, wasm: [{name: waf}]", disabledWarning},
		{"", extension, onGateway, "apps/other and mcplimit both target Gateway eg"},
		{"-n other", extension, onGateway, ""},
		{"--route mcp", extension, onGateway, ""},
		{"--route mcp", extension, onGateway + ", wasm: [{name: waf}]",
			"switches off extensions of EnvoyExtensionPolicy apps/other"},
		{"--route mcp", "BackendTrafficPolicy", onGateway, ""},
		{"--route mcp", "BackendTrafficPolicy", onRoute, "both target HTTPRoute mcp"},
		{"--trusted-hops 1", "ClientTrafficPolicy", onGateway, "both target Gateway eg"},
		{"--route mcp --jwt-provider a", "SecurityPolicy", onGateway + providers, "Give --jwt-provider b."},
		{"--jwt-provider a --jwt-provider b", "SecurityPolicy", onRoute + providers, ""},
		{"", "SecurityPolicy", onRoute + apiKeys, "removes API keys before the limiter runs"},
		{"--route mcp --client-id-header x-client", "SecurityPolicy", onRoute + apiKeys, ""},
		{"--route mcp,open --client-id-header x-client", "SecurityPolicy", onRoute + apiKeys, forgedHeaderWarning + "open"},
	} {
		ours := runCommand(t, "", "generate envoy-gateway mcp --image m --gateway eg "+c.flags).stdout
		got := runCommand(t, platform+formatResource(c.kind, "other", c.spec)+ours, "check - --auth-filter")
		if got.code != 0 || !got.contains(c.expected) || (c.expected == "") != (got.stderr == "") {
			t.Errorf("%s with %s %s: got %d %s, expected %q", c.flags, c.kind, c.spec, got.code, got.stderr, c.expected)
		}
	}

	ours := runCommand(t, "", "generate envoy-gateway mcp --image m --gateway eg --route mcp --proxy-telemetry").stdout
	class := formatResource("EnvoyProxy", "class", "bootstrap: {type: Merge}")
	got := runCommand(t, platform+class+ours, "check -")
	if !got.contains("replaces the bootstrap of EnvoyProxy apps/class") {
		t.Errorf("got %s", got.stderr)
	}
	got = runCommand(t, ours+ours, "check - --auth-filter --strict")
	if strings.Count(got.stdout, "in "+extension) != 1 || got.code != 0 {
		t.Errorf("a manifest does not replace an earlier one of the same name: %+v", got)
	}
	got = runCommand(t, formatResource("HTTPRoute", "a", "parentRefs: eg")+ours, "check -")
	if !got.contains("stdin:2: a field of this HTTPRoute") {
		t.Errorf("got %+v", got)
	}
}
