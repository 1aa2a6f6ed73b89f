package e2e

import (
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// renewCertificate moves a new cert.pem and key.pem into dir, and returns the certificate.
func renewCertificate(t *testing.T, dir string) string {
	cert, key, err := harness.NewCertificate()
	harness.RequireNoError(t, err)
	harness.Require(harness.WriteFile(dir, "cert.pem", string(cert)))(t)
	harness.Require(harness.WriteFile(dir, "key.pem", string(key)))(t)
	return string(cert)
}

// newTLSClient returns an HTTP/2 client that trusts only certificate.
func newTLSClient(t *testing.T, certificate string) harness.Client {
	client := harness.NewClient(harness.ClientOptions{HTTP2: true, RootCertificate: certificate})
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func getTLSFlags(dir string) []string {
	return []string{"--tls-cert", filepath.Join(dir, "cert.pem"), "--tls-key", filepath.Join(dir, "key.pem")}
}

func (g generatedProxy) sendOverTLS(client harness.Client, r harness.Request) (*http.Response, error) {
	return client.Do(r.WithHeader(siteHeader, g.site.name).Build("https://" + g.site.addr))
}

func TestGenerated_TLSListener(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	certificate := renewCertificate(t, dir)
	envoy := startGenerated(t, harness.NewestEnvoy, generateEnvoy(t, newDailyPolicy(1), getTLSFlags(dir)...))

	response := harness.Require(envoy.sendOverTLS(newTLSClient(t, certificate), echo))(t) //nolint:bodyclose // ReadResponse closes it
	expectEqual(t, "protocol", response.Proto, "HTTP/2.0")
	expectEqual(t, "the first call", harness.ReadResponse(response, nil).Outcome(), admitted)
	onlyHTTP1 := harness.NewClient(harness.ClientOptions{RootCertificate: certificate})
	expectEqual(t, "the second, over HTTP/1.1", harness.ReadResponse(envoy.sendOverTLS(onlyHTTP1, echo)).Outcome(), rejected) //nolint:bodyclose // ReadResponse closes it
	expectEqual(t, "plain HTTP fails", dial(t, envoy.site.addr, http1).send(listTools).Err != nil, true)
}

func TestGenerated_ClientIPHeader(t *testing.T) {
	runOnEachVersion(t, func(t *testing.T, version string) {
		const header = "CF-Connecting-IP"
		envoy := startGenerated(t, version, generateEnvoy(t, newDailyPolicy(1),
			"--client-ip-header", header, "--allow-from", "127.0.0.1,::1,127.0.0.1/32"))
		envoy.expect(t, echo.WithHeader(header, "203.0.113.1"), admitted, rejected)
		envoy.expect(t, echo.WithHeader(header, "2001:db8::1"), admitted, rejected)
		envoy.expect(t, echo.WithHeader(header, "203.0.113.1").WithHeader("X-Forwarded-For", "203.0.113.2"), rejected)

		// Without an address in the header, the caller is the connection's own address.
		envoy.expect(t, echo, admitted)
		envoy.expect(t, echo.WithHeader(header, "junk"), rejected)
		envoy.expect(t, echo.WithHeader("X-Forwarded-For", "203.0.113.3"), rejected)
	})
}

func TestGenerated_AllowFrom(t *testing.T) {
	t.Parallel()
	envoy := startGenerated(t, harness.NewestEnvoy, generateEnvoy(t, "{}", "--allow-from", "192.0.2.0/24"))
	got := dial(t, envoy.site.addr, http1).send(echo.WithHeader(siteHeader, envoy.site.name))
	timeout, isNetError := errors.AsType[net.Error](got.Err)
	expectEqual(t, "the connection was closed", got.Err != nil && (!isNetError || !timeout.Timeout()), true)
	expectEqual(t, "requests that reached the server", envoy.site.server.headersReceived.Load(), 0)
}

func TestGenerated_RejectedCallIsNotForwarded(t *testing.T) {
	runOnEachVersion(t, func(t *testing.T, version string) {
		for _, flags := range [][]string{nil, append(getJWKSFlags(t), "--upstream", "h2c://"+getUpstreamAddr())} {
			envoy := startGenerated(t, version, generateEnvoy(t, newDailyPolicy(1), flags...))
			r := echo.WithToken(newToken("ann", "", 0)).WithHeader(siteHeader, envoy.site.name)
			envoy.site.expect(t, r, admitted)
			sendConcurrently(t, r, 100, envoy.site.addr).expect(t, outcomeCounts{rejected: 100})
			for _, w := range framings {
				dial(t, envoy.site.addr, w).expect(t, r, rejected)
			}
			expectEqual(t, "requests that reached the server", envoy.site.server.headersReceived.Load(), 1)
			expectEqual(t, "requests that Envoy began", harness.Require(envoy.GetStats())(t)["cluster.upstream.upstream_rq_total"], 1)
		}
	})
}

func TestGenerated_LogOmitsPath(t *testing.T) {
	t.Parallel()
	envoy := startGenerated(t, harness.NewestEnvoy, generateEnvoy(t, newDailyPolicy(1)))
	envoy.expect(t, harness.Request{Path: "/hunter2/mcp?key=hunter2", Body: echo.Body}, admitted, rejected)
	envoy.expect(t, harness.Request{Path: "/hunter2/mcpp", Body: echo.Body}, admitted)
	harness.WaitUntil(t, "three lines in the access log", func() bool { return strings.Count(envoy.Log(), " verb=POST ") == 3 })
	expectEqual(t, "the key is in the log", strings.Contains(envoy.Log(), "hunter2"), false)
}
