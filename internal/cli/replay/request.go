package replay

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/cli/loggedcall"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// request is a log entry, resolved against one policy.
type request struct {
	loggedcall.Request
	// messages is empty if the filter never read them, or could not accept them.
	messages []jsonrpc.Message
	// isBatchTruncated reports that the line does not list all the messages of its batch.
	isBatchTruncated bool
	shape            lineShape
}

// reader turns lines into requests.
type reader struct {
	policy    *policy.Policy
	resolver  *loggedcall.Resolver
	endpoints map[string]*policy.Endpoint
	request   request
}

func newReader(p Policy) *reader {
	r := &reader{
		policy:    p.Policy,
		resolver:  loggedcall.NewResolver(p.Policy, p.SecretValue),
		endpoints: map[string]*policy.Endpoint{},
	}
	for _, endpoint := range p.Endpoints {
		r.endpoints[endpoint.Name] = endpoint
	}
	return r
}

// read returns nil if the line belongs to no endpoint of the policy. The next call overwrites the result.
func (r *reader) read(e *accesslog.Entry) *request {
	endpoint := r.endpoints[e.Endpoint]
	if endpoint == nil {
		return nil
	}
	address, _ := netip.ParseAddr(e.Client)
	req := &r.request
	req.Endpoint = endpoint
	req.Site = e.Site
	req.Address = address.Unmap().WithZone("")
	req.Signed = e.Unverified == telemetry.UnverifiedJWT
	req.IsPreflight = e.Preflight != ""
	req.shape = lineShape{hasAddress: address.IsValid(), hasEnd: e.EndTime != 0, hasVerb: e.Verb != "" || e.Verbs != ""}
	r.readValues(e)
	req.readVerbs(e)
	req.readMessages(e)
	return req
}

// readValues sets a value for each label that e has of the policy's identities.
func (r *reader) readValues(e *accesslog.Entry) {
	req := &r.request
	req.Values = req.Values[:0]
	hints := loggedcall.Hints{Address: req.Address, Tier: e.Tier, Override: e.Override}
	for _, identity := range r.policy.Identities {
		hints.Limit = e.FindAttribute(identity.Name, telemetry.IdentityLimit)
		hints.Value = e.FindAttribute(identity.Name, telemetry.IdentityValue)
		labels := e.FindAttribute(identity.Name, telemetry.IdentityLabels)
		for text := range strings.SplitSeq(labels, telemetry.ItemSeparator) {
			if label, isLabel := loggedcall.ParseLabel(text); isLabel {
				req.Values = append(req.Values, r.resolver.Resolve(identity, label, &hints))
			}
		}
	}
}

func (req *request) readVerbs(e *accesslog.Entry) {
	switch {
	case e.Verbs != "":
		req.Verbs = slices.AppendSeq(req.Verbs[:0], strings.SplitSeq(e.Verbs, telemetry.ItemSeparator))
	case e.Verb != "":
		req.Verbs = append(req.Verbs[:0], e.Verb)
	case e.Method != "" || e.Message != "":
		req.Verbs = append(req.Verbs[:0], "POST")
	default:
		req.Verbs = append(req.Verbs[:0], "GET")
	}
}

func (req *request) readMessages(e *accesslog.Entry) {
	req.messages = req.messages[:0]
	req.isBatchTruncated = false
	switch {
	case isBadRequest(e):
	case !req.Endpoint.SpeaksMCP:
		req.messages = append(req.messages, jsonrpc.Message{})
	case e.Class == "":
	case e.Batch != "":
		req.readBatch(e)
	default:
		req.messages = append(req.messages, buildLoggedMessage(e))
	}
}

func isBadRequest(e *accesslog.Entry) bool { return e.Cause != "" && e.Verdict != telemetry.Failed }

// buildLoggedMessage returns the message that the line's method, tool, prompt and message fields describe.
func buildLoggedMessage(e *accesslog.Entry) jsonrpc.Message {
	m := jsonrpc.Message{Kind: policy.MessageKind(e.Message), Method: e.Method, Name: cmp.Or(e.Tool, e.Prompt)}
	if m.Kind == "" && m.Method != "" {
		m.Kind = policy.Request
	}
	return m
}

// readBatch expands the line's run-length encoded messages. It pads a truncated list with the logged message.
func (req *request) readBatch(e *accesslog.Entry) {
	size, _ := strconv.Atoi(e.Batch)
	size = min(max(size, 1), jsonrpc.MaxBatch)
	add := func(count int, m jsonrpc.Message) {
		for range min(count, size-len(req.messages)) {
			req.messages = append(req.messages, m)
		}
	}
	for item := range strings.SplitSeq(e.Messages, telemetry.ItemSeparator) {
		if parts := strings.Split(item, telemetry.PartSeparator); len(parts) == 4 {
			count, _ := strconv.Atoi(parts[0])
			add(count, jsonrpc.Message{
				Kind:   policy.MessageKind(parts[1]),
				Method: policy.PercentDecode(parts[2]),
				Name:   policy.PercentDecode(parts[3]),
			})
		}
	}
	req.isBatchTruncated = len(req.messages) < size
	add(size, buildLoggedMessage(e))
}
