package telemetry

// maxUnbuffered is the number of increments that go straight to the host between two calls of ResetRate.
const maxUnbuffered = 1000

// Counter is a metric that only increases.
type Counter struct{ id, buffered uint32 }

// metricBuffer saves ABI calls. A busy worker sums its increments and sends them at its next tick. An idle worker
// sends each at once, so its metrics never lag.
type metricBuffer struct {
	host            Host
	requestFlush    func()
	unbufferedCount int
	// dirty are the counters with buffered increments.
	dirty []*Counter
}

// Increment adds 1 to counter.
func (b *metricBuffer) Increment(counter *Counter) {
	counter.buffered++
	if counter.buffered == 1 {
		b.sendOrBuffer(counter)
	}
}

func (b *metricBuffer) sendOrBuffer(counter *Counter) {
	if b.unbufferedCount < maxUnbuffered {
		b.unbufferedCount++
		b.send(counter)
		return
	}
	b.dirty = append(b.dirty, counter)
	b.requestFlush()
}

func (b *metricBuffer) send(counter *Counter) {
	amount := counter.buffered
	counter.buffered = 0
	b.host.IncrementCounter(counter.id, amount)
}

// Flush sends the buffered increments.
func (b *metricBuffer) Flush() {
	// The host call can panic, so each counter leaves the list before it is sent.
	for last := len(b.dirty) - 1; last >= 0; last-- {
		counter := b.dirty[last]
		b.dirty = b.dirty[:last]
		b.send(counter)
	}
}

// ResetRate starts a new period, in which the first maxUnbuffered increments are sent at once.
func (b *metricBuffer) ResetRate() { b.unbufferedCount = 0 }
