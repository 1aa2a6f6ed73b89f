package envoy

import (
	"strings"
	"testing"
)

// These tests cover how options and policies combine. cmd/mcplimit runs the configs on a real Envoy,
// e2e/manifests validates them against the CRDs, and e2e/istio runs them on a real Istio.

type generator func(policy []byte) (Output, error)

func standaloneGenerator(generate func([]byte, Options) (Output, error), change func(*Options)) generator {
	o := Options{Module: "m.wasm", Listen: "10000", Admin: "off", Upstream: "server:80"}
	change(&o)
	return func(policy []byte) (Output, error) { return generate(policy, o) }
}

func bootstrapGenerator(change func(*Options)) generator {
	return standaloneGenerator(Bootstrap, change)
}

func noChange[O any](*O) {}

func TestStandalone_Output(t *testing.T) {
	for name, c := range map[string]struct {
		generate generator
		policy   string
		expected []string // substrings of the YAML or the notes; a leading ! means absent
	}{
		"safe settings": {bootstrapGenerator(noChange), `{}`, []string{
			"use_remote_address: true", "FAIL_RELOAD", `"hold_headers": true`, "stream_idle_timeout: 0s", "  timeout: 0s",
			`"127.0.0.1", port_value: 10000`, "!admin:", "!jwt_authn", "!host_rewrite"}},
		"hold_headers disabled":           {bootstrapGenerator(noChange), `{"hold_headers": false}`, []string{`"hold_headers": false`}},
		"large integers have no exponent": {bootstrapGenerator(noChange), `{"base": 1000000}`, []string{`"base": 1000000,`}},
		"IPv6 and h2c": {bootstrapGenerator(func(o *Options) { o.Listen, o.Upstream = "[::1]:1", "h2c://[::1]:2/mcp" }), `{}`,
			[]string{`"::1", port_value: 1`, "type: STATIC", "http2_protocol_options", "The path in --upstream is not used"}},
		"TLS by name": {bootstrapGenerator(func(o *Options) { o.Upstream = "https://mcp.example.com" }), `{}`,
			[]string{`sni: "mcp.example.com"`, "san_type: DNS", "port_value: 443", `host_rewrite_literal: "mcp.example.com"`}},
		"the client's Host": {bootstrapGenerator(func(o *Options) { o.Upstream, o.KeepHost = "https://a.example", true }), `{}`, []string{"!host_rewrite"}},
		"the policy's jwt_key": {bootstrapGenerator(func(o *Options) { o.JWKS = "keys.json" }), `{"jwt_key": "idp"}`,
			[]string{`payload_in_metadata: "idp"`, "local_jwks", "Without --jwt-issuer"}},
		"the RLS cluster": {bootstrapGenerator(func(o *Options) { o.RateLimit = "rl:8080" }), globalPolicy,
			[]string{`cluster_name: "limits"`, `host_env_keys: ["KEY"]`, "Set KEY in Envoy's environment"}},
		"a secret in the output": {bootstrapGenerator(noChange), `{"secret": "abc"}`, []string{"The output contains the policy's secret"}},
		"filters around auth": {standaloneGenerator(Filters, func(o *Options) { o.AroundAuth = true }), globalPolicy,
			[]string{`"stage": "before_auth"`, `"stage": "after_auth"`, "Set use_remote_address", `a cluster named "limits"`, "!static_resources"}},
	} {
		checkOutput(t, name, c.generate, c.policy, c.expected)
	}
}

func checkOutput(t *testing.T, name string, generate generator, policy string, expectations []string) {
	output, err := generate([]byte(policy))
	if err != nil {
		t.Errorf("%s: %v", name, err)
		return
	}
	combined := output.YAML + strings.Join(output.Notes, "\n")
	for _, expected := range expectations {
		if text, absent := strings.CutPrefix(expected, "!"); strings.Contains(combined, text) == absent {
			t.Errorf("%s: expected %q in:\n%s", name, expected, combined)
		}
	}
}

func TestStandalone_InvalidOptions(t *testing.T) {
	for _, c := range []struct {
		generate         generator
		policy, expected string
	}{
		{bootstrapGenerator(func(o *Options) { o.Upstream = "" }), `{}`, "--upstream is missing"},
		{bootstrapGenerator(func(o *Options) { o.Upstream = "ftp://a" }), `{}`, "--upstream: expected http://"},
		{bootstrapGenerator(func(o *Options) { o.Upstream = "http://me:pw@a" }), `{}`, "--upstream: Envoy cannot use a name and password"},
		{bootstrapGenerator(func(o *Options) { o.Upstream = "a:70000" }), `{}`, "--upstream: port 70000"},
		{bootstrapGenerator(func(o *Options) { o.Listen = "example.com:80" }), `{}`, `--listen "example.com:80": expected IP:PORT`},
		{bootstrapGenerator(func(o *Options) { o.JWTIssuer = "me" }), `{}`, "--jwt-issuer and --jwt-audience need --jwks"},
		{bootstrapGenerator(func(o *Options) { o.Admin = ":10000" }), `{}`, "--listen and --admin both use port 10000"},
		{bootstrapGenerator(func(o *Options) { o.TLSKey = "k" }), `{}`, "--tls-cert and --tls-key must be given together"},
		{bootstrapGenerator(func(o *Options) { o.UpstreamCA = "c" }), `{}`, "--upstream-ca needs an https:// URL in --upstream"},
		{bootstrapGenerator(func(o *Options) { o.JWKS, o.JWKSCA = "k", "c" }), `{}`, "--jwks-ca needs an https:// URL in --jwks"},
		{bootstrapGenerator(func(o *Options) { o.ExtAuthz = "grpc://a" }), `{}`, "--ext-authz: expected http://"},
		{bootstrapGenerator(func(o *Options) { o.ExtAuthz = "a:1/b?c" }), `{}`, "--ext-authz: Envoy adds each request's path"},
		{bootstrapGenerator(func(o *Options) { o.ExtAuthz, o.AroundAuth = "a:1", true }), `{}`, "--around-auth is for"},
		{bootstrapGenerator(func(o *Options) { o.AllowFrom = []string{"::/129"} }), `{}`, `--allow-from "::/129": expected`},
		{bootstrapGenerator(func(o *Options) { o.ClientIPHeader = "A: b" }), `{}`, `--client-ip-header "A: b": expected`},
		{bootstrapGenerator(func(o *Options) { o.ClientIPHeader = "x-forwarded-for" }), `{}`, "--client-ip-header reads one address"},
		{bootstrapGenerator(func(o *Options) { o.ClientIPHeader, o.TrustedHops = "A", 1 }), `{}`, "--client-ip-header and --trusted-hops"},
		{bootstrapGenerator(func(o *Options) { o.ClientIPHeader, o.Listen = "A", ":1" }), `{}`, "--client-ip-header needs --allow-from"},
		{bootstrapGenerator(noChange), globalPolicy, "the policy has a global bucket"},
		{bootstrapGenerator(func(o *Options) { o.RateLimit = "rl:1" }), strings.Replace(globalPolicy, "limits", "upstream", 1), "global.cluster:"},
	} {
		if _, err := c.generate([]byte(c.policy)); err == nil || !strings.HasPrefix(err.Error(), c.expected) {
			t.Errorf("got %v, expected %s", err, c.expected)
		}
	}
}
