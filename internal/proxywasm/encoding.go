package proxywasm

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

func readUint32(data string) int {
	_ = data[3]
	return int(uint32(data[0]) | uint32(data[1])<<8 | uint32(data[2])<<16 | uint32(data[3])<<24)
}

// AppendPairs decodes a count, the lengths of each name and value, and then those, each ended by a NUL.
// It reports whether data is exactly that.
func AppendPairs(pairs [][2]string, data string) (_ [][2]string, ok bool) {
	if len(data) < 4 || readUint32(data) > (len(data)-4)/10 {
		return pairs, false
	}
	lengths, rest := data[4:4+8*readUint32(data)], data[4+8*readUint32(data):]
	for ; len(lengths) >= 8; lengths = lengths[8:] {
		nameEnd := readUint32(lengths)
		valueEnd := nameEnd + 1 + readUint32(lengths[4:])
		if valueEnd >= len(rest) {
			return pairs, false
		}
		pairs, rest = append(pairs, [2]string{rest[:nameEnd], rest[nameEnd+1 : valueEnd]}), rest[valueEnd+1:]
	}
	return pairs, rest == ""
}

// MetadataReader reads a stream's dynamic metadata.
type MetadataReader interface {
	// ReadMetadata returns the whole property metadata, which Envoy passes in protobuf's binary encoding.
	ReadMetadata() string
}

// AppendProperty appends a property as text, one string per element of a list. The result does not depend
// on the order of a list's elements or a map's keys, since issuers vary the one and Envoy the other. exact is false if
// the property has a number that Envoy may have rounded.
//
// Values carry no type: a boolean is one byte, a number a double, a map is pairs, and a list is pairs with
// no values. No sensible string looks like one of those, except as isNumber describes.
func AppendProperty(texts []string, value string, metadata MetadataReader) (_ []string, exact bool) {
	decoder := propertyDecoder{metadata: metadata}
	texts = decoder.appendValue(texts, value, 0)
	return texts, !decoder.inexact
}

type propertyDecoder struct {
	metadata MetadataReader
	inexact  bool
}

const (
	// maxDepth is how deep a property is read. Anything deeper is left out, since the VM's stack is small.
	maxDepth = 16
	// maxExactInteger is the largest integer to whose double no other integer rounds.
	maxExactInteger = 1<<53 - 1
)

func (d *propertyDecoder) appendValue(texts []string, value string, depth int) []string {
	pairs, isPairs := AppendPairs(nil, value)
	switch {
	case !isPairs:
		return d.appendScalar(texts, value)
	case depth == maxDepth:
		return texts
	case slices.ContainsFunc(pairs, func(pair [2]string) bool { return pair[1] != "" }):
		return append(texts, d.formatMap(pairs, depth))
	}
	first := len(texts)
	for _, element := range pairs {
		texts = d.appendValue(texts, element[0], depth+1)
	}
	slices.Sort(texts[first:])
	return texts
}

// formatMap writes a map as one string, with each text after its length so that no two maps give the same.
func (d *propertyDecoder) formatMap(pairs [][2]string, depth int) string {
	slices.SortFunc(pairs, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
	var text []byte
	for _, pair := range pairs {
		text = append(text, '{')
		for _, part := range d.appendValue([]string{pair[0]}, pair[1], depth+1) {
			text = append(strconv.AppendInt(text, int64(len(part)), 10), ':')
			text = append(text, part...)
		}
		text = append(text, '}')
	}
	return string(text)
}

// IsEmptyMap reports whether a property's value is a map with no keys.
func IsEmptyMap(value string) bool { return len(value) == 4 && readUint32(value) == 0 }

func (d *propertyDecoder) appendScalar(texts []string, value string) []string {
	switch {
	case value == "":
		return texts
	case value == "\x00":
		value = "false"
	case value == "\x01":
		value = "true"
	case len(value) == 8 && d.isNumber(value):
		number := math.Float64frombits(uint64(readUint32(value)) | uint64(readUint32(value[4:]))<<32)
		d.inexact = d.inexact || math.Abs(number) > maxExactInteger
		value = strconv.FormatFloat(number, 'f', -1, 64)
	}
	return append(texts, value)
}

// isNumber reports whether a value of eight bytes is a double and not a string. The double of an integer from 2^33 to
// 2^65 ends in B or C, and all its other bytes can be printable too. Only the encoded metadata has the type of such
// a value.
func (d *propertyDecoder) isNumber(value string) bool {
	if !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return true
	}
	isAmbiguous := value[7] == 'B' || value[7] == 'C'
	return isAmbiguous && strings.Contains(d.metadata.ReadMetadata(), string(rune(tagNumber))+value)
}

// AppendPath appends the path of a property, with a zero byte between its steps.
func AppendPath(path []byte, steps []string) []byte {
	for i, step := range steps {
		if i > 0 {
			path = append(path, 0)
		}
		path = append(path, step...)
	}
	return path
}
