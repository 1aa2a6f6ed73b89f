// Package check implements `mcplimit check`: it lints the policies in a file, and prints their limits and warnings.
package check

import (
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/cmdline"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/internal/lint"
	"github.com/mcplimit/mcplimit/policy"
)

// Options describe the deployment, and the warnings to omit.
type Options struct {
	AuthFilter bool     // an auth filter verifies callers before the limiter
	Replicas   uint     // the number of proxies that share the traffic
	Accepted   []string // the names of the warnings to omit
}

// Validate returns a cmdline.UsageError if Replicas is 0 or Accepted has an unknown name.
func (o Options) Validate() error {
	if o.Replicas == 0 {
		return cmdline.UsageErrorf("--replicas: expected a number from 1")
	}
	var names []string
	for _, name := range lint.Names {
		names = append(names, string(name))
	}
	for _, name := range o.Accepted {
		if !slices.Contains(names, name) {
			return cmdline.UsageErrorf("--accept: %s", policy.FormatUnknown("warning", name, names))
		}
	}
	return nil
}

// Report is the result of checking one file.
type Report struct {
	Warnings []Warning

	file     string
	policies []checkedPolicy
}

// A checkedPolicy is one policy, with the instances that run it.
type checkedPolicy struct {
	*policy.Policy
	instances []*policyfile.Source
	ceilings  []lint.Ceiling
}

// Run loads and lints every policy in content. file is its name, for messages.
func Run(file string, content []byte, options Options) (*Report, error) {
	sources, err := policyfile.Parse(file, content)
	if err != nil {
		return nil, err
	}
	report := &Report{file: file}
	for _, instances := range groupByPolicy(sources) {
		result, err := lint.Check(newLintInput(instances, options))
		if err != nil {
			return nil, err
		}
		report.policies = append(report.policies, checkedPolicy{instances[0].Policy, instances, result.Ceilings})
		for _, diagnostic := range result.Diagnostics {
			if !slices.Contains(options.Accepted, string(diagnostic.Name)) {
				report.Warnings = append(report.Warnings, newWarning(instances[0], diagnostic))
			}
		}
	}
	return report, nil
}

func newLintInput(instances []*policyfile.Source, options Options) lint.Input {
	first := instances[0]
	lintInput := lint.Input{
		Policy: first.Policy, JSON: first.JSON, IsEmpty: first.IsEmpty(),
		AuthFilter: options.AuthFilter, Replicas: options.Replicas, Now: time.Now(),
	}
	for _, instance := range instances {
		lintInput.Instances = append(lintInput.Instances, lint.Instance{Policy: instance.Policy, Host: instance.Host})
	}
	return lintInput
}

// groupByPolicy groups the instances that run one policy, as its two stages do.
func groupByPolicy(sources []*policyfile.Source) (groups [][]*policyfile.Source) {
	for _, source := range sources {
		same := func(group []*policyfile.Source) bool {
			return group[0].Hash() == source.Hash() && group[0].Secret == source.Secret
		}
		if i := slices.IndexFunc(groups, same); i >= 0 {
			groups[i] = append(groups[i], source)
		} else {
			groups = append(groups, []*policyfile.Source{source})
		}
	}
	return groups
}
