package policy

import "slices"

// Identity is a named attribute that distinguishes callers. The first source that is present provides the value.
// Adjacent credential sources count as one source.
type Identity struct {
	Index   int // in Policy.Identities
	Name    string
	Sources []Source
}

// SourceKind is the part of a request that a source reads.
type SourceKind string

// The kinds of source.
const (
	SourceClaims      SourceKind = "claims"
	SourceMetadata    SourceKind = "metadata"
	SourceHeader      SourceKind = "header"
	SourcePeer        SourceKind = "peer"
	SourceCredentials SourceKind = "credentials"
	SourceQuery       SourceKind = "query"
	SourceCookie      SourceKind = "cookie"
	SourcePath        SourceKind = "path"
	SourceIP          SourceKind = "ip"
)

// Verified reports whether the value comes from an auth filter or from mTLS, so that a client cannot forge it.
func (k SourceKind) Verified() bool {
	return k == SourceClaims || k == SourceMetadata || k == SourceHeader || k == SourcePeer
}

// Credential reports whether the value is an unverified secret from the client.
func (k SourceKind) Credential() bool {
	return k == SourceCredentials || k == SourceQuery || k == SourceCookie || k == SourcePath
}

// TakesCredentials reports whether any source of the identity is an unverified credential.
func (id *Identity) TakesCredentials() bool {
	return slices.ContainsFunc(id.Sources, func(s Source) bool { return s.Kind.Credential() })
}

// TakesClaims reports whether any source of the identity is a claim of a verified token.
func (id *Identity) TakesClaims() bool {
	return slices.ContainsFunc(id.Sources, func(s Source) bool { return s.Kind == SourceClaims })
}

// isIndividual reports whether the identity probably identifies one caller, and not a group such as a tenant.
func (id *Identity) isIndividual() bool {
	readsSubject := func(s Source) bool { return s.Kind == SourceClaims && slices.Contains(s.Properties[0], "sub") }
	return id.Name == Caller || slices.ContainsFunc(id.Sources, readsSubject)
}

// Source is one location from which an identity's value is read.
type Source struct {
	Kind SourceKind
	// Names are the headers, in lower case, or the query parameter or cookie.
	Names []string
	// Properties are the Envoy properties to read. The first is required and the rest are appended when present.
	Properties []Property
	// HoldsScopes is true if the first of Properties is a list of OAuth scopes.
	HoldsScopes bool
	// Pooled is true if the source is read even when an earlier source has provided a credential.
	Pooled bool
	// Endpoints names the endpoints to which the source applies. Empty means all.
	Endpoints []string
}

// Identity returns the identity of that name, or nil.
func (p *Policy) Identity(name string) *Identity {
	if i := slices.IndexFunc(p.Identities, func(id *Identity) bool { return id.Name == name }); i >= 0 {
		return p.Identities[i]
	}
	return nil
}

// Caller is the name of the identity whose label appears in logs and replies, unless the deciding bucket counts per
// another identity.
const Caller = "caller"
