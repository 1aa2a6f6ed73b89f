package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/curl"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/usage"
)

func newUsageCommand() *cobra.Command {
	var options usage.Flags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "usage POLICY [URL]",
		Short: "Show what one caller has used of the global buckets",
		Long: `Read one caller's counts from the rate limit service, and spend nothing. Give the caller as for explain,
or by its labels from the access log. URL gives the endpoint and the site, and is /mcp by default.
The policy needs the secret that the proxies have.`,
		Example: `  mcplimit usage policy.yaml --ratelimit http://127.0.0.1:8081 -H 'X-Api-Key: abc'
  mcplimit usage policy.yaml --ratelimit http://127.0.0.1:8081 --claims '{"sub":"ann","plan":"pro"}'
  mcplimit usage policy.yaml --ratelimit http://127.0.0.1:8081 --label org=id-77b1e04c52d9a3f6`,
		Args: curl.ExpectArgs("POLICY", "[URL]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			credentialFlags := []string{"header", "user", "claims", "metadata", "peer"}
			options.HasCredentials = slices.ContainsFunc(credentialFlags, cmd.Flags().Changed)
			options.HasAddress = cmd.Flags().Changed("ip")
			status, err := options.Run(input.NewReader(cmd.InOrStdin()), args[0], append(args, "/mcp")[1])
			if err != nil {
				return err
			}
			if asJSON {
				return output.PrintJSON(cmd.OutOrStdout(), status)
			}
			usage.PrintText(cmd.OutOrStdout(), status)
			output.PrintParagraphs(cmd.ErrOrStderr(), "note", status.Notes)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Service, "ratelimit", "", "the `URL` of the rate limit service's HTTP port (required)")
	flags.StringArrayVar(&options.Labels, "label", nil, "the caller's `[IDENTITY=]LABEL`; repeat for more identities")
	flags.StringVar(&options.Tier, "tier", "", "the `NAME` of the caller's tier, which a label may not tell")
	options.Request.AddTo(flags)
	flags.Lookup("ip").DefValue = "" // no counter is read by an address that was not given
	addJSONFlag(cmd, &asJSON)
	return cmd
}
