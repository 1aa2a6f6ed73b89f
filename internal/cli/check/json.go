package check

import (
	"io"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyformat"
	"github.com/mcplimit/mcplimit/internal/lint"
	"github.com/mcplimit/mcplimit/policy"
)

// These types are the output of `check --json`. docs/reference/command.md documents their keys, which are stable.

type reportJSON struct {
	File     string       `json:"file"`
	Policies []policyJSON `json:"policies"`
	Warnings []Warning    `json:"warnings"`
}

type policyJSON struct {
	Name      string         `json:"name"`
	Hash      uint32         `json:"hash"`
	Instances []instanceJSON `json:"instances"`
	Endpoints []endpointJSON `json:"endpoints"`
	Buckets   []bucketJSON   `json:"buckets"`
	Tiers     []tierJSON     `json:"tiers"`
	Overrides []tierJSON     `json:"overrides"`
}

type instanceJSON struct {
	Kind  string       `json:"kind"`
	Name  string       `json:"name"`
	Stage policy.Stage `json:"stage"`
}

type endpointJSON struct {
	Name     string          `json:"name"`
	Protocol policy.Protocol `json:"protocol"`
	Paths    []string        `json:"paths"`
	Hosts    []string        `json:"hosts"`
	Require  string          `json:"require,omitempty"`
}

type bucketJSON struct {
	policyformat.BucketJSON
	policyformat.QuotaJSON
	Match  string `json:"match"`
	Unless string `json:"unless,omitempty"`
}

type tierJSON struct {
	Name  string    `json:"name"`
	Match string    `json:"match"`
	Until time.Time `json:"until,omitzero"`
	// Limits has the buckets whose quota differs from their default.
	Limits map[string]policyformat.QuotaJSON `json:"limits"`
	// Tighter names, for a raised bucket, the bucket that caps it.
	Tighter map[string]string `json:"tighter"`
}

// PrintJSON prints the policies and the warnings as one JSON object.
func (r *Report) PrintJSON(w io.Writer) error {
	result := reportJSON{File: r.file, Warnings: output.EmptyIfNil(r.Warnings)}
	for _, checked := range r.policies {
		result.Policies = append(result.Policies, newPolicyJSON(checked))
	}
	return output.PrintJSON(w, result)
}

func newPolicyJSON(p checkedPolicy) policyJSON {
	result := policyJSON{
		Name: p.Name, Hash: p.Hash(), Instances: []instanceJSON{}, Endpoints: []endpointJSON{},
		Buckets: []bucketJSON{}, Tiers: []tierJSON{}, Overrides: []tierJSON{},
	}
	for _, instance := range p.instances {
		if host := instance.Host; host != nil {
			result.Instances = append(result.Instances, instanceJSON{host.Kind, host.Name, instance.Stage})
		}
	}
	for _, e := range p.Endpoints {
		result.Endpoints = append(result.Endpoints, newEndpointJSON(e))
	}
	for _, b := range p.Buckets {
		quota := newPlanQuotaJSON(b, policy.Plan{})
		bucket := bucketJSON{policyformat.NewBucketJSON(b), quota, formatMatch(b.Match), formatMatch(b.Unless)}
		result.Buckets = append(result.Buckets, bucket)
	}
	ceilings := map[*policy.Tier][]lint.Ceiling{}
	for _, c := range p.ceilings {
		ceilings[c.Tier()] = append(ceilings[c.Tier()], c)
	}
	for _, tier := range p.Tiers {
		result.Tiers = append(result.Tiers, newTierJSON(p.Policy, tier, ceilings[tier]))
	}
	for _, override := range p.Overrides {
		result.Overrides = append(result.Overrides, newTierJSON(p.Policy, override, ceilings[override]))
	}
	return result
}

func newEndpointJSON(e *policy.Endpoint) endpointJSON {
	result := endpointJSON{Name: e.Name, Protocol: e.Protocol, Paths: []string{}, Hosts: output.EmptyIfNil(e.Hosts)}
	for _, path := range e.Paths {
		result.Paths = append(result.Paths, lint.Redact(path))
	}
	if e.Require != nil {
		result.Require = e.Require.Name
	}
	return result
}

func newPlanQuotaJSON(b *policy.Bucket, plan policy.Plan) policyformat.QuotaJSON {
	result := policyformat.NewQuotaJSON(b.QuotaFor(plan, nil))
	if source := b.ResolveQuotaSpec(plan).LimitSource(); source != nil {
		result.From = source.Name
	}
	return result
}

// newTierJSON describes an override as it is for a caller in no tier.
func newTierJSON(p *policy.Policy, tier *policy.Tier, ceilings []lint.Ceiling) tierJSON {
	result := tierJSON{
		Name: tier.Name, Match: formatMatch(tier.Match), Until: tier.Until,
		Limits: map[string]policyformat.QuotaJSON{}, Tighter: map[string]string{},
	}
	plan := policy.Plan{Tier: tier}
	for _, b := range p.Buckets {
		changesSource := b.ResolveQuotaSpec(plan).LimitSource() != b.ResolveQuotaSpec(policy.Plan{}).LimitSource()
		if changesSource || b.QuotaFor(plan, nil) != b.QuotaFor(policy.Plan{}, nil) {
			result.Limits[b.Name] = newPlanQuotaJSON(b, plan)
		}
	}
	for _, c := range ceilings {
		result.Tighter[c.Raised.Name] = c.Tighter.Name
	}
	return result
}
