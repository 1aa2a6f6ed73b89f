package jsonrpc

import (
	"encoding/binary"
	"slices"
)

// blockReader skips an omitted value, which can be megabytes long. Each table lookup of the lexer depends on the
// previous one, so a block is read with one lookup per two bytes.
//
// A pair of bytes has a row as one byte does, except that the three high bits of each step are the
// change in depth. Only the sum of the pair's two changes is kept. That cannot hide the end of a value,
// since the lexer fails if anything opens right after something has closed.
type blockReader struct {
	rows [256]uint64
	// skipsEscapes is true if the escapes in a block inside a string are not validated.
	skipsEscapes bool
}

var (
	requestBlocks  blockReader
	responseBlocks = blockReader{skipsEscapes: true}
	// eventBlocks also stops before the end of a line.
	eventBlocks = blockReader{skipsEscapes: true}

	pairRowIndex [1 << 16]uint8 // the index in rows for each pair of bytes
)

// buildPairRows computes the rows of the byte pairs from byteRows.
func buildPairRows() {
	var distinct []uint64 // most bytes share their row with others
	var rowIndex [256]int // the index in distinct for each byte
	for b, row := range byteRows {
		if !slices.Contains(distinct, row) {
			distinct = append(distinct, row)
		}
		rowIndex[b] = slices.Index(distinct, row)
	}
	for pair := range pairRowIndex {
		pairRowIndex[pair] = uint8(rowIndex[byte(pair)]*len(distinct) + rowIndex[byte(pair>>8)])
	}
	for i := range len(distinct) * len(distinct) {
		for state := expectValue; state <= failed; state += stepBits {
			first := distinct[i/len(distinct)] >> state
			second := distinct[i%len(distinct)] >> (first & stateMask)
			change := uint64(depthChange(first)+depthChange(second)) & 0b111
			requestBlocks.rows[i] |= (second&stateMask | change<<6) << state
		}
		responseBlocks.rows[i] = requestBlocks.rows[i]
		eventBlocks.rows[i] = requestBlocks.rows[i]
		// A tab shares the row of a line ending. It then fails too, which only causes its block to be read byte by
		// byte.
		if i/len(distinct) == rowIndex['\n'] || i%len(distinct) == rowIndex['\n'] {
			eventBlocks.rows[i] = byteRows[0] // a NUL fails in every state
		}
	}
}

// lexPair reads two bytes, and returns its last three arguments as they are afterwards. allDepths is the
// bitwise or of every depth so far, so it is negative if any of them was.
func (r *blockReader) lexPair(pair []byte, step uint64, depth, allDepths int64) (uint64, int64, int64) {
	step = r.rows[pairRowIndex[binary.LittleEndian.Uint16(pair)]] >> (step & stateMask)
	depth += int64(step) << (64 - stepBits) >> (64 - 3) // the step's three high bits, with their sign
	return step, depth, allDepths | depth
}

const blockSize = 32

// skipBlocks reads whole blocks of data. It stops before a block in which the lexer might fail, or the
// depth might fall below 0 or pass maxDepth, and leaves that block to be read byte by byte. It returns
// how many bytes it has read, and the step and depth after them.
//
// The loop is unrolled by hand for speed in Wasm. Run the benchmark before and after any change to it.
func (r *blockReader) skipBlocks(data []byte, step uint64, depth, maxDepth int64) (consumed int, _ uint64, _ int64) {
	rest := data
	skipsEscapes := r.skipsEscapes
	for ; len(rest) >= blockSize && depth+blockSize <= maxDepth; rest = rest[blockSize:] {
		b := (*[blockSize]byte)(rest)
		// Inside a string, a block of text changes nothing unless it ends in the middle of an escape.
		if step&stateMask == inString {
			var found uint64
			if skipsEscapes && b[blockSize-1] != '\\' {
				found = quoteMask(b[0:]) | quoteMask(b[8:]) | quoteMask(b[16:]) | quoteMask(b[24:])
			} else {
				found = specialByteMask(b[0:]) | specialByteMask(b[8:]) |
					specialByteMask(b[16:]) | specialByteMask(b[24:])
			}
			if found&highBits == 0 {
				continue
			}
		}
		s, d, all := r.lexPair(b[0:], step, depth, 0)
		s, d, all = r.lexPair(b[2:], s, d, all)
		s, d, all = r.lexPair(b[4:], s, d, all)
		s, d, all = r.lexPair(b[6:], s, d, all)
		s, d, all = r.lexPair(b[8:], s, d, all)
		s, d, all = r.lexPair(b[10:], s, d, all)
		s, d, all = r.lexPair(b[12:], s, d, all)
		s, d, all = r.lexPair(b[14:], s, d, all)
		// Testing midway also keeps Go from loading more pairs than there are registers for.
		if all < 0 {
			break
		}
		s, d, all = r.lexPair(b[16:], s, d, all)
		s, d, all = r.lexPair(b[18:], s, d, all)
		s, d, all = r.lexPair(b[20:], s, d, all)
		s, d, all = r.lexPair(b[22:], s, d, all)
		s, d, all = r.lexPair(b[24:], s, d, all)
		s, d, all = r.lexPair(b[26:], s, d, all)
		s, d, all = r.lexPair(b[28:], s, d, all)
		s, d, all = r.lexPair(b[30:], s, d, all)
		if all < 0 || s&stateMask == failed {
			break
		}
		step, depth = s, d
	}
	return len(data) - len(rest), step, depth
}

// The lowest and the highest bit of each of eight bytes.
const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

// quoteMask sets a high bit if any of eight bytes is a quote or a control character. Flipping bit 1 moves the quote
// next to the control characters, so that one subtraction finds both.
func quoteMask(b []byte) uint64 {
	word := binary.LittleEndian.Uint64(b)
	return ((word ^ 0x02*lowBits) - 0x21*lowBits) &^ word
}

// specialByteMask is like quotes, but finds a backslash too.
func specialByteMask(b []byte) uint64 {
	word := binary.LittleEndian.Uint64(b)
	return (((word ^ 0x02*lowBits) - 0x21*lowBits) | ((word ^ '\\'*lowBits) - lowBits)) &^ word
}

// mayEndLine reports whether a block has a byte that is at most a carriage return.
func mayEndLine(b *[blockSize]byte) bool {
	return (lowByteMask(b[0:])|lowByteMask(b[8:])|lowByteMask(b[16:])|lowByteMask(b[24:]))&highBits != 0
}

func lowByteMask(b []byte) uint64 {
	word := binary.LittleEndian.Uint64(b)
	return (word - ('\r'+1)*lowBits) &^ word
}
