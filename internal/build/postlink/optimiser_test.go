package main

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/mcplimit/mcplimit/internal/build/postlink/optimiser"
	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

func optimiseModule(t *testing.T, linked []byte) *wasm.Module {
	t.Helper()
	m := must(wasm.Parse(linked))(t)
	if err := optimiser.Optimise(m); err != nil {
		t.Fatal(err)
	}
	return m
}

// runProgram runs a program, and returns what it prints.
func runProgram(t *testing.T, program []byte) (string, error) {
	runtime := wazero.NewRuntime(t.Context())
	defer runtime.Close(t.Context())
	wasi_snapshot_preview1.MustInstantiate(t.Context(), runtime)
	var output bytes.Buffer
	config := wazero.NewModuleConfig().WithStdout(&output).WithStderr(&output)
	_, err := runtime.InstantiateWithConfig(t.Context(), program, config)
	return output.String(), err
}

func TestOptimise_PreservesOutput(t *testing.T) {
	linked := linkPackage(t, "./testdata/jumps")
	expected := must(runProgram(t, linked))(t)
	m := optimiseModule(t, linked)
	if got, err := runProgram(t, m.Encode()); err != nil || got != expected || strings.Count(expected, "\n") != 8 {
		t.Errorf("got %v and\n%s\nexpected\n%s", err, got, expected)
	}

	rewritten := 0
	for i, original := range must(wasm.Parse(linked))(t).Functions {
		if !bytes.Equal(original.Body, m.Functions[i].Body) {
			rewritten++
		}
	}
	if rewritten < len(m.Functions)*9/10 {
		t.Errorf("only %d of %d functions were rewritten", rewritten, len(m.Functions))
	}
}

// An engine ignores a hint at a wrong offset, so running the module would not detect one.
func TestOptimise_HintsAreOnConditionalBranches(t *testing.T) {
	hints := 0
	for _, f := range optimiseModule(t, linkPackage(t, "./testdata/trap")).Functions {
		for _, hint := range f.Hints {
			hints++
			if opcode := f.Body[hint.Offset]; opcode != wasm.If && opcode != wasm.BrIf {
				t.Fatalf("%s has a hint on the opcode %#x", f.Name, opcode)
			}
		}
	}
	if hints == 0 {
		t.Error("there are no hints")
	}
}

func TestOptimise_BacktraceKeepsFunctionNames(t *testing.T) {
	_, err := runProgram(t, optimiseModule(t, linkPackage(t, "./testdata/trap")).Encode())
	if err == nil {
		t.Fatal("the program did not trap")
	}
	_, callers, found := strings.Cut(err.Error(), "main.readOutsideMemory(")
	if !found || !strings.Contains(callers, "main.main(") {
		t.Errorf("the backtrace lacks the expected functions: %v", err)
	}
}

// A panic in the optimiser fails this test.
func TestOptimise_MutatedFunctionNeverPanics(t *testing.T) {
	original := must(wasm.Parse(linkPackage(t, "./testdata/jumps")))(t)
	body := original.Function(findFunctionIndex(t, original, "main.tangle")).Body
	// With this many imports, the function's stack check still calls morestack.
	imports := make([]string, findFunctionIndex(t, original, "runtime.morestack_noctxt"))
	replacements := []byte{
		wasm.Unreachable, wasm.Nop, wasm.Block, wasm.Loop, wasm.If, wasm.Else, wasm.End,
		wasm.Br, wasm.BrIf, wasm.BrTable, wasm.Return, wasm.I32Load, 0x7F, 0xFF,
	}
	accepted, rejected := 0, 0
	for offset := range body {
		for _, replacement := range replacements {
			changed := slices.Clone(body)
			changed[offset] = replacement
			m := &wasm.Module{GoRelease: original.GoRelease, Imports: imports, Functions: []wasm.Function{
				{Name: "runtime.morestack_noctxt", Body: changed},
				{Name: "runtime.deferreturn", Body: body},
				{Name: "runtime.growslice", Body: body},
			}}
			if optimiser.Optimise(m) == nil {
				accepted++
			} else {
				rejected++
			}
		}
	}
	if accepted == 0 || rejected == 0 {
		t.Errorf("%d changes were accepted and %d rejected", accepted, rejected)
	}
}
