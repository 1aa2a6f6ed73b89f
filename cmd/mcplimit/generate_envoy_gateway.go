package main

import (
	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/envoy"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/generate"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
)

func newGenerateGatewayCommand() *cobra.Command {
	var o envoy.GatewayOptions
	cmd := &cobra.Command{
		Use:   "envoy-gateway POLICY",
		Short: "An EnvoyExtensionPolicy, with the traffic and proxy settings around it",
		Example: `  mcplimit generate envoy-gateway policy.yaml --image "$IMAGE" --gateway eg --route mcp \
    --jwt-provider auth0 --patch-listener default/eg/https`,
		Args: cmdline.ExpectArgs("POLICY"),
		RunE: newGenerateHandler(func(source *policyfile.Source) (envoy.Output, error) {
			return generate.AsUsageError(envoy.Gateway(source.JSON, o))
		}),
	}
	flags := cmd.Flags()
	addKubernetesFlags(flags, &o.Kubernetes)
	flags.StringSliceVar(&o.Routes, "route", nil, "limit only the HTTPRoute of this `NAME`; repeat for more")
	flags.StringSliceVar(&o.JWTProviders, "jwt-provider", nil,
		"a JWT provider's `NAME` in your SecurityPolicy; repeat for more")
	flags.StringVar(&o.ClientIDHeader, "client-id-header", "",
		"the `NAME` that apiKeyAuth has as forwardClientIDHeader on every --route")
	flags.StringSliceVar(&o.Listeners, "patch-listener", nil,
		"write an EnvoyPatchPolicy for the listener `NAMESPACE/GATEWAY/LISTENER`; repeat for more")
	flags.BoolVar(&o.ProxyTelemetry, "proxy-telemetry", false,
		"put the access log and metric labels in the EnvoyProxy, in place of the class's log settings and bootstrap")
	flags.StringVar(&o.Only, "only", "", "write only this `PART`: proxy (the EnvoyProxy) or policies")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("only",
		cobra.FixedCompletions([]string{"proxy", "policies"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}
