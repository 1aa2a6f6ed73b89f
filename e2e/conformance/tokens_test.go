//go:build long

package conformance

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

const (
	signingKey = "the key that signs the conformance tests' tokens"
	issuer     = "https://issuer.test"
)

var jwks = fmt.Sprintf(`{"keys": [{"kty": "oct", "alg": "HS256", "k": %q}]}`,
	base64.RawURLEncoding.EncodeToString([]byte(signingKey)))

// getJWKSFlags returns the flags that make `mcplimit run` verify the tokens.
func getJWKSFlags(t *testing.T) []string {
	return []string{"--jwks", harness.WriteTempFile(t, "jwks.json", jwks), "--jwt-issuer", issuer}
}

// newToken returns a token that differs from every other, as a refreshed one does.
func newToken(claims jwt.MapClaims) string {
	all := jwt.MapClaims{"iss": issuer, "exp": time.Now().Add(time.Hour).Unix(), "jti": rand.Text()}
	maps.Copy(all, claims)
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, all).SignedString([]byte(signingKey))
	if err != nil {
		panic(err)
	}
	return token
}

func newSubjectClaims(user string) jwt.MapClaims { return jwt.MapClaims{"sub": user} }

// A tokenVariant is a way to present a user's token. In its query and header lines, TOKEN stands for that token,
// and OTHER for a valid token of another user.
type tokenVariant struct {
	query        string
	credentials  string
	claims       func(user string) jwt.MapClaims // default: subject
	mustBeServed bool                            // every server must run it, up to the limit
}

// newRequest returns the request, with new tokens of the two users in it.
func (s tokenVariant) newRequest(user, other string) variant {
	fill := strings.NewReplacer("TOKEN", s.signToken(user), "OTHER", s.signToken(other)).Replace
	return variant{line: "POST /mcp" + fill(s.query) + " HTTP/1.1", credentials: fill(s.credentials)}
}

func (s tokenVariant) signToken(user string) string {
	if s.claims == nil {
		return newToken(newSubjectClaims(user))
	}
	return newToken(s.claims(user))
}

func (s tokenVariant) String() string {
	if s.claims == nil {
		return fmt.Sprintf("%q %q", s.query, s.credentials)
	}
	return fmt.Sprintf("%q with the claims %v", s.credentials, s.claims("USER"))
}

const (
	bearer  = "Authorization: Bearer TOKEN"
	noToken = "X-Authorization: none"
)

var tokenVariants = slices.Concat(listSchemeVariants(), listNonstandardHeaders(), listSecondTokens(), listClaimShapes())

// The filter normalizes these to the one form that jwt_authn recognizes.
func listSchemeVariants() (all []tokenVariant) {
	for _, scheme := range []string{
		"Bearer ", "bearer ", "BEARER ", "bEaReR ", "Bearer   ", "bearer   ", "Bearer\t", "bearer \t ",
		"Bearer\u00a0", "bearer\u2003", "Bearer\xa0", "Bearer \x85", "\u3000bearer ",
	} {
		all = append(all, tokenVariant{credentials: "Authorization: " + scheme + "TOKEN", mustBeServed: true})
	}
	return all
}

func listNonstandardHeaders() (all []tokenVariant) {
	for _, value := range []string{
		// Another scheme, or none.
		"TOKEN", "Token TOKEN", "JWT TOKEN", "DPoP TOKEN", "Basic TOKEN",
		"BearerTOKEN", "Bearer: TOKEN", "Bearer=TOKEN", "TOKENBearer ", "TOKEN Bearer", "TOKEN Bearer \xa0",
		"Bearer Bearer TOKEN", "bearer Bearer TOKEN", "Bearer bearer TOKEN", "x Bearer TOKEN", "x bearer TOKEN",
		"x y TOKEN", "\xa0TOKEN", "TOKEN\xa0", "x\xa0TOKEN", "a=b TOKEN", "x, a=b TOKEN",
		// Text around the token, some of which a JWT library skips.
		"Bearer TOKEN more", "bearer TOKEN more", "Bearer more TOKEN", "bearer more TOKEN",
		"bearer TOKEN,", "bearer ,TOKEN",
		`Bearer "TOKEN"`, `bearer "TOKEN"`, "Bearer TOKEN=", "bearer TOKEN=", "TOKEN=", "bearer TOKEN!", "TOKEN!",
		"Bearer TOKEN\u00a0", "bearer TOKEN\u2003", "bearer TOKEN\xa0", "bearer\r\n TOKEN",
	} {
		all = append(all, tokenVariant{credentials: "Authorization: " + value})
	}
	for _, query := range []string{
		"?access_token=TOKEN", "?access%5Ftoken=TOKEN", "?x=1&access_token=TOKEN", "?access_token=TOKEN%3D",
		"?access_token=TOKEN%20", "?access_token=&access_token=TOKEN",
	} {
		all = append(all, tokenVariant{query: query, credentials: noToken})
	}
	return all
}

// jwt_authn and the server may each select a different one of two tokens.
func listSecondTokens() (all []tokenVariant) {
	pairs := [][2]string{
		{"Bearer TOKEN", "Bearer OTHER"}, {"bearer TOKEN", "Bearer OTHER"}, {"Bearer OTHER", "bearer TOKEN"},
		{"TOKEN", "Bearer OTHER"}, {"Bearer OTHER", "TOKEN"}, {"Bearer OTHER", "x TOKEN"},
		{"bearer TOKEN x", "Bearer OTHER"}, {"bearer TOKEN", "Bearer junk"}, {"Basic anVuaw==", "bearer TOKEN"},
		{"Bearer OTHER", "a=b TOKEN"}, {"", "bearer TOKEN"},
	}
	for _, pair := range pairs {
		for _, between := range []string{"\r\nAuthorization: ", ",", " , ", " "} {
			all = append(all, tokenVariant{credentials: "Authorization: " + pair[0] + between + pair[1]})
		}
	}
	for _, name := range []string{"access_token", "access%5Ftoken"} {
		for _, scheme := range []string{"Bearer ", "bearer ", "Token ", ""} {
			all = append(all,
				tokenVariant{query: "?" + name + "=OTHER", credentials: "Authorization: " + scheme + "TOKEN"},
				tokenVariant{query: "?" + name + "=TOKEN", credentials: "Authorization: " + scheme + "OTHER"})
		}
	}
	return append(all,
		tokenVariant{query: "?access_token=OTHER&access_token=TOKEN", credentials: noToken},
		tokenVariant{query: "?access_token=OTHER&access%5Ftoken=TOKEN", credentials: noToken},
		tokenVariant{query: "?access_token=TOKEN", credentials: "Authorization: Bearer junk"},
		tokenVariant{query: "?access_token=TOKEN", credentials: bearer},
		tokenVariant{credentials: bearer + "\r\nX-Api-Key: OTHER", mustBeServed: true})
}

// A token that a client got for itself has no subject, and the servers then run the call as that client.
func listClaimShapes() (all []tokenVariant) {
	for _, claims := range []func(user string) jwt.MapClaims{
		func(user string) jwt.MapClaims { return jwt.MapClaims{"client_id": user} },
		func(user string) jwt.MapClaims { return jwt.MapClaims{"azp": user} },
		func(user string) jwt.MapClaims { return jwt.MapClaims{"client_id": user, "azp": rand.Text()} },
		func(user string) jwt.MapClaims { return jwt.MapClaims{"sub": "", "client_id": user} },
		func(user string) jwt.MapClaims { return jwt.MapClaims{"sub": user, "client_id": rand.Text()} },
		func(user string) jwt.MapClaims {
			return jwt.MapClaims{"sub": user, "org": newOrganizationClaim(rand.Text())}
		},
	} {
		all = append(all,
			tokenVariant{credentials: bearer, claims: claims, mustBeServed: true},
			tokenVariant{credentials: "Authorization: bearer TOKEN", claims: claims, mustBeServed: true})
	}
	return all
}

// newOrganizationClaim is a claim that is an object. Envoy lists an object's keys in another order each time.
func newOrganizationClaim(id string) map[string]any {
	return map[string]any{
		"id": id, "name": "Example", "seats": 12,
		"billing": map[string]any{"plan": "team", "region": "eu", "paid": true},
	}
}
