package policytest

import (
	"fmt"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/emulator"
)

// Result is the result of one case.
type Result struct {
	Name     string `json:"name,omitempty"`
	Line     int    `json:"line"`
	Requests int    `json:"requests"`
	// Failure is nil if every request matched its expectation.
	Failure *Failure `json:"failure,omitempty"`
}

// Failure describes the first of a case's requests that differed.
type Failure struct {
	Request     int          `json:"request"` // from 1
	Time        time.Time    `json:"time"`
	Differences []Difference `json:"differences"`
	Log         string       `json:"log"`
	// Count is how many of the case's requests differed, this one included.
	Count int `json:"count"`
}

// Difference is one field that did not match. An absent value is "".
type Difference struct {
	Line     int    `json:"line"`
	Field    string `json:"field"`
	Expected string `json:"want"`
	Actual   string `json:"got"`
}

type runner struct {
	proxy      *explain.Proxy
	readSpends SpendsReader
	results    []*Result
	// lastResponseTime is when the last delayed response is due.
	lastResponseTime time.Time
	invariantErr     error
}

// Run sends the cases in order to one proxy, and returns a result for each. It is deterministic. secret is the value of
// the variable that the policy's secret names. An error means a bug in the filter.
func (f *File) Run(runtime explain.Runtime, secret string, readSpends SpendsReader) ([]*Result, error) {
	proxy, err := explain.StartProxy(f.initialPolicy, explain.Environment{Now: f.start, Secret: secret}, runtime)
	if err != nil {
		return nil, err
	}
	defer proxy.Close()
	r := &runner{proxy: proxy, readSpends: readSpends, lastResponseTime: f.start}
	for _, step := range f.steps {
		if err := step(r); err != nil {
			return nil, err
		}
	}
	return r.results, r.advance(r.lastResponseTime.Sub(proxy.Clock.Now()))
}

// advance advances the clock by delay. It returns an error if the filter has trapped or broken an invariant.
func (r *runner) advance(delay time.Duration) error {
	r.proxy.Clock.Advance(max(0, delay))
	if len(r.proxy.Traps) > 0 {
		return fmt.Errorf("the filter has crashed: %w", r.proxy.Traps[0])
	}
	return r.invariantErr
}

func (c *testCase) send(r *runner) error {
	result := &Result{Name: c.name, Line: c.line, Requests: c.countRequests()}
	r.results = append(r.results, result)
	for i := range c.repeat {
		if err := r.advance(c.every); err != nil {
			return err
		}
		r.runRequest(caseRequest{testCase: c, number: i + 1, expected: c.expect, result: result})
	}
	if c.then != nil {
		r.runRequest(caseRequest{testCase: c, number: c.countRequests(), expected: c.then, result: result})
	}
	return r.advance(0)
}

// A caseRequest is one of a case's requests.
type caseRequest struct {
	*testCase
	number   int
	expected expectation
	result   *Result
	sentAt   time.Time
}

// runRequest sends a request, and checks its outcome when it ends, which may be many steps later.
func (r *runner) runRequest(cr caseRequest) {
	cr.sentAt = r.proxy.Clock.Now()
	o := r.sendRequest(cr)
	if !o.upstreamMatchesVerdict(cr.request.Body) {
		r.invariantErr = fmt.Errorf("line %d: what the upstream received does not match the verdict %s",
			cr.line, o.getVerdict())
	}
	end := func() {
		cr.respond(o.stream)
		o.stream.Close()
		cr.checkOutcome(o)
	}
	if o.stream.Response != nil || cr.response.delay == 0 {
		end()
		return
	}
	r.proxy.Clock.After(cr.response.delay, end)
	if due := r.proxy.Clock.Now().Add(cr.response.delay); due.After(r.lastResponseTime) {
		r.lastResponseTime = due
	}
}

func (r *runner) sendRequest(cr caseRequest) *outcome {
	if !cr.expected.checksSpends() {
		return &outcome{stream: r.proxy.Send(cr.request)}
	}
	stream, spends := r.readSpends(r.proxy, cr.request)
	return &outcome{stream: stream, spends: spends}
}

// respond sends the upstream's response, unless the filter sent a local reply or the client disconnects.
func (c *testCase) respond(stream *emulator.Stream) {
	if stream.Response == nil && !c.response.clientDisconnects {
		stream.Respond(emulator.Response{Status: c.response.status, Headers: c.response.headers})
		stream.RespondData(c.responseBody, true)
	}
}

func (cr caseRequest) checkOutcome(o *outcome) {
	var differences []Difference
	for _, assertion := range cr.expected {
		if got := assertion.getActual(o); !assertion.matches(got, assertion.expected) {
			differences = append(differences, Difference{assertion.line, assertion.field, assertion.expected, got})
		}
	}
	if differences == nil {
		return
	}
	failure := &Failure{cr.number, cr.sentAt.UTC(), differences, explain.ReadLogFields(o.stream), 1}
	if earlier := cr.result.Failure; earlier != nil {
		// A rejection ends at once, so it may be checked before a call that was sent earlier.
		count := earlier.Count + 1
		if earlier.Request < failure.Request {
			failure = earlier
		}
		failure.Count = count
	}
	cr.result.Failure = failure
}
