package policy

import (
	"slices"
	"strings"
)

// compileRoutes returns one route for each combination of the endpoint's paths and hosts.
func compileRoutes(errPath Path, endpoint *Endpoint) ([]*Route, error) {
	var routes []*Route
	for i, pattern := range endpoint.Paths {
		pathSegments, query, err := compilePath(errPath.Key("paths").Item(i, len(endpoint.Paths)), pattern)
		if err != nil {
			return nil, err
		}
		anyHost := Route{Endpoint: endpoint, Path: pathSegments, Query: query}
		if len(endpoint.Hosts) == 0 {
			routes = append(routes, &anyHost)
		}
		for j, host := range endpoint.Hosts {
			route, err := withHost(errPath.Key("hosts").Item(j, len(endpoint.Hosts)), anyHost, host)
			if err != nil {
				return nil, err
			}
			routes = append(routes, route)
		}
	}
	return routes, nil
}

// withHost returns a copy of the route that matches only on the given host pattern.
func withHost(errPath Path, route Route, pattern string) (*Route, error) {
	canonical := CanonicalHost(pattern)
	if canonical == "" || strings.ContainsAny(pattern, "/ ") {
		return nil, errPath.errorf("%s is not a host name; give it with no scheme or path", quote(pattern))
	}
	if err := checkNamedSegments(errPath, pattern); err != nil {
		return nil, err
	}
	host, err := compileSegments(errPath, canonical, ".")
	if err != nil {
		return nil, err
	}
	if slices.Contains(host, SiteSegment) && route.hasSiteSegment() {
		return nil, errPath.errorf("{site} is in both the host and the path")
	}
	if slices.Contains(host, KeySegment) {
		return nil, errPath.errorf("{key} can only be in a path")
	}
	route.Host = host
	route.ListedHost = canonical
	return &route, nil
}

func compilePath(errPath Path, pattern string) (Segments, []Parameter, error) {
	if !strings.HasPrefix(pattern, "/") {
		return nil, nil, errPath.errorf("the path %s must start with /", quote(pattern))
	}
	if err := checkNamedSegments(errPath, pattern); err != nil {
		return nil, nil, err
	}
	pathText, queryText, _ := strings.Cut(pattern, "?")
	pathSegments, err := compileSegments(errPath, pathText, "/")
	if err != nil {
		return nil, nil, err
	}
	var query []Parameter
	for _, pair := range strings.FieldsFunc(queryText, func(r rune) bool { return r == '&' }) {
		name, valueText, hasValue := strings.Cut(pair, "=")
		var value Segments
		if hasValue {
			value, err = compileSegments(errPath, valueText, "/")
			if err != nil {
				return nil, nil, err
			}
		}
		query = append(query, Parameter{Name: CanonicalParameter(name), Value: value})
	}
	return pathSegments, query, nil
}

func checkNamedSegments(errPath Path, pattern string) error {
	for _, named := range []string{SiteSegment, KeySegment} {
		if strings.Count(strings.ToLower(PercentDecode(pattern)), named) > 1 {
			return errPath.errorf("%s has more than one %s", quote(pattern), named)
		}
	}
	return nil
}

func compileSegments(errPath Path, pattern, separator string) (Segments, error) {
	segments := Segments{}
	for segment := range strings.SplitSeq(strings.ToLower(PercentDecode(pattern)), separator) {
		switch {
		case segment == "":
			continue
		case !IsWildcard(segment) && strings.ContainsAny(segment, "*{}"):
			return nil, errPath.errorf("%s in %s: a wildcard is a whole segment, one of *, **, {site} and {key}",
				quote(segment), quote(pattern))
		case !isNormalised(segment):
			return nil, errPath.errorf(
				"%s in %s can never match, since requests are normalised first", quote(segment), quote(pattern))
		}
		segments = append(segments, segment)
	}
	return segments, nil
}

// isNormalised reports whether a request can still have this segment once its path has been normalised.
func isNormalised(segment string) bool {
	return segment != "." && segment != ".." &&
		!strings.ContainsAny(segment, `;#\`) &&
		segment == strings.TrimSpace(segment)
}
