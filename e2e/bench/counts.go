package main

import (
	"fmt"
	"os"
	"strconv"

	"github.com/mcplimit/mcplimit/e2e/harness"
	"github.com/mcplimit/mcplimit/internal/build/postlink/training"
	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
	"github.com/mcplimit/mcplimit/internal/build/workload"
	host "github.com/mcplimit/mcplimit/internal/emulator/wasm"
)

const countsTitle = "Counts"

// printCounts prints the two quantities that determine a small call's cost on any processor: the number of ABI calls,
// and the size of the code that runs. The module runs in the emulator, so the counts are deterministic.
func printCounts() error {
	printHeader(countsTitle, "One admitted call on HTTP/1.1. Code that runs twice counts once.",
		"Case", "Arm", "Entries", "Host calls", "ABI calls", "Function calls", "Functions", "KB of code run")
	err := printCountsOf(mcplimitArm, harness.ModulePath())
	if err == nil && *otherModule != "" {
		err = printCountsOf(otherArm, *otherModule)
	}
	return err
}

func printCountsOf(arm, path string) error {
	file, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	code, err := wasm.Parse(file)
	if err != nil {
		return err
	}
	var counter host.CallCounter
	module, err := host.CompileCounted(file, &counter)
	if err != nil {
		return err
	}
	sizes, err := training.MeasureExecutedBytes(code)
	if err != nil {
		return err
	}
	for i, c := range workload.Cases {
		if err := c.Run(module.Engine, counter.Reset); err != nil {
			return fmt.Errorf("%s: %w", countsTitle, err)
		}
		printRow(append([]string{c.Name, arm}, formatCountCells(&counter, sizes[i])...)...)
	}
	return nil
}

func formatCountCells(counter *host.CallCounter, size int) (cells []string) {
	calls := 0
	for _, times := range counter.CallsByFunction {
		calls += times
	}
	for _, n := range []int{counter.Entries, counter.HostCalls, counter.Entries + counter.HostCalls, calls, len(counter.CallsByFunction)} {
		cells = append(cells, strconv.Itoa(n))
	}
	return append(cells, fmt.Sprintf("%.1f", float64(size)/kB))
}
