package replay

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/policy"
)

func loadPolicy(t *testing.T, text string) Policy {
	t.Helper()
	sources, err := policyfile.Parse("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return Policy{Policy: sources[0].Policy, SecretValue: sources[0].Secret.Value}
}

func replayLogs(t *testing.T, p Policy, options Options, logs ...string) *Report {
	t.Helper()
	traffic := NewTraffic()
	defer traffic.Close()
	for i, log := range logs {
		if err := traffic.Add(fmt.Sprint("proxy", i), strings.NewReader(log)); err != nil {
			t.Fatal(err)
		}
	}
	report, err := traffic.Replay(p, options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func (r *Report) findBucket(name string) Bucket {
	if i := slices.IndexFunc(r.Buckets, func(b Bucket) bool { return b.Name == name }); i >= 0 {
		return r.Buckets[i]
	}
	return Bucket{}
}

var logStartTime = time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func generateMessage(random *rand.Rand) string {
	call := func(tool, arguments string) string {
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":{%s}}}`,
			random.IntN(1e9), tool, arguments)
	}
	return pickRandom(random,
		call("search", ""), call("search", ""), call("poll", ""), call(`odd, "name": 100% verdict=admitted`, ""),
		call("export", fmt.Sprintf(`"rows":%d`, random.IntN(900))), call("wrap", `"name":"search"`),
		`{"jsonrpc":"2.0","id":"a","method":"tools/list"}`, `{"jsonrpc":"2.0","method":"tools/list"}`,
		`{"jsonrpc":"2.0","id":"b","method":"prompts/get","params":{"name":"plan"}}`, `{"jsonrpc":"2.0","id":"c","result":{}}`)
}

func generateRequest(random *rand.Rand, p Policy) (example explain.Example, verb string, from netip.Addr) {
	request := explain.HTTPRequest{Verb: "POST", URL: pickRandom(random, "/mcp", "/mcp", "/shop/mcp"), HasBody: true}
	switch random.IntN(12) {
	case 0:
		request = explain.HTTPRequest{Verb: "GET", URL: "/mcp"}
	case 1, 2:
		request = explain.HTTPRequest{Verb: pickRandom(random, "GET", "POST"), URL: pickRandom(random, "/api/a", "/api/a?_method=DELETE")}
	case 3:
		request.Body = "[" + generateMessage(random) + "," + generateMessage(random) + "," + generateMessage(random) + "]"
	case 4:
		request.Body = "{]"
	default:
		request.Body = generateMessage(random)
	}
	attributes := explain.Attributes{IP: netip.MustParseAddr(pickRandom(random, "192.0.2.1", "10.0.0.1", "2001:db8::1", "2001:db8::2"))}
	switch user := random.IntN(4); random.IntN(8) {
	case 0, 1, 2:
		plan := []any{"free", "pro", "team-large", []any{"beta", "pro"}}[user]
		attributes.Claims = map[string]any{"sub": fmt.Sprint("user", user), "org": fmt.Sprint("org", user/2), "plan": plan, "bought": float64(4 + user)}
	case 3, 4:
		request.Headers = emulator.Headers{{"x-api-key", fmt.Sprint("key", user)}}
	case 5:
		request.Headers = emulator.Headers{{"x-api-key", fmt.Sprint("key", user)}, {"authorization", "Bearer key0"}}
	case 6:
		forgedPrefix := pickRandom(random, "forged", "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln")
		request.Headers = emulator.Headers{{"authorization", fmt.Sprint("Bearer ", forgedPrefix, random.IntN(1000))}}
	}
	example = explain.Example{Request: attributes.NewRequest(p.Policy), Body: request.Body}
	example.Headers = request.BuildEnvoyHeaders()
	return example, request.Verb, attributes.IP
}

// recordTraffic sends random requests through the filter, and returns their access log and the proxy, for its metrics.
// Some calls run for minutes, fail, or end in a client disconnect.
func recordTraffic(t *testing.T, p Policy) (string, *explain.Proxy) {
	proxy, err := explain.StartProxy(p.Policy, explain.Environment{Now: logStartTime}, explain.Runtime{Engine: emulator.Native, Workers: 3})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(proxy.Close)
	var log strings.Builder
	renews := slices.ContainsFunc(p.Buckets, func(b *policy.Bucket) bool { return b.RenewsPermits })
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		proxy.Clock.Advance(time.Duration(1+random.IntN(600)) * time.Millisecond)
		startTime := proxy.Clock.Now()
		example, verb, from := generateRequest(random, p)
		stream := proxy.Send(example)
		status := pickRandom(random, 200, 200, 200, 200, 200, 200, 202, 401, 404, 503, 0)
		// After a disconnect a permit can last up to a second longer, depending on when the proxy renews the others.
		if status == 0 && renews {
			status = 200
		}
		end := func() {
			flags := ""
			if stream.Response != nil {
				status = stream.Response.Status
			} else if status == 0 {
				flags = "DC"
			} else {
				stream.Respond(emulator.Response{Status: status})
				stream.RespondData("{}", true)
			}
			stream.Close()
			fmt.Fprintf(&log, "time=%s client=%s verb=%s host=localhost status=%d flags=%s ms=%d %s\n", startTime.Format(time.RFC3339Nano),
				from, verb, status, flags, proxy.Clock.Now().Sub(startTime).Milliseconds(), explain.ReadLogFields(stream))
		}
		if stream.Response != nil {
			end()
		} else {
			proxy.Clock.After(pickRandom(random, 0, 0, 30*time.Millisecond, 900*time.Millisecond, 4*time.Second, 150*time.Second), end)
		}
	}
	proxy.Clock.Advance(time.Hour)
	return log.String(), proxy
}

const commonPolicy = `
hold_headers: true
secret: a secret for these tests
status_tools: poll
unwrap: {wrap: name}
endpoints: {mcp: {paths: [/mcp, "/{site}/mcp"]}, api: {paths: /api/**, protocol: http}}
identities: {org: {claims: org}, plan: {claims: plan}, bought: {claims: bought}}
`

func TestReplay_ReproducesFilterVerdicts(t *testing.T) {
	for name, c := range map[string]struct{ policy, rejectingBuckets string }{
		"the preset":          {"base: 1\nbuckets: {catalog: {limit: base}}", "submission catalog"},
		"all in shadow":       {"base: 1\nshadow: true\nbuckets: {catalog: {limit: base}}", "submission catalog"},
		"algorithms":          {"buckets: {sliding: {per: caller, limit: 15, algorithm: sliding}, tokens: {per: ip, limit: 40, burst: 4, algorithm: token_bucket}}", "sliding tokens"},
		"in flight":           {"buckets: {a: {per: ip, limit: 4, window: 20s, algorithm: in_flight}}", "a"},
		"renewed permits":     {"buckets: {a: {per: caller, limit: 4, algorithm: in_flight}}", "a"},
		"refunds":             {"buckets: {hourly: {per: caller, limit: 60, window: 1h}, month: {limit: 700, window: 1mo}}", "hourly month"},
		"a shadow":            {"base: 2\nbuckets: {preview: {per: org, limit: 10, shadow: true}}", "submission preview"},
		"names":               {"buckets: {a: {per: [caller, tool], limit: 4}, b: {match: [{message: [notification, response]}, {prompt: plan}], per: site, limit: 9}}", "a b"},
		"verbs":               {"buckets: {a: {match: {verb: DELETE}, per: endpoint, limit: 5}, b: {match: {verb: GET}, unless: {ip: 10.0.0.0/8}, limit: 9}}", "a b"},
		"forged keys":         {"buckets: {attempts: {limit: 4}, submission: {limit: 4, callers_per_address: 2}}", "attempts submission_per_address submission_new_per_address"},
		"costs":               {"buckets: {credits: {per: caller, limit: 30, callers_per_address: 2, cost: {export: {argument: rows, per: 50}, search: 3, poll: 0}}}", "credits credits_per_address"},
		"limits from a claim": {"buckets: {a: {match: {has: org}, per: caller, limit: {from: bought, default: 1}}}", "a"},
		"global buckets":      {"global: {cluster: c}\nbuckets: {a: {per: org, limit: 150, window: 1d, scope: global, refund: never}}", "a"},
		"tiers": {`base: 1
buckets: {catalog: {limit: base}}
tiers: [{match: {plan: pro}, base: 4}, {name: teams, match: {plan: [pro, team-*]}, base: 2}, {match: {ip: 10.0.0.0/8}, base: unlimited}]
overrides: [{match: {org: org0}, limits: {submission: 0}, until: 2027-03-01T00:05:00Z}]`, "submission catalog"},
		"logged values": {"log_identities: plan\nbuckets: {a: {match: {plan: pro}, per: caller, limit: 5}}", "a"},
	} {
		t.Run(name, func(t *testing.T) {
			p := loadPolicy(t, commonPolicy+c.policy)
			log, proxy := recordTraffic(t, p)
			report := replayLogs(t, p, Options{}, log)
			if v := report.Verdicts; v != (Verdicts{Rejected: v.Rejected}) || report.Lines.Used != 3000 {
				t.Errorf("got %+v of %+v", v, report.Lines)
			}
			for _, b := range report.Buckets {
				metric := "mcplimit_bucket_calls_total;policy=default;bucket=" + b.Name + ";outcome="
				if expected := proxy.Metrics[metric+"refused"] + proxy.Metrics[metric+"would_refuse"]; b.RejectedCalls != int(expected) {
					t.Errorf("%s rejected %d calls in the filter, and %d in the replay", b.Name, expected, b.RejectedCalls)
				}
			}
			for bucket := range strings.FieldsSeq(c.rejectingBuckets) {
				if b := report.findBucket(bucket); b.RejectedCalls == 0 || b.RejectedCalls == b.Calls {
					t.Errorf("the traffic does not test %s: %+v", bucket, b)
				}
			}
		})
	}
}

// The calls that it rejected were not charged to the other buckets, whose verdicts would otherwise differ.
func TestReplay_KeepsRejectionsOfUnevaluatedBucket(t *testing.T) {
	p := loadPolicy(t, commonPolicy+"base: 2\nbuckets: {rows: {match: {arguments.rows: '*'}, per: caller, limit: 1}}")
	log, _ := recordTraffic(t, p)
	report := replayLogs(t, p, Options{}, log)
	if v := report.Verdicts; v.AsLogged == 0 || v.NewlyRejected+v.NoLongerRejected > 0 || report.findBucket("submission").RejectedCalls == 0 {
		t.Errorf("got %+v", v)
	}
}

func TestReplay_PredictsAnotherPolicy(t *testing.T) {
	const lowLimitPolicy = commonPolicy + "shadow: true\nbase: 2\nbuckets: {hourly: {per: org, limit: 300, window: 1h}, permits: {per: caller, limit: 3, window: 1m, algorithm: in_flight}}\n" +
		"overrides: [{match: {org: org1}, base: 5}]"
	highLimitLog, _ := recordTraffic(t, loadPolicy(t, commonPolicy+"shadow: true\nbase: 1000\nbuckets: {hourly: {per: org, limit: 100000}}"))
	ownLog, _ := recordTraffic(t, loadPolicy(t, lowLimitPolicy))
	got, expected := replayLogs(t, loadPolicy(t, lowLimitPolicy), Options{}, highLimitLog), replayLogs(t, loadPolicy(t, lowLimitPolicy), Options{}, ownLog)
	if got.Verdicts.Rejected != expected.Verdicts.Rejected || got.Verdicts.NewlyRejected != expected.Verdicts.Rejected || expected.Verdicts.Rejected == 0 {
		t.Errorf("got %+v, expected %+v", got.Verdicts, expected.Verdicts)
	}
}
