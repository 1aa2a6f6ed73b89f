package classify

import (
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// addMethodOverrides adds the verbs in the request's method override headers and _method parameter. REST clients
// use those legitimately, so such a verb is charged as well, and the request is not rejected.
func (c *Call) addMethodOverrides(h *RequestHeaders) {
	for _, header := range h.All {
		if h.hasMethodOverride && isMethodOverride(header[0]) {
			for verb := range strings.SplitSeq(header[1], ",") {
				c.AddVerb(verb)
			}
		}
	}
	for verb := range h.queryValues("_method") {
		c.AddVerb(verb)
	}
}

// canonicalVerb returns one of policy.Verbs, or "OTHER".
func canonicalVerb(verb string) string {
	i := slices.Index(policy.Verbs, strings.ToUpper(strings.TrimSpace(verb)))
	if i < 0 {
		return "OTHER"
	}
	return policy.Verbs[i]
}

func isMethodOverride(name string) bool {
	return isSameHeader(name, "x-http-method-override") ||
		isSameHeader(name, "x-http-method") ||
		isSameHeader(name, "x-method-override")
}
