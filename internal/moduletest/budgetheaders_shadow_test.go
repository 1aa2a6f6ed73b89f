package moduletest

import (
	"testing"
	"time"
)

func TestBudgetHeaders_ShadowBucketIsSoftLimit(t *testing.T) {
	for _, setting := range []string{"scope: local", "scope: global", "before_auth: true"} {
		forEachStageLayout(t, func(t *testing.T, layout option) {
			policy := buildPolicy(`hard: {limit: 4}, soft: {per: ip, limit: 2, window: 1h, shadow: true, ` + setting + `,
budget_headers: {x-soft-left: "${remaining}", x-soft-reset: "${reset_at}"}}`)
			g := newFakeRLS().startGateway(t, policy, layout)
			resetAt := startTime.Add(time.Hour).Unix()
			for i, remaining := range []int{1, 0, 0, 0} {
				g.requireAdmitted(1, askCall).requireFields(fields{
					"x-soft-left": remaining, "x-soft-reset": resetAt, "x-ratelimit-remaining": 3 - i, "retry-after": nil,
				})
			}
			g.requireRejected(askCall, "hard").requireFields(fields{"x-soft-left": 0, "x-soft-reset": resetAt})

			g = newFakeRLS().startGateway(t, policy+"shadow: true\n", layout)
			if x := g.requireAdmitted(1, askCall); len(x.Response.Headers.Without(":status")) > 0 {
				t.Errorf("a policy in shadow mode added headers: %v", x)
			}
		})
	}
}
