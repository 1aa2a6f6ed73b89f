package proxywasm

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"
)

// These write protobuf's binary encoding, with the field numbers of struct.proto.

func encodeField(number byte, content string) string {
	return string(binary.AppendUvarint([]byte{number<<3 | 2}, uint64(len(content)))) + content
}

func encodeEntry(key, value string) string {
	return encodeField(1, encodeField(1, key)+encodeField(2, value))
}

func encodeList(values ...string) string {
	var items string
	for _, value := range values {
		items += encodeField(1, value)
	}
	return encodeField(6, items)
}

func TestStructToJSON_SortsKeys(t *testing.T) {
	long := strings.Repeat("x", 300) // its length takes two bytes
	for data, expected := range map[string]string{
		"":                                     `{}`,
		encodeEntry("", encodeField(3, "")):    `{"":""}`,
		encodeEntry("a", encodeField(3, long)): `{"a":"` + long + `"}`,
		encodeEntry("a\"", encodeField(3, "\n\\é")):                                                `{"a\"":"\n\\é"}`,
		encodeEntry("a", "\x11"+encodeNumber(1e9)):                                                 `{"a":1000000000}`,
		encodeEntry("a", "\x11"+encodeNumber(-0.25)):                                               `{"a":-0.25}`,
		encodeEntry("b", encodeList()) + encodeEntry("a", encodeField(5, "")):                      `{"a":{},"b":[]}`,
		encodeEntry("a", encodeList("\x20\x01", "\x08\x00", "\x20\x00", encodeList(encodeList()))): `{"a":[true,null,false,[[]]]}`,
	} {
		if got, ok := StructToJSON([]byte(data)); !ok || string(got) != expected {
			t.Errorf("%q gave %s, %t, expected %s", data, got, ok, expected)
		}
	}
}

func TestStructToJSON_RejectsOtherBytes(t *testing.T) {
	deep := encodeList()
	for range 200 {
		deep = encodeList(deep)
	}
	whole := encodeEntry("a", encodeList("\x11"+encodeNumber(1), encodeField(3, "text")))
	others := []string{
		`{}`, "\n{}", "\n{\n" + strings.Repeat(" ", 122) + "}", // JSON can begin with an entry's tag
		encodeEntry("a", deep), encodeEntry("a", ""), encodeEntry("a", encodeField(7, "")), encodeField(1, encodeField(1, "a")), "\n" + strings.Repeat("\xff", 12),
	}
	for size := 1; size < len(whole); size++ {
		others = append(others, whole[:size])
	}
	for _, data := range others {
		if got, ok := StructToJSON([]byte(data)); ok {
			t.Errorf("%.80q was read as %.80s", data, got)
		}
	}
}

func TestStructToJSON_CorruptInputGivesValidJSONOrNothing(t *testing.T) {
	whole := encodeEntry("a", encodeList("\x11"+encodeNumber(2), encodeField(3, "text"), encodeField(5, encodeEntry("b", "\x20\x01"))))
	for at := range len(whole) {
		for b := range 256 {
			data := []byte(whole)
			data[at] = byte(b)
			if got, ok := StructToJSON(data); ok && !json.Valid(got) {
				t.Errorf("%q gave %s", data, got)
			}
		}
	}
}
