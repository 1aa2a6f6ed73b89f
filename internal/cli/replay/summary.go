package replay

import (
	"math"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// logSummary records which fields the logs have as a whole. One line cannot show whether an identity was absent from
// its request, or is not defined in the proxy's policy.
type logSummary struct {
	attributes map[attributeKey]bool
	// taskCallers interns the label of each caller with a line that may adjust a task.
	taskCallers map[string]string
	first, last time.Duration
	hasAdmitted bool
}

type attributeKey struct {
	identity string
	field    telemetry.IdentityField
}

func newLogSummary() logSummary {
	return logSummary{attributes: map[attributeKey]bool{}, taskCallers: map[string]string{}, first: math.MaxInt64}
}

func (s *logSummary) record(e *accesslog.Entry) {
	s.first = min(s.first, e.At)
	s.last = max(s.last, e.At)
	s.hasAdmitted = s.hasAdmitted || e.Verdict == telemetry.Admitted
	if mayAdjustTask(e) && s.taskCallers[e.Caller] == "" {
		caller := strings.Clone(e.Caller)
		s.taskCallers[caller] = caller
	}
	for _, attribute := range e.Identities {
		if !s.hasAttribute(attribute.Identity, attribute.Field) {
			field := telemetry.IdentityField(strings.Clone(string(attribute.Field)))
			s.attributes[attributeKey{strings.Clone(attribute.Identity), field}] = true
		}
	}
}

func (s *logSummary) hasAttribute(identity string, field telemetry.IdentityField) bool {
	return s.attributes[attributeKey{identity, field}]
}
