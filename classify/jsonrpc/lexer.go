package jsonrpc

// The lexer is a state machine with no branches.
//
// A step is nine bits that encode the transition for one byte in one state: the next state, the change in depth, and
// whether the byte belongs in the pruned JSON. A row is the steps of one byte value for all seven states, packed into
// 64 bits. A state's number is the bit offset of its step in a row, so one shift lexes a byte:
//
//	step = byteRows[b] >> (step & stateMask)
//
// A string adds to the depth as a bracket does, so a value of either kind ends when the depth falls back.
const (
	expectValue = iota * stepBits // after a comma or colon
	afterOpen                     // after an opening bracket
	inScalar                      // in a number, true, false or null
	afterValue                    // after a whole value
	inString
	inEscape
	failed

	stepBits = 9
	stepMask = 1<<stepBits - 1
	// Bits 0 to 5 of a step are the next state.
	stateMask = 0x3F
	// Bits 6 and 7 are the change in depth, as a signed number. The unused value, -2, marks a failure.
	depthIncrement = 0x40
	depthDecrement = 0xC0
	failure        = 0x80
	eventMask      = 0xC0
	// Bit 8 marks every byte but the white space between values.
	keepShift = 8
	keepBit   = 1 << keepShift
)

var byteRows [256]uint64

func init() {
	// setStep sets the transition for each of bytes in each of states.
	setStep := func(bytes string, step uint64, states ...uint64) {
		for _, b := range []byte(bytes) {
			for _, state := range states {
				byteRows[b] = byteRows[b]&^(stepMask<<state) | step<<state
			}
		}
	}
	for b := range byteRows {
		oneByte := string([]byte{byte(b)})
		setStep(oneByte, failed|failure, expectValue, afterOpen, inScalar, afterValue, inString, inEscape, failed)
		if b >= ' ' {
			setStep(oneByte, inString|keepBit, inString)
		}
	}
	setStep(space, expectValue, expectValue)
	setStep(space, afterOpen, afterOpen)
	setStep(space, afterValue, inScalar, afterValue)
	setStep("{[", afterOpen|depthIncrement|keepBit, expectValue, afterOpen)
	setStep("}]", afterValue|depthDecrement|keepBit, afterOpen, inScalar, afterValue)
	setStep(",", expectValue|keepBit, inScalar, afterValue)
	setStep(":", expectValue|keepBit, afterValue)
	setStep("-0123456789tfn", inScalar|keepBit, expectValue, afterOpen)
	setStep("-+.0123456789eErualsn", inScalar|keepBit, inScalar)
	setStep(`"`, inString|depthIncrement|keepBit, expectValue, afterOpen)
	setStep(`"`, afterValue|depthDecrement|keepBit, inString)
	setStep(`\`, inEscape|keepBit, inString)
	setStep(`"\/bfnrtu`, inString|keepBit, inEscape)
	buildPairRows()
}

const space = " \t\r\n"

func isSpace(b byte) bool { return byteRows[b]>>afterValue&stepMask == afterValue }

// depthChange is how much a step changes the depth.
func depthChange(step uint64) int64 { return int64(int8(step)) >> 6 }
