package load

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
)

// A Kind is a shape of tool arguments: as many elements as fit between the delimiters open and close.
type Kind struct {
	Name        string
	open, close string
	newElement  func(*rand.Rand) string
}

// The kinds of body.
var (
	Records = Kind{"records", "[", "null]", func(r *rand.Rand) string {
		return fmt.Sprintf(`{"id":%d,"name":"%s %s","tags":["%s","%s"],"score":%.2f,"active":%t},`,
			r.IntN(1e6), randomWord(r), randomWord(r), randomWord(r), randomWord(r), r.Float64()*100, r.IntN(2) == 0)
	}}
	Text = Kind{"text", `"`, `"`, func(r *rand.Rand) string {
		if r.IntN(80) == 0 {
			return randomWord(r) + `.\n\n`
		}
		return randomWord(r) + " "
	}}
	Numbers = Kind{"numbers", "[", "0]", func(r *rand.Rand) string {
		return fmt.Sprintf("%.*f,", r.IntN(9), r.NormFloat64()*100)
	}}
	Escapes = Kind{"escapes", `"`, `"`, func(r *rand.Rand) string {
		return randomWord(r)[:r.IntN(3)] + []string{`\"`, `\\`, `\n`, `\t`, `\/`, `\u00e9`, `\ud83d\ude00`}[r.IntN(7)]
	}}
	Base64 = Kind{"base64", `"`, `"`, func(r *rand.Rand) string {
		bits := r.Uint32()
		return base64.StdEncoding.EncodeToString([]byte{byte(bits), byte(bits >> 8), byte(bits >> 16)})
	}}
	// Deep stays within the nesting depth that Envoy's own parsers accept.
	Deep = Kind{"deep objects", "[", "null]", func(r *rand.Rand) string {
		depth := 20 + r.IntN(40)
		return strings.Repeat(`{"`+randomWord(r)[:2]+`":`, depth) + "1" + strings.Repeat("}", depth) + ","
	}}
	Pretty = Kind{"pretty-printed", "[\n", "null]", func(r *rand.Rand) string {
		const line = "\n          "
		return fmt.Sprintf(`        {`+line+`"id": %d,`+line+`"name": "%s",`+line+`"tags": [`+line+`  "%s"`+line+"]\n        },\n",
			r.IntN(1e6), randomWord(r), randomWord(r))
	}}
	// Flat is not one long argument but very many small ones, each of whose names a limiter may have to look at.
	Flat = Kind{"flat arguments", "0", "", func(r *rand.Rand) string {
		return fmt.Sprintf(`,"%s_%s":%d`, randomWord(r), randomWord(r), r.IntN(1000))
	}}

	Kinds = []Kind{Records, Text, Numbers, Escapes, Base64, Deep, Pretty}
)

func randomWord(r *rand.Rand) string {
	letters := make([]byte, 2+r.IntN(8))
	for i := range letters {
		letters[i] = 'a' + byte(r.IntN(26))
	}
	return string(letters)
}

// Call returns a tools/call of size bytes, the same on every run. The tool's name comes last, so that
// a limiter must read all of it. A size too small for the envelope gives just the envelope.
func (k Kind) Call(tool string, size int) []byte {
	return k.CallWith(tool, "", size)
}

// CallWith also has more arguments after the long one, written as `,"rows":1`.
func (k Kind) CallWith(tool, arguments string, size int) []byte {
	const start = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"arguments":{"q":`
	return k.fill(start, arguments+`},"name":"`+tool+`"}}`, size)
}

// fill puts a value of this kind between start and end, so that the result has size bytes.
func (k Kind) fill(start, end string, size int) []byte {
	r := rand.New(rand.NewPCG(1, uint64(size)))
	body := []byte(start + k.open)
	end = k.close + end
	for element := k.newElement(r); len(body)+len(element)+len(end) <= size; element = k.newElement(r) {
		body = append(body, element...)
	}
	body = append(body, bytes.Repeat([]byte{' '}, max(0, size-len(body)-len(end)))...)
	return append(body, end...)
}

// Batch returns n copies of a message as one JSON-RPC batch.
func Batch(message []byte, n int) []byte {
	return fmt.Appendf(nil, "[%s%s]", bytes.Repeat(fmt.Appendf(nil, "%s,", message), n-1), message)
}
