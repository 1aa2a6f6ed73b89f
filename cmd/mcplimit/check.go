package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/check"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/input"
)

const strictFailure = "with --strict, a warning fails the check; to accept one, give its name, as in --accept %s"

func newCheckCommand() *cobra.Command {
	var options check.Options
	var strict, asJSON bool
	cmd := &cobra.Command{
		Use:   "check POLICY",
		Short: "Validate a policy, and list its limits",
		Long: `Load a policy as the module would, and list its endpoints, buckets and limits per tier. Warnings
report a deployment that would limit less than the policy states.

POLICY may also be config that holds policies: WasmPlugin, TrafficExtension or EnvoyExtensionPolicy
manifests, an Envoy bootstrap, or a list of Envoy filters. Given Envoy Gateway's other resources too,
it warns of those that switch the limiter off, or that the limiter's would switch off.`,
		Example: `  mcplimit check policy.yaml
  mcplimit check policy.yaml --auth-filter --replicas 3 --strict --accept replicas
  kubectl get wasmplugins -o yaml | mcplimit check -
  kubectl get gateway-api,envoy-gateway,envoyextensionpolicies -A -o yaml | mcplimit check -`,
		Args:    cmdline.ExpectArgs("POLICY"),
		PreRunE: func(*cobra.Command, []string) error { return options.Validate() },
		RunE: func(cmd *cobra.Command, args []string) error {
			content, err := input.NewReader(cmd.InOrStdin()).ReadPolicyContent(args[0])
			if err != nil {
				return err
			}
			report, err := check.Run(input.FormatName(args[0]), content, options)
			if err != nil {
				return err
			}
			if !asJSON {
				report.Print(cmd.OutOrStdout())
				check.PrintWarnings(cmd.ErrOrStderr(), report.Warnings)
			} else if err := report.PrintJSON(cmd.OutOrStdout()); err != nil {
				return err
			}
			if strict && len(report.Warnings) > 0 {
				return reportedError{fmt.Errorf(strictFailure, report.Warnings[0].Name)}
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.AuthFilter, "auth-filter", false,
		"an auth filter (JWT, ext_authz or mTLS) verifies callers ahead of the limiter")
	flags.UintVar(&options.Replicas, "replicas", 1, "`N` proxies share the traffic")
	flags.BoolVar(&strict, "strict", false, "exit with status 1 on warnings too")
	flags.StringSliceVar(&options.Accepted, "accept", nil, "leave out the warnings of this `NAME`; repeat for more")
	addJSONFlag(cmd, &asJSON)
	return cmd
}
