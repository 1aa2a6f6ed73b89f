//go:build long && wasm_module

package moduletest

import (
	"fmt"
	"maps"
	"slices"
	"syscall"
	"testing"
	"time"
)

// Run these with: go test -tags long,wasm_module -count=1 -v -timeout 30m -run TestLong ./internal/moduletest

const defaultMaxCallers = 100000

func TestLong_Floods(t *testing.T) { runFloods(t, defaultMaxCallers) }

func TestLong_FullTable(t *testing.T) { runFullTable(t, defaultMaxCallers) }

func TestLong_Bodies(t *testing.T) { runBodies(t, 50) }

func TestLong_OpenStreams(t *testing.T) { runOpenStreams(t, 10000) }

func TestLong_MixedFaults(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", 2+seed), func(t *testing.T) { runMixedFaults(t, 2+seed, 10000) })
	}
}

// The times include the emulator's own work, so only their ratio applies to Envoy. Quadratic work would give 100.
func TestLong_CPUTimeIsLinearInBodySize(t *testing.T) {
	g := startGateway(t, "base: 100000", withWorkers(1))
	for _, name := range slices.Sorted(maps.Keys(requestShapes)) {
		small, _ := g.measureCPUTime(newShapedRequest(name, 400<<10))
		large, last := g.measureCPUTime(newShapedRequest(name, 4000<<10))
		ratio := float64(large) / float64(small)
		t.Logf("%-15s %8v, and %8v at ten times the size: ratio %4.1f, %s %s", name, small.Round(time.Microsecond), large.Round(time.Microsecond),
			ratio, last.getLogField("verdict"), last.getLogField("cause"))
		if last.getLogField("cause") == "too_many_resets" {
			t.Errorf("%s: the body was never read", name)
		}
		if ratio > 20 {
			t.Errorf("%s: ten times the size took %.0f times as long", name, ratio)
		}
	}
	g.checkMemoryLimit()
}

// measureCPUTime returns the minimum CPU time of several runs of the request.
func (g *gateway) measureCPUTime(r request) (minCPUTime time.Duration, last *exchange) {
	readCPUTime := func() time.Duration {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			g.t.Fatal(err)
		}
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	minCPUTime = time.Hour
	for range 15 {
		received := make([]byte, 0, len(r.body)) // so that the server's buffer need not grow
		startedAt := readCPUTime()
		last = g.sendHeaders(r)
		last.Upstream.Body = received
		last.sendBody()
		minCPUTime = min(minCPUTime, readCPUTime()-startedAt)
		last.Close()
		g.advanceClock(2 * time.Minute) // so that the reset guard does not block the caller
	}
	return minCPUTime, last
}
