// Package proxywasm has the proxy-wasm ABI: the calls that the module makes to its host, and the encodings of their
// results, which it decodes without copying.
//
// Host has the same methods in every build. In the module it is an empty struct whose methods call
// Envoy directly, so that it costs nothing. In any other build it is an interface, which lets the same
// filter run as native Go on the host in internal/emulator. The interface documents each call.
package proxywasm

// Status is the result of a host call.
type Status uint32

// The statuses that Envoy returns.
const (
	OK                   Status = 0
	NotFound             Status = 1
	BadArgument          Status = 2
	SerializationFailure Status = 3
	Empty                Status = 7
	CASMismatch          Status = 8
	InternalFailure      Status = 10
)

// HeaderMap names a set of headers.
type HeaderMap uint32

// The sets of headers that the filter uses.
const (
	RequestHeaders  HeaderMap = 0
	ResponseHeaders HeaderMap = 2
	CalloutHeaders  HeaderMap = 6
)

// Buffer names some bytes that the host holds.
type Buffer uint32

// The buffers that the filter reads.
const (
	RequestBody   Buffer = 0
	ResponseBody  Buffer = 1
	CalloutBody   Buffer = 4
	Configuration Buffer = 7
)

// LogLevel is the severity of a line in the host's log.
type LogLevel uint32

// The levels that the filter writes at.
const (
	Warning LogLevel = 3
	Error   LogLevel = 4
)

// Action is what a stream's callback returns. It tells the host what to do with the part of the request
// that the callback received. The values are Envoy's filter statuses, so each kind of part has its own.
type Action uint32

// Continue sends any part on, together with all that was held before it.
const Continue Action = 0

// The other actions for headers.
const (
	// StopHeaders holds the headers and keeps passing the body to the filter. Unless the plugin's config has
	// allow_on_headers_stop_iteration, Envoy treats it as StopAll.
	StopHeaders Action = 1
	// StopAll holds the headers, makes no further callback, and slows the client when the buffer is full.
	StopAll Action = 4
)

// The other actions for a chunk of a body.
const (
	// BufferChunk holds the chunk, and Envoy responds with 413 when the buffer is full.
	BufferChunk Action = 1
	// HoldChunk holds the chunk, and slows the client when the buffer is full.
	HoldChunk Action = 2
	// DropChunk discards the chunk.
	DropChunk Action = 3
)

// StopTrailers holds the trailers.
const StopTrailers Action = 1

// ChunkSize is the maximum number of body bytes that the filter reads at once, since a VM's memory never shrinks.
const ChunkSize = 64 << 10
