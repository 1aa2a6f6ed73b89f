package explain

import (
	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/httpfilter"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/policy"
)

// Observation is the filter's state for one request. It is valid only during the callback that receives it.
type Observation struct {
	Filter      *httpfilter.Filter
	Call        *classify.Call
	Messages    []jsonrpc.Message
	Reservation *ratelimit.Reservation
	// Rejection is nil for an admitted request. It is also set if only shadow mode lets the request through.
	Rejection *httpfilter.Rejection
}

// Observe sends example to a new proxy, and calls observe unless no endpoint matches.
func Observe(p *policy.Policy, env Environment, example Example, observe func(*Observation)) error {
	proxy, err := StartProxy(p, env, Runtime{Engine: emulator.Native, Workers: 1})
	if err != nil {
		return err
	}
	defer proxy.Close()
	observeStream(proxy.Send(example), example.Body, observe)
	return nil
}

// observeStream calls observe for a stream that has an endpoint, and whose request had this body.
func observeStream(stream *emulator.Stream, body string, observe func(*Observation)) {
	stream.Inspect(func(filter *httpfilter.Filter, s *httpfilter.Stream) {
		if !s.Request.IsRouted {
			return
		}
		o := &Observation{filter, &s.Request.Call, s.Request.Messages, &s.Reservation, s.Rejection}
		// The filter frees the messages of a large body as soon as it has decided.
		if len(o.Messages) == 0 && o.Call.Field(policy.FieldClass) != "" {
			o.Messages = scanMessages(body, o.Call)
		}
		observe(o)
	})
}

// scanMessages returns nil for a body that the filter rejects before it parses the messages.
func scanMessages(body string, call *classify.Call) []jsonrpc.Message {
	if len(body) > call.Classifier.Policy.MaxBody {
		return nil
	}
	var scanner jsonrpc.Scanner
	scanner.SetProjection(call.Classifier.Projection())
	if scanner.Write([]byte(body)) != nil || call.Endpoint.RejectBatches && scanner.IsBatch() {
		return nil
	}
	messages, err := scanner.AppendMessages(nil)
	if err != nil {
		return nil
	}
	return messages
}
