package jsonrpc

import "github.com/tidwall/gjson"

// Framing is how a response body delimits its messages.
type Framing uint8

// The framings.
const (
	SingleJSON Framing = iota
	EventStream
)

// ResponseReader finds the JSON-RPC responses and task notifications in a response body. Like a Scanner it does not
// buffer the body, and its result never depends on the chunk boundaries.
type ResponseReader struct {
	framing    Framing
	projection *Projection
	onResponse func(*Response)

	line lineKind
	// field is the field name that the current line may start with, and matched how many bytes of it have been read.
	field   string
	matched int
	// hasEventID reports that some event had an id. hasFailed reports that some message was not JSON.
	hasEventID, hasFailed bool
	scanner               Scanner
	// skipping is true while the rest of the current message is ignored.
	skipping  bool
	lastWasCR bool
	// peekedLength is the length of the pruned JSON when Peek last returned it.
	peekedLength int
	// response is scratch space.
	response Response
}

// NewResponseReader returns a reader that calls onResponse as soon as it has read the last byte of a response.
func NewResponseReader(framing Framing, projection *Projection, onResponse func(*Response)) *ResponseReader {
	r := &ResponseReader{projection: projection, onResponse: onResponse}
	r.Reset(framing)
	return r
}

// Reset prepares the reader for another body.
func (r *ResponseReader) Reset(framing Framing) {
	*r = ResponseReader{framing: framing, projection: r.projection, onResponse: r.onResponse, scanner: r.scanner}
	r.beginMessage()
}

// Size returns the capacity of the reader's buffer, in bytes.
func (r *ResponseReader) Size() int { return r.scanner.Size() }

// HasEventID reports whether the server has given an event an id, with which the client can resume the stream.
func (r *ResponseReader) HasEventID() bool { return r.hasEventID }

// HasFailed reports whether some message could not be read to its end because it is not JSON.
func (r *ResponseReader) HasFailed() bool { return r.hasFailed }

// What a line of an event stream may start with. Clients skip a byte order mark.
const (
	dataField     = "data:"
	idField       = "id:"
	byteOrderMark = "\xEF\xBB\xBF"
)

type lineKind uint8

const (
	undecided lineKind = iota
	dataLine
	otherLine
)

// Write reads the next chunk, and keeps no reference to it.
func (r *ResponseReader) Write(chunk []byte) {
	if r.framing == SingleJSON {
		r.readMessage(chunk)
		return
	}
	for len(chunk) > 0 {
		b := chunk[0]
		consumed := 1
		switch {
		case b == '\n' && r.lastWasCR: // the second half of one line ending
		case b == '\n' || b == '\r':
			r.endLine()
		case r.line == dataLine && !r.skipping:
			consumed = r.readData(chunk)
		case r.line != undecided:
			consumed = lineLength(chunk)
		default:
			r.matchField(b)
		}
		r.lastWasCR = b == '\r'
		chunk = chunk[consumed:]
	}
}

// matchField reads a byte of a line whose kind is undecided.
func (r *ResponseReader) matchField(b byte) {
	switch {
	case r.matched > 0:
	case b == idField[0]:
		r.field = idField
	case b == byteOrderMark[0]:
		r.field = byteOrderMark
	default:
		r.field = dataField
	}
	r.matched++
	switch {
	case b != r.field[r.matched-1]:
		r.line = otherLine
	case r.matched < len(r.field):
	case r.field == dataField:
		r.line = dataLine
	case r.field == idField:
		r.line = otherLine
		r.hasEventID = true
	default:
		r.matched = 0
	}
}

// lineLength returns the number of bytes before the first line ending. It skips whole blocks, since a line can be
// megabytes long.
func lineLength(chunk []byte) (n int) {
	for ; n < len(chunk) && chunk[n] != '\n' && chunk[n] != '\r'; n++ {
		for rest := chunk[n+1:]; len(rest) >= blockSize && !mayEndLine((*[blockSize]byte)(rest)); n += blockSize {
			rest = rest[blockSize:]
		}
	}
	return n
}

// readData searches for the line ending only within lookahead, so that a long value is not read twice.
func (r *ResponseReader) readData(chunk []byte) (consumed int) {
	const lookahead = 8 * blockSize
	consumed = r.scanner.skipOmittedInLine(chunk)
	text := chunk[consumed:min(len(chunk), consumed+lookahead)]
	text = text[:lineLength(text)]
	r.readMessage(text)
	return consumed + len(text)
}

func (r *ResponseReader) readMessage(text []byte) {
	if r.skipping {
		return
	}
	// Trailing text is an error, but the message before it must still be emitted.
	err := r.scanner.Write(text)
	r.skipping = err != nil || r.scanner.IsComplete()
	r.hasFailed = r.hasFailed || r.skipping && !r.scanner.IsComplete()
	if r.skipping {
		r.emitResponses()
	}
}

// Peek returns the response that is being read, if it is not in a batch, the input has paused inside an omitted value,
// and the pruned JSON has changed since the last call. The values read so far are complete. Otherwise Peek returns nil.
func (r *ResponseReader) Peek() *Response {
	s := &r.scanner
	if r.skipping || s.phase != omitting || s.IsBatch() || len(s.pruned) == r.peekedLength {
		return nil
	}
	r.peekedLength = len(s.pruned)
	r.response = newResponse(gjson.Parse(s.prunedText()))
	r.response.IsPrefix = true
	return &r.response
}

// Close emits an incomplete response, since the part that was read may contain an actual cost.
func (r *ResponseReader) Close() {
	if !r.skipping {
		r.skipping = true
		r.emitResponses()
	}
}

// emitResponses parses the pruned JSON without validating it. A caller can influence what a server echoes, so stricter
// parsing would let it invalidate the response that carries its actual cost.
func (r *ResponseReader) emitResponses() {
	body := gjson.Parse(r.scanner.prunedText())
	if !r.scanner.IsBatch() {
		r.emitResponse(body)
		return
	}
	for _, message := range body.Array() {
		r.emitResponse(message)
	}
}

func (r *ResponseReader) emitResponse(message gjson.Result) {
	switch method := message.Get("method"); {
	case method.Str == "notifications/tasks" || method.Str == "notifications/tasks/status":
		r.response = Response{body: message.Get("params"), IsNotification: true}
	case method.Exists() || !hasResultOrError(message):
		return
	default:
		r.response = newResponse(message)
	}
	r.response.Partial = !r.scanner.IsComplete()
	r.onResponse(&r.response)
}

// endLine also ends the event, if the line is empty.
func (r *ResponseReader) endLine() {
	if r.line == undecided && r.matched == 0 {
		r.beginMessage()
	}
	r.line = undecided
	r.matched = 0
}

func (r *ResponseReader) beginMessage() {
	r.scanner.Reset()
	r.scanner.SetProjection(r.projection)
	r.scanner.isResponse = true
	r.skipping = false
	r.peekedLength = 0
}
