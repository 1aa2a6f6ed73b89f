package classify

import (
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

// IsPreflight reports whether the request has the form of a CORS preflight. A browser sends one with no body, no
// Authorization header and nothing that would make a server treat it as another request.
func (h *RequestHeaders) IsPreflight() bool {
	return h.hasPreflightHeader && h.Verb == "OPTIONS" && h.Origin != "" && h.ContentLength <= 0 &&
		h.authorizationCount == 0 && !h.upgrade && !h.hasMethodOverride && !h.hasParameter("_method")
}

// HasOnlyAddress reports whether the call, which Begin has classified from target and h, has no identity but its
// address. It also looks for the credentials that this stage does not read, since an auth filter may check them.
func (c *Call) HasOnlyAddress(target *Target, h *RequestHeaders) bool {
	if target.key != "" || h.hasHeader("cookie") || h.hasHeader("x-api-key") {
		return false
	}
	for _, id := range c.Classifier.Policy.Identities {
		if c.HasIdentity(id) && c.Value(id).Source != policy.SourceIP {
			return false
		}
		for _, source := range id.Sources {
			if source.Kind == policy.SourceCredentials && slices.ContainsFunc(source.Names, h.hasHeader) ||
				source.Kind == policy.SourceQuery && h.hasParameter(source.Names[0]) {
				return false
			}
		}
	}
	return true
}

func (h *RequestHeaders) hasHeader(name string) bool {
	return slices.ContainsFunc(h.All, func(header Header) bool { return isSameHeader(header[0], name) })
}

func (h *RequestHeaders) hasParameter(name string) bool {
	for range h.queryValues(name) {
		return true
	}
	return false
}
