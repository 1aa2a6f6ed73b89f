package policy

import (
	"slices"

	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// Reply is a template for a local reply.
type Reply struct {
	Name    string
	Status  int // 0: the one that fits the cause
	Headers []HeaderTemplate
	Body    *Template // nil: no body
	// UsesID says that the body repeats the request's id, so that a batch needs one body per request.
	UsesID bool
	// Methods, if any, are the only ones that the reply fits.
	Methods Patterns
	// Otherwise is the reply to use when this one does not fit a request. It is nil if this one fits all.
	Otherwise *Reply
}

// IsInBand reports whether the reply has a 2xx status, and rejects only in its JSON-RPC body. A client notices such a
// rejection only if it is waiting for the response to a request.
func (r *Reply) IsInBand() bool { return httpstatus.IsSuccess(r.Status) }

// HasResult reports whether the reply rejects with a JSON-RPC result, and not with an error.
func (r *Reply) HasResult() bool {
	isResult := func(item *Template) bool { return item.Key == `"result":` }
	return r.Body != nil && slices.ContainsFunc(r.Body.Items, isResult)
}

// HeaderTemplate is a header of a local reply, or a budget header.
type HeaderTemplate struct {
	Name  string
	Value Text
}

// Template is a JSON value that may hold variables. Exactly one of Literal, Text and Brackets is set.
type Template struct {
	Key      string // as JSON and with its colon, for a member of an object
	Literal  string // JSON with no variables
	Text     Text   // a string with variables
	Brackets string // "{}" or "[]", around Items
	Items    []*Template
}

// Text is a string with variables.
type Text []TextSegment

// TextSegment is literal text or a variable.
type TextSegment struct {
	Literal  string
	Variable Variable
}

// Variable is a ${name} in a template.
type Variable uint8

// The variables.
const (
	NoVariable Variable = iota
	VarID
	VarCode
	VarErrorCode
	VarStatus
	VarMessage
	VarAdvice
	VarBucket
	VarLimit
	VarWindow
	VarRetryAfter
	VarRetryAfterMs
	VarCaller
	VarRemaining
	VarTier
	VarTool
	VarUsed
	VarReset
	VarResetAt
)

var variableNames = [...]string{
	VarID: "id", VarCode: "code", VarErrorCode: "error_code", VarStatus: "status", VarMessage: "message",
	VarAdvice: "advice", VarBucket: "bucket", VarLimit: "limit", VarWindow: "window", VarRetryAfter: "retry_after",
	VarRetryAfterMs: "retry_after_ms", VarCaller: "caller", VarRemaining: "remaining", VarTier: "tier",
	VarTool: "tool", VarUsed: "used", VarReset: "reset", VarResetAt: "reset_at",
}

// The variables that each kind of template may use.
var (
	replyVariables = []Variable{
		VarID, VarCode, VarErrorCode, VarStatus, VarMessage, VarAdvice, VarBucket, VarLimit, VarWindow,
		VarRetryAfter, VarRetryAfterMs, VarCaller, VarRemaining, VarTier, VarTool,
	}
	budgetVariables = []Variable{VarLimit, VarRemaining, VarUsed, VarReset, VarResetAt, VarBucket, VarWindow, VarTier}
)

// VariableSet is a set of variables.
type VariableSet uint32

// Has reports whether the set contains variable.
func (s VariableSet) Has(variable Variable) bool { return s&(1<<variable) != 0 }
