package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type taskParams struct {
	mcp.ParamsBase
	TaskID string `json:"taskId"`
}

type task struct {
	mcp.ResultBase
	ResultType    string              `json:"resultType"`
	TaskID        string              `json:"taskId"`
	Status        string              `json:"status"`
	CreatedAt     time.Time           `json:"createdAt"`
	LastUpdatedAt time.Time           `json:"lastUpdatedAt"`
	TTLMs         int                 `json:"ttlMs"`
	PollInterval  int                 `json:"pollIntervalMs"`
	Result        *mcp.CallToolResult `json:"result,omitempty"`
	Error         *jsonrpc.Error      `json:"error,omitempty"`
}

// A taskStore holds the tasks of the 2026 extension, which the SDK does not implement.
type taskStore struct {
	mu    sync.Mutex
	tasks map[string]task
}

func addTasksExtension(server *mcp.Server) {
	store := &taskStore{tasks: map[string]task{}}
	server.AddReceivingMiddleware(store.interceptToolCalls)
	err := errors.Join(
		mcp.AddReceivingCustomMethod(server, "tasks/get", store.getTask),
		mcp.AddReceivingCustomMethod(server, "tasks/cancel", store.cancelTask))
	if err != nil {
		log.Fatal(err)
	}
}

func (s *taskStore) interceptToolCalls(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		var arguments toolArguments
		call, ok := request.(*mcp.CallToolRequest)
		if !ok || json.Unmarshal(call.Params.Arguments, &arguments) != nil || !arguments.Job.Task {
			return next(ctx, method, request)
		}
		now := time.Now()
		created := task{ResultType: "task", TaskID: rand.Text(), Status: "working", CreatedAt: now, LastUpdatedAt: now, TTLMs: 60000, PollInterval: 50}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.tasks[created.TaskID] = created
		go func(id string) {
			if result, err := runJob(arguments.Job); err != nil {
				s.finishTask(id, "failed", nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: err.Error()})
			} else {
				s.finishTask(id, "completed", result, nil)
			}
		}(created.TaskID)
		return &created, nil
	}
}

// finishTask sets the final status of a task that has none yet.
func (s *taskStore) finishTask(id, status string, result *mcp.CallToolResult, rpcErr *jsonrpc.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored := s.tasks[id]; stored.Status == "working" {
		stored.Status, stored.LastUpdatedAt, stored.Result, stored.Error = status, time.Now(), result, rpcErr
		s.tasks[id] = stored
	}
}

func (s *taskStore) getTask(_ context.Context, _ *mcp.ServerSession, params *taskParams) (*task, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, ok := s.tasks[params.TaskID]
	if !ok {
		return nil, fmt.Errorf("no task has the id %q", params.TaskID)
	}
	stored.ResultType = "complete"
	return &stored, nil
}

type emptyResult struct {
	mcp.ResultBase
	ResultType string `json:"resultType"`
}

func (s *taskStore) cancelTask(_ context.Context, _ *mcp.ServerSession, params *taskParams) (*emptyResult, error) {
	s.finishTask(params.TaskID, "cancelled", nil, nil)
	return &emptyResult{ResultType: "complete"}, nil
}
