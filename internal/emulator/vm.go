package emulator

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// ErrRejected means that a plugin rejected its configuration.
var ErrRejected = errors.New("the plugin rejected its configuration")

// configured is what OnConfigure returns when it succeeds.
const configured = 1

// A VM holds one guest, and is the proxywasm.Host that the guest calls.
type VM struct {
	proxy  *Proxy
	guest  Guest
	dead   bool
	lastID uint32
	scopes map[uint32]scope // by context id
	// effective is the context on which host calls act.
	effective scope
	// replied says that the running callback has sent a local reply.
	replied bool
	// deferred holds the actions that Envoy runs after the running callback returns.
	deferred     []func()
	nestingDepth int
	// results are the bytes that host calls have returned since FreeResults.
	results [][]byte
}

var _ proxywasm.Host = (*VM)(nil)

// A scope is a proxy-wasm context: a plugin's root context, or that of its filter on one stream.
type scope struct {
	id     uint32
	plugin *plugin
	filter *streamFilter // nil in the root context
}

// A plugin is one configuration in one VM. It lives while a chain or a stream uses it.
type plugin struct {
	scope
	vm             *VM
	config         string
	referenceCount int
	// timerGeneration counts the changes of the tick period, so that a superseded timer stops.
	timerGeneration int
	tickPeriod      time.Duration
	// calloutResponse is set while a callout's response is being delivered.
	calloutResponse *Response
}

func (p *Proxy) startVM() (*VM, error) {
	v := &VM{proxy: p, scopes: map[uint32]scope{}}
	guest, err := p.engine(v)
	if err != nil {
		return nil, err
	}
	v.guest = guest
	p.vms = append(p.vms, v)
	return v, nil
}

func (v *VM) startPlugin(config string) (*plugin, error) {
	p := &plugin{vm: v, config: config, referenceCount: 1}
	p.scope = v.newScope(p, nil)
	v.call(p.scope, OnContextCreate, Args{})
	v.call(p.scope, OnVMStart, Args{})
	if v.call(p.scope, OnConfigure, Args{Number: len(config)}) != configured {
		p.release()
		return nil, ErrRejected
	}
	return p, nil
}

func (v *VM) newScope(p *plugin, f *streamFilter) scope {
	v.lastID++
	v.scopes[v.lastID] = scope{v.lastID, p, f}
	return v.scopes[v.lastID]
}

func (p *plugin) release() {
	p.referenceCount--
	if p.referenceCount == 0 {
		p.vm.call(p.scope, OnDone, Args{})
		p.vm.call(p.scope, OnDelete, Args{})
		delete(p.vm.scopes, p.id)
	}
}

func (p *plugin) isAlive() bool { return p.referenceCount > 0 && !p.vm.dead }

func (p *plugin) setTickPeriod(period time.Duration) {
	p.timerGeneration++
	p.tickPeriod = period
	timer := p.timerGeneration
	clock := p.vm.proxy.config.Clock
	var tick func()
	tick = func() {
		if p.isAlive() && p.timerGeneration == timer {
			clock.After(period, tick)
			p.vm.call(p.scope, OnTick, Args{})
		}
	}
	if period > 0 {
		clock.After(period, tick)
	}
}

func (v *VM) call(s scope, callback Callback, args Args) (result proxywasm.Action) {
	v.runGuest(s, string(callback), func() { result = proxywasm.Action(v.guest.Call(callback, s.id, args)) })
	// Envoy stops iteration after a callback that has sent a local reply, whatever the callback returns.
	if v.replied {
		result = proxywasm.DropChunk
	}
	v.runDeferred()
	return result
}

// runGuest runs code in the context s, unless the VM is dead. A panic is recorded as a trap.
func (v *VM) runGuest(s scope, name string, code func()) {
	if v.dead {
		return
	}
	defer func() {
		recovered := recover()
		if recovered != nil && !v.dead {
			v.dead = true
			v.proxy.Traps = append(v.proxy.Traps, fmt.Errorf("%s: %v\n%s", name, recovered, debug.Stack()))
		}
	}()
	v.effective = s
	code()
}

// maxNestedCalls is a safe depth of nested calls. At some hundreds, V8's stack overflows.
const maxNestedCalls = 100

// runDeferred runs the actions that Envoy defers until the guest has returned. If one calls the guest again, the
// remaining actions run at the end of that call, so the calls nest.
func (v *VM) runDeferred() {
	v.replied = false
	v.nestingDepth++
	defer func() { v.nestingDepth-- }()
	if v.nestingDepth > maxNestedCalls && !v.dead {
		v.dead = true
		v.proxy.Traps = append(v.proxy.Traps, errors.New("the stack has overflowed"))
	}
	for len(v.deferred) > 0 {
		next := v.deferred[0]
		v.deferred = v.deferred[1:]
		next()
	}
}

// shouldFail is called at the start of a host call, and reports whether a test injects a failure into it.
func (v *VM) shouldFail(function string) bool {
	// Native code can recover from the panic that killed its VM, so every further call must panic too.
	if v.dead {
		panic("the VM is dead")
	}
	return v.proxy.ShouldFail != nil && v.proxy.ShouldFail(function)
}

// copyResult returns a copy of data that is valid until FreeResults.
func (v *VM) copyResult(data []byte) ([]byte, proxywasm.Status) {
	result := bytes.Clone(data)
	v.results = append(v.results, result)
	return result, proxywasm.OK
}

// FreeResults zeroes the bytes that host calls have returned, so that a guest which keeps them fails its tests.
func (v *VM) FreeResults() {
	for _, result := range v.results {
		clear(result)
	}
	v.results = v.results[:0]
}
