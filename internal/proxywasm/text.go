package proxywasm

import "unsafe"

// UnsafeString views bytes as a string without copying them. The string lasts only as long as the bytes do.
func UnsafeString(bytes []byte) string { return unsafe.String(unsafe.SliceData(bytes), len(bytes)) }
