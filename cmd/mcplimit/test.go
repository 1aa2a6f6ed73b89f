package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policytest"
)

func newTestCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "test POLICY CASES",
		Short: "Check that requests get the verdicts that you expect",
		Long: `Send a list of requests through the filter's own code, on a simulated clock, and exit with status 1
if any gets another verdict than it should. Nothing leaves this process. CASES is a YAML file, or -:

  - claims: {sub: ann}
    tool: search
    repeat: 120
    expect: admitted
    then: refused by submission
  - wait: 1m
  - {claims: {sub: ann}, tool: search, expect: admitted}

docs/reference/command.md lists every key, and each policy in envoy/examples has such a file beside it.`,
		Example: `  mcplimit test policy.yaml policy.cases.yaml`,
		Args:    cmdline.ExpectArgs("POLICY", "CASES"),
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := runCases(input.NewReader(cmd.InOrStdin()), args[0], args[1])
			if err != nil {
				return err
			}
			if !asJSON {
				report.Print(cmd.OutOrStdout())
				output.PrintParagraphs(cmd.ErrOrStderr(), "note", report.Notes)
			} else if err := output.PrintJSON(cmd.OutOrStdout(), report); err != nil {
				return err
			}
			if report.Failed > 0 {
				total := output.FormatCount(len(report.Cases), "case")
				return reportedError{fmt.Errorf("%d of %s failed", report.Failed, total)}
			}
			return nil
		},
	}
	addJSONFlag(cmd, &asJSON)
	return cmd
}

func runCases(files *input.Reader, policyArg, casesArg string) (*policytest.Report, error) {
	source, err := files.LoadPolicy(policyArg)
	if err != nil {
		return nil, err
	}
	content, err := files.ReadFile(casesArg)
	if err != nil {
		return nil, err
	}
	return policytest.RunFile(input.FormatName(casesArg), content, source)
}
