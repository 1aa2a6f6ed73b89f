package policy_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/policy"
)

func generateStrings(alphabet string, maxLength int) []string {
	words := []string{""}
	for i := 0; len(words[i]) < maxLength; i++ {
		for _, letter := range alphabet {
			words = append(words, words[i]+string(letter))
		}
	}
	return words
}

func TestPattern_AgreesWithRegexp(t *testing.T) {
	texts := generateStrings("ab", 5)
	for _, text := range generateStrings("ab*", 5) {
		pattern, reference := policy.NewPattern(text), regexp.MustCompile("^"+strings.ReplaceAll(text, "*", ".*")+"$")
		for _, text := range texts {
			if got := pattern.Match(text); got != reference.MatchString(text) {
				t.Fatalf("%q on %q: got %v", pattern.Text, text, got)
			}
		}
	}
}

func TestCanonicalURI_EquivalentURIs(t *testing.T) {
	for expected, uris := range map[string][]string{
		"file:///a/b":           {"file:///a/b", "FILE://LocalHost/a/./c/../b/", "file:/a//%62#c", `file:\a\b`, "file:a/b"},
		"https://a.example/B?c": {"https://A.example:443/B?c", "https:a.example/B?%63"},
		"db://users":            {"DB://Users/", "db://users/a/.."},
		"urn:A:../b":            {"URN:%41:../b"},
		"100%/%zz%4":            {"100%25/%zz%4"},
	} {
		for _, uri := range uris {
			if got := policy.CanonicalURI(uri); got != expected {
				t.Errorf("%s: got %s, expected %s", uri, got, expected)
			}
		}
	}
}

func TestClassOf_MethodsAndStatusTools(t *testing.T) {
	p := mustLoad(t, `{"status_tools": "get_*"}`)
	for expected, calls := range map[policy.Class][]string{
		policy.Submission: {"tools/call", "tools/call run", "resources/read get_a", "prompts/get"},
		policy.Status:     {"tools/call get_a", "tasks/list", "completion/complete", "events/poll"},
		policy.Session:    {"", "ping", "notifications/initialized", "subscriptions/listen"},
		policy.Catalog:    {"initialize", "server/discover", "tools/list", "Tools/Call", "acme/run"},
	} {
		for _, call := range calls {
			if method, tool, _ := strings.Cut(call, " "); p.ClassOf(method, tool) != expected {
				t.Errorf("%s: got %s, expected %s", call, p.ClassOf(method, tool), expected)
			}
		}
	}
}
