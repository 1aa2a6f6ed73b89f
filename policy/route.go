package policy

import (
	"slices"
	"strings"
)

// Route is one path pattern of an endpoint with one of its host patterns.
type Route struct {
	Endpoint *Endpoint
	Path     Segments
	Host     Segments // nil: any host
	// ListedHost is the host pattern as text. It is the site unless a {site} segment gives one.
	ListedHost string
	Query      []Parameter // all are required
}

// Parameter is a query parameter whose value is matched as a path, as in /?rest_route=/mcp.
type Parameter struct {
	Name  string
	Value Segments // nil: any value
}

// Segments is a path split at slashes or a host split at dots, in lower case.
type Segments []string

// The segments that are wildcards.
const (
	AnySegment  = "*"
	AnySegments = "**"
	SiteSegment = "{site}"
	KeySegment  = "{key}"
)

// IsWildcard reports whether a segment of a pattern matches more than its own text.
func IsWildcard(segment string) bool {
	return segment == AnySegment || segment == AnySegments || segment == SiteSegment || segment == KeySegment
}

// pathAndQuery returns the segments of the route's path and query.
func (r *Route) pathAndQuery() Segments {
	segments := slices.Clone(r.Path)
	for _, parameter := range r.Query {
		segments = append(segments, "?"+parameter.Name)
		segments = append(segments, parameter.Value...)
	}
	return segments
}

func (r *Route) hasSiteSegment() bool {
	return slices.Contains(r.pathAndQuery(), SiteSegment) || slices.Contains(r.Host, SiteSegment)
}

// key is equal for routes that match the same requests.
func (r *Route) key() string {
	unnamed := strings.ReplaceAll(r.ListedHost+"/"+strings.Join(r.pathAndQuery(), "/"), SiteSegment, AnySegment)
	return strings.ReplaceAll(unnamed, KeySegment, AnySegment)
}

// compareRoutes orders routes by descending specificity, for a search in which the first match wins.
func compareRoutes(a, b *Route) int { return slices.Compare(b.specificity(), a.specificity()) }

// specificity returns the route's sort key. In order, it prefers more literal text in the path, more literal text in
// the host, fewer **, fewer single-segment wildcards, and a {site} or {key} over a *.
func (r *Route) specificity() []int {
	path := r.pathAndQuery()
	wildcards := map[string]int{}
	for _, segment := range slices.Concat(path, r.Host) {
		if IsWildcard(segment) {
			wildcards[segment]++
		}
	}
	named := wildcards[SiteSegment] + wildcards[KeySegment]
	return []int{
		path.literalLength(),
		r.Host.literalLength(),
		-wildcards[AnySegments],
		-(wildcards[AnySegment] + named),
		named,
	}
}

func (s Segments) literalLength() (length int) {
	for _, segment := range s {
		if !IsWildcard(segment) {
			length += len(segment)
		}
	}
	return length
}
