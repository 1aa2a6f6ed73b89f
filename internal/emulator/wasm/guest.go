package wasm

import (
	"context"
	"encoding/binary"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

var le = binary.LittleEndian

// A guest is one instance of the module.
type guest struct {
	vm       *emulator.VM
	ctx      context.Context
	instance api.Module
	exports  map[string]api.Function
	// runningContext is the context id of the running callback.
	runningContext uint32
	// calloutCount is the number of callouts so far, which is also the id of the last.
	calloutCount uint32
}

// Engine is the module's emulator.Engine.
func (m *Module) Engine(vm *emulator.VM) (emulator.Guest, error) {
	g := &guest{vm: vm, exports: map[string]api.Function{}}
	g.ctx = context.WithValue(context.Background(), guestKey{}, g)
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions()
	instance, err := m.runtime.InstantiateModule(g.ctx, m.compiled, config)
	if err != nil {
		return nil, err
	}
	g.instance = instance
	for _, name := range m.Exports {
		g.exports[name] = instance.ExportedFunction(name)
	}
	_, err = g.exports["_initialize"].Call(g.ctx)
	return g, err
}

func (g *guest) Call(callback emulator.Callback, context uint32, args emulator.Args) uint32 {
	g.runningContext = context
	var end uint64
	if args.End {
		end = 1
	}
	return g.call(string(callback), uint64(context), uint64(args.Number), end)
}

// call runs an export, if the module has it. The export ignores the arguments that it has no parameters for.
func (g *guest) call(name string, args ...uint64) uint32 {
	export := g.exports[name]
	if export == nil {
		return 0
	}
	if err := export.CallWithStack(g.ctx, args); err != nil {
		panic(err)
	}
	return uint32(args[0])
}

func (g *guest) Memory() int { return int(g.instance.Memory().Size()) }

func (g *guest) Close() { g.instance.Close(context.Background()) }

// getBytes returns a view of the guest's memory, which the next call into the guest may change.
func (g *guest) getBytes(address, size uint64) []byte {
	view, ok := g.instance.Memory().Read(uint32(address), uint32(size))
	if !ok {
		panic("the module passed an address outside its memory")
	}
	return view
}

func (g *guest) getString(address, size uint64) string { return string(g.getBytes(address, size)) }

func (g *guest) putUint32(address uint64, value uint32) { le.PutUint32(g.getBytes(address, 4), value) }

// newResultWriter returns a function that copies a host call's result into memory that the module allocates, and writes
// its address and size to addressOut and sizeOut.
func (g *guest) newResultWriter(addressOut, sizeOut uint64) func([]byte, proxywasm.Status) proxywasm.Status {
	return func(data []byte, status proxywasm.Status) proxywasm.Status {
		defer g.vm.FreeResults()
		if status != proxywasm.OK {
			return status
		}
		var address uint32
		if len(data) > 0 {
			address = g.call("malloc", uint64(len(data)))
			copy(g.getBytes(uint64(address), uint64(len(data))), data)
		}
		g.putUint32(addressOut, address)
		g.putUint32(sizeOut, uint32(len(data)))
		return proxywasm.OK
	}
}
