//go:build long

package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// An outcome is what a client's caller gets from a tool call.
type outcome struct {
	Thrown  bool // an error instead of a result
	IsError bool // a result marked as an error
	Code    any
	Text    string
	Data    struct{ RetryAfterMs int }     // of an error
	Meta    struct{ RetryAfterMs float64 } // of a result
}

// A session calls a tool, with a progress token. It returns an error when the client has exited or lost its session.
type session func(tool string) (outcome, error)

// A client is an official SDK, which connects in its default way.
type client struct {
	name, revision string
	connect        func(t *testing.T, url string) session
}

const handshake, stateless = "2025-11-25", "2026-07-28"

var clients = []client{
	{"Go 1.9.1", handshake, connectGo},
	{"Go 1.9.1", stateless, connectGo},
	{"TypeScript 1.32.3", handshake, connectScript(newNodeCommand("client.mjs", "1"))},
	{"TypeScript 2.6.0", handshake, connectScript(newNodeCommand("client.mjs", "2"))},
	{"TypeScript 2.6.0", stateless, connectScript(newNodeCommand("client.mjs", "2"))},
	{"Python 1.30.0", handshake, connectScript(newPythonCommand("1", "client.py", "1"))},
	{"Python 2.4.1", handshake, connectScript(newPythonCommand("2", "client.py", "2"))},
	{"Python 2.4.1", stateless, connectScript(newPythonCommand("2", "client.py", "2"))},
}

func connectGo(t *testing.T, url string) session {
	s, err := mcp.NewClient(&mcp.Implementation{Name: "client", Version: "1"}, nil).
		Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return func(tool string) (outcome, error) {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
		defer cancel()
		result, err := s.CallTool(ctx, &mcp.CallToolParams{Name: tool, Meta: mcp.Meta{"progressToken": "progress"}})
		if err == nil {
			got := outcome{IsError: result.IsError, Text: result.Content[0].(*mcp.TextContent).Text}
			got.Meta.RetryAfterMs, _ = result.Meta["retryAfterMs"].(float64)
			return got, nil
		}
		wire, ok := errors.AsType[*jsonrpc.Error](err)
		if !ok {
			return outcome{}, err
		}
		got := outcome{Thrown: true, Code: wire.Code, Text: err.Error()}
		_ = json.Unmarshal(wire.Data, &got.Data) // an error may have no data
		return got, nil
	}
}

// connectScript connects through a program that reads a tool's name and prints an outcome, a line each.
func connectScript(argv []string) func(*testing.T, string) session {
	return func(t *testing.T, url string) session {
		cmd := exec.CommandContext(t.Context(), argv[0], append(argv[1:len(argv):len(argv)], url)...)
		stderr := new(syncBuffer)
		cmd.Stderr = stderr
		stdin, err1 := cmd.StdinPipe()
		stdout, err2 := cmd.StdoutPipe()
		harness.RequireNoError(t, errors.Join(err1, err2, cmd.Start()))
		t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
		outcomes := json.NewDecoder(stdout)
		return func(tool string) (got outcome, err error) {
			defer time.AfterFunc(harness.Timeout, func() { stdout.Close() }).Stop()
			fmt.Fprintln(stdin, tool)
			if err := outcomes.Decode(&got); err != nil {
				return got, fmt.Errorf("%w\n%s", err, stderr)
			}
			return got, nil
		}
	}
}
