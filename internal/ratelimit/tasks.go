package ratelimit

import (
	"errors"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// taskTracker keeps the charges of calls that continue as tasks, until some response gives their outcome. It believes
// only the server: a task's id in a request matters only once the server has responded with a result for it.
type taskTracker struct {
	limiter *Limiter
	store   *chargeStore
	// openTasks counts each caller's records. Its permits come last in a record.
	openTasks *Bucket
}

// taskRole is what a request has to do with tasks.
type taskRole uint8

const (
	noTask        taskRole = iota
	taskListener           // its event stream may notify of any task's status
	taskCreator            // its response may create a task
	taskGetter             // tasks/get
	resultGetter           // tasks/result
	taskCanceller          // tasks/cancel
)

var rolesByMethod = map[string]taskRole{
	policy.GetTask: taskGetter, policy.GetTaskResult: resultGetter, policy.CancelTask: taskCanceller,
}

// taskState is a reservation's part in tasks.
type taskState struct {
	role taskRole
	// isExpected reports that the request of a taskCreator allows a task. isChecked reports that it would have been
	// rejected for too many open tasks.
	isExpected, isChecked bool
	// key is that of the task that a task method names.
	key counters.Key
	// headerCosts are the response's actual cost headers by name, if the response may have the task's outcome.
	headerCosts map[string]string
	// adjustments sums what the response has changed in the quotas of tasks.
	adjustments []telemetry.QuotaCharge
}

// involvesTask reports whether m may create a task or return a task's outcome.
func (s Session) involvesTask(m jsonrpc.Message) bool {
	return s.allowsTask(&m) || m.Method == policy.GetTask || m.Method == policy.GetTaskResult
}

// allowsTask reports whether the specification lets a server respond to m with a task.
func (s Session) allowsTask(m *jsonrpc.Message) bool {
	return m.Method == policy.CallTool && (s.isStateless || m.AsksForTask())
}

// computeKey folds the case of id, since a server that parses it as a UUID accepts either.
func (t *taskTracker) computeKey(call *classify.Call, id string) counters.Key {
	return t.store.computeKey(call, [2]uint64{}, strings.ToLower(strings.TrimSpace(id)))
}

// prepare sets the role of a request whose only message is m.
func (t *taskTracker) prepare(r *Reservation, call *classify.Call, m *jsonrpc.Message, clock Clock) *badrequest.Error {
	state := &r.task
	switch {
	case policy.IsListener(m.Method) || m.Kind == "" && call.Field(policy.FieldVerb) == "GET":
		state.role = taskListener
	case m.Method == policy.CallTool:
		if !slices.ContainsFunc(r.charges, func(c *Charge) bool { return c.Bucket.tracksTasks }) {
			return nil
		}
		state.isExpected = r.session.allowsTask(m)
		// Some servers create tasks on other conditions. A cost in a header is not worth reading every body for that.
		if state.isExpected || r.responses.needsBody || r.NeedsPermits() {
			state.role = taskCreator
		}
		isEnforced := func(c *Charge) bool { return c.Bucket.tracksTasks && !c.Bucket.Shadow }
		state.isChecked = state.isExpected && slices.ContainsFunc(r.charges, isEnforced)
		if state.isChecked && t.hasTooManyOpen(call, clock.Now()) {
			r.AddCallerCharge(t.openTasks, call) // so that Reserve rejects the call
			sortCharges(r.PendingCharges())
		}
	case rolesByMethod[m.Method] != noTask:
		state.role = rolesByMethod[m.Method]
		id, err := m.TaskID()
		state.key = t.computeKey(call, id)
		return err
	}
	return nil
}

func (t *taskTracker) hasTooManyOpen(call *classify.Call, now counters.Time) bool {
	l := t.limiter
	l.selectPending(l.priceBuiltIn(t.openTasks, call).charges)
	outcome, _ := l.counters.Check(l.spending, now) // Reserve reports a store that fails
	return outcome >= counters.Rejected
}

// The bounds on a task's TTL, which a client can choose.
const (
	minPermitLifetime = time.Minute
	maxPermitLifetime = time.Hour
	minRecordLifetime = time.Hour
)

// computeExpiry rounds now+lifetime up by at most 1/32 of lifetime, so that a counter has few distinct expiry times.
func computeExpiry(now counters.Time, lifetime time.Duration) counters.Time {
	const precisionBits = 6
	step := counters.Time(1) << (bits.Len64(uint64(lifetime)) - precisionBits)
	return (now + counters.Time(lifetime) + step - 1) / step * step
}

// create moves r's charges to the task that response describes. If that fails, their cost stands and their permits are
// held, as after a disconnect.
func (t *taskTracker) create(r *Reservation, call *classify.Call, response *jsonrpc.Response, now counters.Time) {
	l := t.limiter
	task := response.Task()
	key := t.computeKey(call, task.ID)
	r.ApplyHeaderCosts(now)
	l.running.loadPermits(r, now)
	r.permits.isCancellable = false
	if task.ID != "" && (r.task.isChecked && !l.policy.Shadow || !t.hasTooManyOpen(call, now)) {
		switch err := t.storeCharges(r, call, key, task.TTL, now); {
		case err == nil:
			t.update(r, key, taskReport{task: &task}, now)
		case errors.Is(err, counters.ErrFull):
			l.metrics.Increment(l.metrics.Failures[telemetry.TableFull])
		case !errors.Is(err, errKeyInUse):
			l.metrics.Increment(l.metrics.Failures[telemetry.StoreFailure])
		}
	}
	r.endPermits(Detached, now)
}

func (t *taskTracker) storeCharges(
	r *Reservation, call *classify.Call, key counters.Key, ttl time.Duration, now counters.Time,
) (err error) {
	l := t.limiter
	var charges []*Charge
	for _, c := range r.charges {
		// A cost that a header has lowered to 0 is committed, and the task's outcome can still raise it.
		isOpen := c.State == ChargeReserved || c.State == ChargeCommitted && c.hasActualCost
		if !c.Bucket.tracksTasks || !isOpen {
			continue
		}
		charges = append(charges, c)
		c.Cost += c.extra
		c.extra = 0
		if c.Bucket.RenewsPermits && c.flags&isHeld == 0 {
			expiresAt := computeExpiry(now, min(max(ttl, minPermitLifetime), maxPermitLifetime))
			_ = l.counters.Reschedule(&c.Charge, expiresAt, now) // on an error the permit expires sooner
		}
	}
	ownCount := len(charges)
	if ownCount == 0 {
		return nil
	}
	expiresAt := computeExpiry(now, min(max(ttl, minRecordLifetime), policy.MaxTaskLifetime))
	for _, c := range l.priceBuiltIn(t.openTasks, call).charges {
		if err = l.counters.Insert(&c.Charge, expiresAt, now); err != nil {
			break
		}
		c.State = ChargeReserved
		charges = append(charges, c)
	}
	if err == nil {
		err = t.store.put(key, charges, expiresAt, now)
	}
	if err != nil {
		for _, c := range charges[ownCount:] {
			l.releasePermit(c, now)
		}
	}
	return err
}

// readHeaderCosts keeps the actual cost headers of a response that may have a task's outcome.
func (t *taskTracker) readHeaderCosts(state *taskState, getHeader func(name string) string) {
	for _, b := range t.limiter.buckets {
		if name := b.ActualCost.Header; name != "" {
			if state.headerCosts == nil {
				state.headerCosts = map[string]string{}
			}
			state.headerCosts[name] = strings.Clone(getHeader(name))
		}
	}
}

// applyNotification applies a notification of a task's status.
func (t *taskTracker) applyNotification(r *Reservation, call *classify.Call, n *jsonrpc.Response, now counters.Time) {
	task := n.Task()
	t.update(r, t.computeKey(call, task.ID), taskReport{task: &task}, now)
}

// applyResponse applies the response to a task method. It ignores a JSON-RPC error, which a caller can provoke by
// asking for the task from another session.
func (t *taskTracker) applyResponse(
	r *Reservation, call *classify.Call, response *jsonrpc.Response, now counters.Time,
) {
	if !response.HasResult() {
		return
	}
	var task jsonrpc.Task
	if r.task.role == resultGetter {
		task = jsonrpc.Task{ID: response.RelatedTaskID(), Outcome: *response, HasOutcome: true}
	} else {
		task = response.Task()
	}
	report := taskReport{task: &task, acceptsCancel: r.task.role == taskCanceller, headerCosts: r.task.headerCosts}
	// The server may accept spellings of the id other than its own.
	if !t.update(r, r.task.key, report, now) && task.ID != "" {
		if key := t.computeKey(call, task.ID); key != r.task.key {
			t.update(r, key, report, now)
		}
	}
}
