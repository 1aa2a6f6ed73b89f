package envoy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// bufferMatcher selects the requests that Envoy's buffer filter holds: those that match every condition in Required
// and none in Excluded.
//
// A buffered request is forwarded unchanged once its body has arrived. A call that the limiter assumes to be
// buffered must be buffered for every variant of its path, so the conditions prefer false positives.
type bufferMatcher struct{ Required, Excluded []headerCondition }

// headerCondition matches when Header is present and the RE2 expression Regex matches its whole value.
type headerCondition struct{ Header, Regex string }

// anyBytes differs from ".*" in that it also matches invalid UTF-8.
const anyBytes = `\C*`

// newBufferMatcher matches the small requests to p's MCP endpoints. It returns nil if p has no MCP route.
func newBufferMatcher(p *policy.Policy) *bufferMatcher {
	var paths, hosts []string
	for _, route := range p.Routes {
		if route.Endpoint.SpeaksMCP {
			paths = append(paths, pathRegex(route.Path))
			hosts = append(hosts, hostRegex(route.Host))
		}
	}
	if len(paths) == 0 {
		return nil
	}
	matcher := &bufferMatcher{
		Required: []headerCondition{{"content-length", "[0-9]{1,5}"}},
		Excluded: []headerCondition{
			{"content-length", "0+"}, // A WebSocket handshake may send 0, and its body never ends.
			{"expect", anyBytes},     // The client sends no body until the server has seen the headers.
		},
	}
	matcher.requireOneOf(":path", paths)
	matcher.requireOneOf(":authority", hosts)
	return matcher
}

func (h *bufferMatcher) requireOneOf(header string, regexes []string) {
	if slices.Contains(regexes, anyBytes) {
		return
	}
	slices.Sort(regexes)
	h.Required = append(h.Required, headerCondition{header, "(?i)" + strings.Join(slices.Compact(regexes), "|")})
}

// pathRegex matches a path that contains the literal segments of pattern, in order, with a boundary at each end.
func pathRegex(pattern policy.Segments) string {
	const boundary = `([^\w.-]|%..)`
	var segmentRegexes []string
	for _, literal := range filterLiterals(pattern) {
		segmentRegexes = append(segmentRegexes, percentEncodingRegex(literal))
	}
	if len(segmentRegexes) == 0 {
		return anyBytes
	}
	return anyBytes + boundary + strings.Join(segmentRegexes, anyBytes) + "(" + boundary + anyBytes + ")?"
}

// percentEncodingRegex matches text with any of its characters percent-encoded.
func percentEncodingRegex(text string) string {
	var regex strings.Builder
	for character := range strings.SplitSeq(text, "") {
		regex.WriteString("(" + regexp.QuoteMeta(character) + "|" + strings.Repeat("%..", len(character)) + ")")
	}
	return regex.String()
}

// hostRegex matches a host that contains the literal labels of pattern, in order.
func hostRegex(pattern policy.Segments) string {
	regex := anyBytes
	for _, literal := range filterLiterals(pattern) {
		regex += regexp.QuoteMeta(literal) + anyBytes
	}
	return regex
}

func filterLiterals(pattern policy.Segments) []string {
	wildcards := []string{policy.AnySegment, policy.AnySegments, policy.SiteSegment, policy.KeySegment}
	return slices.DeleteFunc(slices.Clone(pattern), func(segment string) bool {
		return slices.Contains(wildcards, segment)
	})
}
