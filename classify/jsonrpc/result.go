package jsonrpc

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Response is a JSON-RPC response from a server, or a notification of a task's status. It is valid only during the
// callback that receives it.
type Response struct {
	message gjson.Result
	// body is the result of a response, or the params of a notification.
	body gjson.Result
	// IsNotification reports that the message is no response. Only Task applies to it.
	IsNotification bool
	// Partial reports that the stream ended inside the response.
	Partial bool
	// IsPrefix reports that the response comes from ResponseReader.Peek.
	IsPrefix bool
}

func newResponse(message gjson.Result) Response {
	return Response{message: message, body: message.Get("result")}
}

// Key returns the response's id, normalized by IDKey.
func (r *Response) Key() string {
	key, _ := IDKey(r.message.Get("id").Raw)
	return key
}

// IsError reports whether the response is an error, or a result with isError set.
func (r *Response) IsError() bool {
	return r.message.Get("error").IsObject() || r.body.Get("isError").Type == gjson.True
}

// HasResult reports whether the response has a result, and is not a JSON-RPC error.
func (r *Response) HasResult() bool { return r.body.IsObject() }

// Meta returns the JSON of a key of the result's _meta, or "" if it is absent.
func (r *Response) Meta(key string) string { return r.findMeta(key).Raw }

func (r *Response) findMeta(key string) gjson.Result {
	for name, value := range r.body.Get("_meta").All() {
		if name.Str == key {
			return value
		}
	}
	return gjson.Result{}
}

// ResultKind says whether a result ends its call.
type ResultKind uint8

// The kinds of result.
const (
	// NoOutput ends the call with an error or an empty result. In a prefix, it means that the kind is not known yet.
	NoOutput ResultKind = iota
	// Output ends the call with the output of a tool, a prompt or a resource.
	Output
	// Interim asks the client for input, with which it must repeat the call.
	Interim
	// TaskCreated means that the call continues as a task.
	TaskCreated
)

// outputKeys are the members of a result that hold a call's output.
var outputKeys = []string{"content", "structuredContent", "contents", "messages"}

// Kind returns the kind of the result. A result that has any output is Output, whatever else it says, since some
// servers let a tool, and so its caller, add members to a result.
func (r *Response) Kind() ResultKind {
	var resultType string
	var asksForInput, hasTask bool
	for name, value := range r.body.All() {
		switch name.Str {
		case "resultType":
			resultType = value.Str
		case "inputRequests", "requestState":
			asksForInput = asksForInput || value.Type != gjson.Null
		case "task":
			hasTask = value.IsObject()
		default:
			if value.Type != gjson.Null && value.Raw != "[]" && slices.Contains(outputKeys, name.Str) {
				return Output
			}
		}
	}
	switch {
	case r.Partial:
		return NoOutput
	case resultType == "input_required" && asksForInput:
		return Interim
	case resultType == "task" || hasTask:
		return TaskCreated
	default:
		return NoOutput
	}
}

// TaskStatus is the status of a task, as a server writes it.
type TaskStatus string

// The final statuses. A task with any other is still running.
const (
	TaskCompleted TaskStatus = "completed"
	TaskFailed    TaskStatus = "failed"
	TaskCancelled TaskStatus = "cancelled"
)

// Task is what a message says about a task.
type Task struct {
	// ID is empty if the message describes no task.
	ID     string
	Status TaskStatus
	// TTL is how long the server keeps the task. It is the maximum Duration if the server sets no limit.
	TTL time.Duration
	// Outcome is the response to the task's call, if HasOutcome is true. Revision 2025-11-25 never includes one.
	Outcome    Response
	HasOutcome bool
}

// Task returns the task that a TaskCreated result, the result of a task method or a notification describes.
func (r *Response) Task() Task {
	object := r.body
	if nested := object.Get("task"); nested.IsObject() { // as revision 2025-11-25 creates a task
		object = nested
	}
	task := Task{TTL: math.MaxInt64}
	for name, value := range object.All() {
		switch name.Str {
		case "taskId":
			task.ID = value.String()
		case "status":
			task.Status = TaskStatus(value.Str)
		case "ttl", "ttlMs":
			const maxMilliseconds = 1e12 // thirty years
			if value.Type == gjson.Number {
				task.TTL = time.Duration(min(max(value.Num, 0), maxMilliseconds)) * time.Millisecond
			}
		case "result", "error":
			task.HasOutcome = task.HasOutcome || value.IsObject()
		}
	}
	// A task has its result or error under the same keys as a response does.
	task.Outcome = newResponse(object)
	task.Outcome.Partial = r.Partial
	return task
}

const relatedTaskKey = "io.modelcontextprotocol/related-task"

// RelatedTaskID returns the id of the task that a response to tasks/result belongs to, or "".
func (r *Response) RelatedTaskID() string { return r.findMeta(relatedTaskKey).Get("taskId").String() }

// IDKey normalizes an id, so that a request's id and its echo have the same key however the server encodes it.
// roundTrips reports whether every server is certain to echo the id in a form with the same key.
func IDKey(id string) (key string, roundTrips bool) {
	const maxLength, maxSafeInteger = 256, 1 << 53
	value := gjson.Parse(id)
	if value.Type == gjson.String {
		_, err := decodeString("", rawJSON(id))
		return value.Str, len(id) <= maxLength && err == nil && !strings.ContainsRune(value.Str, 0)
	}
	key = strconv.FormatInt(int64(value.Num), 10)
	return key, key == id && math.Abs(value.Num) < maxSafeInteger
}

// NewResponseProjection returns the projection that keeps what the methods of Response read, with metaKeys of _meta.
func NewResponseProjection(metaKeys []string) *Projection {
	message := NewProjection()
	result := message.Add("result")
	for _, key := range append([]string{"resultType", "inputRequests", "requestState"}, outputKeys...) {
		result.Add(key)
	}
	result.Add("_meta", relatedTaskKey, "taskId")
	outcomes := []*Projection{result}
	for _, task := range []*Projection{result, result.Add("task"), message.Add("params")} {
		for _, key := range []string{"taskId", "status", "ttl", "ttlMs", "error"} {
			task.Add(key)
		}
		outcomes = append(outcomes, task.Add("result"))
	}
	for _, outcome := range outcomes {
		outcome.Add("isError")
		for _, key := range metaKeys {
			outcome.Add("_meta", key)
		}
	}
	return message
}
