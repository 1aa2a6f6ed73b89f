package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file splits a file into lines.

// maxLineLength is several times the maximum length of Envoy's headers and the filter's fields together.
const maxLineLength = 256 << 10

const gzipMagic = "\x1f\x8b"

// unsupportedFormats maps the magic number of each unsupported format to its error message.
var unsupportedFormats = map[string]string{
	"BZh":              "it is compressed with bzip2; decompress it first",
	"\xfd7zXZ":         "it is compressed with xz; decompress it first",
	"\x28\xb5\x2f\xfd": "it is compressed with zstd; decompress it first",
	"PK\x03\x04":       "it is a zip archive; extract it first",
}

var errTruncatedGzip = errors.New("the gzip file is truncated; to replay its readable part, decompress it with zcat")

// forEachLine calls visit for each line of file, which may be compressed with gzip. line is valid only during the call.
func forEachLine(file io.Reader, visit func(line string) error) error {
	lines, err := newLineReader(file)
	for err == nil {
		var line []byte
		line, err = lines.ReadSlice('\n')
		for errors.Is(err, bufio.ErrBufferFull) {
			line = []byte("…") // a line this long has no verdict, and only needs to be counted
			_, err = lines.ReadSlice('\n')
		}
		if len(line) == 0 {
			break
		}
		if err := visit(viewAsString(bytes.TrimSpace(line))); err != nil {
			return err
		}
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errTruncatedGzip
	default:
		return err
	}
}

func newLineReader(file io.Reader) (*bufio.Reader, error) {
	const readSize = 64 << 10
	lines := bufio.NewReaderSize(file, readSize)
	if strings.HasPrefix(peekMagic(lines), gzipMagic) {
		decompressed, err := gzip.NewReader(lines)
		if err != nil {
			return nil, err
		}
		lines = bufio.NewReaderSize(decompressed, readSize)
	}
	start := peekMagic(lines)
	for magic, message := range unsupportedFormats {
		if strings.HasPrefix(start, magic) {
			return nil, errors.New(message)
		}
	}
	// PowerShell saves a command's output as UTF-16.
	return bufio.NewReaderSize(transform.NewReader(lines, unicode.BOMOverride(transform.Nop)), maxLineLength), nil
}

func peekMagic(lines *bufio.Reader) string {
	const maxMagicLength = 5
	start, _ := lines.Peek(maxMagicLength) // the first line's read returns any error again
	return string(start)
}
