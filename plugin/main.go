//go:build wasip1

// Command plugin is the WebAssembly module. It hands Envoy's callbacks to package filter.
//
// Those of a plugin's own context come through the SDK, in this file. Those of streams are in streams.go.
package main

import (
	"runtime"

	sdk "github.com/proxy-wasm/proxy-wasm-go-sdk/proxywasm"
	"github.com/proxy-wasm/proxy-wasm-go-sdk/proxywasm/types"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
	"github.com/mcplimit/mcplimit/plugin/filter"
)

func main() {}

var contexts filter.Contexts

func init() {
	sdk.SetPluginContext(func(id uint32) types.PluginContext {
		return &pluginContext{filter: contexts.AddFilter(proxywasm.Host{}, id)}
	})
}

type pluginContext struct {
	types.DefaultPluginContext
	filter *filter.Filter
}

func (c *pluginContext) OnPluginStart(configSize int) types.OnPluginStartStatus {
	return types.OnPluginStartStatus(c.filter.OnConfigure(configSize))
}

// OnTick also yields to the runtime's goroutines. Otherwise a garbage collection advances only when something is
// allocated, which admitted calls never do, and one that had begun would slow them indefinitely.
func (c *pluginContext) OnTick() {
	c.filter.OnTick()
	runtime.Gosched()
}

func (c *pluginContext) OnQueueReady(uint32) { c.filter.OnQueueReady() }
