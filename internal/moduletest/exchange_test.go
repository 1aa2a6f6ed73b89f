package moduletest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// An exchange is a request, its stream and its response.
type exchange struct {
	*emulator.Stream
	g       *gateway
	request request
}

// sendBody sends the body and ends the request.
func (x *exchange) sendBody() *exchange {
	r := x.request
	for remaining := r.body; remaining != ""; {
		size := min(len(remaining), cmp.Or(r.chunkSize, len(remaining)))
		x.Data(remaining[:size], size == len(remaining) && !r.hasTrailers && !r.endsWithEmptyChunk)
		remaining = remaining[size:]
	}
	if r.hasTrailers {
		x.Trailers()
	} else if !x.Ended {
		x.Data("", true)
	}
	return x
}

// waitForDecision advances the clock until the whole request has reached the upstream, or there is a response.
func (x *exchange) waitForDecision() *exchange {
	x.g.t.Helper()
	for deadline := x.g.clock.Now().Add(5 * time.Second); x.isPending(); x.g.advanceClock(time.Millisecond) {
		if x.g.clock.Now().After(deadline) {
			x.g.t.Fatalf("the stream hangs: %v", x)
		}
	}
	return x
}

// finish responds with 200 if the request reaches the upstream, and closes the stream.
func (x *exchange) finish() *exchange {
	x.g.t.Helper()
	return x.waitForDecision().finishWith(emulator.Response{Status: 200})
}

func (x *exchange) isPending() bool { return x.Response == nil && !x.Upstream.Ended }

// finishWith sends the upstream's response, unless there is a local reply, and closes the stream. It checks two
// invariants for every test: an admitted request arrives unchanged, and a rejected one never arrives complete.
func (x *exchange) finishWith(response emulator.Response) *exchange {
	x.g.t.Helper()
	defer x.Close()
	if x.Response != nil {
		if x.reachedUpstream() {
			x.g.t.Fatalf("a rejected request reached the upstream complete: %v", x)
		}
		return x
	}
	if string(x.Upstream.Body) != x.request.body || x.request.Auth.SetHeaders == nil && !slices.Equal(x.Upstream.Headers, x.request.Headers) {
		x.g.t.Fatalf("an admitted request was changed to %q %.200q: %v", x.Upstream.Headers, x.Upstream.Body, x)
	}
	x.Respond(response)
	x.RespondData("", true)
	return x
}

// reachedUpstream reports whether a server could have run the request. Some servers run the first JSON value without
// waiting for the end of the body.
func (x *exchange) reachedUpstream() bool {
	if x.Upstream.Ended {
		return true
	}
	body := bytes.TrimLeft(x.Upstream.Body, "\ufeff \t\r\n")
	return len(body) > 0 && json.NewDecoder(bytes.NewReader(body)).Decode(new(json.RawMessage)) == nil
}

func (x *exchange) String() string {
	response := "none"
	if x.Response != nil {
		response = fmt.Sprintf("%q %.600s", x.Response.Headers, x.Response.Body)
	}
	return fmt.Sprintf("\n\tat %s\n\trequest %v\n\tresponse %s\n\tlog %.300s", x.g.clock.Now().Sub(startTime), x.request, response, x.FilterState["wasm.mcplimit"])
}
