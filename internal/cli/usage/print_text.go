package usage

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyformat"
	"github.com/mcplimit/mcplimit/policy"
)

// PrintText prints a caller's counters for a terminal.
func PrintText(w io.Writer, s *Status) {
	summary := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, identity := range slices.Sorted(maps.Keys(s.Labels)) {
		fmt.Fprintf(summary, "Identity\t%s is %s\n", identity, s.Labels[identity])
	}
	if s.Site != "" {
		fmt.Fprintf(summary, "Site\t%s\n", output.Escape(s.Site))
	}
	if s.Tier != "" {
		fmt.Fprintf(summary, "Tier\t%s\n", s.Tier)
	}
	if s.Override != "" {
		fmt.Fprintf(summary, "Override\t%s\n", s.Override)
	}
	summary.Flush()
	rows := [][]string{{"BUCKET", "USED", "LIMIT", "REMAINING", "WINDOW", "RESETS", "PER"}}
	for _, b := range s.Buckets {
		limit, remaining := "unlimited", "-"
		if b.Limit != nil {
			limit, remaining = fmt.Sprint(*b.Limit), fmt.Sprint(*b.Remaining)
		}
		resets := b.ResetsAt.Format(time.RFC3339)
		window, per := policyformat.FormatWindow(b.Spec), policyformat.FormatPer(b.Spec)
		rows = append(rows, output.FormatRow(b.Name, b.Used, limit, remaining, window, resets, per))
	}
	output.PrintTable(w, rows)
	for _, unread := range s.Unread {
		fmt.Fprintf(w, "\nNot read: %s.\n", formatUnreadBucket(unread))
	}
}

func formatUnreadBucket(u UnreadBucket) string {
	var advice string
	switch field := u.Per.Field; {
	case field == policy.FieldIdentity:
		advice = fmt.Sprintf("give the caller's credential or claims, or --label %s=LABEL", u.Needs)
	case field == policy.FieldIP:
		advice = "give --ip"
	case field.FromBody():
		advice = "give such a call with -d"
	default:
		advice = "give a URL that has one"
	}
	return fmt.Sprintf("%s counts per %s; %s", u.Name, u.Needs, advice)
}
