// Package lint produces every finding of `mcplimit check`: the parts of a valid policy that can never apply or have
// no effect, and the ways in which a deployment limits less than the policy states.
//
// The module's loader does not run these checks, so a proxy that has such a policy keeps running it. Each error is
// certain, but a subtle case may be missed. A value inherited unchanged from the preset is never reported as having
// no effect.
package lint

import (
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/policy"
)

// Input is a policy and what is known about its deployment. Only Policy and JSON are required, and no other field
// affects the errors.
type Input struct {
	*policy.Policy
	JSON       []byte     // the document from which Policy was loaded, without its preset merged in
	IsEmpty    bool       // the policy's file has no content
	Instances  []Instance // the filters that run the policy, such as its two stages
	AuthFilter bool       // an auth filter verifies callers before the limiter
	Replicas   uint       // the number of proxies that share the traffic
	Now        time.Time  // compared with each `until`; at the zero time nothing has expired
}

// Instance is one filter that runs the policy.
type Instance struct {
	*policy.Policy
	Host *Host // nil unless the policy is inside proxy config
}

// Result is the outcome of Check.
type Result struct {
	Diagnostics []Diagnostic
	// Ceilings also has those that get no TighterBucket warning.
	Ceilings []Ceiling
}

// FirstError returns the first diagnostic with SeverityError, or nil.
func (r Result) FirstError() *Diagnostic {
	if i := slices.IndexFunc(r.Diagnostics, func(d Diagnostic) bool { return d.Severity == SeverityError }); i >= 0 {
		return &r.Diagnostics[i]
	}
	return nil
}

type linter struct {
	Input
	diagnosticList
	// merged is the policy's document, and presets are those from which it may have inherited values.
	merged  document
	presets []document
	// routedEndpoints are the endpoints that have paths.
	routedEndpoints []*policy.Endpoint
}

// Check returns every finding for one policy, in a stable order.
func Check(input Input) (Result, error) {
	presets, err := loadPresets(input.JSON)
	if err != nil {
		return Result{}, err
	}
	if len(input.Instances) > 0 && input.Instances[0].Host != nil && input.Instances[0].Host.AuthFilter {
		input.AuthFilter = true
	}
	l := &linter{
		Input:           input,
		diagnosticList:  diagnosticList{seen: map[diagnosticKey]bool{}},
		merged:          parseDocument(input.Policy),
		presets:         presets,
		routedEndpoints: listRoutedEndpoints(input.Policy),
	}
	l.checkEnforcement()
	for _, identity := range l.Identities {
		l.checkIdentityTrust(identity)
	}
	l.checkRoutes()
	l.checkEndpoints()
	l.checkIdentities()
	for _, b := range l.Buckets {
		l.checkBucketMatch(b)
		l.checkCost(b)
		l.checkBucketKeys(b)
		l.checkNullKeys(policy.Path{"buckets", b.Name})
	}
	l.checkTiers("tier", l.Tiers)
	l.checkTiers("override", l.Overrides)
	l.checkReplies()
	l.checkSettings()
	l.checkUnlimitedEndpoints()
	l.checkScope()
	l.checkLabels()
	l.checkExpiredTiers()
	ceilings := l.findCeilings()
	l.reportCeilings(ceilings)
	hosts := hostLinter{diagnosticList: &l.diagnosticList, instances: input.Instances}
	hosts.checkInstances()
	return Result{l.diagnostics, ceilings}, nil
}

// reportNoEffect reports a key that has no effect, unless its value is the preset's.
func (l *linter) reportNoEffect(path policy.Path, reason string) {
	if l.differsFromPreset(path) {
		l.addNoEffect(path, "has no effect, since %s", reason)
	}
}
