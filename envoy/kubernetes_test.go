package envoy

import (
	"regexp"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/policy"
)

// These tests cover how options and policies combine. e2e/istio and e2e/envoygateway run the manifests.

const globalPolicy = `{"secret": {"env": "KEY"}, "global": {"cluster": "limits"},
	"buckets": {"submission": {"scope": "global"}}}`

func istioGenerator(changes ...func(*IstioOptions)) generator {
	o := IstioOptions{Image: "r/m:1", Proxy: "gateway", Selector: []string{"a=b"}}
	for _, change := range changes {
		change(&o)
	}
	return func(policy []byte) (Output, error) { return Istio(policy, o) }
}

func onSidecar(o *IstioOptions)          { o.Proxy = "sidecar" }
func onWaypoint(o *IstioOptions)         { o.Proxy, o.Selector, o.Gateway = "waypoint", nil, "waypoint" }
func onService(o *IstioOptions)          { o.Proxy, o.Selector, o.Service = "waypoint", nil, "mcp" }
func withIstioRLS(o *IstioOptions)       { o.RateLimit = "rl.mcp.svc.cluster.local:8080" }
func withClientIPHeader(o *IstioOptions) { o.ClientIPHeader = "CF-Connecting-IP" }

func withHops(hops uint) func(*IstioOptions) {
	return func(o *IstioOptions) { o.TrustedHops = hops }
}

func gatewayGenerator(changes ...func(*GatewayOptions)) generator {
	o := GatewayOptions{Image: "r/m:1", Gateway: "eg"}
	for _, change := range changes {
		change(&o)
	}
	return func(policy []byte) (Output, error) { return Gateway(policy, o) }
}

func onRoute(o *GatewayOptions)            { o.Routes = []string{"mcp"} }
func withPatch(o *GatewayOptions)          { o.Listeners = []string{"default/eg/http"} }
func withGatewayRLS(o *GatewayOptions)     { o.RateLimit = "rl:8080" }
func withClientIDHeader(o *GatewayOptions) { o.ClientIDHeader = "X-Client" }

func TestManifests_Output(t *testing.T) {
	for name, c := range map[string]struct {
		generate generator
		policy   string
		expected []string // substrings of the YAML or the notes; a leading ! means absent
	}{
		"large integers have no exponent": {istioGenerator(), `{"base": 1000000}`, []string{"base: 1000000\n"}},
		"settings overridden for Istio": {istioGenerator(), `{"hold_headers": true, "jwt_key": "idp", "name": "Big_Shop"}`, []string{
			"hold_headers: later", "filters.http.buffer", "jwt_key: payload", "jwt_key is set", "FAIL_RELOAD",
			"mcplimit-big-shop-before-auth", "Each replica"}},
		"hold_headers disabled": {istioGenerator(), `{"hold_headers": false}`, []string{"hold_headers: false", "!http.buffer"}},
		"shadow on Istio":       {istioGenerator(), `{"shadow": true}`, []string{"FAIL_OPEN", "!FAIL_RELOAD", "!http.buffer"}},
		"open on Istio":         {istioGenerator(), `{"on_failure": "open"}`, []string{"FAIL_OPEN", "http.buffer"}},
		"a null that unsets": {istioGenerator(), `{"preset": "pom-ai", "endpoints": {"mcp": {"batches": null}}}`,
			[]string{"preset: none", "/mcp-native", "!null", "!--server-side", `name: "mcplimit-before-auth"`}},
		"a null in a reply": {gatewayGenerator(), `{"replies": {"http": {"body": {"id": null}}}}`,
			[]string{"id: null", "--server-side", "!preset:"}},
		"Istio's cluster name for the RLS": {istioGenerator(withIstioRLS), globalPolicy,
			[]string{"cluster: outbound|8080||rl.mcp.svc.cluster.local", "valueFrom: HOST", "!Each replica"}},
		"Istio's cluster name in the policy": {istioGenerator(onWaypoint),
			strings.Replace(globalPolicy, "limits", "outbound|80||a.b", 1),
			[]string{"outbound|80||a.b", `referenced-services: "a.b"`}},
		"a gateway's address":        {istioGenerator(), `{}`, []string{"!xff_num", "!use_remote_address"}},
		"a gateway's hops":           {istioGenerator(withHops(1)), `{}`, []string{"xff_num_trusted_hops: 1\n"}},
		"a sidecar behind a gateway": {istioGenerator(onSidecar, withHops(1)), `{}`, []string{"!xff_num"}},
		"a waypoint's address":       {istioGenerator(onWaypoint), `{}`, []string{"!xff_num", "inside the mesh can forge it"}},
		"a Service alone": {istioGenerator(onService), `{}`,
			[]string{"!kind: EnvoyFilter", "hold_headers: false", "there is no EnvoyFilter"}},

		"settings overridden for Envoy Gateway": {
			gatewayGenerator(func(o *GatewayOptions) { o.JWTProviders = []string{"idp"} }),
			`{"stage": "after_auth", "hold_headers": true}`,
			[]string{"stage: all", "jwt_key: idp", "hold_headers: false", "failOpen: false", "returns 503 until"}},
		"the whole Gateway keeps its settings": {gatewayGenerator(), `{}`, []string{
			"!BackendTrafficPolicy", "!ClientTrafficPolicy", "!bootstrap:", "!accessLog", "no timeout is disabled"}},
		"shadow fails open": {gatewayGenerator(withPatch), `{"shadow": true}`,
			[]string{"failOpen: true", "stops limiting", "!FAIL_RELOAD", `!hold_headers\":true`}},
		"the cluster in the bootstrap": {gatewayGenerator(withGatewayRLS), globalPolicy,
			[]string{"bootstrap:", `cluster_name: "limits"`, `hostKeys: ["KEY"]`, "secretKeyRef", "--only proxy"}},
		"the cluster in the patch": {gatewayGenerator(withGatewayRLS, withPatch), globalPolicy,
			[]string{"!bootstrap:", `cluster_name: "limits"`}},
		"a client ID before every unverified source": {gatewayGenerator(onRoute, withClientIDHeader),
			`{"identities": {"caller": ["peer", {"query": "key"}, {"credentials": "x-api-key"}]}}`,
			[]string{"- peer\n            - header: x-client\n            - query: key"}},
		"a client ID in another identity": {gatewayGenerator(onRoute, withClientIDHeader), `{"preset": "pendium"}`,
			[]string{"account:", "- header: x-client\n            - credentials:", "preview_token"}},
	} {
		checkOutput(t, name, c.generate, c.policy, c.expected)
	}
}

// A null makes the generator emit the merged policy, in which every key counts as written by the user.
func TestManifests_MergedPolicyLoads(t *testing.T) {
	doc, p, err := parse([]byte(`{"preset": "pendium", "buckets": {
		"account": {"per": "ip", "unless": null}, "attempts": {"before_auth": false, "refund_verified": false}}}`))
	if err != nil {
		t.Fatal(err)
	}
	merged, err := inlinePresetIfNulls(doc, p)
	if err != nil {
		t.Fatal(err)
	}
	emitted, err := toJSON(merged, "")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := policy.Load([]byte(emitted)); err != nil {
		t.Errorf("%v in %s", err, emitted)
	}
}

func TestManifests_InvalidOptions(t *testing.T) {
	type (
		istioOptions   = IstioOptions
		gatewayOptions = GatewayOptions
	)
	for _, c := range []struct {
		generate         generator
		policy, expected string
	}{
		{istioGenerator(), globalPolicy, "the policy has a global bucket"},
		{istioGenerator(func(o *istioOptions) { o.RateLimit = "rl:1" }), globalPolicy, "--ratelimit: Istio identifies a service by its full"},
		{istioGenerator(func(o *istioOptions) { o.RateLimit = "https://a.b.c" }), globalPolicy, "--ratelimit: under Istio"},
		{istioGenerator(func(o *istioOptions) { o.Image = "" }), `{}`, "--image is missing"},
		{istioGenerator(func(o *istioOptions) { o.Image = "pushed r/m" }), `{}`, "--image contains white space"},
		{istioGenerator(func(o *istioOptions) { o.Namespace = "My Space" }), `{}`, `--namespace "My Space": expected a Kubernetes name`},
		{istioGenerator(func(o *istioOptions) { o.Proxy = "ztunnel" }), `{}`, `--for "ztunnel"`},
		{istioGenerator(func(o *istioOptions) { o.Selector = nil }), `{}`, "name the gateway with either --selector"},
		{istioGenerator(func(o *istioOptions) { o.Selector = []string{"app"} }), `{}`, `--selector "app": expected LABEL=VALUE`},
		{istioGenerator(func(o *istioOptions) { o.Selector = []string{"a=1", "a=2"} }), `{}`, `--selector names the label "a" twice`},
		{istioGenerator(func(o *istioOptions) { o.Proxy = "waypoint" }), `{}`, "name the waypoint with --gateway"},
		{istioGenerator(func(o *istioOptions) { o.Service = "mcp" }), `{}`, "--service needs --for waypoint"},
		{istioGenerator(func(o *istioOptions) { o.Port = 80 }), `{}`, "--port needs --for sidecar"},
		{istioGenerator(onSidecar, func(o *istioOptions) { o.Gateway = "g" }), `{}`, "name the sidecar's pods with --selector"},
		{istioGenerator(withClientIPHeader), `{}`, "--client-ip-header cannot be set on an Istio gateway"},
		{istioGenerator(onSidecar, withClientIPHeader, withHops(1)), `{}`, "--trusted-hops and --client-ip-header both"},
		{istioGenerator(onService, withClientIPHeader), `{}`, "--client-ip-header needs the waypoint's name"},
		{istioGenerator(onService, withIstioRLS), globalPolicy, "a global bucket needs the waypoint's name"},
		{istioGenerator(), `{"name": "a_"}`, `"mcplimit-a-" cannot name a resource`},
		{gatewayGenerator(func(o *gatewayOptions) { o.Gateway = "" }), `{}`, "--gateway is missing"},
		{gatewayGenerator(func(o *gatewayOptions) { o.Image = "file:///m.wasm" }), `{}`, "--image: expected the oci:// reference"},
		{gatewayGenerator(func(o *gatewayOptions) { o.ClientIPHeader = "X: Y" }), `{}`, `--client-ip-header "X: Y": expected a header name`},
		{gatewayGenerator(func(o *gatewayOptions) { o.ClientIPHeader = "x-forwarded-for" }), `{}`, "--client-ip-header reads one address"},
		{gatewayGenerator(func(o *gatewayOptions) { o.Only = "all" }), `{}`, `--only "all": expected proxy or policies`},
		{gatewayGenerator(func(o *gatewayOptions) { o.Routes = []string{"ns/mcp"} }), `{}`, `--route "ns/mcp": expected a Kubernetes name`},
		{gatewayGenerator(func(o *gatewayOptions) { o.Routes = []string{"a", "a"} }), `{}`, `--route names "a" twice`},
		{gatewayGenerator(func(o *gatewayOptions) { o.JWTProviders = []string{"a", ""} }), `{}`, "--jwt-provider has an empty name"},
		{gatewayGenerator(func(o *gatewayOptions) { o.Listeners = []string{"http"} }), `{}`, `--patch-listener "http": expected NAMESPACE/`},
		{gatewayGenerator(withClientIDHeader), `{}`, "--client-id-header needs --route"},
		{gatewayGenerator(onRoute, withClientIDHeader), `{"identities": {"caller": "ip"}}`, "--client-id-header: no identity reads"},
	} {
		if _, err := c.generate([]byte(c.policy)); err == nil || !strings.HasPrefix(err.Error(), c.expected) {
			t.Errorf("got %v, expected %s", err, c.expected)
		}
	}
}

func TestBufferMatcher_MatchesEveryPathVariant(t *testing.T) {
	p, err := policy.Load([]byte(`{"endpoints": {
		"mcp": {"paths": ["/mcp", "/servers/{site}/rpc"], "hosts": "*.example.com"},
		"token": {"paths": "/token"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	conditions := map[string]*regexp.Regexp{}
	for _, condition := range newBufferMatcher(p).Required {
		// Go's regexp lacks \C, and its dot matches any byte already.
		conditions[condition.Header] = regexp.MustCompile(`^(` + strings.ReplaceAll(condition.Regex, `\C`, `.`) + `)$`)
	}
	for _, c := range []struct{ header, buffered, skipped string }{
		{":path", "/mcp /MCP/ //mcp /%6D%63p /a/../mcp /mcp;a /mcp?a /%20mcp%20 \\mcp /%2fmcp /servers/a/rpc",
			"/ /token /shop /mcp-guide /webmcp /mcp.html /servers/a /rpc"},
		{":authority", "a.example.com A.EXAMPLE.COM.:443", "shop.example.org"},
		{"content-length", "1 99999", "100000"},
	} {
		for value := range strings.FieldsSeq(c.buffered) {
			if !conditions[c.header].MatchString(value) {
				t.Errorf("%s %s is not buffered", c.header, value)
			}
		}
		for value := range strings.FieldsSeq(c.skipped) {
			if conditions[c.header].MatchString(value) {
				t.Errorf("%s %s is buffered", c.header, value)
			}
		}
	}
}
