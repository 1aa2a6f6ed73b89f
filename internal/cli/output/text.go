// Package output prints text, tables, JSON and YAML. It escapes control characters, so that text from a policy, a
// request or a log cannot control the terminal.
package output

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

// Escape quotes untrusted text if it has invalid UTF-8 or a character that is not printable.
func Escape(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// EscapeField is Escape, but also quotes text that has a space, which could be read as a column separator.
func EscapeField(text string) string {
	if strings.Contains(text, " ") {
		return strconv.Quote(text)
	}
	return Escape(text)
}

// printEscaped writes JSON or YAML, whose quoted strings may hold control characters.
// escape returns the escape sequence of such a character in the document's format.
func printEscaped(w io.Writer, document string, escape func(rune) string) error {
	var escaped strings.Builder
	for _, r := range document {
		if r == '\n' || strconv.IsPrint(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(escape(r))
		}
	}
	_, err := io.WriteString(w, escaped.String())
	return err
}

// PrintTable prints a blank line and the aligned rows. rows[0] is the header; if it is alone, nothing is printed.
func PrintTable(w io.Writer, rows [][]string) {
	if len(rows) < 2 {
		return
	}
	fmt.Fprintln(w)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Escape(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
}

// FormatRow formats values as the cells of a table row.
func FormatRow(values ...any) (cells []string) {
	for _, value := range values {
		cells = append(cells, fmt.Sprint(value))
	}
	return cells
}

// PrintParagraphs prints each paragraph after a label such as "note", wrapped at 100 columns.
func PrintParagraphs(w io.Writer, label string, paragraphs []string) {
	const width = 100
	for _, paragraph := range paragraphs {
		line := label + ":"
		for word := range strings.FieldsSeq(paragraph) {
			if len(line)+1+len(word) > width {
				fmt.Fprintln(w, line)
				line = strings.Repeat(" ", len(label)+1)
			}
			line += " " + Escape(word)
		}
		fmt.Fprintln(w, line)
	}
}

// PrintNotes prints a blank line and the notes, if there are any.
func PrintNotes(w io.Writer, notes []string) {
	if len(notes) > 0 {
		fmt.Fprintln(w)
		PrintParagraphs(w, "note", notes)
	}
}
