package policy

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

// checkSyntax returns an error with a position unless data is one JSON value.
//
// It reads tokens, because Decoder.ReadValue and gjson's validator recurse once per nesting level and V8's
// stack is small.
func checkSyntax(data []byte) error {
	// checkStructure reports a duplicate key with its path. The caller has validated the UTF-8, so the second option
	// only allows an escaped lone surrogate such as \ud800.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data),
		jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		_, err := decoder.ReadToken()
		if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return newSyntaxError(data, int(syntaxErr.ByteOffset), explainSyntaxError(data, syntaxErr))
		}
		if err != nil { // io.EOF, if data is only white space
			return newSyntaxError(data, len(data), io.ErrUnexpectedEOF)
		}
		if decoder.StackDepth() == 0 {
			break
		}
	}
	if rest := bytes.TrimLeft(data[decoder.InputOffset():], " \t\r\n"); len(rest) > 0 {
		character, _ := utf8.DecodeRune(rest)
		cause := fmt.Errorf("invalid character %q after top-level value", character)
		return newSyntaxError(data, len(data)-len(rest), cause)
	}
	return nil
}

// explainSyntaxError names a trailing comma, which jsontext reports as an invalid start of a value.
func explainSyntaxError(data []byte, err *jsontext.SyntacticError) error {
	rest, isComma := bytes.CutPrefix(data[err.ByteOffset:], []byte(","))
	if isComma && bytes.IndexAny(bytes.TrimLeft(rest, " \t\r\n"), "}]") == 0 {
		return errors.New("a trailing comma is not allowed")
	}
	return err.Err
}

// newSyntaxError reports cause at data[offset], or at the last byte if offset is len(data). The line and the
// byte in the message count from 1.
func newSyntaxError(data []byte, offset int, cause error) error {
	line := 1 + bytes.Count(data[:offset], []byte("\n"))
	return Path{}.errorf("not valid JSON at line %d, byte %d: %v", line, min(offset+1, len(data)), cause)
}
