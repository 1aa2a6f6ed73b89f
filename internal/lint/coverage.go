package lint

import (
	"net/netip"
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

// This file decides whether a set of rules matches every request that another rule matches. It expands each rule to
// disjunctive normal form, with one value per field in each conjunction, so that several rules can jointly cover one.

// A term is one value of one field.
type term struct {
	subject policy.Subject
	text    string
	prefix  netip.Prefix // replaces text for the field ip
}

// A conjunction holds when all its terms do.
type conjunction []term

func newFieldTerm(field policy.Field, text string) term {
	return term{subject: policy.Subject{Field: field}, text: text}
}

func listTerms(condition policy.Condition) (terms []term) {
	switch condition.Field {
	case policy.FieldIP:
		for _, prefix := range condition.Ranges {
			terms = append(terms, term{subject: condition.Subject, prefix: prefix})
		}
	case policy.FieldHas:
		for _, identity := range condition.Present {
			terms = append(terms, newFieldTerm(policy.FieldHas, identity.Name))
		}
	default:
		for _, pattern := range condition.Patterns {
			terms = append(terms, term{subject: condition.Subject, text: pattern.Text})
		}
	}
	return terms
}

// expandRule returns the conjunctions of rule, or nil if there are more than maxConjunctionsPerValue per value.
func expandRule(rule policy.Rule) []conjunction {
	const maxConjunctionsPerValue = 16
	conjunctions := []conjunction{nil}
	values := 0
	for _, condition := range rule {
		terms := listTerms(condition)
		values += len(terms)
		if len(conjunctions)*len(terms) > values*maxConjunctionsPerValue {
			return nil
		}
		var extended []conjunction
		for _, c := range conjunctions {
			for _, t := range terms {
				extended = append(extended, append(slices.Clip(c), t))
			}
		}
		conjunctions = extended
	}
	return conjunctions
}

func (t term) pattern() *policy.Pattern { return new(policy.NewPattern(t.text)) }

// covers reports whether t holds whenever specific does.
func (t term) covers(specific term) bool {
	switch {
	case t.subject != specific.subject:
		return false
	case t.subject.Field == policy.FieldIP:
		return t.prefix.Bits() <= specific.prefix.Bits() && t.prefix.Contains(specific.prefix.Addr())
	case t.subject.Identity != nil && policy.IsLabel(specific.text):
		return t.text == specific.text // no wildcard matches a label
	}
	// A * in specific.text is matched only by a * in the pattern, which also matches any expansion of it.
	return t.pattern().Match(specific.text)
}

// addImpliedTerms returns c with the terms that its own terms imply.
func addImpliedTerms(p *policy.Policy, c conjunction) conjunction {
	all := slices.Clone(c)
	for _, t := range c {
		switch t.subject.Field {
		case policy.FieldIdentity:
			all = append(all, newFieldTerm(policy.FieldHas, t.subject.Identity.Name))
		case policy.FieldEndpoint:
			if i := slices.IndexFunc(p.Endpoints, func(e *policy.Endpoint) bool { return e.Name == t.text }); i >= 0 {
				all = append(all, newFieldTerm(policy.FieldProtocol, string(p.Endpoints[i].Protocol)))
			}
		case policy.FieldTool:
			all = append(all, newFieldTerm(policy.FieldMethod, policy.CallTool))
			if !slices.ContainsFunc(p.StatusTools, func(s policy.Pattern) bool { return mayOverlap(s, *t.pattern()) }) {
				all = append(all, newFieldTerm(policy.FieldClass, string(policy.Submission)))
			}
		case policy.FieldPrompt, policy.FieldResource:
			all = append(all, newFieldTerm(policy.FieldClass, string(policy.Submission)))
		}
	}
	return all
}

// mayOverlap is false only if no text matches both patterns.
func mayOverlap(a, b policy.Pattern) bool {
	if a.Exact() || b.Exact() {
		return a.Match(b.Text) || b.Match(a.Text)
	}
	shared := min(len(a.Prefix), len(b.Prefix))
	return a.Prefix[:shared] == b.Prefix[:shared]
}

// ruleIndex is a set of rules, each with an owner. It indexes each conjunction by one term, since a policy may have
// thousands of tiers and each is compared with all earlier ones.
type ruleIndex[Owner any] struct {
	policy *policy.Policy
	// endpoints are those that the queried rules can match.
	endpoints []*policy.Endpoint
	// byTerm stores a conjunction that has no exact term under the zero term.
	byTerm map[term][]indexEntry[Owner]
}

type indexEntry[Owner any] struct {
	conjunction conjunction
	owner       Owner
}

func newRuleIndex[Owner any](p *policy.Policy, endpoints []*policy.Endpoint) *ruleIndex[Owner] {
	return &ruleIndex[Owner]{policy: p, endpoints: endpoints, byTerm: map[term][]indexEntry[Owner]{}}
}

func (c *ruleIndex[Owner]) add(match policy.Match, owner Owner) {
	// This bounds the pairwise comparisons, which are quadratic. Further entries are dropped.
	const maxEntriesPerTerm = 200
	for _, rule := range match {
		for _, general := range expandRule(slices.DeleteFunc(slices.Clone(rule), c.alwaysHolds)) {
			if key := c.findRarestTerm(general); len(c.byTerm[key]) < maxEntriesPerTerm {
				c.byTerm[key] = append(c.byTerm[key], indexEntry[Owner]{general, owner})
			}
		}
	}
}

func (c *ruleIndex[Owner]) findRarestTerm(general conjunction) (rarest term) {
	for _, t := range general {
		if t.pattern().Exact() && (rarest == term{} || len(c.byTerm[t]) < len(c.byTerm[rarest])) {
			rarest = t
		}
	}
	return rarest
}

func (c *ruleIndex[Owner]) alwaysHolds(condition policy.Condition) bool {
	switch condition.Field {
	case policy.FieldEndpoint, policy.FieldProtocol:
		alone := policy.Rule{condition}
		return !slices.ContainsFunc(c.endpoints, func(e *policy.Endpoint) bool { return !alone.MatchesEndpoint(e) })
	case policy.FieldHas:
		return slices.ContainsFunc(condition.Present, func(id *policy.Identity) bool {
			return hasSource(id, policy.SourceIP)
		})
	}
	return false
}

// findOwners returns the owner of each indexed conjunction that covers specific.
func (c *ruleIndex[Owner]) findOwners(specific conjunction) (owners []Owner) {
	known := addImpliedTerms(c.policy, specific)
	unmet := func(general term) bool { return !slices.ContainsFunc(known, general.covers) }
	for _, key := range listLookupKeys(known) {
		for _, general := range c.byTerm[key] {
			if !slices.ContainsFunc(general.conjunction, unmet) {
				owners = append(owners, general.owner)
			}
		}
	}
	return owners
}

func listLookupKeys(known conjunction) []term {
	keys := append([]term{{}}, known...)
	for _, t := range known {
		for bits := range t.prefix.Bits() {
			keys = append(keys, term{subject: t.subject, prefix: netip.PrefixFrom(t.prefix.Addr(), bits).Masked()})
		}
	}
	return keys
}

// isCoveredBy reports whether general matches every request that rule matches.
func isCoveredBy(p *policy.Policy, rule policy.Rule, general policy.Match) bool {
	excludesEndpoint := func(e *policy.Endpoint) bool { return !rule.MatchesEndpoint(e) }
	rules := newRuleIndex[struct{}](p, slices.DeleteFunc(listRoutedEndpoints(p), excludesEndpoint))
	rules.add(general, struct{}{})
	conjunctions := expandRule(rule)
	return conjunctions != nil &&
		!slices.ContainsFunc(conjunctions, func(c conjunction) bool { return rules.findOwners(c) == nil })
}
