package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// results holds measurements by case and arm.
type results map[string]map[string]measurement

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func printHeader(title, note string, columns ...string) {
	fmt.Printf("\n### %s\n\n", title)
	if note != "" {
		fmt.Printf("%s\n\n", note)
	}
	printRow(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

var ratioColumns = []string{"Against", "Ratio", "At most", "Aim"}

// listColumns lists the arms of a table's cases.
func (t table) listColumns() []string {
	names := []string{noFilter}
	for _, c := range t.cases {
		for _, a := range c.arms {
			if !slices.Contains(names, a.name) {
				names = append(names, a.name)
			}
		}
	}
	return names
}

func (t table) printHeader() {
	columns := t.listColumns()
	if t.latency {
		columns = []string{"Arm", "CPU", "p50", "p99", "p99.9", "Callouts per 1,000"}
	}
	printHeader(t.title, t.note, slices.Concat([]string{"Case"}, columns, ratioColumns)...)
}

// printCase prints the case's measurements on the left and its targets on the right, each over as many rows as it
// needs.
func (t table) printCase(c benchCase, all results) {
	var left, right [][]string
	if t.latency {
		for _, a := range c.arms {
			f := all[c.name][a.name]
			percentile := func(q float64) string { return fmt.Sprint(quantile(f.latencies, q).Microseconds()) }
			left = append(left, []string{a.name, f.String(), percentile(0.5), percentile(0.99), percentile(0.999), fmt.Sprintf("%.0f", f.callouts)})
		}
	} else {
		left = [][]string{nil}
		for _, name := range t.listColumns() {
			left[0] = append(left[0], all[c.name][name].String())
		}
	}
	for _, goal := range c.targets {
		if cells := goal.formatCells(c, all); cells != nil {
			right = append(right, cells)
		}
	}
	for name := c.name; len(left)+len(right) > 0; name = "" {
		printRow(slices.Concat([]string{name}, popRow(&left, t.countColumns()), popRow(&right, len(ratioColumns)))...)
	}
}

func (t table) countColumns() int {
	if t.latency {
		return 6
	}
	return len(t.listColumns())
}

// popRow removes and returns the first row, or returns width empty cells if there is none.
func popRow(rows *[][]string, width int) []string {
	if len(*rows) == 0 {
		return make([]string, width)
	}
	first := (*rows)[0]
	*rows = (*rows)[1:]
	return first
}

func (f measurement) String() string {
	switch {
	case f.latencies == nil:
		return ""
	case f.cpu < 100:
		return fmt.Sprintf("%.1f ±%.1f", f.cpu, f.spread)
	}
	return fmt.Sprintf("%.0f ±%.0f", f.cpu, f.spread)
}

// formatCells returns the target's ratio and bounds, or nil if its reference was not run.
func (goal target) formatCells(c benchCase, all results) []string {
	name, reference := goal.earlier, math.Inf(1)
	if f, ok := all[goal.earlier][mcplimitArm]; ok {
		reference = f.cpu
	}
	for _, a := range goal.arms {
		if f, ran := all[c.name][a]; ran && f.cpu < reference {
			name, reference = a, f.cpu
		}
	}
	if math.IsInf(reference, 1) {
		return nil
	}
	var shared float64
	if goal.includeBaseline {
		name, shared = name+", all of Envoy's CPU", all[c.name][noFilter].cpu
	}
	reference += shared
	ratio := (all[c.name][mcplimitArm].cpu + shared) / reference
	text := fmt.Sprintf("%.2f", ratio)
	if f, ok := all[c.name][otherArm]; ok && goal.earlier == "" && name != otherArm {
		text += fmt.Sprintf(" (other %.2f)", (f.cpu+shared)/reference)
	}
	if reference <= 0 {
		return []string{name, "lost in noise", "", ""}
	}
	return []string{name, text, formatBound(ratio, goal.maxRatio), formatBound(ratio, goal.goalRatio)}
}

// formatBound formats maximum, and marks it if value exceeds it. A maximum of 0 is no bound.
func formatBound(value, maximum float64) string {
	switch {
	case maximum == 0:
		return ""
	case value > maximum:
		return fmt.Sprintf("%g, missed", maximum)
	}
	return fmt.Sprint(maximum)
}
