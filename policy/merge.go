package policy

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// sections are the top-level keys whose named entries are merged individually.
var sections = []string{"endpoints", "identities", "buckets", "replies"}

// merge overlays document on preset. Nulls and disabled entries stay in the result, so that it loads as the same
// policy.
func merge(preset, document gjson.Result) (gjson.Result, error) {
	merged := newObject(preset)
	for key, value := range document.All() {
		switch {
		case value.Type == gjson.Null && merged.has(key.Str):
			// A null keeps the preset's value.
		case value.IsObject() && slices.Contains(sections, key.Str):
			section, err := mergeSection(Path{key.Str}, preset.Get(key.Str), value)
			if err != nil {
				return preset, err
			}
			merged.set(key.Str, section)
		default:
			merged.set(key.Str, value)
		}
	}
	return merged.json(), nil
}

func mergeSection(path Path, preset, section gjson.Result) (gjson.Result, error) {
	merged := newObject(preset)
	for name, entry := range section.All() {
		inherited := merged.values[name.Str]
		// Disabling an entry that the preset lacks has no effect, so the name must be misspelled.
		onlyDisables := entry.Get("enabled").Type == gjson.False && len(entry.Map()) == 1
		if onlyDisables && !inherited.Exists() {
			return preset, path.Key(name.Str).unknownValueError("entry", name.Str, newObject(preset).keys)
		}
		if inherited.IsObject() && entry.IsObject() {
			fields := newObject(inherited)
			for key, value := range entry.All() {
				fields.set(key.Str, value)
			}
			entry = fields.json()
		}
		merged.set(name.Str, entry)
	}
	return merged.json(), nil
}

// object is a JSON object that keeps the order of its keys.
type object struct {
	keys   []string
	values map[string]gjson.Result
}

func newObject(node gjson.Result) *object {
	o := &object{values: map[string]gjson.Result{}}
	for key, value := range node.All() {
		o.set(key.Str, value)
	}
	return o
}

func (o *object) has(key string) bool { return o.values[key].Exists() }

func (o *object) set(key string, value gjson.Result) {
	if !o.has(key) {
		o.keys = append(o.keys, key)
	}
	o.values[key] = value
}

func (o *object) json() gjson.Result {
	members := make([]string, len(o.keys))
	for i, key := range o.keys {
		members[i] = string(gjson.AppendJSONString(nil, key)) + ":" + o.values[key].Raw
	}
	return gjson.Parse("{" + strings.Join(members, ",") + "}")
}
