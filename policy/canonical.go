package policy

import (
	"encoding/hex"
	"path"
	"strings"
)

// PercentDecode decodes percent-encoding. It keeps an invalid escape and decodes the rest, as servers do.
// net/url would reject the whole text.
func PercentDecode(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decoded := []byte(text)[:0]
	for i := 0; i < len(text); i++ {
		b := [1]byte{text[i]}
		if b[0] == '%' && i+2 < len(text) {
			if _, err := hex.Decode(b[:], []byte(text[i+1:i+3])); err == nil {
				i += 2
			}
		}
		decoded = append(decoded, b[0])
	}
	return string(decoded)
}

// CanonicalHost converts host to lower case and removes its userinfo, port and trailing dots.
func CanonicalHost(host string) string {
	host = host[strings.LastIndexByte(host, '@')+1:]
	if port := strings.LastIndexByte(host, ':'); port > strings.LastIndexByte(host, ']') {
		host = host[:port]
	}
	if !strings.Contains(host, ":") {
		host = strings.Trim(host, "[]") // Go's servers drop the brackets even around a name
	}
	return strings.ToLower(strings.TrimRight(host, "."))
}

// CanonicalParameter normalizes a query parameter's name as PHP does, which reads rest.route as rest_route.
func CanonicalParameter(name string) string {
	name, _, _ = strings.Cut(PercentDecode(name), "\x00")
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(". +[", r) {
			return '_'
		}
		return r
	}, strings.ToLower(strings.TrimLeft(name, " +")))
}

// CanonicalURI maps resource URIs that a URL parser treats as equal to one canonical form. It is applied to both
// patterns and requests.
func CanonicalURI(uri string) string {
	uri, _, _ = strings.Cut(uri, "#")
	uri, query, hasQuery := strings.Cut(uri, "?")
	scheme, rest, hasScheme := strings.Cut(strings.ReplaceAll(PercentDecode(uri), `\`, "/"), ":")
	switch lower := strings.ToLower(scheme); {
	case !hasScheme:
		uri = scheme // all of the text, since it has no colon
	case strings.HasPrefix(rest, "/") || defaultPorts[lower] != "" || lower == "file":
		uri = lower + "://" + canonicalLocation(lower, rest)
	default:
		uri = lower + ":" + rest
	}
	if hasQuery {
		return uri + "?" + PercentDecode(query)
	}
	return uri
}

var defaultPorts = map[string]string{"http": ":80", "https": ":443"}

// canonicalLocation returns the canonical form of rest, the host and path that follow scheme.
func canonicalLocation(scheme, rest string) string {
	if defaultPorts[scheme] != "" {
		rest = "//" + strings.TrimLeft(rest, "/")
	}
	var host string
	if authority, ok := strings.CutPrefix(rest, "//"); ok {
		host, rest, _ = strings.Cut(authority, "/")
		host = strings.TrimSuffix(strings.ToLower(host), defaultPorts[scheme])
	}
	if scheme == "file" && host == "localhost" {
		host = ""
	}
	return host + strings.TrimSuffix(path.Clean("/"+rest), "/")
}
