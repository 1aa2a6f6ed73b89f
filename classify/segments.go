package classify

import (
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// segments is a path or a host, split in one of the ways that servers split them.
type segments struct {
	// Patterns match lower. A key is case-sensitive, so it is taken from original.
	lower, original []string
}

func (s *segments) truncate(length int) {
	s.lower = s.lower[:length]
	s.original = s.original[:length]
}

func (s *segments) add(segment string) {
	s.lower = append(s.lower, strings.ToLower(segment))
	s.original = append(s.original, segment)
}

// splitPlain is splitNormal for a path that needs no normalisation, except that it does not fold case.
func (s *segments) splitPlain(path string) {
	s.truncate(0)
	for path != "" {
		var segment string
		segment, path = cut(path, '/')
		if segment != "" {
			s.lower = append(s.lower, segment)
			s.original = append(s.original, segment)
		}
	}
}

func (s *segments) foldCase() {
	for i, segment := range s.original {
		s.lower[i] = strings.ToLower(segment)
	}
}

// splitNormal gives a path's normal form: decoded, without parameters and padding, and with empty and dot
// segments resolved.
func (s *segments) splitNormal(path string) {
	s.truncate(0)
	for segment := range strings.SplitSeq(strings.ReplaceAll(policy.PercentDecode(path), `\`, "/"), "/") {
		segment, _ = cut(segment, ';')
		// The $ of Python's and PHP's route patterns matches before a final newline.
		segment = strings.TrimFunc(segment, func(r rune) bool { return r <= ' ' })
		switch segment {
		case "", ".":
		case "..":
			s.truncate(max(len(s.lower)-1, 0))
		default:
			s.add(segment)
		}
	}
}

// splitRaw splits a path as a router such as Express's does: first split, then decoded.
func (s *segments) splitRaw(path string) {
	s.truncate(0)
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		s.add(policy.PercentDecode(segment))
	}
}

func (s *segments) splitHost(host string) {
	s.truncate(0)
	for label := range strings.SplitSeq(policy.CanonicalHost(host), ".") {
		s.add(label)
	}
}

// match reports whether pattern matches all the segments. If so, it sets the site and the key of target from the
// pattern's captures. On a mismatch it backtracks only to the last **, which is sufficient and keeps the cost linear in
// the path.
func (s *segments) match(pattern policy.Segments, target *Target) bool {
	var p, i int // the next indexes in pattern and in the segments
	var site, key string
	retryPattern := -1
	retrySegment := 0
	for p < len(pattern) || i < len(s.lower) {
		switch {
		case p < len(pattern) && pattern[p] == policy.AnySegments:
			p++
			retryPattern = p
			retrySegment = i
		case p < len(pattern) && i < len(s.lower) && (pattern[p] == s.lower[i] || policy.IsWildcard(pattern[p])):
			switch pattern[p] {
			case policy.SiteSegment:
				site = s.lower[i]
			case policy.KeySegment:
				key = s.original[i]
			}
			p++
			i++
		case retryPattern >= 0 && retrySegment < len(s.lower):
			retrySegment++
			p = retryPattern
			i = retrySegment
		default:
			return false
		}
	}
	target.setCaptures(site, key)
	return true
}

// setCaptures sets the site and the key, each only if it is not empty.
func (t *Target) setCaptures(site, key string) {
	if site != "" {
		t.Site = strings.Clone(site)
	}
	if key != "" {
		t.key = key
	}
}

type parsedURL struct{ host, path string }

// listURLVariants returns the request's URL, and what URL parsers normalise it to before a router sees it.
func listURLVariants(h *RequestHeaders) []parsedURL {
	slashed := strings.ReplaceAll(h.Path, `\`, "/")
	urls := []parsedURL{{h.Host, h.Path}, {h.Host, resolveDots(slashed)}}
	// Parsed as a reference, //anything/mcp is /mcp on another host.
	if strings.HasPrefix(slashed, "//") {
		host, rest := cut(strings.TrimLeft(slashed, "/"), '/')
		resolved := resolveDots(rest)
		urls = append(urls, parsedURL{h.Host, rest}, parsedURL{h.Host, resolved}, parsedURL{host, resolved})
	}
	return slices.Compact(urls)
}

// resolveDots follows the WHATWG URL parser, which Node uses. It resolves dot segments, %2e forms
// too, before anything is decoded or merged, so that .. removes an empty segment or all of a%2fb.
func resolveDots(path string) string {
	var resolved []string
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		switch policy.PercentDecode(segment) {
		case ".":
		case "..":
			resolved = resolved[:max(len(resolved)-1, 0)]
		default:
			resolved = append(resolved, segment)
		}
	}
	return "/" + strings.Join(resolved, "/")
}
