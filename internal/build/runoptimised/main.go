// Command runoptimised applies postlink's optimiser to a WASI program, and runs the result. `make test-optimiser`
// passes it to `go test -exec`.
//
//	runoptimised PROGRAM.wasm [ARGUMENT...]
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"runtime"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/tetratelabs/wazero/sys"

	"github.com/mcplimit/mcplimit/internal/build/postlink/optimiser"
	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: runoptimised PROGRAM.wasm [ARGUMENT...]")
	}
	err := run(context.Background(), os.Args[1:])
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		os.Exit(int(exit.ExitCode()))
	}
	if err != nil {
		log.Fatal("runoptimised: ", err)
	}
}

func run(ctx context.Context, args []string) error {
	program, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	module, err := wasm.Parse(program)
	if err != nil {
		return err
	}
	if err := optimiser.Optimise(module); err != nil {
		return err
	}
	engine := wazero.NewRuntime(ctx)
	wasi_snapshot_preview1.MustInstantiate(ctx, engine)
	_, err = engine.InstantiateWithConfig(ctx, module.Encode(), newNativeLikeConfig().WithArgs(args...))
	return err
}

// newNativeLikeConfig gives a program this process's files, clocks and environment, which Go's own tests expect.
func newNativeLikeConfig() wazero.ModuleConfig {
	config := wazero.NewModuleConfig().
		WithFSConfig(wazero.NewFSConfig().WithDirMount("/", "/")).
		WithStdout(os.Stdout).
		WithStderr(os.Stderr).
		WithRandSource(rand.Reader).
		WithOsyield(runtime.Gosched).
		WithSysWalltime().
		WithSysNanotime().
		WithSysNanosleep()
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		config = config.WithEnv(name, value)
	}
	return config
}
