package policy

import "strings"

// Pattern is a glob in which * matches any sequence of characters, including the empty one.
type Pattern struct {
	Text string
	// Prefix is the text before the first *, or all of it.
	Prefix string
	rest   []string // the text after each *
}

// NewPattern compiles text.
func NewPattern(text string) Pattern {
	parts := strings.Split(text, "*")
	return Pattern{Text: text, Prefix: parts[0], rest: parts[1:]}
}

// Exact reports whether the pattern has no wildcard.
func (p *Pattern) Exact() bool { return len(p.rest) == 0 }

// Match reports whether the pattern matches all of text, in time linear in len(text).
func (p *Pattern) Match(text string) bool {
	if p.Exact() {
		return text == p.Text
	}
	return p.matchWildcards(text)
}

func (p *Pattern) matchWildcards(text string) bool {
	text, ok := strings.CutPrefix(text, p.Prefix)
	last := len(p.rest) - 1
	for i := 0; ok && i < last; i++ {
		_, text, ok = strings.Cut(text, p.rest[i])
	}
	return ok && strings.HasSuffix(text, p.rest[last])
}

// Patterns is a list of alternative patterns.
type Patterns []Pattern

func newPatterns(texts []string) Patterns {
	var patterns Patterns
	for _, text := range texts {
		patterns = append(patterns, NewPattern(text))
	}
	return patterns
}

// Match reports whether any of the patterns matches text.
func (ps Patterns) Match(text string) bool {
	for i := range ps {
		if ps[i].Match(text) {
			return true
		}
	}
	return false
}
