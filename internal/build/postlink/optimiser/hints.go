package optimiser

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

// A hint says whether a conditional branch is taken.
//
// Between two requests, Envoy's own work evicts the module from the instruction caches, so a request's cost grows with
// the size of the code that it runs. Go's code has many paths that are rarely taken. Hints make V8 move those away from
// the rest. An engine that does not support hints ignores them.
type hint byte

const (
	noHint hint = iota
	unlikely
	likely
)

// addHints marks the branches that lead to, or around, a rare call or a panic.
func (f *function) addHints() {
	alwaysPanics := f.findPanickingBlocks()
	isRare := func(b *basicBlock) bool { return b != nil && (alwaysPanics[b] || b.calls(rarelyCalled)) }
	for _, b := range f.blocks {
		if alwaysPanics[b] {
			continue
		}
		for i, s := range b.steps {
			if s.Opcode() == wasm.If {
				b.steps[i].hint = chooseHint(b.steps[i+1:], isRare)
			}
		}
	}
}

// findPanickingBlocks finds the blocks from which no path returns normally. It leaves out those that loop.
func (f *function) findPanickingBlocks() map[*basicBlock]bool {
	alwaysPanics := map[*basicBlock]bool{}
	mayReturn := func(b *basicBlock) bool { return !alwaysPanics[b] }
	for _, b := range slices.Backward(f.blocks) {
		returns := b.last().Opcode() == wasm.Return && b.last().calls != alwaysUnwinds
		alwaysPanics[b] = !returns && !slices.ContainsFunc(b.successors(), mayReturn)
	}
	return alwaysPanics
}

// chooseHint returns the hint for an if, given the rest of its basic block.
func chooseHint(rest []step, isRare func(*basicBlock) bool) hint {
	body := rest[:slices.IndexFunc(rest, func(s step) bool { return s.Is(end) })]
	if len(body) == 0 {
		return noHint
	}
	targetIfTaken := body[0].jump
	targetOtherwise := rest[len(rest)-1].jump
	isNilOrStackCheck := body[len(body)-1].calls == alwaysUnwinds
	switch {
	case isNilOrStackCheck || isRare(targetIfTaken):
		return unlikely
	case targetIfTaken != nil && isRare(targetOtherwise):
		return likely
	default:
		return noHint
	}
}
