package httpfilter

import (
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/policy"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// ClassifyStatus returns what an upstream's HTTP status says about a request to endpoint.
func ClassifyStatus(status int, endpoint *policy.Endpoint) (result ratelimit.Result) {
	switch {
	case httpstatus.IsSuccess(status):
		result.Credential = ratelimit.CredentialAccepted
	case status == httpstatus.Unauthorized:
		result.Credential = ratelimit.CredentialRejected
		result.Outcome = ratelimit.Unauthorized
	case isGatewayError(status):
		result.Outcome = ratelimit.Unserved
	case status >= httpstatus.InternalServerError:
		result.Outcome = ratelimit.ServerError
	case status >= httpstatus.MultipleChoices && endpoint.SpeaksMCP:
		result.Outcome = ratelimit.Unserved
	}
	return result
}

// isGatewayError reports whether status means that no upstream took the request, which a client cannot cause.
func isGatewayError(status int) bool {
	return status == httpstatus.BadGateway || status == httpstatus.ServiceUnavailable
}
