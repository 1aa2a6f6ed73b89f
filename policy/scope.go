package policy

import (
	"slices"
	"strings"
)

// scopeKeys are the names under which issuers give OAuth scopes: scope in RFC 9068 and in token introspection, scp in
// Microsoft Entra, Okta and Ory, and scopes in some others.
var scopeKeys = []string{"scope", "scp", "scopes"}

// holdsScopes reports whether the property is a claim or a metadata key whose string is a space-delimited list of
// OAuth scopes (RFC 6749, section 3.3). A namespaced key, such as https://example.com/scope, is one too.
func (p Property) holdsScopes() bool {
	key := p[len(p)-1]
	return slices.Contains(scopeKeys, key[strings.LastIndexByte(key, '/')+1:])
}
