package optimiser

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

// Go gives these two local variables to every function.
const (
	// pcLocal is the function's parameter. It is 0 on a call, and otherwise identifies the point at which to resume.
	pcLocal           = 0
	stackPointerLocal = 1
)

// A function is a graph of basic blocks. The first is where a call starts.
type function struct {
	// prologue and epilogue surround the blocks, and are written back unchanged.
	prologue []wasm.Instruction
	epilogue []wasm.Instruction
	blocks   []*basicBlock
}

// A basicBlock is a run of steps that is entered only at its start. Its last step always leaves it.
type basicBlock struct {
	// pcs are the values of pc that lead here, in rising order. There is at least one.
	pcs   []int
	steps []step
	// resumable says that the runtime may enter the function here.
	resumable bool
}

// A step is an instruction with what the optimiser knows about it.
type step struct {
	wasm.Instruction
	// jump is set on a branch to another basic block.
	jump *basicBlock
	// unwinds is set on the branch after a call that leaves the function when the goroutine is suspended.
	unwinds bool
	// calls is the role of the function that the step calls.
	calls role
	hint  hint
}

func newStep(encoded ...byte) step { return step{Instruction: encoded} }

func newJump(target *basicBlock) step {
	return step{Instruction: wasm.Instruction{wasm.Br}, jump: target}
}

func (b *basicBlock) last() step { return b.steps[len(b.steps)-1] }

func (b *basicBlock) calls(expected role) bool {
	return slices.ContainsFunc(b.steps, func(s step) bool { return s.calls == expected })
}

func (b *basicBlock) successors() []*basicBlock {
	var successors []*basicBlock
	for _, s := range b.steps {
		if s.jump != nil {
			successors = append(successors, s.jump)
		}
	}
	return successors
}

// predecessors lists, for each block, the blocks that jump to it, once for each jump.
func (f *function) predecessors() map[*basicBlock][]*basicBlock {
	predecessors := map[*basicBlock][]*basicBlock{}
	for _, b := range f.blocks {
		for _, next := range b.successors() {
			predecessors[next] = append(predecessors[next], b)
		}
	}
	return predecessors
}

// joinBlocks makes the module smaller. It drops unreachable blocks, and merges a block into the one before it if that
// is its only predecessor.
func (f *function) joinBlocks() {
	predecessors := f.predecessors()
	kept := []*basicBlock{f.blocks[0]}
	for _, b := range f.blocks[1:] {
		previous := kept[len(kept)-1]
		predecessorCount := len(predecessors[b])
		switch {
		case !b.resumable && predecessorCount == 1 && previous.last().jump == b:
			previous.steps = append(previous.steps[:len(previous.steps)-1], b.steps...)
		case b.resumable || predecessorCount > 0:
			kept = append(kept, b)
		}
	}
	f.blocks = kept
}
