// Command checkbuild fails unless the outputs of `make build` are up to date. Run it in the repository's root.
//
// It serves the end-to-end harness, whose Go module must not depend on this one.
package main

import (
	"log"

	"github.com/mcplimit/mcplimit/internal/build/freshness"
)

func main() {
	log.SetFlags(0)
	if err := freshness.CheckBuild("."); err != nil {
		log.Fatal(err)
	}
}
