package load

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// GetCPUTime returns the CPU time of the processes, over all their threads. It reads each process's CPU clock, which
// counts nanoseconds; /proc/PID/stat counts hundredths of a second.
func GetCPUTime(pids ...int) (time.Duration, error) {
	var sum time.Duration
	for _, pid := range pids {
		var now unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|2), &now); err != nil { // the clock id that clock_getcpuclockid returns
			return 0, fmt.Errorf("CPU clock of process %d: %w", pid, err)
		}
		sum += time.Duration(now.Nano())
	}
	return sum, nil
}

// WaitUntilIdle waits until a process is idle. V8 may optimise a module on background threads.
func WaitUntilIdle(pid int) (err error) {
	poller := harness.Poller{Timeout: harness.Timeout, Interval: 50 * time.Millisecond}
	var previous, current time.Duration
	finished := poller.Poll(func() bool {
		previous = current
		current, err = GetCPUTime(pid)
		return err != nil || current-previous < poller.Interval/50
	})
	if !finished {
		return fmt.Errorf("process %d is still busy after %s", pid, poller.Timeout)
	}
	return err
}

// GetVMMemorySizes returns the size in bytes of each Wasm VM's linear memory in an Envoy, largest first.
// That memory holds all of a module's heap, stacks and data, and never shrinks.
//
// V8 reserves more than 4 GiB of addresses for each memory, and makes just its current size writable.
// So a memory is a writable mapping that an inaccessible one of over 4 GiB follows.
func GetVMMemorySizes(pid int) ([]int64, error) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return nil, err
	}
	var sizes []int64
	var writable, writableEnd uint64
	for line := range strings.Lines(string(maps)) {
		var start, end uint64
		var access string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access); err != nil {
			return nil, err
		}
		switch {
		case access == "rw-p":
			writable, writableEnd = end-start, end
		case access == "---p" && start == writableEnd && end-start > 4<<30:
			sizes = append(sizes, int64(writable))
		}
	}
	if len(sizes) == 0 {
		return nil, fmt.Errorf("process %d has no Wasm memory", pid)
	}
	slices.Sort(sizes)
	slices.Reverse(sizes)
	return sizes, nil
}
