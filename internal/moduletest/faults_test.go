package moduletest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

func (g *gateway) upgradeModule() {
	g.t.Helper()
	if err := g.Upgrade(); err != nil {
		g.t.Fatalf("%v: %v", err, g.Logs)
	}
}

func TestCounters_SurviveReloadUpgradeAndTrap(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		policy := buildPolicy("b: {per: caller, limit: 7, window: 1h, algorithm: " + algorithm + "}")
		g, r := startGateway(t, policy), newToolCall("a").withKey("k")
		for _, change := range []func(){
			func() { g.reloadPolicy(policy + "base: 5") },
			func() { g.reloadPolicy(policy + "max_callers: 10") },
			func() { g.reloadPolicy(strings.Replace(policy, "{b: {", "{a: {limit: 99}, b: {match: {tool: a}, ", 1)) },
			g.upgradeModule,
			g.Workers[0].Kill,
			g.Workers[1].Kill,
		} {
			g.requireAdmitted(1, r)
			change()
		}
		g.requireRemaining(1, r, "b")
		g.reloadPolicy(strings.Replace(policy, "limit: 7", "limit: 9", 1))
		g.requireRemaining(2, r, "b")
		// A change of window starts a new counter.
		g.reloadPolicy(strings.Replace(policy, "1h", "2h", 1))
		g.requireRemaining(7, r, "b")
	})
}

func TestInFlight_PermitSurvivesReloadAndUpgrade(t *testing.T) {
	g := startGateway(t, buildPolicy(singlePermitBucket))
	x := g.sendRequest(renderCall)
	g.reloadPolicy(buildPolicy(singlePermitBucket) + "base: 5")
	g.upgradeModule()
	g.advanceClock(5 * time.Minute)
	g.requireRejected(renderCall, "b")
	x.finish()
	g.requireAdmitted(1, renderCall)
}

func TestCounters_IgnoreWallClockSteps(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g := startGateway(t, buildPolicy("b: {limit: 1, algorithm: "+algorithm+"}"))
		for _, step := range []time.Duration{time.Hour + 7*time.Second, -400 * day} {
			wait := g.requireRemaining(1, newToolCall("a"), "b").getInt("retry-after")
			g.StepWallClock(step)
			g.Workers[0].Kill() // a new VM must ignore the step too
			for range g.Workers {
				g.requireRejected(newToolCall("a"), "b").requireFields(fields{"retry-after": wait})
			}
			g.advanceClock(time.Duration(wait) * time.Second)
		}
		g.requireAdmitted(1, newToolCall("a"))
	})
}

func TestCorruptValue_FailsClosedForOneWindow(t *testing.T) {
	for _, algorithm := range append([]string{"in_flight"}, windowAlgorithms...) {
		g := startGateway(t, buildPolicy("b: {limit: 2, window: 1m, algorithm: "+algorithm+"}"))
		runSubtests(g, map[string]func([]byte) []byte{
			"a newer format": func(value []byte) []byte { value[2]++; return value },
			"truncated":      func(value []byte) []byte { return value[:len(value)-1] },
			"garbage":        func([]byte) []byte { return bytes.Repeat([]byte{0xff}, 40) },
			"one byte":       func([]byte) []byte { return []byte("m") },
		}, func(corrupt func([]byte) []byte) {
			g.advanceClock(5 * time.Minute)
			g.sendRequest(newToolCall("a"))
			g.corruptWrites(func() { g.sendRequest(newToolCall("a")).requireFields(fields{"reached_upstream": true}) }, corrupt)
			g.roundTrip(newToolCall("a")).requireFields(unavailableFields)
			g.advanceClock(50 * time.Second)
			g.roundTrip(newToolCall("a")).requireFields(unavailableFields)
			g.advanceClock(12 * time.Second)
			g.requireAdmitted(1, newToolCall("a"))
		})
	}
}

// corruptWrites runs action, and then applies corrupt to each value that it wrote to the store.
func (g *gateway) corruptWrites(action func(), corrupt func([]byte) []byte) {
	written := map[string]bool{}
	g.Store.Inject = func(write bool, key string) emulator.Fault {
		written[key] = written[key] || write
		return emulator.NoFault
	}
	action()
	g.Store.Inject = nil
	corruptedCount := 0
	for key, value := range g.Store.All() {
		if written[key] {
			g.Store.Put(key, corrupt(bytes.Clone(value)))
			corruptedCount++
		}
	}
	if corruptedCount == 0 {
		g.t.Fatal("the action wrote no value")
	}
}

func TestCorruptValue_RandomByte(t *testing.T) {
	for _, algorithm := range append([]string{"in_flight"}, windowAlgorithms...) {
		t.Run(algorithm, func(t *testing.T) {
			g, random := startGateway(t, buildPolicy("b: {limit: 3, window: 2s, algorithm: "+algorithm+"}"), withWorkers(1)), rand.New(rand.NewPCG(7, 8))
			g.requireAdmitted(1, newToolCall("a")) // so that only the counter's own value is written from here on
			for range 1000 {
				g.corruptWrites(func() { g.requireAdmitted(1, newToolCall("a")) }, func(value []byte) []byte {
					value[random.IntN(len(value))] = byte(random.Uint32())
					return value
				})
				g.roundTrip(newToolCall("a"))
				g.advanceClock(2 * time.Minute)
			}
			g.checkMetrics(map[string]int{"failures_total;cause=internal": 0})
		})
	}
}

func TestStore_WorkerStartedDuringFailureRecovers(t *testing.T) {
	g, r := startGateway(t, buildPolicy("b: {per: caller, limit: 3}")), newToolCall("a").withKey("k")
	g.requireAdmitted(2, r)
	g.injectFault(emulator.Failure)
	g.upgradeModule()
	g.roundTrip(r).requireFields(unavailableFields)
	g.injectFault(emulator.NoFault)
	g.requireRemaining(1, r, "b")
}

// Otherwise a caller who can make one bucket fail would bypass all the others.
func TestFailOpen_SkipsOnlyFailedBucket(t *testing.T) {
	g := startGateway(t, buildPolicy("running: {per: tool, limit: 1, algorithm: in_flight}, calls: {per: caller, limit: 2}")+"on_failure: open\nmax_callers: 1")
	for i := range 32 {
		g.sendRequest(newToolCall(formatName(i)).withKey(formatName(i))).requireFields(fields{"log.verdict": "admitted"})
	}
	g.requireAdmitted(2, newToolCall("a").withKey("k")).requireFields(fields{"log.cause": "table_full"})
	g.requireRejected(newToolCall("a").withKey("k"), "calls")
}

func TestInFlight_UnreleasedPermitExpires(t *testing.T) {
	g := startGateway(t, buildPolicy(singlePermitBucket))
	x := g.sendRequest(renderCall)
	g.injectFault(emulator.Failure)
	x.finish()
	g.injectFault(emulator.NoFault)
	g.advanceClock(61 * time.Second)
	g.requireAdmitted(1, renderCall)
}

func TestMixedFaults_UnderLoad(t *testing.T) { runMixedFaults(t, 1, 3000) }

// runMixedFaults sends calls among reloads, upgrades, traps, store errors, clock steps and client disconnects. No limit
// may be exceeded, no stream may hang and no permit may leak.
func runMixedFaults(t *testing.T, seed uint64, steps int) {
	const limit, permits = 30, 4
	policy := buildPolicy(fmt.Sprintf(`
fixed: {match: {tool: fixed}, limit: %[1]d}, sliding: {match: {tool: sliding}, limit: %[1]d, algorithm: sliding},
global: {match: {tool: global}, limit: %[1]d, scope: global}, running: {limit: %[2]d, algorithm: in_flight}`, limit, permits))
	g, random := newFakeRLS().startGateway(t, policy, withWorkers(3)), rand.New(rand.NewPCG(seed, 0))
	faults := func(bool, string) emulator.Fault {
		if n := random.IntN(2000); n > 0 {
			return selectFault(n < 20, emulator.Failure) + selectFault(n > 1900, emulator.Conflict)
		}
		return emulator.Trap
	}
	var open []*exchange
	tools, admitted := []string{"fixed", "sliding", "global"}, map[string][]time.Time{}
	for range steps {
		g.Store.Inject = nil
		switch random.IntN(600) {
		case 0:
			g.upgradeModule()
		case 1, 2, 3:
			g.reloadPolicy(policy + fmt.Sprint("secret: 0123456789abcdef\nglobal: {cluster: ratelimit}\nbase: ", random.IntN(99)+1))
		case 4, 5, 6:
			g.StepWallClock(time.Duration(random.Int64N(int64(2*day))) - day)
		}
		g.Store.Inject = faults
		tool := tools[random.IntN(len(tools))]
		x := g.sendHeaders(newToolCall(tool).withChunkSize(40))
		if random.IntN(10) == 0 {
			x.Data(x.request.body[:random.IntN(len(x.request.body))], false)
			x.Close()
			continue
		}
		startedAt := g.clock.Now()
		if x.sendBody(); x.isPending() && random.IntN(10) == 0 {
			x.Close()
			continue
		}
		if g.advanceClock(400 * time.Millisecond); x.isPending() && x.getLogField("verdict") != "" {
			g.advanceClock(2 * time.Second) // the reset guard delays its rejection
		}
		if x.isPending() && !x.Orphaned() {
			t.Fatalf("the stream hangs: %v", x)
		}
		if x.reachedUpstream() {
			admitted[tool] = append(admitted[tool], startedAt)
		}
		if open = append(open, x); len(open) >= permits-1 {
			open[0].Respond(emulator.Response{Status: 200})
			open[0].Close()
			open = open[1:]
		}
	}
	for _, tool := range tools {
		times := admitted[tool]
		for i := limit; i < len(times); i++ {
			first, last := times[i-limit], times[i]
			if first.Truncate(time.Minute).Equal(last.Truncate(time.Minute)) || tool == "sliding" && last.Sub(first) < time.Minute {
				t.Fatalf("%s admitted %d calls from %v to %v", tool, limit+1, first, last)
			}
		}
		if len(times) < steps/20 {
			t.Errorf("%s admitted only %d calls", tool, len(times))
		}
	}
	g.Store.Inject = nil
	for _, x := range open {
		x.Close()
	}
	g.advanceClock(71 * time.Second) // until the reset penalty has expired too
	g.requireAdmitted(1, newRepeatedBatch(permits, newToolCall("other")))
}
