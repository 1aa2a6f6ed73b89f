package replay

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Comparison lists the callers that a policy treats differently from an old one.
type Comparison struct {
	// NewlyRejected and NoLongerRejected count requests. Changed counts the callers with any such request.
	NewlyRejected    int `json:"newly_refused"`
	NoLongerRejected int `json:"no_longer_refused"`
	Changed          int `json:"changed_callers"`
	// Callers are those with the most such requests.
	Callers []Change `json:"callers"`
	// Old is the old policy's report.
	Old *Report `json:"old"`
}

// Change is how one caller is treated differently.
type Change struct {
	Caller           string `json:"caller"`
	Calls            int    `json:"calls"`
	NewlyRejected    int    `json:"newly_refused"`
	NoLongerRejected int    `json:"no_longer_refused"`
	// Buckets are those that reject these requests, under either policy.
	Buckets []string `json:"buckets"`
}

type comparison struct {
	old, current *simulation
	callers      map[string]*Change
}

// getCallerLabel prefers the label that does not depend on which bucket decided.
func getCallerLabel(e *accesslog.Entry) string {
	return cmp.Or(e.FindAttribute(policy.Caller, telemetry.IdentityLabels), e.Caller)
}

func (c *comparison) evaluate(e *accesslog.Entry) {
	before := c.old.evaluate(e)
	after := c.current.evaluate(e)
	label := getCallerLabel(e)
	change := c.callers[label]
	if change == nil {
		change = &Change{Caller: strings.Clone(label)}
		c.callers[change.Caller] = change
	}
	change.Calls++
	switch {
	case before == "" && after != "":
		change.NewlyRejected++
	case before != "" && after == "":
		change.NoLongerRejected++
	default:
		return
	}
	if bucket := cmp.Or(before, after); !slices.Contains(change.Buckets, bucket) {
		change.Buckets = append(change.Buckets, bucket)
	}
}

func (c *comparison) buildReport(top int) *Comparison {
	report := &Comparison{Callers: []Change{}, Old: c.old.buildReport(top)}
	// Such a request passes uncounted, which says nothing of the old limits if an endpoint was only renamed.
	if n := report.Old.Lines.OtherEndpoint; n > 0 {
		note := "No endpoint has the name in %s, so those requests are taken to pass."
		report.Old.Notes = append(report.Old.Notes, fmt.Sprintf(note, output.FormatCount(n, "line")))
	}
	for _, change := range c.callers {
		if len(change.Buckets) > 0 {
			report.NewlyRejected += change.NewlyRejected
			report.NoLongerRejected += change.NoLongerRejected
			report.Callers = append(report.Callers, *change)
		}
	}
	size := func(c Change) int { return c.NewlyRejected + c.NoLongerRejected }
	slices.SortFunc(report.Callers, func(x, y Change) int {
		return cmp.Or(size(y)-size(x), cmp.Compare(x.Caller, y.Caller))
	})
	report.Changed = len(report.Callers)
	report.Callers = report.Callers[:min(top, report.Changed)]
	return report
}
