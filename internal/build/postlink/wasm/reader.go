package wasm

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
)

var errMalformed = errors.New("the bytes are not well-formed WebAssembly")

// reader reads the binary format. After its first error it is empty, and returns zero values.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.rest = nil
}

func (r *reader) readBytes(length int) []byte {
	if length > len(r.rest) {
		r.fail(errMalformed)
		return nil
	}
	taken := slices.Clip(r.rest[:length])
	r.rest = r.rest[length:]
	return taken
}

func (r *reader) readByte() byte {
	if taken := r.readBytes(1); taken != nil {
		return taken[0]
	}
	return 0
}

func (r *reader) readUnsigned() int {
	n, length := binary.Uvarint(r.rest)
	if length <= 0 || n > math.MaxUint32 {
		r.fail(errMalformed)
		return 0
	}
	r.readBytes(length)
	return int(n)
}

// skipSigned skips a number, in which every byte but the last has its top bit set.
func (r *reader) skipSigned() {
	for r.readByte() >= 0x80 {
	}
}

// readSized reads a length and that many bytes.
func (r *reader) readSized() []byte { return r.readBytes(r.readUnsigned()) }

// bytesSince returns the bytes that have been read since r.rest was start.
func (r *reader) bytesSince(start []byte) []byte { return slices.Clip(start[:len(start)-len(r.rest)]) }

// readList reads a count and that many entries.
func readList[Entry any](r *reader, readEntry func(*reader) Entry) []Entry {
	var entries []Entry
	for count := r.readUnsigned(); count > 0 && r.err == nil; count-- {
		entries = append(entries, readEntry(r))
	}
	return entries
}

func appendUnsigned(data []byte, n int) []byte { return binary.AppendUvarint(data, uint64(n)) }

func appendSized(data, content []byte) []byte {
	return append(appendUnsigned(data, len(content)), content...)
}

func appendList[Entry any](data []byte, entries []Entry, appendEntry func([]byte, Entry) []byte) []byte {
	data = appendUnsigned(data, len(entries))
	for _, entry := range entries {
		data = appendEntry(data, entry)
	}
	return data
}
