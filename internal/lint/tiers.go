package lint

import (
	"maps"
	"slices"
	"strconv"

	"github.com/mcplimit/mcplimit/policy"
)

type tierIndex = ruleIndex[*policy.Tier]

// checkTiers checks the tiers or the overrides. noun is "tier" or "override".
func (l *linter) checkTiers(noun string, tiers []*policy.Tier) {
	earlier := newRuleIndex[*policy.Tier](l.Policy, l.routedEndpoints)
	usesBase := l.usesBase()
	for i, tier := range tiers {
		path := policy.Path{noun + "s", strconv.Itoa(i)}
		l.checkMatch(path.Key("match"), tier.Match, l.addError)
		l.checkTierReachable(path.Key("match"), noun, tier, earlier)
		earlier.add(tier.Match, tier)

		if !usesBase {
			l.reportNoEffect(path.Key("base"), reasonBaseUnused)
		}
		for _, key := range []string{"limits", "burst"} {
			for _, name := range slices.Sorted(maps.Keys(l.merged.getMap(path.Key(key)))) {
				if b := l.Bucket(name); b != nil && !l.shareEndpoint(tier.Match, b.Match) {
					l.reportNoEffect(path.Key(key, name), "no request of the "+noun+" spends from that bucket")
				}
			}
		}
	}
}

// checkTierReachable reports a tier whose match is wholly or partly covered by earlier tiers.
func (l *linter) checkTierReachable(path policy.Path, noun string, tier *policy.Tier, earlier *tierIndex) {
	expiresEarlier := func(other *policy.Tier) bool {
		return !other.Until.IsZero() && (tier.Until.IsZero() || other.Until.Before(tier.Until))
	}
	var covering *policy.Tier
	reachable := false
	for _, rule := range tier.Match {
		conjunctions := expandRule(rule)
		reachable = reachable || conjunctions == nil
		for _, c := range conjunctions {
			if coveringTiers := slices.DeleteFunc(earlier.findOwners(c), expiresEarlier); len(coveringTiers) > 0 {
				covering = coveringTiers[0]
			} else {
				reachable = true
			}
		}
	}
	switch {
	case covering == nil:
	case reachable:
		l.addNoEffect(path,
			"some of its values have no effect, since the %s %q comes first and takes their requests",
			noun, covering.Name)
	default:
		l.addError(path, "the %s %q can never apply, since the first match wins and %q comes before it; "+
			"move it up, or remove it", noun, tier.Name, covering.Name)
	}
}

func (l *linter) shareEndpoint(a, b policy.Match) bool {
	return slices.ContainsFunc(l.routedEndpoints, func(e *policy.Endpoint) bool {
		return matchesEndpoint(a, e) && matchesEndpoint(b, e)
	})
}

const reasonBaseUnused = "no limit or burst is written as base or times_base"

func (l *linter) usesBase() bool {
	var amounts []any
	for _, b := range l.Buckets {
		bucket := l.merged.getMap(policy.Path{"buckets", b.Name})
		amounts = append(amounts, bucket["limit"], bucket["burst"])
	}
	tiers := slices.Concat(l.merged.getList(policy.Path{"tiers"}), l.merged.getList(policy.Path{"overrides"}))
	for _, tier := range tiers {
		for _, key := range []string{"limits", "burst"} {
			amounts = slices.AppendSeq(amounts, maps.Values(document{tier}.getMap(policy.Path{key})))
		}
	}
	return slices.ContainsFunc(amounts, func(amount any) bool {
		return amount == "base" || document{amount}.get(policy.Path{"times_base"}) != nil
	})
}

func (l *linter) checkExpiredTiers() {
	for _, tier := range slices.Concat(l.Tiers, l.Overrides) {
		if !tier.Until.IsZero() && !l.Now.Before(tier.Until) {
			l.addWarningAt(Expired, findTierPath(l.Policy, tier).Key("until"),
				"this time has passed, so %q no longer applies", tier.Name)
		}
	}
}
