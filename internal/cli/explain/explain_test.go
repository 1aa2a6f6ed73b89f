package explain

import (
	"reflect"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/policy"
)

// Explain charges all the repeats in one reservation. The result must equal that of sending them one by one.
func TestExplain_MatchesRepeatedRequests(t *testing.T) {
	const call = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo"}}`
	env := Environment{Now: time.Date(2027, 1, 4, 10, 20, 30, 400, time.UTC), Seed: 1}
	for name, c := range map[string]struct {
		buckets, body string
		admittedCount uint32
	}{
		"the preset":              {``, call, 120},
		"a batch":                 {``, "[" + call + "," + call + "]", 60},
		"a limit of one":          {`"a": {"limit": 1}`, call, 1},
		"sliding, with a cost":    {`"a": {"limit": 20, "cost": 3, "algorithm": "sliding"}`, call, 6},
		"a burst":                 {`"a": {"limit": 100, "burst": 7, "algorithm": "token_bucket"}`, call, 7},
		"in flight":               {`"a": {"limit": 3, "algorithm": "in_flight"}`, call, 3},
		"before auth":             {`"attempts": {"limit": 4, "count": "requests"}`, call, 4},
		"more than attempts":      {`"submission": {"limit": 1300}`, call, 1300},
		"the longer of two waits": {`"a": {"limit": 5}, "b": {"limit": 5, "window": "1h"}`, call, 5},
		"a tighter one in shadow": {`"a": {"limit": 2, "shadow": true}, "b": {"limit": 9}`, call, 9},
		"global":                  {`"a": {"limit": 50, "cost": 7, "window": "24h", "scope": "global"}`, call, 7},
		"global, with leases":     {`"submission": {"limit": 900, "scope": "global"}`, call, 900},
		"global, before auth":     {`"a": {"limit": 3, "before_auth": true, "scope": "global"}`, call, 3},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := policy.Load([]byte(`{"secret": "s", "global": {"cluster": "c"}, "buckets": {` + c.buckets + `}}`))
			if err != nil {
				t.Fatal(err)
			}
			example := Example{Headers: emulator.Headers{{":method", "POST"}, {":path", "/mcp"}}, Body: c.body}
			got, err := Explain(p, env, example)
			if err != nil || got.AdmittedCount != c.admittedCount || got.Next == nil || got.Next.Reply == nil {
				t.Fatalf("got %+v and %v, expected a rejection after %d", got, err, c.admittedCount)
			}

			proxy, err := StartProxy(p, env, Runtime{Engine: emulator.Native, Workers: 1})
			if err != nil {
				t.Fatal(err)
			}
			for i := range c.admittedCount {
				if result := finishRequest(proxy.Send(example)); result.Reply != nil {
					t.Fatalf("call %d got %s", i+1, result.Reply.Body)
				}
			}
			if expected := finishRequest(proxy.Send(example)); !reflect.DeepEqual(*got.Next, expected) {
				t.Errorf("got %s, %s\nexpected %s, %+v", got.Next.Log, got.Next.Reply.Body, expected.Log, expected.Reply)
			}
		})
	}
}
