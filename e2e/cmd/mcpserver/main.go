// Command mcpserver is a small MCP server on the official Go SDK, for the demo and the tests.
// It serves /mcp, and prints its URL once it listens.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:3001", "`address` to listen on; port 0 picks a free one")
	sessions := flag.Bool("sessions", false, "keep sessions, so that a client must initialize first")
	stream := flag.Bool("stream", false, "respond with server-sent events instead of JSON")
	flag.Parse()

	server := newServer()
	http.Handle("/mcp", mcp.NewStreamableHTTPHandler(
		func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: !*sessions, JSONResponse: !*stream, MaxRequestBodyBytes: 16 << 20},
	))
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("mcpserver: listening on http://%s/mcp\n", listener.Addr())
	log.Fatal((&http.Server{ReadHeaderTimeout: time.Minute}).Serve(listener))
}

type input struct {
	Text string `json:"text,omitempty" jsonschema:"any text"`
}

func newServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "mcpserver", Version: "1"}, nil)
	add := func(name, description string, respond func(text string) string) {
		mcp.AddTool(server, &mcp.Tool{Name: name, Description: description},
			func(_ context.Context, _ *mcp.CallToolRequest, in input) (*mcp.CallToolResult, any, error) {
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: respond(in.Text)}}}, nil, nil
			})
	}

	add("echo", "Returns its text.", func(text string) string { return text })

	// count lets a test that sees only the proxy ask how many of its calls the server ran.
	var mu sync.Mutex
	counts := map[string]int{}
	add("count", "Returns how often it has been called with this text.", func(text string) string {
		mu.Lock()
		defer mu.Unlock()
		counts[text]++
		return strconv.Itoa(counts[text])
	})
	return server
}
