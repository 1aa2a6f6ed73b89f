// Command mcplimit checks a policy, explains what it does to a request, and deploys it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/curl"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/policy"
)

// version is set by the build.
var version = "devel"

// Exit codes.
const (
	exitFailure = 1 // an invalid policy, or any other failure
	exitUsage   = 2 // an invalid command line
)

func main() { os.Exit(execute(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	args = curl.RenameJSONFlag(root, args)
	root.SetArgs(args)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		return cmdline.RejectRepeatedFlags(cmd, args)
	}
	root.SetIn(stdin)
	out := &output.ErrorTrackingWriter{Writer: stdout}
	root.SetOut(out)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err = cmp.Or(err, out.Err); err == nil {
		return 0
	}
	output.PrintError(stderr, err)
	printJSONError(cmd, args, err)
	if _, ok := errors.AsType[cmdline.UsageError](err); ok {
		fmt.Fprintf(stderr, "See `%s --help`.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailure
}

func newRootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := cmdline.NewGroup(&cobra.Command{
		Use:   "mcplimit",
		Short: "Rate limits for MCP servers, inside Envoy",
		Long: `mcplimit checks a rate limit policy for MCP servers, and deploys it on Envoy, Istio or Envoy Gateway.

POLICY is a YAML or JSON file, - for standard input, or a preset: ` + strings.Join(policy.Presets(), ", ") + `.
Exit status: 0 on success, 1 for a bad policy or any other failure, 2 for a bad command line.`,
		Example: `  mcplimit run mcp --upstream http://127.0.0.1:8080
  mcplimit check policy.yaml
  mcplimit generate envoy policy.yaml --upstream http://127.0.0.1:8080 --dir deploy`,
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	},
		newCheckCommand(),
		newExplainCommand(),
		newTestCommand(),
		newReplayCommand(),
		newUsageCommand(),
		newShowCommand(),
		newSchemaCommand(),
		newRunCommand(),
		newGenerateCommand(),
		newPushCommand(),
		newModuleCommand(),
	)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return cmdline.UsageError{Err: err} })
	return root
}
