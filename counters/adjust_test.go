package counters_test

import (
	"testing"
	"time"

	. "github.com/mcplimit/mcplimit/counters"
)

func TestAdjust_EqualsDirectSpend(t *testing.T) {
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		for _, actual := range []uint32{1, 29, 31, 70} {
			s, direct := newStore(), newStore()
			client, c := newClient(s), newCharge(newSingleShardTable("a", algorithm), 1, 30, 100)
			mustSpend(t, client, start, c)
			mustSpend(t, newClient(direct), start, newCharge(newSingleShardTable("a", algorithm), 1, actual, 100))
			later := start + second/2
			var err error
			if actual < c.Cost {
				err = client.RefundUnits(c, c.Cost-actual, later)
			} else {
				_, err = client.ForceSpend(c, actual-c.Cost, later)
			}
			if got, expected := readUsage(t, s, later, c), readUsage(t, direct, later, c); err != nil || got != expected {
				t.Errorf("corrected to %d: %d is spent (%v), expected %d", actual, got, err, expected)
			}
		}
	})
}

func TestForceSpend_NoOverflow(t *testing.T) {
	runPerAlgorithm(t, func(t *testing.T, algorithm Algorithm) {
		client, c := newClient(newStore()), newCharge(NewTable("a", algorithm, 31*24*time.Hour, 1), 1, 1, 2)
		mustSpend(t, client, start, c)
		// Four of these would bring a count of 32 bits back to 1.
		for i := range 40 {
			if _, err := client.ForceSpend(c, 1<<30, start); err != nil {
				t.Fatal(err)
			}
			if got := checkStatus(t, client, start, *c); got.Outcome != Rejected || got.Reset <= 0 {
				t.Fatalf("after %d: %+v", i+1, got)
			}
		}
	})
}

func TestMonthly_ResetsAtMonthStart(t *testing.T) {
	client, table := newClient(newStore()), NewTable("a", Monthly, 31*24*time.Hour, 1)
	for month := range time.Month(30) {
		first := Time(time.Date(2027, month+1, 1, 0, 0, 0, 0, time.UTC).UnixNano())
		next := Time(time.Date(2027, month+2, 1, 0, 0, 0, 0, time.UTC).UnixNano())
		c := newCharge(table, 1, 1, 1)
		if mustSpend(t, client, first, c) != Admitted || Time(c.Reset) != next-first {
			t.Fatalf("month %d starts at %+v", month+1, c.Status)
		}
		if mustSpend(t, client, next-1, c) != Rejected || c.Reset != 1 {
			t.Fatalf("month %d ends at %+v", month+1, c.Status)
		}
	}
}
