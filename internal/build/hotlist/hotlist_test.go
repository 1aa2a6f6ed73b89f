//go:build wasm_module

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const repositoryRoot = "../../.."

// A stale list breaks nothing, so no other test notices it. The module is only slower.
func TestHotList_UpToDate(t *testing.T) {
	computedPath := filepath.Join(t.TempDir(), "hot.txt")
	command := exec.CommandContext(t.Context(), "make", "-C", repositoryRoot, "hot", "HOT_OUTPUT="+computedPath)
	// The list is that of the pinned Go release, whatever GO_VERSION an outer make was given.
	command.Env = append(command.Environ(), "MAKEFLAGS=")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", command, err, output)
	}
	committed := readLines(t, filepath.Join(repositoryRoot, "plugin/hot.txt"))
	computed := readLines(t, computedPath)
	if !slices.Equal(committed, computed) {
		t.Errorf("plugin/hot.txt is stale. Run `make hot`, which makes these changes and sorts the list:\n%s%s",
			formatMissing("- ", committed, computed), formatMissing("+ ", computed, committed))
	}
}

func readLines(t *testing.T, path string) []string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Collect(strings.Lines(string(content)))
}

// formatMissing returns the lines that otherLines lacks, each after prefix.
func formatMissing(prefix string, lines, otherLines []string) string {
	var text strings.Builder
	for _, line := range lines {
		if !slices.Contains(otherLines, line) {
			text.WriteString(prefix + line)
		}
	}
	return text.String()
}
