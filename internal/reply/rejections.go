package reply

import (
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/policy"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

const permanentAdvice = "Waiting will not help."

// The JSON-RPC error codes of rejections.
const (
	rateLimited = -32029
	// rateLimitedUnreserved replaces rateLimited in the MCP revisions that reserve its range.
	rateLimitedUnreserved = httpstatus.TooManyRequests
	internalError         = -32603
)

// ErrorCodes says which JSON-RPC error codes a client's MCP revision lets a server use.
type ErrorCodes uint8

// The sets of error codes.
const (
	AnyCode ErrorCodes = iota
	// UnreservedCodes excludes -32029, which the revisions from 2026-07-28 on reserve.
	UnreservedCodes
)

// GetErrorCodes returns the error codes that an MCP revision allows.
func GetErrorCodes(revision string) ErrorCodes {
	if policy.IsStateless(revision) {
		return UnreservedCodes
	}
	return AnyCode
}

// NewOverLimitValues describes a call that exceeds limit. Its message gives the wait in words, since a model may be
// the one to read it.
func NewOverLimitValues(p *policy.Policy, limit *Limit, codes ErrorCodes) *Values {
	v := &Values{Status: httpstatus.TooManyRequests, Code: limit.Bucket.Code, ErrorCode: rateLimited, Limit: limit}
	if p.ErrorCode != nil {
		v.ErrorCode = int(*p.ErrorCode)
	} else if codes == UnreservedCodes {
		v.ErrorCode = rateLimitedUnreserved
	}
	if name := limit.Bucket.Name; limit.Quota.Burst == 0 {
		v.Message = "This request is blocked by the limit named " + name + ". " + permanentAdvice
	} else {
		v.Message = "Rate limit exceeded for " + name + ": " + limit.formatRate() + ". " + limit.formatAdvice()
	}
	return v
}

// formatRate returns the limit in words, such as "60 per minute".
func (l *Limit) formatRate() string {
	limit := strconv.Itoa(int(l.Quota.Limit))
	if l.Bucket.Algorithm == policy.InFlight {
		return limit + " at once"
	}
	if l.Bucket.Monthly {
		return limit + " per month"
	}
	return limit + " per " + strings.TrimPrefix(formatExactDuration(l.Bucket.Window), "1 ")
}

// formatAdvice tells the caller how long to wait, or why waiting does not help.
func (l *Limit) formatAdvice() string {
	cost := "This request costs " + strconv.Itoa(int(l.Cost))
	tryAgain := "Try again in " + formatWait(l.Reset) + "."
	switch {
	case l.Reset == 0:
		return cost + ", and at most " + strconv.Itoa(int(l.Quota.Burst)) + " is ever allowed. " + permanentAdvice
	case l.AwaitsEstimates:
		return "Running calls have reserved the rest of the budget, and may cost less. " + tryAgain
	case l.Remaining > 0:
		return cost + ", and only " + strconv.Itoa(int(l.Remaining)) + " is left. " + tryAgain
	default:
		return tryAgain
	}
}

// formatShortAdvice returns the value of ${advice}.
func (l *Limit) formatShortAdvice() string {
	if l.Reset == 0 {
		return permanentAdvice
	}
	return "Try again in " + strconv.FormatInt(ceilSeconds(l.Reset), 10) + "s."
}

// NewUnavailableValues describes a call that could not be counted.
func NewUnavailableValues() *Values {
	return &Values{
		Status:    httpstatus.ServiceUnavailable,
		Code:      "rate_limit_unavailable",
		ErrorCode: internalError,
		Message:   "Rate limiting is unavailable, so the request was not run. Try again shortly.",
	}
}

// NewBadRequestValues describes a request error.
func NewBadRequestValues(err *badrequest.Error) *Values {
	return &Values{
		Status:     err.Cause.Status(),
		Code:       string(err.Cause),
		ErrorCode:  err.Cause.ErrorCode(),
		Message:    err.Message,
		RetryAfter: err.RetryAfter,
	}
}
