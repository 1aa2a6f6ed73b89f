package jsonrpc_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
)

var projectedPaths = [][]string{{"arguments", "op"}, {"arguments", "rows"}, {"arguments", "opts", "dryRun"}}

// projectedResult is the output of a scanner with a projection: one text for each message and path.
type projectedResult struct {
	texts      []string
	rejected   bool
	bufferSize int
}

const rejectedText = "\x00rejected"

func scanProjected(body string, size int) (r projectedResult) {
	projection := jsonrpc.NewProjection()
	for _, path := range projectedPaths {
		projection.Add("params").Add(path...)
	}
	s := &sharedScanner
	s.Reset()
	s.FreeBuffer()
	s.SetProjection(projection)
	for chunk := range slices.Chunk([]byte(body), size) {
		if s.Write(chunk) != nil {
			return projectedResult{rejected: true}
		}
	}
	messages, err := s.AppendMessages(nil)
	if err != nil {
		return projectedResult{rejected: true}
	}
	r.bufferSize = s.Size()
	for i := range messages {
		for _, path := range projectedPaths {
			value, err := messages[i].Params().Find(path...)
			text, textErr := value.Text()
			if err != nil || textErr != nil {
				text = rejectedText
			}
			r.texts = append(r.texts, strings.Clone(text))
		}
	}
	return r
}

// decodeProjected is how Go's decoder reads the same. It takes the last of repeated keys.
func decodeProjected(body string) (texts []string, valid bool) {
	decoder := json.NewDecoder(strings.NewReader(strings.TrimPrefix(body, bom)))
	decoder.UseNumber()
	var whole any
	if decoder.Decode(&whole) != nil {
		return nil, false
	}
	messages, isBatch := whole.([]any)
	if !isBatch {
		messages = []any{whole}
	}
	for _, message := range messages {
		for _, path := range projectedPaths {
			value := message
			for _, key := range append([]string{"params"}, path...) {
				object, _ := value.(map[string]any)
				value = object[key]
			}
			if value == nil {
				value = ""
			}
			texts = append(texts, fmt.Sprint(value))
		}
	}
	return texts, true
}

func checkProjected(t *testing.T, body string) (compared int) {
	t.Helper()
	whole := scanProjected(body, len(body)+1)
	for _, size := range []int{1, 3, 61} {
		if chunked := scanProjected(body, size); chunked.rejected != whole.rejected || !slices.Equal(chunked.texts, whole.texts) {
			t.Fatalf("%s in chunks of %d: got %+v, and whole %+v", abbreviate(body), size, chunked, whole)
		}
	}
	expected, valid := decodeProjected(body)
	if whole.rejected || !valid {
		return 0
	}
	if len(expected) != len(whole.texts) {
		t.Fatalf("%s: got %q, expected %q", abbreviate(body), whole.texts, expected)
	}
	for i, got := range whole.texts {
		if got == rejectedText {
			continue
		}
		before, after, found := strings.Cut(expected[i], got)
		isTrimmed := func(r rune) bool { return r <= ' ' || r == '\uFEFF' || strings.TrimSpace(string(r)) == "" }
		if !found || strings.TrimFunc(before+after, isTrimmed) != "" {
			t.Fatalf("%s: got %q, expected %q", abbreviate(body), whole.texts, expected)
		}
		if got != "" {
			compared++
		}
	}
	return compared
}

func withArguments(arguments string) string {
	return `{"params":{"arguments":` + arguments + `,"name":"t"},"id":1,"method":"tools/call"}`
}

func randomArguments(r *rand.Rand, depth int) string {
	keys := []string{"op", "rows", "opts", "dryRun", `\u006fp`, "OP", "a", "b", "c", "d", `op\u0000`, ""}
	scalars := []string{`"x"`, `" y "`, "12", "1e3", "true", "null", `""`, "[]", `"\"op\":1"`,
		`["op",{"op":2}]`, `"` + strings.Repeat("z", 9000) + `"`}
	var members []string
	for range r.IntN(5) {
		value := scalars[r.IntN(len(scalars))]
		if depth < 3 && r.IntN(3) == 0 {
			value = randomArguments(r, depth+1)
		}
		members = append(members, `"`+keys[r.IntN(len(keys))]+`"`+[]string{":", " : "}[r.IntN(2)]+value)
	}
	return "{" + strings.Join(members, ", ") + "}"
}

func TestProjection_MatchesDecoder(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	compared := 0
	for range 2000 {
		body := withArguments(randomArguments(r, 0))
		if r.IntN(4) == 0 {
			body = "[" + body + "," + withArguments(randomArguments(r, 0)) + "]"
		}
		compared += checkProjected(t, body)
	}
	if compared < 200 {
		t.Errorf("only %d values were compared", compared)
	}
}

func TestProjection_BoundedMemory(t *testing.T) {
	for name, member := range map[string]string{
		"numbers": `"k":1,`, "strings": `"k":"` + strings.Repeat("x", 4000) + `",`, "objects": `"k":{"op":"no"},`,
	} {
		filler := strings.Repeat(member, 2<<20/len(member))
		got := scanProjected(withArguments(`{"rows":5,`+filler+`"opts":{`+filler+`"dryRun":true},"op":"x"}`), 16<<10)
		if !slices.Equal(got.texts, []string{"x", "5", "true"}) || got.bufferSize > 1024 {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// manyMemberArguments has runs of members that are long enough to be skipped in blocks. The projected keys occur among
// them in every variant, and also in nested values.
func manyMemberArguments(r *rand.Rand) string {
	rare := []string{`"op":"x"`, `"rows" : 7`, `"OP":1`, `"r\u006fws":3`, `"rowſ":4`, "\"r\xffows\":5", `"opt":1`,
		`"opts":{"a":1,"dryRun":true}`, `"k":{"op":"no"}`, `"k":["a","rows"]`, `"k":"x\",\"op\":1"`, `"k":"op"`,
		`"k":"` + strings.Repeat("z", 5000) + `"`}
	common := []string{`"a":1`, `"key" : "text"`, `"b":{"c":[1,"d"],"e":2}`, `"ro":null`, `"z":"},{"`}
	members := make([]string, r.IntN(1500))
	for i := range members {
		members[i] = common[r.IntN(len(common))]
		if r.IntN(300) == 0 {
			members[i] = rare[r.IntN(len(rare))]
		}
	}
	return "{" + strings.Join(members, []string{",", ",\n "}[r.IntN(2)]) + "}"
}

func TestProjection_BlockSkippingMatchesBytewiseScan(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	compared := 0
	for range 300 {
		body := []byte(withArguments(manyMemberArguments(r)))
		compared += checkProjected(t, string(body))
		const mutationBytes = `{}[]",:\ 1`
		body[r.IntN(len(body))] = mutationBytes[r.IntN(len(mutationBytes))]
		checkProjected(t, string(body))
	}
	if compared < 50 {
		t.Errorf("only %d values were compared", compared)
	}
}

func TestResponseReader_BlankLineEndsEventInLongValue(t *testing.T) {
	long := strings.Repeat(`{"a":1},`, 200)
	for _, end := range []string{"\n", "\r", "\r\n"} {
		for padding := range 2 * 32 {
			open := `data: {"id":1,"result":{"x":[` + long + strings.Repeat(" ", padding) + end
			rest := "data: " + long + `0],"_meta":{"op":7}}}` + end
			for stream, expected := range map[string][]string{open + rest: {"7"}, open + end + rest: nil} {
				var got []string
				projection := jsonrpc.NewResponseProjection([]string{"op"})
				reader := jsonrpc.NewResponseReader(jsonrpc.EventStream, projection, func(resp *jsonrpc.Response) {
					if actualCost := resp.Meta("op"); actualCost != "" {
						got = append(got, strings.Clone(actualCost))
					}
				})
				reader.Write([]byte(stream))
				if !slices.Equal(got, expected) {
					t.Fatalf("with %q after %d spaces: got %q, expected %q", end, padding, got, expected)
				}
			}
		}
	}
}

func TestResponseReader_MetaAfterEscapesAtEveryOffset(t *testing.T) {
	projection := jsonrpc.NewResponseProjection([]string{"op"})
	for _, escapes := range []string{`\n`, `\\`, `\"`, `\\\"`, `\x`, `\",\"_meta\":{\"op\":0}`, strings.Repeat(`\\`, 40)} {
		for offset := range 2 * 32 {
			text := strings.Repeat("x", 200+offset) + escapes
			response := `{"result":{"a":"` + text + `","b":"` + text + strings.Repeat("x", 100) + `","_meta":{"op":7}}}`
			for framing, body := range []string{jsonrpc.SingleJSON: response, jsonrpc.EventStream: "data: " + response} {
				for _, size := range []int{1, len(body)} {
					var got string
					reader := jsonrpc.NewResponseReader(jsonrpc.Framing(framing), projection, func(resp *jsonrpc.Response) {
						got = strings.Clone(resp.Meta("op"))
					})
					for chunk := range slices.Chunk([]byte(body), size) {
						reader.Write(chunk)
					}
					if got != "7" {
						t.Fatalf("%s in chunks of %d: got %q", body, size, got)
					}
				}
			}
		}
	}
}

func FuzzProjection(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 30 {
		f.Add(withArguments(randomArguments(r, 0)))
	}
	f.Add(withArguments(`{` + strings.Repeat(`"a":1,"b":{"c":"d"},`, 30) + `"op":"x"}`))
	f.Fuzz(func(t *testing.T, body string) {
		checkProjected(t, body)
		for _, framing := range []jsonrpc.Framing{jsonrpc.SingleJSON, jsonrpc.EventStream} {
			read := func(size int) (emitted []string) {
				reader := jsonrpc.NewResponseReader(framing, jsonrpc.NewResponseProjection([]string{"op"}), func(resp *jsonrpc.Response) {
					emitted = append(emitted, fmt.Sprint(resp.Key(), resp.IsError(), resp.Meta("op"), resp.Partial))
				})
				response := strings.NewReplacer("params", "result", "arguments", "_meta", "method", "m").Replace(body)
				if framing == jsonrpc.EventStream {
					response = "data: " + response
				}
				for chunk := range slices.Chunk([]byte(response), size) {
					reader.Write(chunk)
				}
				reader.Close()
				return emitted
			}
			if whole, chunked := read(1<<30), read(1); !slices.Equal(whole, chunked) {
				t.Fatalf("%s: whole %q, and byte by byte %q", abbreviate(body), whole, chunked)
			}
		}
	})
}
