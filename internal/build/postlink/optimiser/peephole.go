package optimiser

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

// applyPeephole replaces the last few steps with a shorter equivalent, if any. It is called after each step is added.
func applyPeephole(steps []step) []step {
	n := len(steps)
	switch {
	// Go widens a condition to 64 bits, only to test it.
	case endsWith(steps, wasm.I64ExtendI32U, wasm.I64Eqz):
		return append(steps[:n-2], newStep(wasm.I32Eqz))

	// Two negations of a condition cancel.
	case endsWith(steps, wasm.I32Eqz, wasm.I32Eqz, wasm.If):
		return append(steps[:n-3], steps[n-1])

	// Go widens an address to 64 bits, adds to it, and narrows it again.
	case endsWith(steps, wasm.I64ExtendI32U, wasm.I64Const, wasm.I64Add, wasm.I32WrapI64) && fits32Bits(steps[n-3]):
		return append(steps[:n-4], narrowConstant(steps[n-3]), newStep(wasm.I32Add))

	// Go narrows a constant when the code runs.
	case endsWith(steps, wasm.I64Const, wasm.I32WrapI64) && fits32Bits(steps[n-2]):
		return append(steps[:n-2], narrowConstant(steps[n-2]))

	// Go loads an address as 64 bits, and narrows it. Its low half comes first in memory.
	case endsWith(steps, wasm.I64Load, wasm.I32WrapI64):
		const alignedToFour = 2
		narrowLoad := append([]byte{wasm.I32Load, alignedToFour}, getOffset(steps[n-2])...)
		return append(steps[:n-2], step{Instruction: narrowLoad})

	// A load or a store can add an offset itself.
	case isLoad(steps[n-1]) && addsToStackPointer(steps[:n-1], steps[n-1]):
		return foldOffset(steps, n-1)
	case isStore(steps[n-1]) && addsToStackPointer(steps[:findValueStart(steps[:n-1])], steps[n-1]):
		return foldOffset(steps, findValueStart(steps[:n-1]))

	// After a call, Go reloads the stack pointer and tests whether to unwind. Here it always does.
	case endsWith(steps, wasm.Call, wasm.GlobalGet, wasm.LocalSet, wasm.BrIf) && steps[n-4].calls == alwaysUnwinds:
		return append(steps[:n-3], step{Instruction: wasm.Instruction{wasm.Return}, calls: alwaysUnwinds})
	}
	return steps
}

func endsWith(steps []step, opcodes ...byte) bool {
	start := len(steps) - len(opcodes)
	hasOpcode := func(s step, opcode byte) bool { return s.Opcode() == opcode }
	return start >= 0 && slices.EqualFunc(steps[start:], opcodes, hasOpcode)
}

// fits32Bits checks a constant by the length of its LEB128 encoding, which holds seven bits per byte.
func fits32Bits(constant step) bool { return 7*len(constant.Instruction[1:]) <= 32 }

// narrowConstant turns an i64.const that fits into an i32.const.
func narrowConstant(constant step) step {
	return step{Instruction: append(wasm.Instruction{wasm.I32Const}, constant.Instruction[1:]...)}
}

func isLoad(s step) bool { return s.Opcode() >= wasm.I32Load && s.Opcode() <= wasm.I64Load32U }

func isStore(s step) bool { return s.Opcode() > wasm.I64Load32U && s.Opcode() <= wasm.I64Store32 }

// getOffset is the encoded offset of a load or a store, which follows its opcode and its alignment.
func getOffset(access step) []byte { return access.Instruction[2:] }

// findValueStart finds the start of the value that the steps end with, if that is a variable or a constant, or is
// loaded through one. Otherwise it returns 0.
func findValueStart(steps []step) int {
	for i, s := range slices.Backward(steps) {
		switch opcode := s.Opcode(); {
		case opcode == wasm.LocalGet || opcode == wasm.I32Const || opcode == wasm.I64Const:
			return i
		case !isLoad(s) && opcode != wasm.I32WrapI64:
			return 0
		}
	}
	return 0
}

// addsToStackPointer reports whether the steps end by adding a constant to the stack pointer, for an access that
// has no offset. The sum must not wrap round, because an offset would not. So the constant must not be negative.
func addsToStackPointer(steps []step, access step) bool {
	n := len(steps)
	return getOffset(access)[0] == 0 &&
		endsWith(steps, wasm.LocalGet, wasm.I32Const, wasm.I32Add) &&
		steps[n-3].Operand() == stackPointerLocal &&
		steps[n-2].Is(wasm.Constant(steps[n-2].Operand()))
}

// foldOffset makes the constant that is added just before sumEnd the offset of the last step.
func foldOffset(steps []step, sumEnd int) []step {
	access := &steps[len(steps)-1]
	access.Instruction = slices.Concat(access.Instruction[:2], steps[sumEnd-2].Instruction[1:])
	return slices.Delete(steps, sumEnd-2, sumEnd)
}
