// Package replay runs the requests of access logs through the filter's limiter, on the logs' clock.
//
// A log does not hold all of a request. A bucket that depends on missing data is skipped, and the report states every
// omission and assumption.
package replay

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Policy is a policy with the value of its secret, which is empty if that is not known.
type Policy struct {
	*policy.Policy
	SecretValue string
}

// Traffic is the requests of some logs. It must be closed.
type Traffic struct {
	log     accesslog.Log
	summary logSummary
}

// NewTraffic returns traffic with no requests.
func NewTraffic() *Traffic {
	t := &Traffic{summary: newLogSummary()}
	t.log.OnEntry = t.summary.record
	return t
}

// Add reads one log.
func (t *Traffic) Add(name string, file io.Reader) error {
	if err := t.log.Add(name, file); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// Close removes the traffic's temporary file.
func (t *Traffic) Close() error { return t.log.Close() }

// Options adjust a replay.
type Options struct {
	// Against is a policy to compare with, or nil.
	Against *Policy
	// Top is the length of each list of callers.
	Top int
	// Progress, if it is not nil, is called periodically with the number of requests replayed and their total.
	Progress func(done, all int)
}

// Replay evaluates all the requests under p.
func (t *Traffic) Replay(p Policy, options Options) (*Report, error) {
	if t.log.Lines.Requests == 0 {
		return nil, newNoRequestsError(t.log.Lines)
	}
	current := newSimulation(p, t)
	evaluate := func(e *accesslog.Entry) { current.evaluate(e) }
	var compared *comparison
	if options.Against != nil {
		old := newSimulation(*options.Against, t)
		compared = &comparison{old: old, current: current, callers: map[string]*Change{}}
		evaluate = compared.evaluate
	}
	if err := t.forEach(evaluate, options.Progress); err != nil {
		return nil, err
	}
	report := current.buildReport(options.Top)
	if report.Lines.Used == 0 {
		return nil, errors.New("no request belongs to an endpoint of the policy; its endpoints need the names that " +
			"the log has")
	}
	if compared != nil {
		report.Against = compared.buildReport(options.Top)
	}
	return report, nil
}

func (t *Traffic) forEach(evaluate func(*accesslog.Entry), progress func(done, all int)) error {
	const progressInterval = 4096
	done := 0
	return t.log.ForEach(func(e *accesslog.Entry) {
		evaluate(e)
		done++
		if progress != nil && done%progressInterval == 0 {
			progress(done, t.log.Lines.Requests)
		}
	})
}

// firstVersionHint explains the lines that have a verdict but no endpoint.
const firstVersionHint = "The first version of the filter wrote such lines, and they cannot be replayed"

func newNoRequestsError(lines accesslog.LineCounts) error {
	switch {
	case lines.Read == 0:
		return errors.New("the log is empty")
	case lines.WithoutTime > 0:
		return fmt.Errorf("no line with a verdict has a time (%d read); add time=%%START_TIME%% to the log's format",
			lines.Read)
	case lines.WithoutEndpoint > 0:
		return fmt.Errorf("no line is usable: %d of the %d read have a verdict but no `%s=`. %s; "+
			"use a log from the current version",
			lines.WithoutEndpoint, lines.Read, telemetry.KeyEndpoint, firstVersionHint)
	case lines.Corrupt > 0:
		return fmt.Errorf("every line with a verdict is corrupt (%d of %d read); the filter's fields must end the line",
			lines.Corrupt, lines.Read)
	default:
		return fmt.Errorf("no line has a verdict of the filter's (%d read); the log's format must end with "+
			"%%FILTER_STATE(%s:PLAIN)%%, or have it under the JSON key %q",
			lines.Read, accesslog.FilterStateKey, telemetry.FilterStateName)
	}
}

func convertToTime(sinceEpoch time.Duration) time.Time { return time.Unix(0, int64(sinceEpoch)).UTC() }
