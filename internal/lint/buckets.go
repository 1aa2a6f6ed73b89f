package lint

import (
	"maps"
	"slices"

	"github.com/mcplimit/mcplimit/policy"
)

// nonToolNames are HTTP and JSON-RPC methods, which an operator may wrongly use as keys of cost. They are valid
// tool names, but no known tool has one.
var nonToolNames = slices.Concat(policy.Verbs, []string{
	policy.CallTool, policy.GetPrompt, policy.ReadResource, "tools/list", "prompts/list", "resources/list",
})

func (l *linter) checkCost(b *policy.Bucket) {
	path := policy.Path{"buckets", b.Name, "cost"}
	const advice = "to price other calls, give them a bucket whose cost is one number"
	for _, tool := range slices.Sorted(maps.Keys(l.merged.getMap(path))) {
		switch {
		case !l.canMatchField(b, policy.FieldTool, "*"):
			l.addError(path.Key(tool),
				"the keys of cost are tools, and the bucket matches no tools/call; %s", advice)
		case slices.Contains(nonToolNames, tool) || tool == "" || tool[0] == '/':
			l.addError(path.Key(tool), "the keys of cost are tools, not verbs, paths or methods; %s", advice)
		case !l.canMatchField(b, policy.FieldTool, tool):
			l.addError(path.Key(tool), "the cost can never apply, since the bucket matches no call of such a tool")
		}
	}
}

// canMatchField reports whether b may match a message whose field matches the pattern in text.
func (l *linter) canMatchField(b *policy.Bucket, field policy.Field, text string) bool {
	pattern := policy.NewPattern(text)
	required := policy.Condition{Field: field, Patterns: policy.Patterns{pattern}}
	return slices.ContainsFunc(b.Match, func(rule policy.Rule) bool {
		if existing := rule.FindCondition(field); existing != nil {
			return slices.ContainsFunc(existing.Patterns, func(p policy.Pattern) bool { return mayOverlap(p, pattern) })
		}
		narrowed := append(slices.Clip(rule), required)
		return l.ExplainNeverMatches(policy.Match{narrowed}, nil) == "" && !isCoveredBy(l.Policy, narrowed, b.Unless)
	})
}

func (l *linter) checkBucketKeys(b *policy.Bucket) {
	path := policy.Path{"buckets", b.Name}
	if !slices.ContainsFunc(l.routedEndpoints, func(e *policy.Endpoint) bool { return matchesEndpoint(b.Match, e) }) {
		l.reportNoEffect(path, "no endpoint that the bucket matches has paths")
		return
	}
	for _, subject := range b.Per {
		reason := l.explainAlwaysAbsent(b, subject)
		if reason != "" && !l.presetListContains(path.Key("per"), subject.String()) {
			l.addNoEffect(path.Key("per"), "%s has no effect, since %s", subject, reason)
		}
	}
	speaksMCP := func(e *policy.Endpoint) bool { return e.SpeaksMCP && matchesEndpoint(b.Match, e) }
	if b.ActualCost.Meta != "" && !slices.ContainsFunc(l.routedEndpoints, speaksMCP) {
		l.reportNoEffect(path.Key("actual_cost"),
			"only the responses of MCP endpoints have a _meta; use {header: NAME}")
	}
	if l.merged.get(path.Key("cost")) == 0.0 {
		l.reportNoEffect(path.Key("actual_cost"), "a call whose cost is 0 is free, whatever is reported")
	}
	if b.RefundVerified && b.Algorithm == policy.InFlight {
		l.reportNoEffect(path.Key("refund_verified"),
			"an in_flight bucket releases each permit only when its call ends")
	}
}

func (l *linter) explainAlwaysAbsent(b *policy.Bucket, subject policy.Subject) string {
	field := subject.Field
	if field == policy.FieldArgument {
		field = policy.FieldTool
	}
	listsHosts := func(e *policy.Endpoint) bool { return len(e.Hosts) > 0 }
	switch {
	case field.FromBody() && !l.canMatchField(b, field, "*"):
		return "no call that the bucket matches has one"
	case field == policy.FieldSite && !l.hasRouteSegment(policy.SiteSegment) &&
		!slices.ContainsFunc(l.routedEndpoints, listsHosts):
		return "no endpoint has hosts or a {site}"
	}
	return ""
}
