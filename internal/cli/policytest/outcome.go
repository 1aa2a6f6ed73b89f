package policytest

import (
	"slices"
	"strconv"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// The verdicts that the access log does not have.
const (
	// unmatched is the verdict if no endpoint matches. It is not "admitted", so that a wrong URL fails its case.
	unmatched telemetry.Verdict = "unmatched"
	// usageReply is the verdict on a request to a usage endpoint.
	usageReply telemetry.Verdict = "answered"
)

// listVerdicts returns the verdicts that a case may expect.
func listVerdicts() (names []string) {
	for _, verdict := range append(slices.Clone(accesslog.Verdicts), usageReply, unmatched) {
		names = append(names, string(verdict))
	}
	return names
}

// An outcome is the result of one request.
type outcome struct {
	stream *emulator.Stream
	// spends are the sorted names of the buckets that admitted it. They are read only if the case asserts them.
	spends []string
}

func (o *outcome) getVerdict() telemetry.Verdict {
	logged := telemetry.Verdict(newLogFieldGetter(telemetry.KeyVerdict)(o))
	switch {
	case (logged == "" || logged == telemetry.Admitted) && o.stream.Response != nil && o.stream.Response.Local:
		return usageReply
	case logged == "":
		return unmatched
	}
	return logged
}

// upstreamMatchesVerdict reports whether the upstream received body exactly if the verdict says so. A mismatch is a bug
// in the filter; no policy can cause one.
func (o *outcome) upstreamMatchesVerdict(body string) bool {
	upstream := o.stream.Upstream
	switch o.getVerdict() {
	case telemetry.Admitted, telemetry.WouldReject, unmatched:
		return upstream.Ended && string(upstream.Body) == body
	case telemetry.Failed: // on_failure decides
		return true
	}
	return !upstream.Ended && len(upstream.Body) == 0
}

func (o *outcome) getStatus() string {
	if o.stream.Response == nil {
		return ""
	}
	return strconv.Itoa(o.stream.Response.Status)
}

func (o *outcome) getBody() string {
	if o.stream.Response == nil {
		return ""
	}
	return o.stream.Response.Body
}

func newHeaderGetter(name string) func(*outcome) string {
	return func(o *outcome) string {
		if o.stream.Response == nil {
			return ""
		}
		return o.stream.Response.Headers.Get(name)
	}
}

func newLogFieldGetter(name string) func(*outcome) string {
	return func(o *outcome) string { return accesslog.FindField(explain.ReadLogFields(o.stream), name) }
}

// newFinalChargeGetter returns a getter of the sum of a request's charges to a quota, with the adjustments of tasks.
func newFinalChargeGetter(bucketName string) func(*outcome) string {
	return func(o *outcome) string {
		var total int64
		for name, amount := range accesslog.ParseCharges(newLogFieldGetter(telemetry.KeyCharges)(o)) {
			if name == bucketName {
				total += amount
			}
		}
		return strconv.FormatInt(total, 10)
	}
}
