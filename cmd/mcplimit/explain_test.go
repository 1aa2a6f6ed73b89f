package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const toolCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo"}}`

const plansPolicy = `
secret: text
endpoints: {mcp: {paths: "/servers/{site}/mcp", reply: http}}
identities: {plan: {claims: [[app, plans]]}}
buckets: {submission: {limit: 2, window: 1h, algorithm: sliding}}
tiers: [{name: pro, match: {plan: pro}, limits: {submission: 1000000000}}, {name: office, match: {ip: "2001:db8::/32"}, limits: {submission: 0}}]
`

func TestExplain_PrintsRejection(t *testing.T) {
	got := runCommand(t, plansPolicy, "explain - -s https://example.com/servers/Shop/mcp -H X-Api-Key:abc -d "+toolCall)
	expected := `Endpoint  mcp, protocol mcp
Site      shop
Identity  caller is LABEL, from credentials
Class     submission: tools/call echo

BUCKET                      COST  LIMIT  WINDOW  ALGORITHM  PER
attempts                    1     1200   1m      fixed      ip (before auth, refunded if verified), until the server accepts the caller
submission                  1     2      1h      sliding    caller, site
submission_new_per_address  1     10     1h      sliding    ip, site, until the server accepts the caller
submission_per_address      1     20     1h      sliding    ip, site

The request passes.
`
	if text := regexp.MustCompile(`key-\w{16}`).ReplaceAllString(got.stdout, "LABEL"); !strings.HasPrefix(text, expected) || got.stderr != "" {
		t.Errorf("got:\n%s%s", got.stdout, got.stderr)
	}
	for _, expected := range []string{
		"request 3 is the first to be rejected: HTTP 429 Too Many Requests content-type: application/json x-ratelimit-limit: 2",
		`{"jsonrpc":"2.0","id":1,"error":{"code":-32029,`, "Access log: verdict=refused bucket=submission",
	} {
		if !got.contains(expected) {
			t.Errorf("expected %s in:\n%s", expected, got.stdout)
		}
	}
}

func TestExplain_Flags(t *testing.T) {
	dir := t.TempDir()
	body, claims := filepath.Join(dir, "call.json"), filepath.Join(dir, "claims.json")
	writeFile(t, body, "\uFEFF"+strings.Replace(toolCall, "echo", "ec\r\nho", 1))
	writeFile(t, claims, "\uFEFF{\r\n\"sub\": 7, \"app\": {\"plans\": [\"trial\", \"pro\"]}}\r\n")
	const call, shop = " -d " + toolCall, "/servers/shop/mcp"
	for _, c := range []struct {
		policy, line string
		code         int
		expected     string
	}{
		{"", "/health", 0, "No endpoint matches"},
		{"", "/mcp", 0, "Class session BUCKET"},
		{"endpoints: {u: {paths: /u, protocol: usage}}", "/u", 0, "The filter sends a local reply"},
		{"endpoints: {u: {paths: /u, protocol: usage}}", "/u -H X-Api-Key:a -H X-Api-Key:b", 0, "rejected even when nothing is spent: HTTP 400"},
		{"", "/mcp", 0, "The policy has no `secret`, so labels differ"},
		{"secret: {env: UNSET_IN_TESTS}", "/mcp", 0, "$UNSET_IN_TESTS is not set"},
		{"", "/mcp -d {", 0, "rejected even when nothing is spent: HTTP 400"},
		{"", "/mcp -H Content-Encoding:gzip" + call, 0, "HTTP 415"},
		{"", "/mcp -d @" + body, 0, "tools/call echo"},
		{"", "/mcp --data-binary @" + body, 0, "HTTP 400"},
		{"", "/mcp --data-raw @" + body, 0, "cause=malformed"},
		{"endpoints: {mcp: {reply: error}}", "/mcp -H Mcp-Protocol-Version:2026-07-28 --json " + toolCall, 0, `"error":{"code":429,`},
		{"", `/mcp --metadata {"envoy.filters.http.ext_authz":{"account":"a"}}`, 0, "from metadata"},
		{"identities: {caller: [peer, ip]}", "/mcp --peer spiffe://a/b", 0, "from peer"},
		{"endpoints: {mcp: {hosts: a.example}}", "localhost/mcp -H Host:A.example:80", 0, "Site a.example"},
		{"preset: pendium", "-X POST /api/visibility/scan-preview", 0, "HTTP 401"},
		{"stage: after_auth", "/mcp", 0, "the other stage's buckets are left out"},
		{"{shadow: true, base: 1}", "/mcp" + call, 0, "request 3 is the first that would be rejected. Access log: verdict=would_refuse"},
		{"shadow: true", "/mcp -d {", 0, "in shadow. Access log: verdict=would_refuse cause=malformed"},
		{"{preset: none, endpoints: {a: {paths: /mcp}}}", "/mcp", 0, "no enforced bucket limits it"},
		{"{secret: s, global: {cluster: c}, buckets: {submission: {scope: global}}}", "/mcp" + call, 0, "request 121 is the first"},
		{plansPolicy, shop + " --claims @" + claims + call, 0, "Tier pro"},
		{plansPolicy, shop + " --claims @" + claims + call, 0, "request 1000000001 is the first to be rejected: HTTP 429"},
		{plansPolicy, shop + " --ip 2001:db8::1" + call, 0, "Waiting will not help"},
		{"", `/mcp --claims {"subject":"a"}`, 0, "No identity that the policy uses took its value from --claims"},
		{"", "/mcp --peer spiffe://a/b", 0, "took its value from --peer"},
		{"buckets: {submission: {actual_cost: {meta: k}}}", "/mcp" + call, 0, "the one taken up front"},
		{"", "/health", 0, "The policy is empty"},

		{"", "/mcp -H X-Api-Key: hunter2", exitUsage, "quote a header"},
		{"", "/mcp --claims=", exitUsage, "--claims is empty"},
		{"", `/mcp --claims {"sub":"a"} --metadata {"envoy.filters.http.jwt_authn":{}}`, exitUsage, "given already"},
		{"", "", exitUsage, "URL is missing"},
		{"", "/mcp -H hunter2", exitUsage, "header 1 is not of the form 'NAME: VALUE'"},
		{"", "/mcp --claims sub=ann", exitUsage, "--claims: expected a JSON object"},
		{"", `/mcp --metadata {"account":"a"}`, exitUsage, "--metadata: name the filter"},
		{"", "/mcp --ip nowhere", exitUsage, `--ip "nowhere": expected an address`},
		{"", "/mcp -d @-", exitUsage, "only one of them can read standard input"},
		{"", "/mcp -d @nowhere.json", exitFailure, "nowhere.json: no such file"},
	} {
		if got := runCommand(t, c.policy, "explain - "+c.line); got.code != c.code || !got.contains(c.expected) || got.contains("hunter2") {
			t.Errorf("%s: got %+v, expected %d and %q", c.line, got, c.code, c.expected)
		}
	}
}

func TestExplain_BasicAuth(t *testing.T) {
	label := func(line string, extraArgs ...string) string {
		return regexp.MustCompile(`key-\w+`).FindString(runCommand(t, "secret: s", "explain - "+line, extraArgs...).stdout)
	}
	expected := label("/mcp -H", "Authorization: Basic YUBiOmM=")
	for _, line := range []string{"/mcp -u a@b:c", "http://a%40b:c@localhost/mcp"} {
		if got := label(line); got != expected || expected == "" {
			t.Errorf("%s: got %q, expected %q", line, got, expected)
		}
	}
}

func TestExplain_UndecodedTokenNote(t *testing.T) {
	if got := runCommand(t, "", "explain mcp /mcp -H", "Authorization: Bearer eyJh.eyJz.c2ln"); !got.contains("give its claims with --claims") {
		t.Errorf("got %+v", got)
	}
}

// The filter frees the messages of a large body, and explain scans it again. That must not change what is listed.
func TestExplain_ListsMessagesOnlyIfParsed(t *testing.T) {
	for policy, isParsed := range map[string]bool{
		"":                                    true,
		"base: 1":                             true,
		"endpoints: {mcp: {batches: refuse}}": false,
		"max_body: 100":                       false,
	} {
		for _, size := range []int{3, 90} {
			batch := "[" + strings.Repeat(toolCall+",", size-1) + toolCall + "]"
			got := runCommand(t, policy, "explain - /mcp -d", batch)
			if got.code != 0 || got.contains("Class submission: tools/call echo") != isParsed {
				t.Errorf("%q with %d messages: got %+v", policy, size, got)
			}
		}
	}
}
