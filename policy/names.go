package policy

import "strings"

// isValidName reports whether a name is safe in a metric, a log field and a storage key.
func isValidName(name string) bool {
	return name != "" && len(name) <= 64 && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '_' && r != '-' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
}

func checkName(path Path, name string) error {
	if !isValidName(name) {
		return path.errorf("the name %s must be 1 to 64 letters, digits, _ or -", quote(name))
	}
	return nil
}

// isHeaderName reports whether name is a token of RFC 9110.
func isHeaderName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
