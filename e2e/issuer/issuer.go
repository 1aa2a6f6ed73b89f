// Package issuer signs tokens for tests, and configures Envoy's jwt_authn to verify them.
package issuer

import (
	"encoding/base64"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// Name is the iss claim of every token.
const Name = "https://issuer.example"

var secret = []byte("a secret that signs only the tokens of tests")

// JWKS is the key set that verifies the tokens.
var JWKS = fmt.Sprintf(`{"keys": [{"kty": "oct", "alg": "HS256", "k": %q}]}`,
	base64.RawURLEncoding.EncodeToString(secret))

// IstioFilter is jwt_authn as a RequestAuthentication configures it. It rejects an invalid token with 401, removes a
// valid one from the request, and passes a request without a token.
var IstioFilter = fmt.Sprintf(`
name: envoy.filters.http.jwt_authn
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
  providers:
    origins-0: {issuer: %q, payload_in_metadata: payload, local_jwks: {inline_string: %q}}
  rules:
  - match: {prefix: /}
    requires: {requires_any: {requirements: [{provider_name: origins-0}, {allow_missing: {}}]}}
`, Name, JWKS)

// A Token is the claims of one token.
type Token struct {
	User    string
	Tenant  string        // the org_id claim
	Expires time.Duration // from now; default a day
}

// Bearer signs the token, and returns it as the value of an Authorization header.
func (t Token) Bearer() string {
	if t.Expires == 0 {
		t.Expires = 24 * time.Hour
	}
	claims := jwt.MapClaims{"iss": Name, "sub": t.User, "org_id": t.Tenant, "exp": time.Now().Add(t.Expires).Unix()}
	return "Bearer " + Sign(claims)
}

// Sign returns a token that has just these claims.
func Sign(claims jwt.MapClaims) string {
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(secret)
	if err != nil {
		panic(err) // HS256 fails only for a key of the wrong type.
	}
	return signed
}
