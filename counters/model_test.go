package counters_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/mcplimit/mcplimit/counters"
)

// model is a reference counter that records every spend.
type model []recordedSpend

type recordedSpend struct {
	*Charge
	at Time
}

// usageAt returns the usage at now, if a sliding window expires each spend expiryLag late.
func (m model) usageAt(algorithm Algorithm, window, expiryLag, now Time) (used uint32) {
	var fullAt, interval Time = 0, 1
	for _, s := range m {
		switch {
		case algorithm == TokenBucket:
			interval = (window + Time(s.Limit) - 1) / Time(s.Limit)
			fullAt = max(fullAt, s.at) + Time(s.Cost)*interval
		case algorithm == Fixed && s.at/window == now/window, algorithm != Fixed && s.at+window+expiryLag > now:
			used += s.Cost
		}
	}
	return used + uint32((max(fullAt-now, 0)+interval-1)/interval)
}

// timeline applies the same random calls to a single-shard table and to one model per caller.
type timeline struct {
	*testing.T
	random    *rand.Rand
	algorithm Algorithm
	window    Time
	store     *store
	client    *Client
	models    []model
	now       Time

	rejections, evictions int
}

func runTimeline(t *testing.T, algorithm Algorithm, seed uint64, callers, callsPerWindow int) *timeline {
	tl := &timeline{
		T: t, random: rand.New(rand.NewPCG(seed, 1)), algorithm: algorithm, store: newStore(), models: make([]model, callers), now: start,
		window: []Time{second, 7 * second, minute, 31 * 24 * 60 * minute}[seed%4],
	}
	tl.client = newClient(tl.store)
	table := NewTable("a", algorithm, time.Duration(tl.window), 1)
	for range 1000 {
		tl.now += Time(tl.random.Int64N(2) * tl.random.Int64N(4*int64(tl.window)/int64(callsPerWindow)))
		caller := tl.random.IntN(1 + tl.random.IntN(callers)) // some call far more than others
		c := newCharge(table, uint64(caller), 1+tl.random.Uint32N(3), uint32(3+caller%3*4))
		if algorithm == TokenBucket {
			c.Burst += uint32(caller % 2 * 5)
		}
		tl.runSpend(c, &tl.models[caller])
		if tl.random.IntN(5) == 0 {
			tl.runRefund(&tl.models[caller])
		}
	}
	return tl
}

func (tl *timeline) runSpend(c *Charge, m *model) {
	writes := tl.store.writes
	outcome, err := tl.client.Spend([]*Charge{c}, tl.now)
	if c.Evicted || errors.Is(err, ErrFull) {
		tl.evictions++
	}
	if errors.Is(err, ErrFull) && tl.algorithm == InFlight && tl.store.writes == writes {
		return
	} else if err != nil {
		tl.Fatal(err)
	}
	minUsage := c.Cost + m.usageAt(tl.algorithm, tl.window, 0, tl.now)
	maxUsage := c.Cost + m.usageAt(tl.algorithm, tl.window, tl.window/60, tl.now)
	if tl.evictions > 0 && tl.algorithm != InFlight {
		maxUsage = c.Burst + 1 // a watermark may reject early
	}
	if outcome == Admitted {
		if used := c.Burst - c.Remaining; used < minUsage || used > maxUsage {
			tl.Fatalf("at %d, %+v: counted %d, expected %d to %d", tl.now, c, used, minUsage, maxUsage)
		}
		*m = append(*m, recordedSpend{c, tl.now})
		return
	}
	if tl.rejections++; outcome != Rejected || maxUsage <= c.Burst || tl.store.writes != writes {
		tl.Fatalf("at %d, %+v: rejected at %d after %d writes", tl.now, c, maxUsage, tl.store.writes-writes)
	}
	if tl.algorithm == InFlight {
		return // the end time of a call is unknown
	}
	retry := tl.now + Time(c.Reset)
	if checkStatus(tl.T, tl.client, retry-1, *c).Outcome != Rejected || checkStatus(tl.T, tl.client, retry, *c).Outcome != Admitted {
		tl.Fatalf("at %d, %+v: Reset is not the exact retry delay", tl.now, c)
	}
	if c.Reset < time.Duration(tl.window/200) {
		tl.now = retry - Time(tl.random.Int64N(2)) // continue from the boundary
	}
}

func (tl *timeline) runRefund(m *model) {
	if len(*m) == 0 {
		return
	}
	i := len(*m) - 1 - tl.random.IntN(min(len(*m), 4))
	if tl.algorithm == TokenBucket && (*m)[i].at != tl.now {
		return // see TestTokenBucket_LateRefundExcludesRefilledTokens
	}
	if err := tl.client.Refund((*m)[i].Charge, tl.now); err != nil {
		tl.Fatal(err)
	}
	*m = slices.Delete(*m, i, i+1)
}

func TestAlgorithms_MatchModel(t *testing.T) {
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		for seed := range uint64(8) {
			if tl := runTimeline(t, algorithm, seed, 5, 20+40*int(seed)); tl.rejections == 0 || tl.evictions > 0 {
				t.Errorf("seed %d: %d rejections and %d evictions", seed, tl.rejections, tl.evictions)
			}
		}
	})
}

func TestEviction_NoUndercountAndBoundedSize(t *testing.T) {
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		for seed := range uint64(4) {
			tl := runTimeline(t, algorithm, seed, 120, 300)
			if tl.evictions == 0 || len(tl.store.entries) != 2 {
				t.Errorf("seed %d: %d evictions and %d keys", seed, tl.evictions, len(tl.store.entries))
			}
			for _, e := range tl.store.entries {
				if len(e.value) > 4<<10 {
					t.Errorf("seed %d: a value has %d bytes", seed, len(e.value))
				}
			}
		}
	})
}

func TestEviction_LowestUsageFirst(t *testing.T) {
	for _, algorithm := range []Algorithm{Fixed, Sliding, TokenBucket} {
		s, table := newStore(), newSingleShardTable("a", algorithm)
		client := newClient(s)
		for caller := range uint64(32) {
			mustSpend(t, client, start, newCharge(table, caller, 5-3*map[uint64]uint32{7: 1}[caller], 10))
		}
		newCaller, later := newCharge(table, 32, 1, 10), newCharge(table, 33, 1, 10)
		if mustSpend(t, client, start, newCaller); !newCaller.Evicted || readUsage(t, s, start, later) != 2 {
			t.Errorf("algorithm %d: evicted is %v, and the watermark is %d, not 2", algorithm, newCaller.Evicted, readUsage(t, s, start, later))
		}
		if mustSpend(t, client, start+minute, later); later.Evicted || later.Remaining != 9 {
			t.Errorf("algorithm %d: once all have expired: %+v", algorithm, later)
		}
	}
}

func TestTokenBucket_LateRefundExcludesRefilledTokens(t *testing.T) {
	for _, c := range []struct {
		before   uint32 // spent just before the ten tokens that are refunded 4 seconds later
		expected uint32
	}{{0, 5}, {2, 5}, {4, 5}, {9, 10}} {
		s, table := newStore(), newSingleShardTable("a", TokenBucket)
		client, refunded := newClient(s), newCharge(table, 1, 10, 60)
		if c.before > 0 {
			mustSpend(t, client, start, newCharge(table, 1, c.before, 60))
		}
		mustSpend(t, client, start, refunded)
		mustSpend(t, client, start+4*second, newCharge(table, 1, 5, 60))
		if err := client.Refund(refunded, start+4*second); err != nil || readUsage(t, s, start+4*second, refunded) != c.expected {
			t.Errorf("after %d: spent %d (%v), expected %d", c.before, readUsage(t, s, start+4*second, refunded), err, c.expected)
		}
	}
}

func TestTokenBucket_OverlappingRefunds(t *testing.T) {
	s, table := newStore(), newSingleShardTable("a", TokenBucket)
	client, first, next := newClient(s), newCharge(table, 1, 10, 60), newCharge(table, 1, 10, 60)
	mustSpend(t, client, start, first)
	mustSpend(t, client, start, next)
	err := client.Refund(first, start)
	mustSpend(t, client, start+4*second, newCharge(table, 1, 20, 60))
	if err = errors.Join(err, client.Refund(next, start+4*second)); err != nil {
		t.Fatal(err)
	}
	if got := readUsage(t, s, start+4*second, next); got != 20 {
		t.Errorf("spent %d, expected 20", got)
	}
}

// After any spends and refunds, a bucket's usage is at least what it would be without the refunded calls.
func TestTokenBucket_NoExcessRefund(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 300 {
		s, referenceStore, table, now := newStore(), newStore(), newSingleShardTable("a", TokenBucket), start
		client, referenceClient, referenceTable := newClient(s), newClient(referenceStore), newSingleShardTable("a", TokenBucket)
		var unrefunded []*Charge
		for step := 0; step < 12 || len(unrefunded) > 0; step++ {
			now += Time(random.IntN(3)) * second
			c := newCharge(table, 1, uint32(1+random.IntN(5)), 60)
			switch action := random.IntN(3); {
			case len(unrefunded) > 0 && (action == 0 || step >= 12):
				i := random.IntN(len(unrefunded))
				if err := client.Refund(unrefunded[i], now); err != nil {
					t.Fatal(err)
				}
				unrefunded = slices.Delete(unrefunded, i, i+1)
			case action == 1:
				mustSpend(t, client, now, c)
				unrefunded = append(unrefunded, c)
			default:
				mustSpend(t, client, now, c)
				mustSpend(t, referenceClient, now, newCharge(referenceTable, 1, c.Cost, 60))
			}
		}
		if got, minUsage := readUsage(t, s, now, newCharge(table, 1, 1, 60)), readUsage(t, referenceStore, now, newCharge(referenceTable, 1, 1, 60)); got < minUsage {
			t.Fatalf("round %d: usage is %d, but %d without the refunded calls", round, got, minUsage)
		}
	}
}

func TestTable_EarlyRejectionsRareAtCapacity(t *testing.T) {
	for algorithm, callers := range map[Algorithm]int{Fixed: 100_000, Sliding: 5000, TokenBucket: 5000, InFlight: 5000} {
		s, random, earlyRejections := newStore(), rand.New(rand.NewPCG(1, 2)), 0
		client, charges := newClient(s), []*Charge{newCharge(NewTable("a", algorithm, time.Minute, callers), 0, 1, 1)}
		for range callers {
			charges[0].Key = Key{Shard: random.Uint64(), Fingerprint: random.Uint64()}
			if outcome, err := client.Spend(charges, start); outcome != Admitted || err != nil {
				earlyRejections++
			}
		}
		size := 0
		for key, e := range s.entries {
			size += len(key) + len(e.value)
		}
		if earlyRejections*1000 >= callers || size > callers*(4<<20)/100_000 || len(s.entries) > callers/12 {
			t.Errorf("algorithm %d: %d of %d rejected early, in %d keys and %d bytes", algorithm, earlyRejections, callers, len(s.entries), size)
		}
	}
}
