// Package wasm runs the built module on the emulator, with the WebAssembly runtime wazero.
package wasm

import (
	"context"
	"fmt"
	"runtime"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// A Module is compiled code from which any number of VMs can start. It is safe for concurrent use.
type Module struct {
	Imports []string // as "module.function"
	Exports []string

	runtime  wazero.Runtime
	compiled wazero.CompiledModule
}

// A hostFunction takes the raw arguments of an import and returns its status.
type hostFunction func(g *guest, args []uint64) proxywasm.Status

var hostFunctions = map[string]map[string]hostFunction{"env": proxyFunctions, "wasi_snapshot_preview1": wasiFunctions}

// guestKey is the context.Context key of the guest that makes a host call.
type guestKey struct{}

// Call implements api.GoFunction.
func (f hostFunction) Call(ctx context.Context, stack []uint64) {
	stack[0] = api.EncodeU32(uint32(f(ctx.Value(guestKey{}).(*guest), stack)))
}

// Compile compiles a module. It fails if the module imports something that this host lacks.
func Compile(wasm []byte) (*Module, error) { return compile(context.Background(), wasm) }

func compile(ctx context.Context, wasm []byte) (*Module, error) {
	ctx = experimental.WithCompilationWorkers(ctx, runtime.NumCPU())
	m := &Module{runtime: wazero.NewRuntime(ctx)}
	compiled, err := m.runtime.CompileModule(ctx, wasm)
	if err != nil {
		return nil, err
	}
	m.compiled = compiled
	for name := range compiled.ExportedFunctions() {
		m.Exports = append(m.Exports, name)
	}
	builders := map[string]wazero.HostModuleBuilder{}
	for moduleName := range hostFunctions {
		builders[moduleName] = m.runtime.NewHostModuleBuilder(moduleName)
	}
	for _, imported := range compiled.ImportedFunctions() {
		moduleName, name, _ := imported.Import()
		m.Imports = append(m.Imports, moduleName+"."+name)
		function := hostFunctions[moduleName][name]
		if function == nil {
			return nil, fmt.Errorf("the module imports %s.%s, which the host lacks", moduleName, name)
		}
		builders[moduleName].NewFunctionBuilder().
			WithGoFunction(function, imported.ParamTypes(), imported.ResultTypes()).Export(name)
	}
	for _, builder := range builders {
		if _, err := builder.Instantiate(ctx); err != nil {
			return nil, err
		}
	}
	return m, nil
}
