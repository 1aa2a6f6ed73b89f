package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Error is a validation error in a policy.
type Error struct {
	// Path locates the error by keys and list indexes from the root of the policy. The file may lack some of
	// them, if it gives a single value for a list or the value comes from the preset.
	Path    []string
	Message string
}

// Error returns one line: the path, then the message.
func (e *Error) Error() string {
	var location strings.Builder
	for i, key := range e.Path {
		switch {
		case isIndex(key):
			location.WriteString("[" + key + "]")
		case !isValidName(key):
			location.WriteString("[" + quote(key) + "]")
		case i > 0:
			location.WriteString("." + key)
		default:
			location.WriteString(key)
		}
	}
	if location.Len() == 0 {
		return e.Message
	}
	return location.String() + ": " + e.Message
}

func isIndex(key string) bool {
	_, err := strconv.ParseUint(key, 10, 31)
	return err == nil
}

// Path locates a value by keys and list indexes from the root of a policy. It becomes the Path of an Error.
type Path []string

// Key returns p extended by keys.
func (p Path) Key(keys ...string) Path { return append(slices.Clip(p), keys...) }

// Item returns the path of item i in a list of n. If n is 1 it has no index, because a single item is usually
// written without a list.
func (p Path) Item(i, n int) Path {
	if n == 1 {
		return p
	}
	return p.Key(strconv.Itoa(i))
}

func (p Path) errorf(format string, args ...any) error {
	return &Error{Path: p, Message: fmt.Sprintf(format, args...)}
}

func (p Path) unknownValueError(noun, value string, valid []string) error {
	return &Error{Path: p, Message: FormatUnknown(noun, value, valid)}
}

// FormatUnknown formats the message for a value that is not in valid. It suggests the nearest valid value if the
// edit distance is small, and otherwise lists the valid values if there are at most maxListed.
func FormatUnknown(noun, value string, valid []string) string {
	const maxListed = 8
	message := "unknown " + noun + " " + quote(value)
	switch suggestion, distance := findNearest(value, valid); {
	case len(valid) == 0:
		return message + "; none is defined"
	case distance <= max(len(value), len(suggestion))/3 || distance <= 1 ||
		distance <= 2 && len(value) == len(suggestion):
		return message + "; did you mean " + quote(suggestion) + "?"
	case len(valid) <= maxListed:
		return message + "; use " + JoinAlternatives(valid)
	}
	return message
}

// findNearest returns the element of valid with the smallest edit distance to value, and that distance.
func findNearest(value string, valid []string) (suggestion string, distance int) {
	value = strings.ToLower(truncate(value))
	for i, candidate := range valid {
		if d := levenshtein.ComputeDistance(value, strings.ToLower(candidate)); i == 0 || d < distance {
			suggestion = candidate
			distance = d
		}
	}
	return suggestion, distance
}

// JoinAlternatives joins values as "a, b or c".
func JoinAlternatives(values []string) string {
	last := len(values) - 1
	if last == 0 {
		return values[0]
	}
	return strings.Join(values[:last], ", ") + " or " + values[last]
}

func quote(text string) string { return strconv.Quote(truncate(text)) }

func truncate(text string) string {
	const maxLength = 80
	if len(text) > maxLength {
		return strings.ToValidUTF8(text[:maxLength], "") + "…"
	}
	return text
}
