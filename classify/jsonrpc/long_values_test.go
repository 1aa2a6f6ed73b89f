package jsonrpc_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
)

// offsetCount covers two blocks of any width that a fast path might use.
const offsetCount = 130

// checkFragment inserts fragment into a call's arguments. It must be skipped if errorOffset is noError, or else be
// rejected at that offset in it. The body is also split in and around the fragment.
func checkFragment(t *testing.T, before, fragment, after string, errorOffset int) {
	t.Helper()
	body := buildCall(before + fragment + after)
	at := strings.Index(buildCall("@"), "@") + len(before)
	got := requireSameScan(t, body, chunkSizes(at+1), chunkSizes(at+len(fragment)-1, 1))
	if errorOffset < 0 && !slices.Equal(got.Messages, expectedCall) {
		t.Fatalf("%q at %d of %s: got %+v", fragment, at, abbreviate(body), got)
	}
	if location := fmt.Sprintf("at byte %d:", at+errorOffset+1); errorOffset >= 0 && (got.Err.Cause != badrequest.Malformed || !strings.Contains(got.Err.Message, location)) {
		t.Fatalf("%q in %s: got %+v, expected an error %s", fragment, abbreviate(body), got, location)
	}
}

const noError = -1

var stringFragments = map[string]int{
	`\"`: noError, `\\`: noError, `\\\"`: noError, `\\\\`: noError, `\n\"\/`: noError, `\u0022`: noError, `]},\"name\":\"u\"}`: noError, "é\x7f\xa2\xdc": noError,
	`","`: noError, `\\","\"`: noError, `\\\\","\\`: noError, strings.Repeat(`\\`, 33) + `","`: noError, strings.Repeat(`\\`, 32) + `\"`: noError,
	`"`: 1, `\\"`: 3, `\'`: 1, `\\\x`: 3, "\\\n": 1, "\n": 0, "\x00": 0, "\x1f": 0, strings.Repeat(`\\`, 32) + `"`: 65,
}

func TestLongString_EscapesAtEveryOffset(t *testing.T) {
	for fragment, errorOffset := range stringFragments {
		for offset := range offsetCount {
			checkFragment(t, `["`+padding+padding[:offset], fragment, padding+`"]`, errorOffset)
		}
	}
}

func TestLongValue_EscapesAtOmissionThreshold(t *testing.T) {
	long := strings.Repeat("x", jsonrpc.MaxString)
	for _, fragment := range []string{`\"`, `\\`, `\\\"`, `\u0022`} {
		for offset := range 12 {
			for _, tail := range []string{"", padding} {
				checkFragment(t, `"`+long[offset:], fragment, tail+`"`, noError)
				checkFragment(t, `["`+padding[:118+offset], fragment, tail+`"]`, noError)
			}
		}
	}
}

func TestLongArray_TokensAtEveryOffset(t *testing.T) {
	for fragment, errorOffset := range map[string]int{
		`[[{"a":[]}]]`: noError, `"]"`: noError, `""`: noError, `"\\"`: noError, " \t\r\n-1.5E+3 ": noError, `true,false,null`: noError, `1],"b":[1`: noError,
		`'a'`: 0, `/*"*/1`: 0, `1//`: 1, `#`: 0, `NaN`: 0, `\"`: 0, "\v1": 0, "\u00a01": 0, `1 1`: 2, `"a""b"`: 3, `1"a"`: 1, `1[]`: 1, `1,,1`: 2, `[1,]`: 3,
	} {
		for offset := range offsetCount {
			checkFragment(t, "["+strings.Repeat("10,", 50+offset), fragment, strings.Repeat(",10", 50)+"]", errorOffset)
		}
	}
}

func TestLongString_EveryByteValue(t *testing.T) {
	for b := range 256 {
		fragment, before := string([]byte{byte(b)}), `["`+padding+padding[:b%67]
		errorOffsets := map[bool]int{true: noError, false: 0}
		if fragment != `"` && fragment != `\` {
			checkFragment(t, before, fragment, padding+`"]`, errorOffsets[b >= ' '])
		}
		checkFragment(t, before+`\`, fragment, "0000"+padding+`"]`, errorOffsets[strings.Contains(`"\/bfnrtu`, fragment)])
		if !strings.Contains(",:]}", fragment) {
			checkFragment(t, before+`"`, fragment, `,"`+padding+`"]`, errorOffsets[strings.Contains(" \t\r\n", fragment)])
		}
	}
}

func TestLongValue_EndsAtEveryOffset(t *testing.T) {
	for length := range 128 + offsetCount {
		for _, value := range []string{
			`["` + strings.Repeat("x", length) + `"]`, `{"a":1` + strings.Repeat("0", length) + "}", "[" + strings.Repeat(" ", length) + "]",
			strings.Repeat("[", length+1) + strings.Repeat("]", length+1),
		} {
			// A bracket opens right after the value, so the depth at the end of a block does not reveal that the value
			// ended.
			checkFragment(t, value[:len(value)-1], value[len(value)-1:]+`,"b":[`, `["`+padding+`"]]`, noError)
			body := `{"method":"a","x":` + value + `,"id":1,"y":["` + padding + `"]}`
			if got := requireSameScan(t, body, fixedChunks(64)); len(got.Messages) != 1 || got.Messages[0].ID != "1" {
				t.Fatalf("%s: got %+v", abbreviate(body), got)
			}
		}
	}
}

func randomValue(random *rand.Rand, depth int) string {
	repeat := func(maxCount int, separator string, item func() string) string {
		items := make([]string, random.IntN(maxCount))
		for i := range items {
			items[i] = item()
		}
		return strings.Join(items, separator)
	}
	oneOf := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	text := func() string {
		return `"` + repeat(12, "", func() string { return oneOf(`\\`, `\"`, `\u00e9`, "é", "]", "{", ",", " ", padding[:random.IntN(80)]) }) + `"`
	}
	switch random.IntN(2 + 2*min(depth, 2)) {
	case 0:
		return oneOf("0", "-12.5e-3", "true", "false", "null")
	case 1:
		return text()
	case 2, 4:
		return "[" + repeat(7, oneOf(",", " ,\n    "), func() string { return randomValue(random, depth-1) }) + "]"
	}
	return "{" + repeat(5, ",", func() string { return text() + oneOf(":", " : ") + randomValue(random, depth-1) }) + "}"
}

func TestScanner_SkipsRandomArguments(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		body := "[" + buildCall(randomValue(random, 4)) + "," + buildCall(randomValue(random, 2)) + "]"
		got := requireSameScan(t, body, func() int { return random.IntN(1 << random.IntN(10)) })
		if !slices.Equal(got.Messages, slices.Repeat(expectedCall, 2)) {
			t.Fatalf("%s: got %+v", abbreviate(body), got)
		}
	}
}

func TestScanner_Limits(t *testing.T) {
	quoted := func(length int) string { return `"` + strings.Repeat("x", length-2) + `"` }
	nested := func(depth int, inner string) string {
		return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
	}
	for name, c := range map[string]struct {
		limit int
		cause badrequest.Cause
		body  func(n int) string
	}{
		"batch":            {jsonrpc.MaxBatch, badrequest.BatchTooLarge, func(n int) string { return "[" + strings.Repeat(buildCall("1")+",", n-1) + buildCall("1") + "]" }},
		"depth":            {jsonrpc.MaxDepth, badrequest.TooDeep, func(n int) string { return buildCall(nested(n-2, `"`+padding+`"`)) }},
		"depth in a batch": {jsonrpc.MaxDepth, badrequest.TooDeep, func(n int) string { return "[" + buildCall(nested(n-4, strings.Repeat("1,", 99)+"{}")) + "]" }},
		"method":           {jsonrpc.MaxString, badrequest.PrunedJSONTooLarge, func(n int) string { return `{"method":` + quoted(n) + "}" }},
		"id":               {jsonrpc.MaxString, badrequest.PrunedJSONTooLarge, func(n int) string { return `{"method":"a","id":` + quoted(n) + "}" }},
		"numeric id":       {jsonrpc.MaxString, badrequest.Invalid, func(n int) string { return `{"method":"a","id":` + strings.Repeat("1", n) + "}" }},
		"key":              {jsonrpc.MaxString, badrequest.PrunedJSONTooLarge, func(n int) string { return `{"method":"a","params":{` + quoted(n) + ":1}}" }},
		"name":             {jsonrpc.MaxString, badrequest.PrunedJSONTooLarge, func(n int) string { return `{"method":"tools/call","params":{"name":` + quoted(n) + "}}" }},
		"pruned JSON": {jsonrpc.MaxPrunedSize, badrequest.PrunedJSONTooLarge, func(n int) string {
			start := `{"method":"a"` + strings.Repeat(`,"k":`+quoted(1000), n/1005) + `,"k":`
			return start + quoted(n-len(start)-1) + "}"
		}},
	} {
		for n, expected := range map[int]badrequest.Cause{c.limit: "", c.limit + 1: c.cause} {
			body := c.body(n)
			got := requireSameScan(t, body, fixedChunks(31), fixedChunks(4096))
			if got.Err.Cause != expected {
				t.Errorf("%s of %d: got %+v, expected %q", name, n, got.Err, expected)
			} else if expected == "" {
				checkReference(t, body, got)
			}
		}
	}
}

func TestLongValue_BoundedMemory(t *testing.T) {
	for _, c := range [][3]string{{`"`, `abcde\n `, `"`}, {"[", `{"a":1},`, "1]"}, {"", "\n       ", "1"}} {
		start, end, _ := strings.Cut(buildCall(c[0]+"@"+c[2]), "@")
		chunks := append(slices.Repeat([][]byte{[]byte(strings.Repeat(c[1], 2<<10))}, 32), []byte(end))
		var s jsonrpc.Scanner
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := s.Write([]byte(start))
		for i := 0; i < len(chunks) && err == nil; i++ {
			err = s.Write(chunks[i])
		}
		runtime.ReadMemStats(&after)
		if messages, _ := s.AppendMessages(nil); err != nil || !slices.Equal(dropParams(messages), expectedCall) || after.TotalAlloc-before.TotalAlloc > 128<<10 {
			t.Errorf("%q: got %v (%v) with %d bytes allocated", c[1], messages, err, after.TotalAlloc-before.TotalAlloc)
		}
	}
}
