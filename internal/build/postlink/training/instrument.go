package training

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
	host "github.com/mcplimit/mcplimit/internal/emulator/wasm"
)

// A copy of the module is instrumented with one more function, the hook. It takes a value and a probe id, and returns
// the value. The host observes both.

// An insertionPoint is a position between two instructions. previous is nil at the start of a function.
type insertionPoint struct {
	function       *wasm.Function
	offset         int
	previous, next wasm.Instruction
}

// encodeHookCall returns code that passes the value on top of the stack, and probeID, to the hook.
func encodeHookCall(m *wasm.Module, probeID int) []byte {
	return append(wasm.Constant(probeID), wasm.WithIndex(wasm.Call, getHookIndex(m))...)
}

func getHookIndex(m *wasm.Module) int { return len(m.Imports) + len(m.Functions) }

// compileInstrumented compiles a copy of m that has, at each insertion point, the code that probe returns for it.
func compileInstrumented(
	m *wasm.Module, probe func(insertionPoint) []byte, hook func(uint32, int),
) (*host.Module, error) {
	hookFunction, err := newHookFunction(m)
	if err != nil {
		return nil, err
	}
	instrumented := *m
	instrumented.Functions = nil
	for i := range m.Functions {
		f := &m.Functions[i]
		locals, code, err := wasm.Decode(f.Body)
		if err != nil {
			return nil, fmt.Errorf("function %s: %w", f.Name, err)
		}
		body := slices.Clone(locals)
		point := insertionPoint{function: f, offset: len(locals)}
		for _, instruction := range code {
			point.next = instruction
			body = append(append(body, probe(point)...), instruction...)
			point.previous = instruction
			point.offset += len(instruction)
		}
		instrumented.Functions = append(instrumented.Functions, wasm.Function{Name: f.Name, Type: f.Type, Body: body})
	}
	instrumented.Functions = append(instrumented.Functions, hookFunction)
	return host.CompileWithHook(instrumented.Encode(), getHookIndex(m), func(args []uint64) {
		hook(uint32(args[0]), int(uint32(args[1])))
	})
}

// newHookFunction reuses the type of a callback that takes two integers and returns one.
func newHookFunction(m *wasm.Module) (wasm.Function, error) {
	i := slices.IndexFunc(m.Exports, func(e wasm.Export) bool { return e.Name == "proxy_on_request_trailers" })
	if i < 0 {
		return wasm.Function{}, errors.New("the module has no callback for trailers")
	}
	const noLocals = 0
	body := []byte{noLocals, wasm.LocalGet, 0, wasm.End}
	return wasm.Function{Name: "hook", Type: m.Function(m.Exports[i].Index).Type, Body: body}, nil
}
