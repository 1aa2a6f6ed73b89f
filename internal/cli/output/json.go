package output

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"
)

// PrintJSON prints value as indented JSON.
func PrintJSON(w io.Writer, value any) error {
	var document strings.Builder
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return printEscaped(w, document.String(), escapeJSONRune)
}

func escapeJSONRune(r rune) (escape string) {
	for _, unit := range utf16.AppendRune(nil, r) {
		escape += fmt.Sprintf(`\u%04x`, unit)
	}
	return escape
}

// EmptyIfNil returns a list that is not nil, so that it is encoded as [] and not as null.
func EmptyIfNil[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
