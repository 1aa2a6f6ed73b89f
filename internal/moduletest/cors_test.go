package moduletest

import (
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

const (
	pageOrigin   = "https://app.example.com"
	corsSettings = "\ncors: {origins: [" + pageOrigin + "]}\n"
)

func (r request) withPageOrigin() request { return r.withHeader("origin", pageOrigin) }

func newPreflight(path string) request {
	return newRequest("OPTIONS", path).withPageOrigin().withHeader("access-control-request-method", "POST").
		withHeader("access-control-request-headers", "authorization,content-type")
}

func TestPreflight_SpendsOwnBoundedBucket(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		startGateway(t, "", layout).checkCharged(newPreflight("/mcp"), "cors_preflights")
		startGateway(t, "preset: pom-ai", layout).checkCharged(newPreflight("/mcp-native"), "attempts cors_preflights")

		g := startGateway(t, "preset: pendium", layout)
		for _, path := range []string{"/mcp", "/api/a", "/api/export/a"} {
			g.checkCharged(newPreflight(path), "cors_preflights").requireFields(fields{"log.preflight": true})
		}
		g.requireRemaining(1197, newPreflight("/mcp"), "cors_preflights").requireFields(fields{"status": 429})
		g.requireAdmitted(1, newPreflight("/mcp").withAddress("192.0.2.2"))
		g.requireRemaining(15, newToolCall("a"), "anonymous")
		g.advanceClock(time.Minute)
		g.requireAdmitted(1, newPreflight("/mcp"))
	})
}

func TestPreflight_ChargedByBucketThatNamesOptions(t *testing.T) {
	g := startGateway(t, buildPolicy("all: {limit: 9}, verbs: {match: {verb: [GET, OPTIONS]}, limit: 9}"))
	g.checkCharged(newPreflight("/mcp"), "cors_preflights verbs")
}

func TestPreflight_ImitationIsCharged(t *testing.T) {
	withBody := newPreflight("/api/a")
	withBody.body = "{}"
	imitations := map[string]request{
		"another verb":       newPreflight("/api/a").withHeader(":method", "GET"),
		"no origin":          newPreflight("/api/a").withHeader("origin", ""),
		"a body":             withBody,
		"a declared body":    withBody.withHeader("content-length", "2"),
		"an override header": newPreflight("/api/a").withHeader("x-http-method-override", "POST"),
		"an override query":  newPreflight("/api/a?_method=POST"),
		"an upgrade":         newPreflight("/api/a").withHeader("upgrade", "websocket"),
		"a token":            newPreflight("/api/a").withKey("k"),
		"a key":              newPreflight("/api/a").withHeader("x-api-key", "k"),
		"a custom key":       newPreflight("/api/a").withHeader("x_secret", "k"),
		"a query key":        newPreflight("/api/a?key=k"),
		"a cookie":           newPreflight("/api/a").withHeader("cookie", "session=k"),
	}
	const policy = `
preset: none
endpoints: {api: {paths: /api/**, protocol: http}, mcp: {paths: /mcp}}
identities: {caller: [{claims: sub}, {credentials: x-secret}, {query: key}, ip]}
buckets:
  calls: {per: caller, limit: 99}
  failures: {per: ip, limit: 99, before_auth: true, refund_verified: true}`
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, policy, layout)
		g.checkCharged(newPreflight("/api/a").withAddress("192.0.2.2"), "cors_preflights")
		runSubtests(g, imitations, func(r request) { g.checkCharged(r, "calls failures") })

		toolCall := newPreflight("/mcp")
		toolCall.body = askCall.body
		g.roundTrip(toolCall).requireFields(fields{"reached_upstream": false, "log.cause": "unexpected_body"})
	})
}

func TestPreflight_ChargedOnceServedAsRequest(t *testing.T) {
	allowed := emulator.Response{Status: 204, Headers: emulator.Headers{{"access-control-allow-headers", "authorization"}}}
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "preset: pendium", layout)
		preflight := newPreflight("/api/a")
		for range 20 {
			for _, response := range []emulator.Response{allowed, {Status: 405}} {
				g.sendRequest(preflight).finishWith(response).requireFields(fields{"log.preflight": true})
			}
		}
		g.checkCharged(preflight, "cors_preflights") // the response is a plain 200
		g.requireRemaining(15, preflight, "anonymous")
		g.checkCharged(preflight.withAddress("192.0.2.2"), "cors_preflights")
		g.checkCharged(newPreflight("/mcp"), "cors_preflights")
		g.advanceClock(day + time.Minute)
		g.checkCharged(preflight, "cors_preflights")
	})
}

func TestPreflight_MethodOverrideNeedsRequiredIdentity(t *testing.T) {
	g := startGateway(t, "preset: pendium")
	g.roundTrip(newPreflight("/api/export/a").withHeader("x-http-method-override", "GET")).requireFields(fields{"status": 401})
}

func TestPreflight_UsageEndpoint(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, "endpoints: {usage: {paths: /usage, protocol: usage}}"+corsSettings, layout)
		g.roundTrip(newPreflight("/usage")).requireFields(fields{
			"status": 204, "reached_upstream": false, "log.verdict": "admitted", "access-control-allow-origin": pageOrigin,
			"access-control-allow-methods": "GET", "access-control-allow-headers": "authorization,content-type",
		})
		g.checkMetrics(map[string]int{"replies_without_cors_total": 0})
		g.roundTrip(newPreflight("/usage").withHeader("origin", "https://other.example")).
			requireFields(fields{"status": 204, "access-control-allow-origin": nil, "access-control-allow-methods": nil})
		g.checkMetrics(map[string]int{"replies_without_cors_total": 1})
	})
}

func TestCORS_AuthFilterReply(t *testing.T) {
	expired := newToolCall("a").withKey("k").withAuthChallenge(401, "Bearer "+jwtAuthnParameters)
	g := startGateway(t, corsSettings, useTwoStages)
	g.roundTrip(expired.withPageOrigin()).requireFields(fields{
		"status": 401, "access-control-allow-origin": pageOrigin, "vary": "Origin",
		"access-control-expose-headers": substring("WWW-Authenticate"),
	})
	g.roundTrip(expired.withHeader("origin", "https://other.example")).requireFields(fields{"access-control-allow-origin": nil})
}

func TestCORS_MissingSettingCounted(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1}"), useTwoStages)
	g.requireAdmitted(1, askCall.withPageOrigin())
	g.requireRejected(askCall, "b")
	g.requireRejected(askCall.withHeader("origin", "https://example.com"), "b")
	g.checkMetrics(map[string]int{"replies_without_cors_total": 0})
	g.requireRejected(askCall.withPageOrigin(), "b")
	g.roundTrip(askCall.withPageOrigin().withAuthDenied())
	g.checkMetrics(map[string]int{"replies_without_cors_total": 2})
}

func TestCORS_BudgetHeadersExposed(t *testing.T) {
	policy := buildPolicy(`b: {limit: 2, budget_headers: {x-own: "${remaining}"}}`) + `budget_headers: {x-left: "${remaining}"}
replies: {error: {headers: {x-quota: "${bucket}"}}}`
	const expose = "access-control-expose-headers"
	fromServer := emulator.Response{Status: 200, Headers: emulator.Headers{{expose, "Mcp-Session-Id"}, {expose, "X-Left"}}}
	forEachStageLayout(t, func(t *testing.T, layout option) {
		for _, settings := range []string{"", corsSettings} {
			g := startGateway(t, policy+settings, layout)
			g.sendRequest(askCall.withPageOrigin()).finishWith(fromServer).
				requireFields(fields{expose: "Mcp-Session-Id, X-Left, x-own", "access-control-allow-origin": nil})
			g.requireAdmitted(1, askCall).requireFields(fields{expose: nil})
			if settings != "" {
				g.requireRejected(askCall.withPageOrigin(), "b").requireFields(fields{expose: substring("WWW-Authenticate, x-left, x-own, x-quota")})
			}
		}
	})
}
