package classify

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
)

// Charset is the encoding that a request's Content-Type declares. Some servers decode by it and others ignore it, so a
// body is accepted only if both read the same call. The values are ordered from least to most restrictive.
type Charset uint8

const (
	utf8Charset Charset = iota
	// latin1Charset has one character for each byte, and agrees with UTF-8 on all of ASCII.
	latin1Charset
	// asciiCharset leaves other bytes undefined. Some decoders drop their high bit, which can make a quote.
	asciiCharset
	otherCharset
)

func lookUpCharset(name string) Charset {
	switch name {
	case "utf-8", "utf8":
		return utf8Charset
	case "iso-8859-1", "iso8859-1", "iso_8859-1", "latin1", "latin-1", "iso-8859-15", "windows-1252", "cp1252":
		return latin1Charset
	case "us-ascii", "ascii":
		return asciiCharset
	default:
		return otherCharset
	}
}

// parseCharset returns the most restrictive charset that contentType could be read to declare, because servers differ
// on parameters that are repeated or irregularly quoted.
func parseCharset(contentType string) (strictest Charset) {
	_, parameters := cut(contentType, ';')
	if parameters == "" {
		return utf8Charset
	}
	_, rest, found := strings.Cut(strings.ToLower(parameters), "charset")
	for found {
		name := rest
		if end := strings.IndexAny(rest, ";,"); end >= 0 {
			name = rest[:end]
		}
		strictest = max(strictest, lookUpCharset(strings.Trim(name, "= \t\"'")))
		_, rest, found = strings.Cut(rest, "charset")
		found = found && strictest != otherCharset
	}
	return strictest
}

func charsetError() *badrequest.Error {
	return badrequest.New(badrequest.Charset, "The Content-Type names a charset other than UTF-8. Send UTF-8.")
}

// CheckChunk returns an error if the charset could change where a string in this part of the body ends.
func (c Charset) CheckChunk(chunk []byte) *badrequest.Error {
	if c == asciiCharset && !isASCII(chunk) {
		return charsetError()
	}
	return nil
}

// CheckMessages returns an error if the charset could change a message's method or name.
func (c Charset) CheckMessages(messages []jsonrpc.Message) *badrequest.Error {
	if c != latin1Charset {
		return nil
	}
	for _, m := range messages {
		if err := cmp.Or(c.checkName(m.Method), c.checkName(m.Name)); err != nil {
			return err
		}
	}
	return nil
}

func (c Charset) checkName(name string) *badrequest.Error {
	if c == latin1Charset && !isASCII(name) {
		return charsetError()
	}
	return nil
}

func isASCII[Text string | []byte](text Text) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
