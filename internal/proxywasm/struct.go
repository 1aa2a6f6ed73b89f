package proxywasm

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
)

// The tags of google.protobuf.Struct, its entries, ListValue and Value: a field's number and wire type.
const (
	tagItem   = 1<<3 | 2 // an entry of a Struct, an entry's key, or an element of a list
	tagValue  = 2<<3 | 2
	tagNull   = 1 << 3
	tagNumber = 2<<3 | 1
	tagString = 3<<3 | 2
	tagBool   = 4 << 3
	tagStruct = 5<<3 | 2
	tagList   = 6<<3 | 2
)

// maxNesting is protobuf's own limit.
const maxNesting = 100

// StructToJSON converts a google.protobuf.Struct, which Envoy passes in the binary encoding, with its
// keys sorted. No JSON text is a valid Struct, since JSON cannot hold the byte that tags a value. The protobuf
// library cannot be used here: when it starts, it opens the executable, which a proxy does not allow.
func StructToJSON(data []byte) (json []byte, isStruct bool) { return convert(tagStruct, data, 0) }

// cutField splits off a field: its tag and its content.
func cutField(data []byte) (tag byte, content, rest []byte, ok bool) {
	if len(data) < 2 {
		return 0, nil, nil, false
	}
	tag, data = data[0], data[1:]
	size, sizeBytes := uint64(1), 0
	switch tag & 7 {
	case 1:
		size = 8
	case 2:
		size, sizeBytes = binary.Uvarint(data)
	}
	if sizeBytes < 0 || size > uint64(len(data)-sizeBytes) {
		return 0, nil, nil, false
	}
	return tag, data[sizeBytes:][:size], data[sizeBytes:][size:], true
}

func convert(tag byte, content []byte, depth int) (json []byte, ok bool) {
	switch tag {
	case tagNull:
		return []byte("null"), true
	case tagBool:
		return strconv.AppendBool(nil, content[0] != 0), true
	case tagNumber:
		return strconv.AppendFloat(nil, math.Float64frombits(binary.LittleEndian.Uint64(content)), 'f', -1, 64), true
	case tagString:
		return gjson.AppendJSONString(nil, string(content)), true
	case tagList:
		items, ok := convertItems(content, depth, convertValue)
		return slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]")), ok
	case tagStruct:
		items, ok := convertItems(content, depth, convertEntry)
		slices.SortFunc(items, bytes.Compare)
		return slices.Concat([]byte("{"), bytes.Join(items, []byte(",")), []byte("}")), ok
	}
	return nil, false
}

func convertItems(data []byte, depth int, each func([]byte, int) ([]byte, bool)) (items [][]byte, ok bool) {
	for len(data) > 0 {
		tag, item, rest, ok := cutField(data)
		if !ok || tag != tagItem || depth > maxNesting {
			return nil, false
		}
		if item, ok = each(item, depth+1); !ok {
			return nil, false
		}
		items, data = append(items, item), rest
	}
	return items, true
}

func convertEntry(entry []byte, depth int) (json []byte, ok bool) {
	keyTag, key, rest, _ := cutField(entry)
	valueTag, value, _, _ := cutField(rest)
	if keyTag != tagItem || valueTag != tagValue {
		return nil, false
	}
	json, ok = convertValue(value, depth)
	return slices.Concat(gjson.AppendJSONString(nil, string(key)), []byte(":"), json), ok
}

func convertValue(value []byte, depth int) (json []byte, ok bool) {
	tag, content, _, _ := cutField(value)
	return convert(tag, content, depth)
}
