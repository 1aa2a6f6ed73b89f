package policy

import (
	"runtime/debug"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

var syntaxErrors = map[string]string{
	`{"a" 1}`:         `line 1, byte 6: invalid character '1' after object name (expecting ':')`,
	`{"a": 1 "b"}`:    `line 1, byte 9: invalid character '"' after object value (expecting ',' or '}')`,
	`{"a": [1}`:       `line 1, byte 9: invalid character '}' after array element (expecting ',' or ']')`,
	`{"a": [1,]}`:     `line 1, byte 9: a trailing comma is not allowed`,
	`{"a": “b”}`:      `line 1, byte 7: invalid character '“' at start of value`,
	"{\n\"a\": {}":    `line 2, byte 9: unexpected EOF`,
	`{"a": "b\"}`:     `line 1, byte 11: unexpected EOF`,
	`{"a": "\d"}`:     "line 1, byte 8: invalid escape sequence `\\d` in string",
	"{\"a\": \"\n\"}": `line 1, byte 8: invalid character '\n' in string (expecting non-control character)`,
	`{"a": 01}`:       `line 1, byte 8: invalid character '1' after object value (expecting ',' or '}')`,
	`{"a": shadow}`:   `line 1, byte 7: invalid character 's' at start of value`,
	`{} {}`:           `line 1, byte 4: invalid character '{' after top-level value`,
}

func TestCheckSyntax_DeepNestingDoesNotRecurse(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(64 << 10))
	for depth, expected := range map[int]string{
		10_000:    "a[0]: nested more than 32 deep",
		1_000_000: "not valid JSON at line 1, byte 10005: exceeded max depth",
	} {
		_, err := parse([]byte(`{"a":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"))
		if err == nil || err.Error() != expected {
			t.Errorf("depth %d: got %v, expected %s", depth, err, expected)
		}
	}
}

func TestCheckSyntax_ErrorHasPosition(t *testing.T) {
	for text, expected := range syntaxErrors {
		if err := checkSyntax([]byte(text)); err == nil || err.Error() != "not valid JSON at "+expected {
			t.Errorf("%s\ngot      %v\nexpected %s", text, err, expected)
		}
	}
}

func FuzzSyntax(f *testing.F) {
	for text := range syntaxErrors {
		f.Add(text)
	}
	f.Add(` {"a": [[], {}, -1.5E+3, true, false, null, "\u00e9\\"], "": {"b": [0]}} `)
	f.Add(`{"a": "\ud800", "a": 1e999}`)
	// gjson reads the document after the check, so it is the reference.
	f.Fuzz(func(t *testing.T, text string) {
		const maxDecoderDepth = 10_000
		if !utf8.ValidString(text) || strings.Count(text, "[")+strings.Count(text, "{") > maxDecoderDepth {
			return
		}
		if err := checkSyntax([]byte(text)); (err == nil) != gjson.Valid(text) {
			t.Errorf("%q: gjson disagrees with the result %v", text, err)
		}
	})
}
