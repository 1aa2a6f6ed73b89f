package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplimit/mcplimit/e2e/conformance/lifecycle"
)

// A client executes the commands connect, call and close. The SDK's CallToolResult cannot hold a task of either revision.
type client struct {
	sessions sync.Map // caller to *mcp.ClientSession
}

func (c *client) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var command lifecycle.Command
	var outcome lifecycle.Outcome
	err := json.NewDecoder(r.Body).Decode(&command)
	switch command.Operation {
	case "connect":
		err = c.connect(command)
	case "call":
		outcome, err = c.callTool(command)
	case "close":
		session, _ := c.sessions.Load(command.Caller)
		go session.(*mcp.ClientSession).Close() // it waits for pending calls
	default:
		err = errors.Join(err, fmt.Errorf("unsupported operation %q", command.Operation))
	}
	if err != nil {
		outcome = lifecycle.Outcome{Thrown: true, Text: err.Error()}
	}
	_ = json.NewEncoder(w).Encode(outcome) // the test reports a missing response
}

func (c *client) connect(command lifecycle.Command) error {
	options := &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{}}, nil
		},
		ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) {
			fmt.Println(command.Caller, "progress")
		},
	}
	transport := &mcp.StreamableClientTransport{Endpoint: command.URL, HTTPClient: &http.Client{Transport: apiKeyTransport(command.Caller)}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "client", Version: "1"}, options).
		Connect(context.Background(), transport, &mcp.ClientSessionOptions{ProtocolVersion: command.Revision})
	c.sessions.Store(command.Caller, session)
	return err
}

func (c *client) callTool(command lifecycle.Command) (lifecycle.Outcome, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(command.TimeoutMs)*time.Millisecond)
	defer cancel()
	session, _ := c.sessions.Load(command.Caller)
	result, err := session.(*mcp.ClientSession).CallTool(ctx, &mcp.CallToolParams{
		Name: command.Tool, Arguments: toolArguments{command.Job}, Meta: mcp.Meta{"progressToken": "progress"},
	})
	if err != nil {
		return lifecycle.Outcome{}, err
	}
	return lifecycle.Outcome{IsError: result.IsError, Text: result.Content[0].(*mcp.TextContent).Text}, nil
}

// An apiKeyTransport sends its value as X-Api-Key.
type apiKeyTransport string

func (key apiKeyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("X-Api-Key", string(key))
	return http.DefaultTransport.RoundTrip(r)
}
