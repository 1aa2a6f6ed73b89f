// Package loggedcall builds a classify.Call from what the access log records of a request: labels in place of
// credentials and claims. The replay and usage subcommands share it.
package loggedcall

import (
	"net/netip"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/policy"
)

// Request is the part of an access log entry that comes from the request's headers.
type Request struct {
	Endpoint *policy.Endpoint
	Site     string
	// Verbs has the request's method first, and is never empty.
	Verbs   []string
	Address netip.Addr
	// Values lists the values of one identity consecutively.
	Values []Value
	// Signed is classify.Credential.Signed.
	Signed bool
	// IsPreflight is classify.Call.IsPreflight.
	IsPreflight bool
}

// Value is one value of an identity. Texts are what a match may compare, as far as they are known.
type Value struct {
	Identity *policy.Identity
	Label    classify.Label
	Texts    []string
}

// Begin is Call.Begin for a logged request. call is charged to the same counters of a global bucket as the request
// was, and shares a local counter with exactly the calls that the request shared it with.
func Begin(call *classify.Call, classifier *classify.Classifier, request *Request) {
	target := classify.Target{Endpoint: request.Endpoint, Site: request.Site}
	call.Reset(classifier, &target, classify.ClientAddress{IP: request.Address})
	call.IsPreflight = request.IsPreflight
	for _, verb := range request.Verbs {
		call.AddVerb(verb)
	}
	for i := range request.Values {
		value := &request.Values[i]
		if !classifier.ReadsIdentity(value.Identity) {
			continue
		}
		label := value.Label
		source := inferSourceKind(label)
		digest := classify.Digest{Local: [2]uint64{label.Hash, label.Hash}, Label: label}
		if call.AddValue(value.Identity, source, digest, value.Texts) && source == policy.SourceCredentials {
			call.AddCredential(value.Identity, classify.Credential{Hash: label.Hash, Signed: request.Signed})
		}
	}
	_ = call.Finish() // surplus values are ignored
}

// inferSourceKind returns a kind of source that gives labels like label. The log does not record the real one.
func inferSourceKind(label classify.Label) policy.SourceKind {
	switch label.Prefix {
	case policy.VerifiedLabel:
		return policy.SourceClaims
	case policy.CredentialLabel:
		return policy.SourceCredentials
	default:
		return policy.SourceIP
	}
}
