package policyfile

import "go.yaml.in/yaml/v3"

// maxAliasBytes bounds the expanded size of a file's aliases. The YAML library counts only their nodes, so one long
// string with many aliases would pass its check and exhaust memory.
const maxAliasBytes = 16 << 20

// aliasSizer sums the expanded size of aliases, without expanding them.
type aliasSizer struct {
	sizes map[*yaml.Node]int // of the anchors
	total int
	// overflowLine is the line of the alias at which total exceeded its limit, or 0.
	overflowLine int
}

// measure returns the approximate size of node as JSON, in bytes.
func (m *aliasSizer) measure(node *yaml.Node) int {
	if m.overflowLine > 0 {
		return 0
	}
	if node.Kind == yaml.AliasNode {
		m.total += m.sizes[node.Alias]
		if m.total > maxAliasBytes {
			m.overflowLine = node.Line
		}
		return m.sizes[node.Alias]
	}
	const punctuation = len(`"",`)
	size := len(node.Value) + punctuation
	for _, child := range node.Content {
		size += m.measure(child)
	}
	if node.Anchor != "" {
		m.sizes[node] = size
	}
	return size
}
