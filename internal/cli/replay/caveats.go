package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/cli/loggedcall"
	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// This file formats the caveats: where a replay may differ from real proxies.

// countSkippedLines counts the lines that b could not evaluate, by reason and in total.
func (s *simulation) countSkippedLines(b *policy.Bucket) (byReason map[string]int, lines int) {
	byReason = map[string]int{}
	for _, g := range s.gaps {
		if reason := g.reasons[b]; reason != "" {
			byReason[reason] += g.lineCount
			lines += g.lineCount
		}
	}
	return byReason, lines
}

func (s *simulation) explainNotEvaluated(b *policy.Bucket) string {
	byReason, lines := s.countSkippedLines(b)
	if lines == 0 || lines < s.line.number {
		return ""
	}
	return slices.Min(slices.Collect(maps.Keys(byReason)))
}

func (s *simulation) listCaveats(b *policy.Bucket) []string {
	caveats := noteSet{}
	byReason, lines := s.countSkippedLines(b)
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		caveats.add("It skipped %s: %s.", output.FormatCount(byReason[reason], "line"), reason)
	}
	stats := s.stats[b]
	for _, condition := range slices.Concat(slices.Concat(b.Match, b.Unless)...) {
		for _, id := range append(slices.Clone(condition.Present), condition.Identity) {
			if id != nil && !s.traffic.summary.hasAttribute(id.Name, telemetry.IdentityLabels) {
				caveats.add("No line has %s, so every request is taken to lack that identity.",
					accesslog.FormatIdentityKey(id.Name, telemetry.IdentityLabels))
			}
		}
	}
	if stats.calls == 0 {
		return caveats
	}
	if _, perAddressSkipped := s.countSkippedLines(b.PerAddress); perAddressSkipped > lines {
		caveats.add("Its callers_per_address was skipped for %s: %s.",
			output.FormatCount(perAddressSkipped-lines, "line"), noAddressReason)
	}
	if stats.unpricedCount > 0 {
		caveats.add("The default cost was taken for %s whose cost depends on an argument, and is not in the log.",
			output.FormatCount(stats.unpricedCount, "call"))
	}
	if stats.evicted {
		caveats.add("It has more callers at once than max_callers allows, so some are counted too high.")
	}
	if stats.lacksFinalCosts && b.ActualCost != (policy.ActualCostSource{}) {
		caveats.add("Some lines do not have actual costs, so those calls count at the cost taken up front.")
	}
	if stats.lacksFinalCosts && b.RefundErrors {
		caveats.add("A line with no final charge does not show an error inside a successful response, " +
			"so such calls stay charged.")
	}
	if deniedCount := s.traffic.log.Lines.AuthDenied; b.BeforeAuth && deniedCount > 0 {
		caveats.add("It may also have counted %s with status 401 or 403 and no verdict, which name no caller.",
			output.FormatCount(deniedCount, "request"))
	}
	return caveats
}

// listNotes returns the caveats that are not specific to one bucket.
func (s *simulation) listNotes() []string {
	notes := noteSet{}
	if !s.traffic.summary.hasAdmitted {
		notes.add("No line is of an admitted call. With `access_log: refusals` a log has too few requests to replay.")
	}
	if len(s.traffic.log.Proxies) > 1 && s.policy.Secret == (policy.Secret{}) {
		notes.add("The policy has no `secret`. If the proxies had none, each gave a caller another label, " +
			"and one caller counts as several here.")
	}
	if n := s.partial.bodyUnread; n > 0 {
		notes.add("Only before_auth buckets could evaluate %s whose verdict came before the body was read.",
			output.FormatCount(n, "request"))
	}
	if n := s.partial.truncatedBatch; n > 0 {
		notes.add("In %s the batch is not listed in full, and the rest is taken to be like the message named.",
			output.FormatCount(n, "line"))
	}
	if n := s.partial.wrapperCalls; n > 0 {
		notes.add("The log has %s of a wrapper without the tool inside, which is logged only once `unwrap` is live.",
			output.FormatCount(n, "call"))
	}
	if n := s.traffic.log.Lines.WithoutEndpoint; n > 0 {
		notes.add("The corrupt lines include %d without `%s=`. %s.", n, telemetry.KeyEndpoint, firstVersionHint)
	}
	s.addShortLogNote(&notes)
	s.addUnmatchedTierNotes(&notes, "tier", s.policy.Tiers)
	s.addUnmatchedTierNotes(&notes, "override", s.policy.Overrides)
	return notes
}

func (s *simulation) addShortLogNote(notes *noteSet) {
	var longer []string
	for _, b := range s.policy.Buckets {
		exceedsLogSpan := b.Algorithm != policy.InFlight && b.Window > s.traffic.summary.last-s.traffic.summary.first
		if exceedsLogSpan && s.stats[b].calls > 0 {
			longer = append(longer, b.Name)
		}
	}
	if len(longer) > 0 {
		notes.add("The log is shorter than the window of %s. A whole window may see more.", strings.Join(longer, ", "))
	}
}

// addUnmatchedTierNotes names the tiers that may have matched no request only because the log lacks an address or a
// value.
func (s *simulation) addUnmatchedTierNotes(notes *noteSet, noun string, tiers []*policy.Tier) {
	lacksAddress := false
	for shape := range s.gaps {
		lacksAddress = lacksAddress || !shape.hasAddress
	}
	isOnAddress := func(r policy.Rule) bool { return r.FindCondition(policy.FieldIP) != nil }
	lacksValue := func(id *policy.Identity) bool {
		return !s.traffic.summary.hasAttribute(id.Name, telemetry.IdentityValue)
	}
	var byAddress, byValue []string
	for _, tier := range tiers {
		if lacksAddress && slices.ContainsFunc(tier.Match, isOnAddress) {
			byAddress = append(byAddress, tier.Name)
		}
		if !s.matchedTiers[tier] && slices.ContainsFunc(loggedcall.ListComparedIdentities(tier.Match), lacksValue) {
			byValue = append(byValue, tier.Name)
		}
	}
	if len(byAddress) > 0 {
		notes.add("A match on ip cannot hold in the %s %s, since %s.",
			noun, formatTruncatedList(byAddress), noAddressReason)
	}
	if len(byValue) > 0 {
		notes.add("No request is known to be in the %s %s. That may be because the value of an identity "+
			"is logged only if log_identities names it.", noun, formatTruncatedList(byValue))
	}
}

// formatTruncatedList joins at most maxListed names, since a policy may have thousands of overrides.
func formatTruncatedList(names []string) string {
	const maxListed = 5
	if len(names) > maxListed {
		return fmt.Sprintf("%s or %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return strings.Join(names, " or ")
}

// noteSet is a list of notes without duplicates.
type noteSet []string

func (n *noteSet) add(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(*n, note) {
		*n = append(*n, note)
	}
}
