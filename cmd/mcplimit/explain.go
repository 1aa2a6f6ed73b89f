package main

import (
	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/curl"
	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/internal/cli/output"
)

func newExplainCommand() *cobra.Command {
	var request curl.Flags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain POLICY URL",
		Short: "Show what a policy does to one request",
		Long: `Run a request, given in curl's flags, through the filter's own code. Prints its endpoint, caller,
class and buckets, and the rejection that it gets once the tightest of those is spent. Nothing is sent.

--json prints JSON. When a body follows it, as in --json '{...}' or --json @FILE, it is curl's flag.`,
		Example: `  mcplimit explain policy.yaml http://localhost/mcp -H 'X-Api-Key: abc' \
    -d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"export_csv"}}'
  mcplimit explain policy.yaml /mcp -d @call.json --claims '{"sub":"ann","plan":"pro"}'`,
		Args: curl.ExpectArgs("POLICY", "URL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			files := input.NewReader(cmd.InOrStdin())
			source, err := files.LoadPolicy(args[0])
			if err != nil {
				return err
			}
			example, err := request.BuildExample(files, source.Policy, args[1])
			if err != nil {
				return err
			}
			explanation, err := explain.ExplainNow(source, example)
			if err != nil {
				return err
			}
			notes := explain.ListNotes(source, example, explanation)
			if asJSON {
				return explain.PrintJSON(cmd.OutOrStdout(), explanation, notes)
			}
			explain.PrintText(cmd.OutOrStdout(), source.Policy, explanation)
			output.PrintNotes(cmd.ErrOrStderr(), notes)
			return nil
		},
	}
	request.AddTo(cmd.Flags())
	addJSONFlag(cmd, &asJSON)
	return cmd
}
