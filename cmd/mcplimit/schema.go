package main

import (
	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/schema"
)

func newSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of a policy, for editors",
		Long: `Print the JSON Schema of a policy, for completion and hints in an editor. It knows the keys and
their types; only "check" also knows whether names resolve and buckets can match.`,
		Example: `  mcplimit schema > mcplimit.schema.json
  # then, on the policy's first line:
  # yaml-language-server: $schema=mcplimit.schema.json`,
		Args:              cmdline.ExpectArgs(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return output.PrintJSON(cmd.OutOrStdout(), schema.Generate())
		},
	}
}
