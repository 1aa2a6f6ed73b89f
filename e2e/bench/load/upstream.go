package load

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// Events is a request header that makes the [Upstream] respond with 200 server-sent events, one write each.
var Events = [2]string{"X-Response", "events"}

// LongResponse returns a request header that makes the [Upstream] respond with a 1 MB JSON result of that kind. The
// result ends with an actual cost of 2, under [CostKey].
func LongResponse(kind Kind) [2]string { return [2]string{Events[0], kind.Name} }

// LongEvent does the same with the result in one server-sent event.
func LongEvent(kind Kind) [2]string { return [2]string{Events[0], kind.Name + " event"} }

// EarlyCost is a request header that selects 1 MB of records in JSON, preceded by the actual cost.
var EarlyCost = [2]string{Events[0], "early cost"}

// CostKey is the key in a long response's _meta.
const CostKey = "com.example/credits"

var getLongResponses = sync.OnceValue(func() map[string][]byte {
	const start, long, cost = `{"jsonrpc":"2.0","id":1,"result":{`, `"structuredContent":{"q":`, `"_meta":{"` + CostKey + `":2}`
	early := Records.fill(start+cost+","+long, "}}}", 1e6)
	responses := map[string][]byte{EarlyCost[1]: formatResponse("application/json", string(early))}
	for _, kind := range []Kind{Records, Text} {
		body := kind.fill(start+long, "},"+cost+"}}", 1e6)
		responses[LongResponse(kind)[1]] = formatResponse("application/json", string(body))
		responses[LongEvent(kind)[1]] = formatResponse("text/event-stream", "data: "+string(body)+"\n\n")
	}
	return responses
})

func formatResponse(contentType, body string) []byte {
	return fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", contentType, len(body), body)
}

var endless = [2]string{"X-Response", "endless"}

const (
	result        = `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"done"}]}}`
	event         = `data: {"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1,"progress":1}}` + "\n\n"
	streamHeaders = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)

var (
	smallResponse = formatResponse("application/json", result)
	eventChunk    = fmt.Appendf(nil, "%x\r\n%s\r\n", len(event), event)
)

// An Upstream responds to every HTTP/1.1 request with a small tool result, once it has read the whole body.
type Upstream struct {
	net.Listener
	Served atomic.Int64 // requests whose body arrived completely
}

// StartUpstream listens on a free loopback port.
func StartUpstream() (*Upstream, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	u := &Upstream{Listener: listener}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				for reader := bufio.NewReader(conn); u.serveRequest(reader, conn) == nil; {
				}
			}()
		}
	}()
	return u, nil
}

// StartTestUpstream starts an [Upstream] that stops when the test ends, and returns its address.
func StartTestUpstream(t testing.TB) string {
	t.Helper()
	upstream := harness.Require(StartUpstream())(t)
	t.Cleanup(func() { upstream.Close() })
	return upstream.Addr().String()
}

func (u *Upstream) serveRequest(reader *bufio.Reader, conn net.Conn) error {
	request, err := http.ReadRequest(reader)
	if err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, request.Body); err != nil {
		return err
	}
	u.Served.Add(1)
	switch requested := request.Header.Get(Events[0]); requested {
	case endless[1]:
		_, err = io.WriteString(conn, streamHeaders+string(eventChunk))
	case Events[1]:
		_, err = io.WriteString(conn, streamHeaders)
		for i := 0; i < 200 && err == nil; i++ {
			_, err = conn.Write(eventChunk)
		}
		if err == nil {
			_, err = io.WriteString(conn, "0\r\n\r\n")
		}
	case "":
		_, err = conn.Write(smallResponse)
	default:
		_, err = conn.Write(getLongResponses()[requested])
	}
	return err
}
