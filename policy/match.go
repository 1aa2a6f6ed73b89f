package policy

import (
	"net/netip"
	"slices"
)

// Field is an attribute of a call that a policy can match on or count per.
type Field uint8

// The fields. Those from FieldClass on are known only once the body is read.
const (
	FieldIdentity Field = iota
	FieldEndpoint
	FieldProtocol
	FieldSite
	FieldVerb
	FieldIP
	FieldHas
	FieldClass
	FieldMessage
	FieldMethod
	FieldTool
	FieldPrompt
	FieldResource
	FieldArgument
)

var fieldNames = [...]string{
	FieldEndpoint: "endpoint", FieldProtocol: "protocol", FieldSite: "site", FieldVerb: "verb", FieldIP: "ip",
	FieldHas: "has", FieldClass: "class", FieldMessage: "message", FieldMethod: "method", FieldTool: "tool",
	FieldPrompt: "prompt", FieldResource: "resource",
}

// FromBody reports whether the field is known only once the body is read.
func (f Field) FromBody() bool { return f >= FieldClass }

// Subject is a built-in field, one of the policy's identities, or one of a tool's arguments.
type Subject struct {
	Field    Field
	Identity *Identity // with FieldIdentity
	Argument *Argument // with FieldArgument
}

// String returns the subject's name in a policy. Table ids hash it, so it must not change.
func (s Subject) String() string {
	if s.Identity != nil {
		return s.Identity.Name
	}
	if s.Argument != nil {
		return argumentPrefix + s.Argument.Name
	}
	return fieldNames[s.Field]
}

// DescribesCaller reports whether the subject describes the caller, and not the target of the call.
func (s Subject) DescribesCaller() bool {
	return s.Field == FieldIdentity || s.Field == FieldHas || s.Field == FieldIP
}

// Condition matches when its subject has any of the given values.
type Condition struct {
	Subject
	Patterns Patterns       // the values as written; a subject that is absent matches none
	Ranges   []netip.Prefix // with FieldIP
	Present  []*Identity    // with FieldHas
	// BlocksCredentials is true if Patterns has the label of a credential, in a tier or an override that blocks every
	// call. The label then matches that credential even if a verified source has given the identity's value.
	BlocksCredentials bool
	// OnBoolean is true if the subject is an argument and every pattern is true or false.
	OnBoolean bool
}

// Rule matches when all its conditions do. Conditions on arguments come last, so that an argument is read only in
// calls that match the other conditions.
type Rule []Condition

// FindCondition returns the rule's condition on a built-in field, or nil.
func (r Rule) FindCondition(field Field) *Condition {
	if i := slices.IndexFunc(r, func(c Condition) bool { return c.Field == field }); i >= 0 {
		return &r[i]
	}
	return nil
}

// Allows reports whether the rule permits value for a built-in field. value is empty if the field is absent.
func (r Rule) Allows(field Field, value string) bool {
	condition := r.FindCondition(field)
	return condition == nil || value != "" && condition.Patterns.Match(value)
}

// Match matches when any of its rules does.
type Match []Rule

// Verbs are the HTTP methods that a policy can match on.
var Verbs = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "CONNECT", "TRACE"}
