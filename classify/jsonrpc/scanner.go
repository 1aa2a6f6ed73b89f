// Package jsonrpc turns the chunks of a request body into the method, name and id of each message.
//
// A Scanner does not buffer the body. It keeps pruned JSON: a copy of the body without white space, in which each long
// value other than params is replaced by a short placeholder. gjson validates and parses the pruned JSON.
//
// An omitted value is still checked for everything that determines where it ends: strings, escapes, brackets, and the
// characters between them. The rest of its grammar, such as the syntax of a number, is left to the server.
//
// With a Projection the pruned JSON also keeps the named members of long objects, such as a tool's arguments.
//
// The result never depends on the chunk boundaries.
package jsonrpc

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/classify/badrequest"
)

// The limits of a body.
const (
	MaxBatch      = 100
	MaxDepth      = 10_000
	MaxPrunedSize = 256 << 10
	// MaxString is the maximum encoded length of an id, method, name, URI or key of a message or its params.
	MaxString = 8 << 10
	// maxKeptContainer is the maximum length of an object or array that stays in the pruned JSON.
	maxKeptContainer = 128
)

// omittedString is the placeholder for an omitted string. It is invalid UTF-8, so no valid string equals it.
const omittedString = "\"\xff\""

type phase uint8

const (
	beforeBody phase = iota
	copying          // copying to the pruned JSON
	omitting         // inside an omitted value
	dropping         // at the start of a key, in a long run of members outside the projection
	afterBody
)

// Scanner reads one body. The zero value is ready.
type Scanner struct {
	phase  phase
	offset int    // of the next byte in the body
	bom    int    // how many bytes of a byte order mark have been read
	step   uint64 // the lexer's last step
	depth  int64  // how many strings, objects and arrays are open
	pruned []byte

	// valueStart and valueDepth locate the value that is being copied, if it is to be omitted once it is too long.
	// Between such values valueDepth is 0, and valueStart is still that of the last.
	valueStart int
	valueDepth int64
	// sizeLimit is the maximum length of pruned. Past it that value is omitted or, if there is none, the body is
	// rejected.
	sizeLimit int

	// projection, if it is set, names the members to keep of the open objects in levels.
	projection *Projection
	levels     []level
	// isResponse marks a response body. Its long values may be nested to any depth, and contain any escape.
	isResponse bool
}

// Reset prepares the scanner for another body.
func (s *Scanner) Reset() { *s = Scanner{pruned: s.pruned[:0], levels: s.levels[:0]} }

// Size returns the capacity of the scanner's buffer, in bytes.
func (s *Scanner) Size() int { return cap(s.pruned) }

// FreeBuffer frees the pruned JSON of a body that has ended. Write can still check what follows the body.
func (s *Scanner) FreeBuffer() { s.pruned = nil }

// prunedText returns the pruned JSON as a string without copying. It is valid only until the pruned JSON changes.
func (s *Scanner) prunedText() string {
	return unsafe.String(unsafe.SliceData(s.pruned), len(s.pruned))
}

// IsComplete reports whether the body's top-level value has ended.
func (s *Scanner) IsComplete() bool { return s.phase == afterBody }

// Write scans the next chunk, and keeps no reference to it. After an error, only ID may be called.
func (s *Scanner) Write(chunk []byte) (err *badrequest.Error) {
	for len(chunk) > 0 && err == nil {
		var consumed int
		switch s.phase {
		case beforeBody:
			consumed, err = s.skipPreamble(chunk)
		case copying:
			consumed, err = s.copyChunk(chunk)
		case omitting:
			consumed, err = s.skipOmitted(chunk)
		case dropping:
			consumed = s.dropMembers(chunk)
		case afterBody:
			consumed = countLeadingSpace(chunk)
			if consumed < len(chunk) {
				err = s.malformedError(consumed, "more follows the end of the message")
			}
		}
		s.offset += consumed
		chunk = chunk[consumed:]
	}
	return err
}

func countLeadingSpace(data []byte) (n int) {
	for n < len(data) && isSpace(data[n]) {
		n++
	}
	return n
}

// skipPreamble skips a byte order mark and white space.
func (s *Scanner) skipPreamble(chunk []byte) (consumed int, _ *badrequest.Error) {
	if s.offset == s.bom && s.bom < len(byteOrderMark) && chunk[0] == byteOrderMark[s.bom] {
		s.bom++
		return 1, nil
	}
	if s.bom%len(byteOrderMark) != 0 {
		return 0, s.unexpectedByteError(chunk, 0)
	}
	consumed = countLeadingSpace(chunk)
	if consumed == len(chunk) {
		return consumed, nil
	}
	if chunk[consumed] != '{' && chunk[consumed] != '[' {
		return consumed, s.unexpectedByteError(chunk, consumed)
	}
	s.phase = copying
	s.sizeLimit = MaxPrunedSize
	return consumed, nil
}

// copyChunk copies a prefix of chunk to the pruned JSON, until the body ends or a value exceeds sizeLimit.
func (s *Scanner) copyChunk(chunk []byte) (int, *badrequest.Error) {
	const stride = 256 // bounds the unused capacity of s.pruned
	chunk = chunk[:min(len(chunk), stride)]
	n := len(s.pruned)
	out := slices.Grow(s.pruned, len(chunk))[:n+len(chunk)]
	step := s.step
	sizeLimit := s.sizeLimit
	for i, b := range chunk {
		step = byteRows[b] >> (step & stateMask)
		// Every byte is copied. White space does not advance n, so the next byte overwrites it.
		out[n] = b
		n += int(step >> keepShift & 1)
		if step&eventMask == 0 && n <= sizeLimit {
			continue
		}
		s.step = step
		s.pruned = out[:n]
		switch step & eventMask {
		case failure:
			if s.isResponse && isNonFiniteLetter(b) && s.pruned[n-1] != '\\' {
				s.step = inScalar
				s.pruned = append(s.pruned, '-') // so that the value stays a scalar that is no number
				return i + 1, nil
			}
			return i, s.unexpectedByteError(chunk, i)
		case depthIncrement:
			s.enterValue(b)
			n = len(s.pruned)
		case depthDecrement:
			s.depth--
		}
		if n > sizeLimit {
			return i + 1, s.startOmission()
		}
		if s.depth < s.valueDepth {
			s.valueDepth = 0
			s.sizeLimit = MaxPrunedSize
		}
		sizeLimit = s.sizeLimit
		if s.depth == 0 {
			s.phase = afterBody
		}
		if s.phase != copying {
			return i + 1, nil
		}
	}
	s.step = step
	s.pruned = out[:n]
	return len(chunk), nil
}

// isNonFiniteLetter reports whether b is a letter of NaN or Infinity that the lexer may reject. Those are not JSON, but
// Python writes them, and a caller could use one to hide the actual cost that follows it in a response.
func isNonFiniteLetter(b byte) bool { return strings.IndexByte("NIfity", b) >= 0 }

// enterValue records the start of the string, object or array whose first byte is b.
func (s *Scanner) enterValue(b byte) {
	s.depth++
	if s.valueDepth != 0 {
		return // it is part of a value that is already being measured
	}
	maxLength := MaxString
	if s.projection != nil {
		maxLength = s.maxProjectedLength(b)
	} else if b != '"' {
		maxLength = s.maxContainerLength(b)
	}
	if maxLength == neverOmitted {
		return
	}
	s.valueStart = len(s.pruned) - 1
	s.valueDepth = s.depth
	s.sizeLimit = min(s.valueStart+maxLength, MaxPrunedSize)
}

const neverOmitted = -1

// maxContainerLength returns the length above which the object or array that starts with b is omitted.
func (s *Scanner) maxContainerLength(b byte) int {
	if depth := s.messageDepth(); s.depth <= depth || s.depth == depth+1 && b == '{' && s.afterParamsKey() {
		return neverOmitted // a batch, a message or its params
	}
	return maxKeptContainer
}

func (s *Scanner) messageDepth() int64 {
	if s.pruned[0] == '[' {
		return 2
	}
	return 1
}

// afterParamsKey reports whether the bracket that has just been copied starts the value of "params".
func (s *Scanner) afterParamsKey() bool {
	key := s.pruned[s.valueStart : len(s.pruned)-1]
	return string(key) == `"params":` || bytes.IndexByte(key, '\\') >= 0 && gjson.ParseBytes(key).Str == "params"
}

// startOmission replaces the value that has exceeded sizeLimit with a placeholder.
func (s *Scanner) startOmission() *badrequest.Error {
	if len(s.pruned) > MaxPrunedSize {
		return badrequest.New(badrequest.PrunedJSONTooLarge,
			fmt.Sprintf("The message has over %d bytes outside its long values.", MaxPrunedSize))
	}
	placeholder := omittedString
	switch s.pruned[s.valueStart] {
	case '{':
		placeholder = "{}"
	case '[':
		placeholder = "[0]" // an empty array would be read as absent arguments
	}
	s.pruned = append(s.pruned[:s.valueStart], placeholder...)
	s.phase = omitting
	s.endOmission()
	return nil
}

// skipOmitted skips a prefix of chunk, at most to the end of the omitted value.
func (s *Scanner) skipOmitted(chunk []byte) (int, *badrequest.Error) {
	maxDepth := s.maxDepthInValue()
	blocks := &requestBlocks
	if s.isResponse {
		blocks = &responseBlocks
	}
	consumed, step, depth := blocks.skipBlocks(chunk, s.step, s.depth-s.valueDepth, maxDepth)
	// The block before which skipBlocks stopped is read byte by byte.
	for end := min(len(chunk), consumed+blockSize); consumed < end && depth >= 0; consumed++ {
		if s.isResponse && step&stateMask == inEscape && chunk[consumed] >= ' ' {
			step = inString
			continue
		}
		step = byteRows[chunk[consumed]] >> (step & stateMask)
		if step&stateMask == failed && s.isResponse && isNonFiniteLetter(chunk[consumed]) {
			step = inScalar
		}
		depth += depthChange(step)
		if step&stateMask == failed {
			return consumed, s.unexpectedByteError(chunk, consumed)
		}
		if step&stateMask == afterOpen && depth > maxDepth {
			return consumed, badrequest.New(badrequest.TooDeep,
				fmt.Sprintf("The message is nested more than %d deep.", MaxDepth))
		}
	}
	s.step = step
	s.depth = s.valueDepth + depth
	s.endOmission()
	return consumed, nil
}

// skipOmittedInLine skips whole blocks of the omitted value, and stops before any line ending.
func (s *Scanner) skipOmittedInLine(chunk []byte) (consumed int) {
	if s.phase != omitting {
		return 0
	}
	consumed, step, depth := eventBlocks.skipBlocks(chunk, s.step, s.depth-s.valueDepth, s.maxDepthInValue())
	s.step = step
	s.depth = s.valueDepth + depth
	s.offset += consumed
	return consumed
}

func (s *Scanner) maxDepthInValue() int64 {
	if s.isResponse {
		return math.MaxInt32
	}
	return MaxDepth - s.valueDepth
}

// endOmission resumes copying if the omitted value has ended.
func (s *Scanner) endOmission() {
	if s.depth < s.valueDepth {
		s.phase = copying
		s.valueDepth = 0
		s.sizeLimit = MaxPrunedSize
	}
}

// unexpectedByteError returns the error for chunk[i], which is not valid in the lexer's state.
func (s *Scanner) unexpectedByteError(chunk []byte, i int) *badrequest.Error {
	const gzipFirstByte = 0x1F
	b := chunk[i]
	atStart := s.offset+i < 4 // the first bytes identify the encoding
	switch {
	case atStart && (b == 0 || b >= 0xFE):
		return badrequest.New(badrequest.Charset, "The body looks like UTF-16 or UTF-32. Send UTF-8.")
	case atStart && b == gzipFirstByte:
		return badrequest.New(badrequest.Encoding, "The body looks compressed. Send it uncompressed.")
	case s.phase == beforeBody:
		return s.malformedError(i, "a message must start with { or [")
	case b < ' ' || b > '~':
		return s.malformedError(i, fmt.Sprintf("unexpected byte 0x%02X", b))
	default:
		return s.malformedError(i, fmt.Sprintf("unexpected %q", b))
	}
}

func (s *Scanner) malformedError(i int, cause string) *badrequest.Error {
	return badrequest.New(badrequest.Malformed,
		fmt.Sprintf("The body is not valid JSON at byte %d: %s.", s.offset+i+1, cause))
}
