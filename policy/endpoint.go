package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Endpoint is a named set of routes that share a protocol and replies.
type Endpoint struct {
	Index         int // in Policy.Endpoints
	Name          string
	Protocol      Protocol
	SpeaksMCP     bool
	Paths, Hosts  []string // as written
	RejectBatches bool
	Require       *Identity // nil: no identity is required
	// anonymousAttemptBuckets count all of the endpoint's anonymous requests that get 401.
	anonymousAttemptBuckets []*Bucket
	// Challenge is the WWW-Authenticate header of a 401. It is empty if the policy sets no resource_metadata.
	Challenge string

	// The replies for a call that is over a limit, a call that cannot be counted, and an invalid request.
	Reply, Unavailable, Invalid *Reply
}

func (c *compiler) compileEndpoints() error {
	endpointByRoute := map[string]string{} // Route.key to endpoint name
	for _, name := range sortedKeys(c.spec.Endpoints) {
		spec := c.spec.Endpoints[name]
		if isDisabled(spec.Enabled) {
			continue
		}
		path := Path{"endpoints", name}
		endpoint, err := c.compileEndpoint(path, name, spec)
		if err != nil {
			return err
		}
		routes, err := compileRoutes(path, endpoint)
		if err != nil {
			return err
		}
		for _, route := range routes {
			if other, exists := endpointByRoute[route.key()]; exists && other != name {
				return path.Key("paths").errorf(
					"the endpoints %s and %s have the same path and host", quote(other), quote(name))
			}
			endpointByRoute[route.key()] = name
		}
		c.Endpoints = append(c.Endpoints, endpoint)
		c.Routes = append(c.Routes, routes...)
	}
	slices.SortStableFunc(c.Routes, compareRoutes)
	return nil
}

func (c *compiler) compileEndpoint(path Path, name string, spec EndpointSpec) (*Endpoint, error) {
	if err := checkName(path, name); err != nil {
		return nil, err
	}
	if spec.Paths == nil {
		return nil, path.errorf(`the key "paths" is missing`)
	}
	protocol := cmp.Or(spec.Protocol, MCP)
	speaksMCP := protocol == MCP || protocol == MCPSSE
	defaults := mcpReplies
	if !speaksMCP {
		defaults = httpReplies
	}
	overLimit, err := c.reply(path.Key("reply"), cmp.Or(spec.Reply, defaults.overLimit))
	if err != nil {
		return nil, err
	}
	unavailable, err := c.reply(path.Key("unavailable"), cmp.Or(spec.Unavailable, defaults.unavailable))
	if err != nil {
		return nil, err
	}
	invalid, err := c.reply(path, defaults.invalid)
	if err != nil {
		return nil, err
	}
	var required *Identity
	if spec.Require != "" {
		required, err = c.resolver.resolveIdentity(path.Key("require"), spec.Require)
		if err != nil {
			return nil, err
		}
	}
	challenge, err := compileChallenge(path.Key("resource_metadata"), spec.ResourceMetadata)
	if err != nil {
		return nil, err
	}
	return &Endpoint{
		Index:         len(c.Endpoints),
		Name:          name,
		Protocol:      protocol,
		SpeaksMCP:     speaksMCP,
		Paths:         spec.Paths,
		Hosts:         spec.Hosts,
		RejectBatches: spec.Batches == RejectBatches,
		Require:       required,
		Challenge:     challenge,
		Reply:         overLimit,
		Unavailable:   unavailable,
		Invalid:       invalid,
	}, nil
}

func compileChallenge(path Path, metadataURL string) (string, error) {
	if metadataURL == "" {
		return "", nil
	}
	absolute := strings.HasPrefix(metadataURL, "https://") || strings.HasPrefix(metadataURL, "http://")
	needsEscape := func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }
	if !absolute || strings.ContainsFunc(metadataURL, needsEscape) {
		const exampleURL = "https://example.com/.well-known/oauth-protected-resource/mcp"
		return "", path.errorf("%s is not a URL such as %s", quote(metadataURL), exampleURL)
	}
	return `Bearer resource_metadata="` + metadataURL + `"`, nil
}

// defaultReplies names the replies of an endpoint that configures none.
type defaultReplies struct{ overLimit, unavailable, invalid string }

var (
	mcpReplies  = defaultReplies{overLimit: "error", unavailable: "unavailable", invalid: "invalid"}
	httpReplies = defaultReplies{overLimit: "plain", unavailable: "plain", invalid: "plain"}
)
