package classify

import (
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

// index narrows a list of buckets or tiers to those that a call might match, so that a long policy costs little more
// than a short one. Each rule is indexed by the literal prefixes of one condition.
type index[T any] struct {
	items     []T
	unindexed []int // positions of the items with a rule that is not indexed
	lookups   []lookup

	// Scratch space.
	positions []int
	found     []T
}

// lookup maps one subject's value, or a prefix of it, to the positions of items.
type lookup struct {
	subject  policy.Subject
	exact    map[string][]int
	prefixed map[string][]int
	lengths  []int // of the keys of prefixed
}

// indexThreshold is the number of distinct values of a subject above which a lookup is faster than testing each rule.
const indexThreshold = 8

// newEndpointIndexes returns an index for each endpoint. For a short list, each omits the items that cannot match on
// its endpoint. A long list has one shared index, so that memory does not grow with the product of the two lengths.
func newEndpointIndexes[T any](
	endpoints []*policy.Endpoint, all []T, getMatch func(T) policy.Match,
) (indexes []*index[T]) {
	const maxPerEndpointItems = 32
	if len(all) > maxPerEndpointItems {
		return slices.Repeat([]*index[T]{newIndex(all, getMatch)}, len(endpoints))
	}
	for _, endpoint := range endpoints {
		cannotMatch := func(r policy.Rule) bool { return !r.MatchesEndpoint(endpoint) }
		endpointRules := func(item T) policy.Match {
			return slices.DeleteFunc(slices.Clone(getMatch(item)), cannotMatch)
		}
		indexes = append(indexes, newIndex(all, endpointRules))
	}
	return indexes
}

// newIndex indexes the items that have any rule.
func newIndex[T any](all []T, getMatch func(T) policy.Match) *index[T] {
	x := &index[T]{}
	var matches []policy.Match
	for _, item := range all {
		if match := getMatch(item); len(match) > 0 {
			x.items = append(x.items, item)
			matches = append(matches, match)
		}
	}
	values := collectDistinctValues(matches)
	for position, match := range matches {
		for _, rule := range match {
			x.insert(position, findMostSelective(rule, values))
		}
	}
	x.unindexed = slices.Compact(x.unindexed)
	return x
}

// collectDistinctValues collects, for each subject, the first value of every condition on it.
func collectDistinctValues(matches []policy.Match) map[policy.Subject]map[string]bool {
	values := map[policy.Subject]map[string]bool{}
	for _, match := range matches {
		for _, condition := range slices.Concat(match...) {
			if values[condition.Subject] == nil {
				values[condition.Subject] = map[string]bool{}
			}
			values[condition.Subject][condition.Patterns[0].Prefix] = true
		}
	}
	return values
}

// findMostSelective returns the condition by which to index rule, or nil if none exceeds indexThreshold.
func findMostSelective(rule policy.Rule, values map[policy.Subject]map[string]bool) (best *policy.Condition) {
	maxCount := indexThreshold
	for i, condition := range rule {
		isText := condition.Field != policy.FieldIP && condition.Field != policy.FieldHas && condition.Argument == nil
		if count := len(values[condition.Subject]); isText && count > maxCount {
			best = &rule[i]
			maxCount = count
		}
	}
	return best
}

func (x *index[T]) insert(position int, condition *policy.Condition) {
	if condition == nil {
		x.unindexed = append(x.unindexed, position)
		return
	}
	i := slices.IndexFunc(x.lookups, func(s lookup) bool { return s.subject == condition.Subject })
	if i < 0 {
		i = len(x.lookups)
		x.lookups = append(x.lookups, lookup{
			subject:  condition.Subject,
			exact:    map[string][]int{},
			prefixed: map[string][]int{},
		})
	}
	s := &x.lookups[i]
	for _, pattern := range condition.Patterns {
		if pattern.Exact() {
			s.exact[pattern.Text] = append(s.exact[pattern.Text], position)
			continue
		}
		s.prefixed[pattern.Prefix] = append(s.prefixed[pattern.Prefix], position)
		if !slices.Contains(s.lengths, len(pattern.Prefix)) {
			s.lengths = append(s.lengths, len(pattern.Prefix))
		}
	}
}

// prefilter returns, in their original order, a superset of the items that match. The next call overwrites the result.
func (x *index[T]) prefilter(a *attributes) []T {
	if len(x.lookups) == 0 {
		return x.items
	}
	return x.queryLookups(a)
}

func (x *index[T]) queryLookups(a *attributes) []T {
	x.positions = append(x.positions[:0], x.unindexed...)
	for i := range x.lookups {
		s := &x.lookups[i]
		if s.subject.Identity == nil {
			x.positions = s.appendPositions(x.positions, a.fields[s.subject.Field])
			continue
		}
		value := a.identities.selectedValue(s.subject.Identity)
		if value.labelText != "" {
			x.positions = append(x.positions, s.exact[value.labelText]...)
		}
		for _, label := range a.identities.skippedLabels {
			x.positions = append(x.positions, s.exact[label]...)
		}
		for _, text := range value.texts {
			x.positions = s.appendPositions(x.positions, text)
		}
	}
	slices.Sort(x.positions)
	x.found = x.found[:0]
	for _, position := range slices.Compact(x.positions) {
		x.found = append(x.found, x.items[position])
	}
	return x.found
}

func (s *lookup) appendPositions(positions []int, text string) []int {
	positions = append(positions, s.exact[text]...)
	for _, length := range s.lengths {
		if length <= len(text) {
			positions = append(positions, s.prefixed[text[:length]]...)
		}
	}
	return positions
}
