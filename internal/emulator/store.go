package emulator

import (
	"bytes"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// A Store is the shared data of one proxy. Like Envoy's it has no delete.
type Store struct {
	// Inject, if set, is called before each of the filter's reads and writes, and returns the fault to apply.
	Inject func(write bool, key string) Fault

	values         map[string]versionedValue
	lastCASVersion uint32
	yield          func(struct{}) bool // set while a task of Race runs
}

type versionedValue struct {
	value      []byte
	casVersion uint32
}

// A Fault is what happens to one access to the store.
type Fault int

const (
	NoFault  Fault = iota
	Failure        // the host reports an internal failure
	Conflict       // a write loses its compare-and-swap
	Trap           // the VM dies before the access
)

// All yields every key and value, in no particular order.
func (s *Store) All() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for key, stored := range s.values {
			if !yield(key, stored.value) {
				return
			}
		}
	}
}

// Put overwrites a key, as another plugin or another version of the module could.
func (s *Store) Put(key string, value []byte) {
	s.lastCASVersion++
	s.values[key] = versionedValue{bytes.Clone(value), s.lastCASVersion}
}

// Size returns the number of keys, and the bytes that keys and values take.
func (s *Store) Size() (keys, size int) {
	for key, value := range s.All() {
		size += len(key) + len(value)
	}
	return len(s.values), size
}

// Race runs the tasks as if on threads of their own, switching among them at random before every
// access to the store. Each task must use a different worker.
func (s *Store) Race(seed uint64, tasks ...func()) {
	var running []func() (struct{}, bool)
	for _, task := range tasks {
		var yieldTask func(struct{}) bool
		next, _ := iter.Pull(func(yield func(struct{}) bool) {
			yieldTask, s.yield = yield, yield
			task()
		})
		running = append(running, func() (struct{}, bool) {
			s.yield = yieldTask
			return next()
		})
	}
	for random := rand.New(rand.NewPCG(seed, 0)); len(running) > 0; {
		i := random.IntN(len(running))
		if _, more := running[i](); !more {
			running = slices.Delete(running, i, i+1)
		}
	}
	s.yield = nil
}

// beforeStoreAccess yields to the other tasks of Race, and then applies any injected fault.
func (v *VM) beforeStoreAccess(kind accessKind, key string) proxywasm.Status {
	s := v.proxy.Store
	if s.yield != nil {
		s.yield(struct{}{})
	}
	if v.shouldFail("shared data") {
		return proxywasm.InternalFailure
	}
	if s.Inject == nil {
		return proxywasm.OK
	}
	switch fault := s.Inject(kind == write, key); {
	case fault == Failure:
		return proxywasm.InternalFailure
	case fault == Conflict && kind == write:
		return proxywasm.CASMismatch
	case fault == Trap:
		v.dead = true
		panic("the test killed the VM")
	}
	return proxywasm.OK
}

type accessKind uint8

const (
	read accessKind = iota
	write
)

func (v *VM) SharedData(key []byte) ([]byte, uint32, proxywasm.Status) {
	name := string(key)
	if status := v.beforeStoreAccess(read, name); status != proxywasm.OK {
		return nil, 0, status
	}
	stored, found := v.proxy.Store.values[name]
	if !found {
		return nil, 0, proxywasm.NotFound
	}
	value, status := v.copyResult(stored.value)
	return value, stored.casVersion, status
}

// SetSharedData follows Envoy: casVersion 0 overwrites unconditionally, and any casVersion inserts a missing key.
func (v *VM) SetSharedData(key, value []byte, casVersion uint32) proxywasm.Status {
	name := string(key)
	if status := v.beforeStoreAccess(write, name); status != proxywasm.OK {
		return status
	}
	store := v.proxy.Store
	if stored, found := store.values[name]; found && casVersion != 0 && casVersion != stored.casVersion {
		return proxywasm.CASMismatch
	}
	store.Put(name, value)
	return proxywasm.OK
}
