package httpfilter

import (
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/internal/overload"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// responseReader reports a response to the reservation. It acts on each JSON-RPC response before the client has its
// last byte. Otherwise the client's next call could overtake the release of a permit or the charge of an actual cost.
type responseReader struct {
	filter      *Filter
	host        StreamHost
	request     *Request
	reservation *ratelimit.Reservation
	log         *streamLog
	// body is created for the first response that must be parsed, and reused.
	body *jsonrpc.ResponseReader
	responseState
}

// responseState is the part of a responseReader that reset zeroes.
type responseState struct {
	// isReading reports that body is parsing the response.
	isReading bool
	ended     bool
	// status is the HTTP status, or 0 if it has not been read.
	status int
	// provesCompletion reports that the upstream sent these headers only after it had run the call.
	provesCompletion bool
	isEventStream    bool
	// endsInPartial reports that the latest message was incomplete.
	endsInPartial bool
	// hasErrorStatus reports that the status says that the call did not run. The body may then be anything.
	hasErrorStatus bool
}

func (r *responseReader) readHeaders() {
	reservation := r.reservation
	if reservation.NeedsReclaim() {
		r.filter.reclaimHandoff(r.host, reservation)
	}
	if reservation.DependsOnResult() {
		r.applyStatus()
	}
	if !reservation.NeedsCommit() || r.mayBeClientCaused() {
		return
	}
	costsAwaitResponses := reservation.ReadHeaderCosts(r.host.GetResponseHeader)
	if r.ended {
		reservation.Commit(ratelimit.Completed, r.filter.Now())
		return
	}
	// A response in one piece comes after the call has run. An event stream can start before that.
	r.isEventStream = strings.HasPrefix(strings.ToLower(r.host.GetResponseHeader("content-type")), "text/event-stream")
	r.provesCompletion = !r.isEventStream || !reservation.AwaitsCompletion()
	if reservation.AwaitsCosts() || r.isEventStream && reservation.ReadsEvents() {
		r.startReading()
	}
	if reservation.HasHeaderCosts() && (!r.isReading || !costsAwaitResponses) {
		reservation.ApplyHeaderCosts(r.filter.Now())
	}
}

func (r *responseReader) applyStatus() {
	status, _ := strconv.Atoi(r.host.GetResponseHeader(":status"))
	r.status = status
	result := ClassifyStatus(status, r.request.Call.Endpoint)
	if result.Outcome != ratelimit.Served && !isGatewayError(status) && r.mayBeClientCaused() {
		result.Outcome = ratelimit.Served
	}
	r.hasErrorStatus = result.Outcome != ratelimit.Served
	// Another filter's successful local reply says nothing about the credential, and servers check none for OPTIONS.
	if !r.reservation.Credential.WouldChange(result.Credential) || result.Credential == ratelimit.CredentialAccepted &&
		(r.request.Call.Field(policy.FieldVerb) == "OPTIONS" || !r.host.IsUpstreamResponse()) {
		result.Credential = ratelimit.CredentialUnknown
	}
	if result != (ratelimit.Result{}) {
		r.reservation.Adjust(result, r.filter.Now())
	}
}

// mayBeClientCaused reports whether the client could have caused the response after the upstream received its call.
// For example, it makes the proxy respond with 400 by corrupting the framing of the rest of its request.
func (r *responseReader) mayBeClientCaused() bool {
	return r.request.speaksMCP() && !r.request.ended && !r.host.IsUpstreamResponse()
}

func (r *responseReader) startReading() {
	encoding := r.host.GetResponseHeader("content-encoding")
	if encoding != "" && !strings.EqualFold(encoding, "identity") {
		r.logUnread(telemetry.UnreadEncoding)
		return
	}
	framing := jsonrpc.SingleJSON
	if r.isEventStream {
		framing = jsonrpc.EventStream
	}
	if r.body == nil {
		r.body = jsonrpc.NewResponseReader(framing, r.filter.responseProjection, r.onResponse)
	} else {
		r.body.Reset(framing)
	}
	r.isReading = true
}

func (r *responseReader) onResponse(response *jsonrpc.Response) {
	r.reservation.AdjustForResponse(&r.request.Call, response, r.filter.Now())
	r.endsInPartial = response.Partial
	r.log.updateOutcome()
}

func (r *responseReader) logUnread(cause telemetry.UnreadCause) {
	if !r.hasErrorStatus {
		r.log.logUnread(cause)
	}
}

func (r *responseReader) readChunk(size int) {
	for offset := 0; r.isReading && offset < size; {
		data := r.host.ReadResponseBody(offset)
		if len(data) == 0 {
			break
		}
		r.body.Write(data)
		r.stopIfCostsKnown()
		offset += len(data)
	}
	if r.ended && !r.mayBeClientCaused() {
		r.endBody()
	}
}

// stopIfCostsKnown skips the rest of a long response whose actual costs came at its start.
func (r *responseReader) stopIfCostsKnown() {
	if !r.reservation.MayStopEarly() || r.isEventStream && r.reservation.HoldsPermits() {
		return
	}
	if prefix := r.body.Peek(); prefix != nil && r.reservation.HasAllCosts(prefix) {
		r.onResponse(prefix)
		r.isReading = false
	}
}

// stopReading applies any actual cost in a response that was cut short. It reports whether the body was being read.
func (r *responseReader) stopReading() (wasReading bool) {
	if !r.isReading {
		return false
	}
	r.isReading = false
	r.body.Close()
	if r.body.HasFailed() && (r.endsInPartial || r.reservation.AwaitsCosts()) {
		r.logUnread(telemetry.UnreadMalformed)
	}
	return true
}

// endBody ends the reservation of a call whose response is complete.
func (r *responseReader) endBody() {
	completion := ratelimit.Completed
	// A server may close an event stream before the result, for the client to resume from the last event's id.
	if r.stopReading() && r.body.HasEventID() && r.reservation.AwaitsCompletion() {
		completion = ratelimit.Detached
	}
	r.reservation.Commit(completion, r.filter.Now())
	r.log.updateOutcome()
}

// close ends the reservation of a call whose stream has closed before its response did.
func (r *responseReader) close() {
	reservation := r.reservation
	now := r.filter.Now()
	// A request to an http endpoint is admitted on its headers, so the upstream may never have had all of it.
	delivered := r.request.speaksMCP() || r.request.ended
	mayStillRun := reservation.HoldsPermits() && delivered && (!r.provesCompletion || reservation.ExpectsTask())
	// A client that has not ended its request could provoke the reset.
	mayHaveFailed := r.stopReading() && reservation.AwaitsCosts() && r.request.ended
	isReset := (mayStillRun || mayHaveFailed) && r.host.IsUpstreamReset()
	if isReset && mayHaveFailed {
		reservation.FailPending(&r.request.Call, now)
	}
	if mayStillRun && !isReset {
		reservation.Commit(ratelimit.Disconnected, now)
	} else {
		reservation.Commit(ratelimit.Completed, now)
	}
}

func (r *responseReader) reset() {
	if r.body != nil && r.body.Size() > overload.FreeBufferSize {
		r.body = nil
	}
	r.responseState = responseState{}
}
