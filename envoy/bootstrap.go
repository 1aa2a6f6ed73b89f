package envoy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// filter is one instance of the module.
type filter struct {
	Name, Module, SecretEnv string
	Policy                  document
	Dir, File, Version      string // set when Envoy reads the filter from a separate file
}

// bootstrap is the template data for a standalone Envoy.
type bootstrap struct {
	Options
	Listen, Admin   *address
	AllowFrom       []netip.Prefix
	CertificateFile string // set when Envoy reads the certificate's paths from a separate file
	Clusters        []*cluster
	Filters         []filter
	HostRewrite     string
	JWTKey          string
	AuthService     *cluster

	policy *policy.Policy
	notes  []string
}

// Bootstrap generates a complete Envoy config.
func Bootstrap(source []byte, o Options) (Output, error) {
	b, err := newBootstrap(source, o)
	if err != nil {
		return Output{}, err
	}
	text, err := render("bootstrap", b)
	return Output{YAML: text, Notes: b.allNotes()}, err
}

// Filters generates entries for the http_filters of an existing Envoy config.
func Filters(source []byte, o Options) (Output, error) {
	b, err := newFilters(source, o)
	if err != nil {
		return Output{}, err
	}
	b.notef("Set use_remote_address: true on the connection manager, " +
		"or a client can forge its address with X-Forwarded-For.")
	b.notef("Set stream_idle_timeout and the route's timeout to 0s, or Envoy resets MCP streams.")
	b.notef("For metric labels and the access log, copy stats_config and access_log from a run without --filters-only.")
	if hasGlobalBucket(b.policy) {
		b.notef("Add a cluster named %q for the rate limit service's HTTP port.", b.policy.Global.Cluster)
	}
	for _, c := range b.Clusters {
		b.notef("Add a cluster named %q for %s.", c.Name, c.authority)
	}
	text, err := render("filters_only", b)
	return Output{YAML: text, Notes: b.allNotes()}, err
}

func (b *bootstrap) notef(format string, args ...any) {
	b.notes = append(b.notes, fmt.Sprintf(format, args...))
}

func (b *bootstrap) allNotes() []string {
	return slices.Concat(b.notes, secretNotes(b.policy, "in Envoy's environment"))
}

func newFilters(source []byte, o Options) (*bootstrap, error) {
	doc, p, err := parse(source)
	if err != nil {
		return nil, err
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	b := &bootstrap{Options: o, JWTKey: p.JWTKeys[0], policy: p}
	if doc["hold_headers"] == nil {
		doc = doc.with("hold_headers", true)
	}
	if o.HasAuth() || o.AroundAuth {
		for _, stage := range stages {
			b.addFilter("mcplimit."+string(stage), doc.with("stage", stage))
		}
	} else {
		b.addFilter("mcplimit", doc)
	}
	return b, b.addAuth()
}

func (b *bootstrap) addFilter(name string, doc document) {
	b.Filters = append(b.Filters, filter{Name: name, Module: b.Module, SecretEnv: b.policy.Secret.Env, Policy: doc})
}

// addAuth adds the clusters that the auth filters call.
func (b *bootstrap) addAuth() error {
	if b.JWKS != "" && b.JWTIssuer == "" {
		b.notef("Without --jwt-issuer, a token of any issuer is accepted if one of the keys signed it.")
	}
	if b.RemoteJWKS() {
		keys, err := parseCluster("--jwks", "jwks", b.JWKS, b.JWKSCA)
		if err != nil {
			return err
		}
		b.Clusters = append(b.Clusters, keys)
	}
	if b.ExtAuthz == "" {
		return nil
	}
	if strings.ContainsAny(b.ExtAuthz, "?#") {
		return errors.New("--ext-authz: Envoy adds each request's path to this URL, so it cannot have a query")
	}
	service, err := parseCluster("--ext-authz", "ext_authz", b.ExtAuthz, b.ExtAuthzCA)
	if err != nil {
		return err
	}
	b.AuthService = service
	b.Clusters = append(b.Clusters, service)
	return nil
}

func newBootstrap(source []byte, o Options) (*bootstrap, error) {
	b, err := newFilters(source, o)
	if err != nil {
		return nil, err
	}
	if err := b.addListeners(); err != nil {
		return nil, err
	}
	if err := b.addUpstream(); err != nil {
		return nil, err
	}
	return b, b.addRateLimitService()
}

func (b *bootstrap) addUpstream() error {
	if b.Upstream == "" {
		return errors.New("--upstream is missing: give the MCP server's address, such as http://127.0.0.1:8080")
	}
	upstream, err := parseCluster("--upstream", "upstream", b.Upstream, b.UpstreamCA)
	if err != nil {
		return err
	}
	if upstream.Path != "" {
		b.notef("The path in --upstream is not used: each request keeps its own.")
	}
	// A server with several TLS names rejects a Host that differs from the SNI.
	if upstream.TLS() && !b.KeepHost {
		b.HostRewrite = upstream.authority
	}
	b.Clusters = append(b.Clusters, upstream)
	return nil
}

func (b *bootstrap) addRateLimitService() error {
	if b.RateLimit != "" && b.policy.Global == nil {
		b.notef("--ratelimit is not used, because the policy has no `global` section.")
	}
	service, err := parseRLSCluster(b.policy, b.RateLimit)
	if service == nil {
		return err
	}
	if slices.ContainsFunc(b.Clusters, func(c *cluster) bool { return c.Name == service.Name }) {
		return fmt.Errorf("global.cluster: the generated config has a cluster %q of its own; choose another name",
			service.Name)
	}
	b.Clusters = append(b.Clusters, service)
	return nil
}

// parseRLSCluster returns the rate limit service's cluster, or nil if the policy names none.
func parseRLSCluster(p *policy.Policy, rlsAddress string) (*cluster, error) {
	switch {
	case rlsAddress == "" && hasGlobalBucket(p):
		return nil, errors.New("the policy has a global bucket: " +
			"give the rate limit service's HTTP address with --ratelimit HOST:PORT")
	case rlsAddress == "" || p.Global == nil:
		return nil, nil
	}
	return parseCluster("--ratelimit", p.Global.Cluster, rlsAddress, "")
}
