package reply

import (
	"cmp"
	"strings"
)

// ChallengeHeader is the header of a 401 that says how to authenticate.
const ChallengeHeader = "www-authenticate"

// defaultChallenge has a realm because RFC 6750, section 3, requires at least one parameter.
const defaultChallenge = `Bearer realm="mcp"`

// IsInvalidTokenChallenge reports whether challenge has the error for which RFC 6750, section 3.1, gives status 401.
func IsInvalidTokenChallenge(challenge string) bool {
	return strings.Contains(challenge, `error="invalid_token"`)
}

// CompleteChallenge adds to a bearer challenge the resource_metadata of endpointChallenge, which is an
// Endpoint.Challenge. An empty or bare challenge always gets a parameter, and any other scheme is left as it is.
func CompleteChallenge(challenge, endpointChallenge string) string {
	scheme, parameters, _ := strings.Cut(challenge, " ")
	isBearer := strings.EqualFold(scheme, "Bearer")
	switch {
	case challenge == "" || isBearer && parameters == "":
		return cmp.Or(endpointChallenge, defaultChallenge)
	case !isBearer || endpointChallenge == "" || strings.Contains(parameters, "resource_metadata="):
		return challenge
	default:
		return endpointChallenge + ", " + parameters
	}
}
