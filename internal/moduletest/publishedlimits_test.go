package moduletest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// publishedLimitChecks check, for each service in docs/guides/plans.md, that its policy gives the service's limits.
var publishedLimitChecks = map[string]func(g *gateway){
	"Figma":         checkFigma,
	"Buildkite":     checkBuildkite,
	"GitLab":        checkGitLab,
	"HighLevel":     checkHighLevel,
	"GitHub":        checkGitHub,
	"Portkey":       checkPortkey,
	"ToolHive":      checkToolHive,
	"Envoy Gateway": checkEnvoyGateway,
}

var policySectionPattern = regexp.MustCompile("(?ms)^#+ ([^\n]+)\n.*?^```yaml\n(.*?)^```")

// readPlansGuide returns the two parts of docs/guides/plans.md: the steps of the price list, and the published limits.
func readPlansGuide(t *testing.T) (steps, services string) {
	page, err := os.ReadFile("../../docs/guides/plans.md")
	if err != nil {
		t.Fatal(err)
	}
	steps, services, _ = strings.Cut(string(page), "\n## Limits that services publish\n")
	return steps, services
}

func TestPlansGuide_EndsWithPriceListExample(t *testing.T) {
	example, err := os.ReadFile(filepath.Join(examplesDirectory, "price-list.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	steps, _ := readPlansGuide(t)
	policies := policySectionPattern.FindAllStringSubmatch(steps, -1)
	if last := policies[len(policies)-1][2]; last != string(example) {
		t.Errorf("the guide's last step is not price-list.yaml:\n%s", last)
	}
}

func TestPlansGuide_PublishedLimits(t *testing.T) {
	_, services := readPlansGuide(t)
	sections := policySectionPattern.FindAllStringSubmatch(services, -1)
	if len(sections) != len(publishedLimitChecks) {
		t.Errorf("the guide has %d services, and %d have a test", len(sections), len(publishedLimitChecks))
	}
	for _, section := range sections {
		service, policy := section[1], section[2]
		t.Run(service, func(t *testing.T) {
			check := publishedLimitChecks[service]
			if check == nil {
				t.Fatal("this service has no test")
			}
			check(startGateway(t, policy, holdHeaders))
		})
	}
}

func checkFigma(g *gateway) {
	newSeatCall := func(tool, seat, plan string) request {
		return newToolCall(tool).withClaims(fmt.Sprintf(`{"sub":"%[1]s-%[2]s","seat":%[1]q,"plan":%[2]q}`, seat, plan))
	}
	starterCall := newSeatCall("get_code", "full", "starter")
	g.requireRemaining(6, starterCall, "month")
	g.requireRemaining(6, newSeatCall("get_code", "view", "enterprise"), "month")
	g.requireAdmitted(1, newSeatCall("whoami", "full", "starter"))

	for plan, limit := range map[string]struct{ minute, day int }{
		"professional": {10, 200}, "organization": {15, 200}, "enterprise": {20, 600},
	} {
		g.advanceClock(g.clock.Now().Truncate(day).Add(day).Sub(g.clock.Now()))
		r := newSeatCall("get_code", "dev", plan)
		g.requireRemaining(limit.minute, r, "minute")
		g.requireAdmittedAtInterval(limit.day-limit.minute, time.Minute, r)
		g.requireRejected(r, "day")
	}

	g.advanceClock(time.Date(2027, time.March, 31, 23, 59, 59, 0, time.UTC).Sub(g.clock.Now()))
	g.requireRejected(starterCall, "month").requireFields(fields{"retry-after": 1})
	g.advanceClock(time.Second)
	g.requireRemaining(6, starterCall, "month")
}

func checkBuildkite(g *gateway) {
	r := newToolCall("list_builds").withUser("ann")
	g.advanceClock(32 * time.Second)
	g.requireAdmitted(15, r).requireFields(fields{
		"ratelimit-limit": 50, "ratelimit-remaining": 35, "ratelimit-reset": 28, "ratelimit-scope": "mcp",
		"x-ratelimit-limit": nil,
	})
	g.requireRemaining(35, r, "submission")
}

func checkGitLab(g *gateway) {
	const bucket = "throttle_authenticated_mcp"
	free := newToolCall("search").withUser("ann")
	g.requireAdmitted(6, free).requireFields(fields{
		"ratelimit-name": bucket, "ratelimit-limit": 60, "ratelimit-observed": 6, "ratelimit-remaining": 54,
		"ratelimit-reset": startTime.Add(time.Minute).Unix(), "x-ratelimit-limit": nil,
	})
	g.requireRemaining(54, free, bucket)
	g.requireRemaining(600, newToolCall("search").withClaims(`{"sub":"bob","plan":"premium"}`), bucket)
}

func checkHighLevel(g *gateway) {
	newLocationCall := func(location string) request {
		return newToolCall("get_contact").withClaims(`{"sub":"ann","client_id":"app","location_id":"` + location + `"}`)
	}
	g.requireRemaining(100, newLocationCall("north"), "submission")
	g.requireAdmitted(1, newLocationCall("south"))
	g.advanceClock(10 * time.Second)
	g.requireAdmitted(1, newLocationCall("north")).requireFields(fields{
		"x-ratelimit-max": 100, "x-ratelimit-remaining": 99, "x-ratelimit-interval-milliseconds": 10_000,
		"x-ratelimit-limit-daily": 200_000, "x-ratelimit-daily-remaining": 199_899, "x-ratelimit-limit": nil,
	})
}

func checkGitHub(g *gateway) {
	r := newToolCall("search_code").withUser("ann")
	serveWithCPUTime := func(milliseconds string) { g.requireServed(r, "{}", [2]string{"x-cpu-milliseconds", milliseconds}) }
	// At their up-front cost, only 90 of these would fit.
	for range 100 {
		serveWithCPUTime("10")
	}
	serveWithCPUTime("88000")
	serveWithCPUTime("1000")
	g.requireRejected(r, "cpu")
	g.advanceClock(time.Minute)
	serveWithCPUTime("10")
}

func checkPortkey(g *gateway) {
	serveWithTokens := func(tool string, tokens int) {
		g.requireServed(newToolCall(tool).withKey("k"), fmt.Sprintf(`{"content":[],"_meta":{"com.example/tokens":%d}}`, tokens))
	}
	// At their up-front cost, only 50 of these would fit.
	for range 60 {
		serveWithTokens("summarise", 100)
	}
	serveWithTokens("summarise", 92_000)
	serveWithTokens("summarise", 2000)
	g.requireRejected(newToolCall("summarise").withKey("k"), "tokens")
	serveWithTokens("translate", 100)
}

func checkToolHive(g *gateway) {
	newWrappedCall := func(tool string) request {
		return newRPCWithParams("tools/call", `{"name":"call_tool","arguments":{"tool_name":"`+tool+`","parameters":{}}}`).withUser("ann")
	}
	g.requireAdmitted(2, newToolCall("github_create_issue").withUser("ann"))
	g.requireRemaining(3, newWrappedCall("github_create_issue"), "issues")
	g.requireAdmitted(1, newWrappedCall("github_list_issues"))
}

func checkEnvoyGateway(g *gateway) {
	g.requireRemaining(7, newToolCall("a").withExtAuthz(`{"account":"ann","tenant":"acme","calls_per_hour":7}`), "hourly")
	g.requireRemaining(100, newToolCall("a").withExtAuthz(`{"account":"bob","tenant":"globex"}`), "hourly")
}
