package counters_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/mcplimit/mcplimit/counters"
)

// The store starts empty, so the competitor also races to create each key.
func TestSpend_InterleavedWriterLosesNoCount(t *testing.T) {
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		for _, shared := range []uint32{1, 2} {
			for at, interleaved := 0, true; interleaved; at++ {
				s := newStore()
				charges := func(caller uint64) []*Charge {
					return []*Charge{newCharge(newSingleShardTable("own", algorithm), caller, 2, 5), newCharge(newSingleShardTable("shared", algorithm), 0, 1, shared)}
				}
				local, competing, competitor := charges(1), charges(2), Rejected
				hook := interleaveAt(s, at, func() { competitor = mustSpend(t, newClient(s), start, competing...) })
				outcome := mustSpend(t, newClient(hook), start, local...)
				interleaved = hook.calls > at

				admittedCount := map[Outcome]uint32{Admitted: 1}
				got := [3]uint32{readUsage(t, s, start, local[0]), readUsage(t, s, start, competing[0]), readUsage(t, s, start, local[1])}
				if expected := [3]uint32{2 * admittedCount[outcome], 2 * admittedCount[competitor], admittedCount[outcome] + admittedCount[competitor]}; got != expected || interleaved && got[2] != shared {
					t.Errorf("limit %d, competitor before call %d: outcomes %v and %v spent %v, expected %v", shared, at, outcome, competitor, got, expected)
				}
			}
		}
	})
}

func TestSpend_StoreErrorSpendsNothing(t *testing.T) {
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		for at := 0; ; at++ {
			s := newStore()
			hook := &hookedStore{store: s, before: func(call int, _ bool) error { return map[int]error{at: errBroken}[call] }}
			client, charges := newClient(hook), []*Charge{newCharge(newSingleShardTable("a", algorithm), 1, 1, 5), newCharge(newSingleShardTable("b", algorithm), 1, 1, 5)}
			_, err := client.Spend(charges, start)
			if hook.calls <= at {
				break
			}
			if usage := readUsage(t, s, start, charges[0]) + readUsage(t, s, start, charges[1]); !errors.Is(err, errBroken) || usage != 0 {
				t.Errorf("call %d failed: got %v, and %d stayed spent", at, err, usage)
			}
			// Each table takes three calls to open and read, and then one to write.
			if second := at/3 == 1 || at == 7; charges[0].Failed == second || charges[1].Failed != second {
				t.Errorf("call %d failed: the charges are marked %v and %v", at, charges[0].Failed, charges[1].Failed)
			}
			if mustSpend(t, client, start, charges...) != Admitted || charges[1].Remaining != 4 || charges[0].Failed || charges[1].Failed {
				t.Errorf("call %d failed: the next spend has status %+v", at, charges[1].Status)
			}
		}
	})
}

func TestClient_PersistentCASConflict(t *testing.T) {
	s, c, conflicts := newStore(), newCharge(newSingleShardTable("a", Fixed), 1, 1, 5), 0
	mustSpend(t, newClient(s), start, c)
	hook := &hookedStore{store: s, before: func(_ int, writing bool) error { return map[bool]error{true: ErrConflict}[writing] }}
	client := NewClient(hook, func() { conflicts++ })
	_, spendErr := client.Spend([]*Charge{c}, start)
	_, epochErr := LoadOrStoreEpoch(hook, Epoch{})
	for i, err := range []error{spendErr, client.Refund(c, start), epochErr} {
		if !errors.Is(err, ErrContended) {
			t.Errorf("operation %d: got %v", i, err)
		}
	}
	if conflicts == 0 {
		t.Error("no CAS conflict was reported")
	}
}

func TestSpend_RejectionOverridesReadError(t *testing.T) {
	s, full := newStore(), newCharge(newSingleShardTable("full", Fixed), 1, 1, 1)
	mustSpend(t, newClient(s), start, full)
	hook := &hookedStore{store: s, before: func(call int, _ bool) error { return map[int]error{0: errBroken}[call] }}
	if got := mustSpend(t, newClient(hook), start, newCharge(newSingleShardTable("other", Fixed), 1, 1, 1), full); got != Rejected {
		t.Errorf("got %v", got)
	}
}

func TestSpend_SetsEveryStatusAndReturnsMaxOutcome(t *testing.T) {
	s, table := newStore(), newSingleShardTable("a", Fixed)
	client := newClient(s)
	mustSpend(t, client, start, newCharge(table, 2, 3, 3))
	charges := []*Charge{newCharge(table, 1, 1, 3), newCharge(table, 2, 1, 3), newCharge(table, 3, 4, 3), newCharge(table, 4, 1, 0)}
	writes := s.writes
	if got := mustSpend(t, client, start+20*second, charges...); got != ExceedsBurst || s.writes != writes {
		t.Errorf("got %v after %d writes", got, s.writes-writes)
	}
	for i, expected := range []Status{{Admitted, 2, 40 * time.Second}, {Rejected, 0, 40 * time.Second}, {Outcome: ExceedsBurst, Remaining: 3}, {Outcome: ExceedsBurst}} {
		if charges[i].Status != expected {
			t.Errorf("charge %d: got %+v, expected %+v", i, charges[i].Status, expected)
		}
	}
}

func TestSpend_SeveralCountersInOneShard(t *testing.T) {
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		s, table := newStore(), newSingleShardTable("a", algorithm)
		client, charges := newClient(s), []*Charge{newCharge(table, 1, 1, 9), newCharge(table, 2, 2, 9), newCharge(table, 3, 3, 9)}
		mustSpend(t, client, start, charges...)
		mustSpend(t, client, start, charges...)
		for _, c := range charges {
			if got := readUsage(t, s, start, c); got != 2*c.Cost {
				t.Errorf("spent %d after twice %d", got, c.Cost)
			}
		}
	})
}

func TestSpend_ConcurrentAdmitsExactlyLimit(t *testing.T) {
	const workers, limit = 8, 400
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		s := newStore()
		var admitted [workers]atomic.Uint32
		var running sync.WaitGroup
		for worker := range uint64(workers) {
			running.Go(func() {
				client := newClient(s)
				charges := []*Charge{newCharge(newSingleShardTable("own", algorithm), worker, 1, limit), newCharge(newSingleShardTable("shared", algorithm), 0, 1, limit)}
				for range 2 * limit / workers {
					if outcome, err := client.Spend(charges, start); err != nil {
						t.Error(err)
					} else if outcome == Admitted {
						admitted[worker].Add(1)
					}
				}
			})
		}
		running.Wait()
		var total uint32
		for worker := range uint64(workers) {
			total += admitted[worker].Load()
			if got := readUsage(t, s, start, newCharge(newSingleShardTable("own", algorithm), worker, 1, limit)); got != admitted[worker].Load() {
				t.Errorf("worker %d was charged %d for %d calls", worker, got, admitted[worker].Load())
			}
		}
		if total != limit {
			t.Errorf("admitted %d of a limit of %d", total, limit)
		}
	})
}

func TestSpend_StaleClock(t *testing.T) {
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		s, table := newStore(), newSingleShardTable("a", algorithm)
		client := newClient(s)
		mustSpend(t, client, start+minute, newCharge(table, 1, 1, 2))
		mustSpend(t, client, start-600*minute, newCharge(table, 1, 1, 2))
		if got := readUsage(t, s, start+minute, newCharge(table, 1, 1, 2)); got != 2 {
			t.Errorf("spent %d, expected 2", got)
		}
	})
}

func TestSpend_UsageSurvivesLimitChange(t *testing.T) {
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		s, table := newStore(), newSingleShardTable("a", algorithm)
		mustSpend(t, newClient(s), start, newCharge(table, 1, 6, 10))
		for limit, expected := range map[uint32]uint32{4: 4, 7: 6, 1_000_000_000: 6} {
			if got := readUsage(t, s, start, newCharge(table, 1, 1, limit)); got != expected {
				t.Errorf("limit %d: spent %d, expected %d", limit, got, expected)
			}
		}
		mustSpend(t, newClient(s), start, newCharge(table, 1, 1, 600))
		if got := readUsage(t, s, start, newCharge(table, 1, 1, 10)); got != 7 {
			t.Errorf("back at the first limit: spent %d, expected 7", got)
		}
	})
}

func TestRenew_ExtendsRefundablePermit(t *testing.T) {
	s, table := newStore(), newSingleShardTable("a", InFlight)
	client, renewed, expiring := newClient(s), newCharge(table, 1, 2, 9), newCharge(table, 1, 3, 9)
	mustSpend(t, client, start, renewed)
	mustSpend(t, client, start, expiring)
	renew := func(c *Charge, now Time) error { return client.Reschedule(c, now+60*second, now) }
	for _, step := range []struct {
		at        Time
		operation func(*Charge, Time) error
		target    *Charge
		expected  uint32
	}{
		{30 * second, renew, renewed, 5},
		{70 * second, client.Refund, expiring, 2},
		{80 * second, renew, renewed, 2},
		{200 * second, renew, renewed, 2}, // too late, but the call still runs
		{201 * second, client.Refund, renewed, 0},
	} {
		if err := step.operation(step.target, start+step.at); err != nil {
			t.Fatal(err)
		}
		if got := readUsage(t, s, start+step.at, renewed); got != step.expected {
			t.Errorf("at %v: %d permits are held, expected %d", time.Duration(step.at), got, step.expected)
		}
	}
}
