package harness

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// A Command is a program that runs to completion.
type Command struct {
	Args        []string // the program and its arguments
	Dir         string   // the working directory; default that of this process
	Env         []string // additional variables, as NAME=value
	Stdin       string
	MergeStderr bool // return standard error as part of the output
}

// NewCommand returns a command that runs in the root of the repository.
func NewCommand(args ...string) Command { return Command{Args: args, Dir: Path()} }

// NewMcplimitCommand returns a command that runs the executable at [CommandPath] with args.
func NewMcplimitCommand(args ...string) Command {
	return NewCommand(append([]string{CommandPath()}, args...)...)
}

// RunCommand runs mcplimit with args, and returns its standard output.
func RunCommand(t testing.TB, args ...string) string {
	t.Helper()
	return NewMcplimitCommand(args...).Run(t)
}

// WithStdin returns a copy of c that reads input.
func (c Command) WithStdin(input string) Command {
	c.Stdin = input
	return c
}

// Output runs c and returns its output without surrounding white space. An error includes its standard error.
func (c Command) Output() (string, error) {
	stdout, stderr := new(bytes.Buffer), new(bytes.Buffer)
	if c.MergeStderr {
		stderr = stdout
	}
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Dir, strings.NewReader(c.Stdin), stdout, stderr
	cmd.Env = append(cmd.Environ(), c.Env...)
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(c.Args, " "), err, stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

// Run is like Output, but ends the test on an error.
func (c Command) Run(t testing.TB) string {
	t.Helper()
	return Require(c.Output())(t)
}
