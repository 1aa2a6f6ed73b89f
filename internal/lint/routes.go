package lint

import (
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// checkRoutes reports a route that a higher-priority route covers, as /api/** covers /api/{site}/**.
func (l *linter) checkRoutes() {
	// A route with more literal text has priority and matches less, so only one with equal text can cover another.
	const maxComparisons = 200
	earlier := map[string][]*policy.Route{}
	var unreachable []*policy.Route
	coveredBy := map[*policy.Route]*policy.Route{}
	reachable := map[*policy.Endpoint]bool{}
	for _, route := range l.Routes {
		text := joinLiteralSegments(route)
		candidates := earlier[text][:min(len(earlier[text]), maxComparisons)]
		covers := func(general *policy.Route) bool { return routeCovers(general, route) }
		if i := slices.IndexFunc(candidates, covers); i >= 0 {
			unreachable = append(unreachable, route)
			coveredBy[route] = candidates[i]
		} else {
			reachable[route.Endpoint] = true
			earlier[text] = append(earlier[text], route)
		}
	}
	for _, route := range unreachable {
		covering := coveredBy[route]
		report := l.addNoEffect
		if !reachable[route.Endpoint] {
			report = l.addError
		}
		report(policy.Path{"endpoints", route.Endpoint.Name, "paths"},
			"%q can never match, since %q of the endpoint %q is preferred and takes all its requests",
			formatPath(route), formatPath(covering), covering.Endpoint.Name)
	}
}

func formatPath(route *policy.Route) string { return "/" + strings.Join(route.Path, "/") }

func joinLiteralSegments(route *policy.Route) string {
	return strings.Join(slices.DeleteFunc(slices.Concat(route.Host, route.Path), policy.IsWildcard), "/")
}

func routeCovers(general, specific *policy.Route) bool {
	unmet := func(required policy.Parameter) bool {
		return !slices.ContainsFunc(specific.Query, func(actual policy.Parameter) bool {
			return actual.Name == required.Name &&
				segmentsCover(defaultToWildcard(required.Value), defaultToWildcard(actual.Value))
		})
	}
	return segmentsCover(general.Path, specific.Path) &&
		segmentsCover(defaultToWildcard(general.Host), defaultToWildcard(specific.Host)) &&
		!slices.ContainsFunc(general.Query, unmet)
}

func defaultToWildcard(segments policy.Segments) policy.Segments {
	if segments == nil {
		return policy.Segments{policy.AnySegments}
	}
	return segments
}

// segmentsCover reports whether general matches every path that specific matches.
func segmentsCover(general, specific policy.Segments) bool {
	// covered[n] is true if the segments of general so far cover specific[:n].
	covered := make([]bool, len(specific)+1)
	covered[0] = true
	for _, segment := range general {
		next := make([]bool, len(covered))
		for n := range next {
			if segment == policy.AnySegments {
				next[n] = covered[n] || n > 0 && next[n-1]
			} else if n > 0 && covered[n-1] {
				next[n] = segment == specific[n-1] || policy.IsWildcard(segment) && specific[n-1] != policy.AnySegments
			}
		}
		covered = next
	}
	return covered[len(specific)]
}

// hasRouteSegment reports whether any route has segment in its host, path or query.
func (l *linter) hasRouteSegment(segment string) bool {
	return slices.ContainsFunc(l.Routes, func(route *policy.Route) bool {
		inValue := func(p policy.Parameter) bool { return slices.Contains(p.Value, segment) }
		return slices.Contains(slices.Concat(route.Host, route.Path), segment) ||
			slices.ContainsFunc(route.Query, inValue)
	})
}
