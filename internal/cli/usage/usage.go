// Package usage reads one caller's counters in the global buckets from the rate limit service, and charges nothing.
package usage

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/cli/loggedcall"
	"github.com/mcplimit/mcplimit/policy"
)

// Query identifies the caller whose counters to read.
type Query struct {
	// Request gives the endpoint, the site and the message. Unless there are labels, it also gives the caller.
	Request explain.Example
	// Address is the client's, if it is known.
	Address netip.Addr
	// Labels has the caller's label in each identity that is known.
	Labels map[*policy.Identity]classify.Label
	// Tier, if it is set, names the caller's tier, which its labels may not determine.
	Tier string
}

// Status is the state of a caller's counters in all the global buckets.
type Status struct {
	// Labels has the caller's label by the name of each identity.
	Labels   map[string]string `json:"labels"`
	Site     string            `json:"site,omitempty"`
	Tier     string            `json:"tier,omitempty"`
	Override string            `json:"override,omitempty"`
	Buckets  []Bucket          `json:"buckets"`
	// Unread are the global buckets in which the query does not select one counter.
	Unread []UnreadBucket `json:"unread"`
	Notes  []string       `json:"notes"`

	// limitsUncertain reports that the caller's limits may depend on a value that its labels do not reveal.
	limitsUncertain bool
}

// Bucket is the caller's counter in one bucket. Limit and Remaining are nil if the caller is unlimited.
type Bucket struct {
	Spec      *policy.Bucket `json:"-"`
	Name      string         `json:"name"`
	Limit     *uint32        `json:"limit"`
	Used      uint32         `json:"used"`
	Remaining *uint32        `json:"remaining"`
	// Counted is the service's raw count. It exceeds Limit after a proxy has requested units that did not fit.
	Counted  uint32    `json:"counted"`
	ResetsAt time.Time `json:"resets_at"`

	counter classify.Counter
}

// UnreadBucket is a bucket that counts per a subject for which the query has no value.
type UnreadBucket struct {
	Per   policy.Subject `json:"-"`
	Name  string         `json:"name"`
	Needs string         `json:"needs"`
}

// ErrNoEndpoint means that the query's request matches no endpoint.
var ErrNoEndpoint = errors.New("no endpoint matches")

// Read fetches the caller's counts from service. env.Secret must be the proxies' secret, since the counters' keys are
// hashed with it.
func Read(p *policy.Policy, env explain.Environment, q Query, service Service) (*Status, error) {
	var status *Status
	findErr := ErrNoEndpoint
	err := explain.Observe(p, env, q.Request, func(observation *explain.Observation) {
		call := observation.Call
		if len(q.Labels) > 0 {
			call = q.buildCallFromLabels(p, env, call)
		}
		if len(observation.Messages) > 0 {
			call.SelectMessage(&observation.Messages[0])
		}
		status, findErr = q.findCounters(call)
	})
	if err := errors.Join(err, findErr); err != nil {
		return nil, err
	}
	return status, status.fetchCounts(p, env.Now, service)
}

// buildCallFromLabels returns a call like request whose identities have the values of q.Labels.
func (q *Query) buildCallFromLabels(p *policy.Policy, env explain.Environment, request *classify.Call) *classify.Call {
	resolver := loggedcall.NewResolver(p, env.Secret)
	var values []loggedcall.Value
	for _, identity := range p.Identities {
		if label, found := q.Labels[identity]; found {
			values = append(values, resolver.Resolve(identity, label, &loggedcall.Hints{Address: q.Address}))
		}
	}
	classifier := classify.New(p)
	classifier.SetKeys([2]uint64{}, env.Secret)
	classifier.SetClock(func() time.Time { return env.Now })
	call := &classify.Call{}
	loggedcall.Begin(call, classifier, &loggedcall.Request{
		Endpoint: request.Endpoint,
		Site:     request.Field(policy.FieldSite),
		Verbs:    request.Verbs(),
		Address:  q.Address,
		Values:   values,
	})
	return call
}

func (q *Query) findCounters(call *classify.Call) (*Status, error) {
	p := call.Classifier.Policy // a proxy loads a copy of its own
	if call.CandidateCount() > len(call.Verbs()) {
		return nil, errors.New("the request has two different credentials; give one")
	}
	s := &Status{Labels: map[string]string{}, Buckets: []Bucket{}, Unread: []UnreadBucket{}, Notes: []string{}}
	for _, identity := range p.Identities {
		if q.hasIdentity(call, identity) {
			s.Labels[identity.Name] = call.Value(identity).Label.String()
		}
	}
	if i := slices.IndexFunc(p.Tiers, func(t *policy.Tier) bool { return t.Name == q.Tier }); i >= 0 {
		call.Tier = p.Tiers[i]
	}
	s.setPlan(p, call, q)
	s.setSite(p, call)
	for _, b := range p.Buckets {
		if !b.IsGlobal() {
			continue
		}
		isMissing := func(subject policy.Subject) bool { return !q.hasValue(call, subject) }
		if i := slices.IndexFunc(b.Per, isMissing); i >= 0 {
			s.Unread = append(s.Unread, UnreadBucket{Per: b.Per[i], Name: b.Name, Needs: b.Per[i].String()})
			continue
		}
		bucket := Bucket{Spec: b, Name: b.Name, counter: call.Counter(b)}
		if quota := call.Quota(b); !quota.Unlimited {
			bucket.Limit = &quota.Limit
		}
		s.Buckets = append(s.Buckets, bucket)
	}
	return s, nil
}

// hasIdentity reports whether call has a value of identity. It is false for a fallback to the client's address if the
// query has no address.
func (q *Query) hasIdentity(call *classify.Call, identity *policy.Identity) bool {
	isAddress := call.Value(identity).Source == policy.SourceIP
	return call.HasIdentity(identity) && (!isAddress || q.Address.IsValid() || len(q.Labels) > 0)
}

// hasValue reports whether the query has a value for subject.
func (q *Query) hasValue(call *classify.Call, subject policy.Subject) bool {
	switch subject.Field {
	case policy.FieldIdentity:
		return q.hasIdentity(call, subject.Identity)
	case policy.FieldIP:
		return q.Address.IsValid()
	case policy.FieldSite:
		return true // an endpoint without sites has one counter too
	case policy.FieldArgument:
		return call.Field(policy.FieldTool) != ""
	default:
		return call.Field(subject.Field) != ""
	}
}

func (s *Status) setPlan(p *policy.Policy, call *classify.Call, q *Query) {
	if call.Tier != nil {
		s.Tier = call.Tier.Name
	}
	if call.Override != nil {
		s.Override = call.Override.Name
	}
	if len(q.Labels) == 0 {
		return
	}
	// An earlier tier might have matched if the value of its identity were known.
	comparedIdentities := slices.Clone(p.LimitSources)
	for _, tier := range listPrecedingTiers(p.Overrides, call.Override) {
		comparedIdentities = append(comparedIdentities, loggedcall.ListComparedIdentities(tier.Match)...)
	}
	for _, tier := range listPrecedingTiers(p.Tiers, call.Tier) {
		if q.Tier == "" {
			comparedIdentities = append(comparedIdentities, loggedcall.ListComparedIdentities(tier.Match)...)
		}
	}
	if len(comparedIdentities) > 0 {
		s.limitsUncertain = true
		s.Notes = append(s.Notes, fmt.Sprintf("The caller's limits may depend on the value of %s, which a label "+
			"does not tell. What is used is right. For the limits, give --tier, or --claims in place of the labels.",
			comparedIdentities[len(comparedIdentities)-1].Name))
	}
}

func (s *Status) setSite(p *policy.Policy, call *classify.Call) {
	s.Site = call.Field(policy.FieldSite)
	hasSites := func(r *policy.Route) bool { return r.ListedHost != "" || slices.Contains(r.Path, policy.SiteSegment) }
	perSite := func(b *policy.Bucket) bool {
		return b.IsGlobal() && slices.Contains(b.Per, policy.Subject{Field: policy.FieldSite})
	}
	if s.Site == "" && slices.ContainsFunc(p.Routes, hasSites) && slices.ContainsFunc(p.Buckets, perSite) {
		s.Notes = append(s.Notes, "The URL names no site. For a site's counts, give one of its URLs.")
	}
}

// listPrecedingTiers returns the tiers before tier, or all of them if tier is nil.
func listPrecedingTiers(tiers []*policy.Tier, tier *policy.Tier) []*policy.Tier {
	if i := slices.Index(tiers, tier); i >= 0 {
		return tiers[:i]
	}
	return tiers
}

func (s *Status) fetchCounts(p *policy.Policy, now time.Time, service Service) error {
	charges, err := service.readCounts(p.Global, s.Buckets, now)
	if err != nil {
		return err
	}
	for i, charge := range charges {
		b := &s.Buckets[i]
		b.Counted = charge.Grant.Count
		b.Used = charge.Grant.Count
		// The service reports whole seconds from the start of the current second.
		b.ResetsAt = time.Unix(0, int64(charge.Grant.WindowEnd)).Truncate(time.Second).UTC()
		if b.Limit == nil {
			continue
		}
		b.Remaining = new(*b.Limit - min(b.Used, *b.Limit))
		if b.Counted > *b.Limit && !s.limitsUncertain {
			b.Used = *b.Limit
			const note = "The service has counted %d in %s, which is past the limit. A raised limit must be above that."
			s.Notes = append(s.Notes, fmt.Sprintf(note, b.Counted, b.Name))
		}
	}
	return nil
}
