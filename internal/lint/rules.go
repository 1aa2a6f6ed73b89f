package lint

import (
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

func (l *linter) checkBucketMatch(b *policy.Bucket) {
	match, unless := policy.Path{"buckets", b.Name, "match"}, policy.Path{"buckets", b.Name, "unless"}
	if l.differsFromPreset(match) {
		l.checkMatch(match, b.Match, l.addError)
	}
	if !l.differsFromPreset(unless) {
		return
	}
	l.checkMatch(unless, b.Unless, l.addNoEffect)
	isIncluded := func(rule policy.Rule) bool { return !isCoveredBy(l.Policy, rule, b.Unless) }
	if len(b.Unless) > 0 && !slices.ContainsFunc(b.Match, isIncluded) {
		l.addError(unless, "the bucket can never match: its unless excludes all that it matches")
	}
}

// checkMatch checks each rule and each value. The loader requires only that one rule is satisfiable.
// reportUnsatisfiable is called for each rule that is not.
func (l *linter) checkMatch(path policy.Path, match policy.Match, reportUnsatisfiable reportFunc) {
	for i, rule := range match {
		rulePath := path.Item(i, len(match))
		if reason := l.ExplainNeverMatches(policy.Match{rule}, nil); reason != "" {
			reportUnsatisfiable(rulePath, "the rule can never hold: %s", reason)
			continue
		}
		for j, condition := range rule {
			conditionPath := rulePath.Key(condition.String())
			if condition.Identity != nil {
				l.checkIdentityValues(conditionPath, condition)
			} else if !condition.DescribesCaller() {
				l.checkValues(conditionPath, rule, j)
			}
		}
	}
}

// checkValues checks that rule is satisfiable with each single value of rule[condition].
func (l *linter) checkValues(path policy.Path, rule policy.Rule, condition int) {
	values := rule[condition].Patterns
	if len(values) == 1 {
		return
	}
	// A long list of tools would slow each check, so a wildcard replaces it.
	narrowed := slices.Clone(rule)
	for i := range narrowed {
		if narrowed[i].Field == policy.FieldTool {
			narrowed[i].Patterns = policy.Patterns{policy.NewPattern("*")}
		}
	}
	for i := range values {
		narrowed[condition].Patterns = values[i : i+1]
		if reason := l.ExplainNeverMatches(policy.Match{narrowed}, nil); reason != "" {
			l.addNoEffect(path.Item(i, len(values)), "the value can never match: %s", reason)
		}
	}
}
