package counters

import "time"

// fixedWindow stores the window's number and the count in it, in four bytes each.
type fixedWindow struct {
	// length is 0 if the windows are calendar months.
	length Time
	// cached is the window of the last lookup. Nearly every lookup is for the same window.
	cached Window
}

// windowAt returns the window that contains t.
func (f *fixedWindow) windowAt(t Time) *Window {
	if t < f.cached.Start || t >= f.cached.End {
		f.cacheWindow(t)
	}
	return &f.cached
}

func (f *fixedWindow) cacheWindow(t Time) {
	if f.length == 0 {
		f.cached = MonthAt(t)
	} else {
		f.cached = WindowAt(t, time.Duration(f.length))
	}
}

func (f *fixedWindow) readCount(state []byte, now Time) uint32 {
	if len(state) == 0 || uint64(byteOrder.Uint32(state)) < f.windowAt(now).number {
		return 0
	}
	return byteOrder.Uint32(state[4:])
}

func (f *fixedWindow) encode(dst []byte, count uint32, now Time) []byte {
	return byteOrder.AppendUint64(dst, uint64(count)<<32|f.windowAt(now).number)
}

func (f *fixedWindow) usage(state []byte, now Time) uint64 { return uint64(f.readCount(state, now)) }

func (f *fixedWindow) check(state []byte, c *Charge, now Time) Status {
	count := f.readCount(state, now)
	reset := time.Duration(f.windowAt(now).End - now)
	if count > c.Limit-c.Cost {
		return Status{Outcome: Rejected, Remaining: c.Limit - min(count, c.Limit), Reset: reset}
	}
	return Status{Remaining: c.Limit - c.Cost - count, Reset: reset}
}

func (f *fixedWindow) spend(dst, state []byte, c *Charge, now Time) []byte {
	c.RefundMark = now
	return f.encode(dst, f.readCount(state, now)+c.Cost, now)
}

func (f *fixedWindow) refund(dst, state []byte, c *Charge, now Time) []byte {
	if window := f.windowAt(now); c.RefundMark < window.Start || c.RefundMark >= window.End {
		return nil
	}
	count := f.readCount(state, now)
	return f.encode(dst, count-min(count, c.Cost), now)
}

func (f *fixedWindow) raiseWatermark(dst, watermark, evicted []byte, now Time) []byte {
	return f.encode(dst, max(f.readCount(watermark, now), f.readCount(evicted, now)), now)
}
