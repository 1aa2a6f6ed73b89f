package filter

import (
	"strings"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/proxywasm"
	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/policy"
)

// streamHost implements httpfilter.StreamHost with ABI calls.
type streamHost struct{ stream *Stream }

func (h streamHost) GetRequestHeaders() []classify.Header {
	f := h.stream.filter
	pairs, status := f.host.HeaderPairs(proxywasm.RequestHeaders)
	if status != proxywasm.OK {
		panic(newHostError("return the request's headers", status))
	}
	f.headers, _ = proxywasm.AppendPairs(f.headers[:0], proxywasm.UnsafeString(pairs))
	return f.headers
}

func (h streamHost) SetRequestHeader(name, value string) {
	h.stream.filter.host.ReplaceHeader(proxywasm.RequestHeaders, name, value)
}

func (h streamHost) ReadRequestBody(offset int) []byte {
	return h.readBody(proxywasm.RequestBody, offset)
}

func (h streamHost) ReadResponseBody(offset int) []byte {
	return h.readBody(proxywasm.ResponseBody, offset)
}

func (h streamHost) readBody(buffer proxywasm.Buffer, offset int) []byte {
	host := h.stream.filter.host
	host.FreeResults()
	data, _ := host.Read(buffer, offset, proxywasm.ChunkSize)
	return data
}

func (h streamHost) GetResponseHeader(name string) string {
	value, _ := h.stream.filter.host.Header(proxywasm.ResponseHeaders, name)
	return proxywasm.UnsafeString(value)
}

func (h streamHost) JoinResponseHeader(name string) string {
	f := h.stream.filter
	pairs, status := f.host.HeaderPairs(proxywasm.ResponseHeaders)
	if status != proxywasm.OK {
		panic(newHostError("return the response's headers", status))
	}
	headers, _ := proxywasm.AppendPairs(nil, proxywasm.UnsafeString(pairs))
	var values []string
	for _, header := range headers {
		if header[0] == name {
			values = append(values, header[1])
		}
	}
	return strings.Join(values, ", ")
}

func (h streamHost) SetResponseHeader(name string, value []byte) {
	h.stream.filter.host.ReplaceHeader(proxywasm.ResponseHeaders, name, proxywasm.UnsafeString(value))
}

// getProperty returns an empty string if the property is absent or cannot be read.
func (h streamHost) getProperty(property policy.Property) string {
	f := h.stream.filter
	f.path = proxywasm.AppendPath(f.path[:0], property)
	value, _ := f.host.Property(proxywasm.UnsafeString(f.path))
	return proxywasm.UnsafeString(value)
}

func (h streamHost) AppendProperty(texts []string, property policy.Property) (_ []string, exact bool) {
	return proxywasm.AppendProperty(texts, h.getProperty(property), h)
}

// ReadMetadata implements proxywasm.MetadataReader.
func (h streamHost) ReadMetadata() string { return h.getProperty(policy.Property{"metadata"}) }

func (h streamHost) LacksMetadata() bool {
	return proxywasm.IsEmptyMap(h.getProperty(policy.Property{"metadata", "filter_metadata"}))
}

// getResponseDetails returns Envoy's response code details, which say who made or ended the response.
func (h streamHost) getResponseDetails() string {
	return h.getProperty(policy.Property{"response", "code_details"})
}

func (h streamHost) IsUpstreamResponse() bool {
	details := h.getResponseDetails()
	return details == "via_upstream" || details == "mcp_router" && h.isBackendResult()
}

// mcpNamespaces are the dynamic metadata namespaces in which versions of Envoy's mcp filter put the request's method.
var mcpNamespaces = [...]string{"envoy.filters.http.mcp", "mcp_proxy"}

// isBackendResult reports whether a response from Envoy's mcp_router filter is a backend's successful response. That
// filter gives all its responses the same details, and it responds with 2xx to ping, notifications, the lists and a
// lazy initialize even if no backend has accepted the request. For the methods below it sends 200 only after a 2xx
// from their one backend. The method comes from the metadata that mcp_router reads, which the before_auth stage has
// too. See https://github.com/envoyproxy/envoy/blob/main/source/extensions/filters/http/mcp_router/mcp_router.cc.
func (h streamHost) isBackendResult() bool {
	if h.GetResponseHeader(":status") != "200" {
		return false
	}
	for _, namespace := range mcpNamespaces {
		if method := h.getProperty(policy.MetadataProperty(namespace, "method")); method != "" {
			return method == policy.CallTool || method == policy.ReadResource || method == policy.GetPrompt
		}
	}
	return false
}

func (h streamHost) IsUpstreamReset() bool {
	return strings.HasPrefix(h.getResponseDetails(), "upstream_reset_")
}

func (h streamHost) GetFilterState(name string) []byte {
	value, _ := h.stream.filter.host.Property(name)
	return value
}

func (h streamHost) SetFilterState(name string, value []byte) {
	h.stream.filter.host.SetProperty(name, value)
}

func (h streamHost) SendLocalReply(response *reply.Response) {
	host := h.stream.filter.host
	if status := host.SendResponse(response.Status, response.Headers, response.Body); status != proxywasm.OK {
		host.Log(proxywasm.Error, "mcplimit: "+newHostError("send a reply", status).Error())
	}
}

// Resume runs in a callback of the plugin, so it must enter the stream's context and leave it again.
func (h streamHost) Resume() {
	s, f := h.stream, h.stream.filter
	if f.host.Enter(s.id) != proxywasm.OK {
		return
	}
	defer f.host.Enter(f.id)
	if s.onResume() == proxywasm.Continue {
		f.host.ContinueRequest()
	}
}
