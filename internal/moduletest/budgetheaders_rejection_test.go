package moduletest

import (
	"testing"
	"time"
)

func TestBudgetHeaders_SameOnAdmittedAndRejected(t *testing.T) {
	const buckets = "tries: {per: ip, limit: 99, window: 1d, before_auth: true}, b: {per: caller, limit: 1, window: 1h, scope: "
	resetAt := startTime.Add(time.Hour).Unix()
	for _, scope := range []string{"local", "global"} {
		forEachStageLayout(t, func(t *testing.T, layout option) {
			for headers, expected := range map[string]fields{
				// No header is ${remaining} alone, so the stages cannot compare their figures.
				`{x-ratelimit-reset: "${reset_at}", x-ratelimit-limit: "${limit}"}`: {
					"x-ratelimit-reset": resetAt, "x-ratelimit-limit": 1,
				},
				`{x-left: "${remaining}", x-at: "${reset_at}", x-all: "${bucket} ${used}/${limit} ${window}"}`: {
					"x-left": 0, "x-at": resetAt, "x-all": "b 1/1 3600",
				},
			} {
				g := newFakeRLS().startGateway(t, buildPolicy(buckets+scope+"}")+"budget_headers: "+headers, layout)
				g.advanceClock(10*time.Minute + 300*time.Millisecond)
				g.requireAdmitted(1, newToolCall("a")).requireFields(expected)
				rejection := g.requireRejected(newToolCall("a"), "b")
				rejection.requireFields(expected)
				rejection.requireFields(fields{"x-ratelimit-limit": 1, "x-ratelimit-remaining": 0})
			}
		})
	}
}

func TestBudgetHeaders_OwnHeadersOnRejection(t *testing.T) {
	for _, scope := range []string{"local", "global"} {
		forEachStageLayout(t, func(t *testing.T, layout option) {
			g := newFakeRLS().startGateway(t, buildPolicy(`
tries: {per: ip, limit: 9, before_auth: true, budget_headers: {x-tries: "${remaining}"}},
rate: {limit: 1, budget_headers: {x-rate: "${remaining} of ${limit}"}},
other: {match: {tool: other}, limit: 1, budget_headers: {x-other: "${remaining}"}},
credits: {limit: 100, window: 1d, cost: 25, scope: `+scope+`, budget_headers: {x-credits: "${remaining} ${reset_at}"}}`), layout)
			g.requireAdmitted(1, newToolCall("other")).requireFields(fields{"x-other": 0})
			g.advanceClock(time.Minute)
			expected := fields{"x-rate": "0 of 1", "x-credits": "50 1804118400", "x-other": nil, "x-tries": 8}
			g.requireAdmitted(1, askCall).requireFields(expected)
			expected["x-tries"] = 7
			g.requireRejected(askCall, "rate").requireFields(expected)
		})
	}
}

func TestBudgetHeaders_UnknownGlobalCountOmitted(t *testing.T) {
	g := newFakeRLS().startGateway(t, buildPolicy(`blocked: {match: {tool: ask}, limit: 0},
credits: {limit: 100, window: 1d, scope: global, budget_headers: {x-credits: "${remaining}"}}`))
	g.requireAdmitted(1, newToolCall("a")).requireFields(fields{"x-credits": 99})
	g.advanceClock(day)
	g.requireRejected(askCall, "blocked").requireFields(fields{"x-credits": nil})
}

func TestBudgetHeaders_NoResetIfCallNeverFits(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1}")+
		`budget_headers: {x-left: "${remaining}", x-ratelimit-reset: "${reset_at}", x-wait: "t=${reset}"}`)
	g.requireAdmitted(1, askCall).requireFields(fields{"x-wait": "t=60"})
	g.requireRejected(newRepeatedBatch(2, askCall), "b").
		requireFields(fields{"x-left": 0, "x-ratelimit-reset": nil, "x-wait": nil, "retry-after": nil})
}

func TestBudgetHeaders_PresetsKeepRejectionHeaders(t *testing.T) {
	for preset, bucket := range map[string]string{"pom-ai": "catalog", "pendium": "account"} {
		for _, headers := range []string{`{}`, `{x-at: "${reset_at}"}`, `{retry-after: "${reset_at}"}`, `{x-ratelimit-limit: "${limit}"}`} {
			forEachStageLayout(t, func(t *testing.T, layout option) {
				g := startGateway(t, "preset: "+preset+"\nbase: 2\nbudget_headers: "+headers, layout)
				g.requireRemaining(2, newRPC("tools/list").withKey("k"), bucket).requireFields(fields{
					"retry-after": 60, "x-ratelimit-limit": 2, "x-ratelimit-remaining": 0, "content-type": "application/json",
				})
			})
		}
	}
}
