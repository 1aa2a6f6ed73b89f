package optimiser

import (
	"errors"
	"slices"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

// functionReader reads the one shape that Go gives a function with jumps or calls, and rejects any other:
//
//	copy the stack pointer to a local
//	block                          if the function calls; a branch to it unwinds
//	  loop                         if the function jumps; a branch to it goes to the switch
//	    block block ... block      one for each basic block
//	      switch on pc
//	    end, BASIC BLOCK 0
//	    end, BASIC BLOCK 1 ...
//	  end
//	  unreachable
//	end, return 1
type functionReader struct {
	function
	rest      []wasm.Instruction
	roles     map[int]role
	blockByPC []*basicBlock
	// hasUnwindBlock and hasLoop say which of the two outer levels the function has.
	hasUnwindBlock bool
	hasLoop        bool
}

var (
	getStackPointer = wasm.WithIndex(wasm.GlobalGet, 0)
	setStackPointer = wasm.WithIndex(wasm.LocalSet, stackPointerLocal)
	getPC           = wasm.WithIndex(wasm.LocalGet, pcLocal)
	setPC           = wasm.WithIndex(wasm.LocalSet, pcLocal)
	openBlock       = wasm.Instruction{wasm.Block, wasm.NoResult}
	openLoop        = wasm.Instruction{wasm.Loop, wasm.NoResult}
	openIf          = wasm.Instruction{wasm.If, wasm.NoResult}
	end             = wasm.Instruction{wasm.End}
	unreachable     = wasm.Instruction{wasm.Unreachable}
)

func isSwitch(i wasm.Instruction) bool { return i.Opcode() == wasm.BrTable }

// readFunction reads code that has a switch.
func readFunction(code []wasm.Instruction, roles map[int]role) (*function, error) {
	r := &functionReader{rest: code, roles: roles}
	if err := r.readStart(); err != nil {
		return nil, err
	}
	for index := range r.blocks {
		if err := r.readBlock(index); err != nil {
			return nil, err
		}
	}
	if err := r.readEpilogue(); err != nil {
		return nil, err
	}
	r.connectBlocks()
	return &r.function, nil
}

// accept reads the given instructions if they are next.
func (r *functionReader) accept(expected ...wasm.Instruction) bool {
	if len(r.rest) < len(expected) || !slices.EqualFunc(r.rest[:len(expected)], expected, wasm.Instruction.Is) {
		return false
	}
	r.rest = r.rest[len(expected):]
	return true
}

// readStart reads as far as the first basic block.
func (r *functionReader) readStart() error {
	table := r.rest[slices.IndexFunc(r.rest, isSwitch)]
	if err := r.makeBlocks(table.Depths()); err != nil {
		return err
	}
	r.prologue = []wasm.Instruction{getStackPointer, setStackPointer}
	if !r.accept(r.prologue...) {
		return errors.New("it does not start by copying the stack pointer")
	}
	switchOnPC := append(slices.Repeat([]wasm.Instruction{openBlock}, len(r.blocks)), getPC, table, end)
	if r.accept(switchOnPC...) {
		return nil
	}
	r.hasUnwindBlock = r.accept(openBlock)
	r.hasLoop = r.accept(openLoop)
	if r.hasUnwindBlock {
		r.prologue = append(r.prologue, openBlock)
	}
	if !r.accept(switchOnPC...) {
		return errors.New("it does not start with a switch on pc")
	}
	return nil
}

// makeBlocks makes an empty basic block for each target of the switch.
func (r *functionReader) makeBlocks(blockIndexes []int) error {
	for pc, index := range blockIndexes {
		if index == len(r.blocks) {
			r.blocks = append(r.blocks, &basicBlock{})
		}
		if index != len(r.blocks)-1 {
			return errors.New("its switch does not list the basic blocks in order")
		}
		b := r.blocks[index]
		b.pcs = append(b.pcs, pc)
		r.blockByPC = append(r.blockByPC, b)
	}
	return nil
}

// readBlock reads a basic block, and the end that follows it unless it is the last.
func (r *functionReader) readBlock(index int) error {
	b := r.blocks[index]
	laterBlocks := len(r.blocks) - 1 - index
	for nesting := 0; len(r.rest) > 0; r.rest = r.rest[1:] {
		s := step{Instruction: r.rest[0]}
		var err error
		switch opcode := s.Opcode(); {
		case opcode == wasm.End && nesting == 0:
			if laterBlocks > 0 {
				r.accept(end)
			}
			return nil
		case opcode == wasm.End:
			nesting--
		case s.Opens():
			nesting++
		case opcode == wasm.Call:
			s.calls = r.roles[s.Operand()]
		case opcode == wasm.BrTable:
			err = errors.New("it has a second switch")
		case (opcode == wasm.Br || opcode == wasm.BrIf) && s.Operand() >= nesting:
			s, err = r.readExit(b, s, nesting+laterBlocks)
		}
		if err != nil {
			return err
		}
		b.steps = applyPeephole(append(b.steps, s))
	}
	return errors.New("it ends inside a basic block")
}

// readExit interprets a branch that leaves a basic block. levels is how many are open inside the two outer ones.
func (r *functionReader) readExit(b *basicBlock, branch step, levels int) (step, error) {
	if r.hasLoop {
		if branch.Is(wasm.WithIndex(wasm.Br, levels)) {
			return r.readJump(b)
		}
		levels++
	}
	if !r.hasUnwindBlock || branch.Operand() != levels {
		return step{}, errors.New("a branch neither jumps nor unwinds")
	}
	branch.unwinds = true
	return branch, nil
}

// readJump takes from a block the last two steps, which set pc, and returns a direct jump in their place.
func (r *functionReader) readJump(b *basicBlock) (step, error) {
	if !endsWith(b.steps, wasm.I32Const, wasm.LocalSet) || !b.last().Is(setPC) {
		return step{}, errors.New("a jump does not set pc to a constant")
	}
	start := len(b.steps) - 2
	pc := b.steps[start].Operand()
	if pc >= len(r.blockByPC) || !b.steps[start].Is(wasm.Constant(pc)) {
		return step{}, errors.New("a jump leads to no basic block")
	}
	b.steps = b.steps[:start]
	return newJump(r.blockByPC[pc]), nil
}

func (r *functionReader) readEpilogue() error {
	closesLoop := r.accept(end, unreachable)
	if closesLoop {
		r.epilogue = append(r.epilogue, unreachable)
	}
	var last []wasm.Instruction
	if r.hasUnwindBlock {
		last = append(last, end, wasm.Constant(1))
	}
	last = append(last, end)
	if closesLoop != r.hasLoop || !r.accept(last...) || len(r.rest) > 0 {
		return errors.New("it has other code after its last basic block")
	}
	r.epilogue = append(r.epilogue, last...)
	return nil
}

// connectBlocks marks the blocks that are resumable, and makes each fall into the next block an explicit jump.
func (r *functionReader) connectBlocks() {
	r.blocks[0].resumable = true
	for i, b := range r.blocks {
		if b.calls(runsDefers) {
			b.resumable = true
		}
		if i == len(r.blocks)-1 {
			b.steps = append(b.steps, step{Instruction: unreachable})
			break
		}
		next := r.blocks[i+1]
		// A goroutine that is suspended in a call continues after that call.
		next.resumable = len(b.steps) > 0 && b.last().unwinds
		leaves := endsWith(b.steps, wasm.Br) || endsWith(b.steps, wasm.Return) || endsWith(b.steps, wasm.Unreachable)
		if !leaves {
			b.steps = append(b.steps, newJump(next))
		}
	}
}
