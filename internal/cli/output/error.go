package output

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
)

// PrintError prints an error. One in a file begins with FILE:LINE, where editors and CI look for it.
func PrintError(w io.Writer, err error) {
	if _, ok := errors.AsType[*policyfile.Error](err); !ok {
		fmt.Fprint(w, "mcplimit: ")
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(w, Escape(line))
	}
}

type errorJSON struct {
	Message string `json:"message"`
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
}

// PrintJSONError prints an error as the JSON object {"error": ...}.
func PrintJSONError(w io.Writer, err error) error {
	result := errorJSON{Message: err.Error()}
	if fileErr, ok := errors.AsType[*policyfile.Error](err); ok {
		result = errorJSON{Message: fileErr.Message, File: fileErr.File, Line: fileErr.Line}
	}
	return PrintJSON(w, map[string]errorJSON{"error": result})
}

// ErrorTrackingWriter records the first failed write, as on a full disk, so that the command can exit with an error.
type ErrorTrackingWriter struct {
	Writer io.Writer
	Err    error
}

func (w *ErrorTrackingWriter) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data)
	w.Err = cmp.Or(w.Err, err)
	return n, err
}
