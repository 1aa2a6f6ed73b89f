package httpfilter

import (
	"time"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/intrusive"
	"github.com/mcplimit/mcplimit/internal/overload"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
)

// timerReason is why a stream's one timer is running.
type timerReason uint8

const (
	timerStopped timerReason = iota
	// timerBodyTimeout runs while the request's body is incomplete, unless another reason replaces it.
	timerBodyTimeout
	// timerForwardHeaders ends the delay of held headers; see Stream.mustDelayHeaders.
	timerForwardHeaders
	// timerBufferEvicted rejects a stream whose buffer was evicted during another stream's callback.
	timerBufferEvicted
	// timerLocalReply sends a local reply that is delayed, or that can no longer wait for the request's end.
	timerLocalReply
)

type timer struct {
	reason timerReason
	// expiresAt applies to every reason but timerBodyTimeout, for which bodyDeadline does.
	expiresAt    counters.Time
	bodyDeadline overload.BodyDeadline
	index        intrusive.Index
}

// busyPeriod is the tick period while some timer has an expiresAt, or some metric is buffered.
const busyPeriod = 200 * time.Millisecond

// scheduler runs the streams' timers on the filter's tick, and resumes the streams that are ready.
type scheduler struct {
	host        Host
	bodyTimeout time.Duration
	// idlePeriod is short enough to end a stalled body soon after its timeout.
	period, idlePeriod time.Duration
	timed              intrusive.Set[Stream]
	// ready are the streams to resume, oldest first.
	ready []StreamHost
}

func newScheduler(host Host, bodyTimeout time.Duration) scheduler {
	return scheduler{host: host, bodyTimeout: bodyTimeout, idlePeriod: min(ratelimit.RenewInterval, bodyTimeout/3)}
}

func (sc *scheduler) setTickPeriod(period time.Duration) error {
	if sc.period == period {
		return nil
	}
	err := sc.host.SetTickPeriod(period)
	if err == nil {
		sc.period = period
	}
	return err
}

// tickSoon and tickNow ignore an error, since the next regular tick then does the work.
func (sc *scheduler) tickSoon() { _ = sc.setTickPeriod(min(busyPeriod, sc.period)) }
func (sc *scheduler) tickNow()  { _ = sc.setTickPeriod(time.Millisecond) }

// startBodyTimer sets the stream's timer to timerBodyTimeout. An earlier body deadline continues.
func (sc *scheduler) startBodyTimer(s *Stream) {
	s.timer.reason = timerBodyTimeout
	sc.timed.Add(s, &s.timer.index)
}

// startTimer has the stream resumed at the first tick from expiresAt on.
func (sc *scheduler) startTimer(s *Stream, reason timerReason, expiresAt counters.Time) {
	s.timer.reason = reason
	s.timer.expiresAt = expiresAt
	sc.timed.Add(s, &s.timer.index)
	sc.tickSoon()
}

func (sc *scheduler) stopTimer(s *Stream) {
	s.timer.reason = timerStopped
	sc.timed.Remove(&s.timer.index)
}

// queueExpired adds the streams whose timers have expired to the ready ones, and sets the next tick's period.
func (sc *scheduler) queueExpired(now counters.Time) {
	period := sc.idlePeriod
	for s := range sc.timed.All() {
		switch {
		case s.timer.reason == timerBodyTimeout:
			if sc.checkBodyTimeout(s, now) {
				sc.ready = append(sc.ready, s.host)
			}
		case now >= s.timer.expiresAt:
			sc.ready = append(sc.ready, s.host)
		default:
			period = busyPeriod
		}
	}
	_ = sc.setTickPeriod(period) // on an error, ticks only come more often than needed
}

// checkBodyTimeout updates a stream's body deadline, and reports whether it has passed.
func (sc *scheduler) checkBodyTimeout(s *Stream, now counters.Time) bool {
	r := &s.Request
	// While the stream waits for the rate limit service, it is the proxy that does not read.
	if s.state == stateReservingAttempt || s.state == stateReservingCall {
		s.timer.bodyDeadline.Restart()
	}
	forwardedBytes := 0
	// A client that withholds only the end of its request must not keep a permit longer for its body's size.
	holdsPermitsForCompleteJSON := s.state == stateAdmitted && s.Reservation.HoldsPermits()
	if s.headersForwarded && !r.isBufferedLater && s.state != stateAwaitingReply && !holdsPermitsForCompleteJSON {
		forwardedBytes = r.receivedBytes
	}
	r.timedOut = s.timer.bodyDeadline.IsExpired(r.receivedBytes, forwardedBytes, sc.bodyTimeout, now)
	return r.timedOut
}

// resumeReady must be called at most once in a callback. Envoy runs the filter chains of resumed streams in nested
// calls, so a few hundred at once would overflow the VM's stack. The rest wait for another tick, which comes at once.
func (sc *scheduler) resumeReady() {
	const maxResumed = 32
	if len(sc.ready) > maxResumed {
		sc.tickNow()
	}
	for range min(len(sc.ready), maxResumed) {
		next := sc.ready[0]
		sc.ready = sc.ready[1:]
		next.Resume()
	}
}
