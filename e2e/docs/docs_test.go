//go:build long

package docs

import (
	"errors"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")
	yamlBlock  = regexp.MustCompile("(?ms)^```yaml\n(.*?)^```")
	listenFlag = regexp.MustCompile(`--listen \S+:(\d+)`)
)

func TestDocs_Commands(t *testing.T) {
	server := harness.Program{Args: []string{harness.Path(".tools", "mcpserver"), "-listen", "127.0.0.1:8080"}}
	harness.StopOnCleanup(harness.StartServer(server))(t)
	release := unpackRelease(t)
	sections := map[string]string{"README": readSections(t, release+"/README.md")["Deploy it"]}
	for title, text := range readSections(t, release+"/docs/guides/envoy.md") {
		if shellBlock.MatchString(text) {
			sections[title] = text
		}
	}
	if len(sections) == 1 {
		t.Fatal("found no commands on the Envoy page")
	}

	t.Run("README, with the command still beside the module", func(t *testing.T) {
		runSection(t, sections["README"], release)
	})
	// This is how `make install` leaves it.
	installed := t.TempDir()
	harness.RequireNoError(t, os.Rename(release+"/mcplimit", installed+"/mcplimit"))
	for title, text := range sections {
		t.Run(title, func(t *testing.T) { runSection(t, text, installed) })
	}
}

// unpackRelease returns the directory of a new copy of the release.
func unpackRelease(t *testing.T) string {
	dir := t.TempDir()
	harness.NewCommand("tar", "-xzf", os.Getenv("ARCHIVE"), "-C", dir, "--strip-components", "1").Run(t)
	return dir
}

func readSections(t *testing.T, page string) map[string]string {
	sections := map[string]string{}
	for section := range strings.SplitSeq(harness.ReadFile(t, page), "\n## ") {
		title, text, _ := strings.Cut(section, "\n")
		sections[title] = text
	}
	return sections
}

// runSection runs a section's commands in a directory of their own, and then calls a tool through the Envoy that they
// set up.
func runSection(t *testing.T, section, bin string) {
	w := newWorkspace(t, bin)
	var script string
	for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
		script += strings.ReplaceAll(block[1], "\\\n", "")
	}
	if strings.Contains(script, "--dir deploy") && !strings.Contains(script, "\nenvoy -c") {
		script += "envoy -c deploy/envoy.yaml\n" // The page says this once, at its top.
	}
	for line := range strings.Lines(script) {
		w.runLine(t, line)
	}
	if !strings.Contains(script, "--filters-only") {
		w.callTool(t, script)
	}
}

// A workspace is a directory with the release's docs, and with the files that the pages assume to exist.
type workspace struct{ dir string }

func newWorkspace(t *testing.T, bin string) workspace {
	w := workspace{unpackRelease(t)}
	cert, key, err := harness.NewCertificate()
	harness.RequireNoError(t, err)
	for name, content := range map[string]string{
		"policy.yaml": yamlBlock.FindStringSubmatch(harness.ReadFile(t, w.dir+"/README.md"))[1],
		"jwks.json":   `{"keys": [{"kty": "oct", "alg": "HS256", "k": "dGhlIHRlc3RzJyBrZXk"}]}`,
		"cert.pem":    string(cert),
		"key.pem":     string(key),
	} {
		harness.Require(harness.WriteFile(w.dir, name, content))(t)
	}
	envoy := t.TempDir()
	harness.RequireNoError(t, os.Symlink(os.Getenv("ENVOY"), envoy+"/envoy"))
	t.Setenv("PATH", bin+":"+envoy+":"+os.Getenv("PATH"))
	return w
}

// runLine runs one line in a shell. It waits for a command to succeed, or for a server to be ready.
func (w workspace) runLine(t *testing.T, line string) {
	line = strings.TrimSpace(line)
	t.Log(line)
	command, inBackground := strings.CutSuffix(line, "&")
	if inBackground || strings.HasPrefix(line, "envoy ") {
		ready := isEnvoyServing
		if inBackground {
			ready = func(p *harness.Process) bool { return strings.Contains(p.Log(), "Listening on") }
		}
		program := harness.Program{Args: []string{"bash", "-c", "exec " + command}, Dir: w.dir, IsReady: ready}
		harness.StopOnCleanup(harness.StartProgram(program))(t)
		return
	}
	harness.Command{Args: []string{"bash", "-o", "pipefail", "-c", line}, Dir: w.dir, MergeStderr: true}.Run(t)
}

func isEnvoyServing(*harness.Process) bool {
	stats, _ := harness.Get("http://127.0.0.1:9901/stats?filter=listener_manager.workers_started")
	return strings.Contains(stats, "workers_started: 1")
}

func (w workspace) callTool(t *testing.T, script string) {
	scheme, port := "http", "10000"
	if strings.Contains(script, "--tls-cert") {
		scheme = "https"
	}
	if found := listenFlag.FindStringSubmatch(script); found != nil {
		port = found[1]
	}
	request := harness.NewToolCall("echo", "hi")
	limit := "120" // the preset's, on tool calls
	if key, err := os.ReadFile(w.dir + "/acme.key"); !errors.Is(err, os.ErrNotExist) {
		request = request.WithAPIKey(strings.TrimSpace(string(key)))
		limit = "100" // the example's, for the plan pro
	}

	client := harness.NewClient(harness.ClientOptions{RootCertificate: harness.ReadFile(t, w.dir+"/cert.pem")})
	response := client.Send(scheme+"://127.0.0.1:"+port, request)
	harness.RequireNoError(t, response.Err)
	rejected := response.Status != http.StatusOK || response.Header.Get("Retry-After") != ""
	if rejected || response.Header.Get("X-RateLimit-Limit") != limit {
		t.Errorf("got %d %v, expected a call admitted under a limit of %s", response.Status, response.Header, limit)
	}
}
