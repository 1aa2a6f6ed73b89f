package jsonrpc

import (
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/classify/badrequest"
)

// rawJSON is the encoded text of a value in valid pruned JSON, so it has no white space. It is empty if the value is
// absent. Values stay encoded because most of them never need decoding.
type rawJSON string

func (v rawJSON) isNull() bool { return v == "" || v[0] == 'n' }

func (v rawJSON) isObject() bool { return v != "" && v[0] == '{' }

func (v rawJSON) isArray() bool { return v != "" && v[0] == '[' }

func (v rawJSON) isString() bool { return v != "" && v[0] == '"' }

func (v rawJSON) isNumber() bool { return v != "" && (v[0] == '-' || v[0] >= '0' && v[0] <= '9') }

// contents returns a string, an object or an array without its delimiters.
func (v rawJSON) contents() string { return string(v[1 : len(v)-1]) }

func (v rawJSON) decode() gjson.Result { return gjson.Parse(string(v)) }

// cutItem splits the first key or value from the contents of an object or an array.
func cutItem(items string) (first rawJSON, rest string) {
	step := uint64(expectValue)
	var depth int64
	for i := range len(items) {
		step = byteRows[items[i]] >> (step & stateMask)
		depth += depthChange(step)
		if depth == 0 && step&stateMask == expectValue { // a comma or a colon
			return rawJSON(items[:i]), items[i+1:]
		}
	}
	return rawJSON(items), ""
}

// findMembers sets values[i] to the value of keys[i] in object. It rejects a duplicate key, and any other key that some
// parser would treat as one of keys.
func findMembers(object rawJSON, keys []key, values []rawJSON) *badrequest.Error {
	for rest := object.contents(); rest != ""; {
		var name, value rawJSON
		name, rest = cutItem(rest)
		value, rest = cutItem(rest)
		found, err := readKey(name)
		if err != nil {
			return err
		}
		for i := range keys {
			switch {
			case found.exact == keys[i].exact && values[i] == "":
				values[i] = value
			case found.looselyEquals(&keys[i]):
				return ambiguousKeyError(found.exact, keys[i].exact)
			}
		}
	}
	return nil
}

// ambiguousKeyError returns the error for a key that some parser would treat as expected.
func ambiguousKeyError(key, expected string) *badrequest.Error {
	if key == expected {
		return badrequest.New(badrequest.Ambiguous,
			fmt.Sprintf("The key %q is repeated, which servers read differently.", expected))
	}
	return badrequest.New(badrequest.Ambiguous,
		fmt.Sprintf("A key is another spelling of %q, which servers read differently.", expected))
}
