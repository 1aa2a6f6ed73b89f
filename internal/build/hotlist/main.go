// Command hotlist prints the functions that small calls enter, except those of the standard library.
//
//	hotlist POSTLINKED.wasm LINKED.wasm SYMBOLS
//
// The module must be built without a profile, or the inlined functions would be missing. Its function names have
// underscores in place of punctuation, so the exact names come from SYMBOLS, which the linker prints with -dumpdep.
package main

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
	"github.com/mcplimit/mcplimit/internal/build/workload"
	host "github.com/mcplimit/mcplimit/internal/emulator/wasm"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: hotlist POSTLINKED.wasm LINKED.wasm SYMBOLS")
	}
	postlinked, err1 := os.ReadFile(os.Args[1])
	linked, err2 := os.ReadFile(os.Args[2])
	symbols, err3 := os.ReadFile(os.Args[3])
	if err := errors.Join(err1, err2, err3); err != nil {
		log.Fatal(err)
	}
	names, err := listHotFunctions(postlinked, linked, mapSymbolNames(string(symbols)))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(names, "\n"))
}

// listHotFunctions takes the function names from linked, since postlink has shortened those in postlinked.
func listHotFunctions(postlinked, linked []byte, symbolNames map[string]string) ([]string, error) {
	code, err := wasm.Parse(linked)
	if err != nil {
		return nil, err
	}
	var counter host.CallCounter
	module, err := host.CompileCounted(postlinked, &counter)
	if err != nil {
		return nil, err
	}
	hot := map[string]bool{}
	for _, c := range workload.Cases {
		if err := c.Run(module.Engine, counter.Reset); err != nil {
			return nil, err
		}
		for index := range counter.CallsByFunction {
			if function := code.Function(index); function != nil && symbolNames[function.Name] != "" {
				hot[symbolNames[function.Name]] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(hot)), nil
}

// mapSymbolNames returns the symbols of the program and its libraries, keyed by their names in the module.
func mapSymbolNames(dependencies string) map[string]string {
	escapedCharacter := regexp.MustCompile(`[^\w.]`)
	names := map[string]string{}
	for line := range strings.Lines(dependencies) {
		_, symbol, _ := strings.Cut(strings.TrimSpace(line), " -> ")
		symbol, _, _ = strings.Cut(symbol, " <") // the linker's flags
		// A call computes several hashes, and one shared copy of that code takes less of the cache than inlined ones.
		if strings.HasPrefix(symbol, "github.com/dchest/siphash.") {
			continue
		}
		if strings.HasPrefix(symbol, "github.com/") || strings.HasPrefix(symbol, "main.") {
			names[escapedCharacter.ReplaceAllString(symbol, "_")] = symbol
		}
	}
	return names
}
