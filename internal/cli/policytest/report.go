package policytest

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/lint"
)

// Report is the result of running one file of cases, and the output of `test --json`.
type Report struct {
	File     string    `json:"file"`
	Passed   int       `json:"passed"`
	Failed   int       `json:"failed"`
	Requests int       `json:"requests"`
	Cases    []*Result `json:"cases"`
	Notes    []string  `json:"notes"`
}

// RunFile runs the cases in content against a policy. name is the file's name, for messages.
func RunFile(name string, content []byte, source *policyfile.Source) (*Report, error) {
	file, err := Read(name, content, source)
	if err != nil {
		return nil, err
	}
	secret := cmp.Or(source.ResolveSecret(), policyfile.PlaceholderSecret)
	results, err := file.Run(explain.Runtime{Engine: emulator.Native, Workers: 1}, secret, InspectSpends)
	if err != nil {
		return nil, err
	}
	report := &Report{File: name, Cases: results}
	for _, result := range results {
		report.Requests += result.Requests
		if result.Failure != nil {
			report.Failed++
		}
	}
	report.Passed = len(results) - report.Failed
	if source.IsEmpty() {
		report.Notes = append(report.Notes, lint.EmptyPolicyMessage)
	}
	if source.IsSecretUnset() {
		report.Notes = append(report.Notes, source.FormatUnsetSecretNote())
	}
	report.Notes = output.EmptyIfNil(report.Notes)
	return report, nil
}

// Print prints each failure, or a summary if there is none.
func (r *Report) Print(w io.Writer) {
	if r.Failed == 0 {
		fmt.Fprintf(w, "%s: %s passed, with %s\n",
			output.Escape(r.File), output.FormatCount(r.Passed, "case"), output.FormatCount(r.Requests, "request"))
	}
	for _, result := range r.Cases {
		if result.Failure != nil {
			printFailure(w, r.File, result)
		}
	}
}

func printFailure(w io.Writer, file string, result *Result) {
	failure := result.Failure
	fmt.Fprintf(w, "%s:%d: ", output.Escape(file), result.Line)
	if result.Name != "" {
		fmt.Fprintf(w, "%s: ", output.Escape(result.Name))
	}
	fmt.Fprintf(w, "request %d of %d differs, at %s", failure.Request, result.Requests,
		failure.Time.Format(time.RFC3339Nano))
	if failure.Count > 1 {
		fmt.Fprintf(w, " (and %d more)", failure.Count-1)
	}
	fmt.Fprintln(w)
	for _, d := range failure.Differences {
		expected, actual := cmp.Or(d.Expected, "none"), cmp.Or(d.Actual, "none")
		fmt.Fprintf(w, "  %s: expected %s, got %s\n",
			output.Escape(d.Field), output.Escape(expected), output.Escape(actual))
	}
	logLine := cmp.Or(output.Escape(failure.Log), "nothing, as when no endpoint matches the URL")
	fmt.Fprintf(w, "  access log: %s\n\n", logLine)
}
