package reply

import (
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// The CORS headers that the filter reads from a response.
const (
	AllowOriginHeader   = "access-control-allow-origin"
	ExposeHeadersHeader = "access-control-expose-headers"
)

// standardExposedHeaders are the headers of any local reply that a page from another origin may read.
const standardExposedHeaders = "Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, " +
	"WWW-Authenticate"

// RenderCORS returns the CORS headers of a local reply. origin is set if the policy lets that page read the reply.
// The page may also read the budget headers, and those of template, which may be nil.
func RenderCORS(p *policy.Policy, origin string, template *policy.Reply) Headers {
	if p.CORS == nil {
		return nil
	}
	headers := Headers{{"vary", "Origin"}}
	if origin == "" {
		return headers
	}
	exposed := AppendHeaderNames(standardExposedHeaders, p.ListBudgetHeaderNames()...)
	if template != nil {
		for _, header := range template.Headers {
			exposed = AppendHeaderNames(exposed, header.Name)
		}
	}
	headers.set(AllowOriginHeader, escapeHeaderValue(origin))
	headers.set(ExposeHeadersHeader, exposed)
	if p.CORS.Credentials {
		headers.set("access-control-allow-credentials", "true")
	}
	return headers
}

// AppendHeaderNames adds to a comma-separated list of header names those that it lacks.
func AppendHeaderNames(list string, names ...string) string {
	for _, name := range names {
		isName := func(item string) bool { return strings.EqualFold(strings.TrimSpace(item), name) }
		if list == "" {
			list = name
		} else if !slices.ContainsFunc(strings.Split(list, ","), isName) {
			list += ", " + name
		}
	}
	return list
}

// RenderUsagePreflight builds the response to a CORS preflight for a usage endpoint. origin is set if the policy
// allows that page, and requestedHeaders is the preflight's Access-Control-Request-Headers.
func RenderUsagePreflight(p *policy.Policy, origin, requestedHeaders string) *Response {
	response := &Response{Status: httpstatus.NoContent, Headers: RenderCORS(p, origin, nil)}
	if origin == "" {
		return response
	}
	response.setHeader("access-control-allow-methods", "GET")
	if requestedHeaders != "" {
		response.setHeader("access-control-allow-headers", escapeHeaderValue(requestedHeaders))
	}
	response.setHeader("access-control-max-age", "600")
	return response
}
