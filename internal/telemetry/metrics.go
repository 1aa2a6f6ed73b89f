package telemetry

import (
	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/policy"
)

// Host is the proxy's metrics and log. It copies what it is given.
type Host interface {
	DefineCounter(name string) (id uint32)
	IncrementCounter(id, amount uint32)
	SetGauge(name string, value uint32)
	LogWarning(line []byte)
}

// RejectedPoliciesMetric counts the policies that failed to load.
const RejectedPoliciesMetric = "mcplimit_rejected_policies_total"

// Proxy-wasm metrics have no labels, so a label is part of the metric's name: NAME;label=value;label=value.
const (
	policyLabel   = "policy"
	bucketLabel   = "bucket"
	outcomeLabel  = "outcome"
	causeLabel    = "cause"
	identityLabel = "identity"
	sourceLabel   = "source"
	stageLabel    = "stage"
)

// MetricLabels lists every label, for the Envoy config that extracts them from the names.
var MetricLabels = []string{
	policyLabel, bucketLabel, outcomeLabel, causeLabel, identityLabel, sourceLabel, stageLabel,
}

// Metrics are the counters of one policy on one worker. Envoy never frees a metric, so all are defined when the
// policy loads, and no name comes from a request.
type Metrics struct {
	metricBuffer
	CASRetries, UnmatchedRequests, RLSCallouts *Counter
	RepliesWithoutCORS                         *Counter
	BadRequests                                map[badrequest.Cause]*Counter
	Failures                                   map[FailureCause]*Counter
	UnreadResponses                            map[UnreadCause]*Counter

	policy     *policy.Policy
	identities []identityCounters
}

// BucketCounters are the metrics of one bucket. IgnoredCosts is nil unless the bucket has an actual_cost.
type BucketCounters struct{ Admitted, OverLimit, Evictions, IgnoredCosts *Counter }

// identityCounters count which source gave an identity's value.
type identityCounters struct {
	identity *policy.Identity
	bySource []*Counter // in the order of identity.Sources
	absent   *Counter
}

// NewMetrics defines the metrics that every policy has. It calls requestFlush whenever Flush is needed soon.
func NewMetrics(p *policy.Policy, host Host, requestFlush func()) *Metrics {
	m := &Metrics{
		metricBuffer:    metricBuffer{host: host, requestFlush: requestFlush},
		BadRequests:     map[badrequest.Cause]*Counter{},
		Failures:        map[FailureCause]*Counter{},
		UnreadResponses: map[UnreadCause]*Counter{},
		policy:          p,
	}
	host.SetGauge(m.formatName("policy_hash", formatLabel(stageLabel, p.Stage)), p.Hash())
	m.CASRetries = m.defineCounter("cas_retries_total", "")
	m.UnmatchedRequests = m.defineCounter("unmatched_requests_total", "")
	m.RepliesWithoutCORS = m.defineCounter("replies_without_cors_total", "")
	m.RLSCallouts = m.defineCounter("service_calls_total", "")
	for _, cause := range badrequest.Causes {
		m.BadRequests[cause] = m.defineCounter("bad_requests_total", formatLabel(causeLabel, cause))
	}
	for _, cause := range []FailureCause{StoreFailure, TableFull, RLSFailure, CalendarMonthFailure, InternalFailure} {
		m.Failures[cause] = m.defineCounter("failures_total", formatLabel(causeLabel, cause))
	}
	for _, cause := range []UnreadCause{UnreadEncoding, UnreadMalformed} {
		m.UnreadResponses[cause] = m.defineCounter("unread_responses_total", formatLabel(causeLabel, cause))
	}
	return m
}

func formatLabel[Value ~string](name string, value Value) string {
	return ";" + name + "=" + string(value)
}

func (m *Metrics) formatName(metric, labels string) string {
	return "mcplimit_" + metric + formatLabel(policyLabel, m.policy.Name) + labels
}

func (m *Metrics) defineCounter(metric, labels string) *Counter {
	return &Counter{id: m.host.DefineCounter(m.formatName(metric, labels))}
}

// OverLimitVerdict returns the verdict on a call that exceeds bucket.
func OverLimitVerdict(p *policy.Policy, bucket *policy.Bucket) Verdict {
	if p.Shadow || bucket.Shadow {
		return WouldReject
	}
	return Rejected
}

// DefineBucket defines the metrics of bucket.
func (m *Metrics) DefineBucket(bucket *policy.Bucket) BucketCounters {
	label := formatLabel(bucketLabel, bucket.Name)
	calls := map[Verdict]*Counter{}
	// All three are defined, so that a bucket's series stay the same when it leaves shadow mode.
	for _, verdict := range []Verdict{Admitted, Rejected, WouldReject} {
		calls[verdict] = m.defineCounter("bucket_calls_total", label+formatLabel(outcomeLabel, verdict))
	}
	defined := BucketCounters{
		Admitted:  calls[Admitted],
		OverLimit: calls[OverLimitVerdict(m.policy, bucket)],
		Evictions: m.defineCounter("bucket_evictions_total", label),
	}
	if bucket.ActualCost != (policy.ActualCostSource{}) {
		defined.IgnoredCosts = m.defineCounter("bucket_ignored_costs_total", label)
	}
	return defined
}

// DefineIdentity adds identity to those that CountIdentities counts.
func (m *Metrics) DefineIdentity(identity *policy.Identity) {
	define := func(source policy.SourceKind) *Counter {
		labels := formatLabel(identityLabel, identity.Name) + formatLabel(sourceLabel, source)
		return m.defineCounter("identities_total", labels)
	}
	defined := identityCounters{identity: identity, absent: define("none")}
	for _, source := range identity.Sources {
		defined.bySource = append(defined.bySource, define(source.Kind))
	}
	m.identities = append(m.identities, defined)
}

// CountIdentities counts the source of each defined identity in call.
func (m *Metrics) CountIdentities(call *classify.Call) {
	for i := range m.identities {
		defined := &m.identities[i]
		if call.HasIdentity(defined.identity) {
			m.Increment(defined.bySource[call.SourceIndex(defined.identity)])
		} else {
			m.Increment(defined.absent)
		}
	}
}
