package ratelimit

import (
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// expectedResponses matches JSON-RPC responses to the messages whose cost depends on them.
type expectedResponses struct {
	// needsBody reports that some charge depends on a JSON-RPC response, and not only on a header.
	needsBody bool
	// mayBeInterim reports that an interim result would refund some charge.
	mayBeInterim bool
	// count is the number of responses still to come.
	count int
	// messageByID maps the id of each request of a batch that has no response yet to its index. It is nil otherwise.
	messageByID map[string]int
}

// match returns the index of the message that response belongs to. Each index is returned once.
func (e *expectedResponses) match(response *jsonrpc.Response) (message int, found bool) {
	// A single request's id is not compared, since the caller could choose one that the server rewrites.
	found = e.count > 0
	if e.messageByID != nil {
		key := response.Key()
		message, found = e.messageByID[key]
		delete(e.messageByID, key)
	}
	if found {
		e.count--
	}
	return message, found
}

// expectBatch rejects a batch whose responses could not be told apart by their ids, since the caller could then have
// one call's actual cost applied to another.
func (e *expectedResponses) expectBatch(messages []jsonrpc.Message, charges []*Charge) *badrequest.Error {
	if !e.needsBody {
		return nil
	}
	messageByID := map[string]int{}
	isAmbiguous := false
	for i, m := range messages {
		if m.Kind != policy.Request {
			continue
		}
		key, isStable := jsonrpc.IDKey(m.ID)
		_, isDuplicate := messageByID[key]
		isAmbiguous = isAmbiguous || isDuplicate || !isStable
		messageByID[strings.Clone(key)] = i
	}
	e.messageByID = messageByID
	e.count = len(messageByID)
	isEnforced := func(c *Charge) bool { return c.Bucket.ReadsResponseBody() && !c.Bucket.Shadow }
	if isAmbiguous && slices.ContainsFunc(charges, isEnforced) {
		return badrequest.New(badrequest.Ambiguous,
			"Each request of the batch needs its own id: an integer or a short string.")
	}
	return nil
}

// AwaitsCosts reports whether some count depends on a JSON-RPC response that has yet to arrive.
func (r *Reservation) AwaitsCosts() bool { return r.responses.count > 0 }

// ReadsEvents reports whether anything in an event stream could change a count.
func (r *Reservation) ReadsEvents() bool {
	return r.AwaitsCosts() || r.AwaitsCompletion() || r.task.role == taskListener
}

// ExpectsTask reports whether the response that has yet to arrive may well create a task.
func (r *Reservation) ExpectsTask() bool { return r.task.isExpected && r.AwaitsCosts() }

// AdjustForResponse applies a message of the server to the charges that it is about. A partial response can only raise
// them. The last response that the call is waiting for releases its permits.
func (r *Reservation) AdjustForResponse(call *classify.Call, response *jsonrpc.Response, now counters.Time) {
	l := r.limiter
	if response.IsNotification {
		if l.endpoints[call.Endpoint.Index].tracksTasks {
			l.tasks.applyNotification(r, call, response, now)
		}
		return
	}
	if message, found := r.responses.match(response); found {
		l.adjustMessage(r, call, message, response, now)
	}
	if response.Partial || response.IsPrefix || r.permits.runningCount == 0 {
		return
	}
	r.permits.runningCount--
	if r.permits.runningCount == 0 {
		r.endPermits(Completed, now)
	}
}

// adjustMessage applies the response to the message with that index.
func (l *Limiter) adjustMessage(
	r *Reservation, call *classify.Call, message int, response *jsonrpc.Response, now counters.Time,
) {
	role := r.task.role
	if r.responses.mayBeInterim || role == taskCreator {
		switch kind := response.Kind(); {
		case kind == jsonrpc.Interim && r.responses.mayBeInterim:
			l.adjustForInterim(r, call, response, now)
			return
		case kind == jsonrpc.TaskCreated && role == taskCreator:
			l.tasks.create(r, call, response, now)
			return
		}
	}
	if role >= taskGetter {
		l.tasks.applyResponse(r, call, response, now)
	}
	// The result of tasks/result is the task's, and so is any cost in it.
	if role != resultGetter || !response.HasResult() {
		l.adjustMessageCosts(r, call, message, response, now)
	}
	if r.responses.count == 0 {
		r.ApplyHeaderCosts(now)
	}
}

func (l *Limiter) adjustMessageCosts(
	r *Reservation, call *classify.Call, message int, response *jsonrpc.Response, now counters.Time,
) {
	isFailure := l.running.isFailure(call, r.session, response, now)
	for _, c := range r.charges {
		if reservedCost := c.getMessageCost(message); reservedCost > 0 {
			l.adjustToResponse(c, reservedCost, response, isFailure, now)
		}
	}
}

// adjustToResponse changes a part of c from reservedCost to what response says it cost.
func (l *Limiter) adjustToResponse(
	c *Charge, reservedCost uint32, response *jsonrpc.Response, isFailure bool, now counters.Time,
) {
	actualCost := reservedCost
	switch key := c.Bucket.ActualCost.Meta; {
	case isFailure && c.refundsErrors():
		actualCost = 0
	case key != "":
		if cost, valid := l.parseActualCost(c, response.Meta(key)); valid {
			actualCost = cost
			c.hasActualCost = true
		}
	}
	if !response.Partial || actualCost > reservedCost {
		l.adjustCharge(c, reservedCost, actualCost, now)
	}
}

// FailPending treats each message that has no response yet as an error, since the upstream has reset the stream.
func (r *Reservation) FailPending(call *classify.Call, now counters.Time) {
	messageByID := r.responses.messageByID
	if messageByID == nil && r.responses.count > 0 {
		messageByID = map[string]int{string(r.requestID): 0}
	}
	r.responses.count = 0
	for id, message := range messageByID {
		if r.limiter.running.wasCancelled(call, r.session, id, now) {
			continue
		}
		for _, c := range r.charges {
			if c.Bucket.RefundErrors {
				r.limiter.adjustCharge(c, c.getMessageCost(message), 0, now)
			}
		}
	}
}

// AbandonPending is for an admitted request whose client disconnects before the response. The server may have
// accepted a tasks/cancel all the same.
func (r *Reservation) AbandonPending(now counters.Time) {
	if r.task.role == taskCanceller && r.responses.count > 0 {
		r.limiter.tasks.update(r, r.task.key, taskReport{task: &jsonrpc.Task{}, acceptsCancel: true}, now)
	}
}

// MayStopEarly reports whether the start of a response could be all that the reservation needs of it.
func (r *Reservation) MayStopEarly() bool {
	return r.responses.messageByID == nil && r.responses.count > 0 && r.task.role < taskGetter
}

// HasAllCosts reports whether prefix, the start of a response, determines the cost of every charge.
func (r *Reservation) HasAllCosts(prefix *jsonrpc.Response) bool {
	if (r.responses.mayBeInterim || r.task.role == taskCreator) && prefix.Kind() != jsonrpc.Output {
		return false
	}
	return !slices.ContainsFunc(r.charges, func(c *Charge) bool {
		key := c.Bucket.ActualCost.Meta
		return c.State == ChargeReserved && (c.Bucket.RefundErrors || key != "" && prefix.Meta(key) == "")
	})
}
