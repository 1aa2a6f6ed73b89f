// Package badrequest defines request errors: the reasons other than a rate limit for which a request is rejected.
package badrequest

import (
	"time"

	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// Cause is a kind of request error. It appears in local replies, metrics and logs.
type Cause string

// The causes.
const (
	Malformed          Cause = "malformed"
	Invalid            Cause = "invalid"
	Ambiguous          Cause = "ambiguous"
	BatchRejected      Cause = "batch_refused"
	UnexpectedBody     Cause = "unexpected_body"
	MethodOverride     Cause = "method_override"
	WebSocket          Cause = "websocket"
	TooManyCredentials Cause = "too_many_credentials"
	InexactIdentity    Cause = "inexact_identity"
	Unauthorized       Cause = "unauthorized"
	BodyTooLarge       Cause = "body_too_large"
	BatchTooLarge      Cause = "batch_too_large"
	PrunedJSONTooLarge Cause = "outline_too_large"
	TooDeep            Cause = "too_deep"
	Encoding           Cause = "encoding"
	Charset            Cause = "charset"
	BodyTimeout        Cause = "body_timeout"
	TooManyResets      Cause = "too_many_resets"
)

// Causes lists every cause.
var Causes = []Cause{
	Malformed, Invalid, Ambiguous, BatchRejected, UnexpectedBody, MethodOverride, WebSocket, TooManyCredentials,
	Unauthorized, BodyTooLarge, BatchTooLarge, PrunedJSONTooLarge, TooDeep, Encoding, Charset, BodyTimeout,
	TooManyResets, InexactIdentity,
}

// Status returns the HTTP status of the local reply for the cause.
func (c Cause) Status() int {
	switch c {
	case Unauthorized:
		return httpstatus.Unauthorized
	case BodyTooLarge, BatchTooLarge, PrunedJSONTooLarge, TooDeep:
		return httpstatus.RequestEntityTooLarge
	case Encoding, Charset:
		return httpstatus.UnsupportedMediaType
	case BodyTimeout:
		return httpstatus.RequestTimeout
	case TooManyResets:
		return httpstatus.TooManyRequests
	default:
		return httpstatus.BadRequest
	}
}

// The error codes that JSON-RPC 2.0 defines for a request that cannot be read.
const (
	parseError     = -32700
	invalidRequest = -32600
)

// ErrorCode returns the JSON-RPC error code of the local reply for the cause.
func (c Cause) ErrorCode() int {
	if c == Malformed {
		return parseError
	}
	return invalidRequest
}

// Error is a request error.
type Error struct {
	Cause Cause
	// Message is a sentence for the client. It quotes nothing of the request that could be a secret.
	Message string
	// RetryAfter is the delay after which the same request may be accepted, or 0 if a retry cannot succeed.
	RetryAfter time.Duration
}

// New returns a request error with no RetryAfter.
func New(cause Cause, message string) *Error { return &Error{Cause: cause, Message: message} }
