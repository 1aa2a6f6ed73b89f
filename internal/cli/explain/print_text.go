package explain

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyformat"
	"github.com/mcplimit/mcplimit/policy"
)

// PrintText prints an explanation for a terminal.
func PrintText(w io.Writer, p *policy.Policy, e *Explanation) {
	if e.Endpoint == nil {
		fmt.Fprintln(w, "No endpoint matches, so the request passes uncounted. `mcplimit check` lists the endpoints.")
		return
	}
	summary := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(summary, "Endpoint\t%s, protocol %s\n", e.Endpoint.Name, e.Endpoint.Protocol)
	if e.Site != "" {
		fmt.Fprintf(summary, "Site\t%s\n", output.Escape(e.Site))
	}
	for _, caller := range e.Callers {
		fmt.Fprintf(summary, "Identity\t%s is %s, from %s\n", caller.Identity, caller.Label, caller.Source)
	}
	for _, tier := range e.Tiers {
		fmt.Fprintf(summary, "Tier\t%s\n", tier)
	}
	for _, override := range e.Overrides {
		fmt.Fprintf(summary, "Override\t%s\n", override)
	}
	for _, m := range slices.Compact(e.Messages) {
		description := m.Class + ": " + output.Escape(m.Method) + " " + output.Escape(m.Name)
		fmt.Fprintf(summary, "Class\t%s\n", strings.TrimRight(description, ": "))
	}
	summary.Flush()

	buckets := [][]string{{"BUCKET", "COST", "LIMIT", "WINDOW", "ALGORITHM", "PER"}}
	for _, charge := range e.Charges {
		b := charge.Bucket
		per := policyformat.FormatPer(b) + policyformat.FormatFlags(b)
		if charge.UntilAccepted {
			per += ", until the server accepts the caller"
		}
		cost := fmt.Sprint(charge.Cost)
		limit := policyformat.FormatQuota(charge.Quota)
		buckets = append(buckets, []string{b.Name, cost, limit, policyformat.FormatWindow(b), string(b.Algorithm), per})
	}
	output.PrintTable(w, buckets)

	first, next := "The request passes.", "Sent all at once, request %d is the first to be rejected:"
	switch {
	case e.First.Reply != nil && !e.Rejected:
		first = "The filter sends a local reply. While nothing is spent, it is:"
	case e.First.Reply != nil:
		first = "The request is rejected even when nothing is spent:"
	case p.Shadow:
		first = "The request passes, as all do while the policy is in shadow."
		next = "Sent all at once, request %d is the first that would be rejected."
	case e.Next == nil:
		first = "The request passes, and no enforced bucket limits it."
	}
	printResult(w, first, e.First)
	if e.Next != nil {
		printResult(w, fmt.Sprintf(next, e.AdmittedCount+1), *e.Next)
	}
}

func printResult(w io.Writer, heading string, result Result) {
	fmt.Fprintf(w, "\n%s\n", heading)
	if response := result.Reply; response != nil {
		fmt.Fprintf(w, "\nHTTP %d %s\n", response.Status, http.StatusText(response.Status))
		for _, header := range response.Headers {
			fmt.Fprintf(w, "%s: %s\n", header[0], output.Escape(header[1]))
		}
		fmt.Fprintf(w, "\n%s\n\n", output.Escape(response.Body))
	}
	if result.Log != "" {
		fmt.Fprintf(w, "Access log: %s\n", output.Escape(result.Log))
	}
}
