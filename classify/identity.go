package classify

import (
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

const (
	// maxValues is the maximum number of distinct values of one identity in a request.
	maxValues = 2
	// maxCombinations bounds the ways to pick one value of each identity, since each is charged.
	maxCombinations = 8
)

const tooManyCredentialsMessage = "The request carries more than two different credentials."

// Value is one value of an identity. The zero Value is that of an absent identity.
type Value struct {
	// Source is the kind of source that gave the value.
	Source policy.SourceKind
	Digest
	// texts and labelText are what a match may compare, kept only if the stage needs them. A credential has no texts.
	texts     []string
	labelText string
}

// matches reports whether a pattern matches one of the value's texts, or equals its label.
func (v *Value) matches(patterns policy.Patterns) bool {
	return slices.ContainsFunc(v.texts, patterns.Match) ||
		v.labelText != "" && slices.ContainsFunc(patterns, func(p policy.Pattern) bool { return p.Text == v.labelText })
}

// Credential summarises all the unverified credentials of a request.
type Credential struct {
	// Hash is the sum of the hashes in their labels. It is 0 for a request with none.
	Hash uint64
	// Signed reports that each of them looks like a signed token, which cannot be guessed.
	Signed bool
}

func (c *Credential) merge(other Credential) {
	c.Signed = (c.Signed || c.Hash == 0) && other.Signed
	c.Hash += other.Hash
}

// identityValues holds a request's values for one of the policy's identities.
type identityValues struct {
	values [maxValues]Value
	// count is the number of values, and selected the index of the selected candidate's.
	count, selected int
	// sourceIndex is the index of the source that gave the first value.
	sourceIndex int
}

// identitySet holds a request's values for all of the policy's identities.
type identitySet struct {
	entries []identityValues // in the order of policy.Identities
	buffer  textBuffer       // backs the texts of the values
	// combinationCount is the number of ways to pick one value of each identity.
	combinationCount int
	credential       Credential
	// authenticated is true if an identity that authenticates a call has a verified value.
	authenticated bool
	// skippedLabels are the labels of the credentials that are no identity's value, because an earlier source gave one.
	// They are read only for an identity with blocksCredentials.
	skippedLabels []string
	// overflowMessage is the error message for the last value that was dropped, or empty.
	overflowMessage string
}

func (s *identitySet) reset(identityCount int) {
	s.entries = slices.Grow(s.entries[:0], identityCount)[:identityCount]
	for i := range identityCount { // clear would make three calls into the runtime
		s.entries[i] = identityValues{}
	}
	s.buffer.reset()
	s.combinationCount = 1
	s.credential = Credential{}
	s.authenticated = false
	s.skippedLabels = s.skippedLabels[:0]
	s.overflowMessage = ""
}

// add implements Call.AddValue.
func (s *identitySet) add(
	id *policy.Identity, usage *identityUsage, source policy.SourceKind, digest *Digest, texts []string,
) bool {
	entry := &s.entries[id.Index]
	switch {
	case entry.count == 0:
	case entry.count == maxValues:
		s.overflowMessage = tooManyCredentialsMessage
		return false
	case s.combinationCount == maxCombinations:
		s.overflowMessage = "The request carries too many pairs of different credentials."
		return false
	default:
		s.combinationCount *= maxValues
	}
	value := &entry.values[entry.count]
	entry.count++
	value.Source = source
	value.Digest = *digest
	s.authenticated = s.authenticated || usage.authenticates && source.Verified()
	if !usage.matched {
		return true
	}
	if usage.labelled {
		value.labelText = digest.Label.String()
	}
	first := len(s.buffer.texts)
	for _, text := range texts {
		// Otherwise a user could impersonate an exempt caller by taking that caller's label as its name.
		if !policy.IsLabel(text) {
			s.buffer.add(text)
		}
	}
	value.texts = slices.Clip(s.buffer.texts[first:])
	return true
}

// hasSkippedLabel reports whether a pattern equals one of skippedLabels.
func (s *identitySet) hasSkippedLabel(patterns policy.Patterns) bool {
	isSkipped := func(p policy.Pattern) bool { return slices.Contains(s.skippedLabels, p.Text) }
	return slices.ContainsFunc(patterns, isSkipped)
}

// selectCombination consumes one low bit of candidate for each identity that has two values, to select one of them.
// It returns the remaining bits.
func (s *identitySet) selectCombination(candidate int) int {
	for i := range s.entries {
		if entry := &s.entries[i]; entry.count > 1 {
			entry.selected = candidate & 1
			candidate >>= 1
		}
	}
	return candidate
}

func (s *identitySet) selectedValue(id *policy.Identity) *Value {
	entry := &s.entries[id.Index]
	return &entry.values[entry.selected]
}

func (s *identitySet) has(id *policy.Identity) bool { return s.entries[id.Index].count > 0 }

// chooseCaller returns other if the request has it and either best is nil or other is the policy's caller.
// Otherwise it returns best.
func (s *identitySet) chooseCaller(best, other *policy.Identity) *policy.Identity {
	if other != nil && s.has(other) && (best == nil || other.Name == policy.Caller) {
		return other
	}
	return best
}

// Value returns the value of id in the selected candidate.
func (c *Call) Value(id *policy.Identity) *Value { return c.attributes.identities.selectedValue(id) }

// HasIdentity reports whether the request has a value for id.
func (c *Call) HasIdentity(id *policy.Identity) bool { return c.attributes.identities.has(id) }

// SourceIndex returns the index in id.Sources of the source that gave its value. The request must have id.
func (c *Call) SourceIndex(id *policy.Identity) int {
	return c.attributes.identities.entries[id.Index].sourceIndex
}

// IsVerified reports whether an auth filter has authenticated the caller, and no bucket counts it per a
// credential that it could have forged.
func (c *Call) IsVerified() bool {
	return c.attributes.identities.authenticated && c.attributes.identities.credential.Hash == 0
}

// IsAnonymous reports whether the request has neither a verified caller nor a credential.
func (c *Call) IsAnonymous() bool {
	return !c.attributes.identities.authenticated && c.attributes.identities.credential.Hash == 0
}

// Credential returns the summary of the request's unverified credentials.
func (c *Call) Credential() Credential { return c.attributes.identities.credential }
