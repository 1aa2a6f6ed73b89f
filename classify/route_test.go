package classify_test

import (
	"encoding/json"
	"math/rand/v2"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/policy"
)

const routes = `{"preset": "none", "endpoints": {
	"mcp":    {"paths": ["/mcp", "/?rest_route=/mcp", "/wp?rest_route=/{site}/mcp&v"]},
	"sites":  {"paths": ["/s/{site}/mcp"]},
	"api":    {"paths": ["/api/**"], "protocol": "http"},
	"one":    {"paths": ["/api/*"], "protocol": "http"},
	"scan":   {"paths": ["/api/scan", "/api/**/scan/**/now"], "protocol": "http"},
	"open":   {"paths": ["/h"]},
	"listed": {"paths": ["/h"], "hosts": ["A.example:443", "*.b.example", "[::1]"]},
	"hosted": {"paths": ["/h"], "hosts": ["{site}.example"]}
}}`

// describeRoute returns the endpoint's name and the site, or "!" if the request is ambiguous.
func describeRoute(c *classify.Classifier, host, target string) string {
	var h classify.RequestHeaders
	h.Read([]classify.Header{{":authority", host}, {":path", target}})
	found := c.Route(&h)
	if found.Endpoint == nil {
		return ""
	}
	if err := c.CheckRoute(&h, &found); err != nil && err.Cause == badrequest.Ambiguous {
		return "!"
	}
	return strings.TrimSpace(found.Endpoint.Name + " " + found.Site)
}

func TestRoute_Paths(t *testing.T) {
	c := classify.New(mustLoadPolicy(t, routes))
	for expected, targets := range map[string][]string{
		"mcp": {
			"/mcp", "mcp", "/MCP/", "///mcp//", "/./mcp/.", "/../mcp", "/%6d%43p", "/a%2f..%2fmcp", `/a\..\mcp`, "/mcp;a", "/a/..;/mcp", "/mcp%0a", "/mcp%20", "/mcp?a#b",
			"//host/mcp", `/\host/mcp`, "///host/a/../mcp", "//host/a%2fb/../mcp",
			"/a%2fb/../mcp", "/a%2Fb/%2E%2e/mcp", "/a%5cb/.%2e/mcp", "/mcp//..", `/mcp\\..`, "/mcp/;/..", "/mcp/%20/%2e/..", "/mcp/..%2f../..",
			"/?rest_route=/mcp", "/?x&rest.route=%2fMCP/", "/?+rest+route=/a/../mcp", "/?rest_route%00x=/mcp", "/?rest_route=/mcp&rest_route=/x",
		},
		"mcp b":     {"/wp?v&rest_route=/b/mcp", "/wp?rest_route=/a/mcp&v=2&rest_route=/b/mcp"},
		"sites a":   {"/s/a/mcp", "/S/%41;b/mcp", "/s/b/../a/mcp", "/s/b%2fc/../a/mcp"},
		"sites a/b": {"/s/a%2fb/mcp", "/x/../s/a%2fb/mcp"},
		"api":       {"/api", "/api/a/b", "/api/scan/a", "/api/a/scan/now/b", "/api/../../x"},
		"one":       {"/api/a", "/api/scanx", "/api/%", "/api/%zz"},
		"scan":      {"/api/scan", "/api/./scan;a", "/api/scan/now", "/api/a/scan/scan/now/now"},
		"":          {"", "*", "/", "/mcpx", "/mcp/a", "/a/mcp", "/%256dcp", "/mcp%3fa", "/mcp/..", "/s/mcp", "/?rest_route=/x", "/?x=/mcp", "/wp?rest_route=/b/mcp"},
		"!":         {"/api%2fa/../mcp", "//api/mcp", "/s/a/mcp//..//../x%2f..%2fb%2fmcp%2fy/.."},
	} {
		for _, target := range targets {
			if got := describeRoute(c, "h", target); got != expected {
				t.Errorf("%s: got %q, expected %q", target, got, expected)
			}
		}
	}
}

func TestRoute_Hosts(t *testing.T) {
	c := classify.New(mustLoadPolicy(t, routes))
	for expected, hosts := range map[string][]string{
		"listed a.example":   {"a.example", "A.Example.:8443", "a.example:", "user:pw@a.example", "[a.example]:80"},
		"listed *.b.example": {"x.b.example", "y.b.example"},
		"listed [::1]":       {"[::1]", "[::1]:80"},
		"hosted b":           {"b.example", "B.EXAMPLE.:1"},
		"open":               {"", "example", "x.y.b.example", "a.example.com", "a.example@other"},
	} {
		for _, host := range hosts {
			if got := describeRoute(c, host, "/h"); got != expected {
				t.Errorf("%s: got %q, expected %q", host, got, expected)
			}
		}
	}
}

func TestCheckRoute_RejectsAmbiguousHost(t *testing.T) {
	c := classify.New(mustLoadPolicy(t, routes))
	for _, target := range [][2]string{{"a%2eexample", "/h"}, {"a.exa\u00admple", "/h"}, {"other", "//a.example/h"}, {"other", "//%61.example/h"}} {
		h := &classify.RequestHeaders{Host: target[0], Path: target[1]}
		if found := c.Route(h); found.Endpoint == nil || c.CheckRoute(h, &found) == nil {
			t.Errorf("%q was not rejected", target)
		}
	}
}

// matchReference tries every assignment of segments to the pattern, the shortest ** first.
func matchReference(pattern, segments []string) (site string, ok bool) {
	if len(pattern) == 0 {
		return "", len(segments) == 0
	}
	for n := range len(segments) + 1 {
		if pattern[0] == "**" || n == 1 && slices.Contains([]string{"*", "{site}", segments[0]}, pattern[0]) {
			if site, ok = matchReference(pattern[1:], segments[n:]); ok && pattern[0] == "{site}" {
				return segments[0], true
			} else if ok {
				return site, true
			}
		}
	}
	return "", false
}

func splitPath(path string) []string {
	return strings.FieldsFunc(strings.ToLower(path), func(r rune) bool { return r == '/' })
}

var (
	escape     = regexp.MustCompile(`%[0-9a-fA-F]{2}`)
	ignored    = regexp.MustCompile(`[\x00- ]*(;[^/]*)?/[\x00- ]*`)
	dot        = regexp.MustCompile(`(?i)/(\.|%2e)/`)
	dots       = regexp.MustCompile(`(?i)(/[^/]*)??/(\.|%2e){2}/`)
	hostInPath = regexp.MustCompile(`^//+[^/]*`)
)

func percentDecode(text string) string {
	return escape.ReplaceAllStringFunc(text, func(e string) string { e, _ = url.PathUnescape(e); return e })
}

func normalForm(target string) []string {
	target = "/" + strings.ToLower(strings.ReplaceAll(percentDecode(target), `\`, "/")) + "/"
	return splitPath(path.Clean(ignored.ReplaceAllString(target, "/")))
}

// resolveWHATWG rewrites the first dot segment until there is none.
func resolveWHATWG(target string) string {
	for target = "/" + strings.TrimPrefix(target, "/") + "/"; ; {
		at := dot.FindStringIndex(target)
		if at == nil {
			at = dots.FindStringIndex(target)
		}
		if at == nil {
			return target
		}
		target = target[:at[0]] + target[at[1]-1:]
	}
}

// pathVariants returns the segment lists that servers may parse from target, the normal form first.
func pathVariants(target string) (all [][]string) {
	if end := strings.IndexAny(target, "?#"); end >= 0 {
		target = target[:end]
	}
	slashed := strings.ReplaceAll(target, `\`, "/")
	parsed := []string{target, resolveWHATWG(slashed)}
	if rest := hostInPath.ReplaceAllString(slashed, ""); rest != slashed {
		parsed = append(parsed, rest, resolveWHATWG(rest))
	}
	for _, p := range parsed {
		raw := strings.FieldsFunc(p, func(r rune) bool { return r == '/' })
		for i := range raw {
			raw[i] = strings.ToLower(percentDecode(raw[i]))
		}
		all = append(all, normalForm(p), raw)
	}
	return all
}

var patterns = []string{"/mcp", "/**/mcp", "/a/{site}/mcp", "/*/{site}/**", "/**/a/{site}/**/a/mcp", "/"}

// newRouteChecker returns a check of one pattern against the reference, or nil if the pattern is
// invalid, has a query, or would make the reference too slow.
func newRouteChecker(pattern string) func(t *testing.T, target string) {
	quoted, _ := json.Marshal(pattern)
	p, err := policy.Load([]byte(`{"preset": "none", "endpoints": {"e": {"paths": ` + string(quoted) + `}}}`))
	if err != nil || p.Routes[0].Query != nil || len(p.Routes[0].Path) > 8 {
		return nil
	}
	c := classify.New(p)
	return func(t *testing.T, target string) {
		var expectedSite string
		var expected bool
		for _, segments := range pathVariants(target) {
			if expectedSite, expected = matchReference(p.Routes[0].Path, segments); expected {
				break
			}
		}
		var h classify.RequestHeaders
		h.Read([]classify.Header{{":path", target}})
		if found := c.Route(&h); (found.Endpoint != nil) != expected || found.Site != expectedSite {
			t.Fatalf("%q on %q: got %v and site %q, expected %v and %q", pattern, target, found.Endpoint != nil, found.Site, expected, expectedSite)
		}
	}
}

func TestRoute_RandomPathsMatchReference(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	segments := []string{"a", "a", "A", "mcp", "mcp", "%6Dcp", "", "", ".", "..", "..", "%2E", "%2e.", "a%2fa", "..%2f", ";", "..;a", `a\`, "%20", "%"}
	for _, pattern := range patterns {
		check := newRouteChecker(pattern)
		for range 400 {
			var target string
			for range 1 + random.IntN(6) {
				target += "/" + segments[random.IntN(len(segments))]
			}
			check(t, target)
		}
	}
}

func FuzzRoute(f *testing.F) {
	checkers := map[string]func(*testing.T, string){} // loading a policy costs far more than a route
	for _, pattern := range patterns {
		checkers[pattern] = newRouteChecker(pattern)
		for _, target := range []string{
			"/mcp", "/a/a/b/a/a/MCP/", "/a%2fb/../mcp", "/mcp//..", "//a/b/%2e./mcp;x", `/a\b/.. /mcp%0a`, "/a/b%2Fc/..;/%", "/../../a/./mcp", "*",
			"#0", "/mcp?a=/..#b", "/MCP#?/a",
		} {
			f.Add(pattern, target)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, target string) {
		check := checkers[pattern]
		if check == nil {
			check = newRouteChecker(pattern)
		}
		if check == nil {
			check = checkers[patterns[len(pattern)%len(patterns)]]
		}
		check(t, target[:min(len(target), 40)])
	})
}
