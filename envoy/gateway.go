package envoy

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/policydoc"
	"github.com/mcplimit/mcplimit/policy"
)

// The parts of Envoy Gateway's config. The EnvoyProxy restarts the pods, so it is applied first and deleted last.
const (
	partProxy    = "proxy"
	partPolicies = "policies"
)

// GatewayOptions describe an Envoy Gateway.
type GatewayOptions struct {
	Kubernetes
	Routes         []string // the HTTPRoutes to limit; empty for the whole Gateway
	JWTProviders   []string // as a SecurityPolicy names them
	ClientIDHeader string   // apiKeyAuth's forwardClientIDHeader
	Listeners      []string // Envoy's names of the listeners that an EnvoyPatchPolicy changes
	ProxyTelemetry bool
	Only           string // proxy or policies; empty for both
}

// gatewayConfig is the template data for Envoy Gateway.
type gatewayConfig struct {
	GatewayOptions
	Policy    document
	SecretEnv string
	FailOpen  bool

	// PluginName is the name by which the EnvoyPatchPolicy selects the filter.
	PluginName string
	// HoldingPolicy is the policy with hold_headers: true, as JSON. The patch replaces Policy with it.
	HoldingPolicy string
	// The rate limit service's cluster is in the patch if there is one, and else in the EnvoyProxy's bootstrap.
	PatchCluster, BootstrapCluster *cluster
}

// Gateway generates the EnvoyExtensionPolicy, and the traffic and proxy settings that it needs.
func Gateway(source []byte, o GatewayOptions) (Output, error) {
	doc, p, err := o.prepare(source)
	if err != nil {
		return Output{}, err
	}
	if err := o.check(); err != nil {
		return Output{}, err
	}
	service, err := parseRLSCluster(p, o.RateLimit)
	if err != nil {
		return Output{}, err
	}
	if doc, err = o.withIdentitySources(doc, p); err != nil {
		return Output{}, err
	}
	config := gatewayConfig{
		GatewayOptions: o,
		// Only a patch can set allow_on_headers_stop_iteration, and hold_headers without it hangs every request.
		Policy:     doc.with("stage", policy.StageAll).with("hold_headers", false),
		SecretEnv:  p.Secret.Env,
		FailOpen:   failsOpen(p),
		PluginName: "mcplimit",
	}
	if len(o.Listeners) == 0 {
		config.BootstrapCluster = service
	} else {
		config.PatchCluster = service
		if err := config.preparePatch(doc, p); err != nil {
			return Output{}, err
		}
	}
	text, err := config.render()
	return Output{text, config.notes(p)}, err
}

// withIdentitySources configures the policy to read the claims and the client ID that a SecurityPolicy has verified.
func (o GatewayOptions) withIdentitySources(doc document, p *policy.Policy) (document, error) {
	if len(o.JWTProviders) == 1 {
		doc = doc.with("jwt_key", o.JWTProviders[0])
	} else if len(o.JWTProviders) > 1 {
		doc = doc.with("jwt_key", o.JWTProviders)
	}
	if o.ClientIDHeader == "" {
		return doc, nil
	}
	return withClientID(doc, p, strings.ToLower(o.ClientIDHeader))
}

// withClientID inserts a header source before the first credential source of each identity that has one. Earlier
// sources, such as a token's claims, keep their precedence.
func withClientID(doc document, p *policy.Policy, header string) (document, error) {
	merged, _, err := parse(policydoc.Marshal(p))
	if err != nil {
		return nil, err
	}
	mergedIdentities, _ := merged["identities"].(map[string]any)
	identities, _ := doc["identities"].(map[string]any)
	changed := false
	for name, rawSources := range mergedIdentities {
		sources, isList := rawSources.([]any)
		if !isList {
			sources = []any{rawSources}
		}
		if index := slices.IndexFunc(sources, readsCredentials); index >= 0 {
			sources = slices.Insert(sources, index, any(map[string]any{"header": header}))
			identities = document(identities).with(name, sources)
			changed = true
		}
	}
	if !changed {
		return nil, fmt.Errorf("--client-id-header: no identity reads credentials, so add `header: %s` to one", header)
	}
	return doc.with("identities", identities), nil
}

// readsCredentials reports whether source, a keyword or a map in the policy's document, is a credential source.
func readsCredentials(source any) bool {
	fields, _ := source.(map[string]any)
	for key := range fields {
		if policy.SourceKind(key).Credential() {
			return true
		}
	}
	word, _ := source.(string)
	return policy.SourceKind(word).Credential()
}

// preparePatch adds a checksum of the policy to the plugin's name. A stale patch from an earlier policy then matches
// no filter, and so cannot restore that policy.
func (c *gatewayConfig) preparePatch(doc document, p *policy.Policy) error {
	holdingJSON, err := toJSON(c.Policy.with("hold_headers", true), "")
	if err != nil {
		return err
	}
	c.PluginName = fmt.Sprintf("%s-%08x", c.Name, crc32.ChecksumIEEE([]byte(holdingJSON)))
	if shouldHoldHeaders(doc, p) {
		c.HoldingPolicy = holdingJSON
	}
	return nil
}

// render emits the EnvoyExtensionPolicy last, after the resources that it depends on.
func (c gatewayConfig) render() (string, error) {
	policies := c.Only != partProxy
	var manifests []string
	for _, resource := range []struct {
		template string
		enabled  bool
	}{
		{"gateway_proxy", c.Only != partPolicies},
		{"gateway_client_policy", policies && c.addressFlag() != ""},
		{"gateway_backend_policy", policies && len(c.Routes) > 0},
		{"gateway_patch_policy", policies && len(c.Listeners) > 0},
		{"gateway_extension_policy", policies},
	} {
		if !resource.enabled {
			continue
		}
		manifest, err := render(resource.template, c)
		if err != nil {
			return "", err
		}
		manifests = append(manifests, manifest+"\n")
	}
	// The leading --- lets the output be concatenated to kubectl's, so that `check` can read both.
	const header = "---\n# Written by `mcplimit generate envoy-gateway`, for Envoy Gateway 1.9 or later. " +
		"Change the policy, not this file.\n"
	return header + strings.Join(manifests, "---\n"), nil
}

// listenerName matches both of Envoy Gateway's schemes: NAMESPACE/GATEWAY/LISTENER, and the newer tcp-PORT.
var listenerName = regexp.MustCompile(`^([a-z0-9.-]+/[a-z0-9.-]+/[a-z0-9.-]+|tcp-[0-9]+)$`)

func (o GatewayOptions) check() error {
	switch {
	case o.Gateway == "":
		return errors.New("--gateway is missing: give the Gateway's name")
	case !strings.HasPrefix(o.Image, "oci://"):
		return errors.New("--image: expected the oci:// reference that `mcplimit push` printed")
	case o.Only != "" && o.Only != partProxy && o.Only != partPolicies:
		return fmt.Errorf("--only %q: expected proxy or policies", o.Only)
	case o.ClientIDHeader != "" && len(o.Routes) == 0:
		return errors.New("--client-id-header needs --route, since a client can forge it on a route without apiKeyAuth")
	}
	for _, listener := range o.Listeners {
		if !listenerName.MatchString(listener) {
			return fmt.Errorf(
				"--patch-listener %q: expected NAMESPACE/GATEWAY/LISTENER, as in default/eg/http", listener)
		}
	}
	for _, route := range o.Routes {
		if err := checkObjectName("--route", route); err != nil {
			return err
		}
	}
	return cmp.Or(
		checkHeaderName("--client-id-header", o.ClientIDHeader),
		checkDistinct("--route", o.Routes),
		checkDistinct("--jwt-provider", o.JWTProviders),
		checkDistinct("--patch-listener", o.Listeners),
	)
}

func checkDistinct(flag string, values []string) error {
	for i, value := range values {
		if value == "" {
			return fmt.Errorf("%s has an empty name", flag)
		}
		if slices.Contains(values[:i], value) {
			return fmt.Errorf("%s names %q twice", flag, value)
		}
	}
	return nil
}

func (c gatewayConfig) notes(p *policy.Policy) []string {
	var notes []string
	if c.Only != partPolicies {
		notes = c.proxyNotes(p)
	}
	if c.Only == partProxy {
		return notes
	}
	notes = append(notes, c.Kubernetes.notes(c.Policy, p)...)
	notes = append(notes, "Envoy Gateway runs the module after authentication, "+
		"so attempts that a SecurityPolicy rejects are not counted.")
	if len(c.Routes) == 0 {
		notes = append(notes, "Without --route no timeout is disabled, since that would change every route. "+
			"By default Envoy Gateway resets an MCP stream after 15 seconds, and serves only 1,024 at once.")
	}
	if flag := c.addressFlag(); flag != "" {
		notes = append(notes, flag+" sets the client's address for the whole Gateway. If that has a "+
			"ClientTrafficPolicy already, the generated one has no effect: copy its clientIPDetection into yours.")
	}
	if c.ClientIDHeader != "" {
		notes = append(notes, "Every --route must have apiKeyAuth with forwardClientIDHeader: "+c.ClientIDHeader+
			". On any other route a client can forge its identity.")
	}
	switch {
	case c.FailOpen:
		notes = append(notes, "After a trap, that worker stops limiting until the proxy restarts.")
	case len(c.Listeners) == 0:
		notes = append(notes, "Without --patch-listener the server sees a rejected call's headers, "+
			"and after a trap that worker returns 503 until the proxy restarts.")
	}
	if len(c.Listeners) > 0 {
		notes = append(notes, "The EnvoyPatchPolicy needs extensionApis.enableEnvoyPatchPolicy in Envoy Gateway's "+
			"config. It is active once its status is Programmed.")
	} else if !c.ProxyTelemetry && !c.NoAccessLog {
		notes = append(notes, "To log verdicts, give --patch-listener or --proxy-telemetry, "+
			"or add %FILTER_STATE(wasm.mcplimit:PLAIN)% to your own access log's format.")
	}
	return notes
}

func (c gatewayConfig) proxyNotes(p *policy.Policy) []string {
	notes := secretNotes(p, fmt.Sprintf("through the key `secret` of a Secret %q in the proxy's namespace", c.Name))
	if c.SecretEnv == "" && !c.HasBootstrap() {
		return notes
	}
	notes = append(notes, fmt.Sprintf("Apply the EnvoyProxy first (--only proxy), name %q in the Gateway's "+
		"spec.infrastructure.parametersRef, and wait for the new pods. Then apply the rest (--only policies). "+
		"If the Gateway names an EnvoyProxy already, or its class has mergeGateways, "+
		"copy these settings into that one.", c.Name))
	if c.HasBootstrap() {
		notes = append(notes, "The EnvoyProxy's bootstrap replaces the GatewayClass's, if that has one.")
	}
	if c.LogsInProxy() {
		notes = append(notes, "The EnvoyProxy's access log settings replace the GatewayClass's.")
	}
	return notes
}

// HasBootstrap reports whether the EnvoyProxy adds to Envoy's bootstrap.
func (c gatewayConfig) HasBootstrap() bool { return c.ProxyTelemetry || c.BootstrapCluster != nil }

// LogsInProxy reports whether the EnvoyProxy has the access log. A patch adds it without replacing another.
func (c gatewayConfig) LogsInProxy() bool {
	return c.ProxyTelemetry && !c.NoAccessLog && len(c.Listeners) == 0
}
