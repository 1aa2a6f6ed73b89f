package moduletest

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

var askForTask = newRPCWithParams("tools/call", `{"name":"ask","task":{"ttl":60000}}`)

// buildTaskPolicy is like buildCreditsPolicy, but only tool calls cost anything.
func buildTaskPolicy(keys string) string { return buildCreditsPolicy(onlyToolCalls + keys) }

const onlyToolCalls = "match: {method: tools/call}, "

func newTaskRequest(method, id string) request {
	return newRPCWithParams(method, `{"taskId":"`+id+`"}`)
}

func formatTask(id, status string) string { return `"taskId":"` + id + `","status":"` + status + `"` }

// createTask starts a task of the extension for user. members are added to it.
func (g *gateway) createTask(user, id, members string) *exchange {
	g.t.Helper()
	return g.exchangeJSON(askCall.stateless().withCostUser(user), `"resultType":"task",`+formatTask(id, "working")+members)
}

// createLegacyTask starts a task of revision 2025-11-25 for user.
func (g *gateway) createLegacyTask(user, id string) {
	g.t.Helper()
	g.exchangeJSON(askForTask.withCostUser(user), `"task":{`+formatTask(id, "working")+`,"ttl":60000}`)
}

// pollTask responds to tasks/get with a status and further members.
func (g *gateway) pollTask(user, id, status, members string) *exchange {
	g.t.Helper()
	return g.exchangeJSON(newTaskRequest("tasks/get", id).withCostUser(user), formatTask(id, status)+members)
}

func formatOutcome(cost string) string {
	return `,"result":{"content":[],` + formatCostMeta(cost) + `}`
}

func TestTask_OutcomeAdjustsChargeOnce(t *testing.T) {
	const failure = `,"error":{"code":-32603,"message":"broken"}`
	rows := map[string]struct {
		status, members string
		spent           int
	}{
		"dearer":     {"completed", formatOutcome("12"), 12},
		"cheaper":    {"completed", formatOutcome("2"), 2},
		"long":       {"completed", `,"result":{"content":["` + strings.Repeat("x", 99_999) + `"],` + formatCostMeta("9") + `}`, 9},
		"no cost":    {"completed", `,"result":{}`, 5},
		"tool error": {"completed", `,"result":{"isError":true}`, 0},
		"failed":     {"failed", failure, 0},
		"cancelled":  {"cancelled", failure, 5},
		"working":    {"working", "", 5},
	}
	forEachBucketKind(t, onlyToolCalls+costInMeta+", refund: errors", func(g *gateway) {
		for user, row := range rows {
			g.createTask(user, user, "").requireFields(fields{"log.charges": "b:5"})
			x := g.pollTask(user, user, row.status, row.members)
			if row.spent != 5 {
				x.requireFields(fields{"log.charges": fmt.Sprint("b:", row.spent-5)})
			}
			for range 3 {
				g.pollTask(user, user, row.status, row.members)
			}
			g.checkSpent(user, row.spent)
		}
	})
}

func TestLegacyTask_ResultAdjustsChargeOnce(t *testing.T) {
	g := startGateway(t, buildCreditsPolicy(costInMeta+", refund: errors"))
	g.createLegacyTask("a", "A")
	g.pollTask("a", "A", "completed", "")
	for range 2 {
		g.exchangeJSON(newTaskRequest("tasks/result", "A").withCostUser("a"), formatCostMeta("9"))
	}
	g.checkSpent("a", 9+3) // each poll costs 1 in this policy

	g.createLegacyTask("b", "B")
	g.pollTask("b", "B", "failed", "")
	g.exchangeJSON(newTaskRequest("tasks/result", "B").withCostUser("b"), `"isError":true,`+formatCostMeta("9"))
	g.checkSpent("b", 2)
}

func TestTask_CostInHeader(t *testing.T) {
	g := startGateway(t, buildTaskPolicy(costInHeader))
	created := newCostHeaderResponse("0")
	created.Body = formatResult("1", `"task":{`+formatTask("A", "working")+`}`)
	g.sendRequest(askForTask.withCostUser("a")).sendResponse(created, 0)
	result := newCostHeaderResponse("9")
	result.Body = `{"id":1,"result":{"content":[`
	g.sendRequest(newTaskRequest("tasks/result", "A").withCostUser("a")).streamResponse(result, 0).Close()
	g.checkSpent("a", 9)
}

func TestTask_NotificationAdjustsCharge(t *testing.T) {
	g := startGateway(t, buildTaskPolicy(costInMeta))
	g.createTask("a", "A", "")
	notification := `{"jsonrpc":"2.0","method":"notifications/tasks","params":{` + formatTask("A", "completed") + formatOutcome("9") + `}}`
	x := g.sendRequest(newRPC("subscriptions/listen").stateless().withCostUser("a"))
	x.streamResponse(newSSEResponse(notification, notification), 7).requireFields(fields{"log.charges": "b:4"})
	g.checkSpent("a", 9)
}

func TestTask_NoWayToPayLess(t *testing.T) {
	g := startGateway(t, buildTaskPolicy(costInMeta+", refund: errors"))
	runSubtests(g, map[string]func(user string) (spent int){
		"an error from another session": func(user string) int {
			for _, method := range []string{"tasks/get", "tasks/result", "tasks/cancel"} {
				g.sendRequest(newTaskRequest(method, user).withCostUser("other")).sendResponse(newJSONResponse(formatError("1")), 0)
			}
			g.pollTask(user, user, "completed", formatOutcome("9"))
			return 9
		},
		"polled by another caller": func(user string) int {
			g.pollTask("friend", user, "completed", formatOutcome("9"))
			g.checkSpent("friend", 0)
			return 9
		},
		"another spelling of the id": func(user string) int {
			g.exchangeJSON(newTaskRequest("tasks/get", "{"+user+"}"), formatTask(user, "completed")+formatOutcome("9"))
			return 9
		},
		"a second task with the same id": func(user string) int {
			g.createTask("cheap", user, "")
			g.pollTask(user, user, "completed", formatOutcome("9"))
			g.checkSpent("cheap", 5)
			return 9
		},
		"failed after a cancellation": func(user string) int {
			g.exchangeJSON(newTaskRequest("tasks/cancel", user), "")
			g.pollTask(user, user, "failed", `,"error":{}`)
			return 5
		},
		"failed after a cancellation and a disconnect": func(user string) int {
			g.sendRequest(newTaskRequest("tasks/cancel", user)).waitForDecision().Close()
			g.pollTask(user, user, "failed", `,"error":{}`)
			return 5
		},
		"a disconnect inside the cost": func(user string) int {
			body := `{"id":1,"result":{` + formatTask(user, "completed") + `,"result":{"_meta":{"example.com/credits":1`
			g.sendRequest(newTaskRequest("tasks/get", user)).streamResponse(newJSONResponse(body), 0).Close()
			g.pollTask(user, user, "completed", formatOutcome("18"))
			return 18
		},
		"completed despite a cancellation": func(user string) int {
			g.exchangeJSON(newTaskRequest("tasks/cancel", user), "")
			g.pollTask(user, user, "completed", formatOutcome("9"))
			return 9
		},
		"a disconnect inside the result": func(user string) int {
			body := formatResult("1", formatTask(user, "completed")+`,"result":{`+formatCostMeta("9")+`,"content":["x`)
			g.sendRequest(newTaskRequest("tasks/get", user)).streamResponse(newJSONResponse(body), 0).Close()
			return 9
		},
		"hidden in a batch or by a repeated key": func(user string) int {
			for _, r := range []request{
				newBatch(newTaskRequest("tasks/get", user)), newBatch(askForTask),
				newRPCWithParams("tasks/get", `{"taskId":"x","TASKID":"`+user+`"}`),
			} {
				g.roundTrip(r).requireFields(fields{"reached_upstream": false, "log.cause": "ambiguous"})
			}
			return 5
		},
		"across a reload": func(user string) int {
			g.reloadPolicy(buildTaskPolicy(costInMeta+", refund: errors") + "max_unfinished: 99")
			g.pollTask(user, user, "completed", formatOutcome("9"))
			return 9
		},
	}, func(run func(string) int) {
		user := g.t.Name()
		g.createTask(user, user, "")
		g.checkSpent(user, run(user))
	})
}

func TestTask_HoldsPermitUntilFinalStatus(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {match: {message: request}, limit: 2, algorithm: in_flight}"))
	g.createTask("a", "A", "")
	g.createLegacyTask("a", "B")
	g.pollTask("a", "A", "input_required", "")
	g.requireRejected(askCall, "b")
	for range 2 {
		g.pollTask("a", "A", "completed", "")
	}
	g.createTask("a", "C", "")
	g.requireRejected(askCall, "b")

	status := `{"jsonrpc":"2.0","method":"notifications/tasks/status","params":{` + formatTask("B", "failed") + `}}`
	g.sendRequest(newRequest("GET", "/mcp")).streamResponse(newSSEResponse(status), 0)
	g.requireAdmitted(1, askCall)
}

func TestTask_PermitExpires(t *testing.T) {
	for _, row := range []struct {
		window, ttl string
		expected    time.Duration
	}{
		{"", "1", time.Minute}, {"", "600000", 10 * time.Minute}, {"", "1e30", time.Hour}, {"", "null", time.Hour},
		{", window: 3m", "600000", 3 * time.Minute},
	} {
		g := startGateway(t, buildPolicy("b: {limit: 2, algorithm: in_flight"+row.window+"}"))
		g.createTask("a", "A", `,"ttlMs":`+row.ttl)
		g.requireAdmitted(2, askCall) // these spends are older than the task's
		g.advanceClock(row.expected - time.Second)
		g.requireRejected(newRepeatedBatch(2, askCall), "b")
		g.advanceClock(time.Second + row.expected/30)
		g.requireAdmitted(1, newRepeatedBatch(2, askCall))
	}
}

func TestTask_CancellationReleasesPermitWithinAllowance(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1, algorithm: in_flight}"))
	for _, id := range []string{"A", "B"} {
		g.createTask("a", id, "")
		g.exchangeJSON(newTaskRequest("tasks/cancel", id), "")
	}
	g.requireRejected(askCall, "b").requireFields(fields{"retry-after": 60})
	g.advanceClock(61 * time.Second)
	g.requireAdmitted(1, askCall)
}

func TestTask_OpenTasksAreBoundedForEachCaller(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {"+onlyToolCalls+"per: caller, limit: 99999, window: 1d, "+costInMeta+"}"))
	for i := range 1000 {
		g.createTask("a", fmt.Sprint(i), `,"ttlMs":1`)
	}
	g.requireRejected(askForTask.withCostUser("a"), "unfinished_tasks")
	g.requireAdmitted(1, askCall.withCostUser("a"))
	g.createTask("b", "other", "")
	g.pollTask("a", "0", "completed", formatOutcome("9")).requireFields(fields{"log.charges": "b:8"})
	g.createTask("a", "1000", `,"ttlMs":1`)
	g.requireRejected(askForTask.withCostUser("a"), "unfinished_tasks")
	g.advanceClock(63 * time.Minute)
	g.createTask("a", "1001", "")
}

func TestTask_ShadowBucketRejectsNothingAndStaysBounded(t *testing.T) {
	const credits = "b: {match: {tool: ask}, limit: 99999, window: 1d, " + costInMeta
	for _, policy := range []string{
		buildPolicy(credits + ", shadow: true}, c: {match: {tool: other}, limit: 1, algorithm: in_flight}"),
		buildPolicy(credits+"}") + "shadow: true",
	} {
		g := startGateway(t, policy)
		for i := range 1002 {
			g.createTask("a", fmt.Sprint(i), "")
		}
		g.pollTask("a", "999", "completed", formatOutcome("9")).requireFields(fields{"log.charges": "b:8"})
		g.pollTask("a", "1001", "completed", formatOutcome("9")).requireFields(fields{"log.charges": nil})
	}
}

func TestTask_RefundedAfterItsBucketChanges(t *testing.T) {
	g := startGateway(t, buildTaskPolicy(costInMeta+", refund: errors"))
	g.createTask("a", "A", "")
	g.reloadPolicy(buildTaskPolicy("refund: errors"))
	g.pollTask("a", "A", "failed", "")
	g.checkSpent("a", 0)
}

func TestTask_PollsNeedPermitsOfABucketForThem(t *testing.T) {
	for _, match := range []string{"{class: status}", "{method: [tools/call, tasks/result]}"} {
		g := startGateway(t, buildPolicy("b: {match: "+match+", limit: 1, algorithm: in_flight}"))
		g.sendRequest(newTaskRequest("tasks/result", "A"))
		g.requireRejected(newTaskRequest("tasks/result", "B"), "b")
	}
}

func TestTask_RejectionIsAnErrorAndNoToolResult(t *testing.T) {
	g := startGateway(t, "base: 1")
	g.requireAdmitted(2, askCall)
	g.roundTrip(askCall).requireFields(fields{"$.result.isError": true})
	g.roundTrip(askForTask).requireFields(fields{"$.error.code": -32029})
}

func TestTask_CancelIsServedAfterStatusBudget(t *testing.T) {
	g := startGateway(t, "base: 1")
	g.requireRemaining(10, newTaskRequest("tasks/get", "A"), "status")
	g.requireAdmitted(1, newTaskRequest("tasks/cancel", "A"))
	g.requireAdmitted(1, newTaskRequest("tasks/update", "A"))
}
