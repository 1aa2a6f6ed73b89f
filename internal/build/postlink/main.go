// Command postlink makes the changes to the linked module that Go's toolchain has no flags for.
//
//	postlink [-optimise=false] INPUT.wasm OUTPUT.wasm
//
// It makes the edits that the module needs, and then runs the optimiser and the training, which only make the
// module faster.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/mcplimit/mcplimit/internal/build/postlink/optimiser"
	"github.com/mcplimit/mcplimit/internal/build/postlink/training"
	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

const optimiserAdvice = `To build a slower module that works the same, give make OPTIMISE=false.
"Moving to a new Go" in CONTRIBUTING.md says how to update the optimiser`

type job struct {
	inputPath  string
	outputPath string
	optimise   bool
}

func main() {
	log.SetFlags(0)
	optimise := flag.Bool("optimise", true, "run the optimiser after the required edits")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: postlink [-optimise=false] INPUT.wasm OUTPUT.wasm")
	}
	j := job{inputPath: flag.Arg(0), outputPath: flag.Arg(1), optimise: *optimise}
	if err := j.run(); err != nil {
		log.Fatalf("postlink: %v.", err)
	}
}

func (j job) run() error {
	linked, err := os.ReadFile(j.inputPath)
	if err != nil {
		return err
	}
	module, err := wasm.Parse(linked)
	if err != nil {
		return fmt.Errorf("%s: %w", j.inputPath, err)
	}
	if err := makeRequiredEdits(module); err != nil {
		return err
	}
	if j.optimise {
		if err := optimiser.Optimise(module); err != nil {
			return fmt.Errorf("the optimiser stopped: %w.\n%s", err, optimiserAdvice)
		}
		if err := training.AddHints(module); err != nil {
			return fmt.Errorf("the module failed its training run: %w", err)
		}
	}
	shortenNames(module)
	return replaceFile(j.outputPath, module.Encode())
}

// replaceFile writes the file atomically, so that an Envoy that is starting never reads half of it.
func replaceFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", content, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
