package counters

import (
	"encoding/binary"
	"math/bits"
)

// Every value starts with "ml", a format byte and a time. Later formats must keep that much, so
// that an older module can tell when their counts have expired.
const (
	magic         = "ml"
	formatOffset  = len(magic)
	timeOffset    = formatOffset + 1
	headerSize    = timeOffset + 8
	formatCurrent = 1
	// formatCorrupt is the format of the marker that replaces a corrupt value until its counts have expired.
	formatCorrupt = 0
)

var byteOrder = binary.LittleEndian

func appendHeader(dst []byte, format byte, t Time) []byte {
	return byteOrder.AppendUint64(append(append(dst, magic...), format), uint64(t))
}

// After its header, a shard's value is a list of records and then a checksum. A record is a fingerprint, the state's
// length in two bytes, and the state. The first record is the eviction watermark.
const (
	recordHeaderSize = 8 + 2
	checksumSize     = 8
)

// checksum detects corruption, which could otherwise reset a caller's count or block a caller for years. Every step is
// invertible, so a change to any one word changes the sum.
func checksum(data []byte) uint64 {
	const oddMultiplier = 0x9E3779B97F4A7C15
	sum := uint64(len(data))
	for ; len(data) >= 8; data = data[8:] {
		sum = bits.RotateLeft64((sum^byteOrder.Uint64(data))*oddMultiplier, 29)
	}
	for _, b := range data {
		sum = (sum ^ uint64(b)) * oddMultiplier
	}
	return sum
}

func appendChecksum(value []byte) []byte { return byteOrder.AppendUint64(value, checksum(value)) }

// readRecord reads the record at offset, and returns the offset of the next.
func readRecord(value []byte, offset int) (fingerprint uint64, state []byte, next int) {
	start := offset + recordHeaderSize
	next = start + int(byteOrder.Uint16(value[start-2:]))
	return byteOrder.Uint64(value[offset:]), value[start:next], next
}

func appendRecord(dst []byte, fingerprint uint64, state []byte) []byte {
	return append(byteOrder.AppendUint16(byteOrder.AppendUint64(dst, fingerprint), uint16(len(state))), state...)
}
