package wasm

import (
	"bytes"
	"fmt"
)

// The opcodes that postlink looks for or writes, and those that bound a range of similar ones.
const (
	Unreachable   = 0x00
	Nop           = 0x01
	Block         = 0x02
	Loop          = 0x03
	If            = 0x04
	Else          = 0x05
	End           = 0x0B
	Br            = 0x0C
	BrIf          = 0x0D
	BrTable       = 0x0E
	Return        = 0x0F
	Call          = 0x10
	CallIndirect  = 0x11
	Drop          = 0x1A
	Select        = 0x1B
	LocalGet      = 0x20
	LocalSet      = 0x21
	LocalTee      = 0x22
	GlobalGet     = 0x23
	GlobalSet     = 0x24
	I32Load       = 0x28
	I64Load       = 0x29
	I64Load32U    = 0x35
	I64Store32    = 0x3E
	MemorySize    = 0x3F
	MemoryGrow    = 0x40
	I32Const      = 0x41
	I64Const      = 0x42
	F32Const      = 0x43
	F64Const      = 0x44
	I32Eqz        = 0x45
	I64Eqz        = 0x50
	I32Add        = 0x6A
	I32Sub        = 0x6B
	I64Add        = 0x7C
	I32WrapI64    = 0xA7
	I64ExtendI32U = 0xAD
	I64Extend32S  = 0xC4
	// Prefix is followed by a number that says which instruction it is.
	Prefix = 0xFC
)

// NoResult is the type of a block, loop or if that leaves no value.
const NoResult = 0x40

// An Instruction is an opcode and its operands, as encoded.
type Instruction []byte

// WithIndex returns an instruction whose operand is a function, a variable or the depth of a branch.
func WithIndex(opcode byte, index int) Instruction { return appendUnsigned([]byte{opcode}, index) }

// Constant returns i32.const for a number that is not negative.
func Constant(n int) Instruction {
	const signBit, moreFollows = 0x40, 0x80
	i := WithIndex(I32Const, n)
	if last := len(i) - 1; i[last]&signBit != 0 {
		i[last] |= moreFollows
		i = append(i, 0)
	}
	return i
}

// Switch returns br_table. The last depth is the default, so there must be at least one.
func Switch(depths []int) Instruction {
	i := WithIndex(BrTable, len(depths)-1)
	for _, depth := range depths {
		i = appendUnsigned(i, depth)
	}
	return i
}

// Opcode returns the instruction's first byte.
func (i Instruction) Opcode() byte { return i[0] }

// Is reports whether two instructions are encoded alike.
func (i Instruction) Is(other Instruction) bool { return bytes.Equal(i, other) }

// Opens reports whether the instruction is one that an End closes.
func (i Instruction) Opens() bool { return i[0] == Block || i[0] == Loop || i[0] == If }

// Operand returns the first operand. For a negative constant the result means nothing.
func (i Instruction) Operand() int { return (&reader{rest: i[1:]}).readUnsigned() }

// Depths returns the targets of a br_table, with the default last.
func (i Instruction) Depths() []int { return readDepths(&reader{rest: i[1:]}) }

func readDepths(r *reader) []int {
	depths := readList(r, (*reader).readUnsigned)
	return append(depths, r.readUnsigned())
}

// Decode splits a function's body. An opcode that Go is not known to write gives an error.
func Decode(body []byte) (locals []byte, code []Instruction, err error) {
	r := &reader{rest: body}
	for groups := r.readUnsigned(); groups > 0 && r.err == nil; groups-- {
		r.readUnsigned() // how many locals the group has
		r.readByte()     // their type
	}
	locals = r.bytesSince(body)
	for len(r.rest) > 0 {
		start := r.rest
		skipOperands(r, r.readByte())
		code = append(code, r.bytesSince(start))
	}
	return locals, code, r.err
}

func skipOperands(r *reader, opcode byte) {
	switch opcode {
	case Unreachable, Nop, Else, End, Return, Drop, Select:
	case Block, Loop, If, I32Const, I64Const:
		r.skipSigned()
	case Br, BrIf, Call, LocalGet, LocalSet, LocalTee, GlobalGet, GlobalSet, MemorySize, MemoryGrow:
		r.readUnsigned()
	case CallIndirect:
		r.readUnsigned()
		r.readUnsigned()
	case BrTable:
		readDepths(r)
	case F32Const:
		r.readBytes(4)
	case F64Const:
		r.readBytes(8)
	case Prefix:
		skipPrefixed(r)
	default:
		accessesMemory := opcode >= I32Load && opcode <= I64Store32
		isArithmetic := opcode >= I32Eqz && opcode <= I64Extend32S
		if accessesMemory {
			r.readUnsigned() // the alignment
			r.readUnsigned() // the offset
		} else if !isArithmetic {
			r.fail(fmt.Errorf("unknown opcode %#02x", opcode))
		}
	}
}

func skipPrefixed(r *reader) {
	const lastSaturatingConversion, memoryCopy, memoryFill = 7, 10, 11
	switch subOpcode := r.readUnsigned(); {
	case subOpcode <= lastSaturatingConversion:
	case subOpcode == memoryCopy:
		r.readUnsigned()
		r.readUnsigned()
	case subOpcode == memoryFill:
		r.readUnsigned()
	default:
		r.fail(fmt.Errorf("unknown opcode %#02x %d", Prefix, subOpcode))
	}
}
