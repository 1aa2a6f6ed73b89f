// Package schema derives the JSON Schema of a policy from policy.Spec.
package schema

import (
	"reflect"
	"strings"

	"github.com/mcplimit/mcplimit/policy"
)

// Generate returns the JSON Schema (draft 7) of a policy.
func Generate() map[string]any {
	defined := definitions{}
	root := defined.convertStruct(reflect.TypeFor[policy.Spec]())
	root["$schema"] = "http://json-schema.org/draft-07/schema#"
	root["title"] = "mcplimit policy"
	root["definitions"] = defined
	return root
}

type schema = map[string]any

// definitions holds the schema of each struct type, by name. The libraries that infer a schema know
// neither the policy's unions nor that a single value is shorthand for a list.
type definitions map[string]schema

func (d definitions) convertType(t reflect.Type) schema {
	switch value := reflect.New(t).Interface().(type) {
	case *policy.RawJSON:
		return schema{}
	case *policy.Scalar:
		return schema{"type": []string{"string", "number", "boolean"}}
	case *policy.Count:
		return schema{"type": "integer", "minimum": 0, "maximum": policy.MaxCount}
	case interface{ Choices() []string }:
		return schema{"enum": value.Choices()}
	case interface{ Forms() []any }:
		var forms []schema
		for _, form := range value.Forms() {
			forms = append(forms, d.convertType(reflect.TypeOf(form).Elem()))
		}
		return anyOf(forms...)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return d.convertType(t.Elem())
	case reflect.Slice:
		return anyOf(d.convertType(t.Elem()), schema{"type": "array", "items": d.convertType(t.Elem())})
	case reflect.Map:
		return schema{"type": "object", "additionalProperties": d.convertType(t.Elem())}
	case reflect.Struct:
		d[t.Name()] = d.convertStruct(t)
		return schema{"$ref": "#/definitions/" + t.Name()}
	case reflect.Bool:
		return schema{"type": "boolean"}
	case reflect.Int32:
		return schema{"type": "integer"}
	case reflect.Float64:
		return schema{"type": "number"}
	default:
		return schema{"type": "string"}
	}
}

func (d definitions) convertStruct(t reflect.Type) schema {
	properties, required := schema{}, []string{}
	for field := range t.Fields() {
		key, _, optional := strings.Cut(field.Tag.Get("json"), ",")
		property := d.convertType(field.Type)
		if optional {
			property = anyOf(property, schema{"type": "null"}) // null unsets the preset's value
		} else {
			required = append(required, key)
		}
		property["description"] = field.Tag.Get("jsonschema")
		properties[key] = property
	}
	return schema{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
}

// anyOf flattens nested choices, which editors show badly.
func anyOf(choices ...schema) schema {
	var flat []schema
	for _, choice := range choices {
		if nested, ok := choice["anyOf"].([]schema); ok {
			flat = append(flat, nested...)
		} else {
			flat = append(flat, choice)
		}
	}
	return schema{"anyOf": flat}
}
