package output

import (
	"fmt"
	"io"
	"strings"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"
)

// PrintYAML prints a JSON document as YAML.
func PrintYAML(w io.Writer, document []byte) error {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(newYAMLNode(gjson.ParseBytes(document), 0)); err != nil {
		return err
	}
	return printEscaped(w, text.String(), func(r rune) string { return fmt.Sprintf(`\U%08x`, r) })
}

// newYAMLNode keeps the order of keys, and uses flow style for a value that fits on one line.
func newYAMLNode(value gjson.Result, depth int) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: value.Raw}
	switch value.Type {
	case gjson.String:
		_ = node.Encode(value.Str) // cannot fail for a string; quotes what YAML 1.1 would misread
		if Escape(value.Str) != value.Str {
			node.Style = yaml.DoubleQuotedStyle // the only style that has escape sequences
		}
	case gjson.JSON:
		node = &yaml.Node{Kind: yaml.SequenceNode}
		if value.IsObject() {
			node.Kind = yaml.MappingNode
		}
		const maxLineLength = 90
		if depth > 0 && len(value.Get("@ugly").Raw) <= maxLineLength-2*depth {
			node.Style = yaml.FlowStyle
		}
		for key, child := range value.All() {
			if value.IsObject() {
				node.Content = append(node.Content, newYAMLNode(key, depth))
			}
			node.Content = append(node.Content, newYAMLNode(child, depth+1))
		}
	}
	return node
}
