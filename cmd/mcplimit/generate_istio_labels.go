package main

import (
	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/envoy"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/generate"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
)

func newGenerateLabelsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "istio-labels",
		Short:   "A ConfigMap that gives the metrics Prometheus labels under Istio",
		Example: "  mcplimit generate istio-labels | kubectl apply -n istio-system -f -",
		Args:    cmdline.ExpectArgs(),
		RunE: newGenerateHandler(func(*policyfile.Source) (envoy.Output, error) {
			return generate.AsUsageError(envoy.IstioLabels())
		}),
	}
}
