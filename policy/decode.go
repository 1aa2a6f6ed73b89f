package policy

import (
	"bytes"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// maxDepth bounds the recursion over a policy, because the Wasm VM's stack is small.
const maxDepth = 32

// parse checks that data is one JSON object with no duplicate key. Empty data and null are an empty object.
func parse(data []byte) (gjson.Result, error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if len(bytes.TrimSpace(data)) == 0 {
		data = []byte("{}")
	}
	if !utf8.Valid(data) {
		return gjson.Result{}, Path{}.errorf("not valid UTF-8")
	}
	if err := checkSyntax(data); err != nil {
		return gjson.Result{}, err
	}
	document := gjson.ParseBytes(data)
	if document.Type == gjson.Null {
		return gjson.Parse("{}"), nil
	}
	if !document.IsObject() {
		return document, Path{}.errorf("a policy is a map, not %s", describeValue(nil, document))
	}
	return document, checkStructure(nil, document)
}

func checkStructure(path Path, node gjson.Result) error {
	if node.Type != gjson.JSON {
		return nil
	}
	if len(path) >= maxDepth {
		return path[:2].errorf("nested more than %d deep", maxDepth)
	}
	seen := map[string]bool{}
	for key, value := range node.All() {
		if seen[key.String()] {
			return path.Key(key.Str).errorf("the key %s is given twice", quote(key.Str))
		}
		seen[key.String()] = true
		if err := checkStructure(path.Key(key.String()), value); err != nil {
			return err
		}
	}
	return nil
}

// union is a value that can be written in several forms. Forms returns a pointer to the field of each.
type union interface{ Forms() []any }

// enum is a string with a fixed set of values.
type enum interface{ Choices() []string }

// decode stores node in dst. Unlike encoding/json it matches keys case-sensitively, and its errors have the path
// in the policy.
func decode(path Path, node gjson.Result, dst reflect.Value) error {
	if !matchesType(node, dst.Type()) {
		return typeError(path, node, dst.Type())
	}
	switch target := dst.Addr().Interface().(type) {
	case *RawJSON:
		*target = RawJSON(node.Raw)
		return nil
	case union:
		return decodeUnion(path, node, dst)
	case enum:
		if !slices.Contains(target.Choices(), node.Str) {
			return path.unknownValueError("value", node.Str, target.Choices())
		}
	}
	switch dst.Kind() {
	case reflect.Pointer:
		dst.Set(reflect.New(dst.Type().Elem()))
		return decode(path, node, dst.Elem())
	case reflect.Struct:
		return decodeStruct(path, node, dst)
	case reflect.Map:
		return decodeMap(path, node, dst)
	case reflect.Slice:
		return decodeList(path, node, dst)
	case reflect.Uint32:
		return decodeInteger(path, node, dst, 0, MaxCount)
	case reflect.Int32:
		return decodeInteger(path, node, dst, math.MinInt32, math.MaxInt32)
	case reflect.Float64:
		dst.SetFloat(node.Num)
	case reflect.Bool:
		dst.SetBool(node.Bool())
	default:
		dst.SetString(node.String())
	}
	return nil
}

// decodeUnion stores node in the first form that has node's JSON type.
func decodeUnion(path Path, node gjson.Result, dst reflect.Value) error {
	forms := listForms(dst)
	form := forms[slices.IndexFunc(forms, func(form reflect.Value) bool { return matchesType(node, form.Type()) })]
	// A string that is far from every enum value, such as a quoted number, was probably meant as another form.
	if word, isWord := form.Addr().Interface().(enum); isWord {
		if _, distance := findNearest(node.Str, word.Choices()); distance > 2 {
			return typeError(path, node, dst.Type())
		}
	}
	return decode(path, node, form)
}

func decodeStruct(path Path, node gjson.Result, dst reflect.Value) error {
	keys := make([]string, dst.NumField())
	var required []string
	for i := range keys {
		key, _, optional := strings.Cut(dst.Type().Field(i).Tag.Get("json"), ",")
		keys[i] = key
		if !optional {
			required = append(required, key)
		}
	}
	for key, value := range node.All() {
		field := slices.Index(keys, key.Str)
		if field < 0 {
			return path.Key(key.Str).unknownValueError("key", key.Str, keys)
		}
		if value.Type == gjson.Null {
			continue
		}
		if err := decode(path.Key(key.Str), value, dst.Field(field)); err != nil {
			return err
		}
		required = slices.DeleteFunc(required, func(k string) bool { return k == key.Str })
	}
	if len(required) > 0 {
		return path.errorf("the key %s is missing", quote(required[0]))
	}
	return nil
}

func decodeMap(path Path, node gjson.Result, dst reflect.Value) error {
	dst.Set(reflect.MakeMap(dst.Type()))
	for key, value := range node.All() {
		entry := reflect.New(dst.Type().Elem()).Elem()
		if err := decode(path.Key(key.Str), value, entry); err != nil {
			return err
		}
		dst.SetMapIndex(reflect.ValueOf(key.Str), entry)
	}
	return nil
}

func decodeList(path Path, node gjson.Result, dst reflect.Value) error {
	items := node.Array()
	dst.Set(reflect.MakeSlice(dst.Type(), len(items), len(items)))
	for i, item := range items {
		itemPath := path
		if node.IsArray() {
			itemPath = path.Key(strconv.Itoa(i))
		}
		if err := decode(itemPath, item, dst.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// decodeInteger decodes an integer from minValue to maxValue. It also accepts 1e+06, because Envoy and Istio store
// numbers as doubles.
func decodeInteger(path Path, node gjson.Result, dst reflect.Value, minValue, maxValue float64) error {
	if node.Num != math.Trunc(node.Num) || node.Num < minValue || node.Num > maxValue {
		return path.errorf("expected a whole number from %.0f to %.0f, not %s", minValue, maxValue, truncate(node.Raw))
	}
	dst.Set(reflect.ValueOf(node.Num).Convert(dst.Type()))
	return nil
}

func listForms(value reflect.Value) []reflect.Value {
	var forms []reflect.Value
	if u, ok := value.Addr().Interface().(union); ok {
		for _, form := range u.Forms() {
			forms = append(forms, reflect.ValueOf(form).Elem())
		}
	}
	return forms
}

// matchesType reports whether node's JSON type can be decoded into t.
func matchesType(node gjson.Result, t reflect.Type) bool {
	if forms := listForms(reflect.New(t).Elem()); forms != nil {
		return slices.ContainsFunc(forms, func(form reflect.Value) bool { return matchesType(node, form.Type()) })
	}
	switch t {
	case reflect.TypeFor[RawJSON]():
		return true
	case reflect.TypeFor[Scalar]():
		return node.Type != gjson.JSON && node.Type != gjson.Null
	}
	switch t.Kind() {
	case reflect.Pointer:
		return matchesType(node, t.Elem())
	case reflect.Slice:
		return node.IsArray() || matchesType(node, t.Elem())
	case reflect.Struct, reflect.Map:
		return node.IsObject()
	case reflect.Bool:
		return node.IsBool()
	case reflect.String:
		return node.Type == gjson.String
	default:
		return node.Type == gjson.Number
	}
}

func typeError(path Path, node gjson.Result, t reflect.Type) error {
	return path.errorf("expected %s, not %s", JoinAlternatives(describeType(t)), describeValue(path, node))
}

// describeType lists the JSON forms of t, for an error message.
func describeType(t reflect.Type) (list []string) {
	value := reflect.New(t)
	for _, form := range listForms(value.Elem()) {
		list = append(list, describeType(form.Type())...)
	}
	if choices, ok := value.Interface().(enum); ok {
		list = choices.Choices()
	}
	if list != nil {
		return list
	}
	switch t.Kind() {
	case reflect.Pointer:
		return describeType(t.Elem())
	case reflect.Slice:
		return append(slices.DeleteFunc(describeType(t.Elem()), func(s string) bool { return s == "a list" }), "a list")
	case reflect.Struct, reflect.Map:
		return []string{"a map"}
	case reflect.Bool:
		return []string{"true", "false"}
	case reflect.String:
		return []string{"a string"}
	default:
		return []string{"a number"}
	}
}

// describeValue formats node for an error message. It never includes the value of secret.
func describeValue(path Path, node gjson.Result) string {
	switch {
	case node.IsArray():
		return "a list"
	case node.IsObject():
		return "a map"
	case node.Type == gjson.Null:
		return "an empty value"
	case slices.Equal(path, Path{"secret"}):
		return "this value"
	case node.Type == gjson.String:
		return "the string " + quote(node.Str)
	default:
		return truncate(node.Raw)
	}
}
