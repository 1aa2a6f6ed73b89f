package counters

import (
	"slices"
	"time"
)

// slidingWindow keeps the spends of the last window, oldest first. To bound its size, it divides time into subwindows,
// sixty to a window. The spends of one subwindow are merged into a run, which has the time of the latest of them. A
// state has at most 64 runs, apart from those that Client.Reschedule has moved past the current window.
//
// It stores the newest run's time, then each run's distance from that and its count, in 8, 4 and 4
// bytes. Times are milliseconds, rounded up.
type slidingWindow struct {
	window int64
	runs   [3][]run // scratch space
}

type run struct {
	at    int64
	count uint32
}

const (
	subwindowsPerWindow = 60
	millisecond         = Time(time.Millisecond)
)

func ceilMilliseconds(t Time) int64 { return int64((t + millisecond - 1) / millisecond) }

func (s *slidingWindow) subwindowIndex(at int64) int64 { return at / (s.window / subwindowsPerWindow) }

func (s *slidingWindow) timeUntilExpiry(at int64, now Time) time.Duration {
	return time.Duration(Time(at+s.window)*millisecond - now)
}

// decode returns the unexpired runs and the sum of their counts. It uses s.runs[scratch] as their storage.
func (s *slidingWindow) decode(scratch int, state []byte, now Time) (runs []run, total uint64) {
	runs = s.runs[scratch][:0]
	if len(state) > 0 {
		newest := int64(byteOrder.Uint64(state))
		expired := int64(now/millisecond) - s.window
		for state = state[8:]; len(state) >= 8; state = state[8:] {
			r := run{at: newest - int64(byteOrder.Uint32(state)), count: byteOrder.Uint32(state[4:])}
			if r.at > expired && r.count > 0 {
				runs = append(runs, r)
				total += uint64(r.count)
			}
		}
	}
	s.runs[scratch] = slices.Grow(runs, 1)
	return s.runs[scratch], total
}

func (*slidingWindow) encode(dst []byte, runs []run) []byte {
	if len(runs) == 0 {
		return dst
	}
	newest := runs[len(runs)-1].at
	dst = byteOrder.AppendUint64(dst, uint64(newest))
	for _, r := range runs {
		dst = byteOrder.AppendUint64(dst, uint64(r.count)<<32|uint64(newest-r.at))
	}
	return dst
}

// appendRun appends r, or merges it into the last run if they share a subwindow.
func (s *slidingWindow) appendRun(runs []run, r run) []run {
	if last := len(runs) - 1; last >= 0 && s.subwindowIndex(runs[last].at) == s.subwindowIndex(r.at) {
		runs[last] = run{at: max(runs[last].at, r.at), count: runs[last].count + r.count}
		return runs
	}
	return append(runs, r)
}

func (s *slidingWindow) usage(state []byte, now Time) uint64 {
	_, total := s.decode(0, state, now)
	return total
}

func (s *slidingWindow) check(state []byte, c *Charge, now Time) Status {
	runs, total := s.decode(0, state, now)
	maxUsage := uint64(c.Limit - c.Cost)
	if total <= maxUsage {
		status := Status{Remaining: uint32(maxUsage - total), Reset: time.Duration(s.window) * time.Millisecond}
		if len(runs) > 0 {
			status.Reset = min(status.Reset, s.timeUntilExpiry(runs[0].at, now))
		}
		return status
	}
	// The charge fits once enough of the oldest runs have expired.
	remaining := c.Limit - uint32(min(total, uint64(c.Limit)))
	expiring := 0
	for total > maxUsage {
		total -= uint64(runs[expiring].count)
		expiring++
	}
	return Status{Outcome: Rejected, Remaining: remaining, Reset: s.timeUntilExpiry(runs[expiring-1].at, now)}
}

func (s *slidingWindow) spend(dst, state []byte, c *Charge, now Time) []byte {
	c.RefundMark = now
	return s.insert(dst, state, run{at: ceilMilliseconds(now), count: c.Cost}, now)
}

// insert adds a spend of any time, and keeps the runs in order.
func (s *slidingWindow) insert(dst, state []byte, spend run, now Time) []byte {
	runs, _ := s.decode(0, state, now)
	index := len(runs)
	for index > 0 && runs[index-1].at > spend.at && s.subwindowIndex(runs[index-1].at) != s.subwindowIndex(spend.at) {
		index--
	}
	later := append(s.runs[1][:0], runs[index:]...)
	s.runs[1] = later
	return s.encode(dst, append(s.appendRun(runs[:index], spend), later...))
}

func (s *slidingWindow) refund(dst, state []byte, c *Charge, now Time) []byte {
	return s.subtract(dst, state, run{at: ceilMilliseconds(c.RefundMark), count: c.Cost}, now)
}

// subtract removes a spend from the run that it was merged into, if that has not expired.
func (s *slidingWindow) subtract(dst, state []byte, spend run, now Time) []byte {
	runs, _ := s.decode(0, state, now)
	i := slices.IndexFunc(runs, func(r run) bool {
		return r.at >= spend.at && s.subwindowIndex(r.at) == s.subwindowIndex(spend.at)
	})
	if i >= 0 {
		runs[i].count -= min(runs[i].count, spend.count)
	}
	return s.encode(dst, runs)
}

// raiseWatermark returns the element-wise maximum of the spend timestamps of watermark and evicted, aligned at the
// newest spend. Keeping only the state with the higher usage would lose the other's newer spends.
func (s *slidingWindow) raiseWatermark(dst, watermark, evicted []byte, now Time) []byte {
	a, _ := s.decode(0, watermark, now)
	b, _ := s.decode(1, evicted, now)
	merged := s.runs[2][:0]
	for len(a)+len(b) > 0 {
		if len(a) == 0 {
			a, b = b, a
		}
		next := a[len(a)-1]
		if len(b) > 0 {
			next = run{at: max(next.at, b[len(b)-1].at), count: min(next.count, b[len(b)-1].count)}
			b = dropNewest(b, next.count)
		}
		a = dropNewest(a, next.count)
		merged = s.appendRun(merged, next)
	}
	slices.Reverse(merged)
	s.runs[2] = merged
	return s.encode(dst, merged)
}

func dropNewest(runs []run, count uint32) []run {
	last := len(runs) - 1
	runs[last].count -= count
	if runs[last].count == 0 {
		return runs[:last]
	}
	return runs
}
