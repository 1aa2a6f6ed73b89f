// Package filter adapts package httpfilter to the proxy-wasm ABI: it forwards the host's callbacks, and implements
// httpfilter's host interfaces with ABI calls. It holds no rule of any policy.
//
// An unrecovered panic would kill the VM and every stream in it, so each callback recovers. Several policies may
// share one VM, so nothing here is global.
package filter

import (
	"fmt"

	"github.com/mcplimit/mcplimit/internal/httpfilter"
	"github.com/mcplimit/mcplimit/internal/proxywasm"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Filter is a plugin context: one policy on one worker.
type Filter struct {
	// HTTP is nil until OnConfigure has succeeded.
	HTTP *httpfilter.Filter
	filterHost
	// pool holds the streams that have ended, so that a request allocates nothing.
	pool []*Stream

	// Scratch space, which the streams share.
	headers [][2]string
	path    []byte
}

// OnConfigure loads the policy, and reports whether that succeeded.
func (f *Filter) OnConfigure(configSize int) (loaded bool) {
	f.host.FreeResults()
	defer f.recoverPanic()
	rejectedPolicies := f.DefineCounter(telemetry.RejectedPoliciesMetric)
	if err := f.loadPolicy(configSize); err != nil {
		f.host.Log(proxywasm.Error, "mcplimit: policy rejected: "+err.Error())
		f.IncrementCounter(rejectedPolicies, 1)
		return false
	}
	return true
}

func (f *Filter) loadPolicy(configSize int) error {
	config, err := f.readConfig(configSize)
	if err != nil {
		return err
	}
	p, err := policy.Load(config)
	if err != nil {
		return err
	}
	env := httpfilter.Environment{Now: f.host.Now(), Random: f.host.Random(), Getenv: f.host.Getenv}
	f.HTTP, err = httpfilter.New(p, &f.filterHost, env)
	return err
}

// readConfig returns the plugin's configuration as JSON. Envoy passes a Struct in protobuf's encoding.
func (f *Filter) readConfig(size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	config, status := f.host.Read(proxywasm.Configuration, 0, size)
	if status != proxywasm.OK {
		return nil, newHostError("return the plugin's configuration", status)
	}
	if json, isStruct := proxywasm.StructToJSON(config); isStruct {
		return json, nil
	}
	return config, nil
}

// OnTick is the timer's callback.
func (f *Filter) OnTick() {
	f.host.FreeResults()
	defer f.recoverPanic()
	f.HTTP.OnTick()
}

func (f *Filter) onDelete() {
	defer f.recoverPanic()
	if f.HTTP != nil {
		f.HTTP.Close()
	}
}

// recoverPanic is deferred by the callbacks that return no action for a request.
func (f *Filter) recoverPanic() {
	value := recover()
	if value == nil {
		return
	}
	f.logPanic(value)
	if f.HTTP != nil {
		f.HTTP.OnPanic()
	}
}

func (f *Filter) logPanic(value any) {
	f.host.Log(proxywasm.Error, fmt.Sprintf("mcplimit: internal error: %v", value))
}
