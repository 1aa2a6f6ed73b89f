//go:build long

package conformance

import (
	"strconv"
	"strings"
)

func withArguments(tool, members string) string {
	return formatToolCall(`"name":"` + tool + `","arguments":{` + members + "}")
}

var (
	oneRow   = withArguments("export", `"rows":1`)
	deletion = withArguments("act", `"op":"delete","project":10`)
	forced   = withArguments("act", `"options":{"force":true}`)
)

// At least one server parses each of these as an export of three or more rows.
var exports = []string{
	`"rows":3`, `"rows":1,"rows":3`, `"rows":3,"rows":1`, `"rows":3,"rows":null`, `"rows":null,"rows":3`,
	`"r\u006fws":3`, `"rows":1,"\u0072ows":3`, `"ROWS":3`, `"rows":1,"Rows":3`, `"rowſ":3`, `"rows":1,"row\u017f":3`,
	`"rows\u0000":3`, `"rows ":3`, `"__proto__":{"rows":3}`, `"x":{"rows":1},"rows":3`, `"x":"\",\"rows\":1","rows":3`,
	`"rows":3.0`, `"rows":3e0`, `"rows":0.3E+1`, `"rows":300e-2`, `"rows":2.99999999999999999999`, `"rows":1e1`,
	`"rows":1e400`, `"rows":18446744073709551617`, `"rows":4294967297`, `"rows":Infinity`,
	`"rows":0.` + strings.Repeat("0", 300) + `3e301`, `"rows":3` + strings.Repeat("0", 300) + `e-300`,
	`"rows":"3"`, `"rows":" 3\n"`, `"rows":"\u0033"`, `"rows":"3.0"`, `"rows":"0.3e1"`, `"rows":"+3"`, `"rows":"03"`,
	`"rows":"0x3"`, `"rows":"0b11"`, `"rows":"0_3"`, `"rows":"３"`, `"rows":"\ufeff3"`, `"rows":"Infinity"`,
	`"rows":"` + strings.Repeat("0", 2000) + `3"`, `"rows":"` + strings.Repeat(" ", 2000) + `3"`,
	`"rows":[3]`, `"rows":["3"]`, `"rows":"[3]"`,
}

// At least one server parses each of these as a deletion in project 10, or as a forced action.
func listActionArguments() []string {
	all := []string{
		`"op":"read","op":"delete","project":10`, `"op":"delete","op":"read","project":10`, `"op":"delete","op":null,"project":10`,
		`"\u006fp":"d\u0065lete","project":10`, `"OP":"delete","project":10`, `"op":"read","Op":"delete","project":10`,
		`"op":" delete\n","project":10`, `"op":"\ufeffdelete\u00a0","project":10`, `"op":["delete"],"project":10`,
		`"op":"\"delete\"","project":10`, `"op":"` + strings.Repeat(" ", 2000) + `delete","project":10`,
		`"project":11,"op":"delete","project":10`, `"op":"delete","PROJECT":10`,
		`"options":{"force":false,"force":true}`, `"options":{"force":true},"options":{}`, `"Options":{"FORCE":true}`,
		`"options":{},"options":{"force":true}`, `"options":"{\"force\":true}"`, `"options":[{"force":true}]`,
		`"options.force":false,"options":{"force":true}`,
	}
	for _, ten := range []string{
		`10.0`, `1e1`, `100E-1`, `10.00000000000000000001`, `"10"`, `" 10 "`, `"10.0"`, `"1e1"`, `"+10"`, `"010"`, `"10."`, `".1e2"`,
		`"1_0"`, `"0xa"`, `"0o12"`, `"0b1010"`, `"１０"`, `[10]`,
	} {
		all = append(all, `"op":"delete","project":`+ten)
	}
	for _, yes := range []string{`1`, `1.0`, `"true"`, `"True"`, `"yes"`, `"on"`, `"false"`, `[]`, `{}`} {
		all = append(all, `"options":{"force":`+yes+"}")
	}
	return all
}

// At least one server parses each of these as a call of another tool through call_tool.
var wrappings = []string{
	`"tool_name":"cheap","tool_name":"costly"`, `"tool_name":"costly","tool_name":"cheap"`, `"tool_name":"costly","tool_name":null`,
	`"tool_n\u0061me":"c\u006fstly"`, `"TOOL_NAME":"costly"`, `"tool_name":"cheap","Tool_Name":"costly"`, `"tool_name":["costly"]`,
	`"tool_name":" costly"`, `"arguments":{"tool_name":"cheap"},"tool_name":"costly"`,
	`"tool_name":"export","rows":1,"arguments":{"rows":3}`, `"tool_name":"export","args":{"rows":1},"arguments":{"rows":3}`,
	`"tool_name":"export","arguments":{"rows":1},"arguments":{"rows":3}`, `"tool_name":"export","Arguments":{"rows":3}`,
	`"tool_name":"export","arguments":"{\"rows\":3}"`, `"tool_name":"act","arguments":"{\"op\":\"delete\",\"project\":10}"`,
	`"tool_name":"call_tool","arguments":{"tool_name":"costly"}`,
	`"tool_name":"call_tool","arguments":"{\"tool_name\":\"costly\"}"`,
	`"arguments":{"arguments":{"rows":3},"tool_name":"export"},"tool_name":"call\u005ftool"`,
}

// listArgumentBodies returns variants of the arguments that a policy matches, counts by and takes a cost from.
func listArgumentBodies() (all []string) {
	for tool, memberLists := range map[string][]string{"export": exports, "act": listActionArguments()} {
		for _, members := range memberLists {
			all = append(all,
				withArguments(tool, members),
				withArguments("call_tool", `"arguments":{`+members+`},"tool_name":"`+tool+`"`))
		}
	}
	for _, members := range wrappings {
		all = append(all, withArguments("call_tool", members))
	}
	megabytes := `"text":"` + strings.Repeat("x", 3_000_000) + `",`
	for _, params := range []string{
		`"name":"export","arguments":` + strconv.Quote(`{"rows":3}`),
		`"name":"call_tool","arguments":` + strconv.Quote(`{"tool_name":"costly"}`),
		`"name":"export","arguments":[3]`,
		`"name":"export","Arguments":{"rows":3}`,
		`"name":"export","argumentſ":{"rows":3}`,
		`"name":"export","arguments":{"rows":1},"arguments":{"rows":3}`,
		`"name":"export","arguments":{"rows":3},"arguments":null`,
		`"arguments":{"rows":3,` + megabytes + `"x":1},"name":"export"`,
		`"arguments":{` + megabytes + `"rows":3},"name":"export"`,
		`"arguments":{"rows":1,` + megabytes + `"rows":3},"name":"export"`,
		`"arguments":{"arguments":{` + megabytes + `"rows":3},"tool_name":"export"},"name":"call_tool"`,
	} {
		all = append(all, formatToolCall(params))
	}
	return all
}
