// Package reply renders the policy's templates: local replies, and the budget headers of admitted calls.
//
// Text from a request reaches a reply only as a JSON-RPC id, which the scanner has validated, as a tool's name, as an
// Origin that the policy allows, or as the header names that its preflight asks for. Each is escaped for where it
// is put.
package reply

import (
	"cmp"

	"github.com/mcplimit/mcplimit/policy"
)

// Client describes whom a local reply is for.
type Client struct {
	Protocol policy.Protocol
	// Challenge is the WWW-Authenticate value of a 401, or empty for defaultChallenge.
	Challenge string
	// Requests are the JSON-RPC requests that expect a response.
	Requests []Request
	IsBatch  bool
	// Origin is set if the policy lets the client's page read the reply.
	Origin string
}

// Request is a JSON-RPC request.
type Request struct {
	ID     string // valid JSON, or empty
	Method string
	// AsksForTask reports that the client accepts no result but a task.
	AsksForTask bool
}

// Response is a local reply.
type Response struct {
	Status  int
	Headers Headers
	Body    []byte
}

// Render builds a local reply from template or, if that does not fit the client, from its chain of Otherwise.
func Render(p *policy.Policy, template *policy.Reply, values *Values, client *Client) *Response {
	var first Request
	if len(client.Requests) > 0 {
		first = client.Requests[0]
	}
	v := *values
	v.id = first.ID
	selected := selectTemplate(template, first, client.Protocol)
	response := &Response{Status: cmp.Or(selected.Status, v.Status)}
	response.addHeaders(p, selected, &v, client)
	if client.IsBatch && selected.UsesID && first.ID != "" {
		response.Body = renderBatch(template, &v, client)
	} else {
		response.Body = v.appendBody(make([]byte, 0, 512), selected)
	}
	return response
}

// renderBatch returns a JSON array with a response for each request whose template has a body. It overwrites v.id.
func renderBatch(template *policy.Reply, v *Values, client *Client) []byte {
	var body []byte
	separator := byte('[')
	for _, request := range client.Requests {
		v.id = request.ID
		withSeparator := append(body, separator)
		withResponse := v.appendBody(withSeparator, selectTemplate(template, request, client.Protocol))
		if len(withResponse) > len(withSeparator) {
			body = withResponse
			separator = ','
		}
	}
	return append(body, ']')
}

// selectTemplate follows the chain of Otherwise to the first template that fits request.
func selectTemplate(template *policy.Reply, request Request, protocol policy.Protocol) *policy.Reply {
	for template.Otherwise != nil && !fitsRequest(template, request, protocol) {
		template = template.Otherwise
	}
	return template
}

func fitsRequest(template *policy.Reply, request Request, protocol policy.Protocol) bool {
	// A client sees a rejection in a 2xx body only if it reads that body as its request's response. It does not if it
	// sent no id, or if it uses HTTP+SSE, where responses arrive on another stream.
	ignoresBody := protocol == policy.MCPSSE || protocol == policy.MCP && request.ID == ""
	if template.IsInBand() && ignoresBody || request.AsksForTask && template.HasResult() {
		return false
	}
	return template.Methods == nil || template.Methods.Match(request.Method)
}
