package main

import (
	"strings"
	"testing"
)

func TestCheck_WarningTextNotRedacted(t *testing.T) {
	if r := runCommand(t, "", "check mcp"); !r.contains("no-auth-filter") || r.contains("(hidden)") {
		t.Errorf("got %+v", r)
	}
}

func TestCheck_LimitsPerTier(t *testing.T) {
	got := runCommand(t, `
preset: none
endpoints: {mcp: {paths: /mcp, hosts: example.com}}
buckets:
  calls: {match: {tool: [a, b*]}, unless: {ip: 10.0.0.0/8}, per: ip, limit: {times_base: 2}, algorithm: token_bucket, burst: 5}
  running: {limit: 2, algorithm: in_flight, shadow: true}
tiers:
  - {name: office, match: {ip: 192.0.2.0/24}, base: 100, limits: {running: unlimited}}
`, "check -")
	_, tables, _ := strings.Cut(got.stdout, "\n")
	const expected = `
ENDPOINT  PROTOCOL  MATCHES
mcp       mcp       /mcp on example.com

BUCKET   LIMIT         WINDOW  ALGORITHM     PER           SPENT BY
calls    120, burst 5  1m      token_bucket  ip            tool=a|b* unless ip=10.0.0.0/8
running  2             -       in_flight     all together  every call (shadow)

TIER    FOR
office  ip=192.0.2.0/24

LIMIT IN TIER  office
calls          200, burst 5
running        unlimited
`
	if tables != expected || got.stderr != "" {
		t.Errorf("got:\n%s%s", got.stdout, got.stderr)
	}
}

func TestCheck_Warnings(t *testing.T) {
	plugin := func(spec string) string {
		return "{apiVersion: v, kind: WasmPlugin, metadata: {name: p}, spec: " + spec + "}"
	}
	for _, c := range []struct{ policy, flags, expected string }{
		{"{}", "", "a refreshed token is a new budget"},
		{"{}", "--replicas 3", "3 replicas admit up to 3 times the limit of: attempts, catalog"},
		{"preset: none", "", "Nothing is limited"},
		{"shadow: true", "", "rejects nothing"},
		{"buckets: {attempts: {enabled: false}}", "--auth-filter", "Each forged credential"},
		{"identities: {plan: {claims: plan}}", "", `Only an auth filter can give "plan" a value`},
		{"identities: {caller: [{header: X-User}, ip]}", "", "trusts the header x-user"},
		{"buckets: {daily: {limit: 1, window: 24h}}", "", "resets the counters of: daily"},
		{"tiers: {match: {caller: key-0123456789abcdef}, base: 0}", "", "with no `secret` labels differ"},
		{"endpoints: {api: {paths: /api, protocol: http}}", "", `No bucket matches the endpoint "api", so its requests are not limited. [unlimited]`},
		{"overrides: {name: trial, match: {}, until: 2001-01-01}", "", `overrides[0].until: this time has passed, so "trial" no longer applies [ended]`},
		{"stage: after_auth", "", "no instance here runs the same policy in stage before_auth"},
		{plugin("{phase: AUTHN}"), "", "p is in phase AUTHN"},
		{plugin("{pluginConfig: {stage: before_auth}}"), "", "p is not in phase AUTHN"},
		{plugin("{pluginConfig: {jwt_key: idp}}"), "", "they are never found"},
	} {
		if got := runCommand(t, c.policy, "check - "+c.flags); got.code != 0 || !(commandResult{stderr: got.stderr}).contains(c.expected) {
			t.Errorf("%s: got %d %s, expected %q", c.policy, got.code, got.stderr, c.expected)
		}
	}
}

func TestCheck_GeneratedConfig(t *testing.T) {
	const policy = "{secret: {env: KEY}, global: {cluster: rl}, buckets: {submission: {scope: global}}}"
	for _, platform := range []string{
		"envoy --upstream a:1", "envoy --upstream a:1 --jwks keys.json", "envoy --filters-only --around-auth",
		"istio --image m --selector a=b", "istio --image m --gateway g --traffic-extension", "envoy-gateway --image m --gateway g",
	} {
		if !strings.Contains(platform, "--filters-only") {
			platform += " --ratelimit rl.mcp.svc.cluster.local:8080"
		}
		config := runCommand(t, policy, "generate "+platform+" -")
		if got := runCommand(t, config.stdout, "check - --strict --auth-filter"); got.code != 0 || !got.contains("class=submission (global)") {
			t.Errorf("%s: got %+v from %+v", platform, got, config)
		}
	}
}
