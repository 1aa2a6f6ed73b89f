package jsonrpc_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/policy"
)

const bom = "\xEF\xBB\xBF"

// scanResult is every output of a scanner.
type scanResult struct {
	Messages []jsonrpc.Message
	Batch    bool
	Err      badrequest.Error
	ID       string
}

// sharedScanner is used by every test, to expose any state that Reset fails to clear.
var sharedScanner jsonrpc.Scanner

// scanBody writes the body in chunks of the sizes that size returns, and zeroes each chunk afterwards.
func scanBody(body string, size func() int) (result scanResult) {
	s := &sharedScanner
	s.Reset()
	var err *badrequest.Error
	for rest := []byte(body); len(rest) > 0 && err == nil; {
		n := min(size(), len(rest))
		err = s.Write(rest[:n:n])
		if string(rest[:n]) != body[len(body)-len(rest):][:n] {
			panic("Write changed its chunk")
		}
		clear(rest[:n])
		rest = rest[n:]
	}
	if err == nil {
		result.Batch = s.IsBatch()
		result.Messages, err = s.AppendMessages(nil)
		dropParams(result.Messages)
	}
	if result.ID = s.ID(); err != nil {
		result.Messages, result.Err = nil, *err
	}
	return result
}

// dropParams leaves only the exported fields of messages, and returns them.
func dropParams(messages []jsonrpc.Message) []jsonrpc.Message {
	for i, m := range messages {
		messages[i] = jsonrpc.Message{Kind: m.Kind, ID: m.ID, Method: m.Method, Name: m.Name}
	}
	return messages
}

// chunkSizes returns these sizes in order, and then one that covers the rest of the body.
func chunkSizes(first ...int) func() int {
	return func() (size int) {
		if len(first) == 0 {
			return 1 << 30
		}
		size, first = first[0], first[1:]
		return size
	}
}

func fixedChunks(size int) func() int { return func() int { return size } }

func abbreviate(body string) string {
	if len(body) > 400 {
		return fmt.Sprintf("%q … %q (%d bytes)", body[:150], body[len(body)-250:], len(body))
	}
	return fmt.Sprintf("%q", body)
}

// requireSameScan returns the result for the body as one chunk, and requires the same result for each chunking.
func requireSameScan(t *testing.T, body string, chunkings ...func() int) scanResult {
	t.Helper()
	whole := scanBody(body, chunkSizes())
	for i, chunking := range chunkings {
		if got := scanBody(body, chunking); !reflect.DeepEqual(got, whole) {
			t.Fatalf("%s\nwhole: %+v\nchunking %d: %+v", abbreviate(body), whole, i, got)
		}
	}
	return whole
}

// allChunkings returns each single split point, each chunk size up to 70, and an empty first chunk.
func allChunkings(body string) (chunkings []func() int) {
	for i := range len(body) {
		if chunkings = append(chunkings, chunkSizes(i)); i < 70 {
			chunkings = append(chunkings, fixedChunks(i+1))
		}
	}
	return chunkings
}

// checkReference requires the result of encoding/json, except for errors inside omitted values.
func checkReference(t *testing.T, body string, got scanResult) {
	t.Helper()
	if got.Err.Cause == badrequest.PrunedJSONTooLarge && len(body) > jsonrpc.MaxString {
		return // covered by TestScanner_Limits
	}
	expected, ok := parseReference([]byte(body))
	if !ok && got.Err.Cause == "" {
		expected, ok = parseReference(withoutLongValues([]byte(body)))
	}
	if ok != (got.Err.Cause == "") || ok && (!slices.Equal(got.Messages, expected) || got.Batch != (strings.TrimLeft(body, bom+" \t\r\n")[0] == '[')) {
		t.Fatalf("%s\ngot  %+v\nexpected %+v (accepted: %v)", abbreviate(body), got, expected, ok)
	}
}

// buildCall puts the significant keys last, so that a scanner finds them only if it skips the arguments correctly.
func buildCall(arguments string) string {
	return `{"params":{"arguments":` + arguments + `,"name":"t"},"id":7,"method":"tools/call"}`
}

var expectedCall = []jsonrpc.Message{{Kind: policy.Request, ID: "7", Method: "tools/call", Name: "t"}}

var padding = strings.Repeat("x", 150)

var accepted = map[string]string{ // body: kind, id, method and name of each message
	`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{}}}`: `[{request 1 tools/call a}]`,
	bom + " \t\r\n{ \"id\" : -1.5e+3 ,\n\"method\" : \"ping\" } \r\n":                     `[{request -1.5e+3 ping }]`,
	`{"id":"\u0061 \"b","method":"prompts/get","params":{"name":"p","uri":"u"}}`:          `[{request "\u0061 \"b" prompts/get p}]`,
	`{"id":12345678901234567890,"method":"resources/read","params":{"name":1,"uri":"u"}}`: `[{request 12345678901234567890 resources/read u}]`,
	`{"id":null,"method":"tools/call","params":{"name":"é😀\ud83d\ude00"}}`:                `[{notification  tools/call é😀😀}]`,
	`{"m\u0065thod":"tools\/call","p\u0061rams":{"n\u0061me":"\u0061"}}`:                  `[{notification  tools/call a}]`,
	`{"method":" tools/call\n","params":{"name":"\u0000\u00a0a b\ufeff\t"}}`:              `[{notification  tools/call a b}]`,
	`{"method":"Tools/Call","params":{"name":"a"}}`:                                       `[{notification  Tools/Call }]`,
	`{"method":"tools/call","result":{},"params":{"name":"a"}}`:                           `[{notification  tools/call a}]`,
	`{"method":"tools/call","name":"a","x":{"params":{"name":"b"}},"params":null}`:        `[{notification  tools/call }]`,
	`{"method":"ping","params":[1],"x":1,"x":2}`:                                          `[{notification  ping }]`,
	`[{"id":1,"result":null},{"error":{}},{"id":"","method":"a"}]`:                        `[{response 1  } {response   } {request "" a }]`,

	buildCall(`{"name":"b","name":"c","Method":"\ud800 ` + "\xff\x7f" + `"}`):                            `[{request 7 tools/call t}]`,
	buildCall(`{"a":"` + padding + `\\","name":"}}\"]","b":[true,false,null,-0.1E-2,{},[ ]] }`):          `[{request 7 tools/call t}]`,
	"[" + buildCall(`["`+padding+`"]`) + "," + buildCall("1") + "]":                                      `[{request 7 tools/call t} {request 7 tools/call t}]`,
	`{"\u0070arams" : {"a":"` + padding + `","name":"t"},"method":"tools/call"}`:                         `[{notification  tools/call t}]`,
	`{"a":"params","b":{"name":"` + padding + `"},"params":{"name":"t"},"method":"tools/call"}`:          `[{notification  tools/call t}]`,
	`{"_meta":{"params":{"name":"` + padding + `"}},"result":{"id":"` + padding + `"},"id":"id"}`:        `[{response "id"  }]`,
	`{"id":1,` + strings.Repeat(" ", 600) + `"method":"tools/call","params":{"name":"` + padding + `"}}`: `[{request 1 tools/call ` + padding + `}]`,
}

var rejected = map[badrequest.Cause][]string{
	badrequest.Malformed: {
		"", " ", bom, bom[:2] + "{}", bom + bom + "{}", " " + bom + "{}", `"a"`, "1", "null", "\v{}", "{", `{"method":"a"`, `{"method":"a`, `{"method":"a"]`,
		`{"method":"a"}{"method":"b"}`, `{"method":"a"} x`, `{"method":"a"}}`, "{\"method\":\"a\"}\x00", `[{"method":"a"}],`,
		`{"method":"a",}`, `[{"method":"a"},]`, `{,"method":"a"}`, `{"method" "a"}`, `{"method","a"}`, `{"method":"a":1}`, `{method:"a"}`, `{'method':'a'}`,
		`{"method":"a"/*"*/}`, "{\"method\":\"a\"//\n}", "{\"method\":\"a\nb\"}", `{"method":"\x61"}`, `{"method":"\u61"}`,
		buildCall("NaN"), buildCall("-Infinity"), buildCall("01"), buildCall("1 2"), buildCall("1."), buildCall("+1"), buildCall("tru"), buildCall("tr ue"), buildCall("[}"), buildCall(`{"a"}`),
	},
	badrequest.Invalid: {
		"[{}]", "[]", "[ ]", "[1]", `[[{"method":"a"}]]`, `[{"method":"a"},"b"]`, `{"id":1}`, `{"method":""}`, `{"method":" "}`, `{"method":null}`, `{"method":["a"]}`,
		`{"method":"a","id":true}`, `{"method":"a","id":{}}`, `{"method":"a","id":["` + padding + `"]}`,
		`{"method":"tools/call","params":["a"]}`, `{"method":"tools/call","params":["` + padding + `"]}`, `{"method":"tools/call","params":"{}"}`,
		`{"method":"tools/call","params":{"name":null}}`, `{"method":"resources/read","params":{"uri":1}}`,
	},
	badrequest.Ambiguous: {
		`{"method":"a","method":"a"}`, `{"method":"a","m\u0065thod":"b"}`, `{"method":"a","id":null,"id":1}`, `{"method":"a","params":{},"params":{}}`,
		`{"method":"a","params":{"name":"a","name":null}}`, `{"method":"a","params":{"uri":"a","x":["` + padding + `"],"uri":"b"}}`,
		`{"method":"a","Method":"b"}`, `{"METHOD":"a","result":1}`, `{"method":"a","paramſ":{}}`, `{"method":"a","ıd":1}`, `{"method":"a","method\u0000x":"b"}`,
		`{"method":"a","params":{"\u004eame":"b"}}`, `{"method":"a","params":{"URI":"b"}}`, `[{"method":"a"},{"method":"a","ID":1}]`,
		`{"method":"tools/call","params":{"name":"a","params":{"name":"b"}}}`, `{"method":"tools/call","params":{"name":"a\u0000b"}}`,
		`{"method":"tools/call","params":{"name":"a\ud800"}}`, "{\"method\":\"a\xff\"}", "{\"method\":\"a\",\"meth\xffod\":1}", "{\"method\":\"a\",\"id\":\"a\xff\"}",
	},
	badrequest.Charset:  {"\xFF\xFE{\x00", "\xFE\xFF\x00{", "{\x00\"\x00", "\x00{\x00\"", "\x00\x00\x00{", " \x00{\x00"},
	badrequest.Encoding: {"\x1F\x8B\x08\x00"},
}

func TestScanner_AcceptedBodies(t *testing.T) {
	for body, expected := range accepted {
		got := requireSameScan(t, body, allChunkings(body)...)
		var messages []string
		for _, m := range got.Messages {
			messages = append(messages, fmt.Sprintf("{%s %s %s %s}", m.Kind, m.ID, m.Method, m.Name))
		}
		if fmt.Sprint(messages) != expected {
			t.Errorf("%s\ngot  %+v\nexpected %s", abbreviate(body), got, expected)
		}
		checkReference(t, body, got)
	}
}

func TestScanner_RejectedBodies(t *testing.T) {
	for cause, bodies := range rejected {
		for _, body := range bodies {
			got := requireSameScan(t, body, allChunkings(body)...)
			if got.Err.Cause != cause {
				t.Errorf("%s: got %+v, expected %s", abbreviate(body), got, cause)
			}
			checkReference(t, body, got)
		}
	}
}

func TestScanner_EveryPartitionOfShortBody(t *testing.T) {
	for _, body := range []string{`{"error":"\\"}`, bom + `{"id":1,} `, `[{"a\"":[]}]x`} {
		var chunkings []func() int
		for mask := range 1 << (len(body) - 1) {
			chunkings = append(chunkings, func() (size int) {
				for size = 1; mask&1 == 0 && size < len(body); size++ {
					mask >>= 1
				}
				mask >>= 1
				return size
			})
		}
		checkReference(t, body, requireSameScan(t, body, chunkings...))
	}
}

// Chunks are forwarded while the body is incomplete, so completing late would let a rejected call reach the server.
func TestScanner_CompleteAtLastBracket(t *testing.T) {
	for body := range accepted {
		end := strings.LastIndexAny(body, "}]") + 1
		for n := range len(body) + 1 {
			var s jsonrpc.Scanner
			if err := s.Write([]byte(body[:n])); err != nil || s.IsComplete() != (n >= end) {
				t.Fatalf("%s: IsComplete is %v (%v)", abbreviate(body[:n]), s.IsComplete(), err)
			}
			if _, err := s.AppendMessages(nil); n < end && (err == nil || err.Cause != badrequest.Malformed) {
				t.Fatalf("%s: got %v", abbreviate(body[:n]), err)
			}
		}
	}
}

func TestScanner_NoAllocationAfterReset(t *testing.T) {
	var s jsonrpc.Scanner
	var messages []jsonrpc.Message
	body := []byte(buildCall("1"))
	allocations := testing.AllocsPerRun(10, func() {
		s.Reset()
		_ = s.Write(body)
		messages, _ = s.AppendMessages(messages[:0])
	})
	if len(messages) != 1 || dropParams(messages)[0] != expectedCall[0] || allocations > 0 {
		t.Errorf("got %+v in %v allocations", messages, allocations)
	}
}

func TestScanner_IDOfRejectedBody(t *testing.T) {
	for body, expected := range map[string]string{
		`{"id":12,"method":"a","method":"b"}`: `12`,
		`{"\u0069d":"\u0061",'x'`:             `"\u0061"`,
		`{"x":["` + padding + `"],"id":1,`:    `1`,
		`{"id":1,"x":["` + padding:            `1`,
		`{"id":12`:                            "",
		`{"id":"a`:                            "",
		`{"id":"a\"`:                          "",
		`{"id":1.,`:                           "",
		`{"id":null,`:                         "",
		`{"id":null,"id":1}`:                  "",
		`{"id":{},`:                           "",
		"{\"id\":\"a\xff\",":                  "",
		`{"params":{"id":1},`:                 "",
		`[{"id":1},`:                          "",
	} {
		if got := requireSameScan(t, body, allChunkings(body)...); got.ID != expected || got.Err.Cause == "" {
			t.Errorf("%s: got %+v, expected the id %q", body, got, expected)
		}
	}
}

func checkAnyBody(t *testing.T, body string, seed uint64) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	got := requireSameScan(t, body, func() int { return 1 + random.IntN(4) }, func() int { return random.IntN(100) })
	checkReference(t, body, got)
	if _, ok := parseReference([]byte(`{"result":1,"id":` + got.ID + "}")); got.ID != "" && !ok {
		t.Fatalf("%s: the id %q is not valid in a reply", abbreviate(body), got.ID)
	}
}

func seedBodies() (bodies []string) {
	for body := range accepted {
		bodies = append(bodies, body)
	}
	for _, more := range rejected {
		bodies = append(bodies, more...)
	}
	slices.Sort(bodies)
	return bodies
}

func TestScanner_MutatedBodiesMatchReference(t *testing.T) {
	random, bodies := rand.New(rand.NewPCG(1, 2)), seedBodies()
	bodies = slices.DeleteFunc(bodies, func(body string) bool { return accepted[body] == "" })
	for seed := range uint64(2500) {
		const alphabet = "{}[]\",:\\ 1etu'/\n\x00\xff"
		body := []byte(bodies[random.IntN(len(bodies))])
		at := random.IntN(len(body))
		body = slices.Replace(body, at, at+random.IntN(2), bytes.Repeat([]byte{alphabet[random.IntN(len(alphabet))]}, random.IntN(3))...)
		checkAnyBody(t, string(body), seed)
	}
}

func FuzzScanner(f *testing.F) {
	for i, body := range seedBodies() {
		f.Add(body, uint64(i))
	}
	f.Fuzz(func(t *testing.T, body string, seed uint64) {
		checkAnyBody(t, body, seed)
		// The fuzzer's inputs are short, so try each inside a value that is omitted, too.
		checkAnyBody(t, buildCall(`["`+padding+padding[:seed%64]+`",`+body+`,"`+padding+`"]`), seed)
		checkAnyBody(t, buildCall(`["`+padding+padding[:seed%64]+body+padding+`"]`), seed)
	})
}
