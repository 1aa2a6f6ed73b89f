package accesslog

import (
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// FindField returns the value of the key name in the filter's fields, or "" if it is absent.
func FindField(fields, name string) string {
	for fields != "" {
		key, value, rest, valid := cutField(fields)
		if valid && key == name {
			return value
		}
		fields = rest
	}
	return ""
}

// cutField takes the first key=value from text. A value is one plain word, or is quoted as Go quotes it.
func cutField(text string) (key, value, rest string, valid bool) {
	word, rest := cutWord(text)
	key, value, valid = cutKey(word)
	quoteIndex := strings.IndexByte(word, '"')
	switch {
	case !valid || quoteIndex < 0:
		return key, value, rest, valid
	case quoteIndex != len(key)+1:
		return "", "", "", false
	}
	quoted, err := strconv.QuotedPrefix(text[quoteIndex:])
	if err != nil {
		return "", "", "", false
	}
	value, err = strconv.Unquote(quoted)
	rest, hasMore := strings.CutPrefix(text[quoteIndex+len(quoted):], " ")
	return key, value, rest, err == nil && (hasMore || rest == "")
}

// cutWord and cutKey are faster forms of strings.Cut. A replay calls them for each of a line's twenty fields.

func cutWord(text string) (word, rest string) {
	if i := strings.IndexByte(text, ' '); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, ""
}

func cutKey(word string) (key, value string, isField bool) {
	for i := range len(word) {
		if word[i] == '=' {
			return word[:i], word[i+1:], true
		}
	}
	return word, "", false
}

// cutFilterFields splits line where the filter's fields begin, which is at its last verdict outside quotes. It scans
// from the end, because Envoy's fields may contain any client-controlled text, quotes included.
func cutFilterFields(line string) (envoyFields, fields string, found bool) {
	const first = telemetry.KeyVerdict + "="
	start := strings.Index(line, first)
	if start < 0 {
		return line, "", false
	}
	if rest := line[start+len(first):]; !strings.Contains(rest, `"`) && !strings.Contains(rest, first) {
		return line[:start], line[start:], isWordStart(line, start)
	}
	inQuotes := false
	for i := len(line) - 1; i >= start; i-- {
		switch {
		case line[i] == '"' && !isEscaped(line, i):
			inQuotes = !inQuotes
		case !inQuotes && strings.HasPrefix(line[i:], first) && isWordStart(line, i):
			return line[:i], line[i:], true
		}
	}
	return line, "", false
}

func isWordStart(line string, at int) bool { return at == 0 || line[at-1] == ' ' || line[at-1] == '\t' }

func isEscaped(line string, at int) bool {
	backslashes := at - len(strings.TrimRight(line[:at], `\`))
	return backslashes%2 == 1
}
