// Package explain reports what a policy does to a request, by running the filter on the emulator.
package explain

import (
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/httpfilter"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/policy"
)

// Explanation describes how a policy handles a request.
type Explanation struct {
	// Endpoint is nil if none matches, and then the rest is empty.
	Endpoint *policy.Endpoint
	Site     string
	// A request that carries two credentials has two values of an identity, and may be in two tiers.
	Callers          []Caller
	Tiers, Overrides []string
	Messages         []Message
	Charges          []Charge

	// First is the result while every counter is empty.
	First Result
	// Rejected reports that First is a rejection. A local reply may also come from a usage endpoint.
	Rejected bool
	// AdmittedCount is how many such requests are admitted at one instant, and Next is the result of the one after
	// them. Next is nil if no enforced bucket limits the request, or if Rejected is true.
	AdmittedCount uint32
	Next          *Result
}

// Charge is a request's cost in one counter.
type Charge struct {
	Bucket *policy.Bucket
	Quota  policy.Quota
	Cost   uint32
	// UntilAccepted reports that the charge applies only until the server has accepted the request's credential.
	UntilAccepted bool
}

// Caller is an identity's value.
type Caller struct {
	Identity string            `json:"name"`
	Label    string            `json:"label"`
	Source   policy.SourceKind `json:"source"`
}

// Message is one JSON-RPC message. Name is its tool, prompt or resource.
type Message struct {
	Class  string `json:"class"`
	Method string `json:"method,omitempty"`
	Name   string `json:"name,omitempty"`
}

// Result is how a request ended.
type Result struct {
	Reply *emulator.Response // nil if the request was forwarded upstream
	Log   string             // the filter's access log fields
}

// Explain sends example to a proxy with a frozen clock: once with empty counters, and again after as many repeats as
// its tightest bucket admits. The upstream accepts each one.
func Explain(p *policy.Policy, env Environment, example Example) (*Explanation, error) {
	proxy, err := StartProxy(p, env, Runtime{Engine: emulator.Native, Workers: 1})
	if err != nil {
		return nil, err
	}
	defer proxy.Close()
	e := &Explanation{}
	first := proxy.Send(example)
	observeStream(first, example.Body, func(o *Observation) { *e = newExplanation(o) })
	e.First = finishRequest(first)
	enforced := slices.DeleteFunc(slices.Clone(e.Charges), func(s Charge) bool {
		return s.Bucket.Shadow || s.UntilAccepted
	})
	if e.Rejected || len(enforced) == 0 {
		return e, nil
	}
	e.AdmittedCount = math.MaxUint32
	for _, charge := range enforced {
		e.AdmittedCount = min(e.AdmittedCount, charge.Quota.Burst/charge.Cost)
	}
	if e.AdmittedCount > 1 {
		proxy.reserveRepeats(first, example.Body, e.AdmittedCount-1)
	}
	e.Next = new(finishRequest(proxy.Send(example)))
	return e, nil
}

// finishRequest responds to a request that reached the server. The stream stays open, so that it keeps its permits.
func finishRequest(stream *emulator.Stream) Result {
	result := Result{Log: ReadLogFields(stream)}
	if stream.Response != nil {
		reply := *stream.Response
		reply.Headers = reply.Headers.Without(":status")
		result.Reply = &reply
	} else {
		// With this header a CORS preflight is accepted too.
		headers := emulator.Headers{{"access-control-allow-methods", "*"}}
		stream.Respond(emulator.Response{Status: http.StatusOK, Headers: headers})
	}
	return result
}

// reserveRepeats charges count more requests like that of stream in one reservation. A limit may be a billion, which
// is too many to send.
func (p *Proxy) reserveRepeats(stream *emulator.Stream, body string, count uint32) {
	var r ratelimit.Reservation
	observeStream(stream, body, func(o *Observation) {
		r.Init(o.Filter.Limiter, func() {})
		if o.Filter.Limiter.TracksCredential(o.Call) {
			r.LoadCredentialStatus(o.Call, o.Filter.Now())
		}
		if o.Call.IsPreflight {
			r.AddCallerCharge(o.Filter.Preflights, o.Call)
		}
		r.AddAttempt(o.Call)
		r.AddCall(o.Call, o.Messages)
	})
	for _, c := range r.PendingCharges() {
		c.Cost = uint32(min(uint64(c.Cost)*uint64(count), math.MaxUint32))
	}
	for r.HasPendingCharges() && len(p.Traps) == 0 {
		stream.Inspect(func(f *httpfilter.Filter, _ *httpfilter.Stream) { f.Limiter.Reserve(&r, f.Now()) })
		p.Clock.Advance(0) // lets the rate limit service respond
	}
}

// newExplanation copies its data from o, so the result outlives o.
func newExplanation(o *Observation) Explanation {
	call := o.Call
	p := call.Classifier.Policy
	e := Explanation{Endpoint: call.Endpoint, Site: call.Field(policy.FieldSite), Rejected: o.Rejection != nil}
	for _, c := range o.Reservation.Charges() {
		b := c.Bucket.Bucket
		chargesOnlyNewCredentials := b.CountsCredentials || b != p.Preflights && b == p.Buckets[b.Index].NewPerAddress
		untilAccepted := chargesOnlyNewCredentials && o.Reservation.Credential.IsNew()
		e.Charges = append(e.Charges, Charge{b, c.Quota(), c.Cost, untilAccepted})
	}
	// A bucket that counts credentials makes equal charges to two counters, which are listed once.
	isDuplicate := func(a, b Charge) bool { return a == b && a.Bucket.CountsCredentials }
	e.Charges = slices.CompactFunc(e.Charges, isDuplicate)
	for candidate := range call.CandidateCount() {
		call.SelectCandidate(candidate)
		for _, id := range p.Identities {
			if value := call.Value(id); call.HasIdentity(id) {
				e.Callers = appendUnique(e.Callers, Caller{id.Name, value.Label.String(), value.Source})
			}
		}
		if call.Tier != nil {
			e.Tiers = appendUnique(e.Tiers, call.Tier.Name)
		}
		if call.Override != nil {
			e.Overrides = appendUnique(e.Overrides, call.Override.Name)
		}
	}
	if !e.Endpoint.SpeaksMCP {
		return e
	}
	for i := range o.Messages {
		call.SelectMessage(&o.Messages[i])
		name := call.Field(policy.FieldTool) + call.Field(policy.FieldPrompt) + call.Field(policy.FieldResource)
		e.Messages = append(e.Messages, Message{
			Class:  call.Field(policy.FieldClass),
			Method: strings.Clone(call.Field(policy.FieldMethod)),
			Name:   strings.Clone(name),
		})
	}
	return e
}

func appendUnique[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
