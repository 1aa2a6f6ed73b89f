package accesslog_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// parseSchema returns the values of the schema's constants by their type, and those of the keys under "Key". It reads
// the source, so that a new constant fails the test until a request here produces it.
func parseSchema(t *testing.T) map[string][]string {
	file, err := parser.ParseFile(token.NewFileSet(), "../../telemetry/schema.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	constants := map[string][]string{}
	for node := range ast.Preorder(file) {
		spec, isValue := node.(*ast.ValueSpec)
		if !isValue || len(spec.Values) != 1 {
			continue
		}
		if literal, isLiteral := spec.Values[0].(*ast.BasicLit); isLiteral {
			group := fmt.Sprint(spec.Type)
			if strings.HasPrefix(spec.Names[0].Name, "Key") {
				group = "Key"
			}
			constants[group] = append(constants[group], strings.Trim(literal.Value, `"`))
		}
	}
	return constants
}

// The proxy has no cluster for the global bucket, so a call that is charged to it fails.
const roundTripPolicy = `{
	"secret": "a secret for these tests", "hold_headers": true, "global": {"cluster": "missing"}, "log_identities": "plan",
	"endpoints": {"mcp": {"paths": "/{site}/mcp"}, "api": {"paths": "/api", "protocol": "http"}},
	"identities": {"plan": {"claims": "plan"}, "paid_seats": {"claims": "seats"}},
	"buckets": {
		"rows": {"match": {"tool": "export"}, "per": "caller", "limit": {"from": "paid_seats", "default": 1}, "cost": {"export": {"argument": "rows"}}},
		"credits": {"match": {"tool": "ask"}, "limit": 100, "window": "1d", "cost": 25, "refund": "errors"},
		"shadow": {"match": {"prompt": "*"}, "limit": 0, "shadow": true},
		"shared": {"match": {"tool": "shared"}, "limit": 1, "scope": "global"}
	},
	"tiers": {"name": "pro", "match": {"plan": "pro"}, "base": 500},
	"overrides": {"name": "office", "match": {"ip": "192.0.2.1"}, "base": 600}
}`

// recordFilterLines returns the fields that the filter logs for requests that together use the whole schema.
func recordFilterLines(t *testing.T) (lines []string) {
	p, err := policy.Load([]byte(roundTripPolicy))
	if err != nil {
		t.Fatal(err)
	}
	clock := emulator.NewClock(time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC))
	started, err := emulator.Start(emulator.Native, emulator.Config{
		Clock: clock, Chain: []string{emulator.Auth, roundTripPolicy}, Workers: 1, StopHeaders: true,
	})
	if err != nil {
		t.Fatal(err)
	}
	proxy := &explain.Proxy{Proxy: started, Clock: clock}
	defer proxy.Close()
	formatCall := func(method, name string, rows int) string {
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{"name":%q,"arguments":{"rows":%d}}}`, method, name, rows)
	}
	claims := map[string]any{"sub": "ann", "plan": []any{"pro", "beta"}, "seats": 50.0}
	unverifiedJWT := emulator.Headers{{"authorization", "Bearer eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln"}}
	for _, request := range []explain.HTTPRequest{
		{Body: formatCall("tools/call", "export", 7)},
		{Body: formatCall("tools/call", "export", 70)},
		{Body: formatCall("prompts/get", `a "b" verdict=failed`, 0)},
		{Body: formatCall("tools/call", "shared", 0)},
		{Body: "[" + formatCall("tools/call", "export", 2) + "," + formatCall("tools/call", "a:b,c", 0) + "]"},
		{Body: `{"jsonrpc":"2.0","method":"notifications/initialized"}`, Headers: unverifiedJWT},
		{Body: formatCall("tools/call", "ask", 0)},
		{Body: "{]"},
		{URL: "/api?_method=DELETE", Body: "{}"},
		{Verb: "OPTIONS", Headers: emulator.Headers{{"origin", "https://a.example"}, {"access-control-request-method", "POST"}}},
	} {
		request.HasBody = request.Body != ""
		if request.URL == "" {
			request.URL = "/shop/mcp"
		}
		attributes := explain.Attributes{IP: netip.MustParseAddr("192.0.2.1")}
		if request.Headers == nil {
			attributes.Claims = claims
		}
		example := explain.Example{Request: attributes.NewRequest(p), Body: request.Body}
		example.Headers = request.BuildEnvoyHeaders()
		stream := proxy.Send(example)
		lines = append(lines, explain.ReadLogFields(stream))
		if stream.Response == nil {
			stream.Respond(emulator.Response{Status: 200, Headers: emulator.Headers{{"content-encoding", "gzip"}}})
			stream.RespondData("compressed", true)
			lines = append(lines, explain.ReadLogFields(stream))
		}
	}
	return lines
}

// readEntry passes one line through a Log, and calls visit with its entry.
func readEntry(t *testing.T, line string, visit func(*accesslog.Entry)) {
	t.Helper()
	var log accesslog.Log
	defer log.Close()
	if err := log.Add("log", strings.NewReader("time=2027-03-01T00:00:09Z "+line)); err != nil || log.Lines.Requests != 1 {
		t.Fatalf("got %+v and %v from %s", log.Lines, err, line)
	}
	if err := log.ForEach(visit); err != nil {
		t.Fatal(err)
	}
}

// getEntryValue returns the text of the Entry field that is named like key.
func getEntryValue(e *accesslog.Entry, key string) string {
	if key == telemetry.KeyAt {
		return strconv.FormatInt(e.At.Microseconds(), 10)
	}
	return reflect.ValueOf(*e).FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, key) }).String()
}

func TestLog_RoundTripsEverySchemaKey(t *testing.T) {
	schema := parseSchema(t)
	// Entry omits these, since replay computes them again. A cases file reads them with Field.
	omittedKeys := []string{telemetry.KeyCost, telemetry.KeyLimit, telemetry.KeyRemaining}
	seen := map[string][]string{}
	for _, line := range recordFilterLines(t) {
		readEntry(t, line, func(e *accesslog.Entry) {
			seen["Verdict"] = append(seen["Verdict"], strings.Clone(string(e.Verdict)))
			// unread starts as the line, and loses each field that is read back.
			unread := " " + line + " "
			checkField := func(key, value string) {
				before := len(unread)
				for _, written := range []string{value, strconv.Quote(value)} {
					unread = strings.Replace(unread, " "+key+"="+written+" ", " ", 1)
				}
				if len(unread) == before {
					t.Errorf("read %s as %q from %s", key, value, line)
				}
			}
			for _, key := range schema["Key"] {
				value := accesslog.FindField(line, key)
				if value == "" {
					continue
				}
				seen["Key"] = append(seen["Key"], key)
				if !slices.Contains(omittedKeys, key) {
					value = getEntryValue(e, key)
				}
				checkField(key, value)
			}
			for _, field := range e.Identities {
				seen["IdentityField"] = append(seen["IdentityField"], strings.Clone(string(field.Field)))
				checkField(accesslog.FormatIdentityKey(field.Identity, field.Field), field.Text)
			}
			if unread != " " {
				t.Errorf("%q was not read from %s", unread, line)
			}
		})
	}
	for _, group := range []string{"Key", "Verdict", "IdentityField"} {
		got, expected := slices.Compact(slices.Sorted(slices.Values(seen[group]))), slices.Sorted(slices.Values(schema[group]))
		if len(expected) == 0 || !slices.Equal(got, expected) {
			t.Errorf("%s: read back %v, expected %v", group, got, expected)
		}
	}
}
