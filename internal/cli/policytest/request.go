package policytest

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/policy"
)

var (
	// messageKinds are the keys that define a request's message.
	messageKinds = []string{"tool", "method", "body", "verb"}
	messageKeys  = append([]string{"arguments", "params", "batch"}, messageKinds...)
	// requestKeys are those that `defaults` may have too.
	requestKeys = slices.Concat(
		messageKeys, []string{"url", "headers", "user", "claims", "metadata", "ip", "peer", "answer"})
	caseKeys = []string{"name", "repeat", "every", "expect", "then"}
)

// A testCase is one request, sent once or more.
type testCase struct {
	name     string
	line     int
	request  explain.Example
	response upstreamResponse
	// responseBody is the body of the upstream's response.
	responseBody string
	repeat       int
	every        time.Duration
	expect       expectation
	then         expectation // of one more request; nil if there is none
}

func (r *reader) readCase(item value, caseFields fields) {
	if !caseFields["expect"].isSet() {
		item.failf("the case expects nothing; add `expect: admitted`, or another verdict")
		return
	}
	f := r.withDefaults(caseFields)
	c := &testCase{
		name:     f["name"].readText(),
		line:     item.line,
		response: readUpstreamResponse(f["answer"]),
		repeat:   max(1, f["repeat"].readInt(1, maxMessages)),
		every:    f["every"].readDuration(),
		expect:   readExpectation(f["expect"], r.policy),
		then:     readExpectation(f["then"], r.policy),
	}
	batch := f["batch"].readInt(1, maxBatchSize)
	messageSize := len(f["arguments"].readJSON()) + len(f["params"].readJSON()) + len(c.response.memberValue)
	if max(1, batch)*messageSize > maxBytes {
		item.failf(maxBytesMessage)
		return
	}
	message := readHTTP(f, batch)
	c.request = explain.Example{Request: readAttributes(f).NewRequest(r.policy), Body: message.Body}
	c.request.Headers = message.BuildEnvoyHeaders()
	c.responseBody = c.response.buildBody(message.Body)

	r.messageCount += c.countRequests() * max(1, batch)
	attributeSize := len(f["headers"].readJSON()) + len(f["claims"].readJSON()) + len(f["metadata"].readJSON())
	r.byteCount += c.countRequests() * (attributeSize + len(message.URL) + len(message.Body) + len(c.responseBody))
	if c.response.delay > 0 {
		r.delayedResponseCount += c.countRequests()
	}
	// The cap keeps the product from overflowing, and still exceeds maxRunDuration.
	intervalCount := min(time.Duration(c.repeat), maxRunDuration/max(1, c.every)+1)
	r.now = r.now.Add(intervalCount * c.every)
	r.steps = append(r.steps, c.send)
}

func (c *testCase) countRequests() int {
	if c.then != nil {
		return c.repeat + 1
	}
	return c.repeat
}

func readHTTP(f fields, batch int) explain.HTTPRequest {
	f.checkExclusive("tool", "method", "body")
	f.checkDependency("arguments", "tool")
	f.checkDependency("params", "method")
	f.checkDependency("batch", "tool", "method")
	request := explain.HTTPRequest{
		Verb:    f["verb"].readEnum("verb", policy.Verbs),
		URL:     cmp.Or(f["url"].readText(), "/mcp"),
		User:    f["user"].readText(),
		Headers: readHeaders(f["headers"]),
		HasBody: true,
	}
	switch {
	case f["tool"].isSet():
		params := toolParams{Name: f["tool"].readText(), Arguments: f["arguments"].readJSON()}
		request.Body = buildRPCBody(policy.CallTool, mustMarshalJSON(params), batch)
	case f["method"].isSet():
		request.Body = buildRPCBody(f["method"].readText(), f["params"].readJSON(), batch)
	default:
		request.Body = f["body"].readBody()
		request.HasBody = f["body"].isSet()
	}
	return request
}

type toolParams struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments,omitempty"`
}

type rpcRequest struct {
	Version string          `json:"jsonrpc"`
	ID      int             `json:"id,omitempty"`
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params,omitempty"`
}

// buildRPCBody returns one message or, if batch is not 0, a list of that many.
func buildRPCBody(method string, params json.RawMessage, batch int) string {
	messages := make([]rpcRequest, max(1, batch))
	for i := range messages {
		messages[i] = rpcRequest{Version: "2.0", Method: method, Params: params}
		if !strings.HasPrefix(method, "notifications/") {
			messages[i].ID = i + 1
		}
	}
	if batch == 0 {
		return string(mustMarshalJSON(messages[0]))
	}
	return string(mustMarshalJSON(messages))
}

// mustMarshalJSON is for values that hold only text, numbers and valid JSON.
func mustMarshalJSON(value any) json.RawMessage {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

// readHeaders takes a list of values as a header that is repeated.
func readHeaders(v value) (headers emulator.Headers) {
	entries := v.readMap()
	for _, name := range entries.sortedKeys() {
		if !explain.IsHeaderName(name) {
			entries[name].failf("write each header as NAME: VALUE, with a space after the colon")
		}
		for _, item := range entries[name].readList() {
			if strings.EqualFold(name, "host") && headers.Get(name) != "" {
				item.failf("the header Host is given twice, and takes one value")
			}
			headers = append(headers, [2]string{strings.ToLower(name), item.readText()})
		}
	}
	return headers
}

func readAttributes(f fields) explain.Attributes {
	address, err := netip.ParseAddr(cmp.Or(f["ip"].readText(), "127.0.0.1"))
	if err != nil {
		f["ip"].failf("expected an address, such as 203.0.113.7")
	}
	attributes := explain.Attributes{
		IP: address, Claims: f["claims"].readObject(), Metadata: f["metadata"].readObject(), Peer: f["peer"].readText(),
	}
	if err := attributes.CheckMetadata(); err != nil {
		f["metadata"].failf("%v", err)
	}
	return attributes
}
