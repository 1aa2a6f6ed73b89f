package moduletest

import (
	"fmt"
	"testing"
)

const unwrapSettings = "unwrap: {call_tool: tool_name, invoke: {tool: target.name, arguments: payload}, flat: {tool: action, arguments: .}}\n"

var wrappedToolPolicy = buildPolicy("b: {match: [{tool: drop}, {tool: api, arguments.op: delete}], limit: 0}") + unwrapSettings

func TestUnwrap_ChargedAsInnerTool(t *testing.T) {
	rows := map[string]request{
		"unwrapped":            newToolCall("drop"),
		"plain":                newToolCallWithArguments("call_tool", `{"tool_name":"drop"}`),
		"escaped and padded":   newToolCallWithArguments(` c\u0061ll_tool`, `{"tool\u005fname":" \u0064rop\n"}`),
		"a nested name":        newToolCallWithArguments("invoke", `{"name":"a","target":{"name":"drop"}}`),
		"both names last":      newToolCallWithNameLast("call_tool", `{"arguments":{"x":`+buildDecoyArray(2*mebibyte)+`},"tool_name":"drop"}`),
		"in a batch":           newBatch(newToolCallWithArguments("call_tool", `{"tool_name":"a"}`), newToolCallWithArguments("call_tool", `{"tool_name":"drop"}`)),
		"a named member":       newToolCallWithArguments("invoke", `{"payload":{"op":"delete"},"target":{"name":"api"}}`),
		"beside the name":      newToolCallWithArguments("flat", `{"op":"delete","action":"api"}`),
		"a decoy in arguments": newToolCallWithArguments("invoke", `{"target":{"name":"api"},"arguments":{"op":"read"},"payload":{"op":"delete"}}`),
	}
	for _, member := range []string{"arguments", "parameters", "params", "args", "input", "tool_arguments", "tool_args", "tool_input"} {
		rows["in "+member] = newToolCallWithNameLast("call_tool", `{"`+member+`":{"op":"delete"},"tool_name":"api"}`)
	}
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, wrappedToolPolicy, holdHeaders, layout)
		runSubtests(g, rows, func(r request) {
			for _, framed := range r.listFramings() {
				g.requireRejected(framed, "b")
			}
		})
	})
}

func TestUnwrap_OnlyConfiguredWrappers(t *testing.T) {
	g := startGateway(t, wrappedToolPolicy+"access_log: all")
	for _, r := range []request{
		newToolCallWithArguments("other", `{"tool_name":"drop"}`),
		newToolCallWithArguments("other", `{"tool_name":"a","tool_name":"drop"}`),
		newToolCallWithArguments("invoke", `{"tool_name":"drop","target":{"name":"a"}}`),
		newToolCallWithArguments("api", `{"op":"read","arguments":{"op":"delete"}}`),
		newToolCallWithArguments("call_tool", `{"tool_name":"api","arguments":{"op":"read","tool_name":"drop"}}`),
		newRPCWithParams("prompts/get", `{"name":"call_tool","arguments":{"tool_name":"drop"}}`),
	} {
		g.requireAdmitted(1, r)
	}
}

func TestUnwrap_AmbiguousWrapperRejected(t *testing.T) {
	rows := map[string]request{
		"the name repeated":               newToolCallWithArguments("call_tool", `{"tool_name":"a","tool_name":"drop"}`),
		"the name in another case":        newToolCallWithArguments("call_tool", `{"Tool_Name":"drop"}`),
		"the name in a list":              newToolCallWithArguments("call_tool", `{"tool_name":["drop"]}`),
		"its parent repeated":             newToolCallWithArguments("invoke", `{"target":{"name":"a"},"target":{"name":"drop"}}`),
		"arguments as a string":           newToolCallWithArguments("call_tool", `"{\"tool_name\":\"drop\"}"`),
		"inner arguments as a string":     newToolCallWithArguments("call_tool", `{"tool_name":"api","arguments":"{\"op\":\"delete\"}"}`),
		"inner arguments in another case": newToolCallWithArguments("call_tool", `{"tool_name":"api","Args":{"op":"delete"}}`),
		"an inner argument repeated":      newToolCallWithArguments("call_tool", `{"tool_name":"api","args":{"op":"read","op":"delete"}}`),
		"arguments in two members":        newToolCallWithArguments("call_tool", `{"tool_name":"api","args":{"op":"read"},"input":{"op":"delete"}}`),
		"an argument beside the name":     newToolCallWithArguments("call_tool", `{"tool_name":"api","op":"delete"}`),
		"a wrapper in itself":             newToolCallWithArguments("call_tool", `{"tool_name":"call_tool","arguments":{"tool_name":"drop"}}`),
		"a wrapper in another":            newToolCallWithArguments("call_tool", `{"tool_name":" invoke","arguments":{"target":{"name":"drop"}}}`),
	}
	g := startGateway(t, wrappedToolPolicy, holdHeaders)
	runSubtests(g, rows, func(r request) {
		for _, framed := range append(r.listFramings(), newBatch(newToolCall("a"), r)) {
			g.roundTrip(framed).requireFields(fields{"reached_upstream": false, "status": 400, "log.verdict": "bad_request"})
		}
	})
	shadow := startGateway(t, wrappedToolPolicy+"shadow: true")
	runSubtests(shadow, rows, func(r request) { shadow.requireAdmitted(1, r) })
}

func TestUnwrap_SharesCounterAndCost(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: [caller, tool], limit: 10, window: 1h, cost: {export: {argument: rows}}}")+unwrapSettings)
	for i, r := range []request{
		newToolCallWithArguments("call_tool", `{"tool_name":"export","arguments":{"rows":7}}`),
		newToolCallWithArguments("invoke", `{"target":{"name":"export"},"payload":{"rows":7}}`),
		newToolCallWithArguments("flat", `{"action":"export","rows":7}`),
	} {
		g.requireAdmitted(1, r.withUser(fmt.Sprint(i))).requireFields(fields{"log.tool": "export"})
		g.requireRemaining(3, newToolCall("export").withUser(fmt.Sprint(i)), "b")
	}
}

func TestUnwrap_StatusToolClass(t *testing.T) {
	g := startGateway(t, "status_tools: [poll]\n"+unwrapSettings)
	g.requireAdmitted(1, newToolCallWithArguments("call_tool", `{"tool_name":"poll"}`)).requireFields(fields{"log.class": "status"})
	g.requireAdmitted(1, newToolCallWithArguments("call_tool", `{"tool_name":"render"}`)).requireFields(fields{"log.class": "submission"})
	g.requireAdmitted(1, newToolCall("call_tool")).requireFields(fields{"log.class": "submission"})
}
