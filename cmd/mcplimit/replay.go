package main

import (
	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/replay"
)

type replayFlags struct {
	against string
	top     int
	asJSON  bool
}

func newReplayCommand() *cobra.Command {
	var options replayFlags
	cmd := &cobra.Command{
		Use:   "replay POLICY LOG...",
		Short: "Show what a policy would do to the traffic in access logs",
		Long: `Run the requests of access logs through the filter's own limiter, on the logs' own clock.
For each bucket, print the calls and callers that it would reject, the peak demand of its
callers, and the heaviest callers.

Each LOG is one proxy's file, or - for standard input. It may be compressed with gzip, hold other lines, and
have the prefixes of "kubectl logs --prefix" or "docker compose logs", which then tell the proxies apart.`,
		Example: `  mcplimit replay policy.yaml proxy-a.log proxy-b.log.gz
  mcplimit replay new.yaml access.log --against policy.yaml
  docker compose logs | mcplimit replay policy.yaml -`,
		Args:    cmdline.ExpectArgs("POLICY", "LOG..."),
		PreRunE: cmdline.RejectEmptyFlags,
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := options.run(cmd, args[0], args[1:])
			if err != nil {
				return err
			}
			if options.asJSON {
				return output.PrintJSON(cmd.OutOrStdout(), report)
			}
			replay.PrintText(cmd.OutOrStdout(), report)
			output.PrintNotes(cmd.ErrOrStderr(), report.Notes)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.against, "against", "", "show only who is treated differently than by the policy `OLD`")
	flags.IntVar(&options.top, "top", 5, "list up to `N` callers in each table")
	addJSONFlag(cmd, &options.asJSON)
	return cmd
}

func (f *replayFlags) run(cmd *cobra.Command, policyArg string, logs []string) (*replay.Report, error) {
	if f.top < 0 {
		return nil, cmdline.UsageErrorf("--top %d: expected 0 or more", f.top)
	}
	files := input.NewReader(cmd.InOrStdin())
	p, err := replay.LoadPolicy(files, policyArg)
	if err != nil {
		return nil, err
	}
	options := replay.Options{Top: f.top}
	if f.against != "" {
		options.Against, err = replay.LoadPolicy(files, f.against)
		if err != nil {
			return nil, err
		}
	}
	return replay.ReplayFiles(files, logs, *p, options, cmd.ErrOrStderr())
}
