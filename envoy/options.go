package envoy

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Options configure a standalone Envoy. Each path refers to the machine on which Envoy runs.
type Options struct {
	Module      string
	Admin       string // "off" for no admin interface
	NoAccessLog bool
	RateLimit   string // the rate limit service's HTTP address

	Listen          string
	ExclusivePort   bool // no other Envoy may share the port
	TLSCert, TLSKey string
	AllowFrom       []string // the address ranges that may connect; empty for all
	TrustedHops     uint
	ClientIPHeader  string

	Upstream   string
	UpstreamCA string // empty for the system's bundle, like the other CAs
	KeepHost   bool   // forward the client's Host header to an https upstream

	JWKS         string // a file or a URL; enables JWT verification
	JWKSCA       string
	JWTIssuer    string
	JWTAudiences []string
	ExtAuthz     string // the URL of an HTTP auth service
	ExtAuthzCA   string
	AroundAuth   bool // two stages around the operator's own auth filter
}

// RemoteJWKS reports whether Envoy fetches the keys.
func (o Options) RemoteJWKS() bool { return strings.Contains(o.JWKS, "://") }

// HasAuth reports whether the config includes generated auth filters.
func (o Options) HasAuth() bool { return o.JWKS != "" || o.ExtAuthz != "" }

var headerName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// check rejects conflicting options, and options that have no effect without another.
func (o Options) check() error {
	switch {
	case o.JWKS == "" && (o.JWTIssuer != "" || len(o.JWTAudiences) > 0):
		return errors.New("--jwt-issuer and --jwt-audience need --jwks, the file or URL of the signing keys")
	case o.AroundAuth && o.HasAuth():
		return errors.New("--around-auth is for your own auth filter, so omit --jwks and --ext-authz")
	case (o.TLSCert == "") != (o.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key must be given together")
	case o.ClientIPHeader != "" && o.TrustedHops > 0:
		return errors.New("--client-ip-header and --trusted-hops both set the source of the client address: give one")
	case strings.EqualFold(o.ClientIPHeader, "X-Forwarded-For"):
		return errors.New("--client-ip-header reads one address, and X-Forwarded-For is a list: use --trusted-hops")
	case o.ClientIPHeader != "" && !headerName.MatchString(o.ClientIPHeader):
		return fmt.Errorf("--client-ip-header %q: expected a header name, such as CF-Connecting-IP", o.ClientIPHeader)
	}
	for _, server := range []struct{ flag, url, ca string }{
		{"--upstream", o.Upstream, o.UpstreamCA},
		{"--jwks", o.JWKS, o.JWKSCA},
		{"--ext-authz", o.ExtAuthz, o.ExtAuthzCA},
	} {
		if server.ca != "" && !strings.HasPrefix(strings.ToLower(server.url), "https://") {
			return fmt.Errorf("%s-ca needs an https:// URL in %[1]s", server.flag)
		}
	}
	return nil
}
