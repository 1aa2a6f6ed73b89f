package main

import (
	"strings"
	"testing"
)

const creditsPolicy = `
buckets:
  credits: {match: {tool: ask}, limit: 1000, window: 1d, cost: 25, actual_cost: {meta: a.b/cost}, refund: errors}`

const roundAndTaskCases = `
- defaults: {tool: ask, headers: {mcp-protocol-version: 2026-07-28}}
- {answer: {result: {resultType: input_required, requestState: s}}, expect: {verdict: admitted, spends: {credits: 0}}}
- {answer: {result: {_meta: {a.b/cost: 7}}}, expect: {verdict: admitted, spends: {credits: 7}}}
- {answer: {result: {resultType: task, taskId: a, status: working}}, expect: {verdict: admitted, spends: {credits: 25}}}
- {answer: {result: {resultType: task, taskId: b, status: working}}, expect: {verdict: admitted, spends: {credits: 25}}}
- defaults: {method: tasks/get, params: {taskId: a}}
- {answer: {result: {taskId: a, status: working}}, expect: {verdict: admitted, spends: {credits: 0}}}
- answer: {result: {taskId: a, status: completed, result: {_meta: {a.b/cost: 400}}}}
  expect: {verdict: admitted, spends: {credits: 375}}
  then: {verdict: admitted, spends: {credits: 0}}
- params: {taskId: b}
  answer: {result: {taskId: b, status: failed, error: {code: -32603, message: broken}}}
  expect: {verdict: admitted, spends: {credits: -25}}
`

func TestCases_SpendsOfRoundsAndTasks(t *testing.T) {
	if got := runTestCommand(t, creditsPolicy, roundAndTaskCases); got.code != 0 {
		t.Errorf("got %+v", got)
	}
	got := runTestCommand(t, creditsPolicy, strings.Replace(roundAndTaskCases, "375", "400", 1))
	if got.code != exitFailure || !got.contains("spends.credits: expected 400, got 375") {
		t.Errorf("got %+v", got)
	}
}

func TestCases_InvalidSpentAmounts(t *testing.T) {
	for spends, expected := range map[string]string{
		"{}":              "at least one bucket",
		"{credit: 1}":     `"credits"`,
		"{submission: 1}": "submission has no final charge",
		"{credits: null}": "expected a whole number",
	} {
		got := runTestCommand(t, creditsPolicy, "- {tool: ask, expect: {verdict: admitted, spends: "+spends+"}}")
		if got.code == 0 || !got.contains(expected) {
			t.Errorf("spends: %s: got %+v, expected %q", spends, got, expected)
		}
	}
}
