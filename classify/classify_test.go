package classify_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/policy"
)

func mustLoadPolicy(t testing.TB, document string) *policy.Policy {
	t.Helper()
	p, err := policy.Load([]byte(document))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// request maps header names to values, in which a newline separates repeated headers. A key with a leading @ is the
// last element of a property path instead, with a newline between the elements of a list.
type request map[string]string

func (r request) AppendProperty(texts []string, property policy.Property) ([]string, bool) {
	if value, found := r["@"+property[len(property)-1]]; found {
		return append(texts, slices.Sorted(strings.SplitSeq(value, "\n"))...), true
	}
	return texts, true
}

func (request) LacksMetadata() bool { return false }

func (r request) parseHeaders() *classify.RequestHeaders {
	headers := []classify.Header{{":method", "POST"}, {":path", "/mcp"}}
	for name, values := range r {
		for value := range strings.SplitSeq(values, "\n") {
			headers = append(headers, classify.Header{name, value})
		}
	}
	var h classify.RequestHeaders
	h.Read(headers)
	return &h
}

// worker reuses one Call, to expose any state that leaks from one request to the next.
type worker struct {
	*policy.Policy
	classifier *classify.Classifier
	call       classify.Call
}

func newWorker(t testing.TB, document string) *worker {
	w := &worker{Policy: mustLoadPolicy(t, document)}
	w.classifier = classify.New(w.Policy)
	w.classifier.SetKeys([2]uint64{1, 2}, w.Secret.Value)
	return w
}

func (w *worker) beginCall(r request) (*classify.Call, *badrequest.Error) {
	h := r.parseHeaders()
	target := w.classifier.Route(h)
	return &w.call, w.call.Begin(w.classifier, &target, h, r)
}

// matchingBuckets returns the names of the buckets that match in any candidate.
func (w *worker) matchingBuckets(r request, m jsonrpc.Message) string {
	call, _ := w.beginCall(r)
	var names []string
	for i := range call.CandidateCount() {
		call.SelectCandidate(i)
		call.SelectMessage(&m)
		for _, bucket := range call.AppendCallBuckets(call.AppendAttemptBuckets(nil)) {
			names = append(names, bucket.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestMatch_Conditions(t *testing.T) {
	type m = jsonrpc.Message
	for _, c := range []struct {
		match    string
		r        request
		m        m
		expected bool
	}{
		{`{"tool": "*"}`, nil, m{Method: "tools/call", Name: "a"}, true},
		{`{"tool": "*"}`, nil, m{Method: "prompts/get", Name: "a"}, false},
		{`{"prompt": "a", "class": "submission"}`, nil, m{Method: "prompts/get", Name: "a"}, true},
		{`{"resource": "file:///a/*"}`, nil, m{Method: "resources/read", Name: "FILE://localhost/b/../%61/c"}, true},
		{`{"message": "response", "class": "session"}`, nil, m{Kind: policy.Response}, true},
		{`{"class": "session"}`, request{":method": "GET"}, m{}, true},
		{`{"class": "session"}`, request{":path": "/api"}, m{}, false},
		{`{"verb": "POST"}`, request{":method": "PUT"}, m{}, true},
		{`{"verb": "POST"}`, request{":method": "get"}, m{}, true},
		{`{"verb": "POST"}`, request{":method": "PUT", ":path": "/api"}, m{}, false},
		{`{"verb": "DELETE"}`, request{"x_http_method_override": "put, delete", ":path": "/api"}, m{}, true},
		{`{"verb": "DELETE"}`, request{":path": "/api?_method=Delete"}, m{}, true},
		{`{"verb": "POST"}`, request{":path": "/api?_method=GET"}, m{}, true},
		{`{"ip": "10.0.0.0/8"}`, request{"@address": "[::ffff:10.1.2.3]:4"}, m{}, true},
		{`{"ip": "::ffff:10.0.0.0/104"}`, request{"@address": "10.1.2.3:4"}, m{}, true},
		{`{"ip": "fe80::/10"}`, request{"@address": "[fe80::1%eth0]:4"}, m{}, true},
		{`{"ip": ["0.0.0.0/0", "::/0"]}`, request{"@address": "/run/envoy.sock"}, m{}, false},
		{`{"has": "groups"}`, request{"@groups": "a"}, m{}, true},
		{`{"has": "groups"}`, nil, m{}, false},
		{`{"groups": "adm*"}`, request{"@groups": "users\nadmins"}, m{}, true},
		{`{"caller": "ann"}`, request{"@sub": "ann", "@iss": "i"}, m{}, true},
		{`{"caller": "i"}`, request{"@sub": "ann", "@iss": "i"}, m{}, false},
		{`{"caller": ["ann", "*"]}`, request{"x-api-key": "ann"}, m{}, false},
		{`{"caller": "key-0123456789abcdef"}`, request{"@sub": "key-0123456789abcdef"}, m{}, false},
	} {
		w := newWorker(t, `{"preset": "none", "identities": {"groups": {"claims": "groups"}},
			"endpoints": {"mcp": {"paths": "/mcp"}, "api": {"paths": "/api", "protocol": "http"}},
			"buckets": {"b": {"limit": 1, "match": `+c.match+`}}}`)
		if got := w.matchingBuckets(c.r, c.m) != ""; got != c.expected {
			t.Errorf("%s on %v and %+v: got %v", c.match, c.r, c.m, got)
		}
	}
}

func TestStage_SelectsBuckets(t *testing.T) {
	for stage, expected := range map[string]string{"all": "attempts catalog", "before_auth": "attempts", "after_auth": "catalog"} {
		if got := newWorker(t, `{"stage": "`+stage+`"}`).matchingBuckets(nil, jsonrpc.Message{Method: "tools/list"}); got != expected {
			t.Errorf("%s: got %q, expected %q", stage, got, expected)
		}
	}
}

// rules is a match as it is written, over few enough letters that patterns overlap.
type rules []map[string][]string

func randomWord(random *rand.Rand, letters string) string {
	word := make([]byte, 1+random.IntN(3))
	for i := range word {
		word[i] = letters[random.IntN(len(letters))]
	}
	return string(word)
}

func randomRules(random *rand.Rand, fields ...string) rules {
	match := make(rules, 1+random.IntN(2))
	for i := range match {
		match[i] = map[string][]string{}
		for range 1 + random.IntN(3) {
			field := fields[random.IntN(len(fields))]
			match[i][field] = append(match[i][field], randomWord(random, "aabbcc*"))
		}
	}
	return match
}

func (match rules) matches(values map[string][]string) bool {
	return slices.ContainsFunc(match, func(rule map[string][]string) bool {
		for field, patterns := range rule {
			if !slices.ContainsFunc(patterns, func(text string) bool {
				pattern := policy.NewPattern(text)
				return slices.ContainsFunc(values[field], pattern.Match)
			}) {
				return false
			}
		}
		return true
	})
}

func TestIndex_MatchesLinearScan(t *testing.T) {
	type entry = map[string]any
	for seed, size := range []int{4, 15, 30, 80} {
		random := rand.New(rand.NewPCG(uint64(seed), 5))
		buckets, tiers := map[string]entry{}, make([]entry, size)
		for i := range size {
			buckets[fmt.Sprintf("b%02d", i)] = entry{"limit": 1, "match": randomRules(random, "tool", "site", "groups")}
			tiers[i] = entry{"match": randomRules(random, "site", "groups")}
		}
		document, _ := json.Marshal(entry{
			"preset": "none", "endpoints": entry{"mcp": entry{"paths": "/{site}"}}, "identities": entry{"groups": entry{"claims": "groups"}},
			"buckets": buckets, "tiers": tiers,
		})
		w := newWorker(t, string(document))
		for range 150 {
			values := map[string][]string{"tool": {randomWord(random, "abc")}, "site": {randomWord(random, "abc")}}
			r := request{":path": "/" + values["site"][0]}
			for range random.IntN(3) {
				values["groups"] = append(values["groups"], randomWord(random, "abc"))
				r["@groups"] = strings.Join(values["groups"], "\n")
			}
			var expected []string
			for _, bucket := range w.Buckets {
				if buckets[bucket.Name]["match"].(rules).matches(values) {
					expected = append(expected, bucket.Name)
				}
			}
			expectedTier := slices.IndexFunc(tiers, func(tier entry) bool { return tier["match"].(rules).matches(values) })
			got := w.matchingBuckets(r, jsonrpc.Message{Method: "tools/call", Name: values["tool"][0]})
			if tier := slices.Index(w.Tiers, w.call.Tier); got != strings.Join(expected, " ") || tier != expectedTier {
				t.Fatalf("%d rules, %v: got %s and tier %d, expected %v and %d", size, values, got, tier, expected, expectedTier)
			}
		}
	}
}

func TestCheckMCP_Causes(t *testing.T) {
	for expected, requests := range map[badrequest.Cause][]request{
		"": {
			{"content-length": "100"}, {"content-encoding": "Identity"}, {"upgrade": "h2c"}, {"content-type": "text/plain"},
			{"content-type": `application/json; Charset="UTF-8"`}, {":method": "GET", "content-length": "0", "content-encoding": "gzip"},
		},
		badrequest.UnexpectedBody: {{":method": "DELETE", "content-length": "1"}, {":method": "GET", "content-length": "99999999999999999999"}},
		badrequest.Encoding:       {{"content-encoding": "br"}, {"content-encoding": "gzip\nidentity"}},
		badrequest.Charset:        {{"content-type": "a/b;charset=utf-7"}, {"content-type": "a/b; charset=utf-8; CHARSET = utf-16"}, {"content-type": "a/b;charset=utf-7\na/b"}},
		badrequest.WebSocket:      {{":method": "GET", "upgrade": "WebSocket"}, {":protocol": "websocket"}},
		badrequest.MethodOverride: {{"x-http-method-override": "POST"}, {"x_method_override": ""}, {"x-http-method": "GET"}},
	} {
		for _, r := range requests {
			if err := r.parseHeaders().CheckMCP(); err == nil && expected != "" || err != nil && err.Cause != expected {
				t.Errorf("%v: got %v, expected %q", r, err, expected)
			}
		}
	}
}
