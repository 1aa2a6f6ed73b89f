package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

func must[Value any](value Value, err error) func(*testing.T) Value {
	return func(t *testing.T) Value {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// linkPackage builds a package with the pinned release of Go, whichever release runs the tests.
func linkPackage(t *testing.T, args ...string) []byte {
	t.Helper()
	pinned := strings.TrimSpace(string(must(os.ReadFile("../../../.go-version"))(t)))
	path := filepath.Join(t.TempDir(), "linked.wasm")
	build := exec.Command("go", append([]string{"build", "-trimpath", "-buildvcs=false", "-o", path}, args...)...)
	build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "GOTOOLCHAIN=go"+pinned)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return must(os.ReadFile(path))(t)
}

func findFunctionIndex(t *testing.T, m *wasm.Module, name string) int {
	t.Helper()
	index := slices.IndexFunc(m.Functions, func(f wasm.Function) bool { return f.Name == name })
	if index < 0 {
		t.Fatalf("the module has no function %s", name)
	}
	return len(m.Imports) + index
}

// replaceInMain returns a change that replaces the first occurrence of some bytes in the function runtime.main.
func replaceInMain(old, replacement []byte) func(*testing.T, *wasm.Module) []byte {
	return func(t *testing.T, m *wasm.Module) []byte {
		f := m.Function(findFunctionIndex(t, m, "runtime.main"))
		f.Body = bytes.Replace(f.Body, old, replacement, 1)
		return m.Encode()
	}
}

var (
	copyStackPointer = []byte{wasm.GlobalGet, 0, wasm.LocalSet, 1}
	jumpToSwitch     = []byte{wasm.LocalSet, 0, wasm.Br}
	startOfSwitch    = []byte{wasm.LocalGet, 0, wasm.BrTable}
	jumpOutOfRange   = append(wasm.Constant(60_000), jumpToSwitch...)
)

// unknownCodeCases are changes that a later Go might make, keyed by the error that the optimiser must return.
var unknownCodeCases = map[string]func(*testing.T, *wasm.Module) []byte{
	`the module was compiled by "go1.99`: func(_ *testing.T, m *wasm.Module) []byte {
		later := "go1.99" + m.GoRelease[len("go1.99"):]
		return bytes.ReplaceAll(m.Encode(), []byte(m.GoRelease), []byte(later))
	},
	`the module was compiled by ""`: func(_ *testing.T, m *wasm.Module) []byte {
		return bytes.ReplaceAll(m.Encode(), []byte("\x09producers"), []byte("\x09consumers"))
	},
	`no function whose name matches ^runtime\.deferreturn$`: func(t *testing.T, m *wasm.Module) []byte {
		m.Function(findFunctionIndex(t, m, "runtime.deferreturn")).Name = "runtime.renamed"
		return m.Encode()
	},
	"functions have a switch": func(_ *testing.T, m *wasm.Module) []byte {
		for i, f := range m.Functions {
			if bytes.Contains(f.Body, startOfSwitch) {
				m.Functions[i].Body = []byte{0, wasm.Unreachable, wasm.End}
			}
		}
		return m.Encode()
	},
	"function runtime.main: unknown opcode 0xfd":    replaceInMain(copyStackPointer, []byte{0xFD, 0}),
	"function runtime.main: unknown opcode 0x12":    replaceInMain(copyStackPointer, []byte{0x12, 0}),
	"function runtime.main: unknown opcode 0xfc 17": replaceInMain(copyStackPointer, []byte{wasm.Prefix, 17, 0}),
	"does not start by copying the stack pointer":   replaceInMain(copyStackPointer, nil),
	"does not start with a switch on pc":            replaceInMain(startOfSwitch, []byte{wasm.LocalGet, 1, wasm.BrTable}),
	"it has a second switch":                        replaceInMain(jumpToSwitch, []byte{wasm.BrTable, 0}),
	"a branch neither jumps nor unwinds":            replaceInMain(jumpToSwitch, []byte{wasm.BrIf}),
	"a jump does not set pc to a constant":          replaceInMain(jumpToSwitch, []byte{wasm.LocalSet, 2, wasm.Br}),
	"a jump leads to no basic block":                replaceInMain(jumpToSwitch, jumpOutOfRange),
}

func TestPostlink_UnknownCodeFailsOnlyWithOptimiser(t *testing.T) {
	linked := linkPackage(t, "-buildmode=c-shared", "../../../plugin")
	for expected, change := range unknownCodeCases {
		t.Run(expected, func(t *testing.T) {
			dir := t.TempDir()
			j := job{inputPath: dir + "/linked.wasm", outputPath: dir + "/output.wasm", optimise: true}
			if err := os.WriteFile(j.inputPath, change(t, must(wasm.Parse(linked))(t)), 0o600); err != nil {
				t.Fatal(err)
			}
			err := j.run()
			if err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), "OPTIMISE=false") {
				t.Errorf("the error is: %v", err)
			}
			if _, err := os.Stat(j.outputPath); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("a module was written in spite of the error: %v", err)
			}

			j.optimise = false
			if err := j.run(); err != nil {
				t.Fatalf("without the optimiser: %v", err)
			}
			postlinked := must(wasm.Parse(must(os.ReadFile(j.outputPath))(t)))(t)
			if _, err := findCallback(postlinked, "proxy_on_log"); err == nil {
				t.Error("without the optimiser, the required edits were not made")
			}
		})
	}
}

func TestEdits_FailWithoutTarget(t *testing.T) {
	m := must(wasm.Parse(linkPackage(t, "./testdata/jumps")))(t)
	if err := skipPoll(m); err != nil {
		t.Fatal(err)
	}
	for name, err := range map[string]error{
		"skipPoll":         skipPoll(m),
		"dropExports":      dropExports(m, "absent"),
		"replaceCallbacks": replaceCallbacks(m, "absent"),
		"shareCallback":    shareCallback(m, "absent", 1),
	} {
		if err == nil {
			t.Errorf("%s did not fail", name)
		}
	}
}

func TestParse_RejectsTruncatedModule(t *testing.T) {
	linked := linkPackage(t, "./testdata/trap")
	for _, length := range []int{0, 7, 9, 200, len(linked) / 2, len(linked) - 1} {
		if _, err := wasm.Parse(linked[:length]); err == nil {
			t.Errorf("the first %d bytes were read as a module", length)
		}
	}
}
