package moduletest

import (
	"fmt"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// All the callers in this file share one address, as the users of a hosted client do.

var unauthorizedResponse = emulator.Response{Status: 401}

// roundTripUnauthorized sends a request to which the upstream responds with 401, if it is admitted.
func (g *gateway) roundTripUnauthorized(r request) *exchange {
	g.t.Helper()
	return g.sendRequest(r).waitForDecision().finishWith(unauthorizedResponse)
}

func TestAttempts_ExpiredTokenSpendsOwnCounter(t *testing.T) {
	g := startGateway(t, "", useTwoStages)
	expired := newJWTCall("Bearer " + formatJWT("expired", 1))
	for range 1200 {
		g.roundTrip(expired).requireFields(fields{"status": 401})
	}
	g.requireRejected(expired, "attempts").requireFields(overLimitFields(429, 1200, 60))
	g.requireAdmitted(1, newJWTCall("Bearer "+formatJWT("ann", 1)))
	g.requireAdmitted(1, newToolCall("a").withHeader("x-api-key", "k"))
	g.requireAdmitted(1, newToolCall("a"))
}

func TestAttempts_RetryLoopDoesNotAffectOtherKeys(t *testing.T) {
	for policy, limit := range map[string]int{"": 120, pendiumPolicy: 60} {
		g := startGateway(t, policy, holdHeaders)
		if admitted := g.countAdmitted(3000, newToolCall("a").withKey("looping")); admitted != limit {
			t.Errorf("policy %q admitted %d of 3000 calls, expected %d", policy, admitted, limit)
		}
		g.requireAdmitted(1, newToolCall("a").withKey("other"))
	}
}

func TestAttempts_AcceptedCallerGetsFullLimit(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		for _, r := range []request{newToolCall("a").withKey("k"), newToolCall("a")} {
			startGateway(t, "buckets: {submission: {limit: 3000}}", layout).requireRemaining(3000, r, "submission")
		}
	})
}

func TestAttempts_KeyGuessingIsBounded(t *testing.T) {
	g := startGateway(t, `
identities: {plan: {claims: sub}}
tiers: [{match: {plan: vip}, limits: {"*": unlimited}}]`, useTwoStages)
	known := newToolCall("a").withHeader("x-api-key", "known")
	g.requireAdmitted(1, known)
	for window := range 3 {
		g.advanceClock(time.Minute)
		for i := range 1200 {
			g.roundTripUnauthorized(newToolCall("a").withHeader("x-api-key", fmt.Sprint(window, "-", i))).requireFields(fields{"reached_upstream": true})
		}
		g.requireRejected(newToolCall("a").withHeader("x-api-key", "one more"), "attempts")
		g.requireRemaining(120, known, "submission")
		g.requireAdmitted(200, newJWTCall("Bearer "+formatJWT("vip", window)))
	}
}

func TestAttempts_ForgedTokensAreBounded(t *testing.T) {
	g := startGateway(t, "", useTwoStages)
	g.requireAdmitted(1, newJWTCall("Bearer "+formatJWT("ann", 1)))
	for i := range 1200 {
		g.roundTrip(newJWTCall("Bearer " + formatJWT("expired", i))).requireFields(fields{"status": 401})
	}
	g.requireRejected(newJWTCall("Bearer "+formatJWT("expired", 1200)), "attempts")
	g.requireAdmitted(100, newJWTCall("Bearer "+formatJWT("ann", 1)))
}

func TestAttempts_RevokedCredentialIsCountedAgain(t *testing.T) {
	g := startGateway(t, "buckets: {attempts: {limit: 5}}")
	revoked := newToolCall("a").withKey("k")
	g.requireAdmitted(10, revoked)
	g.advanceClock(time.Minute)
	for range 1 + 4 {
		g.roundTripUnauthorized(revoked).requireFields(fields{"reached_upstream": true})
	}
	g.requireAdmitted(1, newRPC("ping").withKey("k")) // a call that needs no login does not restore the credential's status
	g.requireRejected(revoked, "attempts")
}

func TestAttempts_LocalReplyIsNotAcceptance(t *testing.T) {
	g := startGateway(t, "buckets: {attempts: {limit: 5}, b: {limit: 0}}", useTwoStages)
	for range 5 {
		g.requireRejected(newToolCall("a").withKey("k"), "b").requireFields(fields{"status": 200})
	}
	g.requireRejected(newToolCall("a").withKey("k"), "attempts")
}

func TestAddressLimit_BoundsForgedKeys(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "", holdHeaders, layout)
		legitimate := newToolCall("a").withKey("legitimate")
		g.requireAdmitted(1, legitimate)
		calls := 1
		for i := range 200 {
			calls += 100 * g.countAdmitted(1, newRepeatedBatch(100, newToolCall("a")).withKey(formatName(i)))
		}
		g.requireRejected(newRepeatedBatch(100, newToolCall("a")).withKey("new"), "submission_new_per_address")
		g.requireRemaining(119, legitimate, "submission")
		calls += 119
		for i := range 200 {
			g.requireAdmitted(1, newRPC("ping").withKey(formatName(i))) // the server accepts every key
			calls += g.countAdmitted(3, newToolCall("a").withKey(formatName(i)))
		}
		if calls != 1200 {
			t.Errorf("one address submitted %d calls", calls)
		}
		g.requireRejected(newToolCall("a").withKey(formatName(199)), "submission_per_address")
		g.requireAdmitted(1, newToolCall("a").withKey("new").withAddress("192.0.2.2"))
		g.requireAdmitted(1, newToolCall("a").withUser("ann"))
	})
}

func TestAddressLimit_FollowsBucketSettings(t *testing.T) {
	g := startGateway(t, `
buckets: {submission: {limit: 4, window: 10s, cost: {expensive: 4}, callers_per_address: 2}}
tiers: [{match: {ip: 10.0.0.0/8}, limits: {submission: unlimited}}]`)
	for _, key := range []string{"1", "2", "3"} {
		g.requireAdmitted(1, newRPC("ping").withKey(key))
		g.requireAdmitted(9, newToolCall("expensive").withKey(key).withAddress("10.0.0.1"))
	}
	g.requireAdmitted(1, newToolCall("expensive").withKey("1"))
	g.requireAdmitted(1, newToolCall("expensive").withKey("2"))
	g.requireRejected(newToolCall("a").withKey("3"), "submission_per_address").requireFields(overLimitFields(200, 8, 10))
}

// One auth filter may come before both stages, and a second one between them.
func TestBeforeAuthStage_ReadsClaims(t *testing.T) {
	first := func(c *emulator.Config) { c.Chain[1] = prependSetting(`"stage":"before_auth"`, c.Chain[1]) }
	g := startGateway(t, buildPolicy("tries: {per: caller, limit: 2, before_auth: true}"), first)
	g.requireAdmitted(1, newToolCall("a").withUser("ann").withKey("one token"))
	g.requireAdmitted(1, newToolCall("a").withUser("ann").withKey("another"))
	g.requireRejected(newToolCall("a").withUser("ann").withKey("a third"), "tries")
	g.requireAdmitted(1, newToolCall("a").withUser("bob").withKey("a fourth"))
}

func TestAttempts_ResponseToOptionsIsNotAcceptance(t *testing.T) {
	g := startGateway(t, "buckets: {attempts: {limit: 5}}")
	g.requireRemaining(5, newRequest("OPTIONS", "/mcp").withKey("forged"), "attempts")
}
