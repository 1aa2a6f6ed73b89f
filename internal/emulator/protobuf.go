package emulator

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
)

// This file writes dynamic metadata in protobuf's binary encoding, as Envoy passes the whole property metadata.

// The field numbers of a map's entry and of google.protobuf.Value. The map of Metadata and of Struct, and the list of
// ListValue, are each their message's itemsField.
const (
	itemsField = 1

	keyField   = 1
	valueField = 2

	nullField   = 1
	numberField = 2
	stringField = 3
	boolField   = 4
	structField = 5
	listField   = 6
)

// appendProtoBytes appends a length-delimited field.
func appendProtoBytes(message []byte, field byte, content []byte) []byte {
	return append(binary.AppendUvarint(append(message, field<<3|2), uint64(len(content))), content...)
}

// appendProtoEntries appends the entries of a map, whose values appendValue encodes.
func appendProtoEntries(message []byte, object map[string]any, appendValue func([]byte, any) []byte) []byte {
	for _, key := range slices.Sorted(maps.Keys(object)) {
		entry := appendProtoBytes(nil, keyField, []byte(key))
		entry = appendProtoBytes(entry, valueField, appendValue(nil, object[key]))
		message = appendProtoBytes(message, itemsField, entry)
	}
	return message
}

func appendProtoStruct(message []byte, value any) []byte {
	object, _ := value.(map[string]any)
	return appendProtoEntries(message, object, appendProtoValue)
}

func appendProtoValue(message []byte, value any) []byte {
	switch value := value.(type) {
	case float64:
		return le.AppendUint64(append(message, numberField<<3|1), math.Float64bits(value))
	case string:
		return appendProtoBytes(message, stringField, []byte(value))
	case bool:
		if value {
			return append(message, boolField<<3, 1)
		}
		return append(message, boolField<<3, 0)
	case map[string]any:
		return appendProtoBytes(message, structField, appendProtoStruct(nil, value))
	case []any:
		var list []byte
		for _, element := range value {
			list = appendProtoBytes(list, itemsField, appendProtoValue(nil, element))
		}
		return appendProtoBytes(message, listField, list)
	default:
		return append(message, nullField<<3, 0)
	}
}
