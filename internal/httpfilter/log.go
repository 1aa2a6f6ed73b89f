package httpfilter

import (
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// streamLog reports one stream's verdicts to the access log, the sampled log and the metrics.
type streamLog struct {
	filter      *Filter
	host        StreamHost
	request     *Request
	reservation *ratelimit.Reservation
	// line is what the access log has, if the policy logs outcomes.
	line []byte
	streamLogState
}

type streamLogState struct {
	// hasVerdict reports that the access log has a verdict that "admitted" must not replace.
	hasVerdict bool
	// hasFailure reports that a failure was logged. Only a request's first one is.
	hasFailure bool
	// verdictLength is the length of line without its outcome, or 0 while line is not set.
	verdictLength int
	unread        telemetry.UnreadCause
}

// writeLine sets the access log's fields to those of a verdict.
func (l *streamLog) writeLine(fields []byte) {
	if l.filter.mode.logsOutcome {
		l.verdictLength = len(fields)
		l.line = l.appendOutcome(append(l.line[:0], fields...))
		fields = l.line
	}
	l.host.SetFilterState(telemetry.FilterStateName, fields)
}

func (l *streamLog) appendOutcome(line []byte) []byte {
	f := l.filter
	f.quotaCharges = l.reservation.AppendQuotaCharges(f.quotaCharges[:0])
	return telemetry.AppendOutcome(line, f.quotaCharges, l.unread)
}

// updateOutcome writes the access log's fields again, if a charge has changed.
func (l *streamLog) updateOutcome() {
	if l.verdictLength == 0 {
		return
	}
	f := l.filter
	f.buffer = l.appendOutcome(f.buffer[:0])
	if string(f.buffer) != string(l.line[l.verdictLength:]) {
		l.line = append(l.line[:l.verdictLength], f.buffer...)
		l.host.SetFilterState(telemetry.FilterStateName, l.line)
	}
}

func (l *streamLog) logUnread(cause telemetry.UnreadCause) {
	l.unread = cause
	l.filter.metrics.Increment(l.filter.metrics.UnreadResponses[cause])
}

func (l *streamLog) logAdmitted() {
	switch mode := &l.filter.mode; {
	case mode.logsAdmitted && !l.hasVerdict:
		event := telemetry.Event{Verdict: telemetry.Admitted, At: l.reservation.ReservedAt}
		l.writeLine(l.formatEvent(&event, l.reservation.Tightest))
	case mode.logsOutcome && l.verdictLength == 0: // the verdict is the first stage's
		l.writeLine(l.host.GetFilterState(telemetry.FilterStateName))
	default:
		l.updateOutcome()
	}
}

// logDecision logs an OverLimit or an Error, whether or not it is enforced.
func (l *streamLog) logDecision(d *ratelimit.Decision) {
	f := l.filter
	if d.Code == ratelimit.OverLimit {
		verdict := telemetry.OverLimitVerdict(f.policy, d.Charge.Bucket.Bucket)
		l.logEvent(&telemetry.Event{Verdict: verdict, At: d.At}, d.Charge)
		return
	}
	if l.hasFailure {
		return
	}
	l.hasFailure = true
	f.metrics.Increment(f.metrics.Failures[d.Cause])
	if l.request.IsRouted {
		l.logEvent(&telemetry.Event{Verdict: telemetry.Failed, Cause: string(d.Cause), At: d.At}, d.Charge)
	}
}

func (l *streamLog) logBadRequest(cause badrequest.Cause) {
	f := l.filter
	f.metrics.Increment(f.metrics.BadRequests[cause])
	l.logEvent(&telemetry.Event{Verdict: f.mode.badRequestVerdict, Cause: string(cause), At: f.Now()}, nil)
}

// logEvent logs a verdict other than admitted.
func (l *streamLog) logEvent(event *telemetry.Event, charge *ratelimit.Charge) {
	line := l.formatEvent(event, charge)
	l.hasVerdict = true
	if l.filter.mode.logsRejected {
		l.writeLine(line)
	}
	l.filter.sampler.Add(event, line)
}

// formatEvent completes event from charge, which may be nil, and formats it in the filter's scratch space. It leaves
// the charge's source selected, so that a local reply names the same tool.
func (l *streamLog) formatEvent(event *telemetry.Event, charge *ratelimit.Charge) []byte {
	f := l.filter
	r := l.request
	if charge != nil {
		event.Bucket = charge.Bucket.Bucket
		event.Cost = charge.Cost + charge.Refunded
		event.Limit = charge.Limit
		event.Remaining = charge.Remaining
		charge.SelectSource(&r.Call, r.Messages)
	}
	if len(f.policy.Arguments) > 0 {
		f.chargeCosts = f.chargeCosts[:0]
		for _, c := range l.reservation.Charges() {
			cost := c.Cost + c.Refunded
			f.chargeCosts = append(f.chargeCosts, telemetry.ChargeCost{Bucket: c.Bucket.Bucket, Cost: cost})
		}
		event.Charges = f.chargeCosts
	}
	f.buffer = telemetry.AppendEvent(f.buffer[:0], f.policy, &r.Call, r.Messages, event)
	if charge != nil && len(r.Messages) > 1 {
		charge.SelectSource(&r.Call, r.Messages)
	}
	return f.buffer
}
