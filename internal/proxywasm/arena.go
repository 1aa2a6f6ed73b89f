//go:build wasip1

package proxywasm

import "unsafe"

// arena is where Envoy puts what a host call returns. FreeResults empties it, so that reading
// headers, bodies and counters makes no garbage.
var arena memory

//nolint:unused // malloc uses the rest
type memory struct {
	space [2 * ChunkSize]byte
	used  int
	// overflow is the latest block that did not fit. Holding it keeps it from being collected before it is read.
	overflow []byte
}

// malloc is what Envoy calls for memory, in preference to the SDK's proxy_on_memory_allocate.
//
//go:wasmexport malloc
func malloc(size uint32) unsafe.Pointer { //nolint:unused // only Envoy calls it
	if start := arena.used; int(size) < len(arena.space)-start {
		arena.used += int(size)
		return unsafe.Pointer(&arena.space[start])
	}
	arena.overflow = make([]byte, size+1)
	return unsafe.Pointer(&arena.overflow[0])
}
