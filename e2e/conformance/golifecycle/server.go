package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/conformance/lifecycle"
)

type toolArguments struct {
	Job lifecycle.Job `json:"job"`
}

// newServerHandler serves 2026-07-28 without sessions, and earlier revisions with sessions and resumable streams.
func newServerHandler(tools []string) http.Handler {
	capabilities := &mcp.ServerCapabilities{Extensions: map[string]any{"io.modelcontextprotocol/tasks": struct{}{}}}
	server := mcp.NewServer(&mcp.Implementation{Name: "server", Version: "1"}, &mcp.ServerOptions{Capabilities: capabilities})
	for _, name := range tools {
		mcp.AddTool(server, &mcp.Tool{Name: name}, callTool)
	}
	addTasksExtension(server)

	getServer := func(*http.Request) *mcp.Server { return server }
	stateless := mcp.NewStreamableHTTPHandler(getServer, &mcp.StreamableHTTPOptions{Stateless: true})
	stateful := mcp.NewStreamableHTTPHandler(getServer, &mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("MCP-Protocol-Version") == "2026-07-28" {
			stateless.ServeHTTP(w, r)
		} else {
			stateful.ServeHTTP(w, r)
		}
	})
}

func callTool(ctx context.Context, call *mcp.CallToolRequest, arguments toolArguments) (*mcp.CallToolResult, any, error) {
	job := arguments.Job
	if job.Ask && len(call.Params.InputResponses) == 0 {
		fmt.Println(job.Caller, "asked")
		schema := map[string]any{"type": "object", "properties": struct{}{}}
		question := &mcp.ElicitParams{Message: "Continue?", RequestedSchema: schema}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"confirm": question}}, nil, nil
	}
	if job.Progress {
		progress := &mcp.ProgressNotificationParams{ProgressToken: call.Params.GetProgressToken(), Progress: 1}
		if err := call.Session.NotifyProgress(ctx, progress); err != nil {
			return nil, nil, err
		}
	}
	if job.CloseStream {
		call.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: 100 * time.Millisecond})
	}
	result, err := runJob(job)
	return result, nil, err
}

func runJob(job lifecycle.Job) (*mcp.CallToolResult, error) {
	fmt.Println(job.Caller, "started")
	time.Sleep(time.Duration(job.DurationMs) * time.Millisecond)
	for ; job.ReleaseFile != ""; time.Sleep(50 * time.Millisecond) {
		if _, err := os.Stat(job.ReleaseFile); err == nil {
			break
		}
	}
	if job.Fail {
		fmt.Println(job.Caller, "failed")
		return nil, errors.New("the job failed")
	}
	fmt.Println(job.Caller, "completed", job.Credits)
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "done"}}, Meta: mcp.Meta{"example.com/credits": job.Credits}}, nil
}
