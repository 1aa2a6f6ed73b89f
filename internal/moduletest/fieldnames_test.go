package moduletest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// validateFieldName returns an error unless the filter is known to emit the field. Otherwise an expectation that a
// field is absent would pass for any misspelt name, and for any field that has been renamed.
//
// A field is known if the test has already read it from this gateway, or if a reference exchange has it.
func (g *gateway) validateFieldName(name string) error {
	if g.knownFields[name] {
		return nil
	}
	if referenceExchanges == nil {
		referenceExchanges = runReferenceExchanges(g.t)
	}
	for _, x := range referenceExchanges {
		if _, found := x.readField(name); found {
			g.knownFields[name] = true
			return nil
		}
	}
	return fmt.Errorf("unknown field %q: correct the name, expect it to be present earlier in the test, "+
		"or add a request that produces it to runReferenceExchanges", name)
}

var referenceExchanges []*exchange

// runReferenceExchanges returns exchanges that, between them, have the optional fields of responses and log lines.
func runReferenceExchanges(t *testing.T) (exchanges []*exchange) {
	g := startGatewayOn(t, emulator.Native, `
endpoints: {api: {paths: /api, protocol: http}, usage: {paths: /usage, protocol: usage}}
cors: {origins: [https://app.example.com]}
identities: {plan: {claims: plan}}
log_identities: [plan]
tiers: [{name: pro, match: {plan: pro}, base: 100}]
overrides: [{name: more, match: {plan: pro}, base: 200}]
buckets: {b: {per: [caller, plan], limit: 1, cost: {export: {argument: rows}}}}`)
	for _, r := range []request{
		newToolCall("a").withUserClaims("ann", `"plan":"pro"`),
		newToolCall("a").withUserClaims("ann", `"plan":"pro"`).withHeader("origin", "https://app.example.com"),
		newRPC("ping").withUserClaims("ann", `"plan":"pro"`),
		newToolCallWithArguments("export", `{"rows":3}`),
		newRepeatedBatch(2, newToolCall("a")),
		newNotification("notifications/initialized"),
		newToolCall("a").withKey(formatJWT("ann", 1)),
		newPost("{"),
		newRequest("POST", "/api?_method=DELETE"),
		usageRequest,
	} {
		exchanges = append(exchanges, g.roundTrip(r))
	}
	return exchanges
}

func TestCompareFields_AbsentField(t *testing.T) {
	g := startGateway(t, "")
	admitted, pending := g.requireAdmitted(1, newToolCall("a")), g.sendHeaders(newToolCall("a"))
	for _, row := range []struct {
		*exchange
		fields
		expectedError string
	}{
		{admitted, fields{"retry-after": nil, "log.tier": nil, "$.error": nil, "set-cookie": neverEmitted{}}, ""},
		{admitted, fields{"retry-afer": nil}, "unknown field"},
		{admitted, fields{"log.teir": nil}, "unknown field"},
		{admitted, fields{"log.teir": ""}, "unknown field"},
		{admitted, fields{"$.eror": nil}, "unknown field"},
		{admitted, fields{"log.tool": nil}, `log.tool = "a"`},
		{admitted, fields{"log.tool": neverEmitted{}}, `log.tool = "a"`},
		{pending, fields{"retry-after": nil}, "there is no response"},
	} {
		err := row.compareFields(row.fields)
		if (err == nil) != (row.expectedError == "") || err != nil && !strings.Contains(err.Error(), row.expectedError) {
			t.Errorf("%v: got the error %v, expected %q", row.fields, err, row.expectedError)
		}
	}
}
