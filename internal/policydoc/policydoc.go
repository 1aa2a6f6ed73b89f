// Package policydoc writes a loaded policy back as JSON, for the command and the config generators.
package policydoc

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/policy"
)

// Marshal returns the JSON of p merged with its preset. It loads as the same policy, and includes the secret. It omits
// p.IgnoredKeys, which a second load would take as written by the user, and reject.
func Marshal(p *policy.Policy) []byte {
	document := p.MergedJSON
	for _, path := range p.IgnoredKeys {
		document = gjson.Parse(deleteKey(document, path))
	}
	return []byte(document.Raw)
}

// deleteKey returns the JSON of object without the nested key at path. The other keys keep their order.
func deleteKey(object gjson.Result, path policy.Path) string {
	var members []string
	for key, value := range object.All() {
		switch {
		case key.Str != path[0]:
			members = append(members, key.Raw+":"+value.Raw)
		case len(path) > 1:
			members = append(members, key.Raw+":"+deleteKey(value, path[1:]))
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}
