package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// compileMatch compiles a list of rules. If noBodyReason is not empty, a condition on a body field is an error
// with that reason.
func (r *resolver) compileMatch(path Path, specs []MatchSpec, noBodyReason string) (Match, error) {
	match := make(Match, len(specs))
	for i, spec := range specs {
		for _, name := range sortArgumentsLast(sortedKeys(spec)) {
			fieldPath := path.Item(i, len(specs)).Key(name)
			condition, err := r.compileCondition(fieldPath, name, spec[name])
			if err != nil {
				return nil, err
			}
			if noBodyReason != "" && condition.Field.FromBody() {
				return nil, fieldPath.errorf("%s is in the body, and %s", name, noBodyReason)
			}
			match[i] = append(match[i], condition)
		}
	}
	return match, nil
}

func sortArgumentsLast(names []string) []string {
	var otherNames, arguments []string
	for _, name := range names {
		if strings.HasPrefix(name, argumentPrefix) {
			arguments = append(arguments, name)
		} else {
			otherNames = append(otherNames, name)
		}
	}
	return append(otherNames, arguments...)
}

func (r *resolver) compileCondition(path Path, name string, values []Scalar) (Condition, error) {
	subject, err := r.resolveSubject(path, name, fieldNames[FieldIdentity+1:])
	if err != nil {
		return Condition{}, err
	}
	if len(values) == 0 || slices.Contains(values, "") {
		return Condition{}, path.errorf("an empty value can never match")
	}
	isOther := func(value Scalar) bool { return value != "true" && value != "false" }
	condition := Condition{Subject: subject}
	condition.OnBoolean = subject.Argument != nil && !slices.ContainsFunc(values, isOther)
	for i, value := range values {
		if err := r.addValue(path.Item(i, len(values)), &condition, string(value)); err != nil {
			return Condition{}, err
		}
	}
	return condition, nil
}

func (r *resolver) addValue(path Path, condition *Condition, value string) error {
	value = canonicalValue(condition.Field, value)
	pattern := NewPattern(value)
	if valid, restricted := r.validValues(condition.Field, value); restricted {
		if !slices.ContainsFunc(valid, pattern.Match) {
			return path.unknownValueError(describeField(condition.Field), value, valid)
		}
	}
	switch condition.Field {
	case FieldIP:
		prefix, err := parseRange(path, value)
		if err != nil {
			return err
		}
		condition.Ranges = append(condition.Ranges, prefix)
	case FieldHas:
		for _, identity := range r.policy.Identities {
			if pattern.Match(identity.Name) {
				condition.Present = append(condition.Present, identity)
			}
		}
	}
	condition.Patterns = append(condition.Patterns, pattern)
	return nil
}

// canonicalValue normalizes value in the same way as that field of a request.
func canonicalValue(field Field, value string) string {
	switch field {
	case FieldVerb:
		return strings.ToUpper(value)
	case FieldSite:
		return strings.ToLower(value)
	case FieldResource:
		return CanonicalURI(value)
	case FieldArgument:
		return CanonicalNumber(value)
	}
	return value
}

// validValues reports whether value must be in a fixed list, and returns that list.
func (r *resolver) validValues(field Field, value string) (valid []string, restricted bool) {
	switch field {
	case FieldEndpoint:
		return r.endpointNames, true
	case FieldProtocol:
		return MCP.Choices(), true
	case FieldClass:
		return toStrings(Submission, Status, Session, Catalog), true
	case FieldMessage:
		return toStrings(Request, Notification, Response), true
	case FieldVerb:
		return Verbs, true
	case FieldHas:
		return r.identityNames(), true
	case FieldMethod:
		// Any method is allowed, except one so close to a known method that it must be a misspelling.
		_, distance := findNearest(value, knownMethods)
		return knownMethods, distance <= 1 && !strings.Contains(value, "*")
	}
	return nil, false
}

// describeField returns the noun that error messages use for a value of field.
func describeField(field Field) string {
	if field == FieldHas {
		return "identity"
	}
	return fieldNames[field]
}

// parseRange parses a CIDR range or a single address.
func parseRange(path Path, text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if !strings.ContainsAny(text, "/%") {
		var address netip.Addr
		address, err = netip.ParseAddr(text)
		prefix = netip.PrefixFrom(address, address.BitLen())
	}
	if err != nil {
		return prefix, path.errorf("%s is not an address or a range such as 203.0.113.0/24", quote(text))
	}
	const mappingBits = 96 // the ::ffff: before an IPv4 address that is written as IPv6
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappingBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappingBits)
	}
	return prefix.Masked(), nil
}
