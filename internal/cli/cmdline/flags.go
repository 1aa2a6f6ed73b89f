package cmdline

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// RejectRepeatedFlags parses args again, and returns a UsageError if a single-valued flag is repeated.
// pflag would silently drop the first value.
func RejectRepeatedFlags(cmd *cobra.Command, args []string) error {
	if cmd.DisableFlagParsing {
		return nil
	}
	flags := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	seen := map[string]bool{}
	return flags.ParseAll(args, func(flag *pflag.Flag, _ string) error {
		if seen[flag.Name] && !isRepeatable(flag) {
			return UsageErrorf("--%s is given twice, and takes one value", flag.Name)
		}
		seen[flag.Name] = true
		return nil
	})
}

func isRepeatable(flag *pflag.Flag) bool {
	_, isList := flag.Value.(pflag.SliceValue)
	return isList || flag.Value.Type() == "stringToString" || flag.Value.Type() == "func"
}

// RejectEmptyFlags returns a UsageError if a flag has an empty value, as from an unset shell variable.
// With --jwks "$KEYS", that would disable verification.
func RejectEmptyFlags(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		list, isList := flag.Value.(pflag.SliceValue)
		if flag.Value.String() == "" || isList && len(list.GetSlice()) == 0 {
			err = UsageErrorf("--%s is empty", flag.Name)
		}
	})
	return err
}
