package envoy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// The kinds of Istio proxy.
const (
	istioGateway  = "gateway"
	istioSidecar  = "sidecar"
	istioWaypoint = "waypoint"
)

// IstioOptions select the proxies of a mesh.
type IstioOptions struct {
	Kubernetes
	Proxy            string   // gateway, sidecar or waypoint
	Selector         []string // LABEL=VALUE
	Service          string   // behind a waypoint
	Port             uint16   // of a sidecar; 0 for all
	TrafficExtension bool
}

// istioConfig is the template data for Istio.
type istioConfig struct {
	IstioOptions
	Labels        map[string]string
	Plugins       []plugin
	BufferMatcher *bufferMatcher // nil when no headers are held
	ServiceHost   string         // the rate limit service's, if the policy has one
}

// plugin is one WasmPlugin or TrafficExtension.
type plugin struct {
	Kubernetes
	Stage     policy.Stage
	SecretEnv string
	FailOpen  bool
	Policy    document
}

// Istio generates two plugins around authentication, and an EnvoyFilter for the settings that a plugin lacks.
func Istio(source []byte, o IstioOptions) (Output, error) {
	doc, p, err := o.prepare(source)
	if err != nil {
		return Output{}, err
	}
	if err := cmp.Or(o.checkTarget(), o.checkEnvoyFilterOptions(p)); err != nil {
		return Output{}, err
	}
	config := istioConfig{IstioOptions: o}
	config.Labels, err = parseSelector(o.Selector)
	if err != nil {
		return Output{}, err
	}
	cluster, err := resolveIstioCluster(p, o.RateLimit)
	if err != nil {
		return Output{}, err
	}
	if cluster != "" {
		global, _ := doc["global"].(map[string]any)
		doc = doc.with("global", document(global).with("cluster", cluster))
		config.ServiceHost = cluster[strings.LastIndex(cluster, "|")+1:]
	}
	if o.HasEnvoyFilter() && shouldHoldHeaders(doc, p) {
		config.BufferMatcher = newBufferMatcher(p)
	}
	notes := o.notes(doc, p)

	// A plugin cannot have allow_on_headers_stop_iteration, so `hold_headers: true` would hang every request.
	doc = doc.with("hold_headers", false).with("jwt_key", policy.DefaultJWTKey)
	if config.BufferMatcher != nil {
		doc = doc.with("hold_headers", policy.HoldLater)
	}
	for _, stage := range stages {
		instance := plugin{o.Kubernetes, stage, p.Secret.Env, failsOpen(p), doc.with("stage", stage)}
		instance.Name += "-" + strings.ReplaceAll(string(stage), "_", "-")
		config.Plugins = append(config.Plugins, instance)
	}
	text, err := render("istio", config)
	return Output{text, notes}, err
}

// IstioLabels generates a ConfigMap that adds stats_tags to a proxy's bootstrap, which no Istio resource can modify.
func IstioLabels() (Output, error) {
	text, err := render("istio_labels", nil)
	return Output{text, []string{
		"Give the sidecar's pods the annotation `sidecar.istio.io/bootstrapOverride: mcplimit-labels`. " +
			"Gateways and waypoints ignore it: relabel their metrics in Prometheus.",
	}}, err
}

// HasEnvoyFilter reports whether the options name the proxy itself. An EnvoyFilter cannot target a Service.
func (o IstioOptions) HasEnvoyFilter() bool { return len(o.Selector) > 0 || o.Gateway != "" }

// IgnoresForwardedFor reports whether a sidecar uses its peer's address as the client address. A gateway does so by
// default. A waypoint is unchanged, because the services that share it may authorize by X-Forwarded-For.
func (o IstioOptions) IgnoresForwardedFor() bool {
	return o.Proxy == istioSidecar && o.addressFlag() == ""
}

// EnvoyHops returns the value for xff_num_trusted_hops, or 0 to leave it unset.
//
// Only a gateway has use_remote_address, and enabling it elsewhere would rewrite every service's headers.
// Without it Envoy skips that many entries of X-Forwarded-For, and uses the peer's address if none remains.
func (o IstioOptions) EnvoyHops() uint {
	const unreachableHopCount = 10_000_000 // more entries than a header can hold
	switch {
	case o.IgnoresForwardedFor():
		return unreachableHopCount
	case o.Proxy == istioGateway || o.TrustedHops == 0:
		return o.TrustedHops
	}
	return o.TrustedHops - 1
}

func (o IstioOptions) checkTarget() error {
	selector, gateway, service := len(o.Selector) > 0, o.Gateway != "", o.Service != ""
	switch {
	case o.Proxy != istioGateway && o.Proxy != istioSidecar && o.Proxy != istioWaypoint:
		return fmt.Errorf("--for %q: expected gateway, sidecar or waypoint", o.Proxy)
	case service && o.Proxy != istioWaypoint:
		return errors.New("--service needs --for waypoint")
	case o.Port != 0 && o.Proxy != istioSidecar:
		return errors.New("--port needs --for sidecar")
	case o.Proxy == istioGateway && selector == gateway:
		return errors.New("name the gateway with either --selector istio=ingressgateway or --gateway NAME")
	case o.Proxy == istioSidecar && (!selector || gateway):
		return errors.New("name the sidecar's pods with --selector, such as --selector app=mcp, and not --gateway")
	case o.Proxy == istioWaypoint && (selector || !gateway && !service):
		return errors.New("name the waypoint with --gateway NAME, and not --selector; add --service NAME to limit one")
	}
	return checkObjectName("--service", o.Service)
}

// checkEnvoyFilterOptions rejects the settings that an EnvoyFilter cannot apply on this proxy.
func (o IstioOptions) checkEnvoyFilterOptions(p *policy.Policy) error {
	switch {
	case o.Proxy == istioGateway && o.ClientIPHeader != "":
		// Envoy reads such a header only without use_remote_address, which Istio's merge cannot turn off.
		return errors.New("--client-ip-header cannot be set on an Istio gateway: " +
			"give --trusted-hops with the number of proxies in front that append to X-Forwarded-For")
	case o.HasEnvoyFilter():
		return nil
	case o.addressFlag() != "":
		return fmt.Errorf("%s needs the waypoint's name: give both --gateway and --service", o.addressFlag())
	case hasGlobalBucket(p):
		return errors.New("a global bucket needs the waypoint's name: give both --gateway and --service")
	}
	return nil
}

func (o IstioOptions) notes(doc document, p *policy.Policy) []string {
	notes := o.Kubernetes.notes(doc, p)
	if key := doc["jwt_key"]; key != nil && key != policy.DefaultJWTKey {
		notes = append(notes, "jwt_key is set to `payload`, where Istio puts the claims.")
	}
	if !failsOpen(p) {
		notes = append(notes, "A proxy that cannot pull the image denies every request that would reach the limiter, "+
			"on any path. Try a new registry with `shadow: true` first.")
	}
	if !o.HasEnvoyFilter() {
		notes = append(notes, "Without the waypoint's name in --gateway there is no EnvoyFilter, "+
			"so there is no access log, and the server sees a rejected call's headers.")
	}
	switch {
	case o.addressFlag() != "":
		notes = append(notes, o.addressFlag()+" also sets the address that remoteIpBlocks in an AuthorizationPolicy "+
			"sees, for every service behind this proxy.")
	case o.Proxy == istioSidecar:
		notes = append(notes, "A sidecar's client is the pod that connects to it, also for remoteIpBlocks in an "+
			"AuthorizationPolicy. Behind an ingress gateway, give --trusted-hops 1.")
	case o.Proxy == istioWaypoint:
		notes = append(notes, "A waypoint takes the last X-Forwarded-For entry for the client's address, and a "+
			"caller inside the mesh can forge it. Count such callers by the `peer` source.")
	}
	return append(notes, secretNotes(p, "in the istio-proxy container before you apply")...)
}

var labelPair = regexp.MustCompile(`^([A-Za-z0-9][\w./-]*)=([\w.-]*)$`)

func parseSelector(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		parts := labelPair.FindStringSubmatch(pair)
		if parts == nil {
			return nil, fmt.Errorf("--selector %q: expected LABEL=VALUE, such as app=mcp", pair)
		}
		label, value := parts[1], parts[2]
		if _, repeated := labels[label]; repeated {
			return nil, fmt.Errorf("--selector names the label %q twice", label)
		}
		labels[label] = value
	}
	return labels, nil
}

// resolveIstioCluster returns Istio's cluster name for the rate limit service, or "" if the policy needs none.
func resolveIstioCluster(p *policy.Policy, rlsAddress string) (string, error) {
	if rlsAddress == "" && p.Global != nil && strings.HasPrefix(p.Global.Cluster, "outbound|") {
		return p.Global.Cluster, nil
	}
	service, err := parseRLSCluster(p, rlsAddress)
	switch {
	case service == nil:
		return "", err
	case service.TLS():
		return "", errors.New("--ratelimit: under Istio a DestinationRule sets up TLS, so give HOST:PORT alone")
	case service.IsIP() || !strings.Contains(service.Host, ".") || strings.HasSuffix(service.Host, ".svc"):
		return "", errors.New(
			"--ratelimit: Istio identifies a service by its full name, such as ratelimit.mcp.svc.cluster.local:8080")
	}
	return fmt.Sprintf("outbound|%d||%s", service.Port, service.Host), nil
}
