package lint

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/internal/policydoc"
	"github.com/mcplimit/mcplimit/policy"
)

// A document is a policy as decoded JSON. Unlike the compiled policy, it records which keys were set.
type document struct{ root any }

func parseDocument(p *policy.Policy) document {
	return document{gjson.ParseBytes(policydoc.Marshal(p)).Value()}
}

// get returns the value at path, or nil if it is absent.
func (d document) get(path policy.Path) any {
	value := d.root
	for _, step := range path {
		switch container := value.(type) {
		case map[string]any:
			// A single tier is shorthand for a list of one, so index 0 selects the map itself.
			if inner, found := container[step]; found || step != "0" {
				value = inner
			}
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i >= len(container) {
				return nil
			}
			value = container[i]
		default:
			return nil
		}
	}
	return value
}

func (d document) getMap(path policy.Path) map[string]any {
	object, _ := d.get(path).(map[string]any)
	return object
}

// getList returns the list at path. A single value is shorthand for a list of one.
func (d document) getList(path policy.Path) []any {
	switch value := d.get(path).(type) {
	case nil:
		return nil
	case []any:
		return value
	default:
		return []any{value}
	}
}

// loadPresets returns the preset that policyJSON names. For `preset: none` it returns every preset, since the
// generators write that value after they merge a policy with its preset.
func loadPresets(policyJSON []byte) (presets []document, _ error) {
	names := []string{cmp.Or(gjson.GetBytes(policyJSON, "preset").Str, "mcp")}
	if names[0] == "none" {
		names = policy.Presets()
	}
	for _, name := range names {
		preset, err := policy.Load([]byte(`{"preset": "` + name + `"}`))
		if err != nil {
			return nil, err
		}
		presets = append(presets, parseDocument(preset))
	}
	return presets, nil
}

// differsFromPreset reports whether the policy has a value at path that no preset has there.
func (l *linter) differsFromPreset(path policy.Path) bool {
	value := l.merged.get(path)
	same := func(preset document) bool {
		inherited := preset.get(path)
		if bucket, ok := inherited.(map[string]any); ok && len(path) == 2 && path[0] == "buckets" {
			// policydoc.Marshal omits the inherited keys that do not apply, so compare only those that it has.
			merged, _ := value.(map[string]any)
			bucket = maps.Clone(bucket)
			maps.DeleteFunc(bucket, func(key string, _ any) bool { _, kept := merged[key]; return !kept })
			inherited = bucket
		}
		return reflect.DeepEqual(value, inherited)
	}
	return value != nil && !slices.ContainsFunc(l.presets, same)
}

func (l *linter) presetHas(path policy.Path) bool {
	return slices.ContainsFunc(l.presets, func(preset document) bool { return preset.get(path) != nil })
}

func (l *linter) presetListContains(path policy.Path, element string) bool {
	lists := func(preset document) bool { return slices.Contains(preset.getList(path), any(element)) }
	return slices.ContainsFunc(l.presets, lists)
}
