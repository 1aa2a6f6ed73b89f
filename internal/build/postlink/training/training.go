// Package training measures which way each branch of the module goes in small calls, and adds that as hints.
//
// V8 moves the code that a hint marks as unlikely to the end of its function. The code of a small call is then
// contiguous, so less must be fetched after Envoy's own work has evicted it from the CPU caches. A hint changes no
// result.
package training

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
	"github.com/mcplimit/mcplimit/internal/build/workload"
)

// branch is a conditional branch that has no hint yet.
type branch struct {
	function *wasm.Function
	offset   int
	// taken and notTaken are how often its condition was true and false.
	taken, notTaken int
}

// AddHints runs a copy of the module, and hints the branches that nearly always went one way.
func AddHints(m *wasm.Module) error {
	var branches []branch
	probeBranch := func(point insertionPoint) []byte {
		if !needsHint(point) {
			return nil
		}
		branches = append(branches, branch{function: point.function, offset: point.offset})
		return encodeHookCall(m, len(branches)-1)
	}
	compiled, err := compileInstrumented(m, probeBranch, func(condition uint32, probeID int) {
		if condition != 0 {
			branches[probeID].taken++
		} else {
			branches[probeID].notTaken++
		}
	})
	if err != nil {
		return err
	}
	for _, c := range workload.Cases {
		if err := c.Run(compiled.Engine, func() {}); err != nil {
			return err
		}
	}
	for _, b := range branches {
		b.addHint()
	}
	for _, f := range m.Functions {
		slices.SortFunc(f.Hints, func(a, b wasm.Hint) int { return a.Offset - b.Offset })
	}
	return nil
}

// addHint tolerates the few runs in which a caller's first call goes the other way.
func (b *branch) addHint() {
	const minBiasRatio = 100
	runs := b.taken + b.notTaken
	if runs >= workload.CallCount/2 && min(b.taken, b.notTaken)*minBiasRatio < runs {
		b.function.Hints = append(b.function.Hints, wasm.Hint{Offset: b.offset, Taken: b.taken > b.notTaken})
	}
}

func needsHint(point insertionPoint) bool {
	isBranch := point.next.Opcode() == wasm.If || point.next.Opcode() == wasm.BrIf
	isAtPoint := func(h wasm.Hint) bool { return h.Offset == point.offset }
	return isBranch && !slices.ContainsFunc(point.function.Hints, isAtPoint)
}
