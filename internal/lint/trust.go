package lint

import (
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

// checkIdentityTrust reports an identity whose value a client can choose, or that has no value.
func (l *linter) checkIdentityTrust(identity *policy.Identity) {
	unverified := identity.TakesCredentials()
	counted := slices.ContainsFunc(l.Buckets, func(b *policy.Bucket) bool {
		return slices.Contains(b.Per, policy.Subject{Identity: identity})
	})
	boundedPerIP := slices.ContainsFunc(l.Buckets, func(b *policy.Bucket) bool {
		return slices.Contains(b.Per, policy.Subject{Field: policy.FieldIP}) && b.BeforeAuth && !b.Shadow &&
			slices.ContainsFunc(b.Match, l.canMatchMCP)
	})

	if counted && unverified && !l.AuthFilter {
		l.addWarning(NoAuthFilter, "With no auth filter, %q is the token or key as it was sent, "+
			"so a refreshed token is a new budget. Verify tokens at the proxy to count per user; "+
			"if you do, say so with --auth-filter.", identity.Name)
	}
	if counted && unverified && !boundedPerIP {
		l.addWarning(ForgedCredentials, "Each forged credential is a new %q with a full budget, "+
			"and no before_auth bucket per ip bounds them.", identity.Name)
	}
	if !unverified && !hasSource(identity, policy.SourceIP) && !l.AuthFilter {
		l.addWarning(NoAuthFilter, "Only an auth filter can give %q a value. With none, a match on it never holds, "+
			"and a bucket per %[1]s has one counter for everybody.", identity.Name)
	}
	for _, header := range listTrustedHeaders(identity) {
		if !l.AuthFilter {
			l.addWarning(TrustedHeader, "%q trusts the header %s. Unless an auth filter always sets or removes it, "+
				"a client chooses its own value.", identity.Name, header)
		}
	}
}

// canMatchMCP reports whether rule can match on an MCP endpoint. It is true if the policy has none.
func (l *linter) canMatchMCP(rule policy.Rule) bool {
	endpoints := slices.DeleteFunc(slices.Clone(l.Endpoints), func(e *policy.Endpoint) bool {
		return !e.SpeaksMCP
	})
	return len(endpoints) == 0 || slices.ContainsFunc(endpoints, func(e *policy.Endpoint) bool {
		return rule.Allows(policy.FieldEndpoint, e.Name) && rule.Allows(policy.FieldProtocol, string(e.Protocol))
	})
}

func (l *linter) checkLabels() {
	for _, condition := range listConditions(l.Policy) {
		isLabel := func(value policy.Pattern) bool { return policy.IsLabel(value.Text) }
		namesLabel := condition.Identity != nil && slices.ContainsFunc(condition.Patterns, isLabel)
		if namesLabel && l.Secret == (policy.Secret{}) {
			l.addWarning(NoSecret, "A match names a label of %q, but with no `secret` labels differ "+
				"on every proxy and after every restart.", condition.Identity.Name)
		}
	}
}
