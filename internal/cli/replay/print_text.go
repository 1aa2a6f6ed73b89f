package replay

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyformat"
	"github.com/mcplimit/mcplimit/policy"
)

// PrintText prints a report for a terminal. Client-controlled text is quoted unless it is one printable word.
func PrintText(w io.Writer, report *Report) {
	printLinesUsed(w, report)
	if report.Against != nil {
		printComparison(w, report)
		return
	}
	printVerdicts(w, report.Verdicts)
	rows := [][]string{
		{"BUCKET", "LIMIT", "WINDOW", "CALLS", "REJECTED", "CALLERS", "REJECTED", "MEDIAN", "P99", "MAX"},
	}
	for _, b := range report.Buckets {
		limit := policyformat.FormatQuota(b.Spec.QuotaFor(policy.Plan{}, nil))
		row := []string{b.Name, limit, policyformat.FormatWindow(b.Spec), "-", "-", "-", "-", "-", "-", "-"}
		if b.NotEvaluated == "" {
			copy(row[3:], output.FormatRow(b.Calls, b.RejectedCalls, b.Callers, b.RejectedCallers))
		}
		if b.IsPerAddress {
			row[5] = "-"
		}
		if b.Peak != nil {
			copy(row[7:], output.FormatRow(b.Peak.Median, b.Peak.P99, b.Peak.Max))
		}
		rows = append(rows, row)
	}
	output.PrintTable(w, rows)
	for i := range report.Buckets {
		printReplayedBucket(w, &report.Buckets[i])
	}
}

func printLinesUsed(w io.Writer, report *Report) {
	lines := report.Lines
	proxies := "1 proxy"
	if len(report.Proxies) > 1 {
		proxies = fmt.Sprintf("%d proxies", len(report.Proxies))
	}
	read := output.FormatCount(lines.Read, "line")
	fmt.Fprintf(w, "Used %d of %s, from %s, between %s and %s.\n", lines.Used, read, proxies,
		report.From.Format(time.RFC3339), report.To.Format(time.RFC3339))
	var unused []string
	add := func(count int, reason string) {
		if count > 0 {
			unused = append(unused, fmt.Sprint(count, " ", reason))
		}
	}
	add(lines.Other, "with no verdict")
	add(lines.Corrupt, "corrupt")
	add(lines.WithoutTime, "with no time")
	add(lines.OtherEndpoint, "for no endpoint of this policy")
	if len(unused) > 0 {
		fmt.Fprintf(w, "Not used: %s.\n", strings.Join(unused, ", "))
	}
}

func printVerdicts(w io.Writer, v Verdicts) {
	fmt.Fprintf(w, "%s would be rejected", output.FormatCount(v.Rejected, "call"))
	if v.AsLogged > 0 {
		fmt.Fprintf(w, ", of which %d could not be evaluated again and keep their logged rejection", v.AsLogged)
	}
	if v.NewlyRejected+v.NoLongerRejected == 0 {
		fmt.Fprintln(w, ". Every verdict is the one in the log.")
		return
	}
	fmt.Fprintf(w, ". Compared with the log: %d newly rejected, %d no longer.\n", v.NewlyRejected, v.NoLongerRejected)
}

func printReplayedBucket(w io.Writer, b *Bucket) {
	if b.NotEvaluated != "" {
		fmt.Fprintln(w)
		output.PrintParagraphs(w, b.Name, []string{"not evaluated, because " + b.NotEvaluated + "."})
		return
	}
	if b.Calls == 0 && len(b.Caveats) == 0 {
		return
	}
	fmt.Fprintf(w, "\n== %s, per %s%s\n", b.Name, policyformat.FormatPer(b.Spec), policyformat.FormatFlags(b.Spec))
	output.PrintParagraphs(w, "note", b.Caveats)
	if b.Peak != nil {
		output.PrintTable(w, formatHistogram(b.Peak, b.Spec.QuotaFor(policy.Plan{}, nil).Limit))
	}
	rows := [][]string{{"HEAVIEST", "PEAK", "LIMIT", "CALLS", "REJECTED"}}
	for _, c := range b.TopCallers {
		name := c.Caller
		for _, field := range slices.Sorted(maps.Keys(c.PeakFields)) {
			name += " " + field + "=" + output.EscapeField(c.PeakFields[field])
		}
		if b.IsPerAddress {
			rows = append(rows, output.FormatRow(name, "-", c.Limit, "-", c.Rejected))
		} else {
			rows = append(rows, output.FormatRow(name, c.Peak, c.Limit, c.Calls, c.Rejected))
		}
	}
	output.PrintTable(w, rows)
}

// formatHistogram returns a row for each candidate limit, with the number of callers that exceed it.
func formatHistogram(peak *Peak, limit uint32) [][]string {
	const width = 30
	maxCallers := slices.MaxFunc(peak.Bins, func(x, y Bin) int { return x.Callers - y.Callers }).Callers
	rows := [][]string{{"PEAK UP TO", "CALLERS", "", "CALLERS ABOVE"}}
	for _, bin := range peak.Bins {
		upTo := strconv.Itoa(int(bin.UpTo))
		if bin.UpTo == limit {
			upTo += " (limit)"
		}
		// Rounding up keeps the bar of a single caller visible.
		bar := strings.Repeat("█", (bin.Callers*width+maxCallers-1)/maxCallers)
		rows = append(rows, output.FormatRow(upTo, bin.Callers, bar, bin.Above))
	}
	return rows
}

func printComparison(w io.Writer, report *Report) {
	against := report.Against
	if against.Changed == 0 {
		fmt.Fprintln(w, "No caller is treated differently.")
	} else {
		fmt.Fprintf(w, "%s would be treated differently: %s newly rejected, %d no longer.\n",
			output.FormatCount(against.Changed, "caller"),
			output.FormatCount(against.NewlyRejected, "call"),
			against.NoLongerRejected)
	}
	rows := [][]string{{"CALLER", "CALLS", "NEWLY REJECTED", "NO LONGER REJECTED", "BY"}}
	for _, c := range against.Callers {
		buckets := strings.Join(c.Buckets, ", ")
		rows = append(rows, output.FormatRow(c.Caller, c.Calls, c.NewlyRejected, c.NoLongerRejected, buckets))
	}
	output.PrintTable(w, rows)
	if omitted := against.Changed - len(against.Callers); omitted > 0 {
		fmt.Fprintf(w, "… and %d more, whom --top %d lists.\n", omitted, against.Changed)
	}
	caveats := listBucketCaveats(report)
	for _, caveat := range slices.Concat(listBucketCaveats(against.Old), against.Old.Notes) {
		if !slices.Contains(caveats, caveat) && !slices.Contains(report.Notes, caveat) {
			caveats = append(caveats, "In the old policy: "+caveat)
		}
	}
	output.PrintNotes(w, caveats)
}

func listBucketCaveats(report *Report) (caveats []string) {
	for _, b := range report.Buckets {
		if b.NotEvaluated != "" {
			caveats = append(caveats, b.Name+" was not evaluated, because "+b.NotEvaluated+".")
		}
		for _, caveat := range b.Caveats {
			caveats = append(caveats, b.Name+": "+caveat)
		}
	}
	return caveats
}
