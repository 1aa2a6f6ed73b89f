package main

import (
	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/envoy"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/generate"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
)

func newGenerateRateLimitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ratelimit [POLICY]",
		Short: "The config of the rate limit service, for global buckets",
		Long: `Write the config of envoyproxy/ratelimit. It takes only global.domain from the policy, so it
need not change when limits do.`,
		Example: "  mcplimit generate ratelimit policy.yaml > ratelimit/config/mcplimit.yaml",
		Args:    cmdline.ExpectArgs("[POLICY]"),
		RunE: newGenerateHandler(func(source *policyfile.Source) (envoy.Output, error) {
			return generate.AsUsageError(envoy.RateLimitService(source.Policy))
		}),
	}
}
