package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
)

// A callerKind is a way to identify callers.
type callerKind struct {
	header      func(n int) [2]string // returns the header that identifies caller n
	key, action string                // the descriptor key and rate limit action, for native filters
	source      string                // the identity source, for a policy
	jwt         bool                  // every arm has a jwt_authn filter
}

var (
	byKey = callerKind{
		header: func(n int) [2]string { return [2]string{"X-Api-Key", fmt.Sprintf("sk-%032d", n)} },
		key:    "key", action: "{request_headers: {header_name: x-api-key, descriptor_key: key}}",
		source: "{credentials: [x-api-key]}",
	}
	byAddress = callerKind{
		header: func(n int) [2]string {
			return [2]string{"X-Forwarded-For", fmt.Sprintf("10.%d.%d.%d", n>>16&255, n>>8&255, n&255)}
		},
		key: "remote_address", action: "{remote_address: {}}",
		source: "ip",
	}
	byJWT = callerKind{
		header: newBearerHeader, jwt: true,
		key: "user", action: formatMetadataAction("user", "envoy.filters.http.jwt_authn", "payload", "sub"),
		source: "{claims: [sub]}",
	}
)

func newBearerHeader(n int) [2]string {
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(`{"alg":"HS256","typ":"JWT"}`)) + "." +
		encode(fmt.Appendf(nil, `{"iss":"bench","sub":"user-%d","client_id":"app","plan":"pro"}`, n))
	mac := hmac.New(sha256.New, []byte(jwtSecret))
	mac.Write([]byte(signed))
	return [2]string{"Authorization", "Bearer " + signed + "." + encode(mac.Sum(nil))}
}
