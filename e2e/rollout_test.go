package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// A guideShell runs the commands of a page in shells that share a directory and environment variables.
type guideShell struct {
	dir string
	env []string
}

func TestRolloutGuide_Commands(t *testing.T) {
	t.Parallel()
	const heaviest = "the key of the heaviest"
	_, service := harness.StartRedisAndRLS(t)
	s := newSite()
	s.addr = harness.Require(harness.FindFreeAddr())(t)
	reader := &guideShell{dir: t.TempDir(), env: []string{
		"PATH=" + filepath.Dir(harness.CommandPath()) + ":" + os.Getenv("PATH"),
		"ENVOY=" + harness.Require(harness.InstallEnvoy(harness.NewestEnvoy))(t),
		"SERVER=http://" + getUpstreamAddr(), "LISTEN=" + s.addr, "RATELIMIT=" + service.Addr,
		"MCPLIMIT_SECRET=the secret of the guide", "KEY=" + heaviest,
	}}
	send := func(r harness.Request, key string) harness.Response {
		c := dial(t, s.addr, http1)
		defer c.Close()
		return c.send(r.WithAPIKey(key).WithHeader(siteHeader, s.name))
	}
	waitForLog := func(text string, count int) {
		harness.WaitUntil(t, text+" in the log", func() bool {
			return strings.Count(harness.ReadFile(t, filepath.Join(reader.dir, "access.log")), text) >= count
		})
	}

	// The traffic to send after the commands of each section.
	customers := map[string]func(){
		"1. Log traffic in shadow mode": func() {
			for customer, calls := range []int{110, 38, 27, 18, 14, 12, 10, 9, 8, 8, 7, 6, 5, 4, 4, 3, 3, 2, 2, 2} {
				key := fmt.Sprint("key ", customer)
				if customer == 0 {
					key = heaviest
				}
				for range calls {
					expectEqual(t, "a call in shadow", send(echo, key).Outcome(), admitted)
				}
			}
			waitForLog("verdict=admitted", 292)
		},
		"5. Enforce": func() {
			harness.WaitUntil(t, "the new policy", func() bool { return send(listTools, "another").Header.Get("X-RateLimit-Limit") != "" })
			expectEqual(t, "the heaviest customer's call", send(echo, heaviest).Outcome(), rejected)
			waitForLog("verdict=refused", 1)
		},
		"Raise a customer's limit until tomorrow": func() {
			harness.WaitUntil(t, "the override", func() bool { return send(echo, heaviest).Outcome() == admitted })
			waitForLog("override=one-day-extra", 1)
		},
	}
	guide := harness.ReadFile(t, harness.Path("docs/guides/rollout.md"))
	for section := range strings.SplitSeq(guide, "\n## ") {
		title, _, _ := strings.Cut(section, "\n")
		for _, block := range regexp.MustCompile("(?ms)^```(sh|console)\n(.*?)^```").FindAllStringSubmatch(section, -1) {
			if block[1] == "console" {
				reader.runConsoleBlock(t, block[2])
				continue
			}
			reader.runScriptBlock(t, block[2])
			if act := customers[title]; act != nil {
				act()
				delete(customers, title)
			}
		}
	}
	expectEqual(t, "sections that the guide has lost", len(customers), 0)
}

// runScriptBlock runs a block. If its last line ends in &, that starts the proxy.
func (r *guideShell) runScriptBlock(t *testing.T, script string) {
	script, inBackground := strings.CutSuffix(script, " &\n")
	if !inBackground {
		r.run(t, script)
		return
	}
	lastLine := strings.LastIndex(script, "\n") + 1
	r.run(t, script[:lastLine])
	harness.StopOnCleanup(harness.StartServer(harness.Program{
		Args: []string{"bash", "-c", "exec " + script[lastLine:]}, Dir: r.dir, Env: r.env,
		StopSignal: os.Interrupt, // so that it stops its Envoy
	}))(t)
}

// runConsoleBlock runs each command after a $, and compares its output with what the guide shows. There, … matches any
// text, and all runs of white space are equal.
func (r *guideShell) runConsoleBlock(t *testing.T, session string) {
	for _, exchange := range strings.Split("\n"+session, "\n$ ")[1:] {
		command, shown, _ := strings.Cut(exchange, "\n")
		if regexp.MustCompile(`^[A-Z]+=\S+$`).MatchString(command) {
			r.env = append(r.env, command)
			continue
		}
		normalizeSpace := func(text string) string { return strings.Join(strings.Fields(text), " ") }
		pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(normalizeSpace(shown)), "…", ".*") + "$"
		if printed := r.run(t, command); !regexp.MustCompile(pattern).MatchString(normalizeSpace(printed)) {
			t.Errorf("%s printed:\n%s\nThe guide shows:\n%s", command, printed, shown)
		}
	}
}

func (r *guideShell) run(t *testing.T, script string) string {
	args := []string{"bash", "-eu", "-o", "pipefail", "-c", script}
	return harness.Command{Args: args, Dir: r.dir, Env: r.env, MergeStderr: true}.Run(t)
}
