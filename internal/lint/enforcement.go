package lint

import (
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

// EmptyPolicyMessage is the message of the EmptyPolicy warning. Other subcommands print it as a note.
const EmptyPolicyMessage = "The policy is empty, which means the mcp preset. " +
	"If that is intended, write `preset: mcp`."

// checkEnforcement reports a policy that is empty, or that rejects nothing.
func (l *linter) checkEnforcement() {
	switch {
	case l.IsEmpty:
		l.addWarning(EmptyPolicy, EmptyPolicyMessage)
	case len(l.Routes) == 0 || len(l.Buckets) == 0:
		l.addWarning(Unlimited, "Nothing is limited: the policy needs an endpoint with paths, and a bucket.")
	case l.Shadow:
		l.addWarning(Shadow, "The whole policy is in shadow: it counts and reports, and rejects nothing.")
	}
}

// checkUnlimitedEndpoints reports an endpoint that has no purpose but to be limited, and that no bucket matches.
func (l *linter) checkUnlimitedEndpoints() {
	for _, e := range l.routedEndpoints {
		counted := slices.ContainsFunc(l.Buckets, func(b *policy.Bucket) bool { return matchesEndpoint(b.Match, e) })
		if !counted && len(l.Buckets) > 0 && e.Protocol != policy.Usage && e.Require == nil {
			l.addWarning(Unlimited, "No bucket matches the endpoint %q, so its requests are not limited.", e.Name)
		}
	}
}
