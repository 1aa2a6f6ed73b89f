package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

const (
	replayTitle = "Replay"
	// minLinesPerSecond is the target, on one core.
	minLinesPerSecond = 300_000
)

// printReplay times `mcplimit replay` with the mcp preset. The first two logs differ only in their line count, and the
// last two only in their caller count, which shows which of the two determines memory use.
func printReplay() error {
	dir, err := os.MkdirTemp("", "mcplimit-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	printHeader(replayTitle, "The `mcp` preset on callers with API keys, with one thread. The best of three runs, by CPU time.",
		"Lines", "Callers", "Lines a second", "At least", "Peak memory, MiB")
	path := filepath.Join(dir, "access.log")
	for _, size := range []struct{ lines, callers int }{{200_000, 1000}, {2_000_000, 1000}, {2_000_000, 50_000}} {
		if err := writeAccessLog(path, size.lines, size.callers); err != nil {
			return err
		}
		var rate, mebibytes float64
		for range 3 {
			cpu, memory, err := timeReplay(path, size.lines)
			if err != nil {
				return err
			}
			rate = max(rate, float64(size.lines)/cpu.Seconds())
			mebibytes = max(mebibytes, memory)
		}
		target := fmt.Sprint(minLinesPerSecond)
		if rate < minLinesPerSecond {
			target += ", missed"
		}
		printRow(fmt.Sprint(size.lines), fmt.Sprint(size.callers), fmt.Sprintf("%.0f", rate), target, fmt.Sprintf("%.0f", mebibytes))
	}
	return nil
}

// writeAccessLog writes 500 requests a second in the generated format. A few callers send most of them, and each
// line comes up to two seconds late.
func writeAccessLog(path string, lines, callers int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	const format = "time=%s client=10.%d.%d.%d verb=POST host=mcp.example.com status=200 flags= ms=%d verdict=admitted %s " +
		"caller=key-%016[7]x endpoint=mcp caller_label=key-%016[7]x cost=1 limit=120 remaining=60 at=%d\n"
	calls := []string{
		"bucket=catalog class=catalog method=tools/list",
		"bucket=submission class=submission method=tools/call tool=search",
		"bucket=submission class=submission method=tools/call tool=get_document",
		"bucket=submission class=submission method=tools/call tool=create_issue",
	}
	out := bufio.NewWriter(file)
	random := rand.New(rand.NewPCG(1, 2))
	endTime := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for range lines {
		endTime = endTime.Add(2 * time.Millisecond)
		ms := random.IntN(2000)
		startTime := endTime.Add(-time.Duration(ms) * time.Millisecond)
		callerIndex := int(random.Float64() * random.Float64() * float64(callers))
		label := rand.NewPCG(uint64(callerIndex), 0).Uint64()
		fmt.Fprintf(out, format, startTime.Format("2006-01-02T15:04:05.000Z"), callerIndex>>16, callerIndex>>8&255, callerIndex&255, ms,
			calls[random.IntN(len(calls))], label, startTime.UnixMicro()+150)
	}
	return errors.Join(out.Flush(), file.Close())
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// timeReplay fails unless every line was used.
func timeReplay(path string, lines int) (cpu time.Duration, mebibytes float64, _ error) {
	cmd := exec.Command(harness.CommandPath(), "replay", "mcp", path, "--json")
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, 0, err
	}
	// The peak that the kernel reports after the exit would include this process's own.
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		peak := peakMemory.FindSubmatch(status)
		if peak == nil {
			break
		}
		kibibytes, _ := strconv.ParseFloat(string(peak[1]), 64)
		mebibytes = kibibytes / 1024
		time.Sleep(2 * time.Millisecond)
	}
	var report struct{ Lines struct{ Used int } }
	if err := errors.Join(cmd.Wait(), json.Unmarshal(output.Bytes(), &report)); err != nil {
		return 0, 0, err
	}
	if report.Lines.Used != lines {
		return 0, 0, fmt.Errorf("replay used %d of %d lines", report.Lines.Used, lines)
	}
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), mebibytes, nil
}
