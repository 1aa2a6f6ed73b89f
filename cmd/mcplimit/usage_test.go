package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

// The counts themselves are tested in e2e/, against the real service.
func TestUsage_Flags(t *testing.T) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		const status = `{"currentLimit":{"requestsPerUnit":1000,"unit":"DAY"},"limitRemaining":988,"durationUntilReset":"60s"}`
		counters := strings.Count(string(must(io.ReadAll(r.Body))), `"entries"`)
		switch r.URL.Path {
		case "/json":
			fmt.Fprintf(w, `{"statuses":[%s%s]}`, strings.Repeat(status+",", counters-1), status)
		case "/other/json":
			fmt.Fprint(w, `{"statuses":[{"code":"OK"}]}`)
		case "/page/json":
			fmt.Fprint(w, "<html>\x1b[2J")
		case "/nonsense/json":
			fmt.Fprintf(w, `{"statuses":[%s]}`, strings.Replace(status, "988", "2000", 1))
		case "/down/json":
			panic(http.ErrAbortHandler)
		default:
			http.NotFound(w, r)
		}
	}))
	defer service.Close()
	const policy = `
secret: a secret for these tests
global: {cluster: c}
identities: {org: {claims: org}, plan: {claims: plan}}
buckets:
  own: {per: caller, limit: 10, window: 1d, scope: global}
  shared: {per: org, limit: 100, window: 1d, scope: global}
  tools: {per: [caller, tool], limit: 20, window: 1d, scope: global}
tiers: [{name: pro, match: {plan: pro}, limits: {own: 50, shared: unlimited}}]
overrides: [{name: extra, match: {org: acme}, limits: {shared: 500}}]`
	const label = "id-0123456789abcdef"
	acme := regexp.MustCompile(`org is (\S+)`).FindStringSubmatch(runCommand(t, policy, `usage - --claims {"org":"acme"} --ratelimit`, service.URL).stdout)[1]
	for _, c := range []struct {
		policy, line string
		code         int
		expected     string
	}{
		{policy, "URL -H x-api-key:k", 0, "own 10 10 0 1d"},
		{policy, "URL -H x-api-key:k", 0, "Not read: shared counts per org; give the caller's credential or claims, or --label org=LABEL."},
		{policy, "URL -H x-api-key:k", 0, "Not read: tools counts per tool; give such a call with -d."},
		{policy, `URL -H x-api-key:k -d {"id":1,"method":"tools/call","params":{"name":"a"}}`, 0, "tools 12 20 8"},
		{policy, "URL -H x-api-key:k --json", 0, `"limit": 10, "used": 10, "remaining": 0, "counted": 12,`},
		{policy, `URL --claims {"sub":"a","org":"b","plan":"pro"}`, 0, "shared 12 unlimited -"},
		{policy, "URL --ip 192.0.2.1", 0, "caller is ip-"},
		{policy, "URL --label " + label, 0, "own 12 10 0"},
		{policy, "URL --label " + label, 0, "The caller's limits may depend on the value of plan"},
		{policy, "URL --tier pro --label " + label, 0, "own 12 50 38"},
		{policy, "URL --label org_label=" + acme, 0, "Override extra BUCKET USED LIMIT REMAINING WINDOW RESETS PER shared 12 500 488"},
		{policy, "URL", exitUsage, "no counter can be read: own counts per caller"},
		{policy, "URL --label sk-live-123", exitUsage, "mcplimit: --label: expected a label from the access log"},
		{policy, "URL --label team=" + label, exitUsage, `no identity "team"`},
		{policy, "URL --label " + label + " --label " + label, exitUsage, "caller has two labels"},
		{policy, "URL -H x-api-key:k --label " + label, exitUsage, "not both"},
		{policy, "URL --tier gold --label " + label, exitUsage, `no tier "gold"`},
		{policy, "URL /other -H x-api-key:k", exitUsage, "no endpoint matches"},
		{policy, "URL -H Authorization: Bearer sk-live-123", exitUsage, "quote a header"},
		{policy, "URL --ip 192.0.2.1 --claims=", exitUsage, "--claims is empty"},
		{policy, "URL --tier= --label " + label, exitUsage, "--tier is empty"},
		{policy, "URL/page -H x-api-key:k", exitFailure, "returned no counts"},
		{policy, "URL/nonsense -H x-api-key:k", exitFailure, "returned no counts"},
		{policy, "URL/down -H x-api-key:k", exitFailure, "cannot query the rate limit service"},
		{policy, "ftp://a", exitUsage, "expected the service's HTTP port"},
		{policy, "URL -H x-api-key:k -H authorization:other", exitFailure, "two different credentials"},
		{policy, "URL/other -H x-api-key:k", exitFailure, `returned no counts for the domain "mcplimit"`},
		{policy, "URL/missing -H x-api-key:k", exitFailure, "responded with status 404"},
		{"base: 5", "URL -H x-api-key:k", exitFailure, "the policy has no global bucket"},
		{strings.Replace(policy, "a secret for these tests", "{env: UNSET_IN_TESTS}", 1), "URL", exitFailure, "$UNSET_IN_TESTS is not set"},
	} {
		got := runCommand(t, c.policy, "usage - --ratelimit "+strings.Replace(c.line, "URL", service.URL, 1))
		if got.code != c.code || !got.contains(c.expected) || got.contains("sk-live") {
			t.Errorf("%s: expected status %d and %q, got %+v", c.line, c.code, c.expected, got)
		}
	}
}
