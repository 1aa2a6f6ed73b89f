//go:build wasip1

package proxywasm

import (
	"time"
	"unsafe"
)

// Host calls Envoy. The calls in this file are those that every request makes. They do not go through
// the SDK, because its wrappers allocate.
type Host struct{}

// result is where a host call writes what it returns. It is global so that it does not escape to the heap.
var result struct {
	address, size, version uint32
	nanoseconds            uint64
}

// getResult returns the bytes of the latest host call, if it succeeded.
func getResult(status Status) ([]byte, Status) {
	if status != OK {
		return nil, status
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, result.address)), result.size), OK
}

func (Host) FreeResults() { arena.used = 0 }

func (Host) HeaderPairs(from HeaderMap) ([]byte, Status) {
	return getResult(proxyGetHeaderMapPairs(from, &result.address, &result.size))
}

func (Host) Header(from HeaderMap, name string) ([]byte, Status) {
	return getResult(proxyGetHeaderMapValue(from, name, &result.address, &result.size))
}

func (Host) ReplaceHeader(in HeaderMap, name, value string) Status {
	return proxyReplaceHeaderMapValue(in, name, value)
}

func (Host) Read(from Buffer, offset, size int) ([]byte, Status) {
	return getResult(proxyGetBufferBytes(from, uint32(offset), uint32(size), &result.address, &result.size))
}

func (Host) Property(path string) ([]byte, Status) {
	return getResult(proxyGetProperty(path, &result.address, &result.size))
}

func (Host) SetProperty(name string, value []byte) Status {
	return proxySetProperty(name, UnsafeString(value))
}

func (Host) SharedData(key []byte) (value []byte, version uint32, status Status) {
	value, status = getResult(proxyGetSharedData(UnsafeString(key), &result.address, &result.size, &result.version))
	return value, result.version, status
}

func (Host) SetSharedData(key, value []byte, version uint32) Status {
	return proxySetSharedData(UnsafeString(key), UnsafeString(value), version)
}

// Go's own monotonic clock and random numbers are those of one VM, so the next two ask the host.

func (Host) Monotonic() time.Duration {
	const monotonicClock = 1
	clockTimeGet(monotonicClock, 0, &result.nanoseconds)
	return time.Duration(result.nanoseconds)
}

func (Host) Random() (words [2]uint64) {
	if randomGet(&words, uint32(unsafe.Sizeof(words))) != 0 {
		panic("the host returned no random bytes")
	}
	return words
}

// Go passes a string parameter as its address and its length.

//go:wasmimport env proxy_get_header_map_pairs
func proxyGetHeaderMapPairs(from HeaderMap, address, size *uint32) Status

//go:wasmimport env proxy_get_header_map_value
func proxyGetHeaderMapValue(from HeaderMap, name string, address, size *uint32) Status

//go:wasmimport env proxy_replace_header_map_value
func proxyReplaceHeaderMapValue(in HeaderMap, name, value string) Status

//go:wasmimport env proxy_get_buffer_bytes
func proxyGetBufferBytes(from Buffer, offset, maxSize uint32, address, size *uint32) Status

//go:wasmimport env proxy_get_shared_data
func proxyGetSharedData(key string, address, size, version *uint32) Status

//go:wasmimport env proxy_set_shared_data
func proxySetSharedData(key, value string, version uint32) Status

//go:wasmimport env proxy_get_property
func proxyGetProperty(path string, address, size *uint32) Status

//go:wasmimport env proxy_set_property
func proxySetProperty(path, value string) Status

//go:wasmimport wasi_snapshot_preview1 clock_time_get
func clockTimeGet(clock uint32, precision uint64, nanoseconds *uint64) uint32

//go:wasmimport wasi_snapshot_preview1 random_get
func randomGet(buffer *[2]uint64, size uint32) uint32
