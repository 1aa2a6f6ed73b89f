//go:build long

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// `make e2e-prometheus` installs Prometheus here.
var prometheusBin = harness.Path(".tools", "prometheus", "usr", "bin")

func TestPrometheus_AlertRules(t *testing.T) {
	const unitTests = "e2e/testdata/alerts_test.yaml"
	alerts := harness.RunCommand(t, "generate", "monitoring", "alerts")
	promtool := prometheusBin + "/promtool"
	t.Log(harness.NewCommand(promtool, "check", "rules", harness.WriteTempFile(t, "alerts.yaml", alerts)).Run(t))
	t.Log(harness.NewCommand(promtool, "test", "rules", unitTests).Run(t))

	tests := harness.ReadFile(t, harness.Path(unitTests))
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(alerts, -1) {
		expectEqual(t, alert[1]+" has a unit test", strings.Contains(tests, `alertname="`+alert[1]+`"`), true)
	}
}

// These names hold - and _, and the words that mark a label in a metric's name.
const ambiguousNames = `
  token_bucket_outcome_a-b: {match: {tool: echo}, per: api_source_key, limit: 100, window: 24h}
  by_policy_cause_stage: {match: {tool: echo}, per: ip, limit: 100, window: 24h}
identities:
  api_source_key: [{credentials: x-api-key}, ip]`

const scrapeJob = `
- job_name: %s
  metrics_path: /stats/prometheus
  static_configs: [{targets: [%q]}]
  %s`

func TestPrometheus_Labels(t *testing.T) {
	config := generateEnvoy(t, monitoredPolicy+ambiguousNames, "--ratelimit", getUpstreamAddr())
	withoutTags := regexp.MustCompile(`(?m)^stats_config:\n( .*\n)+`).ReplaceAllString(config, "")
	tagged, untagged := startGenerated(t, harness.NewestEnvoy, config), startGenerated(t, harness.NewestEnvoy, withoutTags)
	triggerEveryMetric(t, tagged)
	triggerEveryMetric(t, untagged)

	relabel := strings.ReplaceAll(harness.RunCommand(t, "generate", "monitoring", "relabel"), "\n", "\n  ")
	p := startPrometheus(t, fmt.Sprintf(scrapeJob, "tagged", tagged.AdminAddr(), "")+
		fmt.Sprintf(scrapeJob, "tagged-relabelled", tagged.AdminAddr(), relabel)+
		fmt.Sprintf(scrapeJob, "untagged", untagged.AdminAddr(), "")+
		fmt.Sprintf(scrapeJob, "untagged-relabelled", untagged.AdminAddr(), relabel))
	harness.WaitUntil(t, "three scrapes of each job", func() bool { return len(p.query(t, "sum_over_time(up[1m]) >= 3")) == 4 })

	limiterSeries := func(job string) string {
		return strings.Join(p.query(t, `{__name__=~"mcplimit_.*",job="`+job+`"}`), "\n")
	}
	expected := limiterSeries("tagged")
	const rejections = "__name__=mcplimit_bucket_calls_total bucket=submission outcome=refused policy=shop-1 1"
	expectEqual(t, "stats_tags give "+rejections, strings.Contains(expected, rejections), true)
	expectEqual(t, "labels with neither tags nor rules", strings.Contains(limiterSeries("untagged"), "policy="), false)
	expectEqual(t, "series that had their labels already", limiterSeries("tagged-relabelled"), expected)
	// Envoy has turned each - in a metric's name into _ before Prometheus sees it.
	expectEqual(t, "relabelled series", limiterSeries("untagged-relabelled"), strings.ReplaceAll(expected, "-", "_"))
	others := func(job string) string {
		return strings.Join(p.query(t, `count by (__name__, policy) ({__name__=~"envoy_.*",job="`+job+`"})`), "\n")
	}
	expectEqual(t, "Envoy's own series", others("untagged-relabelled"), others("untagged"))

	dashboard, alerts := loadShippedQueries(t)
	for _, q := range alerts {
		p.query(t, q.expr)
	}
	// A panel may hide constant series with "> 0", so that threshold is removed here.
	selector := regexp.MustCompile(`(mcplimit_\w+)(?:\{([^}]*)\})?`)
	for _, q := range dashboard {
		expr := strings.TrimSuffix(strings.ReplaceAll(q.expr, "$policy", "shop.1"), " > 0")
		for _, job := range []string{"tagged", "untagged-relabelled"} {
			if ofJob := selector.ReplaceAllString(expr, `$1{job="`+job+`",$2}`); len(p.query(t, ofJob)) == 0 {
				t.Errorf("the dashboard has no data for %s", ofJob)
			}
		}
	}
}

// A prometheus is the address of a running Prometheus.
type prometheus string

func startPrometheus(t *testing.T, jobs string) prometheus {
	addr := harness.Require(harness.FindFreeAddr())(t)
	files := map[string]string{
		"alerts.yaml":    harness.RunCommand(t, "generate", "monitoring", "alerts"),
		"prometheus.yml": "global: {scrape_interval: 2s}\nrule_files: [alerts.yaml]\nscrape_configs:" + jobs,
	}
	ready := func(p *harness.Process) bool { return strings.Contains(p.Log(), "ready to receive web requests") }
	args := []string{
		prometheusBin + "/prometheus", "--web.listen-address", addr, "--config.file", "prometheus.yml", "--storage.tsdb.path", "data",
	}
	harness.StopOnCleanup(harness.StartProgram(harness.Program{Args: args, Files: files, IsReady: ready}))(t)
	return prometheus(addr)
}

// query returns one sorted line for each series: its labels but job and instance, and then its value.
func (p prometheus) query(t *testing.T, expr string) (lines []string) {
	t.Helper()
	body, err := harness.Get("http://" + string(p) + "/api/v1/query?query=" + url.QueryEscape(expr))
	var parsed struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]any
			}
		}
	}
	if err := errors.Join(err, json.Unmarshal([]byte(body), &parsed)); err != nil {
		t.Fatalf("%s: %v in %s", expr, err, body)
	}
	for _, series := range parsed.Data.Result {
		line := ""
		for _, label := range slices.Sorted(maps.Keys(series.Metric)) {
			if label != "job" && label != "instance" {
				line += label + "=" + series.Metric[label] + " "
			}
		}
		lines = append(lines, line+fmt.Sprint(series.Value[1]))
	}
	slices.Sort(lines)
	return lines
}
