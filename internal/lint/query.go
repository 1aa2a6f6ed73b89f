package lint

import (
	"slices"
	"strconv"

	"github.com/mcplimit/mcplimit/policy"
)

// This file has the queries on a compiled policy that several checks share.

func listRoutedEndpoints(p *policy.Policy) []*policy.Endpoint {
	return slices.DeleteFunc(slices.Clone(p.Endpoints), func(e *policy.Endpoint) bool { return len(e.Paths) == 0 })
}

func matchesEndpoint(match policy.Match, e *policy.Endpoint) bool {
	return slices.ContainsFunc(match, func(rule policy.Rule) bool { return rule.MatchesEndpoint(e) })
}

// hasSource reports whether an identity has a source of any of these kinds.
func hasSource(id *policy.Identity, kinds ...policy.SourceKind) bool {
	return slices.ContainsFunc(id.Sources, func(s policy.Source) bool { return slices.Contains(kinds, s.Kind) })
}

// listConditions returns the conditions of every match and unless in the policy.
func listConditions(p *policy.Policy) []policy.Condition {
	var rules policy.Match
	for _, b := range p.Buckets {
		rules = append(append(rules, b.Match...), b.Unless...)
	}
	for _, tier := range slices.Concat(p.Tiers, p.Overrides) {
		rules = append(rules, tier.Match...)
	}
	return slices.Concat(rules...)
}

// listTrustedHeaders returns the names of the request headers whose values an identity uses without verification.
func listTrustedHeaders(identities ...*policy.Identity) (headers []string) {
	for _, identity := range identities {
		for _, source := range identity.Sources {
			if source.Kind == policy.SourceHeader {
				headers = append(headers, source.Names[0])
			}
		}
	}
	return headers
}

// findTierPath returns the path of a tier or an override.
func findTierPath(p *policy.Policy, tier *policy.Tier) policy.Path {
	if i := slices.Index(p.Tiers, tier); i >= 0 {
		return policy.Path{"tiers", strconv.Itoa(i)}
	}
	return policy.Path{"overrides", strconv.Itoa(slices.Index(p.Overrides, tier))}
}
