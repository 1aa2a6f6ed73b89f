// Package optimiser rewrites the functions that Go compiles to WebAssembly, so that V8 runs them faster.
//
// Go compiles a function as a list of basic blocks inside a switch inside a loop, so that a goroutine can resume it
// after any call. Every jump sets the variable pc and goes round the loop. That costs an indirect branch, and hides
// the real loops from V8. The optimiser reads this shape as a graph, and writes it back with direct branches.
//
// Functions keep their indexes, their names and the values of pc at which they resume, so Go's own tables stay true.
package optimiser

import (
	"fmt"
	"go/version"
	"slices"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

// knownGo is the series of releases whose compiler and runtime the optimiser has been checked against.
const knownGo = "go1.27"

// Optimise rewrites the module's functions. It returns an error for a release of Go, an opcode or a shape of code
// that it does not know. The module must not be used after an error.
func Optimise(m *wasm.Module) error {
	if version.Lang(m.GoRelease) != knownGo {
		return fmt.Errorf("it knows the code of %s, and the module was compiled by %q", knownGo, m.GoRelease)
	}
	roles, err := findRoles(m)
	if err != nil {
		return err
	}
	rewritten := 0
	for i := range m.Functions {
		target := &m.Functions[i]
		locals, code, err := wasm.Decode(target.Body)
		if err != nil {
			return fmt.Errorf("function %s: %w", target.Name, err)
		}
		// A function with no switch has neither jumps nor calls that it resumes after.
		if !slices.ContainsFunc(code, isSwitch) {
			continue
		}
		steps, err := rewrite(code, roles)
		if err != nil {
			return fmt.Errorf("function %s: unknown shape of code: %w", target.Name, err)
		}
		target.Body, target.Hints = encode(locals, steps)
		rewritten++
	}
	if rewritten < len(m.Functions)/2 {
		return fmt.Errorf("unknown shape of code: only %d of %d functions have a switch", rewritten, len(m.Functions))
	}
	return nil
}

func rewrite(code []wasm.Instruction, roles map[int]role) ([]step, error) {
	f, err := readFunction(code, roles)
	if err != nil {
		return nil, err
	}
	f.addHints()
	f.joinBlocks()
	return writeFunction(f)
}

func encode(locals []byte, steps []step) (body []byte, hints []wasm.Hint) {
	body = slices.Clone(locals)
	for _, s := range steps {
		if s.hint != noHint {
			hints = append(hints, wasm.Hint{Offset: len(body), Taken: s.hint == likely})
		}
		body = append(body, s.Instruction...)
	}
	return body, hints
}
