package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A Request is an HTTP request with the Content-Type and Accept headers of an MCP client.
type Request struct {
	Method     string   // default POST
	Path       string   // default /mcp
	Headers    []string // name, value, name, value; a later value replaces an earlier one
	Body       string
	BodyReader io.Reader // when set, it is sent instead of Body
}

// NewToolCall returns a tools/call with one argument. text must already be escaped for a JSON string.
// The tool's name is the last member, so that the module must read the whole body.
func NewToolCall(tool, text string) Request {
	const prefix = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"arguments":{"text":"`
	return Request{Body: prefix + text + `"},"name":"` + tool + `"}}`}
}

// WithHeader returns a copy of r with one more header.
func (r Request) WithHeader(name, value string) Request {
	r.Headers = append(slices.Clip(r.Headers), name, value)
	return r
}

// WithAPIKey returns a copy of r with an X-Api-Key header.
func (r Request) WithAPIKey(key string) Request { return r.WithHeader("X-Api-Key", key) }

// WithToken returns a copy of r with a bearer token.
func (r Request) WithToken(token string) Request {
	return r.WithHeader("Authorization", "Bearer "+token)
}

// WithPath returns a copy of r with another path.
func (r Request) WithPath(path string) Request {
	r.Path = path
	return r
}

// Build returns r as a request to baseURL, such as "http://127.0.0.1:10000". It panics if the URL is invalid.
func (r Request) Build(baseURL string) *http.Request {
	body := cmp.Or(r.BodyReader, io.Reader(strings.NewReader(r.Body)))
	built := Must(http.NewRequest(cmp.Or(r.Method, http.MethodPost), baseURL+cmp.Or(r.Path, "/mcp"), body))
	built.Header.Set("Content-Type", "application/json")
	built.Header.Set("Accept", "application/json, text/event-stream")
	for pair := range slices.Chunk(r.Headers, 2) {
		built.Header.Set(pair[0], pair[1])
	}
	return built
}

// A Response is an HTTP response with its body. If no response arrived, only Err is set.
type Response struct {
	Status int
	Header http.Header
	Body   string
	Err    error // of the round trip, or of reading the body
}

// ReadResponse takes the results of a round trip, and reads and closes the body.
func ReadResponse(response *http.Response, err error) Response {
	if err != nil {
		return Response{Err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Response{response.StatusCode, response.Header, string(body), err}
}

// Admitted is the [Response.Outcome] of a JSON-RPC result from the server.
const Admitted = "admitted"

// Outcome is [Admitted], the code in the module's local reply, "HTTP" and the status, or "error:" and Err.
func (r Response) Outcome() string {
	var plain struct{ Error string }
	var rpc struct {
		Error  struct{ Data struct{ Code string } }
		Result struct {
			Meta struct{ Code string } `json:"_meta"`
		}
	}
	switch {
	case r.Err != nil:
		return "error: " + r.Err.Error()
	case json.Unmarshal([]byte(r.Body), &plain) == nil && plain.Error != "":
		return plain.Error
	case json.Unmarshal([]byte(r.Body), &rpc) == nil && rpc.Error.Data.Code != "":
		return rpc.Error.Data.Code
	case rpc.Result.Meta.Code != "":
		return rpc.Result.Meta.Code
	case r.Status == http.StatusOK && strings.Contains(r.Body, `"result"`):
		return Admitted
	}
	return fmt.Sprint("HTTP ", r.Status)
}

// ClientOptions configure a [Client]. The zero value is HTTP/1.1 with keep-alive.
type ClientOptions struct {
	HTTP2                 bool                     // use only HTTP/2, with or without TLS
	DisableKeepAlives     bool                     // use a new connection for each request
	RootCertificate       string                   // PEM; when set, the only certificate that is trusted
	Dial                  func() (net.Conn, error) // when set, it opens every connection
	Timeout               time.Duration            // of a whole exchange; default [Timeout]
	ResponseHeaderTimeout time.Duration            // as in [http.Transport]
	ExpectContinueTimeout time.Duration            // as in [http.Transport]
}

// A Client is an HTTP client that follows no redirects.
type Client struct{ *http.Client }

// NewClient returns a client with a connection pool of its own.
func NewClient(options ClientOptions) Client {
	transport := &http.Transport{
		Protocols:             new(http.Protocols),
		MaxIdleConnsPerHost:   256,
		DisableKeepAlives:     options.DisableKeepAlives,
		ResponseHeaderTimeout: options.ResponseHeaderTimeout,
		ExpectContinueTimeout: options.ExpectContinueTimeout,
	}
	transport.Protocols.SetHTTP1(!options.HTTP2)
	transport.Protocols.SetHTTP2(options.HTTP2)
	transport.Protocols.SetUnencryptedHTTP2(options.HTTP2)
	if options.RootCertificate != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(options.RootCertificate))
	}
	if options.Dial != nil {
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return options.Dial() }
	}
	return Client{&http.Client{
		Transport:     transport,
		Timeout:       cmp.Or(options.Timeout, Timeout),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Send sends r to baseURL, and reads the whole response.
func (c Client) Send(baseURL string, r Request) Response { return ReadResponse(c.Do(r.Build(baseURL))) }

// An Envoy's admin interface does not respond while its main thread compiles the module.
var getClient = NewClient(ClientOptions{Timeout: startTimeout})

// Get returns the body at url. A status other than 200 is an error.
func Get(url string) (string, error) {
	response := ReadResponse(getClient.Get(url))
	if response.Err == nil && response.Status != http.StatusOK {
		return response.Body, fmt.Errorf("GET %s: status %d: %s", url, response.Status, response.Body)
	}
	return response.Body, response.Err
}
