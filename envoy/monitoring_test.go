package envoy

import (
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// `make e2e-prometheus` runs the rules. This catches a new label that has no rule at all.
func TestRelabel_CoversEveryMetricLabel(t *testing.T) {
	for _, label := range telemetry.MetricLabels {
		if !strings.Contains(Relabel, "target_label: "+label) {
			t.Errorf("monitoring/relabel.yaml does not restore the label %s", label)
		}
	}
}
