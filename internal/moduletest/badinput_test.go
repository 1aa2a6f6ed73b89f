package moduletest

import (
	"bytes"
	"compress/gzip"
	"strconv"
	"strings"
	"testing"
	"time"
)

// messagePrefix starts a message, so that the id is scanned before any error in what follows.
const messagePrefix = `{"jsonrpc":"2.0","id":7,`

// newRawArgumentsCall returns a call whose arguments are text, which need not be valid JSON.
func newRawArgumentsCall(text string) request {
	return newPost(messagePrefix + `"method":"tools/call","params":{"name":"a","arguments":` + text + `}}`)
}

// encodeWide encodes ASCII text as UTF-16 or UTF-32. pattern is one encoded character, with "_" for its ASCII byte.
func encodeWide(text, pattern string) (encoded string) {
	for _, c := range text {
		encoded += strings.Replace(pattern, "_", string(c), 1)
	}
	return encoded
}

func compressGzip(text string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write([]byte(text)) // a write to a bytes.Buffer cannot fail
	writer.Close()
	return compressed.String()
}

type badInput struct {
	request
	cause string
	id    any // nil if the error comes before the id is scanned
}

func listBadInputs() map[string]badInput {
	good, padding := newToolCall("a").body, `"`+strings.Repeat("x", 200)+`",`
	long := strings.Repeat("x", 8<<10+1)
	declared := func(verb string) request {
		return newPost(good).withHeader(":method", verb).withHeader("content-length", strconv.Itoa(len(good)))
	}
	return map[string]badInput{
		"only white space":              {newPost(" \n"), "malformed", nil},
		"text":                          {newPost("hello"), "malformed", nil},
		"a form":                        {newPost("method=tools/call&name=a"), "malformed", nil},
		"two BOMs":                      {newPost("\ufeff\ufeff" + good), "malformed", nil},
		"UTF-16LE":                      {newPost(encodeWide(good, "_\x00")), "charset", nil},
		"UTF-16BE with a BOM":           {newPost("\xfe\xff" + encodeWide(good, "\x00_")), "charset", nil},
		"UTF-32LE":                      {newPost(encodeWide(good, "_\x00\x00\x00")), "charset", nil},
		"undeclared gzip":               {newPost(compressGzip(good)), "encoding", nil},
		"truncated":                     {newPost(messagePrefix + `"method":"tools/call"`), "malformed", 7},
		"truncated in a string":         {newPost(messagePrefix + `"method":"tools/ca`), "malformed", 7},
		"line comment":                  {newPost(messagePrefix + "\"method\":\"ping\" // \"\n}"), "malformed", 7},
		"block comment":                 {newRawArgumentsCall(`{/* }},"x":{{ */}`), "malformed", 7},
		"comment in a long value":       {newRawArgumentsCall(`[` + padding + `/* ] */ 1]`), "malformed", 7},
		"hash comment in a long value":  {newRawArgumentsCall(`[` + padding + "# \n1]"), "malformed", 7},
		"single quotes":                 {newPost(messagePrefix + `'method':'tools/call'}`), "malformed", 7},
		"single quotes in a long value": {newRawArgumentsCall(`[` + padding + `'a']`), "malformed", 7},
		"bare key":                      {newPost(messagePrefix + `method:"tools/call"}`), "malformed", 7},
		"trailing comma":                {newPost(messagePrefix + `"method":"ping",}`), "malformed", 7},
		"missing comma":                 {newPost(messagePrefix + `"method":"ping" "method":"tools/call"}`), "malformed", 7},
		"NaN":                           {newRawArgumentsCall(`NaN`), "malformed", 7},
		"NaN in a long value":           {newRawArgumentsCall(`[` + padding + `NaN]`), "malformed", 7},
		"mismatched brackets":           {newRawArgumentsCall(`[{]}`), "malformed", 7},
		"bad escape":                    {newRawArgumentsCall(`"\x41"`), "malformed", 7},
		"bad escape in a long value":    {newRawArgumentsCall(`[` + padding + `"\'"]`), "malformed", 7},
		"raw newline in a string":       {newRawArgumentsCall(`[` + padding + "\"a\nb\"]"), "malformed", 7},
		"invalid UTF-8 in a name":       {newPost(messagePrefix + "\"method\":\"tools/call\",\"params\":{\"name\":\"a\xff\"}}"), "ambiguous", 7},

		"empty batch":             {newPost(`[]`), "invalid", nil},
		"batch of numbers":        {newPost(`[1]`), "invalid", nil},
		"batch in a batch":        {newPost(`[[` + good + `]]`), "invalid", nil},
		"empty method":            {newRPC("").withID("7"), "invalid", 7},
		"method is a list":        {newPost(messagePrefix + `"method":["tools/call"]}`), "invalid", 7},
		"name is a list":          {newPost(messagePrefix + `"method":"tools/call","params":{"name":["a"]}}`), "invalid", 7},
		"name is a number":        {newPost(messagePrefix + `"method":"tools/call","params":{"name":1}}`), "invalid", 7},
		"params by position":      {newPost(messagePrefix + `"method":"tools/call","params":["a",{}]}`), "invalid", 7},
		"two methods":             {newPost(messagePrefix + `"method":"ping","method":"tools/call"}`), "ambiguous", 7},
		"two methods, escaped":    {newPost(messagePrefix + `"method":"ping","\u006dethod":"tools/call"}`), "ambiguous", 7},
		"Method":                  {newPost(messagePrefix + `"Method":"tools/call"}`), "ambiguous", 7},
		"two params":              {newPost(messagePrefix + `"method":"tools/call","params":{"name":"a"},"params":{"name":"b"}}`), "ambiguous", 7},
		"long s in params":        {newPost(messagePrefix + `"method":"tools/call","paramſ":{"name":"b"}}`), "ambiguous", 7},
		"params in params":        {newPost(messagePrefix + `"method":"tools/call","params":{"name":"a","params":{"name":"b"}}}`), "ambiguous", 7},
		"two names":               {newRawArgumentsCall(`{},"name":"b"`), "ambiguous", 7},
		"name, then null":         {newRawArgumentsCall(`{},"name":null`), "ambiguous", 7},
		"NAME after a long value": {newRawArgumentsCall(`[` + padding + `1],"NAME":"b"`), "ambiguous", 7},
		"two URIs":                {newPost(messagePrefix + `"method":"resources/read","params":{"uri":"a:","Uri":"b:"}}`), "ambiguous", 7},
		"two ids":                 {newPost(messagePrefix + `"id":7,"method":"ping"}`), "ambiguous", nil},
		"a line in a name":        {newToolCall(`a\nb`).withID("7"), "ambiguous", 7},
		"id after the error":      {newPost(`{"method":"ping","method":"tools/call","id":7}`), "ambiguous", 7},
		"ambiguous, in a batch":   {newPost(`[{"method":"ping"},{"method":"ping","METHOD":"tools/call"}]`), "ambiguous", nil},

		"GET with a body":     {declared("GET"), "unexpected_body", nil},
		"DELETE with a body":  {declared("DELETE"), "unexpected_body", nil},
		"OPTIONS with a body": {declared("OPTIONS"), "unexpected_body", nil},
		"method override":     {newRequest("GET", "/mcp").withHeader("x-http-method-override", "POST"), "method_override", nil},
		"x-http-method":       {newRequest("GET", "/mcp").withHeader("x-http-method", "POST"), "method_override", nil},
		"x-method-override":   {newRequest("GET", "/mcp").withHeader("x-method-override", "POST"), "method_override", nil},
		"WebSocket":           {newRequest("GET", "/mcp").withHeader("connection", "Upgrade").withHeader("upgrade", "WebSocket"), "websocket", nil},
		"three credentials":   {newRequest("GET", "/mcp").withKey("1").withExtraHeader("authorization", "Bearer 2").withExtraHeader("x-api-key", "3"), "too_many_credentials", nil},

		"gzip":                {newPost(compressGzip(good)).withHeader("content-encoding", "gzip"), "encoding", nil},
		"a second coding":     {newPost(good).withHeader("content-encoding", "identity").withExtraHeader("content-encoding", "br"), "encoding", nil},
		"a list of coding":    {newPost(good).withHeader("content-encoding", "identity, DEFLATE"), "encoding", nil},
		"UTF-16, declared":    {newPost(encodeWide(good, "_\x00")).withHeader("content-type", "application/json; charset=utf-16le"), "charset", nil},
		"a high bit in ASCII": {newToolCall("é").withID("null").withHeader("content-type", "application/json; charset=us-ascii"), "charset", nil},
		"a name in Latin-1":   {newToolCall("é").withID("null").withHeader("content-type", "application/json; charset=ISO-8859-1"), "charset", nil},
		"UTF-7":               {newToolCall("+AGE-").withHeader("content-type", `application/json;CHARSET="UTF-7"`), "charset", nil},
		"a second charset":    {newToolCall("+AGE-").withHeader("content-type", `application/json; charset=utf-8; charset=utf-7`), "charset", nil},
		"a spaced charset":    {newToolCall("+AGE-").withHeader("content-type", "application/json;\tcharset = utf-7"), "charset", nil},
		"a second type":       {newToolCall("+AGE-").withExtraHeader("content-type", `application/json; charset=utf-7`), "charset", nil},

		"body over max_body": {newLargeToolCall("a", 1<<20+100).withID("7"), "body_too_large", 7},
		"101 messages":       {newRepeatedBatch(101, newRPC("ping")), "batch_too_large", nil},
		"deep nesting":       {newRawArgumentsCall(strings.Repeat("[", 10001) + strings.Repeat("]", 10001)), "too_deep", 7},
		"many members":       {newPost(messagePrefix + strings.Repeat(`"a":1,`, 50000) + `"method":"ping"}`), "outline_too_large", 7},
		"huge id":            {newToolCall("a").withID(`"` + long + `"`), "outline_too_large", nil},
		"huge method":        {newRPC(long).withID("7"), "outline_too_large", 7},
		"padded name":        {newToolCall(strings.Repeat(" ", 9<<10) + "a").withID("7"), "outline_too_large", 7},
	}
}

func getExpectedStatus(cause string) (status, code int) {
	switch {
	case cause == "malformed":
		return 400, -32700
	case cause == "encoding" || cause == "charset":
		return 415, -32600
	case strings.HasSuffix(cause, "too_large") || cause == "too_deep":
		return 413, -32600
	}
	return 400, -32600
}

func TestBadInput_RejectedWithCauseAndSpendsOnlyAttempts(t *testing.T) {
	g := startGateway(t, buildPolicy("attempts: {limit: 20, before_auth: true}, calls: {per: caller, limit: 1}")+"max_body: 1MiB")
	runSubtests(g, listBadInputs(), func(row badInput) {
		g.advanceClock(time.Minute)
		status, code := getExpectedStatus(row.cause)
		metric, framings := "bad_requests_total;cause="+row.cause, row.listFramings()
		before := g.getMetric(metric)
		for _, r := range framings {
			g.roundTrip(r).requireFields(fields{
				"reached_upstream": false, "status": status, "content-type": "application/json", "retry-after": nil,
				"$.jsonrpc": "2.0", "$.id": row.id, "$.error.code": code, "$.error.data.code": row.cause,
				"log.verdict": "bad_request", "log.cause": row.cause,
			})
		}
		g.checkMetrics(map[string]int{metric: before + len(framings)})
		g.requireAdmitted(1, newToolCall("a")).requireFields(fields{"x-ratelimit-limit": 1})
		for range 19 - len(framings) {
			g.requireRejected(newToolCall("a"), "calls")
		}
		g.requireRejected(newToolCall("a"), "attempts")
	})
}

func TestBadInput_PassesUnchangedInShadow(t *testing.T) {
	g := startGateway(t, "shadow: true\nmax_body: 1MiB", useTwoStages)
	runSubtests(g, listBadInputs(), func(row badInput) {
		g.requireAdmitted(1, row.withChunkSize(4099)).requireFields(fields{"log.cause": row.cause})
	})
}

// The server may have acted on the headers, so the charge stands.
func TestBadInput_UndeclaredBodyIsDropped(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1}"))
	for _, verb := range []string{"GET", "HEAD", "DELETE", "OPTIONS"} {
		for _, r := range newToolCall("a").withHeader(":method", verb).listFramings() {
			g.advanceClock(time.Minute)
			if x := g.roundTrip(r).requireFields(fields{"reached_upstream": false, "status": 400, "log.cause": "unexpected_body"}); len(x.Upstream.Body) > 0 {
				t.Errorf("the server got %q: %v", x.Upstream.Body, x)
			}
			g.requireRejected(newToolCall("a"), "b")
		}
	}
}

// Such a syntax error cannot change where the value ends, and the server will fail to parse it.
func TestBadInput_SyntaxErrorInLongValueIsCharged(t *testing.T) {
	g := startGateway(t, "buckets: {attempts: {count: requests}}")
	for _, syntaxError := range []string{`{]`, `"\u12"`, `1.e`} {
		g.checkCharged(newRawArgumentsCall(`["`+strings.Repeat("x", 200)+`",`+syntaxError+`]`), "attempts", "submission").requireFields(fields{"log.tool": "a"})
	}
}

func TestBadInput_TrailingTextNeverReachesUpstream(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1}"))
	for _, tail := range []string{"x", newToolCall("b").body, " \n]", "\x00", "\u00a0"} {
		g.advanceClock(time.Minute)
		r := newPost(newToolCall("a").body + tail)
		g.roundTrip(r).requireFields(fields{"reached_upstream": false, "status": 400, "$.id": 1, "$.error.data.code": "malformed"})

		// In a later chunk it comes too late to stop the first message, so the charge stands.
		x := g.sendRequest(r.withChunkSize(len(newToolCall("a").body)))
		if got := strings.TrimRight(string(x.Upstream.Body), " \n"); got != newToolCall("a").body || x.isPending() {
			t.Errorf("the server got %q: %v", got, x)
		}
		x.Close()
		g.requireRejected(newToolCall("a"), "b")
	}
}

func TestBadInput_OversizedRejectedImmediately(t *testing.T) {
	g := startGateway(t, "")
	declared := g.sendHeaders(newToolCall("a").withHeader("content-length", "16777217"))
	declared.Data(messagePrefix, false)
	declared.requireFields(fields{"status": 413, "$.id": 7, "$.error.data.code": "body_too_large"})

	g.sendHeaders(declared.request.withHeader("expect", "100-continue")).requireFields(fields{"status": 413})

	deep := g.sendHeaders(newToolCall("a"))
	deep.Data(messagePrefix+`"params":`+strings.Repeat("[", 20000), false)
	deep.requireFields(fields{"status": 413, "$.error.data.code": "too_deep"})
}

func TestInput_AtSizeLimitsIsAdmitted(t *testing.T) {
	g := startGateway(t, "")
	fill := 16<<20 - len(newRawArgumentsCall(`""`).body)
	g.requireAdmitted(1, newRawArgumentsCall(`"`+strings.Repeat("x", fill)+`"`).withChunkSize(48<<10))
	g.roundTrip(newRawArgumentsCall(`"` + strings.Repeat("x", fill+1) + `"`).withChunkSize(48 << 10)).requireFields(fields{"status": 413})
	g.requireAdmitted(1, newRepeatedBatch(100, newRPC("ping")))
	g.requireAdmitted(1, newRawArgumentsCall(strings.Repeat("[", 9990)+strings.Repeat("]", 9990)))
	g.requireAdmitted(1, newToolCall(strings.Repeat("n", 8000)).withID(`"`+strings.Repeat("i", 8000)+`"`))
	g.requireAdmitted(1, newToolCall("a").withKey("1").withExtraHeader("x-api-key", "2").withExtraHeader("x-api-key", "1"))
}
