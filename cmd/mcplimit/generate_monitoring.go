package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/envoy"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
)

func newGenerateMonitoringCommand() *cobra.Command {
	return cmdline.NewGroup(
		&cobra.Command{
			Use:     "monitoring",
			Short:   "The files for Prometheus and Grafana",
			Example: "  mcplimit generate monitoring alerts > mcplimit-alerts.yaml",
		},
		newFileCommand("alerts", "Alert rules for Prometheus", envoy.Alerts),
		newFileCommand("dashboard", "A dashboard for Grafana", envoy.Dashboard),
		newFileCommand("relabel",
			"Prometheus rules that restore the labels where Envoy has no stats_tags", envoy.Relabel),
	)
}

// newFileCommand returns a command that prints a file that depends on no policy.
func newFileCommand(name, short, content string) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cmdline.ExpectArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), content)
			return err
		},
	}
}
