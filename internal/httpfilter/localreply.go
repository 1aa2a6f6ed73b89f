package httpfilter

import (
	"cmp"
	"strings"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/ratelimit"
	"github.com/mcplimit/mcplimit/internal/reply"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// renderRejection builds the local reply to a rejected request that has an endpoint.
func renderRejection(s *Stream, now counters.Time) *reply.Response {
	p, r, rejection := s.filter.policy, &s.Request, s.Rejection
	call := &r.Call
	var template *policy.Reply
	var values *reply.Values
	var bucket *policy.Bucket
	switch decision := &rejection.Decision; {
	case rejection.requestError != nil:
		template = call.Endpoint.Invalid
		values = reply.NewBadRequestValues(rejection.requestError)
	case decision.Code == ratelimit.Error:
		template = call.Endpoint.Unavailable
		values = reply.NewUnavailableValues()
	default:
		c := decision.Charge
		bucket = c.Bucket.Bucket
		limit := &reply.Limit{
			Bucket: bucket, Quota: c.Quota(), Cost: c.Cost, Remaining: c.Remaining, Reset: decision.RetryAfter(now),
			AwaitsEstimates: c.AwaitsEstimates,
		}
		if !c.Bucket.IssuesPermits {
			limit.Window = c.Bucket.WindowAt(decision.At).Length()
		}
		template = call.Endpoint.Reply
		values = reply.NewOverLimitValues(p, limit, r.errorCodes)
	}
	values.Caller = call.CallerLabel(bucket).String()
	values.Tier = getTierName(call)
	values.Tool = strings.ToValidUTF8(telemetry.Truncate(call.Field(policy.FieldTool)), "")
	if values.Limit != nil {
		values.BudgetHeaders = s.budget.renderRejectedHeaders(&rejection.Decision, now)
	}
	return reply.Render(p, template, values, describeClient(r))
}

func describeClient(r *Request) *reply.Client {
	client := &reply.Client{
		Protocol:  r.Call.Endpoint.Protocol,
		Challenge: r.Call.Endpoint.Challenge,
		Origin:    r.corsOrigin,
		IsBatch:   r.scanner.IsBatch(),
	}
	for _, m := range r.Messages {
		if m.Kind == policy.Request {
			request := reply.Request{ID: m.ID, Method: m.Method, AsksForTask: m.AsksForTask()}
			client.Requests = append(client.Requests, request)
		}
	}
	if len(r.Messages) == 0 {
		client.Requests = []reply.Request{{ID: cmp.Or(r.evictedID, r.scanner.ID())}}
	}
	return client
}

// renderUsage builds the response of a usage endpoint. query is nil for a preflight.
func renderUsage(p *policy.Policy, r *Request, query *ratelimit.UsageQuery, now counters.Time) *reply.Response {
	if r.isUsagePreflight {
		return reply.RenderUsagePreflight(p, r.corsOrigin, r.requestedHeaders)
	}
	usage := reply.Usage{Tier: getTierName(&r.Call)}
	for _, c := range query.Counters {
		bucket := reply.BucketUsage{Name: c.Bucket.Name, Quota: c.Quota(), Remaining: c.Remaining}
		if !c.Bucket.IssuesPermits {
			bucket.Window = c.Bucket.WindowAt(now).Length()
		}
		if !c.Bucket.IssuesPermits && c.Burst > 0 {
			bucket.ResetsAt = c.ResetTime()
		}
		usage.Buckets = append(usage.Buckets, bucket)
	}
	return usage.Render(p, r.corsOrigin)
}
