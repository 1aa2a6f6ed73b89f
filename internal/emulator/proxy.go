package emulator

import (
	"maps"
	"math/rand/v2"
	"time"
)

// Auth, in place of a plugin's configuration in a chain, is a filter that applies Request.Auth.
const Auth = "\x00auth"

// Config describes a proxy. Only Clock and Chain are required.
type Config struct {
	Clock       *Clock
	Chain       []string      // each plugin's configuration, or Auth; a worker's plugins share one VM
	Workers     int           // default 1
	Skew        time.Duration // how far the wall clock is ahead of Clock at the start
	Seed        uint64        // of the random bytes
	Env         []string      // the VMs' environment, as NAME=value
	StopHeaders bool          // Envoy's allow_on_headers_stop_iteration
	// Clusters handle the callouts, by cluster name. A callout to any other name fails with BadArgument.
	Clusters map[string]func(*Callout)
}

// A Proxy is one Envoy process.
type Proxy struct {
	Workers []*Worker
	Store   *Store
	Metrics map[string]int64 // every defined metric, without Envoy's prefix
	Logs    []Log
	Traps   []error // the traps that no test injected
	// ShouldFail, if set, is called by each host call that can fail. If it returns true, the call fails internally.
	ShouldFail func(function string) bool

	config      Config
	engine      Engine
	bootTime    time.Time // the zero of the monotonic clock
	random      *rand.Rand
	metricNames []string // by id
	queues      []*queue // by id - 1
	vms         []*VM
}

// A Log is one line that the module wrote to Envoy's log.
type Log struct {
	Level string // trace, debug, info, warn, error or critical
	Text  string
}

// A Worker is one of a proxy's threads.
type Worker struct {
	proxy *Proxy
	vm    *VM
	chain []*plugin // nil stands for Auth
}

// Start starts a proxy. If a plugin rejects its configuration, the proxy is returned with the error, so that its logs
// can be read. Close it in either case.
func Start(engine Engine, config Config) (*Proxy, error) {
	p := &Proxy{
		Store:    &Store{values: map[string]versionedValue{}},
		Metrics:  map[string]int64{},
		config:   config,
		engine:   engine,
		bootTime: config.Clock.Now().Add(-1234567 * time.Millisecond),
		random:   rand.New(rand.NewPCG(config.Seed, 0)),
	}
	for range max(1, config.Workers) {
		p.Workers = append(p.Workers, &Worker{proxy: p})
	}
	return p, p.Reload(config.Chain...)
}

// Reload gives new streams a new chain, in the same VMs. Open streams finish on the old plugins, which also keep
// serving if the new chain is rejected.
func (p *Proxy) Reload(chain ...string) error {
	for _, w := range p.Workers {
		if err := w.loadChain(chain); err != nil {
			return err
		}
	}
	p.config.Chain = chain
	return nil
}

// Upgrade gives new streams new VMs on the same store, as a change of module does.
func (p *Proxy) Upgrade() error {
	for _, w := range p.Workers {
		w.vm = nil
	}
	return p.Reload(p.config.Chain...)
}

// Scrape returns the metrics, buffered increments included, without advancing the clock. A busy filter flushes its
// metric buffer at a tick with a period under a second, so Scrape runs each such tick first.
func (p *Proxy) Scrape() map[string]int64 {
	for _, w := range p.Workers {
		for _, plugin := range w.chain {
			if plugin != nil && plugin.isAlive() && plugin.tickPeriod < time.Second {
				plugin.vm.call(plugin.scope, OnTick, Args{})
			}
		}
	}
	return maps.Clone(p.Metrics)
}

// StepWallClock moves the wall clock by d and not the monotonic clock, as a time daemon or an operator can.
func (p *Proxy) StepWallClock(d time.Duration) { p.config.Skew += d }

// Close ends the process and frees its VMs.
func (p *Proxy) Close() {
	for _, v := range p.vms {
		v.dead = true
		v.guest.Close()
	}
}

// Kill ends the worker's VM as a trap would. Its next stream gets a new one, as under FAIL_RELOAD.
func (w *Worker) Kill() { w.vm.dead = true }

// Memory returns the size of the VM's memory, which never shrinks. Native code has none of its own.
func (w *Worker) Memory() int { return w.vm.guest.Memory() }

func (w *Worker) loadChain(configs []string) error {
	if w.vm == nil || w.vm.dead {
		vm, err := w.proxy.startVM()
		if err != nil {
			return err
		}
		w.vm = vm
	}
	chain := make([]*plugin, len(configs))
	for i, config := range configs {
		if config == Auth {
			continue
		}
		started, err := w.vm.startPlugin(config)
		if err != nil {
			return err
		}
		chain[i] = started
	}
	for _, old := range w.chain {
		if old != nil {
			old.release()
		}
	}
	w.chain = chain
	return nil
}
