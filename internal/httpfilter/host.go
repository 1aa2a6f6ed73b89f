package httpfilter

import (
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// Bytes and strings that a Host or a StreamHost returns are valid until the callback returns or a body is read,
// whichever comes first. Both copy what they are given.

// Host is the proxy, as all the streams of one worker see it.
type Host interface {
	counters.Store
	telemetry.Host

	// Monotonic reads a clock that never steps and that all workers share.
	Monotonic() time.Duration
	// SetTickPeriod sets how often Filter.OnTick is called.
	SetTickPeriod(time.Duration) error
	// EnableCallouts must be called once before RequestCallouts.
	EnableCallouts() error
	// RequestCallouts schedules a call of Filter.SendCallouts, outside any stream's callback.
	RequestCallouts()
}

// StreamHost is the proxy, as one Stream sees it. Apart from Resume, it may be used only during that
// stream's callbacks.
type StreamHost interface {
	classify.Properties

	// GetRequestHeaders and SetRequestHeader work only during OnRequestHeaders.
	GetRequestHeaders() []classify.Header
	SetRequestHeader(name, value string)
	// ReadRequestBody returns the current chunk from offset on, or a prefix of that. It is empty on an error.
	ReadRequestBody(offset int) []byte

	// The next three work only during OnResponseHeaders. If a header is repeated, GetResponseHeader returns its first
	// value, JoinResponseHeader returns all of them as a comma-separated list, and SetResponseHeader replaces all.
	GetResponseHeader(name string) string
	JoinResponseHeader(name string) string
	SetResponseHeader(name string, value []byte)
	// ReadResponseBody is ReadRequestBody for OnResponseBody.
	ReadResponseBody(offset int) []byte
	// IsUpstreamResponse reports whether the response comes from the upstream, and is not a local reply.
	IsUpstreamResponse() bool
	// IsUpstreamReset reports whether the upstream reset the stream.
	IsUpstreamReset() bool

	// GetFilterState and SetFilterState access a value that later filters and the access log can read.
	GetFilterState(name string) []byte
	SetFilterState(name string, value []byte)

	SendLocalReply(*reply.Response)
	// Resume enters the stream's context from a callback of the Filter, calls Stream.OnResume, and continues the
	// request if that returns Continue.
	Resume()
}

// Action is what the proxy must do with the headers, chunk or trailers of the current callback.
type Action uint8

// The actions.
const (
	// Continue forwards them, with everything that was held.
	Continue Action = iota
	// Hold keeps them until a later callback returns Continue.
	Hold
	// Pause keeps them until StreamHost.Resume. From OnResume, it leaves the stream as it is.
	Pause
	// Discard drops them.
	Discard
)
