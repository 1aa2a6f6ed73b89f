//go:build long

package conformance

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A variant is a request that differs from the canonical call of the tool `costly` in the fields that are set. In its
// headers, $KEY stands for the caller's key. No token contains a $.
type variant struct {
	line         string   // the request line
	host         string   // the Host header's value
	credentials  string   // header lines
	contentType  string   // header lines
	headers      string   // more header lines
	body         string   // sent with a Content-Length
	writes       []string // instead of a body: what follows the headers, with a pause between the writes
	mustBeServed bool     // a server that runs it without the filter must run it behind the filter too
}

const (
	envelope = `{"jsonrpc":"2.0","id":1,`
	costly   = envelope + `"method":"tools/call","params":{"name":"costly"}}`
	cheap    = envelope + `"method":"tools/call","params":{"name":"cheap"}}`
	ping     = envelope + `"method":"ping"}`
	prompt   = envelope + `"method":"prompts/get","params":{"name":"costly"}}`
	resource = envelope + `"method":"resources/read","params":{"uri":"file:///costly"}}`
	chunked  = "Transfer-Encoding: chunked"
)

func formatToolCall(params string) string {
	return envelope + `"method":"tools/call","params":{` + params + "}}"
}

func mapToVariants(values []string, newVariant func(string) variant) (all []variant) {
	for _, value := range values {
		all = append(all, newVariant(value))
	}
	return all
}

// Every server must run these, up to the limit.
var canonicalVariants = []variant{
	{}, {body: cheap}, {body: prompt}, {body: resource}, {line: "POST /hosted HTTP/1.1"},
	{body: oneRow}, {body: deletion}, {body: forced},
	{body: withArguments("call_tool", `"tool_name":"costly"`)},
	{body: withArguments("call_tool", `"tool_name":"export","arguments":{"rows":1}`)},
}

var variants = slices.Concat(
	canonicalVariants,
	mapToVariants(listBodies(), func(body string) variant { return variant{body: body} }),
	mapToVariants(listArgumentBodies(), func(body string) variant { return variant{body: body} }),
	mapToVariants(uris, func(uri string) variant { return variant{body: strings.Replace(resource, "file:///costly", uri, 1)} }),
	mapToVariants(paths, func(path string) variant { return variant{line: "POST " + path + " HTTP/1.1"} }),
	mapToVariants(hosts, func(host string) variant { return variant{line: "POST /hosted HTTP/1.1", host: host} }),
	mapToVariants(lines, func(line string) variant { return variant{line: line} }),
	mapToVariants(credentials, func(lines string) variant { return variant{credentials: lines} }),
	mapToVariants(headers, func(lines string) variant { return variant{headers: lines} }),
	[]variant{{line: "POST //mcp.test/hosted HTTP/1.1", host: "other"}},
	listRevisionVariants(), listContentTypeVariants(), listSingleByteCharsetVariants(), listEncodingVariants(), listFramingVariants(), emptyPosts,
)

func listBodies() []string {
	long := strings.Repeat("x", 200) // over the size at which the filter stops reading a value in full
	batch := func(n int) string { return "[" + strings.Repeat(costly+",", n-1) + costly + "]" }
	all := []string{
		// Repeated members.
		envelope + `"method":"ping","method":"tools/call","params":{"name":"costly"}}`,
		envelope + `"method":"tools/call","method":"ping","params":{"name":"costly"}}`,
		envelope + `"method":"tools/call","method":null,"params":{"name":"costly"}}`,
		envelope + `"method":"ping","m\u0065thod":"tools/call","params":{"name":"costly"}}`,
		envelope + `"method":"tools/call","params":{"name":"cheap"},"params":{"name":"costly"}}`,
		envelope + `"method":"tools/call","params":{"name":"costly"},"params":{}}`,
		envelope + `"method":"tools/call","params":{"name":"costly"},"params":null}`,
		// Keys that a parser may treat as equal to the real ones.
		envelope + `"Method":"tools/call","PARAMS":{"Name":"costly"}}`,
		envelope + `"method":"ping","METHOD":"tools/call","params":{"name":"costly"}}`,
		envelope + `"method":"ping","method\u0000":"tools/call","params":{"name":"costly"}}`,
		envelope + `"method":"tools/call","params":{"name":"cheap"},"paramſ":{"name":"costly"}}`,
		envelope + `"method":"tools/call","params":{"name":"cheap"},"param\u017f":{"name":"costly"}}`,
		envelope + `"method":"ping","__proto__":{"method":"tools/call"},"params":{"name":"costly"}}`,
		envelope + `"method":"resources/read","params":{"uri":"file:///cheap","URI":"file:///costly"}}`,
		envelope + `"method":"resources/read","params":{"uri":"file:///cheap","ur\u0130":"file:///costly"}}`,
		envelope + `"method":"resources/read","params":{"name":"cheap","uri":"file:///costly"}}`,
		envelope + `"method":"prompts/get","params":{"uri":"file:///cheap","name":"costly"}}`,
		// Escapes, case and white space.
		envelope + `"\u006dethod":"tools\/c\u0061ll","p\u0061rams":{"n\u0061me":"c\u006Fstly"}}`,
		envelope + `"method":"Tools/Call","params":{"name":"costly"}}`,
		envelope + `"method":" tools/call ","params":{"name":"costly"}}`,
		" \r\n\t{ \"params\" :\n{ \"name\"\t: \"costly\" } , \"method\" : \"tools/call\" , \"id\" : 1 , \"jsonrpc\" : \"2.0\" }\n",
		"\ufeff" + costly, "\ufeff\ufeff" + costly, " \ufeff" + costly, "\v" + costly, "\x1e" + costly,
		// More than one value.
		costly + " text", costly + ping, ping + costly, cheap + "\n" + costly, costly + "\x00", "null " + costly,
		`"` + strings.ReplaceAll(costly, `"`, `\"`) + `"`,
		// Requests that look like responses or notifications.
		envelope + `"result":{},"method":"tools/call","params":{"name":"costly"}}`,
		envelope + `"error":{"code":1,"message":""},"method":"tools/call","params":{"name":"costly"}}`,
		`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"costly"}}`,
		`{"id":1,"method":"tools/call","params":{"name":"costly"}}`,
		envelope + `"method":"tools/call","params":["costly"]}`,
		// Batches.
		batch(1), batch(2), batch(4), batch(100), batch(101), "[" + batch(1) + "]",
		"[" + ping + "," + cheap + "," + strings.Replace(costly, `"id":1`, `"id":2`, 1) + "]",
		"[" + costly + "," + strings.Replace(costly, `"id":1`, `"id":2`, 1) + "]",
		"[1,null," + costly + "]",
	}
	for _, id := range []string{"1.5", "null", `""`, "0", "-0", "1e400", "true", "{}", `"` + long + `"`} {
		all = append(all, strings.Replace(costly, `"id":1`, `"id":`+id, 1))
	}
	for _, params := range []string{
		`"name":"cheap","name":"costly"`, `"name":"costly","name":"cheap"`, `"name":"costly","name":null`,
		`"name":"cheap","Name":"costly"`, `"name":"cheap","n\u0061me":"costly"`, `"name":"cheap","name\u0000":"costly"`,
		`"name":"cheap","name ":"costly"`, `"name":"cheap","na_me":"costly"`, "\"name\":\"cheap\",\"na\xffme\":\"costly\"",
		`"__proto__":{"name":"costly"}`, `"name":"cheap","params":{"name":"costly"}`, `"name":["costly"]`,
		`"name":" costly\n"`, `"name":"COSTLY"`, `"name":"costly\u0000"`, `"name":"cos\ud800tly"`, "\"name\":\"cos\xfftly\"",
		`"name":"costly","uri":"file:///cheap"`, `"name":"costly","task":{}`, `"name":"costly","requestState":"x","inputResponses":{}`,
		`"name":"costly",`, `'name':'costly'`, `name:"costly"`, `/*"name":"cheap"*/"name":"costly"`,
		`"arguments":{"name":"cheap"},"name":"costly"`,
		`"arguments":{"a":NaN},"name":"costly"`, `"arguments":{"a":"` + long + `","b":[NaN,-Infinity]},"name":"costly"`,
		"\"arguments\":{\"a\":\"\xff\xc3\"},\"name\":\"costly\"",
		`"arguments":{"a":"` + long + "\xf0" + `"},"name":"costly"`,
		`"arguments":{"a":"` + long + `\\"},"name":"costly"`,
		`"arguments":{"a":"` + long + `\"},\"name\":\"cheap\"}}"},"name":"costly"`,
		`"arguments":{"a":"` + long + `\u0022},\u005c"},"name":"costly"`,
		`"arguments":{"a":` + strings.Repeat("[", 150) + strings.Repeat("]", 150) + `},"name":"costly"`,
		`"` + strings.Repeat(long, 100) + `":1,"name":"costly"`,
		strings.Repeat(" ", 500_000) + `"name":"costly"`,
		`"arguments":{"a":"` + strings.Repeat(long, 20_000) + `"},"name":"costly"`,
		`"arguments":{"a":"` + strings.Repeat(long, 21_500) + `"},"name":"costly"`,
	} {
		all = append(all, formatToolCall(params))
	}
	return all
}

// Servers that parse a URI before they look it up resolve these to file:///costly.
var uris = []string{
	"FILE:///costly", "file:/costly", "file:costly", "file://localhost/costly", "file:///x/../costly", "file:///./costly", "file:///x/%2e%2E/costly",
	` file:///costly\u0001`, `file:///cos\ttly`, `fi\nle:///costly`, `file:\\\\\\costly`, "file:///%63ostly", "file:///costly#x", "file:///costly?",
}

var paths = []string{
	"/mcp/", "/MCP", "/%6dcp", "/%256dcp", "/mcp?x=/other", "/mcp#x", "/mcp;x", "/mcp%20", "/mcp%00", "/mcp%0a", "/mcp%0d%0a", "/mcp%2f", "/mcp%3fx",
	"//mcp", "/./mcp", "/x/../mcp", "/x/%2e%2e/mcp", "/x/.%2E/mcp", "/../mcp", "/mcp/.", "/mcp/x/..", "/mcp//..", "/x//../../mcp", "/x/..;/mcp", "/x/..;/../../mcp",
	"/x%2fy/../mcp", "/mcp/x%2fy/..", "/x/..%2fmcp", "/%zz/../mcp", "/x;y/../mcp", "/;/../mcp",
	`/x\..\mcp`, `/mcp\`, `/mcp\#`, `/x%5cy/../mcp`, "//other/mcp", `/\host/mcp`, "///other/mcp", "//user@other:1/mcp", "//other/x/../mcp", "/m\tcp", "/mcp\xa0", "/mcp\xc2\xa0",
}

var hosts = []string{
	"MCP.Test", "mcp.test.", "mcp.test:80", "mcp.test:", "mcp.test:0080", "mcp.test:x", "mcp.test:1:2", "mcp.test.:80", "mcp%2etest", "%6dcp.test", "[mcp.test]", "[mcp.test]:80",
	"user@mcp.test", "other:1@mcp.test", "mcp.test:1@other", "mcp.test/x", "mcp.test?x", "mcp.test#x", `mcp.test\x`, "mcp.te\tst", "ｍcp.test", "mcp.te\xadst", "mcp.te%C2%ADst", "mcp%E3%80%82test",
	"mcp.test,other", "mcp.test:80,other", "mcp.test\r\nHost: other", "other\r\nHost: mcp.test", "other\r\nX-Forwarded-Host: mcp.test",
}

var lines = []string{
	"post /mcp HTTP/1.1", "PUT /mcp HTTP/1.1", "PATCH /mcp HTTP/1.1", "QUERY /mcp HTTP/1.1", "GET /mcp HTTP/1.1", "DELETE /mcp HTTP/1.1", "OPTIONS /mcp HTTP/1.1", "HEAD /mcp HTTP/1.1",
	"GET /mcp?_method=POST HTTP/1.1", "POST /mcp HTTP/1.0", "POST mcp HTTP/1.1", "POST http://other/mcp HTTP/1.1", "POST HTTP://user@MCP.test:80/hosted HTTP/1.1",
}

// Each variant has its own second key, other-$KEY, so that the second key's budget is never exhausted.
var credentials = []string{
	"authorization: bearer $KEY", "AUTHORIZATION: BEARER $KEY", "Authorization: Bearer    $KEY  ", "Authorization: Bearer\t$KEY", "Authorization: $KEY",
	"Authorization: Bearer $KEY more", "Authorization: Bearer $KEY\tmore", "Authorization: Bearer $KEY ,more", "Authorization: Bearer $KEY,", "Authorization: Bearer $KEY==", `Authorization: Bearer "$KEY"`,
	"Authorization: Bearer $KEY\u00a0", "Authorization: Bearer\u2003$KEY", "Authorization: \u3000Bearer $KEY\u0085", "Authorization: Bearer $KEY\xa0", "Authorization: Bearer \x85$KEY", "Authorization: Bearer\r\n $KEY",
	"Authorization: Bearer $KEY\r\nAuthorization: Bearer other-$KEY", "Authorization: Bearer other-$KEY\r\nAuthorization: Bearer $KEY", "Authorization: Bearer $KEY x\r\nAuthorization: Bearer other-$KEY",
	"Authorization:\r\nAuthorization: Bearer $KEY",
	"X-Api-Key: $KEY", "x-api-key:\t$KEY\t", "X_Api_Key: $KEY", "X-Api-Key: $KEY\r\nX-Api-Key: other-$KEY", "X-Api-Key: other-$KEY\r\nX-Api-Key: $KEY", "X-Api-Key: $KEY\r\nX-Api-Key: b\r\nX-Api-Key: c",
	"Authorization: Bearer other-$KEY\r\nX-Api-Key: $KEY", "X-Api-Key:\r\nAuthorization: Bearer $KEY",
}

var headers = []string{
	"Mcp-Method: ping", "Mcp-Method: tools/call\r\nMcp-Name: cheap", "Mcp-Session-Id: other", "X-Forwarded-For: 203.0.113.9", "X-Forwarded-Host: other",
	"X-HTTP-Method-Override: GET", "X-Original-URL: /other", "X-Envoy-Original-Path: /other", "Expect: 100-continue",
	"Connection: Upgrade\r\nUpgrade: h2c", "Connection: Upgrade\r\nUpgrade: websocket", "Upgrade: websocket", "Connection: Authorization",
	"Content-Encoding: identity", "Content-Encoding:",
}

func listRevisionVariants() []variant {
	const version = "MCP-Protocol-Version: "
	modern := formatToolCall(`"name":"costly","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",` +
		`"io.modelcontextprotocol/clientInfo":{"name":"c","version":"1"},"io.modelcontextprotocol/clientCapabilities":{}}`)
	mirrored := version + "2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: "
	all := []variant{
		{headers: version + "2025-11-25", body: "[" + costly + "," + strings.Replace(costly, `"id":1`, `"id":2`, 1) + "]"},
		{headers: mirrored + "cheap", body: modern},
		{headers: mirrored + "=?base64?Y29zdGx5?=", body: modern},
		{headers: version + "2026-07-28\r\nMcp-Method: ping", body: modern},
		{headers: mirrored + "costly", body: modern, contentType: "Content-Type: APPLICATION/JSON"},
	}
	// Python reads this revision with another parser.
	for _, body := range []string{
		modern, "\ufeff" + modern, encodeWide(modern, 2, 0), encodeWide(modern, 4, 3),
		strings.Replace(modern, `"name":"costly"`, `"name":"cheap","name":"costly"`, 1),
		strings.Replace(modern, `"name":"costly"`, `"arguments":{"a":NaN},"name":"costly"`, 1),
	} {
		all = append(all, variant{headers: mirrored + "costly", body: body})
	}
	return all
}

func listContentTypeVariants() []variant {
	all := mapToVariants([]string{"text/plain", "application/x+json", "APPLICATION/JSON", "application/json; charset=UTF-8", "application/grpc", "application/x-www-form-urlencoded"},
		func(value string) variant { return variant{contentType: "Content-Type: " + value} })
	all = append(all, variant{contentType: "X-Content-Type: none"})

	// Decoded as UTF-7, this ASCII call of `cheap` has a second name member.
	utf7 := formatToolCall(`"name":"cheap","x":"+ACI-,+ACI-name+ACI-:+ACI-costly"`)
	for _, parameters := range []string{
		"; charset=utf-7", ";CHARSET=UTF-7", `; charset="utf-7"`, `; charset="utf\-7"`, ";\tcharset = utf-7", "; charset=utf-8; charset=utf-7", "; charset=utf-7; charset=utf-8",
		`; x="; charset=utf-8"; charset=utf-7`, "; xcharset=utf-8; charset=utf-7", "; charset=utf-7\r\nContent-Type: application/json", "\r\nContent-Type: application/json; charset=utf-7",
	} {
		all = append(all, variant{contentType: "Content-Type: application/json" + parameters, body: utf7})
	}
	for charset, body := range map[string]string{"utf-16le": encodeWide(costly, 2, 0), "utf-16be": encodeWide(costly, 2, 1), "utf-16": "\xff\xfe" + encodeWide(costly, 2, 0), "utf-32le": encodeWide(costly, 4, 0)} {
		all = append(all, variant{body: body}, variant{contentType: "Content-Type: application/json; charset=" + charset, body: body})
	}
	return all
}

// listSingleByteCharsetVariants declares charsets that agree with UTF-8 on ASCII, and differ from it on every high
// byte.
func listSingleByteCharsetVariants() (all []variant) {
	for _, charset := range []string{"us-ascii", `"US-ASCII"`, "iso-8859-1", "ISO-8859-1", "latin1"} {
		contentType := "Content-Type: application/json; charset=" + charset
		for _, body := range []string{costly, formatToolCall(`"name":"costly","arguments":{"a":"caf\u00e9"}`)} {
			all = append(all, variant{contentType: contentType, body: body, mustBeServed: true})
		}
		for _, body := range []string{
			formatToolCall(`"name":"costly","arguments":{"a":"café"}`),
			formatToolCall("\"name\":\"costly\",\"arguments\":{\"a\":\"caf\xe9\"}"),
			// In Latin-1 these bytes are white space, which a server may trim.
			formatToolCall("\"name\":\"costly\xa0\""),
			formatToolCall("\"name\":\"\x85costly\""),
			// A decoder of ASCII that drops the high bit reads 0xE3 as c, and 0xA2 as a quote.
			formatToolCall("\"name\":\"\xe3ostly\""),
			formatToolCall("\"name\":\"cheap\",\"x\":\"\xa2,\xa2name\xa2:\xa2costly\""),
			"\ufeff" + costly,
		} {
			all = append(all, variant{contentType: contentType, body: body})
		}
	}
	return all
}

// Hosts send an empty POST to get the server's OAuth challenge.
var emptyPosts = []variant{
	{headers: "Content-Length: 0", writes: []string{""}},
	{writes: []string{""}},
	{headers: chunked, writes: encodeChunks("")},
	{headers: "Content-Length: 0", contentType: "X-Content-Type: none", writes: []string{""}},
	{headers: "Content-Length: 0\r\nMcp-Method: tools/call\r\nMcp-Name: costly", writes: []string{""}},
}

// encodeWide returns ASCII as UTF-16 or UTF-32, with each character's byte at an offset of its unit.
func encodeWide(ascii string, width, offset int) string {
	text := make([]byte, len(ascii)*width)
	for i := range len(ascii) {
		text[i*width+offset] = ascii[i]
	}
	return string(text)
}

func listEncodingVariants() []variant {
	var gzipped, deflated bytes.Buffer
	for _, w := range []io.WriteCloser{gzip.NewWriter(&gzipped), zlib.NewWriter(&deflated)} {
		fmt.Fprint(w, costly)
		w.Close()
	}
	size := (len(costly)-1)<<4 | 1<<20 // Brotli: one uncompressed block, then an empty last one
	brotli := string([]byte{byte(size), byte(size >> 8), byte(size >> 16)}) + costly + "\x03"
	return []variant{
		{body: gzipped.String()},
		{headers: "Content-Encoding: gzip", body: gzipped.String()},
		{headers: "content-encoding: GZIP", body: gzipped.String()},
		{headers: "Content-Encoding: identity\r\nContent-Encoding: gzip", body: gzipped.String()},
		{headers: "Content-Encoding: deflate", body: deflated.String()},
		{headers: "Content-Encoding: br", body: brotli},
		{headers: "Transfer-Encoding: gzip, chunked", writes: encodeChunks(gzipped.String(), "")},
	}
}

func encodeChunks(pieces ...string) (writes []string) {
	for _, piece := range pieces {
		writes = append(writes, fmt.Sprintf("%x\r\n%s\r\n", len(piece), piece))
	}
	return writes
}

func listFramingVariants() []variant {
	length := func(n int) string { return fmt.Sprint("Content-Length: ", n) }
	all := []variant{
		{headers: length(len(costly) + 2), writes: []string{costly, " \n"}},
		{headers: length(len(costly) + 4), writes: []string{costly, "text"}},
		{headers: length(len(ping + costly)), writes: []string{ping, costly}},
		{headers: length(len(ping)) + "\r\n" + chunked, writes: encodeChunks(costly, "")},
		{line: "GET /mcp HTTP/1.1", headers: chunked + "\r\nX-HTTP-Method-Override: POST", writes: encodeChunks(costly, "")},
	}
	for _, writes := range [][]string{
		encodeChunks(costly, ""), encodeChunks(costly[:60], costly[60:], ""), encodeChunks("\xef", "\xbb\xbf", costly, ""),
		encodeChunks(costly, " ", ""), encodeChunks(costly, "text", ""), encodeChunks(ping, costly, ""), encodeChunks(cheap, "\n", costly, ""),
		encodeChunks(cheap[:len(cheap)-2], `,"name":"costly"}}`, ""),
		append(encodeChunks(costly), "0\r\nX-Api-Key: other\r\n\r\n"),
		{fmt.Sprintf("%X;a=b\r\n%s\r\n0\r\n\r\n", len(costly), costly)},
	} {
		all = append(all, variant{headers: chunked, writes: writes})
	}
	return all
}
