package filter

import (
	"fmt"
	"strconv"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
	"github.com/mcplimit/mcplimit/internal/rls"
)

// EnableCallouts registers a shared queue through which a stream can schedule a callback of its plugin.
//
// The SDK drops a callout's response if the stream that sent it has ended, and the other streams that wait for it
// would hang. So the plugin context sends all callouts. That also lets all the calls of one iteration of the worker's
// event loop share a callout.
func (h *filterHost) EnableCallouts() error {
	queueID, status := h.host.RegisterQueue(fmt.Sprintf("mcplimit/%x", h.host.Random()))
	if status != proxywasm.OK {
		return newHostError("register a queue", status)
	}
	h.queueID = queueID
	return nil
}

func (h *filterHost) RequestCallouts() {
	if status := h.host.Enqueue(h.queueID, []byte{0}); status != proxywasm.OK {
		panic(newHostError("enqueue a callback", status))
	}
}

// OnQueueReady is the callback that RequestCallouts schedules.
func (f *Filter) OnQueueReady() {
	f.host.FreeResults()
	defer f.recoverPanic()
	f.host.Dequeue(f.queueID) // the item has no content
	f.HTTP.SendCallouts(func(callout *rls.Callout) bool {
		onResponse := func(bodySize int) { f.onCalloutResponse(callout, bodySize) }
		status := f.host.Call(callout.Cluster, callout.Headers(), callout.Body(), callout.Timeout, onResponse)
		return status == proxywasm.OK
	})
}

func (f *Filter) onCalloutResponse(callout *rls.Callout, bodySize int) {
	f.host.FreeResults()
	defer f.recoverPanic()
	f.HTTP.OnCalloutResponse(callout, func() (int, []byte) { return f.readCalloutResponse(bodySize) })
}

func (f *Filter) readCalloutResponse(bodySize int) (status int, body []byte) {
	if bodySize == 0 {
		return rls.NoResponse, nil
	}
	// What cannot be read is empty, which the RLS client treats as a failure.
	statusText, _ := f.host.Header(proxywasm.CalloutHeaders, ":status")
	status, _ = strconv.Atoi(proxywasm.UnsafeString(statusText))
	body, _ = f.host.Read(proxywasm.CalloutBody, 0, bodySize)
	return status, body
}
