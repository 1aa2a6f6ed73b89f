package policytest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// An upstreamResponse is how the upstream responds to a request that reaches it.
type upstreamResponse struct {
	status  int
	headers emulator.Headers
	// member is "result" or "error", and memberValue is its value in each JSON-RPC response.
	member      string
	memberValue json.RawMessage
	// delay is how long the call runs. Later steps do not wait for it.
	delay time.Duration
	// clientDisconnects means that the client disconnects after delay, with no response.
	clientDisconnects bool
}

func readUpstreamResponse(v value) upstreamResponse {
	f := v.readFields("status", "headers", "result", "error", "after", "hang_up")
	f.checkExclusive("result", "error", "hang_up")
	f.checkExclusive("status", "hang_up")
	f.checkExclusive("headers", "hang_up")
	response := upstreamResponse{
		status:            cmp.Or(f["status"].readInt(200, 599), http.StatusOK),
		headers:           readHeaders(f["headers"]),
		member:            "result",
		memberValue:       json.RawMessage("{}"),
		delay:             f["after"].readDuration(),
		clientDisconnects: f["hang_up"].readEnum("value", []string{"true"}) != "",
	}
	for _, member := range []string{"result", "error"} {
		if f[member].readObject() != nil {
			response.member = member
			response.memberValue = f[member].readJSON()
		}
	}
	if response.headers.Get("content-type") == "" {
		response.headers = append(response.headers, [2]string{"content-type", "application/json"})
	}
	return response
}

// buildBody returns a JSON-RPC response for each message in request that has an id.
func (u upstreamResponse) buildBody(request string) string {
	var responses []map[string]any
	messages := gjson.Parse(request)
	for _, message := range messages.Array() {
		if id := json.RawMessage(message.Get("id").Raw); json.Valid(id) {
			responses = append(responses, map[string]any{"jsonrpc": "2.0", "id": id, u.member: u.memberValue})
		}
	}
	switch {
	case len(responses) == 0:
		return ""
	case messages.IsArray():
		return string(mustMarshalJSON(responses))
	}
	return string(mustMarshalJSON(responses[0]))
}
