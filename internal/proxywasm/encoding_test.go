package proxywasm

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"
)

// encode is the host's form of pairs.
func encodePairs(pairs ...[2]string) string {
	sizes, texts := binary.LittleEndian.AppendUint32(nil, uint32(len(pairs))), ""
	for _, pair := range pairs {
		for _, text := range pair {
			sizes, texts = binary.LittleEndian.AppendUint32(sizes, uint32(len(text))), texts+text+"\x00"
		}
	}
	return string(sizes) + texts
}

func encodeNumber(n float64) string {
	return string(binary.LittleEndian.AppendUint64(nil, math.Float64bits(n)))
}

func TestAppendPairs_RequiresCompleteInput(t *testing.T) {
	for _, expected := range [][][2]string{nil, {{"", ""}}, {{":path", "/mcp"}, {"empty", ""}, {"nul", "a\x00b"}}} {
		data := encodePairs(expected...)
		if got, ok := AppendPairs(nil, data); !ok || !slices.Equal(got, expected) {
			t.Errorf("%q gave %q, %t", expected, got, ok)
		}
		corrupt := []string{data + "\x00", "\xff\xff\xff\xff" + data[4:]}
		for size := range len(data) {
			corrupt = append(corrupt, data[:size])
		}
		for at := 4; at < 4+8*len(expected); at += 4 {
			corrupt = append(corrupt, data[:at]+"\xff\xff\xff\xff"+data[at+4:])
		}
		for _, data := range corrupt {
			if got, ok := AppendPairs(nil, data); ok {
				t.Errorf("%q was read as %q", data, got)
			}
		}
	}
}

func TestAppendProperty_ConvertsToText(t *testing.T) {
	object := encodePairs([2]string{"role", "admin"})
	for value, expected := range map[string][]string{
		"":         nil,
		"a":        {"a"},
		"12345678": {"12345678"}, // as long as a double
		"Zoë Ann":  {"Zoë Ann"},
		"\x00":     {"false"},
		"\x01":     {"true"},

		encodeNumber(0):         {"0"},
		encodeNumber(-1.5):      {"-1.5"},
		encodeNumber(0.1):       {"0.1"},
		encodeNumber(1e12 + 7):  {"1000000000007"},
		encodeNumber(1<<53 - 1): {"9007199254740991"},

		encodePairs(): nil,
		encodePairs([2]string{"a"}, [2]string{""}, [2]string{encodeNumber(2)}, [2]string{"\x01"}): {"2", "a", "true"},
		object: {"{4:role5:admin}"}, // its keys are no elements

		encodePairs([2]string{"b", object}, [2]string{"a", encodeNumber(1)}): {"{1:a1:1}{1:b15:{4:role5:admin}}"},
		encodePairs([2]string{"a", encodeNumber(1)}, [2]string{"b", object}): {"{1:a1:1}{1:b15:{4:role5:admin}}"},
	} {
		if got, exact := AppendProperty([]string{"kept"}, value, nil); !exact || !slices.Equal(got, append([]string{"kept"}, expected...)) {
			t.Errorf("%q gave %q, expected %q", value, got[1:], expected)
		}
	}
}
