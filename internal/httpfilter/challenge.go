package httpfilter

import (
	"strconv"

	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// amendChallenge makes an auth filter's rejection of a token one that an MCP client can sign in from: a 401 whose
// challenge names the endpoint's resource_metadata. jwt_authn cannot name that, and gives 403 for another audience.
// It runs in the before_auth stage, through which the auth filter's local reply passes.
func (r *responseReader) amendChallenge(request *Request) {
	status := r.status
	if status == 0 {
		// Reading the status would cost every call an ABI call. jwt_authn checks a token's expiry and audience at once,
		// and its signature too if it has the keys, so its reply comes before any of the request's body.
		if request.receivedBytes > 0 && !request.isCrossOrigin {
			return
		}
		status, _ = strconv.Atoi(r.host.GetResponseHeader(":status"))
	}
	if status != httpstatus.Unauthorized && status != httpstatus.Forbidden || r.host.IsUpstreamResponse() {
		return
	}
	challenge := r.host.JoinResponseHeader(reply.ChallengeHeader)
	if status == httpstatus.Forbidden {
		if !reply.IsInvalidTokenChallenge(challenge) {
			return
		}
		r.host.SetResponseHeader(":status", []byte(strconv.Itoa(httpstatus.Unauthorized)))
	}
	if completed := reply.CompleteChallenge(challenge, request.Call.Endpoint.Challenge); completed != challenge {
		r.host.SetResponseHeader(reply.ChallengeHeader, []byte(completed))
	}
}
