// Command goserver is an MCP server on the Go SDK that prints what it runs, and for which key.
// The Node and Python servers beside it do the same.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func main() {
	handler := mcp.NewStreamableHTTPHandler(func(r *http.Request) *mcp.Server {
		if token := auth.TokenInfoFromContext(r.Context()); token != nil {
			return newServer(token.Scopes[0])
		}
		return newServer(r.Header.Get("X-Api-Key"))
	}, &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true})
	withBearer := auth.RequireBearerToken(func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		return &auth.TokenInfo{Scopes: []string{token}, Expiration: time.Now().Add(time.Hour)}, nil
	}, nil)(handler)
	serve := func(w http.ResponseWriter, r *http.Request) {
		r.Host = "localhost" // the SDK accepts no other host name on a loopback port
		if r.Header.Get("X-Api-Key") != "" {
			handler.ServeHTTP(w, r)
		} else {
			withBearer.ServeHTTP(w, r)
		}
	}
	http.HandleFunc("/mcp", serve)
	http.HandleFunc("mcp.test/hosted", serve)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening", listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}

// maxRows keeps a huge number from filling the output.
const maxRows = 10

// runTool parses the arguments with encoding/json, which matches keys case-insensitively and keeps the last duplicate.
func runTool(name string, arguments json.RawMessage, key string) error {
	if name == "cheap" || name == "costly" {
		fmt.Println("ran", name, key)
		return nil
	}
	in := struct {
		Rows, Project json.Number
		Op            string
		Options       struct{ Force bool }
		ToolName      string `json:"tool_name"`
		Arguments     json.RawMessage
	}{Rows: "1", Project: "0"}
	if err := json.Unmarshal(arguments, &in); err != nil {
		return err
	}
	switch name {
	case "call_tool":
		return runTool(in.ToolName, in.Arguments, key)
	case "export":
		rows, err := in.Rows.Float64()
		for range int(min(rows, maxRows)) {
			fmt.Println("ran row", key)
		}
		return err
	case "act":
		project, err := in.Project.Float64()
		if in.Op == "delete" && project == 10 {
			fmt.Println("ran delete", key)
		}
		if in.Options.Force {
			fmt.Println("ran force", key)
		}
		return err
	}
	return fmt.Errorf("no tool is named %q", name)
}

func newServer(key string) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "goserver", Version: "1"}, nil)
	for _, name := range []string{"cheap", "costly", "export", "act", "call_tool"} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: map[string]any{"type": "object"}},
			func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return &mcp.CallToolResult{}, runTool(name, call.Params.Arguments, key)
			})
	}
	server.AddPrompt(&mcp.Prompt{Name: "costly"}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		fmt.Println("ran prompt", key)
		return &mcp.GetPromptResult{}, nil
	})
	server.AddResource(&mcp.Resource{Name: "costly", URI: "file:///costly"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		fmt.Println("ran resource", key)
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "text"}}}, nil
	})
	return server
}
