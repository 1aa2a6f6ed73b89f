package classify

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mcplimit/mcplimit/policy"
)

const (
	authorizationHeader = "authorization"
	// bearerPrefix is the only form of the scheme that jwt_authn accepts.
	bearerPrefix = "Bearer "
)

// schemes are the prefixes that are stripped from a secret in any header. In Authorization, any first word is.
var schemes = []string{"bearer", "basic", "token", "dpop", "apikey", "api-key", "key"}

func isScheme(word string) bool {
	return slices.ContainsFunc(schemes, func(scheme string) bool { return equalFoldASCII(word, scheme) })
}

// equalFoldASCII compares text with an ASCII word, ignoring case. The length check excludes non-ASCII letters that fold
// to ASCII ones.
func equalFoldASCII(text, word string) bool {
	return len(text) == len(word) && strings.EqualFold(text, word)
}

// appendSecrets appends the secrets in a header's value, each in canonical form.
func appendSecrets(secrets []string, header, value string) []string {
	if token := strings.TrimPrefix(value, bearerPrefix); isSingleField(token) {
		if len(token) == len(value) && isScheme(token) {
			return secrets // a client with no token
		}
		return appendSecret(secrets, token)
	}
	// Envoy joins repeated headers with commas, and a server may use any part.
	parts := 0
	for part := range strings.SplitSeq(normalizeSpaces(value), ",") {
		part = strings.TrimSpace(part)
		if parts == 0 || !isAuthParameter(part) {
			secrets = appendSecret(secrets, stripScheme(header, part))
		}
		parts++
	}
	return secrets
}

// stripScheme returns the secret in one part of a header's value, or "" if there is only a scheme.
func stripScheme(header, part string) string {
	scheme, rest, hasSpace := strings.Cut(part, " ")
	if !isScheme(scheme) && (!hasSpace || header != authorizationHeader) {
		return part
	}
	// Many servers split at white space and ignore what follows the second field.
	secret, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	if equalFoldASCII(scheme, "basic") {
		return decodeBasic(secret)
	}
	return secret
}

// appendSecret appends a secret without quotes and base64 padding, unless it is empty or a duplicate. It stops once
// there are more than maxValues.
func appendSecret(secrets []string, secret string) []string {
	secret = trimSecret(secret)
	if secret == "" || len(secrets) > maxValues || slices.Contains(secrets, secret) {
		return secrets
	}
	return append(secrets, secret)
}

func trimSecret(secret string) string {
	// Nearly every secret starts and ends with a letter or a digit.
	if last := len(secret) - 1; last >= 0 && isAlphanumeric(secret[0]) && isAlphanumeric(secret[last]) {
		return secret
	}

	return strings.TrimRight(strings.TrimFunc(secret, isQuoteOrSpace), "=")
}

func isAlphanumeric(b byte) bool {
	return b >= '0' && b <= '9' || b >= 'a' && b <= 'z' || b >= 'A' && b <= 'Z'
}

func isQuoteOrSpace(r rune) bool {
	return r <= ' ' || r == '"' || r >= utf8.RuneSelf && unicode.IsSpace(r)
}

// appendCookies appends the values of every cookie called name. Servers differ on cookie separators and on white space
// around the equals sign, so it reads the word on each side of every equals sign.
func appendCookies(secrets []string, h *RequestHeaders, name string) []string {
	const separators = "; ,"
	for _, header := range h.All {
		if header[0] != "cookie" {
			continue
		}
		before, rest, found := strings.Cut(normalizeSpaces(header[1]), "=")
		for found {
			before = strings.TrimRight(before, " ")
			word := before[strings.LastIndexAny(before, separators)+1:]
			if len(secrets) <= maxValues && policy.CanonicalParameter(word) == name {
				value := strings.TrimLeft(rest, " ")
				if end := strings.IndexAny(value, separators); end >= 0 {
					value = value[:end]
				}
				secrets = appendSecret(secrets, policy.PercentDecode(value))
			}
			before, rest, found = strings.Cut(rest, "=")
		}
	}
	return secrets
}

// normalizeSpaces replaces with a space every character at which some server splits or trims. In Go that is any Unicode
// space. Python and Node read headers as Latin-1, in which the bytes 0x85 and 0xA0 are spaces.
func normalizeSpaces(text string) string {
	normalized := make([]byte, 0, len(text))
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if size == 1 {
			r = rune(text[0])
		}
		if r < ' ' || unicode.IsSpace(r) {
			normalized = append(normalized, ' ')
		} else {
			normalized = append(normalized, text[:size]...)
		}
		text = text[size:]
	}
	return string(normalized)
}

// isSingleField reports whether text is ASCII with no space, control character or comma, so that no server splits it.
// Tokens are long, so it tests eight bytes at a time: subtracting from a byte that is too small sets its high bit, and
// a comma becomes too small when it is XORed with a comma.
func isSingleField(text string) bool {
	const eachByte = 0x0101010101010101
	var bits uint64
	for ; len(text) >= 8; text = text[8:] {
		word := binary.LittleEndian.Uint64([]byte(text[:8]))
		bits |= word | (word - '!'*eachByte) | ((word ^ ','*eachByte) - eachByte)
	}
	for i := range len(text) {
		bits |= uint64(text[i] | (text[i] - '!') | ((text[i] ^ ',') - 1))
	}
	return bits&(0x80*eachByte) == 0
}

// isAuthParameter recognises the name=value parts that continue a Digest or AWS signature.
func isAuthParameter(part string) bool {
	name, value, _ := strings.Cut(part, "=")
	return !strings.Contains(name, " ") && strings.TrimRight(value, "=") != ""
}

// decodeBasic returns user:password, or whichever of them is present. Base64 has several encodings of the same bytes,
// and servers skip characters outside its alphabet.
func decodeBasic(token string) string {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.Map(func(r rune) rune {
		switch {
		case r == '-':
			return '+'
		case r == '_':
			return '/'
		case r == '+' || r == '/' || r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r)):
			return r
		}
		return -1
	}, token))
	if pair := string(decoded); err == nil && strings.Contains(pair, ":") && utf8.ValidString(pair) {
		return strings.Trim(pair, ":")
	}
	return token
}
