//go:build long

package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

const (
	rate             = 250 // calls a second, for each Envoy
	returningCallers = 499 // a prime, so that each caller makes every kind of call
)

// The default preset with limits out of reach, and a bucket for each algorithm and mode.
const soakPolicy = `
base: 1000000
identities: {plan: [{header: x-plan}]}
buckets:
  scarce:  {match: {tool: scarce}, limit: 20, window: 10s, algorithm: sliding}
  bursts:  {match: {tool: search}, per: [caller, tool], limit: 1000, algorithm: token_bucket}
  running: {match: {method: tools/call}, per: caller, limit: 1000, algorithm: in_flight}
  trial:   {match: {class: submission}, per: [caller, tool], limit: 2, window: 1s, shadow: true, cost: {scarce: 2}}
tiers:
  - {match: {plan: pro}, limits: {bursts: unlimited}}`

// A call sends one kind of request. n is its index in the run.
type call func(conn *load.Conn, n int) error

// newTrafficMix returns 1,000 calls, in which each kind has its share.
func newTrafficMix(addr string) (calls []call) {
	add := func(fraction int, c call) {
		for range fraction {
			calls = append(calls, c)
		}
	}
	post := func(fraction int, body []byte, verdicts ...string) {
		add(fraction, func(conn *load.Conn, n int) error {
			return expectVerdict(conn, newRequest(n%returningCallers, body), verdicts...)
		})
	}
	for _, kind := range load.Kinds {
		post(10, kind.Call("search", 15_000), admitted)
		post(2, kind.Call("search", 400_000), admitted)
		post(1, kind.Call("search", 4_000_000), admitted)
	}
	post(50, load.Text.Call("scarce", 130), admitted, rejected)
	post(1, load.Records.Call("scarce", 4_000_000), admitted, rejected)
	post(30, load.Batch(smallCall, 20), admitted)
	post(50, []byte(`{"jsonrpc":"2.0","id":"a","method":"tools/list"}`), admitted)
	post(50, []byte(`{"jsonrpc":"2.0","method":"notifications/initialized"}`), admitted)
	post(10, []byte(`{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/call"}`), malformed)
	post(10, smallCall[:100], malformed)

	add(100, func(conn *load.Conn, _ int) error { // a caller, an address and a tool never seen before
		n := rand.Int()
		return expectVerdict(conn, newRequest(n, load.Text.Call(fmt.Sprint("tool", n), 130)), admitted)
	})
	add(50, func(conn *load.Conn, n int) error {
		return expectVerdict(conn, newRequest(n%returningCallers, smallCall, [2]string{"X-Plan", "pro"}), admitted)
	})
	add(10, func(conn *load.Conn, n int) error {
		return expectVerdict(conn, newRequest(n%returningCallers, smallCall, load.Events), admitted)
	})
	add(50, func(conn *load.Conn, _ int) error {
		return expectVerdict(conn, load.Request{Path: "/other", Body: smallCall}, admitted)
	})
	http2, medium := load.NewConns(addr, 1, true)[0], load.Records.Call("search", 100_000)
	add(20, func(_ *load.Conn, n int) error {
		return expectVerdict(http2, newRequest(n%returningCallers, medium), admitted)
	})
	add(5, func(conn *load.Conn, n int) error { // the client disconnects during the response
		defer load.Close(conn)
		_, err := conn.Open(newRequest(n%returningCallers, smallCall))
		return err
	})
	add(5, func(_ *load.Conn, n int) error { // the client disconnects during its body
		conn, err := sendHalfRequest(addr, n%returningCallers, medium)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	post(1000-len(calls), smallCall, admitted)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(calls), func(i, j int) { calls[i], calls[j] = calls[j], calls[i] })
	return calls
}

// TestSoak requires correct responses, no trap, and no growth of the VMs in the second half of the run.
func TestSoak(t *testing.T) {
	t.Parallel()
	for _, version := range harness.EnvoyVersions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			runSoak(t, version)
		})
	}
}

func runSoak(t *testing.T, version string) {
	p := startProxy(t, version, harness.Limiter{Policy: soakPolicy}, load.StartTestUpstream(t))
	calls := newTrafficMix(p.addr)
	const tenths = 10
	var sizes, heaps []float64
	var sent int
	before, err1 := load.GetCPUTime(p.Pid())
	for range tenths {
		sent += p.run(load.Pace{Duration: *duration / tenths, Rate: rate}, func(conn *load.Conn, n int) error {
			return calls[(sent+n)%len(calls)](conn, sent+n)
		})
		sizes, heaps = append(sizes, p.getVMSize()), append(heaps, p.getHeapSize())
	}
	after, err2 := load.GetCPUTime(p.Pid())
	harness.RequireNoError(t, errors.Join(err1, err2))
	t.Logf("%d calls in %s, on %.2f of a core; the largest VM after each tenth: %.1f MiB",
		sent, *duration, float64(after-before)/float64(*duration), sizes)
	t.Logf("Envoy's heap, which holds the shared data, after each tenth: %.1f MiB", heaps)
	p.expectStableVM(sizes[tenths/2-1])
	for _, outcome := range []string{"admitted", "refused", "would_refuse"} {
		if p.sumStats(";outcome="+outcome) == 0 {
			t.Errorf("no call had the outcome %s", outcome)
		}
	}
}
