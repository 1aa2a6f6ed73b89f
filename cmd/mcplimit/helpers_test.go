package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type commandResult struct {
	code           int
	stdout, stderr string
}

// runCommand runs the command with stdin as its input. line is split at spaces; extraArgs are appended unchanged.
func runCommand(t *testing.T, stdin, line string, extraArgs ...string) commandResult {
	var stdout, stderr strings.Builder
	code := execute(t.Context(), append(strings.Fields(line), extraArgs...), strings.NewReader(stdin), &stdout, &stderr)
	return commandResult{code, stdout.String(), stderr.String()}
}

// contains looks for text in either output, however its lines were wrapped or its columns padded.
func (r commandResult) contains(text string) bool {
	collapseSpace := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	return strings.Contains(collapseSpace(r.stdout+r.stderr), collapseSpace(text))
}

// writeFile replaces a file atomically, as editors do.
func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.WriteFile(path+"~", []byte(content), 0o600), os.Rename(path+"~", path)); err != nil {
		t.Fatal(err)
	}
}

// writeTempFile returns the path of a new file with this text.
func writeTempFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	writeFile(t, path, text)
	return path
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
