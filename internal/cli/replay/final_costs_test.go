package replay

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/emulator"
)

const actualCostKeys = "cost: 25, actual_cost: {meta: a.b/cost}, refund: errors"

func loadCreditsPolicy(t *testing.T, limit int, keys string) Policy {
	if !strings.Contains(keys, "match") {
		keys += ", match: {tool: a}"
	}
	return loadWithoutPreset(t, fmt.Sprintf("buckets: {b: {per: caller, window: 1d, limit: %d, %s}}", limit, keys))
}

// formatSequence returns one line a second, with each of extraFields. A leading response flag or status replaces the
// default one.
func formatSequence(extraFields []string) (log string) {
	for i, fields := range extraFields {
		line := formatLine(time.Duration(i)*time.Second, 1, fields)
		if first, _, _ := strings.Cut(fields, " "); strings.HasPrefix(first, "flags=") || strings.HasPrefix(first, "status=") {
			line = first + " " + line
		}
		log += line
	}
	return log
}

func TestReplay_FinalCharges(t *testing.T) {
	const (
		poll     = `class=status method=tasks/get tool="" `
		awaiting = " charges=b:25 awaiting=result"
	)
	asks := []string{"charges=b:7", "charges=b:40", "charges=b:0"}
	for name, row := range map[string]struct {
		keys     string
		lines    []string
		expected uint32
	}{
		"actual costs":        {actualCostKeys, asks, 47},
		"new price":           {"cost: 30", asks, 60},
		"refund never":        {"cost: 30, refund: never", asks, 90},
		"all refunded":        {actualCostKeys, []string{"charges=b:0"}, 0},
		"no field":            {actualCostKeys, []string{"", ""}, 50},
		"other bucket":        {actualCostKeys, []string{"charges=c:1"}, 25},
		"malformed":           {actualCostKeys, []string{"charges=b,b:x,b:99999999999999999999"}, 25},
		"status not refunded": {"cost: 30", []string{"status=500 charges=b:0"}, 30},
		"upstream reset":      {actualCostKeys, []string{"flags=UC" + awaiting, "flags=URX,UpstreamRemoteReset" + awaiting}, 0},
		"reset not refunded":  {"cost: 25", []string{"flags=UC" + awaiting}, 25},
		"reset after result":  {actualCostKeys, []string{"flags=UC charges=b:7"}, 7},
		"client disconnect":   {actualCostKeys, []string{"flags=DC" + awaiting}, 25},
		"task above cost":     {actualCostKeys, []string{"charges=b:25", poll, poll + "charges=b:375"}, 400},
		"task below cost":     {actualCostKeys, []string{"charges=b:25", "charges=b:1", poll + "charges=b:-18", "charges=b:30"}, 38},
		"task at new price":   {"cost: 30, refund: errors", []string{"charges=b:25", poll + "charges=b:375"}, 30},
		"failed task":         {"cost: 30, refund: errors", []string{"charges=b:25", poll + "charges=b:-25", "charges=b:25"}, 30},
		"task before log":     {actualCostKeys, []string{poll + "charges=b:-25", "charges=b:7"}, 7},
		"charged poll": {
			actualCostKeys + ", match: {endpoint: mcp}", []string{"charges=b:25", poll + "charges=b:25,b:375"}, 425,
		},
	} {
		for _, algorithm := range []string{"fixed", "sliding", "token_bucket"} {
			t.Run(name+"/"+algorithm, func(t *testing.T) {
				keys := row.keys + ", algorithm: " + algorithm
				log := formatSequence(row.lines)
				b := replayLogs(t, loadCreditsPolicy(t, 1000, keys), Options{Top: 1}, log).findBucket("b")
				if b.Peak.Max != row.expected || b.Callers != 1 {
					t.Errorf("got peak %d of %d callers, expected %d of 1", b.Peak.Max, b.Callers, row.expected)
				}
			})
		}
	}
}

func TestReplay_AdmitsByPolicyCost(t *testing.T) {
	log := formatSequence([]string{"charges=b:7", "charges=b:40", "charges=b:0"})
	for limit, expected := range map[int]int{72: 0, 71: 1} {
		b := replayLogs(t, loadCreditsPolicy(t, limit, actualCostKeys), Options{}, log).findBucket("b")
		if b.RejectedCalls != expected || len(b.Caveats) > 0 {
			t.Errorf("limit %d: got %+v, expected %d rejections and no caveat", limit, b, expected)
		}
	}
}

func TestReplay_MatchesFilterOnRoundsAndTasks(t *testing.T) {
	p := loadCreditsPolicy(t, 100, actualCostKeys)
	proxy, err := explain.StartProxy(p.Policy, explain.Environment{Now: logStartTime}, explain.Runtime{Engine: emulator.Native, Workers: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer proxy.Close()
	const call = `"tools/call","params":{"name":"a"}`
	var log strings.Builder
	for _, exchange := range [][2]string{
		{call, `"resultType":"input_required","requestState":"s"`},
		{call, `"_meta":{"a.b/cost":7}`},
		{call, `"resultType":"task","taskId":"x","status":"working"`},
		{call, `"resultType":"task","taskId":"y","status":"working"`},
		{`"tasks/get","params":{"taskId":"x"}`, `"taskId":"x","status":"failed"`},
		{`"tasks/get","params":{"taskId":"y"}`, `"taskId":"y","status":"completed","result":{"_meta":{"a.b/cost":68}}`},
		{call, `"_meta":{"a.b/cost":1}`},
		{call, ""}, // 76 are spent, so it is rejected
	} {
		proxy.Clock.Advance(time.Second)
		request := explain.HTTPRequest{
			URL: "/mcp", HasBody: true, Body: `{"jsonrpc":"2.0","id":1,"method":` + exchange[0] + "}",
			Headers: emulator.Headers{{"mcp-protocol-version", "2026-07-28"}},
		}
		attributes := explain.Attributes{Claims: map[string]any{"sub": "ann"}}
		example := explain.Example{Request: attributes.NewRequest(p.Policy), Body: request.Body}
		example.Headers = request.BuildEnvoyHeaders()
		stream := proxy.Send(example)
		if stream.Response == nil {
			stream.Respond(emulator.Response{Status: 200})
			stream.RespondData(`{"jsonrpc":"2.0","id":1,"result":{`+exchange[1]+"}}", true)
		}
		fmt.Fprintln(&log, "time="+proxy.Clock.Now().Format(time.RFC3339), "client=192.0.2.1", explain.ReadLogFields(stream))
		stream.Close()
	}
	report := replayLogs(t, p, Options{}, log.String())
	if b := report.findBucket("b"); report.Verdicts != (Verdicts{Rejected: 1}) || b.Peak.Max != 76+25 {
		t.Errorf("got %+v and peak %d from:\n%s", report.Verdicts, b.Peak.Max, &log)
	}
}
