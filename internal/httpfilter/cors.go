package httpfilter

import (
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/policy"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// corsState is what a request that has an Origin header needs for its response.
type corsState struct {
	// isCrossOrigin reports that the request comes from a page of another origin.
	isCrossOrigin bool
	// corsOrigin is set if the policy lets the client's page read a local reply.
	corsOrigin string
	// isPreflight reports that the request has the form of a CORS preflight.
	isPreflight bool
	// isUsagePreflight reports that the filter responds to this preflight, and requestedHeaders is what it asks for.
	isUsagePreflight bool
	requestedHeaders string
}

// readOrigin is called for a request to an endpoint that has an Origin header.
func (r *Request) readOrigin(f *Filter, h *classify.RequestHeaders) {
	if cors := f.policy.CORS; cors != nil && cors.Origins.Match(strings.ToLower(h.Origin)) {
		r.corsOrigin = strings.Clone(h.Origin)
	}
	_, originHost, _ := strings.Cut(h.Origin, "://")
	r.isCrossOrigin = r.corsOrigin != "" || !strings.EqualFold(originHost, h.Host)
	// Only an http endpoint forwards a body of undeclared length.
	r.isPreflight = h.IsPreflight() && (r.ended || r.Call.Endpoint.Protocol != policy.HTTP)
}

// readPreflight is called for a request of which isPreflight is true. It adds the charge that bounds preflights.
func readPreflight(s *Stream, target *classify.Target, h *classify.RequestHeaders) {
	f, r := s.filter, &s.Request
	protocol := r.Call.Endpoint.Protocol
	r.Call.IsPreflight = r.Call.HasOnlyAddress(target, h) && !f.servedPreflights.Contains(&r.Call, f.Now())
	if r.Call.IsPreflight && !f.mode.readsHandoff {
		s.Reservation.AddCallerCharge(f.Preflights, &r.Call)
	}
	r.isUsagePreflight = protocol == policy.Usage && f.mode.enforces
	for _, header := range h.All {
		if r.isUsagePreflight && header[0] == "access-control-request-headers" {
			r.requestedHeaders = strings.Clone(header[1])
		}
	}
}

// checkPreflightResponse is called for a preflight that most buckets did not charge. A successful response that says
// nothing about the allowed methods or headers comes from an ordinary handler.
func (r *responseReader) checkPreflightResponse(call *classify.Call) {
	status, _ := strconv.Atoi(r.host.GetResponseHeader(":status"))
	// An auth filter may have checked a credential in a header that the policy does not name.
	if status == httpstatus.Unauthorized || status == httpstatus.Forbidden {
		r.filter.servedPreflights.Add(call, ratelimit.ServedPreflightTTL, r.filter.Now())
		return
	}
	// Only an http endpoint can run a request that has no body.
	if call.Endpoint.Protocol != policy.HTTP || !r.filter.mode.readsCall {
		return
	}
	if status >= httpstatus.BadRequest || !r.host.IsUpstreamResponse() {
		return
	}
	for _, name := range []string{"access-control-allow-methods", "access-control-allow-headers", "allow"} {
		if r.host.GetResponseHeader(name) != "" {
			return
		}
	}
	r.filter.servedPreflights.Add(call, ratelimit.ServedPreflightTTL, r.filter.Now())
}

// checkPreflightDisconnect is called when a preflight's stream closes. If it was forwarded and has no response, an
// ordinary handler may have run.
func checkPreflightDisconnect(s *Stream) {
	f, call := s.filter, &s.Request.Call
	isAbandoned := s.headersForwarded && !s.responseStarted
	if isAbandoned && call.IsPreflight && call.Endpoint.Protocol == policy.HTTP && f.mode.readsCall {
		f.servedPreflights.Add(call, ratelimit.AbandonedPreflightTTL, f.Now())
	}
}

// addCORSHeaders lets a page of another origin read the budget headers of the upstream's response, and all of a local
// reply, whichever filter sent it.
func (r *responseReader) addCORSHeaders(request *Request) {
	f := r.filter
	switch {
	case f.mode.readsHandoff: // the response passes through the first stage next
	case r.host.IsUpstreamResponse() || r.host.GetResponseHeader(reply.AllowOriginHeader) != "":
		r.appendToHeader(reply.ExposeHeadersHeader, f.budgetHeaderNames...)
	case request.corsOrigin == "":
		f.metrics.Increment(f.metrics.RepliesWithoutCORS)
	default:
		for _, header := range reply.RenderCORS(f.policy, request.corsOrigin, nil) {
			if name, value := header[0], header[1]; name == "vary" {
				r.appendToHeader(name, value)
			} else {
				r.host.SetResponseHeader(name, []byte(value))
			}
		}
	}
}

// appendToHeader adds names to a response header whose value is a list of header names.
func (r *responseReader) appendToHeader(header string, names ...string) {
	existing := r.host.JoinResponseHeader(header)
	if list := reply.AppendHeaderNames(existing, names...); list != existing {
		r.host.SetResponseHeader(header, []byte(list))
	}
}
