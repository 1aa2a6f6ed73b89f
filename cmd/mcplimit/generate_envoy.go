package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mcplimit/mcplimit/envoy"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/generate"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
)

// bootstrapFlags set things that the output of --filters-only does not hold.
var bootstrapFlags = []string{
	"upstream", "upstream-ca", "keep-host", "listen", "tls-cert", "tls-key", "allow-from", "client-ip-header",
	"trusted-hops", "admin", "jwks-ca", "ext-authz-ca", "ratelimit", "no-access-log", "dir",
}

func newGenerateEnvoyCommand() *cobra.Command {
	options := generate.EnvoyOptions{ReadModule: func() ([]byte, error) { return readModule("") }}
	cmd := &cobra.Command{
		Use:   "envoy POLICY",
		Short: "A whole Envoy config, or just the filters",
		Example: `  mcplimit generate envoy policy.yaml --upstream http://127.0.0.1:8080 --dir deploy
  mcplimit generate envoy policy.yaml --upstream https://mcp.internal --dir deploy \
    --listen 0.0.0.0:443 --tls-cert cert.pem --tls-key key.pem \
    --jwks https://auth.example.com/jwks.json --jwt-issuer https://auth.example.com
  mcplimit generate envoy policy.yaml --filters-only --around-auth`,
		Args:    cmdline.ExpectArgs("POLICY"),
		PreRunE: func(cmd *cobra.Command, args []string) error { return validateEnvoyFlags(cmd, args, options) },
		RunE: newGenerateHandler(func(source *policyfile.Source) (envoy.Output, error) {
			return generate.Envoy(source.JSON, options)
		}),
	}
	flags := cmd.Flags()
	addProxyFlags(flags, &options.Options, "127.0.0.1:9901")
	flags.StringVar(&options.Directory, "dir", "",
		"write the config and the module to this `DIRECTORY`, where a running Envoy finds each new policy")
	flags.StringVar(&options.Module, "module", "",
		"the module's `PATH` where Envoy runs (default: in --dir, else beside this command, else "+
			generate.DefaultModulePath+")")
	flags.BoolVar(&options.FiltersOnly, "filters-only", false, "write only the entries for http_filters")
	flags.BoolVar(&options.AroundAuth, "around-auth", false,
		"with --filters-only: two filters, to go around your own auth filter")
	return cmd
}

func validateEnvoyFlags(cmd *cobra.Command, args []string, options generate.EnvoyOptions) error {
	if options.AroundAuth && !options.FiltersOnly {
		return cmdline.UsageErrorf("--around-auth needs --filters-only; in a whole config, give --jwks or --ext-authz")
	}
	for _, name := range bootstrapFlags {
		if options.FiltersOnly && cmd.Flags().Changed(name) {
			return cmdline.UsageErrorf(
				"--%s cannot go with --filters-only, which writes nothing but the filters", name)
		}
	}
	return cmdline.RejectEmptyFlags(cmd, args)
}

// addProxyFlags registers the flags that `generate envoy` and `run` share.
func addProxyFlags(flags *pflag.FlagSet, o *envoy.Options, admin string) {
	addString := func(value *string, name, usage string) { flags.StringVar(value, name, "", usage) }
	addCA := func(value *string, name, server string) {
		addString(value, name, "`FILE` of CA certificates that verify "+server+" (default: the system's)")
	}
	addString(&o.Upstream, "upstream", "the MCP server's `URL`: http://, https://, or h2c:// for HTTP/2 without TLS")
	addCA(&o.UpstreamCA, "upstream-ca", "an https upstream")
	flags.BoolVar(&o.KeepHost, "keep-host", false, "send an https upstream the client's Host header, not its own name")

	flags.StringVar(&o.Listen, "listen", "127.0.0.1:10000", "the `IP:PORT` that clients connect to")
	addString(&o.TLSCert, "tls-cert", "serve TLS with the certificate chain in this PEM `FILE`")
	addString(&o.TLSKey, "tls-key", "the PEM `FILE` of that certificate's private key")
	flags.StringSliceVar(&o.AllowFrom, "allow-from", nil, "take connections only from this `CIDR`; repeat for more")
	addString(&o.ClientIPHeader, "client-ip-header",
		"the `NAME` of the header in which a proxy gives the client's address")
	flags.StringVar(&o.Admin, "admin", admin, "the `IP:PORT` of Envoy's admin interface and metrics")

	addString(&o.JWKS, "jwks", "verify bearer tokens with the keys in this `FILE|URL`")
	addCA(&o.JWKSCA, "jwks-ca", "the keys' host")
	addString(&o.JWTIssuer, "jwt-issuer", "the `ISSUER` that tokens must name")
	flags.StringSliceVar(&o.JWTAudiences, "jwt-audience", nil, "an `AUDIENCE` that tokens may name; repeat for more")
	addString(&o.ExtAuthz, "ext-authz", "ask the HTTP service at this `URL` for each API key's account and plan")
	addCA(&o.ExtAuthzCA, "ext-authz-ca", "that service")
	addSharedFlags(flags, &o.TrustedHops, &o.RateLimit, &o.NoAccessLog)
}
