package check

import (
	"fmt"
	"io"

	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/internal/lint"
)

// Warning is a lint.Diagnostic as it is printed. File and Line are set if it is about one key.
type Warning struct {
	Name    lint.Name `json:"name"`
	Message string    `json:"message"`
	File    string    `json:"file,omitempty"`
	Line    int       `json:"line,omitempty"`
}

func newWarning(source *policyfile.Source, diagnostic lint.Diagnostic) Warning {
	warning := Warning{Name: diagnostic.Name, Message: diagnostic.String()}
	if len(diagnostic.Path) > 0 {
		warning.File, warning.Line = source.Locate(diagnostic.Path)
	}
	return warning
}

// PrintExportWarnings prints the warnings for subcommands that output a whole policy. Unlike check, they cannot
// redact the values of a match, since their output must load as the same policy.
func PrintExportWarnings(w io.Writer, source *policyfile.Source) {
	var warnings []Warning
	for _, diagnostic := range source.Warnings {
		if diagnostic.Name == lint.EmptyPolicy || diagnostic.Name == lint.PossibleCredential {
			warnings = append(warnings, newWarning(source, diagnostic))
		}
	}
	PrintWarnings(w, warnings)
}

// PrintWarnings prints up to maxListed warnings of each name, and the count of the rest.
func PrintWarnings(w io.Writer, warnings []Warning) {
	if len(warnings) == 0 {
		return
	}
	var paragraphs []string
	counts := map[lint.Name]int{}
	for _, warning := range warnings {
		counts[warning.Name]++
		text := warning.Message
		if warning.File != "" {
			text = (&policyfile.Error{File: warning.File, Line: warning.Line, Message: text}).Error()
		}
		if counts[warning.Name] <= maxListed {
			paragraphs = append(paragraphs, fmt.Sprintf("%s [%s]", text, warning.Name))
		}
	}
	for _, name := range lint.Names {
		if omitted := counts[name] - maxListed; omitted > 0 {
			paragraphs = append(paragraphs,
				fmt.Sprintf("%d more of this name are listed by --json. [%s]", omitted, name))
		}
	}
	fmt.Fprintln(w)
	output.PrintParagraphs(w, "warning", paragraphs)
}
