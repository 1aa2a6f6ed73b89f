package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
)

// A runner sends one case's traffic through one arm, and keeps what it measured.
type runner struct {
	arm
	conns       []*load.Conn
	sent        atomic.Int64 // including the warm-up
	firstCaller int          // for a case with callsPerCaller: the first unused caller, so that no budget starts exhausted

	cpu       []float64 // µs per request, by round
	latencies []time.Duration
	callouts  int
}

// A measurement is one arm's result in one case.
type measurement struct {
	cpu, spread float64         // µs per request above the chain with no filter: the median over rounds, and half the interquartile range
	latencies   []time.Duration // sorted
	callouts    float64         // per 1,000 calls
}

// measure runs a case and returns its measurements by arm. The arms alternate in short rounds, so that background load
// affects all of them equally.
func (r *testbed) measure(c benchCase, rounds int, duration time.Duration) (map[string]measurement, error) {
	body := c.newBody("search")
	pace := load.Pace{Duration: duration, MinCalls: c.connections, Rate: c.rate}
	if c.rate > 0 {
		pace.Duration *= 5
	}
	var runners []*runner
	for _, a := range c.arms {
		run := &runner{arm: a, conns: load.NewConns(r.getAddr(c.timedChain(a)), c.connections, c.http2), firstCaller: r.newCallers()}
		defer load.Close(run.conns...)
		if err := r.warmUp(c, run, body, duration); err != nil {
			return nil, fmt.Errorf("%s: %w", a.name, err)
		}
		runners = append(runners, run)
	}
	if err := load.WaitUntilIdle(r.envoy.Pid()); err != nil {
		return nil, err
	}
	var counted []int
	for round, stable := 0, false; !stable && round < 3*rounds; round++ {
		for i := range runners {
			run := runners[(round+i)%len(runners)]
			if err := r.runRound(c, run, body, pace); err != nil {
				return nil, fmt.Errorf("%s: %w", run.name, err)
			}
		}
		counted, stable = selectStableRounds(runners, rounds)
	}

	results := map[string]measurement{}
	for _, run := range runners {
		if err := r.verifyCharged(c, run); err != nil {
			return nil, fmt.Errorf("%s: %w", run.name, err)
		}
		var added []float64
		for _, round := range counted {
			cpu := run.cpu[round]
			if base := runners[len(runners)-1]; base.name == noFilter && run != base {
				cpu -= base.cpu[round]
			}
			added = append(added, cpu)
		}
		slices.Sort(added)
		slices.Sort(run.latencies)
		results[run.name] = measurement{
			cpu: quantile(added, 0.5), spread: (quantile(added, 0.75) - quantile(added, 0.25)) / 2,
			latencies: run.latencies, callouts: 1000 * float64(run.callouts) / float64(len(run.latencies)),
		}
	}
	return results, nil
}

// selectStableRounds returns the n rounds with the lowest mean slowdown of the arms against their own best round, and
// whether that slowdown is under 5% in all n. Background load can only add time.
func selectStableRounds(runners []*runner, n int) (rounds []int, stable bool) {
	slowdown := make([]float64, len(runners[0].cpu))
	for round := range slowdown {
		for _, run := range runners {
			slowdown[round] += run.cpu[round] / slices.Min(run.cpu) / float64(len(runners))
		}
		rounds = append(rounds, round)
	}
	if len(rounds) < n {
		return rounds, false
	}
	slices.SortFunc(rounds, func(a, b int) int { return cmp.Compare(slowdown[a], slowdown[b]) })
	return rounds[:n], slowdown[rounds[n-1]] < 1.05
}

func quantile[T any](sorted []T, q float64) T { return sorted[int(q*float64(len(sorted)-1)+0.5)] }

// warmUp verifies that the arm enforces its limit, and then runs it until its caches, heap and table are in steady
// state.
func (r *testbed) warmUp(c benchCase, run *runner, body []byte, duration time.Duration) error {
	if run.enforcesLimit {
		if err := r.verifyLimiting(c, run.arm); err != nil {
			return err
		}
	}
	if run.expectedCost > 0 {
		if err := r.verifyCost(c, run.arm); err != nil {
			return err
		}
	}
	pace := load.Pace{Duration: 2 * duration, MinCalls: c.connections}
	if run.enforcesLimit && c.size < kB {
		pace.MinCalls = max(c.callers, c.connections)
	}
	check := c.newCheck(run.arm)
	if c.rejected {
		check = func(load.Response) error { return nil } // the first calls spend the limit
	}
	_, err := run.send(c, body, pace, check)
	return err
}

func (run *runner) send(c benchCase, body []byte, pace load.Pace, check check) ([]time.Duration, error) {
	return load.Run(run.conns, pace, func(conn *load.Conn, _ int) error {
		n := int(run.sent.Add(1))
		callerIndex := n % c.callers
		if c.callsPerCaller > 0 {
			callerIndex += run.firstCaller + n/(c.callers*c.callsPerCaller)*c.callers
		}
		response, err := conn.Do(c.newRequest(callerIndex, body))
		if err != nil {
			return err
		}
		return check(response)
	})
}

// runRound times one round of one arm, and checks that the upstream received exactly the admitted calls.
func (r *testbed) runRound(c benchCase, run *runner, body []byte, pace load.Pace) error {
	served := r.upstream.Served.Load()
	callouts, err1 := r.countCallouts()
	before, err2 := load.GetCPUTime(r.listPids()...)
	latencies, err3 := run.send(c, body, pace, c.newCheck(run.arm))
	after, err4 := load.GetCPUTime(r.listPids()...)
	calloutsAfter, err5 := r.countCallouts()
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return err
	}
	expected := len(latencies)
	if c.rejected {
		expected = 0
	}
	if got := int(r.upstream.Served.Load() - served); got != expected {
		return fmt.Errorf("the server got %d complete calls, expected %d", got, expected)
	}
	run.cpu = append(run.cpu, float64(after-before)/1000/float64(len(latencies)))
	run.latencies = append(run.latencies, latencies...)
	run.callouts += calloutsAfter - callouts
	return nil
}
