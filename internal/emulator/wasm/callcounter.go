package wasm

import (
	"context"

	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
)

// A CallCounter counts the function calls of a module's VMs. Unlike a time, that is deterministic.
type CallCounter struct {
	// Entries counts the host's calls of the module, malloc included. HostCalls counts the module's calls of the host.
	Entries, HostCalls int
	// CallsByFunction is how often each of the module's own functions was called, by its index.
	CallsByFunction map[int]int
}

// Reset sets the counts to zero.
func (t *CallCounter) Reset() { *t = CallCounter{CallsByFunction: map[int]int{}} }

// CompileCounted is like Compile, but the module's VMs add their calls to counter. Only one may run at a time.
func CompileCounted(wasm []byte, counter *CallCounter) (*Module, error) {
	counter.Reset()
	return compileWithListeners(wasm, func(function api.FunctionDefinition) experimental.FunctionListener {
		return newEntryListener(func([]uint64) { counter.add(function) })
	})
}

// CompileWithHook is like Compile, but calls hook with the arguments of each call of the function at index.
func CompileWithHook(wasm []byte, index int, hook func(args []uint64)) (*Module, error) {
	return compileWithListeners(wasm, func(function api.FunctionDefinition) experimental.FunctionListener {
		if function.GoFunction() != nil || int(function.Index()) != index {
			return nil
		}
		return newEntryListener(hook)
	})
}

func compileWithListeners(wasm []byte, factory experimental.FunctionListenerFactoryFunc) (*Module, error) {
	return compile(experimental.WithFunctionListenerFactory(context.Background(), factory), wasm)
}

func newEntryListener(listen func(args []uint64)) experimental.FunctionListenerFunc {
	type stack = experimental.StackIterator
	return func(_ context.Context, _ api.Module, _ api.FunctionDefinition, args []uint64, _ stack) {
		listen(args)
	}
}

func (t *CallCounter) add(function api.FunctionDefinition) {
	if function.GoFunction() != nil {
		t.HostCalls++
		return
	}
	t.CallsByFunction[int(function.Index())]++
	if len(function.ExportNames()) > 0 {
		t.Entries++
	}
}
