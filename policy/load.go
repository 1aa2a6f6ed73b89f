package policy

import (
	"maps"
	"reflect"
	"slices"
)

// Load parses and validates a JSON policy. Empty data loads the default preset. The error is an *Error.
func Load(data []byte) (*Policy, error) {
	document, err := parse(data)
	if err != nil {
		return nil, err
	}
	preset, err := loadPreset(document)
	if err != nil {
		return nil, err
	}
	merged, err := merge(preset, document)
	if err != nil {
		return nil, err
	}
	c := &compiler{Policy: &Policy{MergedJSON: merged, hash: fingerprint(merged, "secret", "stage")}}
	if err := decode(nil, merged, reflect.ValueOf(&c.spec).Elem()); err != nil {
		return nil, err
	}
	c.resolver = &resolver{policy: c.Policy, endpointNames: sortedKeys(c.spec.Endpoints)}
	c.buckets = &bucketCompiler{
		resolver:      c.resolver,
		presetBuckets: newObject(preset.Get("buckets")),
		userBuckets:   newObject(document.Get("buckets")),
	}
	// Each step may refer to what the steps before it have compiled.
	steps := []func() error{
		c.compileSettings, c.compileJWTKeys, c.compileSecret, c.compileCORS, c.compileGlobal, c.compileReplies,
		c.compileBudgetHeaders, c.compileWrappers, c.compileIdentities, c.compileLoggedIdentities, c.compileEndpoints,
		c.compileBuckets, c.compileBuiltInBuckets, c.compilePreflights, c.checkUniqueBucketNames,
		c.compileChallengeRefunds, c.compileTiers,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return c.Policy, nil
}

// compiler builds a Policy from a Spec, section by section.
type compiler struct {
	*Policy
	spec     Spec
	resolver *resolver
	buckets  *bucketCompiler
	replies  map[string]*Reply
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// isDisabled reports whether an entry has enabled: false.
func isDisabled(enabled *bool) bool { return enabled != nil && !*enabled }
