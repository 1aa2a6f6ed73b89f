package jsonrpc

// An object may have a million short members, of which a projection keeps a few. Copying each to the pruned JSON only
// to drop it is slow, so a run of them is skipped in blocks. The scanner jumps from the start of one key to the start
// of a later one, and ends in the same state as if it had read the members in between one by one.

const (
	// minDroppedRun is how many consecutive members are dropped one by one before block skipping is tried.
	minDroppedRun = 8
	// The lookahead doubles after each skip, within these bounds, so that a failed skip wastes little work.
	minLookahead = 512
	maxLookahead = 8 * minLookahead
	// keySearchSize is how many bytes at the end of the lookahead are searched for a key to resume at.
	keySearchSize = 4 * blockSize
)

// dropMembers skips the members at the start of chunk that cannot be in the projection. chunk starts after the opening
// quote of a key.
func (s *Scanner) dropMembers(chunk []byte) (consumed int) {
	s.phase = copying
	object := &s.levels[len(s.levels)-1]
	lookahead := minLookahead
	// Near MaxPrunedSize a member might be rejected for its size, which only copying it detects.
	for len(s.pruned)+maxLookahead < MaxPrunedSize && len(chunk)-consumed > keySearchSize {
		rest := chunk[consumed:min(len(chunk), consumed+lookahead)]
		length := skipToLaterKey(rest[:object.projection.keys.skippableLength(rest)])
		if length == 0 {
			object.dropped = 0
			break
		}
		consumed += length
		lookahead = min(2*lookahead, maxLookahead)
	}
	return consumed
}

// skipToLaterKey returns the length of data up to and including the opening quote of a much later key of the same
// object, or 0 if it finds none. data starts after the opening quote of a key.
func skipToLaterKey(data []byte) int {
	const inKey = 1 // the depth, relative to the object's
	inBlocks := data[:max(len(data)-keySearchSize, 0)]
	consumed, step, depth := requestBlocks.skipBlocks(inBlocks, inString, inKey, MaxDepth)
	afterComma := false
	for ; consumed < len(data) && depth >= 0 && step&stateMask != failed; consumed++ {
		b := data[consumed]
		step = byteRows[b] >> (step & stateMask)
		depth += depthChange(step)
		if afterComma && b == '"' {
			return consumed + 1
		}
		afterComma = depth == 0 && (b == ',' || afterComma && isSpace(b)) && step&stateMask != failed
	}
	return 0
}
