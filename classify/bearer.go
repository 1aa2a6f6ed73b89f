package classify

import (
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/classify/badrequest"
)

// Envoy's jwt_authn verifies a token that is sent as "Authorization: Bearer TOKEN" or in the query parameter
// access_token. Servers accept more variants than that. If a server accepted a token that jwt_authn had not verified,
// the call would not be charged to its user. The checks in this file prevent that.

const tokenParameter = "access_token"

// looksLikeJWT reports whether a secret starts as the base64 of a JSON object does, and has more parts.
// The token is never decoded.
func looksLikeJWT(secret string) bool {
	switch secret[:min(len(secret), 3)] {
	case "eyJ", "eyA", "ewo", "ew0":
		return strings.Contains(secret, ".")
	default:
		return false
	}
}

// appendTokens appends every field of the Authorization headers, other than the schemes.
func (h *RequestHeaders) appendTokens(tokens []string) []string {
	for _, header := range h.All {
		if header[0] != authorizationHeader {
			continue
		}
		for part := range strings.SplitSeq(normalizeSpaces(header[1]), ",") {
			fields := strings.Fields(part)
			for i, field := range fields {
				isSchemeField := i == 0 && (len(fields) > 1 || isScheme(field))
				if token := trimSecret(field); !isSchemeField || looksLikeJWT(token) {
					tokens = append(tokens, token)
				}
			}
		}
	}
	return tokens
}

// CheckOneToken returns an error if the locations that jwt_authn reads hold a JWT and any other token.
func (h *RequestHeaders) CheckOneToken() *badrequest.Error {
	if h.Query == "" && h.canonicalAuthorization {
		return nil
	}
	tokens := h.appendTokens(nil)
	for token := range h.queryValues(tokenParameter) {
		tokens = append(tokens, trimSecret(token))
	}
	tokens = slices.DeleteFunc(tokens, func(token string) bool { return token == "" })
	if slices.ContainsFunc(tokens, looksLikeJWT) && len(slices.Compact(tokens)) > 1 {
		return badrequest.New(badrequest.Ambiguous,
			"The request carries more than one token, and servers differ on which counts.")
	}
	return nil
}

// CanonicalBearer returns the Authorization header in the form that jwt_authn accepts, if the header holds a JWT under
// a variant of the Bearer scheme.
func (h *RequestHeaders) CanonicalBearer() (value string, differs bool) {
	if h.authorizationCount != 1 || h.canonicalAuthorization {
		return "", false
	}
	fields := strings.Fields(normalizeSpaces(h.authorization))
	if len(fields) != 2 || !equalFoldASCII(fields[0], "bearer") || !looksLikeJWT(trimSecret(fields[1])) {
		return "", false
	}
	return bearerPrefix + fields[1], true
}

// CheckTokenLocation returns an error if the request has a JWT in a location that jwt_authn may not have read. It is
// for a request that no auth filter has authenticated.
func (h *RequestHeaders) CheckTokenLocation() *badrequest.Error {
	misplaced := !h.canonicalAuthorization && slices.ContainsFunc(h.appendTokens(nil), looksLikeJWT)
	for token := range h.queryValues(tokenParameter) {
		misplaced = misplaced || looksLikeJWT(trimSecret(token))
	}
	if misplaced {
		return badrequest.New(badrequest.Unauthorized,
			`Send the token in one header, as "Authorization: Bearer TOKEN".`)
	}
	return nil
}
