package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

const footprintTitle = "Footprint"

// printFootprint reports the fixed costs: the module's size, start-up times and the VM's memory.
func printFootprint() error {
	module, err := os.Stat(harness.ModulePath())
	if err != nil {
		return err
	}
	printHeader(footprintTitle, "", "Measure", "Value", "At most")
	size := float64(module.Size()) / mB
	printRow("Module size, MB", fmt.Sprintf("%.2f", size), formatBound(size, 6))
	return errors.Join(printLoadTime(), printOverridesLoadTime(), printMemory(), printCommandTime())
}

// startSingleArm starts an Envoy with only arm a, and no probe chain, which would add a VM.
func startSingleArm(a arm) (*testbed, benchCase, error) {
	a.enforcesLimit = false
	c := benchCase{arms: []arm{a}}.withDefaults()
	r, err := startTestbed(table{cases: []benchCase{c}})
	return r, c, err
}

func printLoadTime() error {
	arms := []arm{{}, {policy: "preset: mcp"}}
	if *otherModule != "" {
		arms = append(arms, arm{policy: "preset: mcp", module: *otherModule})
	}
	var wall, cpu [3]time.Duration
	for i, a := range arms {
		start := time.Now()
		r, _, err := startSingleArm(a)
		if err != nil {
			return err
		}
		wall[i] = time.Since(start)
		idleErr := load.WaitUntilIdle(r.envoy.Pid())
		cpu[i], err = load.GetCPUTime(r.envoy.Pid())
		r.stop()
		if err := errors.Join(idleErr, err); err != nil {
			return err
		}
	}
	printRow("Added to Envoy's start, s", fmt.Sprintf("%.2f", (wall[1]-wall[0]).Seconds()), "")
	printRow("CPU added to Envoy's start, s", fmt.Sprintf("%.2f", (cpu[1]-cpu[0]).Seconds()), "")
	if *otherModule != "" {
		ratio := (cpu[1] - cpu[0]).Seconds() / (cpu[2] - cpu[0]).Seconds()
		printRow("That against the other module", fmt.Sprintf("%.2f", ratio), formatBound(ratio, 1.25))
	}
	return nil
}

// printOverridesLoadTime reloads a running Envoy, whose VM has compiled the module already, with a policy that has
// no overrides and with one that has many.
func printOverridesLoadTime() error {
	r, c, err := startSingleArm(withOverrides(0))
	if err != nil {
		return err
	}
	defer r.stop()
	name := r.listeners[c.timedChain(c.arms[0])]
	for i, overrides := range []int{0, manyOverrides} {
		// A different limit makes Envoy treat each policy as new.
		listener := withOverrides(overrides).newListener(name, name, i+1, c.identity.jwt)
		if err := load.WaitUntilIdle(r.envoy.Pid()); err != nil {
			return err
		}
		start := time.Now()
		if err := r.envoy.Reload(listener); err != nil {
			return err
		}
		elapsed := time.Since(start).Seconds()
		printRow(fmt.Sprintf("Reload with %d overrides, s", overrides), fmt.Sprintf("%.2f", elapsed), formatBound(elapsed, 1))
	}
	return nil
}

// printMemory sends bodies of increasing size, the same number of each kind, through one VM, whose memory cannot
// shrink.
func printMemory() error {
	r, c, err := startSingleArm(newBucketArm(""))
	if err != nil {
		return err
	}
	defer r.stop()
	conns := load.NewConns(r.getAddr(c.timedChain(c.arms[0])), c.connections, false)
	defer load.Close(conns...)
	var before float64
	for _, size := range []int{40 * kB, 400 * kB, 4 * mB} {
		for _, kind := range load.Kinds {
			body := kind.Call("search", size)
			if _, err := load.Run(conns, load.Pace{MinCalls: 2 * len(conns)}, func(conn *load.Conn, n int) error {
				response, err := conn.Do(c.newRequest(n, body))
				return errors.Join(err, c.newCheck(newBucketArm(""))(response))
			}); err != nil {
				return err
			}
		}
		memories, err := load.GetVMMemorySizes(r.envoy.Pid())
		if err != nil {
			return err
		}
		mebibytes := float64(memories[0]) / (1 << 20)
		printRow(fmt.Sprintf("VM memory after bodies of %d KB, MiB", size/kB), fmt.Sprint(mebibytes), formatBound(mebibytes, before))
		before = mebibytes
	}
	return nil
}

// printCommandTime does not use harness.Command, whose pipes would add to the time.
func printCommandTime() error {
	command := harness.CommandPath()
	for _, args := range [][]string{{"--version"}, {"show", "mcp"}} {
		var elapsed []time.Duration
		for range 21 {
			start := time.Now()
			if err := exec.Command(command, args...).Run(); err != nil {
				return fmt.Errorf("mcplimit %s: %w", args[0], err)
			}
			elapsed = append(elapsed, time.Since(start))
		}
		slices.Sort(elapsed)
		printRow("`mcplimit "+strings.Join(args, " ")+"`, ms", fmt.Sprintf("%.1f", quantile(elapsed, 0.5).Seconds()*1000), "")
	}
	return nil
}
