package moduletest

import (
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

var sseResponse = emulator.Response{Status: 200, Headers: emulator.Headers{{"content-type", "text/event-stream; charset=utf-8"}}}

const (
	progressEvent = "event: message\r\ndata: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\",\"params\":{\"result\":1}}\r\n\r\n"
	resultEvent   = "id: 7\r\nevent: message\r\ndata: {\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"content\":[]}}\r\n\r\n"
)

func TestInFlight_DisconnectKeepsPermit(t *testing.T) {
	for window, kept := range map[string]time.Duration{"": time.Minute, ", window: 10m": 5 * time.Minute} {
		for name, respond := range map[string]func(*exchange){
			"before any response": func(*exchange) {},
			"between events":      func(x *exchange) { x.Respond(sseResponse); x.RespondData(": ping\n\n"+progressEvent, false) },
		} {
			g := startGateway(t, buildPolicy("b: {limit: 1, algorithm: in_flight"+window+"}"))
			x := g.sendRequest(renderCall)
			respond(x)
			g.advanceClock(5 * time.Minute)
			x.Close()
			g.advanceClock(kept - time.Second)
			if g.roundTrip(renderCall).reachedUpstream() {
				t.Errorf("%s%s: the permit was released early", name, window)
			}
			g.advanceClock(2 * time.Second)
			g.requireAdmitted(1, renderCall)
		}
	}
}

// The Python client closes the stream as soon as it has the result, and may send its next call at once.
func TestInFlight_ResultReleasesPermit(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 2, algorithm: in_flight}"))
	x := g.sendRequest(newRepeatedBatch(2, renderCall))
	x.Respond(sseResponse)
	x.RespondData(progressEvent+resultEvent+resultEvent[:50], false)
	g.requireRejected(renderCall, "b")
	x.RespondData(resultEvent[50:], false)
	g.requireAdmitted(1, newRepeatedBatch(2, renderCall))
	x.Close()
	g.requireAdmitted(1, newRepeatedBatch(2, renderCall))
}

func TestInFlight_ListenerDisconnectReleasesPermit(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1, algorithm: in_flight}"))
	for _, r := range []request{newRequest("GET", "/mcp"), newRPC("subscriptions/listen"), newRPC("events/stream")} {
		x := g.sendRequest(r)
		x.Respond(sseResponse)
		g.requireRejected(renderCall, "b")
		x.Close()
		g.requireAdmitted(1, renderCall)
	}
}

func TestInFlight_IncompleteRequestTakesNoPermit(t *testing.T) {
	for _, layout := range []option{useOneStage, holdHeaders} {
		g := startGateway(t, buildPolicy("b: {limit: 1, algorithm: in_flight}"), layout)
		idle := g.sendHeaders(renderCall.withHeader("content-length", "999"))
		idle.Data(renderCall.body, false)
		idle.requireFields(fields{"reached_upstream": false})
		g.requireAdmitted(2, renderCall)

		running := g.sendRequest(renderCall)
		idle.Data(" ", true)
		idle.requireFields(fields{"reached_upstream": false, "log.bucket": "b"})
		running.finish()
		for _, r := range append(renderCall.listFramings(), newLargeToolCall("render", 1<<20).withChunkSize(48<<10).listFramings()...) {
			g.requireAdmitted(1, r)
		}
	}
}
