package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode"
)

func formatLogLines(count, caller int, tool string) string {
	return strings.Repeat(fmt.Sprintf("time=2027-03-01T00:00:00.000Z client=192.0.2.1 verb=POST host=h status=200 flags=- ms=5 verdict=admitted "+
		"class=submission method=tools/call tool=%s caller=id-%016[2]x endpoint=mcp caller_label=id-%016[2]x\n", strconv.Quote(tool), caller), count)
}

// firstVersionLine has no endpoint and no caller_label.
const firstVersionLine = "time=2027-01-04T18:39:03.993Z client=127.0.0.1 verb=POST host=h path=/mcp status=200 flags=- ms=1 " +
	"verdict=admitted bucket=submission class=submission method=tools/call tool=echo caller=key-d21875369bd8884a\n"

func TestReplay_Output(t *testing.T) {
	log := writeTempFile(t, "access.log", "starting\n"+formatLogLines(130, 1, "a")+formatLogLines(4, 2, "a")+formatLogLines(3, 3, "a"))
	for _, c := range []struct {
		stdin, line string
		code        int
		expected    string
	}{
		{"", "replay mcp LOG", 0, "Used 137 of 138 lines, from 1 proxy, between 2027-03-01T00:00:00Z and 2027-03-01T00:00:00Z. Not used: 1 with no verdict. " +
			"10 calls would be rejected. Compared with the log: 10 newly rejected, 0 no longer."},
		{"", "replay mcp LOG", 0, "submission 120 1m 137 10 3 1 4 130 130"},
		{"", "replay mcp LOG", 0, "5 2 " + strings.Repeat("█", 30) + " 1 10 0 1"},
		{"", "replay mcp LOG", 0, "120 (limit) 0 1 200 1 " + strings.Repeat("█", 15) + " 0"},
		{"", "replay mcp LOG", 0, "id-0000000000000001 130 120 130 10"},
		{formatLogLines(1, 1, "a"), "replay mcp LOG -", 0, "from 2 proxies"},
		{"buckets: {b: {per: arguments.a, limit: 1}}", "replay - LOG", 0, "b: not evaluated, because it depends on arguments.a"},
		{"base: 1", "replay - LOG --against mcp --top 1", 0, "3 callers would be treated differently: 121 calls newly rejected, 0 no longer. " +
			"CALLER CALLS NEWLY REJECTED NO LONGER REJECTED BY id-0000000000000001 130 118 0 submission … and 2 more"},
		{"", "replay mcp LOG --against mcp", 0, "No caller is treated differently."},
		{"", "replay mcp LOG --against none", 0, "In the old policy: No endpoint has the name in 137 lines"},
		{"", "replay none LOG", exitFailure, `no request belongs to an endpoint of the policy`},
		{"", "replay mcp -", exitFailure, "the log is empty"},
		{"hello\n", "replay mcp -", exitFailure, "no line has a verdict of the filter's (1 read)"},
		{"verdict=admitted caller=id-0000000000000001 endpoint=mcp", "replay mcp -", exitFailure, "add time=%START_TIME%"},
		{"starting\n" + firstVersionLine, "replay mcp -", exitFailure, "1 of the 2 read have a verdict but no `endpoint=`. The first version of the filter"},
		{firstVersionLine, "replay mcp LOG -", 0, "Used 137 of 139 lines, from 1 proxy, between 2027-03-01T00:00:00Z and 2027-03-01T00:00:00Z. " +
			"Not used: 1 with no verdict, 1 corrupt."},
		{firstVersionLine, "replay mcp LOG -", 0, "The corrupt lines include 1 without `endpoint=`. The first version of the filter"},
		{"", "replay mcp LOG nowhere.log", exitFailure, "nowhere.log: no such file"},
		{"", "replay mcp .", exitFailure, "is a directory"},
		{"", "replay mcp", exitUsage, "LOG is missing"},
		{"", "replay mcp LOG LOG", exitUsage, "is given twice"},
		{"", "replay - -", exitUsage, "only one of them can read standard input"},
		{"", "replay mcp LOG --top -1", exitUsage, "expected 0 or more"},
		{"", "replay mcp LOG --against=", exitUsage, "--against is empty"},
	} {
		if got := runCommand(t, c.stdin, strings.ReplaceAll(c.line, "LOG", log)); got.code != c.code || !got.contains(c.expected) {
			t.Errorf("%s: expected status %d and %q, got %+v", c.line, c.code, c.expected, got)
		}
	}
}

func TestReplay_EscapesLogText(t *testing.T) {
	policy := writeTempFile(t, "policy.yaml", "buckets: {tools: {per: [caller, tool], limit: 1}}")
	for _, tool := range []string{"a\x1b[2J\x1b]0;title\a", "a\r\nid-0000000000000009\t1", "a\u009b2J\u202e", "a\x9b2J", "a\x7f", "a  1  1"} {
		log := formatLogLines(2, 1, tool)
		text, asJSON := runCommand(t, log, "replay", policy, "-"), runCommand(t, log, "replay --json", policy, "-")
		if !strings.Contains(text.stdout, "tool="+strconv.Quote(tool)) || !json.Valid([]byte(asJSON.stdout)) {
			t.Errorf("%q: got %s\n%s", tool, text.stdout, asJSON.stdout)
		}
		all := text.stdout + text.stderr + asJSON.stdout + asJSON.stderr
		if strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%q reaches the terminal: %q", tool, all)
		}
	}
}
