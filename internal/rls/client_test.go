package rls_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/enginetest"
	. "github.com/mcplimit/mcplimit/internal/rls"
	"github.com/mcplimit/mcplimit/policy"
)

// A fixture is a client of one global bucket, on a timeline that the test advances.
type fixture struct {
	*Client
	t      *testing.T
	store  *counters.Client
	bucket *policy.Bucket
	table  *counters.Table
	now    counters.Time
}

func newFixture(t *testing.T, window string) *fixture {
	return newFixtureOn(t, enginetest.NewHost(), window)
}

func newFixtureOn(t *testing.T, host *enginetest.Host, window string) *fixture {
	p := enginetest.LoadPolicy(t, `"buckets": {"b": {"limit": 10, "scope": "global", "window": "`+window+`"}}`)
	f := &fixture{t: t, store: counters.NewClient(host, nil), bucket: p.Buckets[0], now: enginetest.At(10 * time.Second)}
	f.table = counters.NewTable("b", counters.Lease, f.bucket.Window, 100)
	f.Client = NewClient(p.Global, f.store, func() {})
	f.RegisterTable(f.table, f.bucket)
	return f
}

func (f *fixture) advance(d time.Duration) { f.now += counters.Time(d) }

func (f *fixture) newCharge(key uint64, cost uint32) *counters.Charge {
	return &counters.Charge{Table: f.table, Key: counters.Key{Shard: key, Fingerprint: key}, Cost: cost, Limit: 10, Burst: 10}
}

type request struct {
	*Ticket
	charge     *counters.Charge
	readyCount int
}

func (f *fixture) fetch(key uint64, cost uint32) *request {
	r := &request{charge: f.newCharge(key, cost)}
	r.Ticket = &Ticket{OnReady: func() { r.readyCount++ }}
	f.Fetch(r.Ticket, r.charge, f.bucket)
	return r
}

// flush requires one callout for each of expectedUnits, which is what it adds to each of its counters.
func (f *fixture) flush(expectedUnits ...int64) (callouts []*Callout) {
	f.t.Helper()
	var units []int64
	f.Flush(f.now, func(callout *Callout) bool {
		callouts = append(callouts, callout)
		units = append(units, gjson.GetBytes(callout.Body(), "hitsAddend").Int())
		return true
	})
	if !slices.Equal(units, expectedUnits) {
		f.t.Fatalf("got callouts for %v units, expected %v", units, expectedUnits)
	}
	return callouts
}

func (f *fixture) deliver(callout *Callout, counts ...int) {
	f.Deliver(callout, 200, enginetest.FormatRLSResponse(callout.Body(), 50*time.Second, counts...), f.now)
}

func (f *fixture) requireFinished(r *request, expectedUnits uint32, expectedErr error) {
	f.t.Helper()
	if r.IsPending() || r.readyCount != 1 || r.charge.Grant.Units != expectedUnits || !errors.Is(r.Err, expectedErr) {
		f.t.Fatalf("pending %t, ready %d times, with %d units and the error %v; expected %d units and %v",
			r.IsPending(), r.readyCount, r.charge.Grant.Units, r.Err, expectedUnits, expectedErr)
	}
}

// The descriptor's key and value are part of the Redis key, which is a stored format.
func TestCallout_Body(t *testing.T) {
	f := newFixture(t, "1m")
	f.fetch(0x0102, 3)
	const expected = `{"domain":"mcplimit","hitsAddend":3,"descriptors":[{"entries":[{"key":"minute","value":"02010000000000000201000000000000"}]}]}`
	if got := string(f.flush(3)[0].Body()); got != expected {
		t.Errorf("got %s", got)
	}
}

func TestFlush_BatchesByUnits(t *testing.T) {
	f := newFixture(t, "1m")
	for key := range uint64(51) {
		f.fetch(key, 1)
	}
	f.fetch(100, 2)
	f.fetch(100, 3)
	f.fetch(101, 4).Cancel()
	f.flush(1, 1, 5)
	f.flush()
}

func TestDeliver_GivesUnitsInOrderUpToTheLimit(t *testing.T) {
	f := newFixture(t, "1m")
	first, second, third := f.fetch(1, 2), f.fetch(1, 2), f.fetch(1, 2)
	f.deliver(f.flush(6)[0], 13)
	f.requireFinished(first, 2, nil)
	f.requireFinished(second, 1, nil)
	f.requireFinished(third, 0, nil)
}

func TestDeliver_LeasesACancelledTicketsUnits(t *testing.T) {
	f := newFixture(t, "1m")
	r := f.fetch(1, 2)
	callout := f.flush(2)[0]
	r.Cancel()
	f.deliver(callout, 2)
	outcome, err := f.store.Spend([]*counters.Charge{f.newCharge(1, 2)}, f.now)
	if r.readyCount != 0 || r.charge.Grant != (counters.Grant{}) || outcome != counters.Admitted || err != nil {
		t.Errorf("the cancelled ticket got %+v, and a later call the outcome %d (%v)", r.charge.Grant, outcome, err)
	}
}

func TestDeliver_RejectsImplausibleResponse(t *testing.T) {
	for name, row := range map[string]struct {
		status int
		body   string
	}{
		"no response":        {NoResponse, ""},
		"Redis is down":      {400, "error"},
		"an unknown domain":  {200, `{"statuses": [{"code": "OK"}]}`},
		"no status":          {200, `{"statuses": []}`},
		"another unit":       {200, `{"statuses": [{"currentLimit": {"requestsPerUnit": 99, "unit": "HOUR"}, "limitRemaining": 90, "durationUntilReset": "9s"}]}`},
		"too low a count":    {200, `{"statuses": [{"currentLimit": {"requestsPerUnit": 99, "unit": "MINUTE"}, "limitRemaining": 98, "durationUntilReset": "9s"}]}`},
		"too long a reset":   {200, `{"statuses": [{"currentLimit": {"requestsPerUnit": 99, "unit": "MINUTE"}, "limitRemaining": 90, "durationUntilReset": "61s"}]}`},
		"an exhausted limit": {200, `{"statuses": [{"currentLimit": {"requestsPerUnit": 99, "unit": "MINUTE"}, "durationUntilReset": "9s"}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "1m")
			r := f.fetch(1, 2)
			f.Deliver(f.flush(2)[0], row.status, []byte(row.body), f.now)
			f.requireFinished(r, 0, ErrUnavailable)
		})
	}
}

func TestDeliver_RequiresCalendarMonth(t *testing.T) {
	const untilApril = 31*24*time.Hour - 10*time.Second
	for reset, expected := range map[time.Duration]error{untilApril: nil, untilApril - 24*time.Hour: ErrNoCalendarMonth} {
		f := newFixture(t, "1mo")
		r := f.fetch(1, 0)
		callout := f.flush(0)[0]
		f.Deliver(callout, 200, enginetest.FormatRLSResponse(callout.Body(), reset, 5), f.now)
		f.requireFinished(r, 0, expected)
		if err := f.CheckAvailable(&Ticket{}, f.now); err != nil {
			t.Errorf("the client backs off: %v", err)
		}
	}
}

func TestBackoff_DoublesUntilSuccess(t *testing.T) {
	f := newFixture(t, "1m")
	isAvailable := func() bool { return f.CheckAvailable(&Ticket{}, f.now) == nil }
	for _, milliseconds := range []time.Duration{100, 200, 400, 800, 1000, 1000} {
		f.fetch(1, 1)
		f.fetch(2, 2)
		callouts := f.flush(1, 2)
		f.advance(time.Millisecond)
		for _, callout := range callouts { // together they count as one failure
			f.Deliver(callout, NoResponse, nil, f.now)
		}
		f.advance(milliseconds*time.Millisecond - 1)
		early := isAvailable()
		if f.advance(1); early || !isAvailable() {
			t.Fatalf("expected a backoff of %d ms", milliseconds)
		}
	}
	f.fetch(1, 1)
	probe := f.flush(1)[0]
	if isAvailable() {
		t.Error("a second probe may start while one is in flight")
	}
	if f.deliver(probe, 1); !isAvailable() {
		t.Error("the backoff outlasts a success")
	}
}

func TestFlush_FailsCalloutThatCannotBeSent(t *testing.T) {
	f := newFixture(t, "1m")
	r := f.fetch(1, 1)
	f.Flush(f.now, func(*Callout) bool { return false })
	f.requireFinished(r, 0, ErrUnavailable)
}

func TestFailIdle_LeavesCalloutsInFlight(t *testing.T) {
	f := newFixture(t, "1m")
	inFlight, unsent := f.fetch(1, 1), f.fetch(2, 2)
	var sent *Callout
	func() {
		defer func() { _ = recover() }()
		f.Flush(f.now, func(callout *Callout) bool {
			if sent != nil {
				panic("injected")
			}
			sent = callout
			return true
		})
	}()
	f.FailIdle()
	f.FailIdle()
	f.requireFinished(unsent, 0, ErrUnavailable)
	f.deliver(sent, 1)
	f.requireFinished(inFlight, 1, nil)
}

func TestFailIdle_FailsReceivedCallout(t *testing.T) {
	f := newFixture(t, "1m")
	r := f.fetch(1, 1)
	f.MarkReceived(f.flush(1)[0])
	f.FailIdle()
	f.requireFinished(r, 0, ErrUnavailable)
}

func TestPendingCharge_SentByAnyWorkerOnce(t *testing.T) {
	host := enginetest.NewHost()
	ended, other := newFixtureOn(t, host, "1m"), newFixtureOn(t, host, "1m")
	for _, units := range []uint32{4, 3} {
		ended.AddPendingCharge(ended.newCharge(1, 1), units, enginetest.At(time.Minute), ended.now)
	}
	other.flush(7)
	ended.flush()
}

func TestPendingCharge_RetriedOnlyAfterSuccess(t *testing.T) {
	for name, row := range map[string]struct {
		outage        time.Duration
		expectedUnits []int64
	}{"within its window": {10 * time.Second, []int64{10}}, "after its window": {time.Minute, nil}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "1m")
			f.AddPendingCharge(f.newCharge(1, 1), 25, enginetest.At(time.Minute), f.now) // capped at the limit
			f.Deliver(f.flush(10)[0], NoResponse, nil, f.now)
			f.advance(row.outage)
			f.flush()
			for _, expectedUnits := range [][]int64{row.expectedUnits, nil} {
				f.fetch(2, 1)
				f.deliver(f.flush(1)[0], 1)
				for _, retry := range f.flush(expectedUnits...) {
					f.deliver(retry, 10)
				}
			}
		})
	}
}
