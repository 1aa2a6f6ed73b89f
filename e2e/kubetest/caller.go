package kubetest

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// ProxyAddress is where the proxy under test listens.
const ProxyAddress = "127.0.0.1:10000"

// Caller sends each request over a new connection.
type Caller struct {
	Address string // the source address, in 127.0.0.0/8
	Path    string // /mcp unless set
	Headers map[string]string
	Dial    func() (net.Conn, error) // nil to connect to ProxyAddress

	delayBody bool
}

// WithHeader returns a caller that sends one more header.
func (c Caller) WithHeader(name, value string) Caller {
	headers := map[string]string{}
	maps.Copy(headers, c.Headers)
	headers[name] = value
	c.Headers = headers
	return c
}

// WithToken returns a caller that sends a bearer token.
func (c Caller) WithToken(token string) Caller { return c.WithHeader("Authorization", "Bearer "+token) }

// WithPath returns a caller that requests another path.
func (c Caller) WithPath(path string) Caller {
	c.Path = path
	return c
}

// WithDelayedBody returns a caller that sends its body 100 ms after its headers, which gives a proxy that does not hold
// the headers time to forward them.
func (c Caller) WithDelayedBody() Caller {
	c.delayBody = true
	return c
}

// delayReader sleeps, and then returns io.EOF.
type delayReader struct{}

func (delayReader) Read([]byte) (int, error) {
	time.Sleep(100 * time.Millisecond)
	return 0, io.EOF
}

// Connect opens a connection to the proxy.
func (c Caller) Connect() (net.Conn, error) {
	if c.Dial != nil {
		return c.Dial()
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.Address)}}
	return dialer.Dial("tcp", ProxyAddress)
}

// Send returns once the response's headers have arrived.
func (c Caller) Send(method, body string) (*http.Response, error) {
	request := harness.Request{Method: method, Path: c.Path, Body: body}
	for name, value := range c.Headers {
		request = request.WithHeader(name, value)
	}
	built := request.Build("http://" + ProxyAddress)
	if c.delayBody {
		built.Body = io.NopCloser(io.MultiReader(delayReader{}, built.Body))
	}
	options := harness.ClientOptions{Dial: c.Connect, DisableKeepAlives: true, ResponseHeaderTimeout: 20 * time.Second}
	return harness.NewClient(options).Transport.RoundTrip(built) // no client timeout, since a stream may stay open
}

// Post sends body and reads the whole response. On an error, the status is 0 and the body is the error's text.
func (c Caller) Post(body string) harness.Response {
	response := harness.ReadResponse(c.Send(http.MethodPost, body)) //nolint:bodyclose // ReadResponse closes it
	if response.Err != nil {
		return harness.Response{Body: response.Err.Error(), Err: response.Err}
	}
	return response
}

// CallTool posts a tools/call.
func (c Caller) CallTool(tool, text string) harness.Response {
	return c.Post(harness.NewToolCall(tool, text).Body)
}

// Summarize returns "ok", the status, or for a rejection the bucket that the policy's reply names in X-Bucket.
func Summarize(response harness.Response) string {
	switch {
	case response.Header.Get("Retry-After") != "":
		return response.Header.Get("X-Bucket")
	case response.Status == http.StatusOK && strings.Contains(response.Body, `"result"`):
		return "ok"
	}
	return fmt.Sprint(response.Status)
}

// Expect calls tool once for each word of expected. The words are results of [Summarize].
func (c Caller) Expect(t *testing.T, tool, expected string) {
	t.Helper()
	var got []string
	var last harness.Response
	for range strings.Fields(expected) {
		last = c.CallTool(tool, "hello")
		got = append(got, Summarize(last))
	}
	if strings.Join(got, " ") != expected {
		t.Errorf("got %q, expected %q; the last response was %s", strings.Join(got, " "), expected, last.Body)
	}
}

// WaitForLimit waits until five consecutive responses to new callers have limit as X-RateLimit-Limit, or no such header
// if limit is empty. The old filter serves while a new one compiles, and each worker switches separately.
func WaitForLimit(t *testing.T, limit string, newCaller func() Caller) {
	t.Helper()
	consecutive := 0
	Poller.WaitUntil(t, fmt.Sprintf("the limit %q", limit), func() bool {
		response := newCaller().CallTool("echo", "hello")
		consecutive++
		if Summarize(response) != "ok" || response.Header.Get("X-RateLimit-Limit") != limit {
			consecutive = 0
		}
		return consecutive == 5
	})
}

// Issuer signs tokens.
type Issuer struct {
	URL string
	key *rsa.PrivateKey
}

// NewIssuer returns an issuer with a new key.
func NewIssuer(url string) Issuer {
	return Issuer{url, harness.Must(rsa.GenerateKey(rand.Reader, 2048))}
}

var encode = base64.RawURLEncoding.EncodeToString

// SignToken signs a JWT that differs from all earlier ones.
func (i Issuer) SignToken(user, client string) string {
	claims := fmt.Appendf(nil, `{"iss":%q,"sub":%q,"client_id":%q,"jti":%q}`, i.URL, user, client, rand.Text())
	signed := encode([]byte(`{"alg":"RS256"}`)) + "." + encode(claims)
	digest := sha256.Sum256([]byte(signed))
	return signed + "." + encode(harness.Must(rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])))
}

// JWKS is the public key.
func (i Issuer) JWKS() string {
	return fmt.Sprintf(`{"keys":[{"kty":"RSA","e":"AQAB","n":%q}]}`, encode(i.key.N.Bytes()))
}
