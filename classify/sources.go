package classify

import (
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// identityReader reads the sources of a request's identities, and adds their values to call. It lives for one
// Call.Begin. Its methods leave Classifier.texts empty unless they find a value or a credential.
type identityReader struct {
	call       *Call
	properties Properties
	metadata   metadataPresence
	// inexact is an identity with needsExactValue whose value may have been rounded, or nil.
	inexact *policy.Identity
}

// metadataPresence is what is known of whether a request has any dynamic metadata.
type metadataPresence uint8

const (
	metadataUnknown metadataPresence = iota
	metadataPossible
	metadataAbsent
)

// readAll reads every identity that the stage needs. pathKey is the path's {key} segment, if it has one.
func (r *identityReader) readAll(h *RequestHeaders, pathKey string) {
	classifier := r.call.Classifier
	for _, id := range classifier.Policy.Identities {
		if classifier.ReadsIdentity(id) {
			r.readIdentity(id, h, pathKey)
		}
	}
}

// readIdentity tries the sources of id until one gives a value. Adjacent credential sources are all read,
// since the server may use any of them.
func (r *identityReader) readIdentity(id *policy.Identity, h *RequestHeaders, pathKey string) {
	c := r.call
	entry := &c.attributes.identities.entries[id.Index]
	c.Classifier.texts = c.Classifier.texts[:0]
	for i := range id.Sources {
		source := &id.Sources[i]
		if entry.count > 0 && (!source.Pooled || !entry.values[0].Source.Credential()) {
			if c.Classifier.usages[id.Index].blocksCredentials {
				r.readSkippedCredentials(id.Sources[i:], h, pathKey)
			}
			return
		}
		if !r.appliesToEndpoint(source) {
			continue
		}
		if entry.count == 0 {
			entry.sourceIndex = i
		}
		switch source.Kind {
		case policy.SourceIP:
			r.readAddress(id)
		case policy.SourceHeader:
			r.readHeader(id, source, h)
		case policy.SourceClaims, policy.SourceMetadata, policy.SourcePeer:
			r.readProperties(id, source)
		default:
			r.readCredentials(id, source, h, pathKey)
		}
	}
}

func (r *identityReader) appliesToEndpoint(source *policy.Source) bool {
	return len(source.Endpoints) == 0 || slices.Contains(source.Endpoints, r.call.Endpoint.Name)
}

func (r *identityReader) readAddress(id *policy.Identity) {
	classifier := r.call.Classifier
	address := &r.call.attributes.address
	var texts []string
	if classifier.usages[id.Index].matched {
		texts = []string{address.loadIP().String()}
	}
	r.call.AddValue(id, policy.SourceIP, address.computeDigest(&classifier.hasher), texts)
}

func (r *identityReader) readHeader(id *policy.Identity, source *policy.Source, h *RequestHeaders) {
	classifier := r.call.Classifier
	// Before the auth filter has run, the client controls the header.
	if classifier.beforeAuth {
		return
	}
	texts := classifier.texts
	for _, header := range h.All {
		isNew := header[0] == source.Names[0] && header[1] != "" && !slices.Contains(texts, header[1])
		if isNew && len(texts) <= maxValues {
			texts = append(texts, header[1])
			value := texts[len(texts)-1:]
			r.call.AddValue(id, source.Kind, classifier.hasher.ComputeDigest(policy.VerifiedLabel, value), value)
		}
	}
	classifier.texts = texts
}

// readCredentials adds the secrets in source that no earlier source of id has given.
func (r *identityReader) readCredentials(
	id *policy.Identity, source *policy.Source, h *RequestHeaders, pathKey string,
) {
	classifier := r.call.Classifier
	knownCount := len(classifier.texts)
	secrets := appendSourceSecrets(classifier.texts, source, h, pathKey)
	classifier.texts = secrets
	for i := knownCount; i < len(secrets); i++ {
		digest := classifier.hasher.ComputeDigest(policy.CredentialLabel, secrets[i:i+1])
		r.call.AddValue(id, source.Kind, digest, nil)
		r.call.AddCredential(id, Credential{Hash: digest.Label.Hash, Signed: looksLikeJWT(secrets[i])})
	}
}

// readSkippedCredentials adds the credentials in sources to skippedLabels.
func (r *identityReader) readSkippedCredentials(sources []policy.Source, h *RequestHeaders, pathKey string) {
	classifier := r.call.Classifier
	identities := &r.call.attributes.identities
	secrets := classifier.texts[:0]
	for i := range sources {
		if source := &sources[i]; source.Kind.Credential() && r.appliesToEndpoint(source) {
			secrets = appendSourceSecrets(secrets, source, h, pathKey)
		}
	}
	classifier.texts = secrets
	// appendSecret drops any further secret, which could be the blocked one.
	if len(secrets) > maxValues {
		identities.overflowMessage = tooManyCredentialsMessage
	}
	for i := range secrets {
		digest := classifier.hasher.ComputeDigest(policy.CredentialLabel, secrets[i:i+1])
		identities.skippedLabels = append(identities.skippedLabels, digest.Label.String())
	}
}

// appendSourceSecrets appends the secrets in a credential source that are not in secrets yet.
func appendSourceSecrets(secrets []string, source *policy.Source, h *RequestHeaders, pathKey string) []string {
	switch source.Kind {
	case policy.SourceCredentials:
		for i := range h.All {
			for _, name := range source.Names {
				if isSameHeader(h.All[i][0], name) {
					secrets = appendSecrets(secrets, name, h.All[i][1])
				}
			}
		}
	case policy.SourceQuery:
		for value := range h.queryValues(source.Names[0]) {
			secrets = appendSecret(secrets, value)
		}
	case policy.SourceCookie:
		secrets = appendCookies(secrets, h, source.Names[0])
	default:
		if pathKey != "" {
			secrets = appendSecret(secrets, pathKey)
		}
	}
	return secrets
}

func (r *identityReader) readProperties(id *policy.Identity, source *policy.Source) {
	classifier := r.call.Classifier
	if source.Kind != policy.SourcePeer && (classifier.usages[id.Index].onlyCredential || !r.mayHaveMetadata()) {
		return
	}
	texts := r.appendProperty(classifier.texts, id, source.Properties[0])
	if source.HoldsScopes {
		texts = splitScopes(texts)
	}
	firstCount := len(texts)
	if firstCount == 0 {
		return
	}
	for _, property := range source.Properties[1:] {
		texts = r.appendProperty(texts, id, property)
	}
	// Tokens name their client in client_id, azp or both, and all three forms are one caller.
	texts = texts[:firstCount+len(slices.Compact(texts[firstCount:]))]
	classifier.texts = texts
	r.call.AddValue(id, source.Kind, classifier.hasher.ComputeDigest(policy.VerifiedLabel, texts), texts[:firstCount])
}

func (r *identityReader) appendProperty(texts []string, id *policy.Identity, property policy.Property) []string {
	texts, exact := r.properties.AppendProperty(texts, property)
	if !exact && r.call.Classifier.usages[id.Index].needsExactValue {
		r.inexact = id
	}
	return texts
}

// splitScopes replaces texts with the scopes in them. They are sorted and distinct, so that every form of one set of
// scopes has the same digest.
func splitScopes(texts []string) []string {
	textCount := len(texts)
	for i := range textCount {
		for rest := texts[i]; rest != ""; {
			var scope string
			if scope, rest, _ = strings.Cut(rest, " "); scope != "" {
				texts = append(texts, scope)
			}
		}
	}
	texts = slices.Delete(texts, 0, textCount)
	slices.Sort(texts)
	return slices.Compact(texts)
}

// mayHaveMetadata saves ABI calls. Reading each claim takes one, so if requests have no metadata at all, it is
// cheaper to check that once. If they have some, the check is expensive and saves nothing, so it is skipped for the
// next checksToSkip requests.
func (r *identityReader) mayHaveMetadata() bool {
	const checksToSkip = 100
	classifier := r.call.Classifier
	switch {
	case r.metadata != metadataUnknown:
	case classifier.metadataChecksToSkip > 0:
		classifier.metadataChecksToSkip--
		r.metadata = metadataPossible
	case r.properties.LacksMetadata():
		r.metadata = metadataAbsent
	default:
		classifier.metadataChecksToSkip = checksToSkip
		r.metadata = metadataPossible
	}
	return r.metadata == metadataPossible
}
