// Package input reads the files, standard input and presets that command-line arguments name.
package input

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/policy"
)

// Reader opens the files that one command line names. The name "-" is standard input, which can be read once.
type Reader struct{ stdin io.Reader }

// NewReader returns a Reader that reads stdin for the name "-".
func NewReader(stdin io.Reader) *Reader { return &Reader{stdin} }

// Open opens a file, or standard input for "-".
func (r *Reader) Open(name string) (io.ReadCloser, error) {
	if name != "-" {
		return os.Open(name)
	}
	stdin := r.stdin
	r.stdin = consumedStdin{}
	return io.NopCloser(stdin), nil
}

// ReadFile returns the content of a file, or of standard input for "-".
func (r *Reader) ReadFile(name string) ([]byte, error) {
	file, err := r.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// consumedStdin replaces standard input after its first use, since a second reader would see an empty file.
type consumedStdin struct{}

func (consumedStdin) Read([]byte) (int, error) {
	return 0, cmdline.UsageErrorf("two arguments name -, and only one of them can read standard input")
}

// ReadPolicyContent returns the text of a POLICY argument. A file has priority over a preset of the same name.
func (r *Reader) ReadPolicyContent(arg string) ([]byte, error) {
	content, err := r.ReadFile(arg)
	switch {
	case err != nil && slices.Contains(policy.Presets(), arg):
		return []byte("preset: " + arg), nil
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s is neither a file nor a preset (%s)", arg, strings.Join(policy.Presets(), ", "))
	}
	return content, err
}

// LoadPolicy loads a POLICY argument.
func (r *Reader) LoadPolicy(arg string) (*policyfile.Source, error) {
	content, err := r.ReadPolicyContent(arg)
	if err != nil {
		return nil, err
	}
	return ParsePolicy(arg, content)
}

// ParsePolicy loads the content of a POLICY argument. It rejects proxy config.
func ParsePolicy(arg string, content []byte) (*policyfile.Source, error) {
	sources, err := policyfile.Parse(FormatName(arg), content)
	if err != nil {
		return nil, err
	}
	if host := sources[0].Host; host != nil {
		return nil, fmt.Errorf("%s is proxy config (%s), which only `check` reads; give the policy itself",
			FormatName(arg), host.Kind)
	}
	return sources[0], nil
}

// FormatName returns the name of a file argument for messages.
func FormatName(arg string) string {
	if arg == "-" {
		return "stdin"
	}
	return arg
}
