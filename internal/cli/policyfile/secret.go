package policyfile

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/internal/policydoc"
)

// PlaceholderSecret replaces a secret whose variable is not set, since the filter does not start without one.
const PlaceholderSecret = "a secret that no proxy has"

// ResolveSecret returns the policy's secret from the file or the environment, or "" if neither has it.
func (s *Source) ResolveSecret() string { return cmp.Or(s.Secret.Value, os.Getenv(s.Secret.Env)) }

// IsSecretUnset reports whether the policy reads its secret from an environment variable that is not set.
func (s *Source) IsSecretUnset() bool { return s.Secret.Env != "" && s.ResolveSecret() == "" }

// FormatUnsetSecretNote returns the note for output that was computed with PlaceholderSecret.
func (s *Source) FormatUnsetSecretNote() string {
	return fmt.Sprintf("$%s is not set, so these labels are not the ones that your proxies log.", s.Secret.Env)
}

// RedactSecret returns the merged policy as JSON. It replaces a literal secret with a value that fails to load, so
// that no proxy runs with a placeholder.
func (s *Source) RedactSecret() []byte {
	document := policydoc.Marshal(s.Policy)
	if s.Secret.Value == "" {
		return document
	}
	secret := gjson.GetBytes(document, "secret")
	return slices.Concat(document[:secret.Index], []byte(`{"hidden":true}`), document[secret.Index+len(secret.Raw):])
}
