package jsonrpc

import (
	"slices"
	"strings"
	"testing"
)

func TestResponseReader_CountsEventsInAnyChunking(t *testing.T) {
	const result = `{"jsonrpc":"2.0","id":1,"result":{"text":"data: {\"id\":2,\"result\":{}}\n\n"}}`
	for stream, expected := range map[string]int{
		"data: " + result + "\n\n":                                                       1,
		"event: message\r\nid: 1\r\ndata:" + result + "\r\n\r\n":                         1,
		"data: " + result + "\r\rdata: " + result + "\r\r":                               2,
		"data: {\"id\":1,\r\ndata: \"error\":{}}\r\n\r\n":                                1,
		"data: [" + result + "," + result + "]\n\n":                                      2,
		`data: {"result":{"text":"` + strings.Repeat("x", 20000) + `"},"id":1}` + "\n\n": 1,
		"id: 1\ndata:\n\ndata: {oops\n\ndata: {\"a\":\n\ndata: " + result + "\n\n":       1,

		": " + result + "\n\n":            0,
		"metadata: " + result + "\n\n":    0,
		"data: " + result[:len(result)-1]: 0,
		`data: {"id":1,"method":"sampling/createMessage","params":{"result":{}}}` + "\n\n": 0,
	} {
		for _, size := range []int{1, 2, 3, 7, len(stream)} {
			responses := 0
			events := NewResponseReader(EventStream, NewResponseProjection(nil), func(*Response) { responses++ })
			for chunk := range slices.Chunk([]byte(stream), size) {
				events.Write(chunk)
			}
			if responses != expected {
				t.Errorf("%.100q in chunks of %d: counted %d, expected %d", stream, size, responses, expected)
			}
		}
	}
}
