//go:build long

package conformance

import (
	"sync"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/conformance/lifecycle"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

// Every tool is charged to credits. Each tool but plain also has the bucket of its own name.
const lifecyclePolicy = `
base: 100000
endpoints: {usage: {paths: /usage, protocol: usage}}
buckets:
  credits:
    match: {method: tools/call}
    per: caller
    limit: 100000
    window: 1mo
    cost: 25
    actual_cost: {meta: example.com/credits}
    refund: errors
  hourly: {match: {tool: hourly}, per: caller, limit: 1, window: 1h}
  running: {match: {tool: running}, per: caller, limit: 2, algorithm: in_flight}
  shared: {match: {tool: shared}, limit: 4, algorithm: in_flight}`

const upFrontCost = 25

// How a record is priced.
func priceAsReported(r record) int { return r.credits }
func priceUpFront(r record) int    { return r.started * upFrontCost }

// Which pairings have a feature.
func hasInterimResults(p *pairing) bool { return p.revision == stateless }
func hasResumption(p *pairing) bool     { return p.revision == handshake }
func hasTasks(p *pairing) bool          { return p.hasTasks }
func isAnyPairing(*pairing) bool        { return true }

type lifecycleScenario struct {
	name      string
	appliesTo func(*pairing) bool
	run       func(*tenant)
	expected  record
	price     func(record) int
}

var lifecycleScenarios = []lifecycleScenario{
	{"InterimResult", hasInterimResults, runInterimResult, record{asked: 1, started: 1, credits: 7}, priceAsReported},
	{"InterimResultHourlyLimit", hasInterimResults, runHourlyLimit, record{asked: 1, started: 1, credits: 7}, priceAsReported},
	{"TaskCompleted", hasTasks, runCompletedTask, record{started: 1, credits: 400}, priceAsReported},
	{"TaskPolledRepeatedly", hasTasks, runRepeatedPolls, record{started: 1, credits: 400}, priceAsReported},
	{"TaskFailed", hasTasks, runFailedTask, record{started: 1, failed: 1}, priceAsReported},
	{"TaskNeverPolled", hasTasks, runUnpolledTask, record{started: 1, credits: 400}, priceUpFront},
	{"TaskPermits", hasTasks, runTaskPermits, record{started: 3, credits: 21}, priceAsReported},
	{"TaskCancelled", hasTasks, runCancelledTask, record{started: 3}, priceUpFront},
	{"ResumedStreamPermits", hasResumption, runResumedStreams, record{started: 2, credits: 14}, priceUpFront},
	{"Cancellation", isAnyPairing, runCancellation, record{started: 4, credits: 4 * upFrontCost}, priceAsReported},
}

// TestLifecycle_ChargesMatchServerRecord runs each scenario on every pairing of SDKs that has its feature.
func TestLifecycle_ChargesMatchServerRecord(t *testing.T) {
	pairings := startPairings(t, lifecyclePolicy, "plain", "hourly", "running", "shared")
	harness.AvoidMidnight(5 * time.Minute)

	for _, scenario := range lifecycleScenarios {
		t.Run(scenario.name, func(t *testing.T) {
			// The limit on concurrency keeps the programs responsive enough for the timeouts of runCancellation.
			const maxConcurrency = 6
			semaphore := make(chan struct{}, maxConcurrency)
			var all sync.WaitGroup
			for _, p := range pairings {
				if !scenario.appliesTo(p) {
					continue
				}
				semaphore <- struct{}{}
				all.Go(func() {
					defer func() { <-semaphore }()
					t.Run(p.name, func(t *testing.T) {
						c := p.connectTenant(t, "tenant")
						scenario.run(c)
						c.expectCharge(scenario.expected, scenario.price)
					})
				})
			}
			all.Wait()
		})
	}

	// This is last, because it kills the servers that all pairings share.
	t.Run("ServerCrash", func(t *testing.T) {
		var running, all sync.WaitGroup
		killed := make(chan struct{})
		for _, p := range pairings {
			running.Add(1)
			markRunning := sync.OnceFunc(running.Done)
			all.Go(func() {
				defer markRunning() // for a subtest that fails early, or that -run excludes
				t.Run(p.name, func(t *testing.T) {
					c := p.connectTenant(t, "tenant")
					c.startCalls(1, lifecycle.Command{Tool: "plain", Job: lifecycle.Job{Progress: true, ReleaseFile: c.releaseFile}})
					c.waitForLines(c.client.Log, 1, "progress")
					c.waitForLines(c.server.Log, 1, "started")
					expectConverges(t, "credits while the call runs", func() int { return c.getUsage("credits") }, upFrontCost)
					markRunning()
					<-killed
					c.expectCharge(record{started: 1}, priceAsReported)
				})
			})
		}
		running.Wait()
		for _, p := range pairings {
			p.server.Kill()
		}
		close(killed)
		all.Wait()
	})
}

// expectCharge checks the server's record, and that the usage endpoint and the access log show its price.
func (c *tenant) expectCharge(expected record, price func(record) int) {
	c.t.Helper()
	expectConverges(c.t, "the server's record", c.getRecord, expected)
	charge := price(c.getRecord())
	expectConverges(c.t, "credits at the usage endpoint", func() int { return c.getUsage("credits") }, charge)

	// Envoy logs a stream when it ends. A cancelled call's stream, and a GET that has reported a task's failure, end
	// only with the session.
	c.requireSuccess(c.execute(lifecycle.Command{Operation: "close"}))
	c.waitForLines(c.envoy.AccessLog, expected.asked+expected.started, "revision="+c.revision+" .*verdict=admitted.* method=tools/call")
	expectConverges(c.t, "credits in the access log", c.sumLoggedCredits, charge)
	if got := c.getUsage("credits"); got != charge {
		c.t.Errorf("credits at the usage endpoint after the session: got %d, expected %d", got, charge)
	}
}

func runInterimResult(c *tenant) {
	c.requireSuccess(c.runJob("call", "plain", lifecycle.Job{Ask: true, Credits: 7}))
}

func runHourlyLimit(c *tenant) {
	job := lifecycle.Job{Ask: true, Credits: 7}
	c.requireSuccess(c.runJob("call", "hourly", job))
	c.requireRejection(c.runJob("call", "hourly", job), "hourly")
}

func runCompletedTask(c *tenant) {
	c.requireSuccess(c.runJob("run_task", "plain", lifecycle.Job{DurationMs: 100, Credits: 400}))
}

func runRepeatedPolls(c *tenant) {
	taskID := c.requireSuccess(c.runJob("create_task", "plain", lifecycle.Job{ReleaseFile: c.releaseFile, Credits: 400}))
	c.waitForTaskStatus(taskID, "working")
	c.releaseJobs()
	for range 5 {
		c.waitForTaskStatus(taskID, "completed")
		c.queryTask("get_task_result", taskID)
	}
}

// On 2025-11-25 neither client sends tasks/result for a failed task, so only its status shows the failure.
func runFailedTask(c *tenant) {
	if got := c.runJob("run_task", "plain", lifecycle.Job{DurationMs: 100, Fail: true}); !got.Thrown {
		c.t.Errorf("expected an error, got %+v", got)
	}
}

func runUnpolledTask(c *tenant) {
	c.requireSuccess(c.runJob("create_task", "plain", lifecycle.Job{Credits: 400}))
}

// exhaustPermitsWithTasks creates the two tasks that the bucket running allows, and checks that a third is rejected.
func exhaustPermitsWithTasks(c *tenant, job lifecycle.Job) (taskIDs []string) {
	for range 2 {
		taskID := c.requireSuccess(c.runJob("create_task", "running", job))
		c.waitForTaskStatus(taskID, "working")
		taskIDs = append(taskIDs, taskID)
	}
	got := c.runJob("create_task", "running", job)
	c.requireRejection(got, "running")
	// A client that has sent params.task accepts only a task or a JSON-RPC error.
	if c.revision == handshake && got.Code != -32029.0 {
		c.t.Errorf("expected the JSON-RPC error -32029, got %+v", got)
	}
	return taskIDs
}

func runTaskPermits(c *tenant) {
	job := lifecycle.Job{ReleaseFile: c.releaseFile, Credits: 7}
	taskIDs := exhaustPermitsWithTasks(c, job)
	c.releaseJobs()
	c.waitForTaskStatus(taskIDs[0], "completed")
	taskIDs = append(taskIDs, c.requireSuccess(c.runJob("create_task", "running", job)))
	for _, taskID := range taskIDs {
		c.waitForTaskStatus(taskID, "completed")
		c.queryTask("get_task_result", taskID)
	}
}

// The jobs never end, because Python 1.30.0 crashes its sessions when the job of a cancelled task completes.
func runCancelledTask(c *tenant) {
	job := lifecycle.Job{ReleaseFile: c.releaseFile}
	taskIDs := exhaustPermitsWithTasks(c, job)
	c.queryTask("cancel_task", taskIDs[0])
	c.requireSuccess(c.runJob("create_task", "running", job))
	c.waitForTaskStatus(taskIDs[0], "cancelled")
	if c.revision == handshake { // the response may be an error, which must not cause a refund
		c.execute(lifecycle.Command{Operation: "get_task_result", TaskID: taskIDs[0]})
	}
	c.requireRejection(c.runJob("create_task", "running", job), "running") // one task releases only one permit
}

// The results arrive on the GET streams, so the POSTs end with no result, and the up-front cost stands.
func runResumedStreams(c *tenant) {
	job := lifecycle.Job{CloseStream: true, ReleaseFile: c.releaseFile, Credits: 7}
	outcomes := c.startCalls(2, lifecycle.Command{Tool: "running", Job: job})
	c.waitForLines(c.envoy.AccessLog, 2, "method=tools/call")
	c.requireRejection(c.runJob("call", "running", lifecycle.Job{}), "running")
	c.releaseJobs()
	for range 2 {
		c.requireSuccess(<-outcomes)
	}
}

// One tenant's calls hold all the shared permits and time out. Another tenant must then be admitted.
// The jobs cost upFrontCost, so the expected charge is the same whether or not their results pass through the proxy.
func runCancellation(c *tenant) {
	const sharedPermits = 4
	other := c.connectTenant(c.t, "other")
	job := lifecycle.Job{DurationMs: 3000, Credits: upFrontCost}
	if c.cancelsOnTimeout {
		job.ReleaseFile = c.releaseFile // no result can release a permit
		defer c.releaseJobs()
	}
	deadline := time.Now().Add(5 * time.Second)
	outcomes := c.startCalls(sharedPermits, lifecycle.Command{Tool: "shared", TimeoutMs: 1000, Job: job})
	for range sharedPermits {
		if got := <-outcomes; !got.Thrown {
			c.t.Fatalf("expected a timeout, got %+v", got)
		}
	}
	for got := other.runJob("call", "shared", lifecycle.Job{}); got.Text != "done"; got = other.runJob("call", "shared", lifecycle.Job{}) {
		other.requireRejection(got, "shared")
		if time.Now().After(deadline) {
			c.t.Fatalf("the other tenant is still rejected after 5 s: %+v", got)
		}
		time.Sleep(200 * time.Millisecond)
	}
}
