//go:build long

package conformance

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// dialAs connects from a loopback address derived from key. The filter delays repeated rejections per address, so
// variants that shared an address would wait for each other.
func dialAs(t *testing.T, addr, key string) net.Conn {
	t.Helper()
	hash := sha256.Sum256([]byte(key))
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, hash[0], hash[1], 1+hash[2]%254)}}
	conn := harness.Require(dialer.DialContext(t.Context(), "tcp", addr))(t)
	return conn
}

// write sends the variant's exact bytes on a new connection, which the caller must close.
func (s variant) write(t *testing.T, addr, key string) net.Conn {
	headerLines := []string{
		cmp.Or(s.line, "POST /mcp HTTP/1.1"),
		"Host: " + cmp.Or(s.host, "mcp.test"),
		"Accept: application/json, text/event-stream",
		cmp.Or(s.contentType, "Content-Type: application/json"),
		strings.ReplaceAll(cmp.Or(s.credentials, "Authorization: Bearer $KEY"), "$KEY", key),
	}
	if s.headers != "" {
		headerLines = append(headerLines, s.headers)
	}
	writes := s.writes
	if writes == nil {
		writes = []string{cmp.Or(s.body, costly)}
		headerLines = append(headerLines, fmt.Sprint("Content-Length: ", len(writes[0])))
	}
	conn := dialAs(t, addr, key)

	// Envoy may respond and close before it has read everything, so write errors are ignored.
	fmt.Fprint(conn, strings.Join(headerLines, "\r\n")+"\r\n\r\n"+writes[0])
	for _, write := range writes[1:] {
		time.Sleep(20 * time.Millisecond)
		fmt.Fprint(conn, write)
	}
	return conn
}

// send writes the variant, and returns the response headers, or nil if there was no response.
func (s variant) send(t *testing.T, addr, key string) http.Header {
	conn := s.write(t, addr, key)
	defer conn.Close()
	defer time.AfterFunc(harness.Timeout, func() {
		t.Errorf("%s: no response", s)
		conn.Close()
	}).Stop()

	for reader := bufio.NewReader(conn); ; {
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return nil
		}
		if response.StatusCode == http.StatusContinue {
			continue
		}
		// An SSE response begins before its call has run, so read it to its end. Only the stream of a GET is endless.
		if !strings.HasPrefix(s.line, "GET") && !strings.HasPrefix(s.line, "HEAD") {
			_, _ = io.Copy(io.Discard, response.Body)
		}
		conn.Close()
		response.Body.Close()
		return response.Header
	}
}

func (s variant) String() string {
	var parts []string
	fields := []string{s.line, s.host, s.credentials, s.contentType, s.headers, s.body}
	for _, part := range append(fields, s.writes...) {
		if part != "" {
			parts = append(parts, fmt.Sprintf("%.160q", part))
		}
	}
	return strings.Join(parts, " ")
}
