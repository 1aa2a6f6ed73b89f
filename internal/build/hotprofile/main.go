// Command hotprofile turns a list of functions into a profile, which makes Go's compiler inline them into each other.
//
//	hotprofile LIST PROFILE
//
// A function call in WebAssembly is expensive, and a small request makes hundreds. Go cannot profile WebAssembly, and a
// real profile would go stale with every edit, since it identifies calls by line number. This one marks every line of
// every listed function as hot. It is in the text format to which the go command converts real profiles.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"strings"
)

// The compiler counts a call's line from the start of the function that it ends up in. After inlining, that may be
// a function further down in another file.
const firstLine, lastLine = -150, 250

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: hotprofile LIST PROFILE")
	}
	list, err := os.ReadFile(os.Args[1])
	if err == nil {
		err = os.WriteFile(os.Args[2], buildProfile(string(list)), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// buildProfile takes one function name per line. The compiler checks only whether a line is hot and whether a function
// is ever called from a hot line, so the callees are assigned round-robin.
func buildProfile(list string) []byte {
	names := strings.Split(strings.TrimSpace(list), "\n")
	profile := bytes.NewBufferString("GO PREPROFILE V1\n")
	calleeIndex := 0
	for _, caller := range names {
		for line := firstLine; line <= lastLine; line++ {
			fmt.Fprintf(profile, "%s\n%s\n%d 1\n", caller, names[calleeIndex%len(names)], line)
			calleeIndex++
		}
	}
	return profile.Bytes()
}
