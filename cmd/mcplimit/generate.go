package main

import (
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mcplimit/mcplimit/envoy"
	"github.com/mcplimit/mcplimit/internal/cli/check"
	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/input"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
)

func newGenerateCommand() *cobra.Command {
	return cmdline.NewGroup(&cobra.Command{
		Use:   "generate",
		Short: "Write the config that deploys a policy",
		Long: `Write the config that deploys a policy to standard output. Notes on what the platform cannot
promise, and on what is left for you to do, go to standard error.`,
		Example: "  mcplimit generate envoy policy.yaml --upstream http://127.0.0.1:8080 --dir deploy",
	},
		newGenerateEnvoyCommand(),
		newGenerateIstioCommand(),
		newGenerateLabelsCommand(),
		newGenerateGatewayCommand(),
		newGenerateRateLimitCommand(),
		newGenerateMonitoringCommand(),
	)
}

// A generatorFunc generates config from a loaded policy.
type generatorFunc func(*policyfile.Source) (envoy.Output, error)

// newGenerateHandler returns a RunE that loads the POLICY argument, and prints the result of generateConfig.
func newGenerateHandler(generateConfig generatorFunc) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		source, err := input.NewReader(cmd.InOrStdin()).LoadPolicy(getPolicyArg(args))
		if err != nil {
			return err
		}
		result, err := generateConfig(source)
		if err != nil {
			return err
		}
		if _, err := io.WriteString(cmd.OutOrStdout(), result.YAML); err != nil {
			return err
		}
		check.PrintExportWarnings(cmd.ErrOrStderr(), source)
		output.PrintParagraphs(cmd.ErrOrStderr(), "note", result.Notes)
		return nil
	}
}

// getPolicyArg returns the optional POLICY argument, or the default preset.
func getPolicyArg(args []string) string {
	if len(args) == 0 {
		return "mcp"
	}
	return args[0]
}

// addSharedFlags registers the flags that mean the same on every platform.
func addSharedFlags(flags *pflag.FlagSet, hops *uint, rateLimit *string, noAccessLog *bool) {
	flags.UintVar(hops, "trusted-hops", 0, "trust `N` proxies in front of this one to append to X-Forwarded-For")
	flags.StringVar(rateLimit, "ratelimit", "", "the rate limit service's HTTP `HOST:PORT`, for global buckets")
	flags.BoolVar(noAccessLog, "no-access-log", false, "leave out the access log")
}

func addKubernetesFlags(flags *pflag.FlagSet, k *envoy.Kubernetes) {
	flags.StringVar(&k.Image, "image", "", "the module's image `REF`, as \"mcplimit push\" printed it")
	flags.StringVar(&k.PullSecret, "pull-secret", "", "the `SECRET` that holds the registry's login")
	flags.StringVarP(&k.Namespace, "namespace", "n", "", "the proxy's `NAMESPACE` (default: kubectl's)")
	flags.StringVar(&k.Name, "name", "",
		"the resources' `NAME` (default: mcplimit, then the policy's name if it has one)")
	flags.StringVar(&k.Gateway, "gateway", "", "the `NAME` of a Gateway API Gateway")
	flags.StringVar(&k.ClientIPHeader, "client-ip-header", "",
		"take the client's address from the header of this `NAME`, which a proxy in front sets")
	addSharedFlags(flags, &k.TrustedHops, &k.RateLimit, &k.NoAccessLog)
}
