package policy

import (
	"slices"
	"strings"
)

func (c *compiler) compileIdentities() error {
	for _, name := range sortedKeys(c.spec.Identities) {
		path := Path{"identities", name}
		if err := checkName(path, name); err != nil {
			return err
		}
		if slices.Contains(fieldNames[:], name) {
			return path.errorf("%s is a built-in field; give the identity another name", quote(name))
		}
		sources, err := c.compileSources(path, c.spec.Identities[name])
		if err != nil {
			return err
		}
		if len(sources) > 0 {
			c.Identities = append(c.Identities, &Identity{Index: len(c.Identities), Name: name, Sources: sources})
		}
	}
	return nil
}

// compileSources returns the enabled sources.
func (c *compiler) compileSources(path Path, specs []SourceSpec) ([]Source, error) {
	if len(specs) == 0 {
		return nil, path.errorf("needs at least one source")
	}
	var sources []Source
	for i, spec := range specs {
		if spec.Details != nil && isDisabled(spec.Details.Enabled) {
			continue
		}
		sourcePath := path.Item(i, len(specs))
		if len(sources) > 0 && sources[len(sources)-1].Kind == SourceIP {
			return nil, sourcePath.errorf("is never used, since ip is always present; put ip last")
		}
		compiled, err := c.compileSource(sourcePath, spec)
		if err != nil {
			return nil, err
		}
		sources = append(sources, compiled...)
	}
	return addClientTokenSources(sources), nil
}

// compileSource returns one Source for each Envoy property or request field that may hold the value.
func (c *compiler) compileSource(path Path, spec SourceSpec) ([]Source, error) {
	if SourceKind(spec.Word) == SourcePeer {
		return []Source{
			{Kind: SourcePeer, Properties: []Property{peerProperty}},
			{Kind: SourcePeer, Properties: []Property{istioPeerProperty}},
		}, nil
	}
	if spec.Details == nil {
		kind := SourceKind(spec.Word)
		return []Source{{Kind: kind, Pooled: kind.Credential()}}, nil
	}
	source, err := c.compileSourceDetails(path, spec.Details)
	if err != nil || source.Kind != SourceClaims {
		return []Source{source}, err
	}
	var sources []Source
	for _, jwtKey := range c.JWTKeys {
		source.Properties = claimProperties(jwtKey, spec.Details.Claims)
		sources = append(sources, source)
	}
	return sources, nil
}

func (c *compiler) compileSourceDetails(path Path, details *SourceDetails) (Source, error) {
	source, err := c.selectSource(path, details)
	if err != nil {
		return Source{}, err
	}
	kindPath := path.Key(string(source.Kind))
	if len(source.Names)+len(source.Properties) == 0 {
		return Source{}, kindPath.errorf("must not be empty or hold an empty name")
	}
	for i, name := range source.Names {
		switch {
		case source.Kind == SourceQuery || source.Kind == SourceCookie:
			source.Names[i] = CanonicalParameter(name)
		case isHeaderName(name):
			source.Names[i] = strings.ToLower(name)
		default:
			return Source{}, kindPath.errorf("%s is not a header name", quote(name))
		}
	}
	for _, name := range details.Endpoints {
		if _, known := c.spec.Endpoints[name]; !known {
			return Source{}, path.Key("endpoints").unknownValueError("endpoint", name, sortedKeys(c.spec.Endpoints))
		}
	}
	source.Endpoints = details.Endpoints
	source.HoldsScopes = len(source.Properties) > 0 && source.Properties[0].holdsScopes()
	source.Pooled = source.Kind.Credential() && !details.Fallback
	return source, nil
}

// selectSource returns the source that d configures. It is an error to configure none, or several.
func (c *compiler) selectSource(path Path, d *SourceDetails) (Source, error) {
	var found []Source
	if d.Claims != nil {
		found = append(found, Source{Kind: SourceClaims, Properties: claimProperties(c.JWTKeys[0], d.Claims)})
	}
	if d.Metadata != nil {
		if d.Metadata.Filter == "" {
			return Source{}, path.Key("metadata", "filter").errorf("must not be empty")
		}
		locate := func(key ...string) Property { return MetadataProperty(d.Metadata.Filter, key...) }
		found = append(found, Source{Kind: SourceMetadata, Properties: locateProperties(d.Metadata.Keys, locate)})
	}
	if d.Header != "" {
		found = append(found, Source{Kind: SourceHeader, Names: []string{d.Header}})
	}
	if d.Credentials != nil {
		found = append(found, Source{Kind: SourceCredentials, Names: slices.Clone(d.Credentials)})
	}
	if d.Query != "" {
		found = append(found, Source{Kind: SourceQuery, Names: []string{d.Query}})
	}
	if d.Cookie != "" {
		found = append(found, Source{Kind: SourceCookie, Names: []string{d.Cookie}})
	}
	if len(found) != 1 {
		return Source{}, path.errorf("needs exactly one of claims, metadata, header, credentials, query and cookie; " +
			"list several sources one after another")
	}
	return found[0], nil
}

// addClientTokenSources adds sources for a verified token without a sub claim, which the client credentials grant
// may issue. Such a token is identified by its client and issuer. Without these sources it would be treated as an
// unverified credential, and each refreshed token as a new caller.
func addClientTokenSources(sources []Source) []Source {
	unverified := slices.IndexFunc(sources, func(s Source) bool { return !s.Kind.Verified() })
	if unverified < 0 {
		return sources
	}
	var added []Source
	for _, source := range sources[:unverified] {
		if source.Kind != SourceClaims {
			continue
		}
		first := source.Properties[0]
		jwtKey := first[len(MetadataProperty(JWTFilter))]
		if !slices.Equal(first, claimProperty(jwtKey, "sub")) {
			continue
		}
		for _, client := range []string{"client_id", "azp"} {
			source.Properties = claimProperties(jwtKey, [][]string{{client}, {"iss"}})
			added = append(added, source)
		}
	}
	return slices.Insert(sources, unverified, added...)
}

func claimProperties(jwtKey string, claims [][]string) []Property {
	return locateProperties(claims, func(claim ...string) Property { return claimProperty(jwtKey, claim...) })
}

// locateProperties applies locate to each key path. It returns nil if a path or one of its keys is empty.
func locateProperties(keys [][]string, locate func(...string) Property) (list []Property) {
	for _, key := range keys {
		if len(key) == 0 || slices.Contains(key, "") {
			return nil
		}
		list = append(list, locate(key...))
	}
	return list
}
