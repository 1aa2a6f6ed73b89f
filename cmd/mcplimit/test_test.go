package main

import (
	"strings"
	"testing"
)

// runTestCommand runs cases, which come on standard input, against a policy.
func runTestCommand(t *testing.T, policy, cases string) commandResult {
	return runCommand(t, cases, "test", writeTempFile(t, "policy.yaml", policy), "-")
}

func TestCases_FailureLocations(t *testing.T) {
	got := runTestCommand(t, "{secret: s, base: 1}", `# A comment
- {tool: a, expect: admitted}
- name: "The \e[31mrest"
  tool: a
  repeat: 4
  expect: admitted
- wait: 15s
- tool: a
  expect: {verdict: refused, retry_after: 60, headers: {x-none: 1}}
- {url: /mpc, expect: admitted}
`)
	const log = "  access log: verdict=refused bucket=submission class=submission method=tools/call tool=a caller=ip-"
	for _, expected := range []string{
		`stdin:3: "The \x1b[31mrest": request 2 of 4 differs, at 2026-01-01T00:00:00Z (and 2 more)` + "\n  verdict: expected admitted, got refused\n" + log,
		"stdin:8: request 1 of 1 differs, at 2026-01-01T00:00:15Z\n  retry_after: expected 60, got 45\n  headers.x-none: expected 1, got none\n" + log,
		"stdin:10: request 1 of 1 differs, at 2026-01-01T00:00:15Z\n  verdict: expected admitted, got unmatched\n",
	} {
		if !strings.Contains(got.stdout, expected) {
			t.Errorf("expected:\n%s\nin:\n%s", expected, got.stdout)
		}
	}
	if got.code != exitFailure || got.stderr != "mcplimit: 3 of 4 cases failed\n" {
		t.Errorf("got %+v", got)
	}
}

// Each row passes as it is, and fails once the part between « and » has the text after |.
func TestCases_EveryKeyHasEffect(t *testing.T) {
	const (
		one        = "buckets: {b: {per: caller, limit: 1}}"
		quota      = "buckets: {b: {limit: 2, window: 1d, refund: errors, actual_cost: {header: x-cost}}}"
		inFlight   = "buckets: {b: {limit: 1, algorithm: in_flight}}"
		tiered     = "{tiers: [{name: a, match: {ip: 10.0.0.1}}, {name: b, match: {ip: 10.0.0.2}}], overrides: {name: o, match: {verb: GET}, until: 2026-01-02}}"
		global     = "{secret: {env: UNSET_IN_TESTS}, global: {cluster: c}, buckets: {b: {limit: 3, scope: global}}}"
		firstCall  = "- {tool: a, expect: admitted}\n"
		secondCall = "- {tool: a, expect: admitted}\n"
	)
	for _, c := range [][2]string{
		{one, "- {tool: a, repeat: «1|2», expect: admitted}"},
		{one, "- {tool: a, expect: admitted, then: refused by «b|catalog»}"},
		{one, "- {tool: a, repeat: 3, every: «1m|1s», expect: admitted}"},
		{one, "- {tool: a, batch: «1|2», expect: admitted}"},
		{one, firstCall + "- wait: «1m|59s»\n" + secondCall},
		{one, firstCall + "- at: 2026-01-01T«01:01|01:00»:00+01:00\n" + secondCall},
		{one, firstCall + "- reload: {buckets: {b: {limit: «2|1»}}}\n" + secondCall},
		{one, firstCall + "- {tool: a, ip: «'::1'|127.0.0.1», expect: admitted}"},
		{one, firstCall + "- {tool: a, claims: {«sub|name»: 7}, expect: admitted}"},
		{one, firstCall + "- {tool: a, metadata: {envoy.filters.http.ext_authz: {«account|x»: a}}, expect: admitted}"},
		{one, firstCall + "- {tool: a, headers: {«X-Api-Key|x»: 007}, expect: admitted}"},
		{one, "- {tool: a, user: 'a:b', expect: admitted}\n- {tool: a, user: 'a:«c|b»', expect: admitted}"},
		{one, "- defaults: {claims: {sub: a}, tool: a}\n- expect: admitted\n- {claims: {sub: «b|a»}, expect: admitted}"},
		{one, "- &c {tool: a, claims: {sub: a}, expect: admitted}\n- {<<: *c, claims: {sub: «b|a»}}"},
		{one, "- {tool: a, headers: {x-api-key: «[a, b, c]|a»}, expect: bad_request}"},
		{"{identities: {caller: [peer, ip]}, " + one + "}", "- {tool: a, peer: 'x://a', expect: admitted}\n- {tool: a, peer: 'x://«b|a»', expect: admitted}"},
		{"buckets: {b: {limit: 0, match: {arguments.n: 5}}}", "- {tool: a, arguments: {n: «5|6»}, expect: refused}"},
		{"buckets: {b: {limit: 0, match: {prompt: p}}}", "- {method: prompts/get, params: {name: «p|q»}, expect: refused}"},
		{"buckets: {b: {limit: 0, match: {message: notification}}}", "- {method: «notifications/initialized|ping», expect: refused}"},
		{"buckets: {b: {limit: 0, match: {verb: DELETE}}}", "- defaults: {tool: a}\n- {verb: «DELETE|GET», expect: refused}"},
		{"{}", "- {body: {jsonrpc: '2.0', id: x, method: «ping|tools/list»}, expect: {verdict: admitted, log: {class: session}}}"},
		{"{}", "- {body: '{', expect: {verdict: bad_request, cause: «malformed|ambiguous»}}"},
		{"{}", "- {tool: 'a tier=x', expect: {verdict: admitted, tier: null, log: {tool: «a tier=x|a»}}}"},
		{"{}", "- {tool: a, expect: {verdict: admitted, spends: «[attempts, submission]|submission»}}"},
		{"buckets: {b: {limit: 0}}", "- {tool: a, expect: {verdict: refused, spends: «attempts|[attempts, submission]»}}"},
		{"buckets: {b: {limit: 0, shadow: true}}", "- {tool: a, expect: {verdict: would_refuse, spends: [attempts, submission«|, b»]}}"},
		{"buckets: {b: {per: tool, limit: 5}}", `- {body: [{id: 1, method: tools/call, params: {name: a}}, {id: 2, method: tools/call, params: {name: b}}], ` +
			"expect: {verdict: admitted, spends: [attempts, b, submission«|, b»]}}"},
		{"access_log: none", "- {url: /«mcp|health», expect: admitted}"},
		{"{preset: none, endpoints: {a: {paths: /mcp}}}", "- {url: /«mcp|health», expect: admitted}"},
		{"base: 0", "- {tool: a, expect: {verdict: refused, status: «200|429», retry_after: null}}"},
		{"base: 0", "- {tool: a, expect: {verdict: refused, headers: {X-RateLimit-Limit: «0|null»}}}"},
		{"base: 0", "- {tool: a, expect: {verdict: refused, body: {error: null, result.isError: «true|'true'»}}}"},
		{"base: 0", "- {tool: a, expect: {verdict: refused, body: {result.content.0.text: {contains: «not help|again»}}}}"},
		{tiered, "- {ip: 10.0.0.1, expect: {verdict: admitted, tier: «a|b», override: o}}"},
		{tiered, "- at: 2026-01-0«2|1»\n- {expect: {verdict: admitted, override: null}}"},
		{quota, "- {tool: a, repeat: 3, answer: {status: «503|200»}, expect: admitted}"},
		{quota, "- {tool: a, batch: 2, repeat: 3, answer: {«error|result»: {code: 1}}, expect: admitted}"},
		{quota, "- {tool: a, answer: {headers: {x-cost: «2|1»}}, expect: admitted, then: refused}"},
		{inFlight, "- {tool: a, answer: {after: 5s}, expect: admitted}\n- wait: «5s|4s»\n" + secondCall},
		{inFlight, "- {tool: a, answer: {after: 1h}, expect: {verdict: admitted, status: «200|201»}}"},
		{inFlight, "- {tool: a, answer: {hang_up: true}, expect: admitted}\n- wait: «2m|1s»\n" + secondCall},
		{global, "- {tool: a, repeat: 3, expect: admitted, then: refused}\n- wait: «1m|1s»\n" + secondCall},
	} {
		before, rest, _ := strings.Cut(c[1], "«")
		choices, after, _ := strings.Cut(rest, "»")
		passing, failing, _ := strings.Cut(choices, "|")
		if got := runTestCommand(t, c[0], before+passing+after); got.code != 0 {
			t.Errorf("%s: got %+v", c[1], got)
		}
		if got := runTestCommand(t, c[0], before+failing+after); got.code != exitFailure || !got.contains("differs") {
			t.Errorf("%s: the failing variant got %+v", c[1], got)
		}
	}
}

func TestCases_ValidationErrors(t *testing.T) {
	const ok = "- {tool: a, expect: admitted}\n"
	for _, c := range [][2]string{
		{"", "stdin:1: the file is empty"},
		{"# nothing\n", "stdin:1: the file is empty"},
		{"[]", "stdin:1: the file has no request"},
		{"- wait: 1s", "stdin:1: the file has no request"},
		{"base: 5", "stdin:1: expected a list of cases"},
		{ok + "---\n" + ok, "stdin:3: a second YAML document"},
		{ok + "-\n", "stdin:2: expected a map"},
		{ok + "- tool: a\n", "stdin:2: the case expects nothing"},
		{ok + "- tool: a\n  expekt: admitted", `stdin:3: unknown key "expekt"; did you mean "expect"?`},
		{ok + "- tool: a\n  tool: b", `stdin:3: mapping key "tool" already defined`},
		{"- expect:", "stdin:1: expect: expected text"},
		{"- expect: {}", `expect: the key "verdict" is missing`},
		{"- expect: amditted", `unknown verdict "amditted"; did you mean "admitted"?`},
		{"- expect: refused by submision", `unknown bucket "submision"; did you mean "submission"?`},
		{"- expect:\n    verdict: refused\n    retry-after: 3", `stdin:3: expect: unknown key "retry-after"; did you mean "retry_after"?`},
		{"- expect: {verdict: admitted, tier: pro}", `unknown tier "pro"; none is defined`},
		{"- expect: {verdict: admitted, tier: }", "tier: the value is missing"},
		{"- expect: {verdict: admitted, log: {teir: null}}", "log: a field of the log needs a value"},
		{"- expect: {verdict: admitted, body: {a: {contain: b}}}", `did you mean "contains"?`},
		{"- {expect: admitted, repeat: 0}", "repeat: expected a whole number from 1 to 1000000"},
		{"- {expect: admitted, wait: 1s}", "wait: is a step of its own"},
		{"- {expect: admitted, tool: a, method: b}", "method: cannot go with tool"},
		{"- {expect: admitted, arguments: {}}", "arguments: needs tool"},
		{"- {expect: admitted, claims: hunter2}", "claims: expected a map"},
		{"- {expect: admitted, headers: {x-api-key:hunter2}}", "write each header as NAME: VALUE"},
		{"- {expect: admitted, headers: 'x-api-key: hunter2'}", "headers: expected a map"},
		{"- {expect: admitted, metadata: {account: a}}", "metadata: name the filter"},
		{"- {expect: admitted, ip: nowhere}", "ip: expected an address"},
		{"- {expect: admitted, answer: {hang_up: true, status: 500}}", "hang_up: cannot go with status"},
		{"- defaults: {expect: admitted}", `defaults: unknown key "expect"`},
		{ok + "- defaults: {answer: {stats: 500}}", `stdin:2: answer: unknown key "stats"`},
		{"- wait: 5", `wait: expected a duration from 1ms to 400d, not "5"`},
		{"- at: tomorrow", "at: expected a time"},
		{ok + "- at: 2025-01-01", "stdin:2: at: the clock cannot go back from 2026-01-01T00:00:00Z"},
		{ok + "- reload: {bse: 1}", `stdin:2: reload: bse: unknown key "bse"`},
		{ok + "- reload: {tiers: [{match: {}}, {match: {verb: GET}}]}", `stdin:2: reload: tiers[1].match: the tier "2" can never apply`},
		{"- {expect: admitted, headers: {host: [a, b]}}", "the header Host is given twice"},
		{ok + "- reload: {secret: {env: A}}", "needs a restart"},
		{ok + "- at: 2030-01-01", "stdin:2: a file may span at most 400d"},
		{"- {expect: admitted, repeat: 1000000, every: 400d}", "a file may span at most 400d"},
		{"- {expect: admitted, tool: a, repeat: 1000, batch: 1001}", "at most 1000000 messages"},
		{"- {expect: admitted, repeat: 10001, answer: {after: 1s}}", "at most 10000 requests"},
		{"- {expect: admitted, repeat: 9999, body: " + strings.Repeat("x", 30_000) + "}", "at most 256 MiB"},
		{strings.Repeat("- reload: {}\n", 101), "stdin:101: a file may have at most 100 reloads"},
	} {
		if got := runCommand(t, c[0], "test mcp -"); got.code != exitFailure || !got.contains(c[1]) || got.stdout != "" || got.contains("hunter2") {
			t.Errorf("%.200s: got %+v, expected %q", c[0], got, c[1])
		}
	}
}
