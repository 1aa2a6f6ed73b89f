package main

import (
	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/envoy"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/generate"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
)

func newGenerateIstioCommand() *cobra.Command {
	var o envoy.IstioOptions
	cmd := &cobra.Command{
		Use:   "istio POLICY",
		Short: "Two WasmPlugins around authentication, for a gateway, sidecar or waypoint",
		Example: `  mcplimit generate istio policy.yaml --image "$IMAGE" -n istio-system --selector istio=ingressgateway
  mcplimit generate istio policy.yaml --image "$IMAGE" --for sidecar --selector app=mcp-server
  mcplimit generate istio policy.yaml --image "$IMAGE" --for waypoint --gateway waypoint --service mcp-server`,
		Args: cmdline.ExpectArgs("POLICY"),
		RunE: newGenerateHandler(func(source *policyfile.Source) (envoy.Output, error) {
			return generate.AsUsageError(envoy.Istio(source.JSON, o))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Proxy, "for", "gateway", "the `KIND` of proxy: gateway, sidecar or waypoint")
	flags.StringSliceVar(&o.Selector, "selector", nil, "the proxy pods' `LABEL=VALUE`; repeat for more")
	flags.Uint16Var(&o.Port, "port", 0, "on a sidecar, touch only the container's `PORT`")
	flags.StringVar(&o.Service, "service", "", "the `NAME` of a Service behind a waypoint")
	addKubernetesFlags(flags, &o.Kubernetes)
	flags.BoolVar(&o.TrafficExtension, "traffic-extension", false,
		"write TrafficExtensions (Istio 1.30 or later) in place of WasmPlugins")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("for",
		cobra.FixedCompletions([]string{"gateway", "sidecar", "waypoint"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}
