package reply

import (
	"strconv"
	"time"

	"github.com/mcplimit/mcplimit/policy"
)

// Values are what a template's variables stand for. An empty string has no value.
type Values struct {
	// Status is the HTTP status that fits the cause. A template may set another.
	Status int
	// Code names the cause in a word, and Message in a sentence.
	Code, Message string
	// ErrorCode is the JSON-RPC error code.
	ErrorCode int
	// Caller is the caller's label.
	Caller, Tier, Tool string
	// RetryAfter is the wait for a temporary cause other than a limit, or 0.
	RetryAfter time.Duration
	// Limit is nil unless the template is about a bucket.
	Limit *Limit
	// BudgetHeaders are the rendered budget_headers of a call that exceeds Limit.
	BudgetHeaders Headers

	id string // as JSON
}

// Limit is a caller's counter in one bucket.
type Limit struct {
	Bucket *policy.Bucket
	Quota  policy.Quota
	// Window is the length of the current window, which varies for calendar months. 0 has no value.
	Window time.Duration
	// Cost is what a rejected call asked for.
	Cost      uint32
	Remaining uint32
	// Reset is the time until budget returns. For a rejected call it is the wait, or 0 if the call would never fit.
	Reset time.Duration
	// AwaitsEstimates reports that Reset is short only because running calls may cost less than they have reserved.
	AwaitsEstimates bool
	// ResetAt is when budget returns, in Unix seconds.
	ResetAt int64
	// NeverFits reports that the call costs more than the burst, so that ${reset} and ${reset_at} have no value.
	NeverFits bool
}

// valueKind says how a variable's text goes into JSON.
type valueKind uint8

const (
	absentValue valueKind = iota
	stringValue           // must be quoted
	jsonValue             // is JSON already
)

// appendVariable appends a variable's value, unescaped.
func (v *Values) appendVariable(dst []byte, variable policy.Variable) ([]byte, valueKind) {
	switch variable {
	case policy.VarID:
		if v.id == "" {
			return dst, absentValue
		}
		return append(dst, v.id...), jsonValue
	case policy.VarCode:
		return appendString(dst, v.Code)
	case policy.VarErrorCode:
		return strconv.AppendInt(dst, int64(v.ErrorCode), 10), jsonValue
	case policy.VarStatus:
		return strconv.AppendInt(dst, int64(v.Status), 10), jsonValue
	case policy.VarMessage:
		return appendString(dst, v.Message)
	case policy.VarCaller:
		return appendString(dst, v.Caller)
	case policy.VarTier:
		return appendString(dst, v.Tier)
	case policy.VarTool:
		return appendString(dst, v.Tool)
	}
	if v.Limit == nil {
		return dst, absentValue
	}
	return v.Limit.appendVariable(dst, variable)
}

func (l *Limit) appendVariable(dst []byte, variable policy.Variable) ([]byte, valueKind) {
	var number int64
	switch {
	case variable == policy.VarLimit:
		number = int64(l.Quota.Limit)
	case variable == policy.VarRemaining:
		number = int64(l.Remaining)
	case variable == policy.VarReset && !l.NeverFits:
		number = ceilSeconds(l.Reset)
	case variable == policy.VarResetAt && !l.NeverFits:
		number = l.ResetAt
	case variable == policy.VarUsed:
		number = int64(l.Quota.Burst - l.Remaining)
	case variable == policy.VarWindow && l.Window > 0:
		number = ceilSeconds(l.Window)
	case variable == policy.VarRetryAfter && l.Reset > 0:
		number = ceilSeconds(l.Reset)
	case variable == policy.VarRetryAfterMs && l.Reset > 0:
		number = int64((l.Reset + time.Millisecond - 1) / time.Millisecond)
	case variable == policy.VarBucket:
		return appendString(dst, l.Bucket.Name)
	case variable == policy.VarAdvice:
		return appendString(dst, l.formatShortAdvice())
	default:
		return dst, absentValue
	}
	return strconv.AppendUint(dst, uint64(number), 10), jsonValue
}

func appendString(dst []byte, text string) ([]byte, valueKind) {
	if text == "" {
		return dst, absentValue
	}
	return append(dst, text...), stringValue
}
