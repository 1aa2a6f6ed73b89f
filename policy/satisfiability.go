package policy

import (
	"slices"
	"strings"
)

// ExplainNeverMatches returns the reason why no request satisfies match without also satisfying unless, or "" if
// some request does.
func (p *Policy) ExplainNeverMatches(match, unless Match) (reason string) {
	reason = "its match is an empty list"
	for _, rule := range match {
		switch {
		case slices.ContainsFunc(unless, rule.implies):
			reason = "its unless excludes all that it matches"
		case !slices.ContainsFunc(p.Routes, rule.matchesRoute):
			reason = "no endpoint with paths has such requests"
		case !p.matchesAnyMessage(rule):
			reason = "no message matches all of " + strings.Join(rule.describeMessageConditions(), " and ")
		default:
			return ""
		}
	}
	return reason
}

// implies reports whether other matches whenever r does. It compares the rules' patterns one by one, so it may
// return a false negative.
func (r Rule) implies(other Rule) bool {
	for _, otherCondition := range other {
		i := slices.IndexFunc(r, func(c Condition) bool { return c.Subject == otherCondition.Subject })
		isUncovered := func(p Pattern) bool { return !otherCondition.Patterns.Match(p.Text) }
		if i < 0 || slices.ContainsFunc(r[i].Patterns, isUncovered) {
			return false
		}
	}
	return true
}

// MatchesEndpoint reports whether the rule can match any request to e.
func (r Rule) MatchesEndpoint(e *Endpoint) bool {
	if !e.SpeaksMCP && r.readsBody() {
		return false
	}
	return r.Allows(FieldEndpoint, e.Name) && r.Allows(FieldProtocol, string(e.Protocol))
}

func (r Rule) readsBody() bool {
	return slices.ContainsFunc(r, func(c Condition) bool { return c.Field.FromBody() })
}

func (r Rule) matchesRoute(route *Route) bool {
	matchesSite := route.hasSiteSegment() || r.Allows(FieldSite, route.ListedHost)
	matchesVerb := slices.ContainsFunc(Verbs, func(verb string) bool {
		return r.Allows(FieldVerb, verb) && (!route.Endpoint.SpeaksMCP || verb == "POST" || IsBodiless(verb))
	})
	return r.MatchesEndpoint(route.Endpoint) && matchesSite && matchesVerb
}

func (r Rule) describeMessageConditions() (fields []string) {
	for _, condition := range r {
		if condition.Field.FromBody() || condition.Field == FieldVerb {
			fields = append(fields, condition.String()+" "+quote(condition.Patterns[0].Text))
		}
	}
	return fields
}

// matchesAnyMessage reports whether any message satisfies r. It tests examples that it generates from
// knownMethods and from r's own patterns.
func (p *Policy) matchesAnyMessage(r Rule) bool {
	if !r.readsBody() {
		return true
	}
	tools := append(r.generateExamples(FieldTool), "x")
	for _, pattern := range p.StatusTools {
		status := expandWildcards(pattern, "x")
		// The joined names are for patterns that overlap, such as get_* in the rule and *_status here.
		tools = append(tools, status, expandWildcards(pattern, tools[0]), status+tools[0], tools[0]+status)
	}
	for _, method := range slices.Concat(r.generateExamples(FieldMethod), knownMethods, []string{""}) {
		if !r.Allows(FieldMethod, method) || !r.allowsMessage(method) {
			continue
		}
		if slices.ContainsFunc(tools, func(tool string) bool {
			return r.Allows(FieldTool, tool) && r.Allows(FieldClass, string(p.ClassOf(method, tool)))
		}) {
			return true
		}
	}
	return false
}

// allowsMessage checks the conditions on the fields that method determines.
func (r Rule) allowsMessage(method string) bool {
	methodByField := map[Field]string{
		FieldTool: CallTool, FieldArgument: CallTool, FieldPrompt: GetPrompt, FieldResource: ReadResource,
	}
	for field, requiredMethod := range methodByField {
		if r.FindCondition(field) != nil && method != requiredMethod {
			return false
		}
	}
	if method == "" {
		return r.FindCondition(FieldMessage) == nil ||
			r.Allows(FieldMessage, string(Response)) && r.Allows(FieldVerb, "POST")
	}
	return r.Allows(FieldVerb, "POST") &&
		(r.Allows(FieldMessage, string(Request)) || r.Allows(FieldMessage, string(Notification)))
}

func (r Rule) generateExamples(field Field) (values []string) {
	if condition := r.FindCondition(field); condition != nil {
		for _, pattern := range condition.Patterns {
			values = append(values, expandWildcards(pattern, "x"))
		}
	}
	return values
}

// expandWildcards returns a string that pattern matches, with filler for each wildcard.
func expandWildcards(pattern Pattern, filler string) string {
	return strings.ReplaceAll(pattern.Text, "*", filler)
}
