package policy

import (
	"slices"
	"strings"
)

// resolver resolves the names by which one section of a policy refers to another. It adds each argument and
// limit source that it resolves to the policy.
type resolver struct {
	policy *Policy // the sections that are already compiled
	// endpointNames includes the disabled endpoints, because a preset's bucket may name them.
	endpointNames []string
}

func (r *resolver) resolveArgument(path Path, name string) (*Argument, error) {
	if i := slices.IndexFunc(r.policy.Arguments, func(a *Argument) bool { return a.Name == name }); i >= 0 {
		return r.policy.Arguments[i], nil
	}
	keys, err := parseArgumentPath(path, name)
	if err != nil {
		return nil, err
	}
	argument := &Argument{Name: name, Path: keys}
	r.policy.Arguments = append(r.policy.Arguments, argument)
	return argument, nil
}

func (r *resolver) resolveIdentity(path Path, name string) (*Identity, error) {
	if identity := r.policy.Identity(name); identity != nil {
		return identity, nil
	}
	return nil, path.unknownValueError("identity", name, r.identityNames())
}

func (r *resolver) identityNames() (names []string) {
	for _, identity := range r.policy.Identities {
		names = append(names, identity.Name)
	}
	return names
}

// resolveSubject resolves a name among the given built-in fields and the identities.
func (r *resolver) resolveSubject(path Path, name string, builtIn []string) (Subject, error) {
	if slices.Contains(builtIn, name) {
		return Subject{Field: Field(slices.Index(fieldNames[:], name))}, nil
	}
	if argumentName, isArgument := strings.CutPrefix(name, argumentPrefix); isArgument {
		argument, err := r.resolveArgument(path, argumentName)
		return Subject{Field: FieldArgument, Argument: argument}, err
	}
	if name == "arguments" && r.policy.Identity(name) == nil {
		return Subject{}, path.errorf("name one argument, as in arguments.repo")
	}
	if identity := r.policy.Identity(name); identity != nil {
		return Subject{Identity: identity}, nil
	}
	return Subject{}, path.unknownValueError("field or identity", name, append(r.identityNames(), builtIn...))
}

// resolveVerifiedIdentity resolves the name of an identity whose value can come from an auth filter.
func (r *resolver) resolveVerifiedIdentity(path Path, name string) (*Identity, error) {
	identity, err := r.resolveIdentity(path, name)
	if err == nil && !slices.ContainsFunc(identity.Sources, func(s Source) bool { return s.Kind.Verified() }) {
		err = path.errorf("the identity %s has no verified source: claims, metadata, header or peer", quote(name))
	}
	return identity, err
}

func (r *resolver) bucketNames() (names []string) {
	for _, bucket := range r.policy.Buckets {
		names = append(names, bucket.Name)
	}
	return names
}
