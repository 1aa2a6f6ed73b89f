// Command trap reads outside its memory, which stops the engine and is not a Go panic.
package main

import "unsafe"

//go:noinline
func readOutsideMemory() byte {
	return *(*byte)(unsafe.Add(nil, 0xFFFF_0000))
}

func main() { println(readOutsideMemory()) }
