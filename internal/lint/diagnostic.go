package lint

import (
	"fmt"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// Severity is how the command treats a Diagnostic.
type Severity int

const (
	// SeverityWarning marks a policy that is usable, but may limit less than its author expects.
	SeverityWarning Severity = iota
	// SeverityError marks a part of a policy that can never apply. Every subcommand rejects such a policy.
	SeverityError
)

// Name identifies a kind of warning. Users pass these values to --accept, so they never change.
type Name string

// The names of the warnings. docs/reference/command.md describes each.
const (
	EmptyPolicy        Name = "empty"
	Unlimited          Name = "unlimited"
	Shadow             Name = "shadow"
	NoEffect           Name = "no-effect"
	Expired            Name = "ended"
	TighterBucket      Name = "tighter-bucket"
	PossibleCredential Name = "credential"
	NoAuthFilter       Name = "no-auth-filter"
	TrustedHeader      Name = "trusted-header"
	ForgedCredentials  Name = "made-up-credentials"
	NoSecret           Name = "no-secret"
	Replicas           Name = "replicas"
	LostOnRestart      Name = "restart"
	StageMismatch      Name = "stage"
	JWTKeyMismatch     Name = "jwt-key"
	SharedKeys         Name = "shared-keys"
	GatewayConflict    Name = "gateway-conflict"
)

// Names lists every Name.
var Names = []Name{
	EmptyPolicy, Unlimited, Shadow, NoEffect, Expired, TighterBucket, PossibleCredential,
	NoAuthFilter, TrustedHeader, ForgedCredentials, NoSecret, Replicas, LostOnRestart,
	StageMismatch, JWTKeyMismatch, SharedKeys, GatewayConflict,
}

// Diagnostic is one finding. Its message quotes no value of an identity and no well-known credential.
type Diagnostic struct {
	Severity Severity
	Name     Name        // empty for an error, which cannot be accepted
	Path     policy.Path // nil if the finding is not about one key
	Message  string
}

// String returns the path, if there is one, and the message.
func (d Diagnostic) String() string {
	return Redact((&policy.Error{Path: d.Path, Message: d.Message}).Error())
}

// diagnosticList keeps diagnostics in order, without duplicates.
type diagnosticList struct {
	diagnostics []Diagnostic
	seen        map[diagnosticKey]bool
}

type diagnosticKey struct {
	name          Name
	path, message string
}

// A reportFunc adds a diagnostic whose severity and name are already chosen.
type reportFunc func(path policy.Path, format string, args ...any)

func (list *diagnosticList) add(d Diagnostic) {
	d.Message = Redact(d.Message)
	key := diagnosticKey{d.Name, strings.Join(d.Path, "\x00"), d.Message}
	if !list.seen[key] {
		list.seen[key] = true
		list.diagnostics = append(list.diagnostics, d)
	}
}

func (list *diagnosticList) addError(path policy.Path, format string, args ...any) {
	list.add(Diagnostic{SeverityError, "", path, fmt.Sprintf(format, args...)})
}

func (list *diagnosticList) addWarningAt(name Name, path policy.Path, format string, args ...any) {
	list.add(Diagnostic{SeverityWarning, name, path, fmt.Sprintf(format, args...)})
}

func (list *diagnosticList) addWarning(name Name, format string, args ...any) {
	list.addWarningAt(name, nil, format, args...)
}

func (list *diagnosticList) addNoEffect(path policy.Path, format string, args ...any) {
	list.addWarningAt(NoEffect, path, format, args...)
}
