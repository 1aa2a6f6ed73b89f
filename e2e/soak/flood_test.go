//go:build long

package soak

import (
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

var maxCallers = flag.Int("callers", 100_000, "the flooded bucket's max_callers; a flood has ten times as many keys")

const oneBucket = `
preset: none
endpoints: {mcp: {paths: [/mcp]}}
max_callers: %d
buckets:
  calls: {match: {method: tools/call}, per: caller, %s}`

// fullBudgetCall is a call that spends all that a flooded bucket gives one caller.
var fullBudgetCall = load.Text.Call("costly", 130)

// A flood sends one call from each of many new callers, to a bucket in which caller 0 has exhausted its budget.
type flood struct {
	proxy
	next int // the next new caller

	mu     sync.Mutex
	sample []int // one in a hundred of the callers that were admitted
}

func newFloodPolicy() string {
	return fmt.Sprintf(oneBucket, *maxCallers, "limit: 5, window: 31d, cost: {costly: 5}")
}

func startFlood(t *testing.T, limiter harness.Limiter) *flood {
	const limit = 5
	f := &flood{proxy: startProxy(t, harness.NewestEnvoy, limiter, load.StartTestUpstream(t)), next: 1}
	for range limit {
		f.expectFirstCaller(admitted)
	}
	return f
}

func (f *flood) expectFirstCaller(expected string) {
	f.t.Helper()
	conn := load.NewConns(f.addr, 1, false)[0]
	defer load.Close(conn)
	if err := expectVerdict(conn, newRequest(0, smallCall), expected); err != nil {
		f.t.Fatalf("after %d other callers: %v", f.next-1, err)
	}
}

// getFloodPace spreads eleven times max_callers over the run.
func getFloodPace(calls int) load.Pace {
	return load.Pace{MinCalls: calls, Rate: 1 + int(11*float64(*maxCallers)/duration.Seconds())}
}

// send has that many new callers make one call each, and returns the fraction that was rejected.
func (f *flood) send(callers int, body []byte) float64 {
	f.t.Helper()
	var rejections atomic.Int64
	f.next += f.run(getFloodPace(callers), func(conn *load.Conn, n int) error {
		response, err := conn.Do(newRequest(f.next+n, body))
		switch {
		case getVerdict(response) != admitted:
			rejections.Add(1)
		case n%100 == 0:
			f.mu.Lock()
			defer f.mu.Unlock()
			f.sample = append(f.sample, f.next+n)
		}
		return err
	})
	f.expectFirstCaller(rejected)
	return float64(rejections.Load()) / float64(callers)
}

// fillTable sends max_callers new callers, who must fit.
func (f *flood) fillTable(body []byte) {
	empty := f.getHeapSize()
	early := f.send(*maxCallers, body)
	shared := f.getHeapSize() - empty
	f.t.Logf("%d live callers add %.1f MiB of shared data to Envoy's heap, and %.3f%% are rejected early",
		*maxCallers, shared, 100*early)
	if shared >= 8 || early >= 0.001 {
		f.t.Error("expected under 8 MiB and under 0.1%")
	}
}

// sendSecondHalf sends the second half of the flood, during which memory must not grow.
func (f *flood) sendSecondHalf(body []byte) {
	vm, heap := f.getVMSize(), f.getHeapSize()
	f.send(5**maxCallers, body)
	f.expectStableVM(vm)
	f.expectNoGrowth("Envoy's heap", heap, f.getHeapSize(), 2)
}

func TestFlood_BoundedMemory(t *testing.T) {
	t.Parallel()
	f := startFlood(t, harness.Limiter{Policy: newFloodPolicy()})
	f.fillTable(smallCall)
	f.send(4**maxCallers, smallCall)
	f.sendSecondHalf(smallCall)

	fraction := f.send(*maxCallers/20, smallCall)
	t.Logf("after the flood, %.2f%% of new callers are rejected", 100*fraction)
	if fraction > 0.01 {
		t.Error("expected at most 1%")
	}
}

// The server accepts every key of this flood, so a full table must either reset an exhausted budget or reject a new
// caller. It must do the latter. The fraction of new callers that is admitted is logged, not asserted.
func TestFlood_KeepsExhaustedBudgets(t *testing.T) {
	t.Parallel()
	// Most of this flood is rejected. Unless the module holds the headers, it delays each rejection by seconds.
	f := startFlood(t, harness.Limiter{Policy: newFloodPolicy() + "\nhold_headers: true", StopIteration: true})
	var spent []int
	measure := func(times int) {
		spent = append(spent, f.sample...)
		fraction := f.send(*maxCallers/100, smallCall)
		f.sample = nil // These new callers have spent only part of a budget.
		t.Logf("after a flood of %d times max_callers, %.1f%% of new callers are admitted", times, 100*(1-fraction))
	}
	f.fillTable(fullBudgetCall)
	measure(1)
	for times := 2; times <= 5; times++ {
		f.send(*maxCallers, fullBudgetCall)
		measure(times)
	}
	f.sendSecondHalf(fullBudgetCall)
	measure(10)

	f.run(getFloodPace(len(spent)), func(conn *load.Conn, n int) error {
		return expectVerdict(conn, newRequest(spent[n], smallCall), rejected)
	})
	t.Logf("all of a sample of %d callers who had spent their budgets are still rejected", len(spent))
}
