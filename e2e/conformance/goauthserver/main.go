// Command goauthserver is an MCP server that checks JWTs with the Go SDK's bearer middleware, and prints
// whom it runs each call as. Its argument is the key that signs the tokens. The Node and Python auth servers
// beside it do the same.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/golang-jwt/jwt/v5"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func main() {
	server := mcp.NewServer(&mcp.Implementation{Name: "goauthserver", Version: "1"}, nil)
	for _, name := range []string{"cheap", "costly"} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: map[string]any{"type": "object"}},
			func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				fmt.Println("ran", name, call.Extra.TokenInfo.UserID)
				return &mcp.CallToolResult{}, nil
			})
	}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true, DisableLocalhostProtection: true})
	options := &auth.RequireBearerTokenOptions{ResourceMetadataURL: "https://mcp.test/metadata"}
	http.Handle("/mcp", auth.RequireBearerToken(verify, options)(handler))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening", listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}

func verify(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
	var claims struct {
		jwt.RegisteredClaims
		ClientID        string `json:"client_id"`
		AuthorizedParty string `json:"azp"`
	}
	key := func(*jwt.Token) (any, error) { return []byte(os.Args[1]), nil }
	if _, err := jwt.ParseWithClaims(token, &claims, key, jwt.WithExpirationRequired()); err != nil {
		return nil, fmt.Errorf("%w: %w", auth.ErrInvalidToken, err)
	}
	user := cmp.Or(claims.Subject, claims.ClientID, claims.AuthorizedParty)
	return &auth.TokenInfo{UserID: user, Expiration: claims.ExpiresAt.Time}, nil
}
