package classify

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/policy"
)

// Header is a request header with its name in lower case, as Envoy gives it.
type Header = [2]string

// RequestHeaders is the parsed form of a request's headers. Its strings alias those given to Read.
type RequestHeaders struct {
	All                     []Header
	Verb, Host, Path, Query string
	Origin                  string
	// Revision is the MCP revision that the client speaks, such as 2025-11-25.
	Revision string
	// SessionID is the MCP session's id, in the revisions that have one. SessionCount is how many were sent.
	SessionID    string
	SessionCount int
	// ContentLength is the declared length of the body, or -1.
	ContentLength int
	Charset       Charset
	// ExpectsContinue reports that the client may not send the body until it gets a response to the headers.
	ExpectsContinue bool

	accept string
	// authorization is the last Authorization header, and authorizationCount how many there are.
	authorization      string
	authorizationCount int

	// canonicalAuthorization is true if the request has no Authorization header, or one of the form "Bearer TOKEN".
	canonicalAuthorization bool

	plainPath          bool // it has nothing to normalise but letter case and a trailing slash
	mayHaveUpperCase   bool // it may have a capital letter
	hasMCPHeader       bool // it has a header that only MCP clients send
	hasPreflightHeader bool // it has Access-Control-Request-Method
	encoded            bool // its body is compressed
	upgrade            bool
	hasMethodOverride  bool // it has a method override header
}

// Read resets h and parses headers into it.
func (h *RequestHeaders) Read(headers []Header) {
	*h = RequestHeaders{All: headers, ContentLength: -1, canonicalAuthorization: true}
	for i := range headers {
		switch name, value := headers[i][0], headers[i][1]; name {
		case ":method":
			h.Verb = value
		case ":authority":
			h.Host = value
		case ":path":
			h.readTarget(value)
		case authorizationHeader:
			h.authorization = value
			h.authorizationCount++
			token, isBearer := strings.CutPrefix(value, bearerPrefix)
			h.canonicalAuthorization = h.authorizationCount == 1 && isBearer && isSingleField(token)
		case "content-length":
			// A number that is too large gives an error, and the largest int.
			if length, err := strconv.Atoi(value); err == nil || length > 0 {
				h.ContentLength = length
			}
		case "content-type":
			h.Charset = max(h.Charset, parseCharset(value))
		case "content-encoding":
			h.encoded = h.encoded || value != "" && !strings.EqualFold(value, "identity")
		case "accept":
			h.accept = value
		case "origin":
			h.Origin = value
		case "expect":
			h.ExpectsContinue = true
		case "upgrade", ":protocol":
			h.upgrade = h.upgrade || !strings.EqualFold(value, "h2c") // Envoy drops that offer
		case "access-control-request-method":
			h.hasPreflightHeader = true
		case "mcp-protocol-version":
			h.Revision = value
			h.hasMCPHeader = true
		case "mcp-session-id":
			h.SessionID = value
			h.SessionCount++
			h.hasMCPHeader = true
		case "mcp-method":
			h.hasMCPHeader = true
		default:
			h.hasMethodOverride = h.hasMethodOverride || isMethodOverride(name)
		}
	}
}

// readTarget splits the query from the path, and sets plainPath and mayHaveUpperCase in the same pass.
func (h *RequestHeaders) readTarget(target string) {
	h.Path = target
	h.plainPath = true
	var previous byte
	for i, b := range []byte(target) {
		if b == '?' || b == '#' {
			h.Path = target[:i]
			rest, _ := cut(target[i:], '#')
			h.Query = strings.TrimPrefix(rest, "?")
			break
		}
		if b <= ' ' || b == '%' || b == ';' || b == '\\' || previous == '/' && (b == '.' || b == '/') {
			h.plainPath = false
		}
		h.mayHaveUpperCase = h.mayHaveUpperCase || b >= 'A' && b <= 'Z' || b >= utf8.RuneSelf
		previous = b
	}
	h.plainPath = h.plainPath && h.Path != "" && h.Path[0] != '.'
}

// cut is strings.Cut for one byte. In WebAssembly, strings.Cut makes four calls and this makes none.
func cut(text string, separator byte) (before, after string) {
	for i := range len(text) {
		if text[i] == separator {
			return text[:i], text[i+1:]
		}
	}
	return text, ""
}

// isSameHeader compares header names and treats _ as -, as CGI and the servers that follow it do.
func isSameHeader(name, expected string) bool {
	return len(name) == len(expected) && equalExceptDashes(name, expected)
}

// equalExceptDashes reports whether two names of equal length differ at most in - and _.
func equalExceptDashes(name, expected string) bool {
	isDash := func(b byte) bool { return b == '-' || b == '_' }
	for i := range len(name) {
		if name[i] != expected[i] && (!isDash(name[i]) || !isDash(expected[i])) {
			return false
		}
	}
	return true
}

// LooksLikeMCP reports whether an MCP client seems to have sent the request to its server's endpoint.
func (h *RequestHeaders) LooksLikeMCP() bool {
	if h.hasMCPHeader {
		return !strings.Contains(h.Path, wellKnown)
	}
	return h.Verb == "POST" &&
		strings.Contains(h.accept, "text/event-stream") &&
		strings.Contains(h.accept, "application/json")
}

// CheckMCP returns an error if an MCP endpoint cannot accept a request with these headers.
func (h *RequestHeaders) CheckMCP() *badrequest.Error {
	switch {
	case h.upgrade:
		return badrequest.New(badrequest.WebSocket,
			"This endpoint takes no WebSocket or other upgrade. Use Streamable HTTP.")
	case h.hasMethodOverride:
		return badrequest.New(badrequest.MethodOverride, "This endpoint takes no method-override header.")
	case policy.IsBodiless(h.Verb):
		if h.ContentLength > 0 {
			return NewUnexpectedBodyError(h.Verb)
		}
	case h.encoded:
		return badrequest.New(badrequest.Encoding,
			"This endpoint takes no Content-Encoding. Send the body uncompressed.")
	case h.Charset == otherCharset:
		return charsetError()
	}
	return nil
}

// NewUnexpectedBodyError returns the error for a body sent with a verb that allows none.
func NewUnexpectedBodyError(verb string) *badrequest.Error {
	return badrequest.New(badrequest.UnexpectedBody,
		"A "+verb+" request to this endpoint must have no body. Send messages with POST.")
}

// NewBodyTooLargeError returns the error for a body above the policy's max_body.
func NewBodyTooLargeError(maxBody int) *badrequest.Error {
	return badrequest.New(badrequest.BodyTooLarge, fmt.Sprintf("The body is larger than %d bytes.", maxBody))
}

// queryValues yields the decoded values of a query parameter.
func (h *RequestHeaders) queryValues(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := h.Query; rest != ""; {
			var pair string
			pair, rest = cut(rest, '&')
			key, value := cut(pair, '=')
			if policy.CanonicalParameter(key) != name {
				continue
			}
			if !yield(policy.PercentDecode(strings.ReplaceAll(value, "+", " "))) {
				return
			}
		}
	}
}
