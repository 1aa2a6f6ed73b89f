package optimiser

import (
	"errors"
	"slices"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

// A label is a WebAssembly block, loop or if that is still open.
type label struct {
	// target is the region to whose start a branch to this label leads. It is nil if no jump uses the label.
	target *region
	isLoop bool
}

type functionWriter struct {
	steps []step
	// labels has the innermost last.
	labels []label
	err    error
}

// writeFunction returns the function's code with direct branches, and with a WebAssembly loop for each of its loops.
func writeFunction(f *function) ([]step, error) {
	w := &functionWriter{}
	w.write(f.prologue...)
	w.writeRegion(findRegions(f))
	w.write(f.epilogue...)
	return w.steps, w.err
}

func (w *functionWriter) write(code ...wasm.Instruction) {
	for _, i := range code {
		w.steps = append(w.steps, step{Instruction: i})
	}
}

func (w *functionWriter) open(opening step, l label) {
	w.steps = append(w.steps, opening)
	w.labels = append(w.labels, l)
}

// close ends the innermost label. It drops a last branch that goes where the code would go without it.
func (w *functionWriter) close() {
	innermost := w.labels[len(w.labels)-1]
	w.labels = w.labels[:len(w.labels)-1]
	last := len(w.steps) - 1
	if innermost.target != nil && !innermost.isLoop && w.steps[last].Is(wasm.WithIndex(wasm.Br, 0)) {
		w.steps = w.steps[:last]
	}
	w.write(end)
}

// writeRegion opens a block for each part, and ends each just before its part. A branch to a block goes to its end.
func (w *functionWriter) writeRegion(r *region) {
	if r.parts == nil {
		w.writeBlock(r.header)
		return
	}
	if r.isLoop {
		w.open(step{Instruction: openLoop}, label{target: r, isLoop: true})
	}
	for _, part := range slices.Backward(r.parts) {
		w.open(step{Instruction: openBlock}, label{target: part})
	}
	if r.sideEntries != nil {
		w.writeSwitch(r)
	}
	w.writeJump(r.header)
	for _, part := range r.parts {
		w.close()
		w.writeRegion(part)
	}
	if r.isLoop {
		w.close()
	}
}

// writeSwitch branches to the part that holds the block which pc names, unless pc is 0.
func (w *functionWriter) writeSwitch(r *region) {
	w.write(getPC)
	w.open(step{Instruction: openIf, hint: unlikely}, label{})
	w.open(step{Instruction: openBlock}, label{})

	entries := append(slices.Clone(r.sideEntries), r.header)
	var pcs []int
	for _, b := range entries {
		pcs = append(pcs, b.pcs...)
	}
	minPC := slices.Min(pcs)
	// Any other pc, and the default at the table's end, has the depth 0. That leaves the inner block and traps.
	depths := make([]int, slices.Max(pcs)-minPC+2)
	for _, b := range entries {
		depth, _ := w.findLabel(b)
		for _, pc := range b.pcs {
			depths[pc-minPC] = depth
		}
	}
	w.write(getPC, wasm.Constant(minPC), wasm.Instruction{wasm.I32Sub}, wasm.Switch(depths))

	w.close()
	w.write(unreachable)
	w.close()
}

// findLabel returns the depth and the target of the innermost label that leads to a block.
func (w *functionWriter) findLabel(b *basicBlock) (int, *region) {
	for i, l := range slices.Backward(w.labels) {
		if l.target != nil && slices.Contains(l.target.blocks, b) {
			return len(w.labels) - 1 - i, l.target
		}
	}
	w.err = errors.New("no branch can make one of its jumps")
	return 0, &region{}
}

// writeJump sets pc only if the jump leads into a region that starts with a switch.
func (w *functionWriter) writeJump(b *basicBlock) {
	depth, target := w.findLabel(b)
	if b != target.header {
		w.write(wasm.Constant(b.pcs[0]), setPC)
	} else if target.sideEntries != nil {
		w.write(wasm.Constant(0), setPC)
	}
	w.write(wasm.WithIndex(wasm.Br, depth))
}

func (w *functionWriter) writeBlock(b *basicBlock) {
	for _, s := range b.steps {
		switch {
		case s.jump != nil:
			w.writeJump(s.jump)
		case s.unwinds:
			// The prologue opened the block that unwinds, so it lies just outside all labels.
			w.write(wasm.WithIndex(s.Opcode(), len(w.labels)))
		case s.Opens():
			w.open(s, label{})
		case s.Is(end):
			w.close()
			w.shortenIf()
		default:
			w.write(s.Instruction)
		}
	}
}

// shortenIf turns an if that has just ended into br_if, if it holds only a branch to an outer label.
func (w *functionWriter) shortenIf() {
	if !endsWith(w.steps, wasm.If, wasm.Br, wasm.End) {
		return
	}
	start := len(w.steps) - 3
	opening, branch := w.steps[start], w.steps[start+1]
	if branch.Operand() > 0 {
		conditional := step{Instruction: wasm.WithIndex(wasm.BrIf, branch.Operand()-1), hint: opening.hint}
		w.steps = append(w.steps[:start], conditional)
	}
}
