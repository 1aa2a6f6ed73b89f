//go:build wasm_module

package main

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/build/freshness"
	"github.com/mcplimit/mcplimit/internal/envoybin"
)

// These tests run the generated config and the built module on a real Envoy.

const limitPolicyFormat = "endpoints: {mcp: {reply: http}}\nsecret: {env: RUN_SECRET}\nbuckets: {submission: {limit: %d, window: 1h, algorithm: sliding}}\n"

// requireFreshBuild fails unless `make build` has run since the last change to a source. That target also updates the
// module that this test binary embeds.
func requireFreshBuild(t *testing.T) {
	t.Helper()
	if err := freshness.CheckBuild(repositoryRoot); err != nil {
		t.Fatal(err)
	}
}

// backgroundProcess is `mcplimit run` in the background.
type backgroundProcess struct {
	t          *testing.T
	logFile    string
	exited     chan struct{}
	code       int
	url, stats string
	client     *http.Client
}

func startRun(t *testing.T, version string, args ...string) *backgroundProcess {
	return startInBackground(t, version, func(output *os.File) int {
		return execute(t.Context(), append([]string{"run"}, args...), nil, output, output)
	})
}

// startInBackground calls run, which must return an exit status once the test's context ends.
func startInBackground(t *testing.T, version string, run func(output *os.File) int) *backgroundProcess {
	requireFreshBuild(t)
	if os.Getenv("ENVOY") == "" {
		t.Setenv("ENVOY", must(envoybin.Fetch(must(filepath.Abs(repositoryRoot+"/.tools")), version)))
	}
	t.Setenv("RUN_SECRET", "hunter2")
	output := must(os.Create(filepath.Join(t.TempDir(), "log")))
	r := &backgroundProcess{t: t, logFile: output.Name(), exited: make(chan struct{}), client: http.DefaultClient}
	go func() {
		defer close(r.exited)
		r.code = run(output)
	}()
	t.Cleanup(func() {
		<-r.exited
		output.Close()
	})
	return r
}

// startProxy starts the command, and checks at the end that it stopped Envoy and itself cleanly.
func startProxy(t *testing.T, version string, args ...string) *backgroundProcess {
	var r *backgroundProcess
	t.Cleanup(func() {
		if r != nil && (r.code != 0 || isListening(r.url)) {
			t.Errorf("exit status %d, or Envoy is still running:\n%s", r.code, r.readLog())
		}
	})
	r = startRun(t, version, append(args, "--listen", "127.0.0.1:0")...)
	found := r.waitForLog(`Listening on (\S+) .*\nMetrics at (\S+)`)
	r.url, r.stats = found[1], found[2]
	return r
}

func isListening(url string) bool {
	response, err := http.Get(url)
	return err == nil && response.Body.Close() == nil
}

func (r *backgroundProcess) readLog() string { return string(must(os.ReadFile(r.logFile))) }

func (r *backgroundProcess) waitForLog(pattern string) []string {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	for {
		if found := regexp.MustCompile(pattern).FindStringSubmatch(r.readLog()); found != nil {
			return found
		}
		if ctx.Err() != nil {
			r.t.Fatalf("no %q in:\n%s", pattern, r.readLog())
		}
		select {
		case <-r.exited:
			cancel()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// expectStatuses calls a tool once for each status in expected. headers are alternating names and values.
func (r *backgroundProcess) expectStatuses(expected string, headers ...string) {
	r.t.Helper()
	var got []string
	for range strings.FieldsSeq(expected) {
		request := must(http.NewRequest(http.MethodPost, r.url+"/mcp?token=hunter2", strings.NewReader(toolCall)))
		for i := 0; i < len(headers); i += 2 {
			request.Header.Set(headers[i], headers[i+1])
		}
		response := must(r.client.Do(request)) //nolint:bodyclose // on the next line
		response.Body.Close()
		got = append(got, fmt.Sprint(response.StatusCode))
	}
	if strings.Join(got, " ") != expected {
		r.t.Errorf("got %v, expected %s:\n%s", got, expected, r.readLog())
	}
}

func TestRun_Reload(t *testing.T) {
	events := make(chan string)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		for r.URL.RawQuery == "stream" {
			w.(http.Flusher).Flush()
			select {
			case event := <-events:
				fmt.Fprintln(w, event)
			case <-r.Context().Done():
				return
			}
		}
	}))
	t.Cleanup(server.Close)
	file := filepath.Join(t.TempDir(), "policy.yaml")
	writeFile(t, file, fmt.Sprintf(limitPolicyFormat, 2))
	r := startProxy(t, envoybin.Latest, file, "--upstream", server.URL)
	stream, err := http.Get(r.url + "/mcp?stream")
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Body.Close()
	r.expectStatuses("200 200 429")
	r.expectStatuses("429", "X-Forwarded-For", "203.0.113.1")
	logged := r.waitForLog(`verdict=refused bucket=submission .*caller=ip-\w{16}`)[0]
	if got := runCommand(t, "", "explain", file, r.url+"/mcp", "-d", toolCall); !got.contains("request 3 is the first to be rejected: HTTP 429") || !got.contains(logged) {
		t.Errorf("Envoy logged %s, and explain says %+v", logged, got)
	}

	writeFile(t, file, fmt.Sprintf(limitPolicyFormat, 9)+"bse: 1")
	r.waitForLog(`policy.yaml:4: bse: unknown key .*\nThe previous policy is still serving`)
	r.expectStatuses("429")

	writeFile(t, file, fmt.Sprintf(limitPolicyFormat, 3))
	r.waitForLog("Reloaded")
	r.expectStatuses("200 429")
	events <- "still open"
	if line, err := bufio.NewReader(stream.Body).ReadString('\n'); line != "still open\n" {
		t.Errorf("the stream returned %q, %v", line, err)
	}

	second := startRun(t, envoybin.Latest, "mcp", "--upstream", server.URL, "--listen", strings.TrimPrefix(r.url, "http://"))
	second.waitForLog("(?i)address already in use")
	if <-second.exited; second.code != exitFailure {
		t.Errorf("a second Envoy on the port: exit status %d", second.code)
	}
}

// The demo is what `make run` starts.
func TestRun_DemoScript(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	demo := exec.CommandContext(ctx, "bash", repositoryRoot+"/scripts/run.sh")
	demo.Cancel = func() error { return demo.Process.Signal(syscall.SIGTERM) }
	t.Setenv("LISTEN", "127.0.0.1:0")
	t.Setenv("UPSTREAM", "")
	t.Setenv("POLICY", "")
	r := startInBackground(t, envoybin.Latest, func(output *os.File) int {
		demo.Stdout, demo.Stderr = output, output
		_ = demo.Run() // it reports the interruption
		return demo.ProcessState.ExitCode()
	})
	found := r.waitForLog(`(?s)in front of (\S+).*curl -s (\S+)/mcp -H`)
	r.url = found[2]
	r.expectStatuses("200 200 200 200 200 200", "Content-Type", "application/json", "Accept", "application/json, text/event-stream")
	r.waitForLog(`(?s)(status=200 [^\n]*verdict=admitted.*){5}`)
	r.waitForLog(`status=200 .*verdict=refused`)

	interrupt()
	if <-r.exited; r.code != 0 || isListening(r.url) || isListening(found[1]) {
		t.Errorf("exit status %d, or a process is still running:\n%s", r.code, r.readLog())
	}
}

func TestRun_TLSListenerAndExtAuthz(t *testing.T) {
	// One server is the upstream and the auth service, and the listener reuses its certificate.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/check/mcp" {
			w.Header().Set("Account", "acme")
		}
	}))
	t.Cleanup(server.Close)
	dir := t.TempDir()
	file, cert, key := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	private := must(x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey))
	writeFile(t, cert, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	writeFile(t, key, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	writeFile(t, file, fmt.Sprintf(limitPolicyFormat, 1))
	r := startProxy(t, envoybin.Latest, file, "--upstream", server.URL, "--upstream-ca", cert, "--client-ip-header", "X-Client",
		"--tls-cert", cert, "--tls-key", key, "--ext-authz", server.URL+"/check", "--ext-authz-ca", cert)
	r.client = server.Client()
	r.expectStatuses("200", "X-Api-Key", "one")
	r.expectStatuses("429", "X-Api-Key", "another", "X-Client", "203.0.113.1")
	r.waitForLog(`client=203.0.113.1 .*verdict=refused .*caller=id-`)
}

func TestRun_TLSUpstreamAndJWT(t *testing.T) {
	const key = "a key that signs the tokens of this test"
	encode := base64.RawURLEncoding.EncodeToString
	bearer := func(user, audience string) string {
		signed := encode([]byte(`{"alg":"HS256"}`)) + "." + encode(fmt.Appendf(nil, `{"iss":"idp","sub":%q,"aud":%q}`, user, audience))
		mac := hmac.New(sha256.New, []byte(key))
		mac.Write([]byte(signed))
		return "Bearer " + signed + "." + encode(mac.Sum(nil))
	}
	jwks := fmt.Sprintf(`{"keys":[{"kty":"oct","alg":"HS256","k":%q}]}`, encode([]byte(key)))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, jwks)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	dir := t.TempDir()
	file, ca, keys := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "ca.pem"), filepath.Join(dir, "jwks.json")
	writeFile(t, ca, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	writeFile(t, keys, jwks)
	writeFile(t, file, `{endpoints: {mcp: {reply: http}}, buckets: {
  submission: {limit: 2, window: 1h, algorithm: sliding}, attempts: {limit: 2, window: 1h, algorithm: sliding}}}`)

	for version, keyFlags := range map[string][]string{
		"1.36.2":        {"--jwks", keys},
		envoybin.Latest: {"--jwks", server.URL + "/jwks", "--jwks-ca", ca},
	} {
		t.Run(version, func(t *testing.T) {
			r := startProxy(t, version, append(keyFlags, file, "--upstream", server.URL, "--upstream-ca", ca,
				"--trusted-hops", "1", "--jwt-issuer", "idp", "--jwt-audience", "mcp,api")...)
			r.expectStatuses("200 200", "Authorization", bearer("ann", "mcp"))
			r.expectStatuses("429", "Authorization", bearer("ann", "api"))
			r.expectStatuses("200", "Authorization", bearer("bob", "mcp"))
			r.expectStatuses("401 401 429", "Authorization", bearer("ann", "other"), "X-Forwarded-For", "203.0.113.1")
			r.expectStatuses("200", "X-Forwarded-For", "203.0.113.2")

			r.waitForLog(`client=127.0.0.1 verb=POST host=\S+ status=429 .*verdict=refused bucket=submission .*tool=echo caller=id-`)
			stats, err := http.Get(r.stats)
			if err != nil {
				t.Fatal(err)
			}
			defer stats.Body.Close()
			metrics := string(must(io.ReadAll(stats.Body)))
			if !strings.Contains(metrics, `mcplimit_bucket_calls_total{policy="default",bucket="submission",outcome="refused"} 1`) ||
				regexp.MustCompile(`(?m)^\w+_policy_default`).MatchString(metrics) {
				t.Errorf("labels are missing from:\n%s", metrics)
			}
			if strings.Contains(r.readLog(), "hunter2") {
				t.Errorf("the query is in the log:\n%s", r.readLog())
			}
		})
	}
	t.Run("a certificate for another name", func(t *testing.T) {
		startProxy(t, envoybin.Latest, file, "--upstream", strings.Replace(server.URL, "127.0.0.1", "localhost", 1), "--upstream-ca", ca).expectStatuses("503")
	})
}
