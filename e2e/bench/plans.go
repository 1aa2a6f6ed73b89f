package main

import (
	"fmt"
	"strings"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
)

const manyOverrides = 5000

func listPlanCases() (cases []benchCase) {
	const arguments = `,"op":"read","repo":"docs","rows":200`
	maxOverhead := []target{{arms: []string{without}, maxRatio: 1.5}, {arms: []string{without}, maxRatio: 1.5, includeBaseline: true}}
	plainBucket := newBucketArm("").withName(without)
	byArguments := newBucketArm("cost: {search: {argument: rows, per: 100}, lookup: 2}").
		replaceInPolicy("method: tools/call", "method: tools/call, arguments.op: read").
		replaceInPolicy("[caller, tool]", "[caller, tool, arguments.repo]")
	byArguments.expectedCost = 2
	for _, kind := range []load.Kind{load.Text, load.Records, load.Flat} {
		cases = append(cases, benchCase{
			name: "three arguments, 1 MB of " + kind.Name, arms: []arm{byArguments, plainBucket}, targets: maxOverhead,
			kind: kind, size: mB, arguments: arguments, cost: 2, connections: 2,
		})
	}

	byActualCost := newBucketArm("actual_cost: {meta: " + load.CostKey + "}")
	byActualCost.expectedCost = 2
	actualCostCase := func(name string, response [2]string) benchCase {
		return benchCase{name: name, arms: []arm{byActualCost, plainBucket}, targets: maxOverhead, responseHeader: response, connections: 2}
	}
	cases = append(cases, actualCostCase("cost before 1 MB of records", load.EarlyCost))
	for _, kind := range []load.Kind{load.Text, load.Records} {
		name := "cost after 1 MB of " + kind.Name
		cases = append(cases, actualCostCase(name, load.LongResponse(kind)), actualCostCase(name+", as an event", load.LongEvent(kind)))
	}

	return append(cases, benchCase{
		name: "5,000 overrides", arms: []arm{withOverrides(manyOverrides), withOverrides(0).withName(without)},
		targets: compareWith(1.2, 0, without), identity: byJWT,
	})
}

// withOverrides gives each of n users a limit of their own. The last overrides are those of the timed callers.
func withOverrides(n int) arm {
	lines := make([]string, n)
	for i := range lines {
		lines[i] = fmt.Sprintf("{match: {caller: user-%d}, limits: {calls: LIMIT}}", n-1-i)
	}
	a := newBucketArm("", "overrides: ["+strings.Join(lines, ", ")+"]").replaceInPolicy(byKey.source, byJWT.source)
	if n == 0 {
		return a
	}
	// The bucket's own limit is so low that the run fails unless the overrides apply.
	return a.replaceInPolicy("limit: LIMIT", fmt.Sprint("limit: ", probeLimit))
}
