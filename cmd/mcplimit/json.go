package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/cli/output"
)

// jsonAnnotation is the annotation of a command whose --json flag was added by addJSONFlag.
const jsonAnnotation = "prints JSON"

// addJSONFlag gives a command --json. With it, standard output holds one JSON object: the result, which the command
// prints, or else the error that the command returns.
func addJSONFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print the result, or the error, as one JSON object")
	cmd.Annotations = map[string]string{jsonAnnotation: "yes"}
}

// reportedError fails a command that has already printed its result, so no JSON follows it.
type reportedError struct{ error }

// printJSONError looks for --json in args, since flag parsing stops at the first invalid flag.
func printJSONError(cmd *cobra.Command, args []string, err error) {
	_, reported := errors.AsType[reportedError](err)
	requested := slices.Contains(args, "--json") || slices.Contains(args, "--json=true")
	if reported || !requested || cmd.Annotations[jsonAnnotation] == "" {
		return
	}
	_ = output.PrintJSONError(cmd.OutOrStdout(), err) // the error is also on standard error
}
