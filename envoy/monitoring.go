package envoy

import _ "embed" // for the files below

// The files of the monitoring directory, for users who have only the command.
var (
	// Alerts are Prometheus alert rules.
	//go:embed monitoring/alerts.yaml
	Alerts string

	// Dashboard is a Grafana dashboard.
	//go:embed monitoring/dashboard.json
	Dashboard string

	// Relabel holds the Prometheus rules that give the metrics their labels on a proxy without stats_tags.
	//go:embed monitoring/relabel.yaml
	Relabel string
)
