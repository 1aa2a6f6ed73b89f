package reply

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// The headers that tell a client of its budget.
const (
	limitHeader      = "x-ratelimit-limit"
	remainingHeader  = "x-ratelimit-remaining"
	resetHeader      = "x-ratelimit-reset"
	RetryAfterHeader = "retry-after"
)

// addHeaders sets the standard headers, the budget headers and then the template's. Each replaces an earlier one of
// the same name. It omits a header of the template if one of its variables has no value.
func (r *Response) addHeaders(p *policy.Policy, template *policy.Reply, v *Values, client *Client) {
	r.Headers = make(Headers, 0, 8)
	if template.Body != nil {
		r.setHeader("content-type", "application/json")
	}
	if v.Status == httpstatus.Unauthorized {
		r.setHeader(ChallengeHeader, cmp.Or(client.Challenge, defaultChallenge))
	}
	if v.RetryAfter > 0 {
		r.setHeader(RetryAfterHeader, strconv.FormatInt(ceilSeconds(v.RetryAfter), 10))
	}
	if limit := v.Limit; limit != nil {
		r.setHeader(limitHeader, strconv.Itoa(int(limit.Quota.Limit)))
		r.setHeader(remainingHeader, strconv.Itoa(int(limit.Remaining)))
		if limit.Reset > 0 {
			seconds := strconv.FormatInt(ceilSeconds(limit.Reset), 10)
			r.setHeader(resetHeader, seconds)
			r.setHeader(RetryAfterHeader, seconds)
		}
	}
	for _, header := range v.BudgetHeaders {
		if header[0] != RetryAfterHeader {
			r.setHeader(header[0], header[1])
		}
	}
	for _, header := range RenderCORS(p, client.Origin, template) {
		r.setHeader(header[0], header[1])
	}
	for _, header := range template.Headers {
		if text, complete := v.AppendText(nil, header.Value); complete {
			r.setHeader(header.Name, escapeHeaderValue(string(text)))
		}
	}
}

func (r *Response) setHeader(name, value string) { r.Headers.set(name, value) }

// Headers are response headers, with their names in lower case.
type Headers [][2]string

// GetResponseHeader returns the first value of the named header, or "".
func (h *Headers) GetResponseHeader(name string) string {
	if i := h.findIndex(name); i >= 0 {
		return (*h)[i][1]
	}
	return ""
}

// SetResponseHeader adds or replaces the named header. It copies value.
func (h *Headers) SetResponseHeader(name string, value []byte) { h.set(name, string(value)) }

func (h *Headers) set(name, value string) {
	if i := h.findIndex(name); i >= 0 {
		(*h)[i][1] = value
	} else {
		*h = append(*h, [2]string{name, value})
	}
}

func (h *Headers) findIndex(name string) int {
	return slices.IndexFunc(*h, func(header [2]string) bool { return header[0] == name })
}

// escapeHeaderValue escapes whatever a header's value cannot safely hold.
func escapeHeaderValue(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	quoted := strconv.QuoteToASCII(text)
	return quoted[1 : len(quoted)-1]
}
