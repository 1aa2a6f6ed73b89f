package policyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/pretty"
	"go.yaml.in/yaml/v3"
)

var jsonOnlyEscape = regexp.MustCompile(`\\\\|\\/|\\u[dD][89abAB]..\\u....`)

// ReadYAML returns the root of each document that is not empty.
func ReadYAML(name string, data []byte) ([]*yaml.Node, error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	// Editors allow // comments in JSON. Spec blanks them, and keeps the lines.
	if stripped := pretty.Spec(data); json.Valid(stripped) {
		// JSON is valid YAML except for two escape sequences.
		data = jsonOnlyEscape.ReplaceAllFunc(stripped, func(escape []byte) []byte {
			var text string
			if string(escape) == `\\` || json.Unmarshal([]byte(`"`+string(escape)+`"`), &text) != nil {
				return escape
			}
			return []byte(text)
		})
	}
	var roots []*yaml.Node
	aliases := aliasSizer{sizes: map[*yaml.Node]int{}}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, convertSyntaxError(name, data, err)
		}
		aliases.measure(&document)
		if aliases.overflowLine > 0 {
			return nil, &Error{name, aliases.overflowLine, "the aliases up to here expand to more than 16 MiB"}
		}
		forceStringTags(&document)
		// Decoding rejects duplicate keys, and cyclic anchors, on which a traversal would not terminate.
		var value any
		if err := document.Decode(&value); err != nil {
			return nil, convertSyntaxError(name, data, err)
		}
		if value != nil {
			roots = append(roots, document.Content[0])
		}
	}
}

var leadingZero = regexp.MustCompile(`^0[0-9_]+$`)

// forceStringTags tags as strings the scalars that can only be strings in a policy:
// keys, dates, .inf, and 010, which YAML would parse as octal.
func forceStringTags(node *yaml.Node) {
	for i, child := range node.Content {
		tag := child.ShortTag()
		isKey := node.Kind == yaml.MappingNode && i%2 == 0 && tag != "!!merge"
		_, parseErr := strconv.ParseFloat(strings.ReplaceAll(child.Value, "_", ""), 64)
		isString := tag == "!!timestamp" || tag == "!!float" && parseErr != nil ||
			leadingZero.MatchString(child.Value)
		if child.Kind == yaml.ScalarNode && (isKey || isString) {
			child.Tag = "!!str"
		}
		forceStringTags(child)
	}
}

// FindChild returns the key and value of a map entry, or a list element as both. It follows aliases and merge keys.
func FindChild(node *yaml.Node, step string) (key, value *yaml.Node) {
	switch node.Kind {
	case yaml.AliasNode:
		return FindChild(node.Alias, step)
	case yaml.SequenceNode:
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(node.Content) {
			return node.Content[i], node.Content[i]
		}
	case yaml.MappingNode:
		var merged []*yaml.Node
		for i := 0; i < len(node.Content); i += 2 {
			switch k, v := node.Content[i], node.Content[i+1]; {
			case k.Value == step:
				return k, v
			case k.ShortTag() == "!!merge" && v.Kind == yaml.SequenceNode:
				merged = v.Content
			case k.ShortTag() == "!!merge":
				merged = []*yaml.Node{v}
			}
		}
		for _, m := range merged {
			if key, value = FindChild(m, step); value != nil {
				break
			}
		}
	}
	return key, value
}

var (
	yamlErrorPattern = regexp.MustCompile(`(?s)^yaml: (?:unmarshal errors:\s+)?(?:line (\d+): )?([^\n]*)`)
	unknownAnchor    = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	quotedValue      = regexp.MustCompile("`.*` ")
)

// syntaxAdvice maps a substring of an unclear parser error to advice on its usual cause.
var syntaxAdvice = map[string]string{
	"cannot start any token":       "indent with spaces, not tabs, and quote a value that begins with @, % or `",
	"tab character":                "indent with spaces, not tabs",
	"alphabetic or numeric":        `quote a value that begins with * or &, as in "*"`,
	"mapping values are not":       "check the indentation, and quote a value that holds a colon and a space",
	"did not find expected ',' or": "close the bracket, and quote a value that holds { } [ ] or a comma",
	"UTF-8":                        "save the file as UTF-8",
}

// convertSyntaxError rewords an error that the YAML library found in data, leaving out the values that it quotes.
func convertSyntaxError(name string, data []byte, err error) error {
	parts := yamlErrorPattern.FindStringSubmatch(err.Error())
	if parts == nil {
		return &Error{name, 0, err.Error()}
	}
	if anchor := unknownAnchor.FindStringSubmatch(parts[2]); anchor != nil {
		return &Error{name, findLine(data, "*"+anchor[1]),
			`a value begins with * but names no anchor; quote it, as in "*_export"`}
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")) {
		return &Error{name, findLine(data, "```"), "remove the ``` lines around the YAML"}
	}
	line, _ := strconv.Atoi(parts[1])
	message := quotedValue.ReplaceAllString(parts[2], "")
	for substring, advice := range syntaxAdvice {
		if strings.Contains(parts[2], substring) {
			message += "; " + advice
		}
	}
	if spaceLine := findLine(data, "\u00A0"); spaceLine > 0 {
		message += fmt.Sprintf("; line %d has a non-breaking space, which is no space to YAML", spaceLine)
	}
	return &Error{name, line, message}
}

// findLine returns the line of the first occurrence of text, or 0.
func findLine(data []byte, text string) int {
	if before, _, found := bytes.Cut(data, []byte(text)); found {
		return 1 + bytes.Count(before, []byte("\n"))
	}
	return 0
}
