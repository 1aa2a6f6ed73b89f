package jsonrpc

import (
	"math"
	"unicode/utf8"
)

// keyFinder finds the offsets in a text at which one of a few keys might start. It searches for four-byte patterns: a
// quote and the first bytes of a key, in either case. It also matches a backslash and any non-ASCII byte, since those
// could decode to any character.
//
// It uses the shift-or algorithm. Each pattern has a bit, and keys share one if there are more than seven. A byte's
// entry has four groups of those bits. In group n, a bit is set if the pattern cannot have that byte n positions before
// its end. When the entries of successive bytes are ORed, each shifted by one more group, a bit stays clear only where
// a pattern ends. No lookup depends on the previous one, which makes this faster than the lexer.
type keyFinder [256]uint64

const (
	patternLength = 4
	groupBits     = 8
	// nonLiteralPattern is the last bit. Its pattern is any three bytes, and then one for which isLiteralByte is false.
	nonLiteralPattern = groupBits - 1
)

// isLiteralByte reports whether a byte of a string always decodes to itself.
func isLiteralByte(b byte) bool { return b < utf8.RuneSelf && b != '\\' }

func newKeyFinder() *keyFinder {
	f := &keyFinder{}
	for b := range f {
		f[b] = math.MaxUint32
	}
	for position := range patternLength {
		f.allowBytes(nonLiteralPattern, position, func(b byte) bool {
			return position < patternLength-1 || !isLiteralByte(b)
		})
	}
	return f
}

// allowBytes lets a pattern match, at position, the bytes for which accepts is true.
func (f *keyFinder) allowBytes(pattern, position int, accepts func(byte) bool) {
	for b := range f {
		if accepts(byte(b)) {
			f[b] &^= 1 << ((patternLength-1-position)*groupBits + pattern)
		}
	}
}

// addKey adds the pattern of the nth key, which must be in lower case.
func (f *keyFinder) addKey(n int, key string) {
	quoted := `"` + key + `"`
	for position := range patternLength {
		f.allowBytes(n%nonLiteralPattern, position, func(b byte) bool {
			return position >= len(quoted) || b == quoted[position] ||
				b >= 'A' && b <= 'Z' && b-'A'+'a' == quoted[position]
		})
	}
}

// skippableLength returns how many bytes of data can be skipped before any pattern ends. data starts after the opening
// quote of a key.
func (f *keyFinder) skippableLength(data []byte) int {
	const stride = 4 * patternLength
	const entryBits = patternLength * groupBits
	last := f.shiftOr([]byte(`,,,"`))
	rest := data
	for ; len(rest) >= stride; rest = rest[stride:] {
		b := (*[stride]byte)(rest)
		first := last>>entryBits | f.shiftOr(b[0:])
		second := first>>entryBits | f.shiftOr(b[4:])
		third := second>>entryBits | f.shiftOr(b[8:])
		last = third>>entryBits | f.shiftOr(b[12:])
		if uint32(first&second&third&last) != math.MaxUint32 {
			break
		}
	}
	return len(data) - len(rest)
}

// shiftOr combines the entries of four successive bytes.
func (f *keyFinder) shiftOr(b []byte) uint64 {
	return f[b[0]] | f[b[1]]<<groupBits | f[b[2]]<<(2*groupBits) | f[b[3]]<<(3*groupBits)
}
