package reply_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/policy"
)

// loadPolicy returns a policy whose first endpoint uses the first of these replies, which is named r.
func loadPolicy(t *testing.T, replies string, settings ...string) *policy.Policy {
	t.Helper()
	p, err := policy.Load([]byte(`{` + strings.Join(settings, "") + `"endpoints": {"mcp": {"reply": "r"}}, "replies": {"r": ` + replies + `}}`))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func newOverLimit(p *policy.Policy, wait time.Duration) *reply.Values {
	return reply.NewOverLimitValues(p, &reply.Limit{Bucket: p.Bucket("catalog"), Quota: policy.Quota{Limit: 5, Burst: 5}, Window: time.Minute, Cost: 6, Reset: wait}, reply.AnyCode)
}

func renderReply(p *policy.Policy, values *reply.Values, client reply.Client) *reply.Response {
	return reply.Render(p, p.Endpoints[0].Reply, values, &client)
}

func newClient(id string) reply.Client {
	return reply.Client{Protocol: policy.MCP, Requests: []reply.Request{{ID: id, Method: "tools/call"}}}
}

func TestRender_SingleVariableKeepsTypeOrIsOmitted(t *testing.T) {
	p := loadPolicy(t, `{"body": {"id": "${id}", "all": ["${retry_after}", "${retry_after_ms}", "${code}", "${error_code}", "${status}", "${caller}",
		"${bucket}", "${limit}", "${window}", "${advice}"], "t\u0065xt": "${limit}/${window}s $x", "as is": [1.5, null, "\u0041", {}]}}`)
	waiting := newOverLimit(p, 1500*time.Millisecond+1)
	waiting.Caller = "ip-0"
	for _, c := range []struct {
		values       *reply.Values
		id, expected string
	}{
		{waiting, "1", `{"id":1,"all":[2,1501,"rate_limited",-32029,429,"ip-0","catalog",5,60,"Try again in 2s."],"t\u0065xt":"5/60s $x"`},
		{newOverLimit(p, 0), "", `{"all":["rate_limited",-32029,429,"catalog",5,60,"Waiting will not help."],"t\u0065xt":"5/60s $x"`},
		{reply.NewUnavailableValues(), `""`, `{"id":"","all":["rate_limit_unavailable",-32603,503],"t\u0065xt":"/s $x"`},
	} {
		if got, expected := string(renderReply(p, c.values, newClient(c.id)).Body), c.expected+`,"as is":[1.5,null,"\u0041",{}]}`; got != expected {
			t.Errorf("got  %s\nexpected %s", got, expected)
		}
	}
}

func TestRender_EscapesID(t *testing.T) {
	p := loadPolicy(t, `{"headers": {"x-id": "<${id}>"}, "body": ["${id}", "<${id}>"]}`)
	for id, expected := range map[string]struct{ text, header string }{
		`12345678901234567890`: {"12345678901234567890", "12345678901234567890"},
		`-1.0E+2`:              {"-1.0E+2", "-1.0E+2"},
		`""`:                   {},
		`"\u0061\/${code}"`:    {"a/${code}", "a/${code}"},
		`"\",\"\\"`:            {`","\`, `","\`},
		`"\r\na: é\u0000"`:     {"\r\na: é\x00", `\r\na: \u00e9\x00`},
		`"\ud800"`:             {"\uFFFD", `\ufffd`},
	} {
		response := renderReply(p, reply.NewUnavailableValues(), newClient(id))
		var got struct {
			id   json.RawMessage
			text string
		}
		err := json.Unmarshal(response.Body, &[]any{&got.id, &got.text})
		if header := response.Headers[1][1]; err != nil || string(got.id) != id || got.text != "<"+expected.text+">" || header != "<"+expected.header+">" {
			t.Errorf("%s: got %s and the header %q (%v)", id, response.Body, header, err)
		}
	}
}

func TestRender_Headers(t *testing.T) {
	const (
		isJSON = "[content-type application/json] "
		budget = "[x-ratelimit-limit 5] [x-ratelimit-remaining 0]"
		cors   = `"cors": {"origins": "https://*", "credentials": true},`
		expose = "[access-control-expose-headers Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, WWW-Authenticate]"
	)
	p := loadPolicy(t, "{}")
	for _, c := range []struct {
		reply, settings, origin string
		values                  *reply.Values
		expected                string
	}{
		{`{"body": 1}`, "", "", newOverLimit(p, 1), "429 [" + isJSON + budget + " [x-ratelimit-reset 1] [retry-after 1]]"},
		{`{"status": 403, "headers": {"a": "in ${retry_after}", "b": 2}}`, "", "", newOverLimit(p, 0), "403 [" + budget + " [b 2]]"},
		{`{"body": 1, "headers": {"Content-Type": "a/b"}}`, "", "", &reply.Values{Status: 401}, `401 [[content-type a/b] [www-authenticate Bearer realm="mcp"]]`},
		{`{}`, cors, "", reply.NewUnavailableValues(), "503 [[vary Origin]]"},
		{`{}`, cors, "https://a\n", reply.NewUnavailableValues(), `503 [[vary Origin] [access-control-allow-origin https://a\n] ` + expose + " [access-control-allow-credentials true]]"},
	} {
		response := renderReply(loadPolicy(t, c.reply, c.settings), c.values, reply.Client{Origin: c.origin})
		if got := fmt.Sprint(response.Status, response.Headers); got != c.expected {
			t.Errorf("%s\ngot  %s\nexpected %s", c.reply, got, c.expected)
		}
	}
}

func TestRender_FallbacksAndBatches(t *testing.T) {
	const chain = `{"status": 200, "methods": "tools/*", "otherwise": "s", "body": ["r", "${id}"]},
		"s": {"status": 202, "body": ["s", "${id}"]}, "http": {"body": ["http", "${id}"]}`
	call, ping := reply.Request{ID: "1", Method: "tools/call"}, reply.Request{ID: "2", Method: "ping"}
	one := func(protocol policy.Protocol, requests ...reply.Request) reply.Client {
		return reply.Client{Protocol: protocol, Requests: requests}
	}
	batch := func(requests ...reply.Request) reply.Client {
		return reply.Client{Protocol: policy.MCP, Requests: requests, IsBatch: true}
	}
	for _, c := range []struct {
		replies  string
		client   reply.Client
		expected string
	}{
		{chain, one(policy.MCP, call), `200 ["r",1]`},
		{chain, one(policy.MCP, ping), `202 ["s",2]`},
		{chain, one(policy.MCP), `429 ["http"]`},
		{chain, one(policy.MCPSSE, call), `429 ["http",1]`},
		{chain, one(policy.HTTP), `202 ["s"]`},
		{chain, batch(call), `200 [["r",1]]`},
		{chain, batch(call, ping), `200 [["r",1],["s",2]]`},
		{chain, batch(), `429 ["http"]`},
		{`{"body": {"id": null}}`, batch(call, ping), `429 {"id":null}`},
		{`{"methods": "tools/*", "otherwise": "s", "body": ["${id}"]}, "s": {}`, batch(call, ping, call), `429 [[1],[1]]`},
	} {
		p := loadPolicy(t, c.replies)
		response := renderReply(p, newOverLimit(p, 1), c.client)
		if got := fmt.Sprintf("%d %s", response.Status, response.Body); got != c.expected {
			t.Errorf("%+v: got %s, expected %s", c.client, got, c.expected)
		}
	}
}

func TestOverLimit_MessageRoundsWaitUp(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		algorithm    policy.Algorithm
		window, wait time.Duration
		limit        uint32
		expected     string
	}{
		{policy.Fixed, time.Second, 1, 5, "5 per second. Try again in 1 second."},
		{policy.Fixed, 90 * time.Second, time.Second + 1, 5, "5 per 90 seconds. Try again in 2 seconds."},
		{policy.Fixed, time.Hour, 2 * time.Minute, 5, "5 per hour. Try again in 120 seconds."},
		{policy.Fixed, 11 * time.Hour, 2*time.Minute + 1, 5, "5 per 11 hours. Try again in 3 minutes."},
		{policy.Fixed, day, time.Hour + 1, 5, "5 per day. Try again in 1 hour and 1 minute."},
		{policy.Fixed, 7 * day, 2*day - 1, 5, "5 per 7 days. Try again in 2 days."},
		{policy.InFlight, time.Minute, time.Second, 5, "5 at once. Try again in 1 second."},
		{policy.Fixed, time.Minute, 0, 5, "5 per minute. This request costs 6, and at most 5 is ever allowed. Waiting will not help."},
		{policy.Fixed, 30 * day, 27*day + 9*time.Hour + 1, 5, "5 per 30 days. Try again in 27 days and 10 hours."},
	} {
		limit := &reply.Limit{
			Bucket: &policy.Bucket{Name: "b", Algorithm: c.algorithm, Window: c.window}, Quota: policy.Quota{Limit: c.limit, Burst: c.limit}, Cost: 6, Reset: c.wait,
		}
		if got := reply.NewOverLimitValues(&policy.Policy{}, limit, reply.AnyCode).Message; got != "Rate limit exceeded for b: "+c.expected {
			t.Errorf("got %q, expected %q", got, c.expected)
		}
	}
	blocked := &reply.Limit{Bucket: &policy.Bucket{Name: "b", Window: time.Minute}, Cost: 1}
	if got := reply.NewOverLimitValues(&policy.Policy{}, blocked, reply.AnyCode).Message; got != "This request is blocked by the limit named b. Waiting will not help." {
		t.Errorf("a limit of 0 gives %q", got)
	}
}

func TestOverLimit_ErrorCodeByRevision(t *testing.T) {
	free, pinned := loadPolicy(t, "{}"), loadPolicy(t, "{}", `"error_code": -1,`)
	for revision, expected := range map[string]int{"": -32029, "2025-11-25": -32029, "3": -32029, "some-draft": -32029, " 2026-07-28": 429, "2030-01-01": 429} {
		limit, codes := &reply.Limit{Bucket: free.Bucket("catalog")}, reply.GetErrorCodes(revision)
		if got := [2]int{reply.NewOverLimitValues(free, limit, codes).ErrorCode, reply.NewOverLimitValues(pinned, limit, codes).ErrorCode}; got != [2]int{expected, -1} {
			t.Errorf("%q: got %v", revision, got)
		}
	}
}
