package telemetry

import (
	"encoding/hex"
	"strconv"
)

// appendTrusted appends prefix and a value that comes from the filter or the policy. It omits both if value is empty.
func appendTrusted(line []byte, prefix, value string) []byte {
	if value == "" {
		return line
	}
	return append(append(line, prefix...), value...)
}

func appendNumber(line []byte, prefix string, number uint64) []byte {
	return strconv.AppendUint(append(line, prefix...), number, 10)
}

// appendUntrusted is appendTrusted for a value from the request, which it truncates, and quotes if needed.
func appendUntrusted(line []byte, prefix, value string) []byte {
	value = Truncate(value)
	for i := range len(value) {
		if needsQuotes(value[i]) {
			return strconv.AppendQuote(append(line, prefix...), value)
		}
	}
	return appendTrusted(line, prefix, value)
}

// appendPercentEncoded appends a value from the request as one part of a list item. It truncates the value, and
// encodes each byte that could end the part, the item or the field.
func appendPercentEncoded(line []byte, value string) []byte {
	for _, b := range []byte(Truncate(value)) {
		if needsQuotes(b) || b == '%' || b == ItemSeparator[0] || b == PartSeparator[0] {
			line = hex.AppendEncode(append(line, '%'), []byte{b})
		} else {
			line = append(line, b)
		}
	}
	return line
}

func needsQuotes(b byte) bool { return b <= '"' || b > '~' || b == '=' || b == '\\' }

// Truncate cuts text from a request to 100 bytes, and marks the cut with an ellipsis.
func Truncate(text string) string {
	const maxLength = 100
	if len(text) > maxLength {
		return text[:maxLength] + "…"
	}
	return text
}
