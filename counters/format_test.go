package counters_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/mcplimit/mcplimit/counters"
)

// Modules of different versions share a store while Envoy drains, so these bytes may change only
// together with the format's number. A state may grow at its end, since every reader ignores what it does not know.
const format1 = `
1f5d06eb2b9940b905000000 6d6c010094e90a77e2fa1800000000000000000000cdab000000000000080080c3c90104000000f445f08ec845ab6a
1f5d06eb2b9940b9ffffffff 6d6c01000000000000000008000000
2f6f726967696e 6d6c01020100000000000003000000000000000400000000000000
63f9abfe9e6840d405000000 6d6c010094e90a77e2fa1800000000000000000000cdab00000000000028000058fb8b84e2fa18002296c784e2fa180000000000000000010000000600000007000000040000009056b74545f498ae
63f9abfe9e6840d4ffffffff 6d6c01000000000000000008000000
b0aa3ae6eb9a84c105000000 6d6c010094e90a77e2fa1800000000000000000000cdab0000000000001800d0575c18a3010000d00700000200000000000000020000000c7e24f27d6501b1
b0aa3ae6eb9a84c1ffffffff 6d6c01000000000000000008000000
ca761d9395368c5d05000000 6d6c010094e90a77e2fa1800000000000000000000cdab0000000000001800d0575c18a3010000d00700000200000000000000020000000c7e24f27d6501b1
ca761d9395368c5dffffffff 6d6c01000000000000000008000000
f5c3a7a87bdc0ae305000000 6d6c010094e90a77e2fa1800000000000000000000cdab00000000000010000090e3e37fe2fa1800e40b54020000008c57b135f5715f53
f5c3a7a87bdc0ae3ffffffff 6d6c01000000000000000008000000
`

// A token bucket's state is written with one more trailing number than the shortest state that format 1 allows.
const (
	shortTokenBucket = "10000090e3e37fe2fa1800e40b54020000008c57b135f5715f53"
	fullTokenBucket  = "18000090e3e37fe2fa1800e40b5402000000ffffb39376e2fa18feec4724aa02ba1b"
)

func TestFormat1_Decode(t *testing.T) {
	s := newStore()
	for line := range strings.Lines(strings.TrimSpace(format1)) {
		var key, value []byte
		if _, err := fmt.Sscanf(line, "%x %x", &key, &value); err != nil {
			t.Fatal(err)
		}
		if err := s.Set(append([]byte("mcplimit"), key...), value, 1); err != nil {
			t.Fatal(err)
		}
	}
	client := newClient(s)
	for algorithm := Fixed; algorithm <= InFlight; algorithm++ {
		c := newCharge(NewTable("golden", algorithm, time.Minute, 100), 0xABCD, 2, 6)
		if first, second := mustSpend(t, client, start+2*second, c), mustSpend(t, client, start+2*second, c); first != Admitted || second != Rejected {
			t.Errorf("algorithm %d: with 4 of 6 spent, two charges of 2 got %v and %v", algorithm, first, second)
		}
	}
}

func TestFormat1_Encode(t *testing.T) {
	s := newStore()
	client := newClient(s)
	_, _ = LoadOrStoreEpoch(s, Epoch{Offset: 0x0102, Seed: [2]uint64{3, 4}})
	for algorithm := Fixed; algorithm <= Lease; algorithm++ {
		c := newCharge(NewTable("golden", algorithm, time.Minute, 100), 0xABCD, 2, 6)
		if algorithm == Lease {
			_ = client.DepositGrant(c, Grant{Units: 5, MaxSequence: 6, Count: 7, ExpiresAt: start + minute, WindowEnd: start + 61*second}, start)
		}
		mustSpend(t, client, start, c)
		mustSpend(t, client, start+2*second, c)
	}
	got := "\n"
	for _, key := range slices.Sorted(maps.Keys(s.entries)) {
		name, hasPrefix := strings.CutPrefix(key, "mcplimit")
		if !hasPrefix {
			t.Errorf("the key %q has no prefix", key)
		}
		got += fmt.Sprintf("%x %x\n", name, s.entries[key].value)
	}
	if got != strings.Replace(format1, shortTokenBucket, fullTokenBucket, 1) {
		t.Errorf("the store holds:%s", got)
	}
}

func TestTable_IdentifiedByNameAlgorithmAndWindow(t *testing.T) {
	s, first := newStore(), NewTable("a", Fixed, time.Minute, 100)
	mustSpend(t, newClient(s), start, newCharge(first, 12345, 1, 5))
	for table, expected := range map[*Table]uint32{
		NewTable("a", Fixed, time.Minute, 100_000): 1,
		NewTable("b", Fixed, time.Minute, 100):     0,
		NewTable("a", Sliding, time.Minute, 100):   0,
		NewTable("a", Fixed, time.Hour, 100):       0,
	} {
		if got := readUsage(t, s, start, newCharge(table, 12345, 1, 5)); got != expected || (table.ID() == first.ID()) != (expected == 1) {
			t.Errorf("%+v: spent %d, expected %d", table, got, expected)
		}
	}
}

// rewriteLast modifies the value that was written last.
func (s *store) rewriteLast(change func([]byte) []byte) {
	for key, e := range s.entries {
		if e.version == s.writes {
			s.entries[key] = entry{change(e.value), e.version}
		}
	}
}

func TestUnreadableShard_FailsUntilExpiry(t *testing.T) {
	const stateAt = 11 + 10 + 10 // after the header, the empty watermark and the record's own header
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		for name, change := range map[string]func([]byte) []byte{
			"empty":               func([]byte) []byte { return nil },
			"another plugin's":    func([]byte) []byte { return []byte("something else altogether") },
			"only a header":       func(v []byte) []byte { return v[:11] },
			"truncated":           func(v []byte) []byte { return v[:len(v)-1] },
			"written next year":   func(v []byte) []byte { binary.LittleEndian.PutUint64(v[3:], uint64(start+500_000*minute)); return v },
			"spent in the future": func(v []byte) []byte { copy(v[stateAt:], "\x7F\x7F\x7F\x7F\x7F\x7F\x7F\x7F"); return v },
			"newer, of next year": func(v []byte) []byte { v[2]++; v[9]++; return v },
			"a newer format":      func(v []byte) []byte { v[2]++; return v },
		} {
			s, c := newStore(), newCharge(newSingleShardTable("a", algorithm), 1, 1, 1)
			client := newClient(s)
			mustSpend(t, client, start, c)
			s.rewriteLast(change)
			for _, at := range []Time{0, minute - 1} {
				if _, err := client.Spend([]*Charge{c}, start+at); !errors.Is(err, ErrUnreadable) {
					t.Errorf("%s, after %v: got %+v and %v", name, time.Duration(at), c.Status, err)
				}
			}
			if outcome, err := client.Spend([]*Charge{c}, start+minute); outcome != Admitted || err != nil {
				t.Errorf("%s, after a window: got %v and %v", name, outcome, err)
			}
		}
	})
}

func TestUnreadableShard_NewerFormatKeptUntilBurstRefills(t *testing.T) {
	s, c := newStore(), newCharge(newSingleShardTable("a", TokenBucket), 1, 1, 2)
	c.Burst = 6
	client := newClient(s)
	mustSpend(t, client, start, c)
	s.rewriteLast(func(v []byte) []byte { v[2]++; return v })
	writes := s.writes
	if _, err := client.Spend([]*Charge{c}, start+3*minute-1); !errors.Is(err, ErrUnreadable) || s.writes != writes {
		t.Errorf("got %v after %d writes", err, s.writes-writes)
	}
	if got := mustSpend(t, client, start+3*minute, c); got != Admitted {
		t.Errorf("once it has expired: got %v", got)
	}
}

func TestChecksum_DetectsEveryBitFlip(t *testing.T) {
	s, c := newStore(), newCharge(newSingleShardTable("a", Sliding), 1, 1, 9)
	client := newClient(s)
	mustSpend(t, client, start, newCharge(c.Table, 2, 1, 9), c)
	var original []byte
	s.rewriteLast(func(v []byte) []byte { original = v; return v })
	for bit := range 8 * len(original) {
		s.rewriteLast(func([]byte) []byte { v := bytes.Clone(original); v[bit/8] ^= 1 << (bit % 8); return v })
		if _, err := client.Spend([]*Charge{c}, start); !errors.Is(err, ErrUnreadable) {
			t.Errorf("bit %d: got %v", bit, err)
		}
	}
}

func TestCache_UnreadableShardFailsForOneWindow(t *testing.T) {
	for name, change := range map[string]func([]byte) []byte{
		"corrupt":      func(v []byte) []byte { return v[:len(v)-1] },
		"newer format": func(v []byte) []byte { v[2]++; return v },
	} {
		s, table := newStore(), newSingleShardTable("a", Cache)
		client := newClient(s)
		update := func(now Time) error {
			return client.UpdateCached(table, Key{}, now, func(CacheEntry) CacheEntry { return CacheEntry{Value: 1, ExpiresAt: now + minute} })
		}
		if err := update(start); err != nil {
			t.Fatal(err)
		}
		s.rewriteLast(change)
		for _, at := range []Time{0, minute - 1} {
			if err := update(start + at); !errors.Is(err, ErrUnreadable) {
				t.Errorf("%s, after %v: got %v, expected ErrUnreadable", name, time.Duration(at), err)
			}
		}
		if err := update(start + minute); err != nil || client.GetCached(table, Key{}, start+minute).Value != 1 {
			t.Errorf("%s, after a window: the entry was not stored (%v)", name, err)
		}
	}
}

func TestUnreadableShard_ExtremeLimitAndBurst(t *testing.T) {
	const century = 100 * 365 * 24 * 60 * minute
	for _, tc := range []struct {
		limit, burst uint32
		elapsed      Time
		expected     error
	}{
		{0, 0, minute - 1, ErrUnreadable},
		{0, 0, minute, nil},
		{0, 5, minute - 1, ErrUnreadable},
		{0, 5, minute, nil},
		{5, 0, minute - 1, ErrUnreadable},
		{5, 0, minute, nil},
		{math.MaxUint32, math.MaxUint32, minute - 1, ErrUnreadable},
		{math.MaxUint32, math.MaxUint32, minute, nil},
		// The refill time of these bursts overflows Time: to a negative value, and to less than a minute.
		{1, 200_000_000, century, ErrUnreadable},
		{1, 307_445_735, century, ErrUnreadable},
	} {
		s, c := newStore(), newCharge(newSingleShardTable("a", TokenBucket), 1, 1, 1)
		client := newClient(s)
		mustSpend(t, client, start, c)
		s.rewriteLast(func(v []byte) []byte { v[2]++; return v })
		c.Limit, c.Burst = tc.limit, tc.burst
		if _, err := client.Contains(c, start+tc.elapsed); !errors.Is(err, tc.expected) {
			t.Errorf("%+v: got %v", tc, err)
		}
	}
}
