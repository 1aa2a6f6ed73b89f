package ratelimit

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// taskReport is what one message of the server says about a task.
type taskReport struct {
	task *jsonrpc.Task
	// acceptsCancel reports that the message is the result of tasks/cancel.
	acceptsCancel bool
	headerCosts   map[string]string
}

// hasStopped reports whether the server is done with the task. A cancelled one may still be running.
func (report taskReport) hasStopped() bool {
	task := report.task
	return task.Status != jsonrpc.TaskCancelled &&
		(task.HasOutcome || task.Status == jsonrpc.TaskCompleted || task.Status == jsonrpc.TaskFailed)
}

func (report taskReport) isCancellation() bool {
	return report.acceptsCancel || report.task.Status == jsonrpc.TaskCancelled
}

// endsCharge reports whether the message makes a charge of the task final. It is a selector.
func (report taskReport) endsCharge(c *Charge, keptCount int) bool {
	task := report.task
	if report.isCancellation() {
		c.flags |= isCancelled
	}
	switch {
	case !c.Bucket.tracksTasks: // it counts the record itself
		return keptCount == 0
	case c.Bucket.IssuesPermits:
		return report.hasStopped() || report.isCancellation()
	case task.Status == jsonrpc.TaskCancelled:
		return true
	case task.HasOutcome && task.Outcome.Partial: // the client can ask again for what it did not get
		source := c.Bucket.ActualCost
		cost, _ := strconv.ParseFloat(cmp.Or(report.headerCosts[source.Header], task.Outcome.Meta(source.Meta)), 64)
		return cost > float64(c.Cost)
	default:
		return task.HasOutcome || task.Status == jsonrpc.TaskFailed && c.refundsErrors()
	}
}

// update adjusts the charges that report makes final, and reports whether key has a record.
func (t *taskTracker) update(r *Reservation, key counters.Key, report taskReport, now counters.Time) (found bool) {
	if !report.hasStopped() && !report.isCancellation() {
		return true
	}
	l := t.limiter
	charges, found, err := t.store.take(key, now, report.endsCharge)
	if err != nil {
		l.metrics.Increment(l.metrics.Failures[telemetry.StoreFailure])
	}
	for i := range charges {
		switch c := &charges[i]; {
		case !c.Bucket.IssuesPermits:
			t.commitCost(&r.task, c, report.task, now)
		case report.hasStopped() || !c.Bucket.tracksTasks:
			l.releasePermit(c, now)
		default:
			l.cancelPermit(c, now)
		}
	}
	return found
}

// commitCost adjusts c to the outcome of its task.
func (t *taskTracker) commitCost(state *taskState, c *Charge, task *jsonrpc.Task, now counters.Time) {
	l := t.limiter
	l.mirrors.remove(c, now)
	reservedCost := c.Cost
	if task.Status != jsonrpc.TaskCancelled {
		isFailure := task.Status == jsonrpc.TaskFailed || task.Outcome.IsError()
		l.adjustToResponse(c, reservedCost, &task.Outcome, isFailure, now)
		if cost, valid := l.parseActualCost(c, state.headerCosts[c.Bucket.ActualCost.Header]); valid {
			l.adjustCharge(c, c.Cost, cost, now)
		}
	}
	if difference := c.getNetCost() - int64(reservedCost); difference != 0 && c.Bucket.isLoggedQuota {
		state.addAdjustment(c.Bucket, difference)
	}
}

func (state *taskState) addAdjustment(b *Bucket, difference int64) {
	i := slices.IndexFunc(state.adjustments, func(c telemetry.QuotaCharge) bool { return c.Bucket == b.Bucket })
	if i < 0 {
		state.adjustments = append(state.adjustments, telemetry.QuotaCharge{Bucket: b.Bucket, Cost: difference})
	} else {
		state.adjustments[i].Cost += difference
	}
}
