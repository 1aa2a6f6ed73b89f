package jsonrpc

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mcplimit/mcplimit/classify/badrequest"
)

// isPlain reports whether text is printable ASCII with no space or escape. Such text needs no decoding, and no
// server changes it by trimming it.
func isPlain(text string) bool {
	for i := range len(text) {
		// A byte below the range wraps around to above it, so one comparison tests the range.
		if b := text[i]; b-'!' > '~'-'!' || b == '\\' {
			return false
		}
	}
	return true
}

// key is the name of an object's member.
type key struct {
	exact string
	// loose is the name as read by a parser that stops at a NUL and case-folds a letter such as ſ to s.
	loose string
}

func newKey(name string) key {
	if isPlain(name) {
		return key{exact: name, loose: name}
	}
	loose, _, _ := strings.Cut(strings.ToLower(strings.ToUpper(name)), "\x00")
	return key{exact: name, loose: loose}
}

// looselyEquals reports whether some parser would treat k and other as the same key.
func (k *key) looselyEquals(other *key) bool {
	return len(k.loose) == len(other.loose) && strings.EqualFold(k.loose, other.loose)
}

// readKey decodes a key. It returns an error for one that is too long or not valid Unicode, since that could equal any
// other.
func readKey(quoted rawJSON) (key, *badrequest.Error) {
	if name := quoted.contents(); isPlain(name) {
		return key{exact: name, loose: name}, nil
	}
	name, err := decodeString("A key", quoted)
	return newKey(name), err
}

// readString decodes a string value, without the white space that some servers trim. key names it in errors.
func readString(key string, value rawJSON) (string, *badrequest.Error) {
	if value.isString() && isPlain(value.contents()) {
		return value.contents(), nil
	}
	return decodeAndTrimString(key, value)
}

func decodeAndTrimString(key string, value rawJSON) (string, *badrequest.Error) {
	if !value.isString() {
		return "", badrequest.New(badrequest.Invalid, fmt.Sprintf("%q must be a string.", key))
	}
	text, err := decodeString(`"`+key+`"`, value)
	text = strings.TrimFunc(text, func(r rune) bool { return r <= ' ' || r == '\uFEFF' || unicode.IsSpace(r) })
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' }) {
		return "", badrequest.New(badrequest.Ambiguous,
			fmt.Sprintf("%q holds a control character, which servers read differently.", key))
	}
	return text, err
}

// decodeString rejects a string that was omitted for its length, or is not valid Unicode. subject names it in errors.
func decodeString(subject string, value rawJSON) (string, *badrequest.Error) {
	if value == omittedString {
		return "", badrequest.New(badrequest.PrunedJSONTooLarge,
			fmt.Sprintf("%s is longer than %d bytes.", subject, MaxString))
	}
	text := value.decode().Str
	if strings.ContainsRune(text, utf8.RuneError) {
		return "", badrequest.New(badrequest.Ambiguous,
			subject+" is not valid Unicode, which servers repair differently.")
	}
	return text, nil
}

func checkID(id rawJSON) (err *badrequest.Error) {
	switch {
	case id.isNull() || id.isNumber() && len(id) <= MaxString:
	case !id.isString():
		err = badrequest.New(badrequest.Invalid, `"id" must be a string or a number.`)
	case !utf8.ValidString(string(id)):
		_, err = decodeString(`"id"`, id)
	}
	return err
}
