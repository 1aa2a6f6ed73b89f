package classify_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
)

const allSourcesPolicy = `{"identities": {"caller": [
	{"claims": ["sub", "iss", "client_id", "azp"]}, {"metadata": {"filter": "f", "keys": "account"}}, {"header": "X-User"}, "peer",
	{"credentials": ["Authorization", "x-api-key"]}, {"query": "api_key", "endpoints": "mcp"}, "ip"
]}, "endpoints": {"other": {"paths": "/other"}}}`

// callerLabels returns the caller's label for each candidate of a request.
func (w *worker) callerLabels(r request) (labels []string) {
	call, _ := w.beginCall(r)
	for i := range call.CandidateCount() {
		call.SelectCandidate(i)
		labels = append(labels, call.CallerLabel(w.Bucket("catalog")).String())
	}
	return labels
}

func authorizationRequests(values ...string) (requests []request) {
	for _, value := range values {
		requests = append(requests, request{"authorization": value})
	}
	return requests
}

func TestIdentity_VariantsShareOneLabel(t *testing.T) {
	w, seen := newWorker(t, allSourcesPolicy), map[string]request{}
	for kind, groups := range map[string][][]request{
		"key": {
			append(authorizationRequests(
				"Bearer K3Y", "K3Y", "bEARER \t K3Y ", "Other K3Y", "Bearer K3Y==", `Bearer "K3Y"`, "Bearer K3Y junk", "Bearer K3Y, Token K3Y", "Bearer\nK3Y", "K3Y, nonce=1",
				"Bearer\u2003K3Y", "K3Y\u00a0", "\u3000Bearer\u0085K3Y\u2028junk", "Bearer\xa0K3Y\x85", "Bearer\x1fK3Y", "Bearer \"K3Y\u00a0\"", "Basic SzNZOg==", "Basic OkszWQ",
			), request{"x-api-key": "K3Y\u00a0"}, request{"x_api_key": "Bearer\u2003K3Y"}, request{"x-api-key": "K3Y", "authorization": "Bearer K3Y"},
				request{":path": "/mcp?api.key=+%4B3Y%0a"}),
			authorizationRequests("Bearer k3y"),
			authorizationRequests("Bearer K3Y\u00e0", "K3Y\u00e0\u00a0"), // its last byte is Latin-1's no-break space
			authorizationRequests("Bearer K3Y\u00e1"),
			authorizationRequests("Basic YTo/Pw==", "basic YTo_Pw", "Basic YT.o/Px", "a:??"),
			{{"x-api-key": "two words"}},
			{{"x-api-key": "three words"}},
		},
		"id": {
			{{"@sub": "K3Y"}, {"@sub": "K3Y", "@account": "a", "authorization": "b"}, {"@account": "K3Y"}, {"x-user": "K3Y\nK3Y"}, {"@uri_san_peer_certificate": "K3Y"}},
			{{"@sub": "ab", "@iss": "c"}},
			{{"@sub": "a", "@iss": "bc"}},
			{{"@sub": "a", "@iss": "i", "@azp": "c"}, {"@sub": "a", "@iss": "i", "@client_id": "c"}, {"@sub": "a", "@iss": "i", "@azp": "c", "@client_id": "c"}},
			{{"@sub": "x\ny"}, {"@sub": "y\nx"}},
		},
		"ip": {
			{
				{"@address": "192.0.2.1:1"}, {"@address": "[::ffff:192.0.2.1]:2"}, {"@address": "192.0.2.1:1", "@iss": "i", "x-user": "", "x_user": "a"},
				{"@address": "192.0.2.1:1", "authorization": "Bearer\u00a0", "x-forwarded-for": "192.0.2.2"}, {"@address": "192.0.2.1:1", ":path": "/other?api_key=a"},
			},
			{{"@address": "192.0.2.2:1"}},
			{{"@address": "[2001:db8::1]:1"}, {"@address": "[2001:db8::ffff:0:0:2]:1"}, {"@address": "[2001:db8::1%2]:1"}},
			{{"@address": "[2001:db8:0:1::1]:1"}},
			{{}, {"@address": "/run/envoy.sock"}},
		},
	} {
		for _, group := range groups {
			label := w.callerLabels(group[0])[0]
			if other, duplicate := seen[label]; duplicate || !regexp.MustCompile("^"+kind+"-[0-9a-f]{16}$").MatchString(label) {
				t.Errorf("%q is %s, as is %q", group[0], label, other)
			}
			seen[label] = group[0]
			for _, r := range group {
				if got := w.callerLabels(r); !slices.Equal(got, []string{label}) {
					t.Errorf("%q is %v, but %q is %s", r, got, group[0], label)
				}
			}
		}
	}
}

func TestCredential_SpaceAtEveryOffset(t *testing.T) {
	w := newWorker(t, "")
	for length := 1; length < 20; length++ {
		key := strings.Repeat("k", length)
		expected := w.callerLabels(request{"authorization": key})
		for _, space := range []string{"\t", "\x1f", "\x85", "\u2003"} {
			if got := w.callerLabels(request{"authorization": "Bearer " + key + space + "x"}); !slices.Equal(got, expected) {
				t.Errorf("%q after %d bytes makes another caller", space, length)
			}
		}
	}
}

func TestCredential_TwoAreCandidatesThreeAreRejected(t *testing.T) {
	w := newWorker(t, "")
	expected := slices.Concat(w.callerLabels(request{"x-api-key": "a"}), w.callerLabels(request{"x-api-key": "b"}))
	slices.Sort(expected)
	for _, r := range append(authorizationRequests("Bearer a, Bearer b", "Bearer b\na\nb"), request{"authorization": "Bearer a", "x-api-key": "b"}) {
		if got := slices.Sorted(slices.Values(w.callerLabels(r))); !slices.Equal(got, expected) {
			t.Errorf("%q: got %v, expected %v", r, got, expected)
		}
	}
	if call, err := w.beginCall(request{"authorization": "a,b", "x-api-key": "c,d"}); err == nil || err.Cause != badrequest.TooManyCredentials || call.CandidateCount() != 2 {
		t.Errorf("got %v and %d candidates", err, call.CandidateCount())
	}
}

func TestTier_MatchesIndexedLabel(t *testing.T) {
	const callers = 20
	w := newWorker(t, `{"secret": "s"}`)
	var tiers []string
	for i := range callers {
		label := w.callerLabels(request{"x-api-key": fmt.Sprint(i)})[0]
		tiers = append(tiers, `{"match": {"caller": "`+label+`"}}`)
	}
	w = newWorker(t, `{"secret": "s", "tiers": [`+strings.Join(tiers, ",")+`]}`)
	w.classifier.SetKeys([2]uint64{3, 4}, "s") // on another proxy
	for i, expected := range append(w.Tiers, nil) {
		if call, _ := w.beginCall(request{"x-api-key": fmt.Sprint(i)}); call.Tier != expected {
			t.Errorf("caller %d: got %+v", i, call.Tier)
		}
	}
}

func TestCounter_HashInputs(t *testing.T) {
	counterHashes := func(seed uint64, secret, name string) (local, global [2]uint64) {
		w := newWorker(t, `{"name": "`+name+`", "secret": "`+secret+`", "global": {"cluster": "c"}, "buckets": {"submission": {"scope": "global"}}}`)
		w.classifier.SetKeys([2]uint64{seed}, secret)
		call, _ := w.beginCall(request{"x-api-key": "k"})
		call.SelectMessage(&jsonrpc.Message{})
		return call.Counter(w.Bucket("catalog")).Hash, call.Counter(w.Bucket("submission")).Hash
	}
	local, global := counterHashes(1, "s", "n")
	if l, g := counterHashes(2, "s", "n"); l == local || g != global {
		t.Error("the proxy's seed must key local counters, and only those")
	}
	if l, g := counterHashes(1, "t", "n"); l != local || g == global {
		t.Error("the secret must key global counters, and only those")
	}
	if _, g := counterHashes(1, "s", "m"); g == global {
		t.Error("two policies share a global counter")
	}
}

func TestIsVerified_ExcludesForgeableValues(t *testing.T) {
	w := newWorker(t, `{"identities": {"key": {"credentials": "x-key"}}, "buckets": {"both": {"limit": 1, "per": ["caller", "key"]}}}`)
	for _, c := range []struct {
		r             request
		call, counter bool
	}{
		{request{"@sub": "a"}, true, true},
		{request{"@sub": "a", "x-key": "k"}, false, false},
		{request{"authorization": "a"}, false, false},
		{nil, false, false},
	} {
		if call, _ := w.beginCall(c.r); call.IsVerified() != c.call || call.Counter(w.Bucket("both")).Verified != c.counter {
			t.Errorf("%v: the call is %v and its counter %v", c.r, call.IsVerified(), call.Counter(w.Bucket("both")).Verified)
		}
	}
}

func TestBegin_TooManyCredentials(t *testing.T) {
	const tooManyValues, tooManyPairs = "more than two different", "too many pairs"
	w := newWorker(t, `{"preset": "none", "endpoints": {"mcp": {"paths": "/mcp"}},
		"identities": {"a": {"credentials": "a"}, "b": {"credentials": "b"}, "c": {"credentials": "c"}, "d": {"credentials": "d"}},
		"buckets": {"all": {"limit": 1, "per": ["a", "b", "c", "d"]}}}`)
	for _, tc := range []struct {
		r              request
		candidateCount int
		message        string
	}{
		{request{"a": "1,2", "b": "1,2", "c": "1,2", "d": "1,2"}, 8, tooManyPairs},
		{request{"a": "1,2", "b": "1,2", "c": "1,2", "d": "1,2,3"}, 8, tooManyPairs},
		{request{"a": "1,2", "b": "1,2", "c": "1,2,3", "d": "1"}, 8, tooManyValues},
		{request{"a": "1,2", "b": "1,2", "c": "1,2", "d": "1"}, 8, ""},
		{request{"d": "1"}, 1, ""},
	} {
		call, err := w.beginCall(tc.r)
		if call.CandidateCount() != tc.candidateCount || (err == nil) != (tc.message == "") || err != nil && !strings.Contains(err.Message, tc.message) {
			t.Errorf("%v: got %d candidates and %v, expected %d and %q", tc.r, call.CandidateCount(), err, tc.candidateCount, tc.message)
		}
	}
}
