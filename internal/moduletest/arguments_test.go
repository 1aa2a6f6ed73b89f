package moduletest

import (
	"fmt"
	"strings"
	"testing"
)

func newToolCallWithArguments(tool, arguments string) request {
	return newRPCWithParams("tools/call", `{"name":"`+tool+`","arguments":`+arguments+`}`)
}

// newToolCallWithNameLast is a call whose tool is known only after its arguments have passed.
func newToolCallWithNameLast(tool, arguments string) request {
	return newRPCWithParams("tools/call", `{"arguments":`+arguments+`,"name":"`+tool+`"}`)
}

// buildDecoyArray returns a JSON array of about size bytes, full of keys that the tests' policies match on.
func buildDecoyArray(size int) string {
	const record = `{"op":"read","tool_name":"a","rows":1,"text":"\"op\":\"read\" }] \\"},`
	return "[" + strings.Repeat(record, size/len(record)) + "0]"
}

// blockedArgumentsPolicy rejects a call of api by any of four arguments.
var blockedArgumentsPolicy = buildPolicy(`b: {limit: 0, match: [
{tool: api, arguments.op: delete_*}, {tool: api, arguments.n: 100}, {tool: api, arguments.force: true}, {tool: api, arguments.to.env: prod}]}`)

func TestArgumentMatch_EncodingVariants(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, blockedArgumentsPolicy, holdHeaders, layout)
		runSubtests(g, map[string]string{
			"plain":                 `{"op":"delete_repo"}`,
			"an escaped key":        `{"\u006fp":"delete_repo"}`,
			"an escaped value":      `{"op":"\u0064elete\u005frepo"}`,
			"a padded value":        `{"op":" \t\ndelete_repo "}`,
			"heavily padded":        `{"op":"` + strings.Repeat(`\u0020`, 500) + `delete_repo"}`,
			"white space":           "{\n\"op\"\t:\r \"delete_repo\" }",
			"among decoys":          `{"x":{"op":"read"},"y":["op","read"],"z":"\",\"op\":\"read","op":"delete_repo","ops":"read"}`,
			"after a megabyte":      `{"x":` + buildDecoyArray(mebibyte) + `,"op":"delete_repo"}`,
			"before a megabyte":     `{"op":"delete_repo","x":` + buildDecoyArray(mebibyte) + `}`,
			"a number":              `{"n":100}`,
			"a number in quotes":    `{"n":"100"}`,
			"a padded number":       `{"n":" 100 "}`,
			"an exponent":           `{"n":1e2}`,
			"a signed exponent":     `{"n":0.1E+3}`,
			"a negative exponent":   `{"n":1000e-1}`,
			"a fraction of zeros":   `{"n":100.000}`,
			"an exponent in quotes": `{"n":"1e2"}`,
			"a boolean":             `{"force":true}`,
			"nested":                `{"to":{"other":{"env":"dev"},"env":"prod"}}`,
			"nested and escaped":    `{"t\u006f":{"\u0065nv":"prod"}}`,
		}, func(arguments string) {
			for _, r := range []request{newToolCallWithArguments("api", arguments), newToolCallWithNameLast("api", arguments), newBatch(newToolCallWithArguments("api", `{"op":"read"}`), newToolCallWithArguments("api", arguments))} {
				for _, framed := range r.listFramings() {
					g.requireRejected(framed, "b")
				}
			}
		})
	})
}

func TestArgumentMatch_OnlyNamedArgumentAndTool(t *testing.T) {
	g := startGateway(t, blockedArgumentsPolicy)
	runSubtests(g, map[string]request{
		"other values":        newToolCallWithArguments("api", `{"op":"read","n":101,"force":false,"to":{"env":"dev"}}`),
		"another tool":        newToolCallWithArguments("other", `{"op":"delete_repo"}`),
		"nulls":               newToolCallWithArguments("api", `{"op":null,"n":null,"force":null,"to":null}`),
		"null arguments":      newToolCallWithArguments("api", `null`),
		"an empty list":       newToolCallWithArguments("api", `[]`),
		"no arguments":        newRPCWithParams("tools/call", `{"name":"api"}`),
		"too deep":            newToolCallWithArguments("api", `{"x":{"op":"delete_repo"},"to":{"x":{"env":"prod"}}}`),
		"too shallow":         newToolCallWithArguments("api", `{"env":"prod","x":{"env":"prod"}}`),
		"outside arguments":   newRPCWithParams("tools/call", `{"name":"api","op":"delete_repo","_meta":{"op":"delete_repo","arguments":{"op":"delete_repo"}}}`),
		"in a string":         newToolCallWithArguments("api", `{"text":"\",\"op\":\"delete_repo"}`),
		"others are repeated": newToolCallWithArguments("api", `{"x":1,"x":2,"X":3}`),
		"another message's":   newBatch(newToolCallWithArguments("other", `{"op":"delete_repo"}`), newToolCall("api"), newToolCallWithArguments("other", `{"n":100}`)),
	}, func(r request) {
		for _, framed := range r.listFramings() {
			g.requireAdmitted(1, framed)
		}
	})
}

// ambiguousArguments are those that servers read in more than one way, or that are too long to keep.
var ambiguousArguments = map[string]string{
	"repeated":                   `{"op":"read","op":"delete_repo"}`,
	"repeated, the other way":    `{"op":"delete_repo","op":"read"}`,
	"repeated with an escape":    `{"op":"read","\u006fp":"delete_repo"}`,
	"repeated after a null":      `{"op":null,"op":"delete_repo"}`,
	"repeated as a null":         `{"op":"delete_repo","op":null}`,
	"in another case":            `{"OP":"delete_repo"}`,
	"in two cases":               `{"op":"read","Op":"delete_repo"}`,
	"its parent repeated":        `{"to":{"env":"prod"},"to":{}}`,
	"its parent in another case": `{"To":{"env":"prod"}}`,
	"its parent a string":        `{"to":"{\"env\":\"prod\"}"}`,
	"its parent a list":          `{"to":[{"env":"prod"}]}`,
	"arguments as a string":      `"{\"op\":\"delete_repo\"}"`,
	"arguments as a list":        `["delete_repo"]`,
	"a list":                     `{"op":["delete_repo"]}`,
	"an object":                  `{"op":{"a":"delete_repo"}}`,
	"a boolean in quotes":        `{"force":"true"}`,
	"a boolean as a number":      `{"force":1}`,
	"too long":                   `{"op":"delete_` + strings.Repeat("x", 8<<10) + `"}`,
}

func TestArgumentMatch_AmbiguousValueRejectedWhereRuleApplies(t *testing.T) {
	g := startGateway(t, blockedArgumentsPolicy, holdHeaders)
	runSubtests(g, ambiguousArguments, func(arguments string) {
		status := 400
		if len(arguments) > 8<<10 {
			status = 413
		}
		for _, build := range []func(tool, arguments string) request{newToolCallWithArguments, newToolCallWithNameLast} {
			for _, r := range append(build("api", arguments).listFramings(), newBatch(newToolCall("api"), build("api", arguments))) {
				g.roundTrip(r).requireFields(fields{"reached_upstream": false, "status": status, "log.verdict": "bad_request"})
			}
			g.requireAdmitted(1, build("other", arguments))
			g.requireAdmitted(1, newBatch(build("other", arguments), newToolCall("api")))
		}
	})
}

func TestArgumentMatch_DuplicateOrCaseVariantArgumentsKey(t *testing.T) {
	g := startGateway(t, blockedArgumentsPolicy, holdHeaders)
	for _, params := range []string{
		`{"name":"api","arguments":{},"arguments":{"op":"delete_repo"}}`,
		`{"arguments":{"op":"delete_repo"},"name":"api","arguments":null}`,
		`{"name":"api","Arguments":{"op":"delete_repo"}}`,
		`{"name":"api","argument\u017f":{"op":"delete_repo"}}`, // Go's decoder folds the long s
	} {
		for _, r := range newRPCWithParams("tools/call", params).listFramings() {
			g.roundTrip(r).requireFields(fields{"reached_upstream": false, "status": 400})
		}
	}
}

func TestArgumentMatch_ShadowRejectsNothing(t *testing.T) {
	shadowBucket := startGateway(t, strings.Replace(blockedArgumentsPolicy, "limit: 0", "limit: 0, shadow: true", 1))
	shadowBucket.requireAdmitted(1, newToolCallWithArguments("api", `{"op":"delete_repo"}`)).requireFields(fields{"log.verdict": "would_refuse"})
	runSubtests(shadowBucket, ambiguousArguments, func(arguments string) {
		if x := shadowBucket.requireAdmitted(1, newToolCallWithArguments("api", arguments)); x.getLogField("verdict") == "would_refuse" || x.getLogField("cause") != "" {
			shadowBucket.t.Errorf("the argument was not taken as absent: %v", x)
		}
	})
	shadowPolicy := startGateway(t, blockedArgumentsPolicy+"shadow: true")
	runSubtests(shadowPolicy, ambiguousArguments, func(arguments string) { shadowPolicy.requireAdmitted(1, newToolCallWithArguments("api", arguments)) })

	withCosts := startGateway(t, buildPolicy("b: {per: arguments.repo, limit: 99, shadow: true, cost: {export: {argument: rows}}}, live: {limit: 4}"))
	for _, arguments := range []string{`{"rows":-1}`, `{"rows":"many"}`, `{"rows":1,"rows":2}`, `{"repo":["a"]}`} {
		withCosts.requireAdmitted(1, newToolCallWithArguments("export", arguments))
	}
	withCosts.requireRejected(newToolCallWithArguments("export", `{"rows":-1}`), "live")
}

func TestArgumentUnless_ExemptsOnlyUnambiguousValue(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {match: {tool: api}, unless: {arguments.dry_run: true}, limit: 0}"))
	g.requireAdmitted(1, newToolCallWithArguments("api", `{"dry_run":true}`))
	g.requireAdmitted(1, newToolCallWithArguments("other", `{"dry_run":"maybe"}`))
	for _, arguments := range []string{`{}`, `{"dry_run":false}`, `{"dry_run":null}`, `{"x":{"dry_run":true}}`} {
		g.requireRejected(newToolCallWithArguments("api", arguments), "b")
	}
	g.requireRejected(newBatch(newToolCallWithArguments("api", `{"dry_run":true}`), newToolCall("api")), "b")
	for _, arguments := range []string{`{"dry_run":true,"dry_run":false}`, `{"DRY_RUN":true}`, `{"dry_run":"true"}`} {
		g.roundTrip(newToolCallWithArguments("api", arguments)).requireFields(fields{"reached_upstream": false, "status": 400})
	}
}

func TestPerArgument_OneCounterPerValue(t *testing.T) {
	repo := func(value string) request { return newToolCallWithArguments("a", `{"repo":`+value+`}`) }
	long := strings.Repeat("x", 8000)
	checkCallers(t, buildPolicy("b: {per: [caller, arguments.repo], limit: 1}"), "b", map[string]callerPair{
		"two values":             {repo(`"a"`), repo(`"b"`), separateCounters},
		"two callers":            {repo(`"a"`).withKey("1"), repo(`"a"`).withKey("2"), separateCounters},
		"two long values":        {repo(`"` + long + `1"`), repo(`"` + long + `2"`), separateCounters},
		"two long numbers":       {repo(`9007199254740992`), repo(`9007199254740993`), separateCounters},
		"two booleans":           {repo(`true`), repo(`false`), separateCounters},
		"a value and none":       {repo(`"a"`), newToolCall("a"), separateCounters},
		"an escape":              {repo(`"é/😀"`), repo(`"\u00e9\/\ud83d\ude00"`).withChunkSize(1), sameCounter},
		"padding":                {repo(`"a"`), repo(`" a\n"`), sameCounter},
		"a number in quotes":     {repo(`42`), repo(`"42"`), sameCounter},
		"an exponent":            {repo(`42`), repo(`4.20e1`), sameCounter},
		"a long number variant":  {repo(`1234567890123456789`), repo(`1234567890123456789.0`), sameCounter},
		"a leading zero":         {repo(`42`), repo(`"+042"`), sameCounter},
		"minus zero":             {repo(`0`), repo(`-0.0`), sameCounter},
		"hexadecimal":            {repo(`42`), repo(`"0X02a"`), sameCounter},
		"binary":                 {repo(`42`), repo(`"0b101010"`), sameCounter},
		"with underscores":       {repo(`42`), repo(`"4_2"`), sameCounter},
		"neighbouring long ones": {repo(`1234567890123456789`), repo(`1.234567890123456788e18`), separateCounters},
		"null and none":          {repo(`null`), newToolCall("a"), sameCounter},
		"in a batch":             {newBatch(repo(`"a"`), repo(`"b"`)), repo(`"b"`), sameCounter},
	})
}

func TestPerArgument_TwoArgumentsDoNotCollide(t *testing.T) {
	checkCallers(t, buildPolicy("b: {per: [arguments.x, arguments.y], limit: 1}"), "b", map[string]callerPair{
		"split elsewhere":  {newToolCallWithArguments("a", `{"x":"ab","y":"c"}`), newToolCallWithArguments("a", `{"x":"a","y":"bc"}`), separateCounters},
		"in the other":     {newToolCallWithArguments("a", `{"x":"a"}`), newToolCallWithArguments("a", `{"y":"a"}`), separateCounters},
		"in another order": {newToolCallWithArguments("a", `{"x":"a","y":"b"}`), newToolCallWithArguments("a", `{"y":"b","x":"a"}`), sameCounter},
	})
}

func TestCost_FromArgument(t *testing.T) {
	for _, scope := range []string{"local", "global"} {
		g := newFakeRLS().startGateway(t, buildPolicy("b: {per: caller, limit: 20, window: 1d, scope: "+scope+
			", cost: {export: {argument: rows, per: 100, default: 10}, draw: {argument: size.n}}}"), holdHeaders)
		rows := func(value string) request { return newToolCallWithArguments("export", `{"rows":`+value+`}`) }
		for i, row := range []struct {
			request
			cost int
		}{
			{rows(`1`), 1}, {rows(`100`), 1}, {rows(`101`), 2}, {rows(`100.5`), 2}, {rows(`0.001`), 1}, {rows(`2000`), 20},
			{rows(`"700"`), 7}, {rows(`7e2`).withChunkSize(1), 7}, {rows(`" 7E+2 "`), 7}, {rows(`70000e-2`), 7},
			{rows(`0`), 10}, {rows(`"0"`), 10}, {rows(`null`), 10}, {newToolCall("export"), 10},
			{newToolCallWithArguments("draw", `{"size":{"n":4}}`), 4}, {newToolCall("draw"), 1}, {newToolCallWithArguments("other", `{"rows":"many"}`), 1},
			{newToolCallWithNameLast("export", `{"rows":300,"x":`+buildDecoyArray(2*mebibyte)+`}`).withChunkSize(16 << 10), 3},
			{newBatch(rows(`250`), newToolCall("export"), rows(`1`)), 14},
		} {
			g.requireAdmitted(1, row.withUser(fmt.Sprint(i)))
			g.requireRemaining(20-row.cost, newToolCall("a").withUser(fmt.Sprint(i)), "b")
		}
		for _, value := range []string{`-1`, `"-5"`, `"many"`, `"NaN"`, `"Infinity"`, `true`, `[5]`, `{"n":5}`, `1,"rows":900`} {
			g.roundTrip(rows(value)).requireFields(fields{"reached_upstream": false, "status": 400})
		}
		for _, value := range []string{`2001`, `429496729700`, `18446744073709551617`, `1e30`, `"1e30"`} {
			g.requireRejected(rows(value), "b").requireFields(fields{"retry-after": nil})
			g.requireRejected(newRepeatedBatch(5, rows(value)), "b")
		}
		for _, value := range []string{`1e999`, `1e99999999999999999999`} {
			g.roundTrip(rows(value)).requireFields(fields{"reached_upstream": false})
		}
		g.requireRemaining(20, newToolCall("a"), "b")
	}
}

func TestArguments_NeverLeak(t *testing.T) {
	const private = "privateproject"
	s := newFakeRLS()
	g := s.startGateway(t, buildPolicy("here: {per: arguments.repo, limit: 1}, all: {per: arguments.repo, limit: 9, scope: global}"))
	var seen strings.Builder
	r := newToolCallWithArguments("a", `{"repo":"`+private+`"}`)
	for _, x := range []*exchange{g.requireAdmitted(1, r), g.requireRejected(r, "here"), g.roundTrip(newToolCallWithArguments("a", `{"repo":"`+private+`","repo":1}`))} {
		fmt.Fprintln(&seen, *x.Response, x.FilterState)
	}
	fmt.Fprintln(&seen, g.Logs, g.Metrics, s.requests)
	for key, value := range g.Store.All() {
		fmt.Fprintln(&seen, key, string(value))
	}
	if len(s.requests) == 0 || strings.Contains(seen.String(), private) {
		t.Errorf("expected callouts, and no %q, in:\n%s", private, &seen)
	}
}
