package classify

import (
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/policy"
)

// Target is the result of routing a request. Its Endpoint is nil if no endpoint matches.
type Target struct {
	Endpoint *policy.Endpoint
	Site     string
	// key is the path's {key} segment. It is a credential, and may point into the headers.
	key string
}

// Route returns the target of a request.
//
// The path is matched in its normal form first. If no endpoint matches that, it is matched as other routers and URL
// parsers see it, since any of them might still lead to a rate-limited handler.
func (c *Classifier) Route(h *RequestHeaders) Target {
	if h.plainPath {
		c.path.splitPlain(h.Path)
		if h.mayHaveUpperCase {
			c.path.foldCase()
		}
		return c.findRoute(h, h.Host)
	}
	c.path.splitNormal(h.Path)
	if target := c.findRoute(h, h.Host); target.Endpoint != nil {
		return target
	}
	for _, parsed := range listURLVariants(h) {
		for _, split := range []func(string){c.path.splitNormal, c.path.splitRaw} {
			split(parsed.path)
			if target := c.findRoute(h, parsed.host); target.Endpoint != nil {
				return target
			}
		}
	}
	return Target{}
}

// CheckRoute returns an error if a URL parser would route the request to another target than Route returned. Charging
// either would let a client choose its budget.
func (c *Classifier) CheckRoute(h *RequestHeaders, target *Target) *badrequest.Error {
	if len(target.Endpoint.Hosts) > 0 && needsDecoding(h.Host) {
		return badrequest.New(badrequest.Ambiguous,
			"The host has escapes or characters outside ASCII, which servers read differently.")
	}
	if h.plainPath {
		return nil
	}
	for _, parsed := range listURLVariants(h) {
		c.path.splitNormal(parsed.path)
		other := c.findRoute(h, parsed.host)
		if other.Endpoint == nil {
			continue
		}
		if other != *target || len(other.Endpoint.Hosts) > 0 && needsDecoding(parsed.host) {
			return badrequest.New(badrequest.Ambiguous,
				"The path has dot segments or repeated slashes, which servers read differently.")
		}
	}
	return nil
}

// findRoute returns the target of the first route that matches the segments in c.path.
func (c *Classifier) findRoute(h *RequestHeaders, host string) Target {
	discovery := !h.plainPath && isOAuthDiscovery(h.Verb, c.path.lower)
	for _, route := range c.Policy.Routes {
		if discovery && route.Endpoint.SpeaksMCP && !slices.Contains(route.Path, wellKnown) {
			continue
		}
		target := Target{Endpoint: route.Endpoint, Site: route.ListedHost}
		if c.path.match(route.Path, &target) &&
			(route.Host == nil || c.matchHost(route, host, &target)) &&
			(len(route.Query) == 0 || c.matchQuery(route, h, &target)) {
			return target
		}
	}
	return Target{}
}

const wellKnown = ".well-known"

// isOAuthDiscovery reports whether a request is for OAuth or OpenID metadata. Such a path ends in that of the MCP
// endpoint, as /.well-known/oauth-protected-resource/mcp does, but is not that endpoint.
func isOAuthDiscovery(verb string, path []string) bool {
	i := slices.Index(path, wellKnown)
	if i < 0 || i+1 == len(path) || verb != "GET" && verb != "HEAD" && verb != "OPTIONS" {
		return false
	}
	return strings.HasPrefix(path[i+1], "oauth-") || path[i+1] == "openid-configuration"
}

func (c *Classifier) matchHost(route *policy.Route, host string, target *Target) bool {
	if needsDecoding(host) {
		return true
	}
	c.hostOrQuery.splitHost(host)
	return c.hostOrQuery.match(route.Host, target)
}

// needsDecoding reports whether a URL parser would decode a host, or map it by the rules of IDNA. Such a
// host could be any listed one, so it matches them all, and is then rejected.
func needsDecoding(host string) bool {
	return strings.ContainsFunc(host, func(r rune) bool { return r == '%' || r > '~' })
}

func (c *Classifier) matchQuery(route *policy.Route, h *RequestHeaders, target *Target) bool {
	for _, parameter := range route.Query {
		found := false
		// The last match sets the site, since PHP uses the last value of a repeated parameter.
		for value := range h.queryValues(parameter.Name) {
			c.hostOrQuery.splitNormal(value)
			if parameter.Value == nil || c.hostOrQuery.match(parameter.Value, target) {
				found = true
			}
		}
		if !found {
			return false
		}
	}
	return true
}
