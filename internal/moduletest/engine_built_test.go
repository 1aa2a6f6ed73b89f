//go:build wasm_module

package moduletest

import (
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/mcplimit/mcplimit/internal/build/freshness"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/emulator/wasm"
)

const repositoryRoot = "../.."

var engine emulator.Engine = func(vm *emulator.VM) (emulator.Guest, error) { return compileModule().Engine(vm) }

// readModuleFile ends the test run if the module is missing or stale. It is called by the first test that needs it,
// not by TestMain, because Go's test cache tracks only the files that are accessed while tests run.
var readModuleFile = sync.OnceValue(func() []byte {
	if err := freshness.CheckModule(repositoryRoot); err != nil {
		log.Fatal(err)
	}
	file, err := os.ReadFile(filepath.Join(repositoryRoot, freshness.ModulePath))
	if err != nil {
		log.Fatal(err)
	}
	return file
})

var compileModule = sync.OnceValue(func() *wasm.Module {
	module, err := wasm.Compile(readModuleFile())
	if err != nil {
		log.Fatalf("cannot compile %s: %v", freshness.ModulePath, err)
	}
	return module
})
