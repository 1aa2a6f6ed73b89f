package moduletest

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestAccessLog_AllLabelsWhicheverBucketDecides(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, `
identities: {org: {claims: org}, bought: {claims: bought}, plan: {claims: org}}
buckets:
  own: {match: {tool: own}, per: caller, limit: 0}
  shared: {match: {tool: shared}, per: org, limit: {from: bought, default: 1}, cost: 4}`, layout)
		const claims = `{"sub":"ann","org":"acme","bought":7}`
		own := g.requireRejected(newToolCall("own").withClaims(claims), "own")
		shared := g.requireAdmitted(1, newToolCall("shared").withClaims(claims))
		both := fields{"log.caller_label": own.getLogField("caller"), "log.org_label": shared.getLogField("caller"), "log.plan_label": nil} // no bucket counts by plan
		own.requireFields(both)
		shared.requireFields(both).requireFields(fields{"log.cost": "4", "log.limit": "7", "log.remaining": "3", "log.bought_limit": "7"})
		g.requireRejected(newToolCall("shared").withClaims(claims), "shared").requireFields(both).requireFields(fields{"log.cost": "4", "log.remaining": "3"})

		first := g.requireAdmitted(1, newToolCall("a").withKey("1")).requireFields(fields{"log.org_label": nil}).getLogField("caller")
		second := g.requireAdmitted(1, newToolCall("a").withKey("2")).getLogField("caller")
		g.requireAdmitted(1, newToolCall("a").withKey("1").withExtraHeader("x-api-key", "2")).requireFields(fields{"log.caller_label": first + "," + second})
	})
}

func TestAccessLog_TimeOfCharge(t *testing.T) {
	g := startGateway(t, "")
	startedAt := g.requireAdmitted(1, newToolCall("a")).getInt("log.at")
	slow := g.sendHeaders(newToolCall("a"))
	g.advanceClock(3 * time.Second)
	slow.sendBody().finish().requireFields(fields{"log.at": fmt.Sprint(startedAt + 3_000_000)})
}

func TestAccessLog_OptionalFields(t *testing.T) {
	g := startGateway(t, `
endpoints: {api: {paths: /api, protocol: http}}
buckets: {credits: {per: caller, limit: 1000, cost: {export: {argument: rows, per: 100}}}}`)
	g.requireAdmitted(1, newToolCall("a").withKey("k")).requireFields(fields{
		"log.message": nil, "log.verbs": nil, "log.unverified": nil, "log.costs": nil, "log.batch": nil,
	})
	g.requireAdmitted(1, newNotification("notifications/initialized")).requireFields(fields{"log.message": "notification"})
	g.requireAdmitted(1, newRequest("POST", "/api?_method=DELETE")).requireFields(fields{"log.verbs": "POST,DELETE"})
	g.requireAdmitted(1, newToolCall("a").withKey("eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln")).requireFields(fields{"log.unverified": "jwt"})
	g.requireAdmitted(1, newRPCWithParams("tools/call", `{"name":"export","arguments":{"rows":250}}`)).requireFields(fields{"log.costs": "credits:3"})
}

func TestAccessLog_BatchMessagesWithoutURI(t *testing.T) {
	g := startGateway(t, "base: 1000")
	read := newRPCWithParams("resources/read", `{"uri":"file:///secret"}`)
	g.requireAdmitted(1, newBatch(newToolCall("a"), newToolCall("a"), read, newToolCall(`b,1:c d=%`), newNotification("x"))).requireFields(fields{
		"log.batch":    "5",
		"log.messages": "2:request:tools/call:a,1:request:resources/read:,1:request:tools/call:b%2c1%3ac%20d%3d%25,1:notification:x:",
	})
	var long []request
	for i := range 50 {
		long = append(long, newToolCall(fmt.Sprint(i, strings.Repeat("é", 100))))
	}
	if line := g.requireAdmitted(1, newBatch(long...)).requireFields(fields{"log.batch": "50"}).FilterState["wasm.mcplimit"]; len(line) > 3000 {
		t.Errorf("the line has %d bytes", len(line))
	}
}
