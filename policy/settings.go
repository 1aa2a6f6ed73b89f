package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// compileSettings compiles the top-level keys that hold one value.
func (c *compiler) compileSettings() error {
	spec := &c.spec
	if err := checkName(Path{"name"}, spec.Name); err != nil {
		return err
	}
	maxBody, err := parseSize(Path{"max_body"}, spec.MaxBody)
	if err != nil {
		return err
	}
	const maxCallersLimit = 10_000_000
	if spec.MaxCallers < 1 || spec.MaxCallers > maxCallersLimit {
		return Path{"max_callers"}.errorf(
			"expected a whole number from 1 to %d, not %d", maxCallersLimit, spec.MaxCallers)
	}
	bodyTimeout, err := ParseDuration(Path{"body_timeout"}, spec.BodyTimeout, time.Second, time.Hour)
	if err != nil {
		return err
	}
	c.Name = spec.Name
	c.Base = uint32(spec.Base)
	c.Stage = spec.Stage
	c.Shadow = spec.Shadow
	c.OnFailure = spec.OnFailure
	c.HoldHeaders = spec.HoldHeaders.On
	c.HeldLater = spec.HoldHeaders.Word == HoldLater
	c.BodyTimeout = bodyTimeout
	c.MaxBody = maxBody
	c.MaxCallers = int(spec.MaxCallers)
	c.StatusTools = newPatterns(spec.StatusTools)
	c.ErrorCode = spec.ErrorCode
	c.AccessLog = spec.AccessLog
	return nil
}

func (c *compiler) compileJWTKeys() error {
	keys := c.spec.JWTKey
	c.ExpectsJWT = keys != nil || c.Stage == StageAfterAuth
	if keys == nil {
		keys = []string{DefaultJWTKey}
	}
	if len(keys) == 0 || slices.Contains(keys, "") {
		return Path{"jwt_key"}.errorf("must not be empty")
	}
	c.JWTKeys = keys
	return nil
}

func (c *compiler) compileSecret() error {
	switch spec := c.spec.Secret; {
	case spec.Value != nil:
		c.Secret.Value = *spec.Value
	case spec.From != nil:
		c.Secret.Env = spec.From.Env
	default:
		return nil
	}
	if c.Secret == (Secret{}) {
		return Path{"secret"}.errorf("must not be empty")
	}
	return nil
}

func (c *compiler) compileCORS() error {
	spec := c.spec.CORS
	if spec == nil {
		return nil
	}
	c.CORS = &CORS{Credentials: spec.Credentials}
	for i, origin := range spec.Origins {
		path := Path{"cors", "origins"}.Item(i, len(spec.Origins))
		_, host, _ := strings.Cut(strings.TrimSuffix(origin, "/"), "://")
		switch {
		case origin == "*" && spec.Credentials:
			return path.errorf(
				"* would let any origin send requests with a user's cookies; list the origins, or remove credentials")
		case origin != "*" && (host == "" || strings.Contains(host, "/")):
			return path.errorf("%s is not an origin such as https://app.example.com", quote(origin))
		}
		c.CORS.Origins = append(c.CORS.Origins, NewPattern(strings.ToLower(strings.TrimSuffix(origin, "/"))))
	}
	return nil
}

func (c *compiler) compileGlobal() error {
	spec := c.spec.Global
	if spec == nil {
		return nil
	}
	path := Path{"global"}
	if spec.Cluster == "" {
		return path.Key("cluster").errorf("must not be empty")
	}
	if c.Secret == (Secret{}) {
		return path.errorf("needs a secret, so that every proxy computes the same hash for a caller")
	}
	timeout, err := ParseDuration(path.Key("timeout"), cmp.Or(spec.Timeout, "500ms"), time.Millisecond, 30*time.Second)
	if err != nil {
		return err
	}
	c.Global = &Global{Cluster: spec.Cluster, Domain: cmp.Or(spec.Domain, DefaultDomain), Timeout: timeout}
	return checkName(path.Key("domain"), c.Global.Domain)
}

func (c *compiler) compileLoggedIdentities() error {
	for i, name := range c.spec.LogIdentities {
		path := Path{"log_identities"}.Item(i, len(c.spec.LogIdentities))
		identity, err := c.resolver.resolveVerifiedIdentity(path, name)
		if err != nil {
			return err
		}
		if !slices.Contains(c.LoggedIdentities, identity) {
			c.LoggedIdentities = append(c.LoggedIdentities, identity)
		}
	}
	return nil
}
