//go:build long

package istio

import (
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// The tests of `mcplimit replay` have a real Envoy write these formats.
func TestLogFormats_MatchIstioSource(t *testing.T) {
	source, sourceErr := os.ReadFile(getIstioPath("pilot/pkg/model/telemetry_logging.go"))
	copied, copyErr := os.ReadFile("../testdata/istio_log_formats.json")
	var formats struct {
		Text string
		JSON map[string]string
	}
	harness.RequireNoError(t, errors.Join(sourceErr, copyErr, json.Unmarshal(copied, &formats)))
	joined := regexp.MustCompile(`" \+\s+"`).ReplaceAllString(string(source), "")
	if !strings.Contains(joined, "EnvoyTextLogFormat = "+strconv.Quote(formats.Text+"\n")) {
		t.Error("Istio has another text format")
	}
	for key, value := range formats.JSON {
		if !regexp.MustCompile(`"` + key + `": .*"` + regexp.QuoteMeta(value) + `"`).Match(source) {
			t.Errorf("Istio's JSON format has no %s: %s", key, value)
		}
	}
}
