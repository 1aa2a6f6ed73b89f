package lint

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// credentialPattern matches the keys and tokens that have a well-known prefix.
var credentialPattern = regexp.MustCompile(`\b(?:` + strings.Join([]string{
	`(?:Bearer|bearer|Basic) [\w.~+/=-]{4,}`,
	`eyJ[\w-]{8,}\.[\w.-]+`, // a JWT
	`[spr]k[-_](?:live|test|proj|ant)[-_][\w-]+`,
	`sk[-_][\w-]*\d[\w-]{2,}`,
	`(?:gh[pousr]_|github_pat_|glpat-|xox[abpr]-|AKIA|AIza)[\w-]{12,}`,
}, "|") + `)`)

var (
	// randomTextPattern matches an alphanumeric run that is longer than the words in most names.
	randomTextPattern = regexp.MustCompile(`[A-Za-z0-9]{20}`)
	// labelPattern matches a label that has a wildcard or was copied incorrectly.
	labelPattern = regexp.MustCompile(`^(?:key|id|ip)-[0-9A-Fa-f*]+$`)
	// addressPattern matches an IP address, with or without wildcards.
	addressPattern = regexp.MustCompile(`^(?:[0-9.*]*[.*][0-9.*]*|[0-9a-f*]*:[0-9a-f:.*]*)$`)
	// secretNamePattern matches the name of a header or an argument that is likely to hold a credential.
	secretNamePattern = regexp.MustCompile(`(?i)authorization|cookie|(?:key|token|secret|password)$`)
)

// redacted replaces a value that may be a credential.
const redacted = "(hidden)"

// Redact replaces each key or token in text that has a well-known prefix.
func Redact(text string) string { return credentialPattern.ReplaceAllLiteralString(text, redacted) }

// RedactValue returns a value of a match in a form that is safe to print. A key can look like any name, so if subject
// can hold one, every value except a label or an address is redacted.
func RedactValue(subject policy.Subject, value string) string {
	identity, argument := subject.Identity, subject.Argument
	couldBeKey := identity != nil && (identity.TakesCredentials() || readsSecretHeader(identity)) ||
		argument != nil && secretNamePattern.MatchString(argument.Name)
	if couldBeKey && !policy.IsLabel(value) && !addressPattern.MatchString(value) {
		return redacted
	}
	return Redact(value)
}

func readsSecretHeader(id *policy.Identity) bool {
	return slices.ContainsFunc(listTrustedHeaders(id), secretNamePattern.MatchString)
}

func hasVerifiedSource(id *policy.Identity) bool {
	return slices.ContainsFunc(id.Sources, func(s policy.Source) bool { return s.Kind.Verified() })
}

func holdsOnlyScopes(id *policy.Identity) bool {
	return !slices.ContainsFunc(id.Sources, func(s policy.Source) bool { return !s.HoldsScopes })
}

const labelAdvice = "a credential is matched only by its whole label, which `mcplimit explain` prints " +
	"once the policy has a secret"

func (l *linter) checkIdentityValues(path policy.Path, condition policy.Condition) {
	id := condition.Identity
	for i, pattern := range condition.Patterns {
		value, valuePath := pattern.Text, path.Item(i, len(condition.Patterns))
		_, prefixErr := netip.ParsePrefix(value)
		switch {
		case policy.IsLabel(value):
			if !canHaveLabel(id, value) {
				l.addError(valuePath, "no source of %q gives this kind of label, so it can never match", id.Name)
			}
		case strings.Contains(value, " ") && holdsOnlyScopes(id):
			l.addError(valuePath, "the value can never match, since %q is a list of scopes; match one scope", id.Name)
		case hasSource(id, policy.SourceIP) && prefixErr == nil:
			l.addError(valuePath, "an identity is compared as text; to match a range, use the field ip")
		case hasSource(id, policy.SourceIP) && addressPattern.MatchString(value):
		case !hasVerifiedSource(id):
			l.addError(valuePath,
				"the value can never match, since %q has no verified source; %s", id.Name, labelAdvice)
		default:
			l.checkVerifiedValue(valuePath, id, value)
		}
	}
}

// checkVerifiedValue checks a value that a verified source could give.
func (l *linter) checkVerifiedValue(path policy.Path, id *policy.Identity, value string) {
	switch isKey := Redact(value) != value; {
	case readsSecretHeader(id) || isKey && !id.TakesCredentials():
		l.addWarningAt(PossibleCredential, path,
			"the value seems to be a credential, which all who can read the proxy's config "+
				"would see; read it with a source of `credentials`, and match the label")
	case isKey:
		l.addError(path, "the value is a key or a token, and can never match; %s", labelAdvice)
	case !id.TakesCredentials():
	case randomTextPattern.MatchString(value) || labelPattern.MatchString(value):
		l.addWarningAt(PossibleCredential, path,
			"if the value is a key or part of a label, it never matches; %s", labelAdvice)
	case !l.AuthFilter:
		l.addWarningAt(NoAuthFilter, path,
			"only a caller whom an auth filter has verified can match the value; %s", labelAdvice)
	}
}

func canHaveLabel(id *policy.Identity, label string) bool {
	switch {
	case strings.HasPrefix(label, string(policy.CredentialLabel)):
		return id.TakesCredentials()
	case strings.HasPrefix(label, string(policy.AddressLabel)):
		return hasSource(id, policy.SourceIP)
	}
	return hasVerifiedSource(id)
}
