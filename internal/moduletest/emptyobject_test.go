package moduletest

import (
	"strings"
	"testing"
	"time"
)

func TestEmptyObject_ChargedAsEmptyBody(t *testing.T) {
	for policy, buckets := range map[string]string{
		"": "attempts session",
		"buckets: {b: {match: {arguments.op: x}, limit: 1}}":      "attempts session",
		"buckets: {b: {limit: 99, actual_cost: {meta: credits}}}": "attempts b session",
		"buckets: {b: {limit: 1, algorithm: in_flight}}":          "attempts b session",
		"preset: pom-ai":  "attempts",
		"preset: pendium": "anonymous",
	} {
		g := startGateway(t, policy)
		for _, body := range []string{"", "{}", "\ufeff {\r\n\t }"} {
			for _, r := range newPost(body).listFramings() {
				g.advanceClock(2 * time.Hour) // so that the caller is new again
				g.checkCharged(r, buckets)
				g.roundTripUnauthorized(r).requireFields(fields{"reached_upstream": true, "status": 401})
			}
		}
	}
}

func TestEmptyObject_OtherBodiesWithoutMethodAreRejected(t *testing.T) {
	for _, policy := range []string{"", "buckets: {b: {match: {arguments.op: x}, limit: 1}}"} {
		g := startGateway(t, policy)
		for _, body := range []string{
			"[{}]", `{"tool":"a"}`, "{" + strings.Repeat(`"tool":"a",`, 500) + `"tool":"a"}`, "{}" + newToolCall("a").body,
		} {
			g.roundTrip(newPost(body)).requireFields(fields{"reached_upstream": false, "status": 400})
		}
	}
}
