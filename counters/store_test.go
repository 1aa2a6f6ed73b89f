package counters_test

import (
	"bytes"
	"errors"
	"sync"
	"testing"
	"time"

	. "github.com/mcplimit/mcplimit/counters"
)

// store follows Envoy's shared data: a missing key accepts any CAS version, and version 0 writes unconditionally.
type store struct {
	mu      sync.Mutex
	entries map[string]entry
	writes  uint32
}

type entry struct {
	value   []byte
	version uint32
}

func newStore() *store { return &store{entries: map[string]entry{}} }

func (s *store) Get(key []byte) ([]byte, uint32, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[string(key)]
	return bytes.Clone(e.value), e.version, nil
}

func (s *store) Set(key, value []byte, version uint32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e, exists := s.entries[string(key)]; exists && version != 0 && version != e.version {
		return ErrConflict
	}
	s.writes++
	s.entries[string(key)] = entry{bytes.Clone(value), s.writes}
	return nil
}

// hookedStore runs a hook before each store call, numbered from 0. An error from the hook fails the call.
type hookedStore struct {
	*store
	calls  int
	before func(call int, writing bool) error
}

func (h *hookedStore) Get(key []byte) ([]byte, uint32, error) {
	h.calls++
	if err := h.before(h.calls-1, false); err != nil {
		return nil, 0, err
	}
	return h.store.Get(key)
}

func (h *hookedStore) Set(key, value []byte, version uint32) error {
	h.calls++
	if err := h.before(h.calls-1, true); err != nil {
		return err
	}
	return h.store.Set(key, value, version)
}

// interleaveAt runs competitor just before the store call with index at.
func interleaveAt(s *store, at int, competitor func()) *hookedStore {
	return &hookedStore{store: s, before: func(call int, _ bool) error {
		if call == at {
			competitor()
		}
		return nil
	}}
}

const (
	second = Time(time.Second)
	minute = Time(time.Minute)
	// start is on a full hour, in January 2027.
	start = 1_800_000_000 * second
)

var (
	errBroken  = errors.New("the store is broken")
	algorithms = map[string]Algorithm{"fixed": Fixed, "sliding": Sliding, "token_bucket": TokenBucket, "in_flight": InFlight}
)

func runPerAlgorithm(t *testing.T, test func(*testing.T, Algorithm)) {
	for name, algorithm := range algorithms {
		t.Run(name, func(t *testing.T) { test(t, algorithm) })
	}
}

func newClient(s Store) *Client { return NewClient(s, func() {}) }

// newSingleShardTable returns a table whose counters are all stored under one key.
func newSingleShardTable(name string, algorithm Algorithm) *Table {
	return NewTable(name, algorithm, time.Minute, 1)
}

func newCharge(table *Table, caller uint64, cost, limit uint32) *Charge {
	return &Charge{Table: table, Key: Key{Shard: caller, Fingerprint: caller}, Cost: cost, Limit: limit, Burst: limit}
}

func mustSpend(t *testing.T, client *Client, now Time, charges ...*Charge) Outcome {
	t.Helper()
	outcome, err := client.Spend(charges, now)
	if err != nil {
		t.Fatalf("Spend: %v", err)
	}
	return outcome
}

// checkStatus returns the status that c would get. It spends nothing.
func checkStatus(t *testing.T, client *Client, now Time, c Charge) Status {
	t.Helper()
	if _, err := client.Check([]*Charge{&c}, now); err != nil {
		t.Fatalf("Check: %v", err)
	}
	return c.Status
}

// readUsage returns the number of units that c's counter has used.
func readUsage(t *testing.T, s *store, now Time, c *Charge) uint32 {
	t.Helper()
	probe := *c
	probe.Cost = 1
	if status := checkStatus(t, newClient(s), now, probe); status.Outcome == Admitted {
		return c.Burst - status.Remaining - 1
	}
	return c.Burst
}

func TestLoadOrStoreEpoch_FirstWriterWins(t *testing.T) {
	local, competing := Epoch{Offset: -time.Hour, Seed: [2]uint64{1, 2}}, Epoch{Offset: time.Hour, Seed: [2]uint64{3, 4}}
	for at, expected := range []Epoch{competing, competing, local} { // before the Get, before the Set, and never
		s := newStore()
		got, err := LoadOrStoreEpoch(interleaveAt(s, at, func() { _, _ = LoadOrStoreEpoch(s, competing) }), local)
		later, _ := LoadOrStoreEpoch(s, Epoch{})
		if err != nil || got != expected || later != expected {
			t.Errorf("competitor before call %d: got %v and then %v (%v), expected %v", at, got, later, err, expected)
		}
	}
}

func TestLoadOrStoreEpoch_Errors(t *testing.T) {
	for failing := range 2 {
		broken := &hookedStore{store: newStore(), before: func(call int, _ bool) error { return map[int]error{failing: errBroken}[call] }}
		if _, err := LoadOrStoreEpoch(broken, Epoch{}); !errors.Is(err, errBroken) {
			t.Errorf("call %d failed: got %v", failing, err)
		}
	}
	for _, value := range []string{"", "ml\x01", "ml\x02" + string(make([]byte, 24))} {
		s := newStore()
		s.entries["mcplimit/origin"] = entry{[]byte(value), 1}
		if _, err := LoadOrStoreEpoch(s, Epoch{}); !errors.Is(err, ErrUnreadable) {
			t.Errorf("%q: got %v", value, err)
		}
	}
}
