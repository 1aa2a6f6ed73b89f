package check

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/internal/cli/policyformat"
	"github.com/mcplimit/mcplimit/internal/lint"
	"github.com/mcplimit/mcplimit/policy"
)

// Print prints the tables of each policy, without the warnings.
func (r *Report) Print(w io.Writer) {
	for i, checked := range r.policies {
		if i > 0 {
			fmt.Fprintln(w)
		}
		printPolicy(w, r.file, checked.instances)
		printCeilings(w, checked.ceilings)
	}
}

func printPolicy(w io.Writer, file string, instances []*policyfile.Source) {
	p := instances[0].Policy
	fmt.Fprintf(w, "%s: policy %q is valid (hash %d)\n", output.Escape(file), p.Name, p.Hash())
	for _, instance := range instances {
		if host := instance.Host; host != nil {
			fmt.Fprintf(w, "  in %s %s, stage %s\n", host.Kind, output.Escape(host.Name), instance.Stage)
		}
	}
	printEndpoints(w, p)
	printBuckets(w, p)
	printTiers(w, p)
	printOverrides(w, p)
	printTierLimits(w, p)
}

func printEndpoints(w io.Writer, p *policy.Policy) {
	endpoints := [][]string{{"ENDPOINT", "PROTOCOL", "MATCHES"}}
	for _, e := range p.Endpoints {
		matches := strings.Join(e.Paths, " ")
		if len(e.Paths) == 0 {
			matches = "nothing, until it is given paths"
		} else if len(e.Hosts) > 0 {
			matches += " on " + strings.Join(e.Hosts, " ")
		}
		if e.Require != nil {
			matches += "; requires " + e.Require.Name
		}
		endpoints = append(endpoints, []string{e.Name, string(e.Protocol), lint.Redact(matches)})
	}
	output.PrintTable(w, endpoints)
}

func printBuckets(w io.Writer, p *policy.Policy) {
	buckets := [][]string{{"BUCKET", "LIMIT", "WINDOW", "ALGORITHM", "PER", "SPENT BY"}}
	for _, b := range p.Buckets {
		buckets = append(buckets, []string{
			b.Name, formatLimit(b, nil), policyformat.FormatWindow(b), string(b.Algorithm),
			policyformat.FormatPer(b), formatBucketMatch(b),
		})
	}
	output.PrintTable(w, buckets)
}

func printTiers(w io.Writer, p *policy.Policy) {
	tiers := [][]string{{"TIER", "FOR"}}
	for _, tier := range p.Tiers {
		tiers = append(tiers, []string{tier.Name, formatTierMatch(tier)})
	}
	output.PrintTable(w, tiers)
}

func printTierLimits(w io.Writer, p *policy.Policy) {
	const tiersPerTable = 6
	for tiers := range slices.Chunk(p.Tiers, tiersPerTable) {
		limits := [][]string{{"LIMIT IN TIER"}}
		for _, tier := range tiers {
			limits[0] = append(limits[0], tier.Name)
		}
		for _, b := range p.Buckets {
			row := []string{b.Name}
			for _, tier := range tiers {
				row = append(row, formatLimit(b, tier))
			}
			limits = append(limits, row)
		}
		output.PrintTable(w, limits)
	}
}

// maxListed bounds a printed list, since a policy may have thousands of overrides. --json has them all.
const maxListed = 20

func printOverrides(w io.Writer, p *policy.Policy) {
	rows := [][]string{{"OVERRIDE", "FOR"}}
	for _, override := range p.Overrides[:min(len(p.Overrides), maxListed)] {
		rows = append(rows, []string{override.Name, formatTierMatch(override)})
	}
	if omitted := len(p.Overrides) - maxListed; omitted > 0 {
		rows = append(rows, []string{"...", fmt.Sprintf("and %d more", omitted)})
	}
	output.PrintTable(w, rows)
}

func printCeilings(w io.Writer, ceilings []lint.Ceiling) {
	rows := [][]string{{"TIER OR OVERRIDE", "RAISES", "BUT IS HELD BY", "COUNTED PER"}}
	for _, c := range ceilings[:min(len(ceilings), maxListed)] {
		raised := c.Raised.Name + " to " + policyformat.FormatRate(c.Raised, c.RaisedQuota)
		tighter := c.Tighter.Name + " at " + policyformat.FormatRate(c.Tighter, c.TighterQuota)
		per := policyformat.FormatPer(c.Tighter) + c.FormatCondition()
		rows = append(rows, []string{c.Tier().Name, raised, tighter, per})
	}
	if omitted := len(ceilings) - maxListed; omitted > 0 {
		rows = append(rows, []string{"...", fmt.Sprintf("and %d more", omitted)})
	}
	output.PrintTable(w, rows)
}

func formatTierMatch(tier *policy.Tier) string {
	if tier.Until.IsZero() {
		return formatMatch(tier.Match)
	}
	return formatMatch(tier.Match) + " until " + tier.Until.Format(time.RFC3339)
}

func formatLimit(b *policy.Bucket, tier *policy.Tier) string {
	plan := policy.Plan{Tier: tier}
	limit := policyformat.FormatQuota(b.QuotaFor(plan, nil))
	if source := b.ResolveQuotaSpec(plan).LimitSource(); source != nil {
		return "from " + source.Name + ", or " + limit
	}
	return limit
}

func formatBucketMatch(b *policy.Bucket) string {
	text := formatMatch(b.Match)
	if len(b.Unless) > 0 {
		text += " unless " + formatMatch(b.Unless)
	}
	return text + policyformat.FormatFlags(b)
}

func formatMatch(match policy.Match) string {
	var rules []string
	for _, rule := range match {
		var conditions []string
		for _, condition := range rule {
			var values []string
			for _, pattern := range condition.Patterns {
				values = append(values, lint.RedactValue(condition.Subject, pattern.Text))
			}
			conditions = append(conditions, condition.String()+"="+strings.Join(values, "|"))
		}
		rules = append(rules, cmp.Or(strings.Join(conditions, " "), "every call"))
	}
	return strings.Join(rules, " or ")
}
