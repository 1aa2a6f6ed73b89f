// Package policytest tests a policy. It reads a YAML list of requests, each with its expected verdict, and sends them
// through the filter on the emulator. docs/reference/command.md describes the format.
package policytest

import (
	"maps"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/policy"
)

// The limits of one file, so that a typo cannot make it run for hours.
const (
	maxMessages         = 1_000_000
	maxBatchSize        = 10_000
	maxDelayedResponses = 10_000
	maxReloads          = 100
	maxBytes            = 256 << 20
	maxBytesMessage     = "the requests and responses of a file may add up to at most 256 MiB"
	maxRunDuration      = 400 * 24 * time.Hour
)

// defaultStart is a Thursday and the first of a month, so that windows of a day, a week and a month begin with it.
var defaultStart = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// File is a file of cases that has been checked against its policy.
type File struct {
	initialPolicy *policy.Policy
	start         time.Time
	steps         []step
}

// A step is one item of the list.
type step func(*runner) error

// reader holds the state that earlier steps leave for the next one.
type reader struct {
	*File
	settings settings
	policy   *policy.Policy
	defaults fields
	now      time.Time

	// checkLimits compares these with the file's limits.
	messageCount, byteCount, delayedResponseCount, reloadCount int
}

// Read parses the cases for a policy. A validation error in them is a *policyfile.Error.
func Read(name string, data []byte, source *policyfile.Source) (*File, error) {
	roots, err := policyfile.ReadYAML(name, data)
	if err != nil {
		return nil, err
	}
	const sample = "such as `- {tool: search, expect: admitted}`"
	switch {
	case len(roots) == 0:
		const message = "the file is empty; write a list of cases, " + sample
		return nil, &policyfile.Error{File: name, Line: 1, Message: message}
	case len(roots) > 1:
		const message = "a second YAML document begins here, and the cases are one list"
		return nil, &policyfile.Error{File: name, Line: roots[1].Line, Message: message}
	}
	file := &document{name: name}
	list := file.newValue(roots[0], "", roots[0].Line)
	if list.node.Kind != yaml.SequenceNode {
		return nil, list.errorf("expected a list of cases, %s", sample)
	}
	r := &reader{File: &File{start: defaultStart}, now: defaultStart}
	if err := r.loadInitialPolicy(source); err != nil {
		return nil, err
	}
	for _, item := range list.readList() {
		r.readStep(item)
		r.checkLimits(item)
		if file.firstErr != nil {
			return nil, file.firstErr
		}
	}
	if r.messageCount == 0 {
		return nil, list.errorf("the file has no request, %s", sample)
	}
	return r.File, nil
}

// controlStepKeys are the keys of the steps that send nothing.
var controlStepKeys = []string{"wait", "at", "defaults", "reload"}

func (r *reader) readStep(item value) {
	step := item.readFields(slices.Concat(caseKeys, requestKeys, controlStepKeys)...)
	i := slices.IndexFunc(controlStepKeys, func(key string) bool { return step[key].isSet() })
	if i < 0 {
		r.readCase(item, step)
		return
	}
	kind := step[controlStepKeys[i]]
	if len(step) > 1 {
		kind.failf("is a step of its own; begin another with -")
	}
	switch kind.key {
	case "wait":
		delay := kind.readDuration()
		r.now = r.now.Add(delay)
		r.steps = append(r.steps, func(run *runner) error { return run.advance(delay) })
	case "at":
		r.readAt(kind)
	case "defaults":
		r.defaults = kind.readFields(requestKeys...)
		// Validate the defaults here, in case no request uses them.
		readAttributes(r.defaults)
		readHeaders(r.defaults["headers"])
		readUpstreamResponse(r.defaults["answer"])
	case "reload":
		r.reloadCount++
		r.readReload(kind)
	}
}

func (r *reader) readAt(at value) {
	when, ok := policy.ParseTime(at.readText())
	switch {
	case !ok || when.Year() < 2000 || when.Year() > 2100:
		at.failf("expected a time such as 2027-02-01T09:30:00Z, or a date such as 2027-02-01, from 2000 to 2100")
	case len(r.steps) == 0:
		r.start = when
	case when.Before(r.now):
		at.failf("the clock cannot go back from %s", r.now.UTC().Format(time.RFC3339Nano))
	}
	r.now = when
	r.steps = append(r.steps, func(run *runner) error { return run.advance(when.Sub(run.proxy.Clock.Now())) })
}

func (r *reader) checkLimits(item value) {
	switch {
	case r.messageCount > maxMessages:
		item.failf("a file may send at most %d messages", maxMessages)
	case r.byteCount > maxBytes:
		item.failf(maxBytesMessage)
	case r.delayedResponseCount > maxDelayedResponses:
		item.failf("at most %d requests of a file may have an `answer` with `after`", maxDelayedResponses)
	case r.reloadCount > maxReloads:
		item.failf("a file may have at most %d reloads", maxReloads)
	case r.now.Sub(r.start) > maxRunDuration:
		item.failf("a file may span at most %s; to start at another time, make `at` its first step",
			policy.FormatDuration(maxRunDuration))
	}
}

// withDefaults returns caseFields plus the defaults that it does not override. A case with any of messageKinds inherits
// none of messageKeys.
func (r *reader) withDefaults(caseFields fields) fields {
	merged := fields{}
	maps.Copy(merged, r.defaults)
	if slices.ContainsFunc(messageKinds, func(key string) bool { return caseFields[key].isSet() }) {
		for _, key := range messageKeys {
			delete(merged, key)
		}
	}
	maps.Copy(merged, caseFields)
	return merged
}
