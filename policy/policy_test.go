package policy_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/internal/policydoc"
	"github.com/mcplimit/mcplimit/policy"
)

func mustLoad(t testing.TB, document string) *policy.Policy {
	t.Helper()
	p, err := policy.Load([]byte(document))
	if err != nil {
		t.Fatalf("%s: %v", document, err)
	}
	return p
}

// snapshotPolicy serializes the compiled fields, quotas, prices and hash of p, so that policies can be compared.
func snapshotPolicy(t testing.TB, p *policy.Policy) string {
	var amounts []any
	for _, b := range p.Buckets {
		for _, tier := range append([]*policy.Tier{nil}, p.Tiers...) {
			amounts = append(amounts, b.QuotaFor(policy.Plan{Tier: tier}, nil), b.Price("").Cost, b.Price("ab").Cost)
		}
	}
	compiled := *p
	compiled.MergedJSON, compiled.IgnoredKeys = gjson.Result{}, nil
	text, err := json.Marshal([]any{compiled, amounts, p.Hash()})
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

const fullPolicy = `{
	"preset": "none", "name": "n", "base": 1000000, "stage": "after_auth", "shadow": true, "on_failure": "local", "hold_headers": true,
	"max_body": 2000000, "max_callers": 5000000, "jwt_key": "j", "secret": {"env": "S"}, "status_tools": ["get_*"], "error_code": -32000,
	"access_log": "none", "cors": {"origins": ["https://*.example.com"], "credentials": true}, "global": {"cluster": "c", "timeout": "1s"},
	"endpoints": {
		"a": {"paths": ["/*/b", "/?r=/{site}"], "reply": "r", "batches": "refuse", "require": "plan"},
		"b": {"paths": ["/a/*"], "hosts": ["*.example"], "protocol": "http", "unavailable": "r"}, "c": {"paths": ["/b/*"], "protocol": "mcp-sse"}
	},
	"identities": {"plan": [{"claims": [["a", "b"], "c"]}, {"header": "h", "endpoints": ["a"]}, "peer"]},
	"buckets": {
		"a": {"match": [{"plan": 10000000, "tool": "a*"}, {"ip": "10.0.0.0/8"}], "unless": {"has": "plan"}, "per": ["tool", "caller"], "limit": 3000000, "cost": {"a*": 2, "*b": 3}},
		"b": {"limit": {"times_base": 0.5, "at_least": 1}, "burst": "base", "algorithm": "token_bucket", "window": "2d", "code": "c", "shadow": true},
		"c": {"limit": 1, "scope": "global", "before_auth": true}, "d": {"limit": 1, "enabled": false}
	},
	"tiers": [{"name": "t", "match": {"plan": true}, "base": "unlimited", "limits": {"a": 5, "*": "base"}}],
	"replies": {"r": {"status": 200, "headers": {"A": 1000000, "b": "${code}"}, "body": ["${id}", "a ${limit}"], "methods": ["tools/*"], "otherwise": "plain"}}
}`

func validDocuments() []string {
	documents := []string{fullPolicy, `{"preset": null, "shadow": null, "buckets": {"oauth": {"enabled": false}, "status": {"per": null}}}`}
	for _, name := range policy.Presets() {
		documents = append(documents, `{"preset": "`+name+`"}`)
	}
	return documents
}

func TestLoad_EmptyInputIsDefaultPreset(t *testing.T) {
	expected := snapshotPolicy(t, mustLoad(t, `{"preset": "mcp"}`))
	for _, document := range []string{"", " \n", "null", "{}", "\uFEFF{}", `{"base": null, "buckets": null, "endpoints": {}}`} {
		if snapshotPolicy(t, mustLoad(t, document)) != expected {
			t.Errorf("%q is a different policy", document)
		}
	}
}

// encodeVariant encodes value as Envoy's protobuf Struct may: keys in random order, and numbers as doubles.
func encodeVariant(value any, random *rand.Rand) string {
	var parts []string
	switch value := value.(type) {
	case float64:
		return strconv.FormatFloat(value, 'e', -1, 64)
	case []any:
		for _, item := range value {
			parts = append(parts, encodeVariant(item, random))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, encodeVariant(key, random)+":"+encodeVariant(value[key], random))
		}
		random.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
		return "{" + strings.Join(parts, ",") + "}"
	}
	text, _ := json.Marshal(value)
	return string(text)
}

func TestLoad_IgnoresKeyOrderAndNumberFormat(t *testing.T) {
	var value any
	if err := json.Unmarshal([]byte(fullPolicy), &value); err != nil {
		t.Fatal(err)
	}
	random, expected := rand.New(rand.NewPCG(1, 2)), snapshotPolicy(t, mustLoad(t, fullPolicy))
	for range 10 {
		if document := encodeVariant(value, random); snapshotPolicy(t, mustLoad(t, document)) != expected {
			t.Fatalf("a different policy: %s", document)
		}
	}
}

func TestReply_NumberEncodedAsDouble(t *testing.T) {
	for written, expected := range map[string]string{"-3.2603e+04": "-32603", "429.0": "429", "0.5": "0.5", "12345678901234567890": "12345678901234567890", "1e999": "1e999"} {
		if got := mustLoad(t, `{"replies": {"tool_result": {"body": `+written+`}}}`).Endpoints[0].Reply.Body.Literal; got != expected {
			t.Errorf("%s: got %s, expected %s", written, got, expected)
		}
	}
}

func TestHash_ExcludesOnlySecretAndStage(t *testing.T) {
	hash := mustLoad(t, fullPolicy).Hash()
	for change, same := range map[[2]string]bool{
		{`{"env": "S"}`, `"s"`}: true, {`"after_auth"`, `"all"`}: true,
		{`3000000`, `3000001`}: false, {`"a*": 2, "*b": 3`, `"a*": 3, "*b": 2`}: false, {`["a", "b"]`, `["b", "a"]`}: false,
	} {
		if got := mustLoad(t, strings.Replace(fullPolicy, change[0], change[1], 1)).Hash(); (got == hash) != same {
			t.Errorf("%s to %s: the hash changed from %x to %x", change[0], change[1], hash, got)
		}
	}
}

func TestLoad_MergesWithPreset(t *testing.T) {
	p := mustLoad(t, `{
		"preset": "pom-ai", "base": 10, "status_tools": "poll",
		"endpoints": {"native": {"paths": "/n"}, "revoke": {"enabled": false}},
		"identities": {"caller": "ip"},
		"buckets": {
			"catalog": {"unless": null}, "submission": {"limit": {"times_base": 3}}, "status": {"match": {"tool": "a"}, "window": "1h"},
			"attempts": {"enabled": false}, "new": {"limit": 1}
		},
		"replies": {"error": {"body": "x"}}
	}`)
	var buckets, endpoints []string
	for _, b := range p.Buckets {
		buckets = append(buckets, fmt.Sprintf("%s:%d/%s%v", b.Name, b.QuotaFor(policy.Plan{}, nil).Limit, policy.FormatDuration(b.Window), b.Per))
	}
	for _, e := range p.Endpoints {
		endpoints = append(endpoints, fmt.Sprintf("%s%v:%s", e.Name, e.Paths, e.Reply.Name))
	}
	for _, c := range [][2]any{
		{buckets, "[catalog:10/1m[caller site] new:1/1m[] oauth:5/1m[endpoint ip site] status:600/1h[caller site] submission:30/1m[caller site]]"},
		{endpoints, "[mcp[/mcp]:error native[/n]:http register[/oauth/register]:oauth token[/oauth/token]:oauth]"},
		{[]int{len(p.Bucket("catalog").Unless), len(p.Bucket("status").Match[0]), len(p.Identity("caller").Sources)}, "[0 1 1]"},
		{[]any{p.Endpoints[0].Reply.Status, p.Endpoints[0].Reply.Body.Literal, p.Endpoints[1].RejectBatches}, `[200 "x" true]`},
		{[]any{*p.ErrorCode, p.MaxBody, p.StatusTools.Match("pom_get_task")}, "[-32029 16777216 false]"},
	} {
		if got := fmt.Sprint(c[0]); got != c[1] {
			t.Errorf("got      %s\nexpected %s", got, c[1])
		}
	}
}

func TestQuota_ResolvesTier(t *testing.T) {
	unlimited := policy.Quota{Unlimited: true}
	quota := func(limit, burst uint32) policy.Quota { return policy.Quota{Limit: limit, Burst: burst} }
	for _, c := range []struct {
		bucket, tier string
		expected     policy.Quota
	}{
		{`"limit": "base"`, ``, quota(100, 100)},
		{`"limit": {"times_base": 1.1}`, ``, quota(110, 110)},
		{`"limit": {"times_base": 0.001}`, ``, quota(1, 1)},
		{`"limit": {"times_base": 1e9}`, ``, quota(policy.MaxCount, policy.MaxCount)},
		{`"limit": {"times_base": 2, "at_least": 120}`, `, "base": 10`, quota(120, 120)},
		{`"limit": {"times_base": 2}`, `, "base": {"times_base": 3}`, quota(600, 600)},
		{`"limit": {"times_base": 2}`, `, "base": "unlimited"`, unlimited},
		{`"limit": 5`, `, "base": "unlimited"`, quota(5, 5)},
		{`"limit": 5`, `, "limits": {"*": "unlimited"}`, unlimited},
		{`"limit": "unlimited"`, `, "base": 7, "limits": {"*": 0, "b": "base"}`, quota(7, 7)},
		{`"limit": 5, "burst": "base", "algorithm": "token_bucket"`, `, "base": 7, "limits": {"b": 50}`, quota(50, 7)},
		{`"limit": 5, "burst": 9, "algorithm": "token_bucket"`, `, "limits": {"b": 0}`, quota(0, 0)},
	} {
		p := mustLoad(t, `{"base": 100, "buckets": {"b": {`+c.bucket+`}}, "tiers": [{"match": {}`+c.tier+`}]}`)
		if got := p.Bucket("b").QuotaFor(policy.Plan{Tier: p.Tiers[0]}, nil); got != c.expected {
			t.Errorf("%s in a tier%s: got %+v, expected %+v", c.bucket, c.tier, got, c.expected)
		}
	}
}

func TestPrice_MostSpecificPatternWins(t *testing.T) {
	b := mustLoad(t, `{"buckets": {"b": {"limit": 9, "cost": {"*": 2, "get*": 0, "get": 3, "get_big*": 4}}}}`).Bucket("b")
	for tool, expected := range map[string]uint32{"": 1, "put": 2, "get_a": 0, "get": 3, "get_big": 4} {
		if got := b.Price(tool).Cost; got != expected {
			t.Errorf("%q: got %d, expected %d", tool, got, expected)
		}
	}
}

func TestLoad_ParsesDurationsAndSizes(t *testing.T) {
	for written, expected := range map[string]time.Duration{"1s": time.Second, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "31d": 744 * time.Hour} {
		if got := mustLoad(t, `{"buckets": {"b": {"limit": 1, "window": "`+written+`"}}}`).Bucket("b").Window; got != expected {
			t.Errorf("%s: got %v", written, got)
		}
	}
	for written, expected := range map[string]int{`1`: 1, `"2B"`: 2, `"512 KiB"`: 512 << 10, `"1GiB"`: 1 << 30} {
		if got := mustLoad(t, `{"max_body": `+written+`}`).MaxBody; got != expected {
			t.Errorf("%s: got %d", written, got)
		}
	}
}

func TestLoad_AcceptsSatisfiableMatch(t *testing.T) {
	for _, matchRules := range []string{
		`"match": {"class": "status", "tool": "*_job"}`, `"match": {"class": "submission", "tool": "g*"}`, `"match": {"method": "acme/run", "class": "catalog"}`,
		`"match": {"class": "session", "verb": "get"}`, `"match": {"message": "response"}`, `"match": {"method": "tasks/*", "class": "status"}`,
		`"match": [{"endpoint": "token"}, {"prompt": "a"}]`, `"match": {"tool": "a*"}, "unless": {"tool": "ab*"}`, `"match": {"tool": "a"}, "unless": {"tool": "a", "has": "caller"}`,
	} {
		if p := mustLoad(t, `{"status_tools": "get_*", "buckets": {"b": {"limit": 1, `+matchRules+`}}}`); p.Bucket("b") == nil {
			t.Errorf("%s: no bucket", matchRules)
		}
	}
}

// FuzzLoad checks that Load returns a one-line error, or a policy whose Document loads as the same policy.
func FuzzLoad(f *testing.F) {
	for _, document := range validDocuments() {
		mustLoad(f, document)
		f.Add(document)
	}
	for _, errorCase := range readErrorCases(f) {
		f.Add(errorCase[0])
	}
	f.Fuzz(func(t *testing.T, document string) {
		p, err := policy.Load([]byte(document))
		if err != nil {
			if _, ok := errors.AsType[*policy.Error](err); !ok || strings.ContainsAny(err.Error(), "\r\n") || !utf8.ValidString(err.Error()) {
				t.Fatalf("got %T %q", err, err)
			}
			return
		}
		if snapshotPolicy(t, mustLoad(t, string(policydoc.Marshal(p)))) != snapshotPolicy(t, p) {
			t.Fatalf("the document is a different policy: %s", policydoc.Marshal(p))
		}
	})
}
