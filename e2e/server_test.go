package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// siteHeader is how a listener tells the upstream which site's server a request is for.
const siteHeader = "x-site"

var servers sync.Map // site name to *server

// getUpstreamAddr returns the address of all the sites' servers, and of the ext_authz service.
var getUpstreamAddr = sync.OnceValue(func() string {
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/authz/") {
			authorize(w, r)
		} else if s, ok := servers.Load(r.Header.Get(siteHeader)); ok {
			s.(*server).ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	}))
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	return s.Listener.Addr().String()
})

// A server counts what reaches it, and responds with a digest of the body unless the request's
// Response-Mode header asks for one of these:
//
//	events: a stream of events, each after the first waiting for a value on commands
//	never:  nothing at all
type server struct {
	headersReceived  atomic.Int64 // requests whose headers arrived
	bodiesInProgress atomic.Int64 // those whose body is still arriving
	runnableCalls    atomic.Int64 // those that a server with a streaming decoder could have run
	commands         chan streamCommand
}

type streamCommand int

const (
	sendEvent streamCommand = iota
	endStream
	resetStream
)

func newServer() *server { return &server{commands: make(chan streamCommand)} }

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "websocket" {
		s.headersReceived.Add(1)
		echoFrames(w)
		return
	}
	s.bodiesInProgress.Add(1)
	s.headersReceived.Add(1)
	body, err := io.ReadAll(r.Body)
	// A streaming decoder needs only the first value, not the end of the request.
	if err == nil || json.NewDecoder(bytes.NewReader(body)).Decode(new(json.RawMessage)) == nil {
		s.runnableCalls.Add(1)
	}
	s.bodiesInProgress.Add(-1)
	if err != nil {
		panic(http.ErrAbortHandler)
	}

	switch r.Header.Get("Response-Mode") {
	case "events":
		s.streamEvents(w, r)
	case "never":
		<-r.Context().Done()
	default:
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Got-Trailer", r.Trailer.Get("Checksum"))
		fmt.Fprint(w, formatDigestResult(string(body)))
	}
}

func formatDigestResult(body string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"result":{"sha256":"%x"}}`, sha256.Sum256([]byte(body)))
}

func formatEvent(n int) string { return fmt.Sprintf("data: {\"progress\":%d}\n\n", n) }

func (s *server) streamEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	commands := s.commands
	if r.Header.Get("Ignore-Commands") != "" {
		commands = nil
	}
	for n := 0; ; n++ {
		fmt.Fprint(w, formatEvent(n))
		w.(http.Flusher).Flush()
		select {
		case <-r.Context().Done():
			return
		case command := <-commands:
			switch command {
			case endStream:
				return
			case resetStream:
				panic(http.ErrAbortHandler)
			}
		}
	}
}

func echoFrames(w http.ResponseWriter) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	_, _ = io.Copy(conn, buffered) // until the client disconnects
}

// countRunnableCalls waits for the bodies in progress, and returns how many calls a server could have run.
func (s *server) countRunnableCalls(t *testing.T) int {
	t.Helper()
	harness.WaitUntil(t, "the server's requests to end", func() bool { return s.bodiesInProgress.Load() == 0 })
	return int(s.runnableCalls.Load())
}
