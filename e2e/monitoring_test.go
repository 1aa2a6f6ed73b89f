package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/VictoriaMetrics/metricsql"
	"sigs.k8s.io/yaml"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

const monitoredPolicy = `
name: shop-1
secret: what keys the hashes in this test
global: {cluster: ratelimit, timeout: 30s}
buckets:
  submission: {limit: 2, window: 24h}
  trial_run: {match: {class: catalog}, limit: 0, shadow: true}
  quota: {match: {tool: counted}, limit: 5, window: 24h, scope: global}`

// triggerEveryMetric increments each metric of monitoredPolicy. The Envoy's rate limit service must be failing.
func triggerEveryMetric(t *testing.T, envoy generatedProxy) {
	envoy.expect(t, harness.NewToolCall("counted", ""), unavailable)
	envoy.expect(t, echo.WithAPIKey("a key"), admitted, admitted, rejected)
	envoy.expect(t, listTools, admitted)
	envoy.expect(t, harness.Request{Body: "{]"}, "malformed")
	envoy.expect(t, harness.Request{Path: "/mistyped", Body: echo.Body}, admitted)
}

// exportedMetrics holds, for each metric, each of its labels with the values seen.
type exportedMetrics map[string]map[string][]string

func parseScrape(scrape string) exportedMetrics {
	label := regexp.MustCompile(`(\w+)="([^"]*)"`)
	metrics := exportedMetrics{}
	for _, sample := range regexp.MustCompile(`(?m)^(\w+)\{(.*)\} `).FindAllStringSubmatch(scrape, -1) {
		if metrics[sample[1]] == nil {
			metrics[sample[1]] = map[string][]string{"instance": nil} // Prometheus adds it
		}
		for _, pair := range label.FindAllStringSubmatch(sample[2], -1) {
			metrics[sample[1]][pair[1]] = append(metrics[sample[1]][pair[1]], pair[2])
		}
	}
	return metrics
}

// A query is PromQL with the text that shows its labels.
type query struct{ expr, caption string }

func loadShippedQueries(t *testing.T) (dashboard, alerts []query) {
	var files struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
		Templating struct {
			List []struct{ Definition string }
		}
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	for _, name := range []string{"dashboard.json", "alerts.yaml"} {
		if err := yaml.Unmarshal(harness.Require(os.ReadFile(harness.Path("envoy", "monitoring", name)))(t), &files); err != nil {
			t.Fatal(name, err)
		}
	}
	for _, panel := range files.Panels {
		for _, target := range panel.Targets {
			dashboard = append(dashboard, query{strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"), target.LegendFormat})
		}
	}
	for _, variable := range files.Templating.List {
		if parts := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Definition); parts != nil {
			dashboard = append(dashboard, query{parts[1], "{{" + parts[2] + "}}"})
		}
	}
	for _, group := range files.Groups {
		for _, rule := range group.Rules {
			alerts = append(alerts, query{rule.Expr, rule.Annotations.Summary + rule.Annotations.Description})
		}
	}
	return dashboard, alerts
}

// checkQuery fails the test if the query names a metric, a label or a label's value that is not exported.
// It returns the metrics that the query reads.
func (metrics exportedMetrics) checkQuery(t *testing.T, q query) (names []string) {
	t.Helper()
	var labels []string
	for _, shown := range regexp.MustCompile(`\{\{ *(?:\$labels\.)?(\w+) *\}\}`).FindAllStringSubmatch(q.caption, -1) {
		labels = append(labels, shown[1])
	}
	shown := len(labels)
	metricsql.VisitAll(harness.Require(metricsql.Parse(q.expr))(t), func(e metricsql.Expr) {
		switch e := e.(type) {
		case *metricsql.AggrFuncExpr:
			for _, label := range labels[:shown] {
				expectEqual(t, q.expr+" keeps the label "+label, slices.Contains(e.Modifier.Args, label), true)
			}
			labels = append(labels, e.Modifier.Args...)
		case *metricsql.MetricExpr:
			name := e.LabelFilterss[0][0].Value
			names = append(names, name)
			for _, filter := range e.LabelFilterss[0][1:] {
				labels = append(labels, filter.Label)
				if !filter.IsRegexp && !slices.Contains(metrics[name][filter.Label], filter.Value) {
					t.Errorf("%s: no series has %s=%q", q.expr, filter.Label, filter.Value)
				}
			}
		}
	})
	for _, name := range names {
		if metrics[name] == nil {
			t.Errorf("%s: no metric %s", q.expr, name)
		}
		for _, label := range labels {
			if _, ok := metrics[name][label]; !ok {
				t.Errorf("%s: %s has no label %s", q.expr, name, label)
			}
		}
	}
	return names
}

func TestMetrics_MatchDashboardAndAlerts(t *testing.T) {
	runOnEachVersion(t, func(t *testing.T, version string) {
		// The upstream also acts as a failing rate limit service: it responds to the module's callouts with 404.
		envoy := startGenerated(t, version, generateEnvoy(t, monitoredPolicy, "--ratelimit", getUpstreamAddr()))
		triggerEveryMetric(t, envoy)
		scrape := harness.Require(envoy.GetAdmin("/stats/prometheus"))(t)
		for _, sample := range []string{
			`mcplimit_bucket_calls_total{policy="shop-1",bucket="submission",outcome="admitted"} 2`,
			`mcplimit_bucket_calls_total{policy="shop-1",bucket="submission",outcome="refused"} 1`,
			`mcplimit_bucket_calls_total{policy="shop-1",bucket="trial_run",outcome="would_refuse"} 1`,
			`mcplimit_bad_requests_total{policy="shop-1",cause="malformed"} 1`,
			`mcplimit_failures_total{policy="shop-1",cause="service"} 1`,
			`mcplimit_service_calls_total{policy="shop-1"} 1`,
			`mcplimit_identities_total{policy="shop-1",identity="caller",source="credentials"} 3`,
			`mcplimit_unmatched_requests_total{policy="shop-1"} 1`,
		} {
			expectEqual(t, sample, strings.Contains(scrape, "\n"+sample+"\n"), true)
		}

		metrics := parseScrape(scrape)
		dashboard, alerts := loadShippedQueries(t)
		expectEqual(t, "there are alerts", len(alerts) > 0, true)
		for _, q := range alerts {
			metrics.checkQuery(t, q)
		}
		var shown []string
		for _, q := range dashboard {
			shown = append(shown, metrics.checkQuery(t, q)...)
		}
		for name := range metrics {
			if strings.Contains(name, "mcplimit_") && !strings.HasPrefix(name, "envoy_wasm_") && !slices.Contains(shown, name) {
				t.Errorf("the dashboard does not show %s", name)
			}
		}
	})
}
