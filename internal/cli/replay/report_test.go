package replay

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// formatLine returns an admitted call of the tool "a" by a verified caller. extraFields override the other fields.
func formatLine(after time.Duration, caller int, extraFields string) string {
	at := logStartTime.Add(after)
	return fmt.Sprintf("time=%s client=192.0.2.1 verb=POST host=h status=200 flags=- ms=5 verdict=admitted class=submission method=tools/call "+
		"tool=a caller=id-%016[2]x endpoint=mcp caller_label=id-%016[2]x at=%d %s\n", at.Format(time.RFC3339Nano), caller, at.UnixMicro(), extraFields)
}

func formatLines(count, caller int, extraFields string) string {
	return strings.Repeat(formatLine(0, caller, extraFields), count)
}

func loadWithoutPreset(t *testing.T, buckets string) Policy {
	return loadPolicy(t, "preset: none\nsecret: a secret for these tests\nendpoints: {mcp: {paths: /mcp}}\n"+buckets)
}

func TestReplay_PeaksIgnoreLimit(t *testing.T) {
	var log string
	for caller := 1; caller <= 200; caller++ {
		log += formatLines(caller, caller, "") + formatLine(time.Minute, caller, "")
	}
	b := replayLogs(t, loadWithoutPreset(t, "buckets: {b: {per: caller, limit: 150}}"), Options{Top: 1}, log).findBucket("b")
	expected := &Peak{Median: 100, P99: 198, Max: 200, Bins: []Bin{
		{1, 1, 199}, {2, 1, 198}, {5, 3, 195}, {10, 5, 190}, {20, 10, 180}, {50, 30, 150}, {100, 50, 100}, {150, 50, 50}, {200, 50, 0},
	}}
	if !reflect.DeepEqual(b.Peak, expected) {
		t.Errorf("got %+v, expected %+v", b.Peak, expected)
	}
	if b.Calls != 20300 || b.RejectedCalls != 1275 || b.Callers != 200 || b.RejectedCallers != 50 {
		t.Errorf("got %+v", b)
	}
	if got := fmt.Sprint(b.TopCallers); got != "[{id-00000000000000c8 200 map[] 150 201 50}]" {
		t.Errorf("the top callers are %s", got)
	}
}

func TestReplay_SharedBucket(t *testing.T) {
	log := formatLines(2, 1, "") + formatLines(2, 2, "") + formatLines(1, 3, "tool=b")
	b := replayLogs(t, loadWithoutPreset(t, "buckets: {b: {per: tool, limit: 3}}"), Options{Top: 5}, log).findBucket("b")
	if got := fmt.Sprint(b.Callers, b.RejectedCallers, b.TopCallers); got != "3 1 [{everyone 4 map[tool:a] 3 4 1} {everyone 1 map[tool:b] 3 1 0}]" {
		t.Errorf("got %s", got)
	}
}

func TestReplay_ProxiesShareOnlyGlobalCounts(t *testing.T) {
	p := loadWithoutPreset(t, `
global: {cluster: c}
buckets:
  local: {match: {tool: a}, per: caller, limit: 3}
  global: {match: {tool: b}, per: caller, limit: 3, scope: global}`)
	log := func(proxy string) string { return formatLines(4, 1, "remaining="+proxy) + formatLines(2, 1, "tool=b") }
	report := replayLogs(t, p, Options{}, log("1"), log("2"), log("3"))
	local, global := report.findBucket("local"), report.findBucket("global")
	if got := fmt.Sprint(local.RejectedCalls, local.Peak.Max, global.RejectedCalls, global.Peak.Max); got != "3 4 3 6" {
		t.Errorf("rejections and peak of each: %s", got)
	}
}

func TestReplay_MaxCallersIsLocalOnly(t *testing.T) {
	var log string
	for caller := range 500 {
		log += formatLine(0, caller, "")
	}
	const buckets = "max_callers: 10\nglobal: {cluster: c}\nbuckets: {b: {per: caller, limit: 1, scope: %s}}"
	if b := replayLogs(t, loadWithoutPreset(t, fmt.Sprintf(buckets, "global")), Options{}, log).findBucket("b"); b.RejectedCalls > 0 {
		t.Errorf("got %+v", b)
	}
	b := replayLogs(t, loadWithoutPreset(t, fmt.Sprintf(buckets, "local")), Options{}, log).findBucket("b")
	if b.RejectedCalls == 0 || !strings.Contains(fmt.Sprint(b.Caveats), "max_callers") {
		t.Errorf("got %+v", b)
	}
}

func TestReplay_PermitDuration(t *testing.T) {
	p := loadWithoutPreset(t, "buckets: {b: {per: caller, limit: 1, algorithm: in_flight}}")
	for envoy, releaseTime := range map[string]time.Duration{
		"flags=- ms=5000":    5 * time.Second,
		"flags=- ms=7200000": 2 * time.Hour,
		"flags=DC ms=5000":   65 * time.Second,
	} {
		first := strings.Replace(formatLine(0, 1, ""), "flags=- ms=5", envoy, 1)
		for after, rejected := range map[time.Duration]int{releaseTime - time.Millisecond: 1, releaseTime: 0} {
			if got := replayLogs(t, p, Options{}, formatLine(after, 1, "")+first).Verdicts.Rejected; got != rejected {
				t.Errorf("%s: %d rejected after %s", envoy, got, after)
			}
		}
	}
}

func TestReplay_OnlyDownstreamFlagsAreDisconnects(t *testing.T) {
	p := loadWithoutPreset(t, "buckets: {b: {per: caller, limit: 1, window: 1h}}")
	// A 503 refunds the first call, so the second is admitted. After a disconnect the first call stays charged.
	for flags, expectedRejections := range map[string]int{
		"-": 0, "UT": 0, "UMSDR": 0, "URX,UMSDR": 0, "UpstreamMaxStreamDurationReached": 0, "UpstreamRemoteReset": 0,
		"DC": 1, "DR": 1, "DI,DC": 1, "DR,UMSDR": 1,
		"DownstreamConnectionTermination": 1, "DelayInjected,DownstreamRemoteReset": 1,
	} {
		first := strings.Replace(formatLine(0, 1, ""), "status=200 flags=-", "status=503 flags="+flags, 1)
		if got := replayLogs(t, p, Options{}, first+formatLine(time.Second, 1, "")).Verdicts.Rejected; got != expectedRejections {
			t.Errorf("flags=%s: got %d rejections, expected %d", flags, got, expectedRejections)
		}
	}
}

func TestReplay_ReportsMissingData(t *testing.T) {
	full := formatLine(0, 1, "org_label=id-0000000000000002")
	bare := full[strings.Index(full, "verdict="):]
	for _, c := range []struct{ bucket, log, notEvaluated, note string }{
		{"per: arguments.repo", full, "arguments.repo", ""},
		{"match: {resource: 'file:*'}", full, "URI", ""},
		{"per: team", full, "no line has team_label", ""},
		{"match: {org: acme}", full, "log_identities", ""},
		{"limit: {from: org, default: 1}", full, "no line has org_limit", ""},
		{"per: ip", bare, "client's address", ""},
		{"match: {verb: POST}", bare, "verb", ""},
		{"algorithm: in_flight", bare, "how long", ""},
		{"per: ip", bare + full, "", "It skipped 1 line: the log does not have the client's address."},
		{"per: caller, callers_per_address: 2", bare, "", "callers_per_address was skipped for 1 line"},
		{"unless: {has: team}", full, "", "No line has team_label"},
		{"cost: {a: {argument: rows}}", full, "", "The default cost was taken for 1 call"},
		{"actual_cost: {header: x-cost}", full, "", "actual costs"},
		{"refund: errors", full, "", "an error inside"},
		{"before_auth: true", full + "time=1 status=401\n", "", "1 request with status 401 or 403"},
		{"window: 1d", full, "", "shorter than the window of b"},
		{"per: org", strings.Replace(full, "admitted", "refused", 1), "", "access_log: refusals"},
		{"per: org", formatLine(0, 1, "org_label=id-0000000000000002 class="), "", "before the body was read"},
		{"per: caller", formatLine(0, 1, "batch=3 messages=1:request:ping:"), "", "not listed in full"},
		{"per: caller", formatLine(0, 1, "tool=wrap"), "", "1 call of a wrapper"},
		{"per: caller", full, "", "No request is known to be in the tier gold"},
	} {
		if !strings.Contains(c.bucket, "limit:") {
			c.bucket += ", limit: 5"
		}
		report := replayLogs(t, loadWithoutPreset(t, "identities: {org: {claims: org}, team: {claims: team}}\nunwrap: {wrap: name}\n"+
			"tiers: [{name: gold, match: {org: acme}, base: 9}]\nbuckets: {b: {"+c.bucket+"}}"), Options{}, c.log)
		b := report.findBucket("b")
		if !strings.Contains(b.NotEvaluated, c.notEvaluated) || (b.NotEvaluated == "") != (c.notEvaluated == "") ||
			!strings.Contains(fmt.Sprint(b.Caveats, report.Notes), c.note) {
			t.Errorf("%s: got %+v and %q", c.bucket, b, report.Notes)
		}
	}
}

func TestReplay_AgainstListsChangedCallers(t *testing.T) {
	old := loadWithoutPreset(t, "buckets: {a: {match: {tool: a}, per: caller, limit: 5}, b: {match: {tool: b}, per: caller, limit: 1}}")
	current := loadWithoutPreset(t, "buckets: {a: {match: {tool: a}, per: caller, limit: 2}, c: {match: {tool: b}, per: caller, limit: 2}}")
	log := formatLines(9, 1, "") + formatLines(2, 2, "") + formatLines(3, 3, "tool=b")
	got := replayLogs(t, current, Options{Against: &old, Top: 5}, log).Against
	expected := []Change{{"id-0000000000000001", 9, 3, 0, []string{"a"}}, {"id-0000000000000003", 3, 0, 1, []string{"b"}}}
	if !reflect.DeepEqual(got.Callers, expected) || got.NewlyRejected != 3 || got.NoLongerRejected != 1 || got.Changed != 2 {
		t.Errorf("got %+v", got)
	}
}

// No log makes a replay panic or miscount its lines.
func FuzzReplay(f *testing.F) {
	f.Add(formatLine(0, 1, "batch=2 messages=1:request:tools/call:a,1:response:: costs=b:4294967295 verbs=POST,PUT org_value=a,b org_limit=3"))
	f.Add(`{"duration":4294967295,"response_code":503,"mcplimit":"verdict=refused bucket=b caller=key-0000000000000001 endpoint=mcp at=4102444799999999"}`)
	f.Add(`[2027-03-01T00:00:00.000Z] "GET /mcp HTTP/2" 200 DC a - "-" 1 2 3 4 "-" "" "" "h" "u" c a a 1.2.3.4:5 - r verdict=admitted caller=ip-0000000000000001 endpoint=mcp`)
	f.Fuzz(func(t *testing.T, log string) {
		p := loadPolicy(t, `
identities: {org: {claims: org}}
buckets:
  b: {per: [caller, tool], limit: 5, algorithm: token_bucket, cost: {a: {argument: rows}}}
  c: {per: ip, limit: {from: org, default: 1}, algorithm: in_flight}`)
		traffic := NewTraffic()
		defer traffic.Close()
		if traffic.Add("log", strings.NewReader(log+"\n"+formatLine(0, 1, ""))) != nil {
			return // it began as a compressed file does
		}
		report, err := traffic.Replay(p, Options{Against: &p, Top: 3})
		if err != nil {
			t.Fatal(err)
		}
		lines := report.Lines
		if lines.Used+lines.Other+lines.Corrupt+lines.WithoutTime+lines.OtherEndpoint != lines.Read || report.Against.Changed > 0 ||
			slices.ContainsFunc(report.Buckets, func(b Bucket) bool { return b.RejectedCalls > b.Calls }) {
			t.Errorf("got %+v", report)
		}
	})
}
