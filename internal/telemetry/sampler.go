package telemetry

import (
	"strconv"
	"time"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// sampleInterval is the minimum time between two lines on one bucket or cause.
const sampleInterval = 10 * time.Second

// LogSampler writes events to Envoy's own log at a bounded rate, and counts the lines that it omits.
type LogSampler struct {
	host    Host
	samples map[sampleKey]*sample
}

// sampleKey has either a bucket or a cause.
type sampleKey struct {
	bucket *policy.Bucket
	cause  string
}

type sample struct {
	nextWriteAt counters.Time
	latestLine  []byte
	// lineCount is the number of lines since the last write, including latestLine.
	lineCount int
}

// NewLogSampler returns a sampler that writes to host.
func NewLogSampler(host Host) *LogSampler {
	return &LogSampler{host: host, samples: map[sampleKey]*sample{}}
}

// Add writes line, which describes e, or keeps a copy of it for Flush.
func (l *LogSampler) Add(e *Event, line []byte) {
	key := sampleKey{cause: e.Cause}
	if e.Cause == "" {
		key.bucket = e.Bucket
	}
	s := l.samples[key]
	if s == nil {
		s = new(sample)
		l.samples[key] = s
	}
	s.latestLine = append(append(s.latestLine[:0], "mcplimit: "...), line...)
	s.lineCount++
	l.writeIfDue(s, e.At)
}

// Flush writes the kept lines whose interval has passed.
func (l *LogSampler) Flush(now counters.Time) {
	for _, s := range l.samples {
		l.writeIfDue(s, now)
	}
}

func (l *LogSampler) writeIfDue(s *sample, now counters.Time) {
	if s.lineCount == 0 || now < s.nextWriteAt {
		return
	}
	if s.lineCount > 1 {
		s.latestLine = strconv.AppendInt(append(s.latestLine, " omitted="...), int64(s.lineCount-1), 10)
	}
	l.host.LogWarning(s.latestLine)
	s.lineCount = 0
	s.nextWriteAt = now + counters.Time(sampleInterval)
}
