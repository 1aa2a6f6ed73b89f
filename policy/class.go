package policy

import "strings"

// Class groups MCP messages by their cost to a server. Requests to http endpoints have no class.
type Class string

// The classes.
const (
	Submission Class = "submission"
	Status     Class = "status"
	Session    Class = "session"
	Catalog    Class = "catalog"
)

// MessageKind is the type of a JSON-RPC message, determined by its id and method.
type MessageKind string

// The kinds of message.
const (
	Request      MessageKind = "request"
	Notification MessageKind = "notification"
	Response     MessageKind = "response"
)

// The methods whose params name a tool, prompt or resource.
const (
	CallTool     = "tools/call"
	GetPrompt    = "prompts/get"
	ReadResource = "resources/read"
)

// The methods that refer to an earlier request.
const (
	GetTask       = "tasks/get"
	GetTaskResult = "tasks/result"
	CancelTask    = "tasks/cancel"
	CancelRequest = "notifications/cancelled"
)

// The methods of requests that stay open only to receive notifications.
const (
	listen       = "subscriptions/listen"
	streamEvents = "events/stream"
)

// IsListener reports whether a request with method stays open only to receive notifications.
func IsListener(method string) bool { return method == listen || method == streamEvents }

// IsStateless reports whether an MCP revision is 2026-07-28 or later. Those have no sessions, cancel a request by
// disconnecting, and may respond to a call with an interim result.
func IsStateless(revision string) bool {
	const firstStateless = "2026-07-28"
	if revision == "" {
		return false
	}
	revision = strings.TrimSpace(revision)
	// Dates sort as text. The test of the first byte excludes words, which sort after every date.
	return len(revision) >= len(firstStateless) && revision[0] <= '9' && revision >= firstStateless
}

// knownMethods are the client's methods in the revisions from 2024-11-05 to 2026-07-28, and in the final
// extensions. The list is not an allowlist: it is used to detect misspellings and to generate example messages.
var knownMethods = []string{
	CallTool, GetPrompt, ReadResource, "initialize", "ping", "server/discover", listen,
	"tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/subscribe",
	"resources/unsubscribe", "logging/setLevel", "completion/complete", "events/poll", "events/list",
	"events/subscribe", "events/unsubscribe", streamEvents, "skills/list", "skills/get", "resources/directory/read",
	GetTask, GetTaskResult, "tasks/list", CancelTask, "tasks/update", "notifications/initialized",
	CancelRequest, "notifications/progress", "notifications/roots/list_changed", "notifications/tasks/status",
}

// ClassOf returns the class of a message. method is empty for a response and for a request with no body.
func (p *Policy) ClassOf(method, tool string) Class {
	switch method {
	case CallTool:
		if p.StatusTools.Match(tool) {
			return Status
		}
		return Submission
	case ReadResource, GetPrompt:
		return Submission
	case "completion/complete", "events/poll":
		return Status
	// Like a cancellation or a response, the last two must get through when polling has used up the status budget.
	case "", "ping", listen, streamEvents, CancelTask, "tasks/update":
		return Session
	}
	switch {
	case strings.HasPrefix(method, "tasks/"):
		return Status
	case strings.HasPrefix(method, "notifications/"):
		return Session
	}
	return Catalog
}

// IsBodiless reports whether an MCP endpoint accepts verb without a body. Every other verb is treated as POST.
func IsBodiless(verb string) bool {
	return verb == "GET" || verb == "HEAD" || verb == "DELETE" || verb == "OPTIONS"
}
