package lint

import (
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

func (l *linter) checkIdentities() {
	used := l.findUsedIdentities()
	for _, id := range l.Identities {
		path := policy.Path{"identities", id.Name}
		if !used[id] && id.Name != policy.Caller {
			l.reportNoEffect(path, "no bucket, tier, override or endpoint uses the identity")
		}
		if l.differsFromPreset(path) {
			l.checkSources(path)
		}
		if slices.Contains(l.LoggedIdentities, id) && readsSecretHeader(id) {
			l.addWarningAt(PossibleCredential, policy.Path{"log_identities"},
				"%q reads a header that seems to hold a credential, which the access log would then show", id.Name)
		}
	}
}

func (l *linter) checkSources(path policy.Path) {
	sources := l.merged.getList(path)
	for i, source := range sources {
		sourcePath, keys := path.Item(i, len(sources)), document{source}.getMap(nil)
		isCredential := keys["credentials"] != nil || keys["query"] != nil || keys["cookie"] != nil
		switch {
		case source == "path" && !l.hasRouteSegment(policy.KeySegment) && !l.presetListContains(path, "path"):
			l.addNoEffect(sourcePath, "has no effect, since no endpoint's pattern has a {key}")
		case keys["fallback"] == true && (i == 0 || !isCredential):
			l.addNoEffect(sourcePath.Key("fallback"),
				"has no effect, since it is for a credential that follows another")
		}
	}
}

func (l *linter) findUsedIdentities() map[*policy.Identity]bool {
	used := map[*policy.Identity]bool{}
	for _, b := range l.Buckets {
		for _, subject := range b.Per {
			used[subject.Identity] = true
		}
	}
	others := slices.Concat(l.LimitSources, l.LoggedIdentities)
	for _, condition := range listConditions(l.Policy) {
		others = append(append(others, condition.Identity), condition.Present...)
	}
	for _, e := range l.Endpoints {
		others = append(others, e.Require)
	}
	for _, id := range others {
		used[id] = true
	}
	return used
}
