// Package lifecycle defines the JSON that lifecycle_test.go exchanges with its clients and servers.
package lifecycle

// A Job is the argument "job" of every tool, and tells the server what to do. A job ignores cancellation.
//
// The server prints its record as lines of "CALLER EVENT". The events are "asked" for an interim result, "started",
// "failed", and "completed CREDITS".
type Job struct {
	Caller      string `json:"caller"`
	Ask         bool   `json:"ask"`         // first respond with input_required, and run in the next round
	Task        bool   `json:"task"`        // respond with a task, and run in the background
	Progress    bool   `json:"progress"`    // send a progress notification before the job starts
	CloseStream bool   `json:"closeStream"` // close the SSE stream before the job starts, for the client to resume
	DurationMs  int    `json:"durationMs"`  // the minimum running time
	ReleaseFile string `json:"releaseFile"` // when set, the job runs until this file exists
	Fail        bool   `json:"fail"`
	Credits     int    `json:"credits"` // the actual cost, which the result reports in _meta
}

// A Command is the body of a POST to a client program, which keeps one MCP session for each Caller. The response is an
// [Outcome]. The client accepts every elicitation, and prints "CALLER progress" for a progress notification.
//
//	Operation        Parameters            Outcome.Text
//	connect          URL, Revision
//	call             Tool, Job, TimeoutMs  the result
//	run_task         Tool, Job             the result, after polling until the status is final
//	create_task      Tool, Job             the task's id
//	get_task_status  TaskID                the status
//	get_task_result  TaskID                the result
//	cancel_task      TaskID
//	close
type Command struct {
	Operation string `json:"operation"`
	Caller    string `json:"caller"` // the API key
	URL       string `json:"url"`
	Revision  string `json:"revision"`
	Tool      string `json:"tool"`
	Job       Job    `json:"job"`
	TimeoutMs int64  `json:"timeoutMs"`
	TaskID    string `json:"taskId"`
}

// An Outcome is what the SDK returned or threw.
type Outcome struct {
	Thrown  bool // an error instead of a result
	IsError bool // a result marked as an error
	Code    any
	Text    string
}
