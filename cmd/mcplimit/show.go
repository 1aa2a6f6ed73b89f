package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/check"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/internal/cli/output"
)

func newShowCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "show [PRESET|POLICY]",
		Short: "Print a policy merged with its preset",
		Long: `Print a policy merged with its preset, or the default preset. The output is itself a policy, except
that a secret written in the file is hidden. The values of a match are not, so one that may be a key gets a warning.`,
		Example: `  mcplimit show pom-ai
  mcplimit show policy.yaml --json`,
		Args: cmdline.ExpectArgs("[POLICY]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			source, err := input.NewReader(cmd.InOrStdin()).LoadPolicy(getPolicyArg(args))
			if err != nil {
				return err
			}
			defer check.PrintExportWarnings(cmd.ErrOrStderr(), source)
			document := source.RedactSecret()
			if asJSON {
				return output.PrintJSON(cmd.OutOrStdout(), json.RawMessage(document))
			}
			return output.PrintYAML(cmd.OutOrStdout(), document)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, as the module reads it")
	return cmd
}
