// Package cmdline validates subcommands, arguments and flags more strictly than Cobra does.
package cmdline

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// UsageError is an error in the command line, for which the command exits with status 2.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

// UsageErrorf returns a UsageError with a formatted message.
func UsageErrorf(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// NewGroup makes cmd the parent of commands. It rejects an unknown subcommand, for which Cobra would
// print help and exit with status 0.
func NewGroup(cmd *cobra.Command, commands ...*cobra.Command) *cobra.Command {
	for _, c := range commands {
		c.Flags().SortFlags = false
	}
	cmd.AddCommand(commands...)
	cmd.SuggestionsMinimumDistance = 2
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		if suggestions := cmd.SuggestionsFor(args[0]); len(suggestions) > 0 {
			return UsageErrorf("unknown command %q; did you mean %q?", args[0], suggestions[0])
		}
		return UsageErrorf("unknown command %q", args[0])
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.HasParent() {
			var names []string
			for _, c := range commands {
				names = append(names, c.Name())
			}
			return UsageErrorf("%s needs one of: %s", cmd.Name(), strings.Join(names, ", "))
		}
		return cmd.Help()
	}
	return cmd
}

// ExpectArgs accepts the named positional arguments. Those in [brackets] are optional, and a last one that
// ends in ... may be repeated.
func ExpectArgs(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		variadic := len(names) > 0 && strings.HasSuffix(names[len(names)-1], "...")
		if len(args) > len(names) && !variadic {
			return UsageErrorf("unexpected argument %q", args[len(names)])
		}
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return UsageErrorf("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
		}
		return nil
	}
}
