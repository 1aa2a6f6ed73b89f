//go:build long

package soak

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

// A slowServer starts an event stream for each request, and sends its result once running is unlocked.
type slowServer struct{ running sync.RWMutex }

func (s *slowServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.(http.Flusher).Flush()
	s.running.RLock()
	defer s.running.RUnlock()
	fmt.Fprint(w, `data: {"jsonrpc":"2.0","id":1,"result":{"content":[]}}`+"\n\n")
}

// Each round has as many calls stalled in their request bodies as in their responses. The latter hold every permit, so
// a round is admitted only if the previous one has released all of them. They run to their results, because a call
// whose client disconnects keeps its permit for a minute.
func TestOpenStreams_BoundedMemory(t *testing.T) {
	t.Parallel()
	const callers, permits, rounds = 500, 4, 30
	var server slowServer
	upstream := httptest.NewServer(&server)
	t.Cleanup(upstream.Close)
	policy := fmt.Sprintf(oneBucket, 100_000, "limit: 4, algorithm: in_flight")
	p := startProxy(t, harness.NewestEnvoy, harness.Limiter{Policy: policy}, upstream.Listener.Addr().String())
	body := load.Records.Call("search", 30_000)
	// Each round stalls with new callers, because one that repeatedly disconnects in mid-body is rejected on its
	// headers.
	firstStalling := 0
	openStreams := func(conns []*load.Conn) {
		firstStalling += callers
		server.running.Lock()
		defer server.running.Unlock()
		for n, conn := range conns[1:] {
			if response, err := conn.Open(newRequest(n%callers, smallCall)); getVerdict(response) != admitted {
				t.Fatalf("stream %d: %v, %v", n, response, err)
			}
		}
		harness.RequireNoError(t, expectVerdict(conns[0], newRequest(0, smallCall), rejected))
		for n := range callers * permits {
			stalled := harness.Require(sendHalfRequest(p.addr, firstStalling+n%callers, body))(t)
			defer stalled.Close()
		}
		p.waitForStreams(2 * callers * permits)
	}
	runRound := func() {
		conns := load.NewConns(p.addr, callers*permits+1, false)
		defer load.Close(conns...)
		openStreams(conns)
		p.waitForStreams(0)
	}

	sizes := []float64{p.getVMSize()}
	ticker := time.NewTicker(*duration / (rounds + 1))
	defer ticker.Stop()
	for range rounds {
		<-ticker.C
		runRound()
		sizes = append(sizes, p.getVMSize())
	}
	t.Logf("the largest VM before and after each round of %d open streams: %.1f MiB", 2*callers*permits, sizes)
	p.expectStableVM(sizes[rounds/2])
}
