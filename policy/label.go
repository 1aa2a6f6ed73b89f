package policy

import (
	"slices"
	"strings"
)

// LabelPrefix is the prefix of a label, which gives the kind of the hashed value.
//
// A label is a caller's pseudonym in logs, replies and policies. It is a prefix followed by a hash in 16 lower-case
// hexadecimal digits, as in key-0123456789abcdef.
type LabelPrefix string

// The prefixes of a verified identity, an unverified credential and an address.
const (
	VerifiedLabel   LabelPrefix = "id-"
	CredentialLabel LabelPrefix = "key-"
	AddressLabel    LabelPrefix = "ip-"
)

const labelDigits = 16

// isCredentialLabel reports whether the pattern is the label of a credential.
func (p Pattern) isCredentialLabel() bool {
	return IsLabel(p.Text) && strings.HasPrefix(p.Text, string(CredentialLabel))
}

// IsLabel reports whether text has the format of a label.
func IsLabel(text string) bool {
	hashOffset := len(text) - labelDigits
	if hashOffset < 0 {
		return false
	}
	prefix, hash := LabelPrefix(text[:hashOffset]), text[hashOffset:]
	return slices.Contains([]LabelPrefix{VerifiedLabel, CredentialLabel, AddressLabel}, prefix) &&
		strings.TrimLeft(hash, "0123456789abcdef") == ""
}
