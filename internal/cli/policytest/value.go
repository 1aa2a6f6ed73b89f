package policytest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/internal/lint"
	"github.com/mcplimit/mcplimit/policy"
)

// A value is one YAML node of a cases file. The zero value is an absent key.
//
// A method that finds a validation error records it in the document and returns a zero result, so the caller checks
// once, at the end. Errors quote no text that could be a credential.
type value struct {
	node     *yaml.Node
	key      string
	line     int
	document *document
}

type document struct {
	name     string
	firstErr error // the first
}

func (d *document) newValue(node *yaml.Node, key string, line int) value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return value{node: node, key: key, line: line, document: d}
}

func (v value) isSet() bool { return v.node != nil }

func (v value) isNull() bool { return v.node.ShortTag() == "!!null" }

func (v value) errorf(format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if v.key != "" {
		message = v.key + ": " + message
	}
	return &policyfile.Error{File: v.document.name, Line: v.line, Message: lint.Redact(message)}
}

func (v value) failf(format string, args ...any) {
	if v.document.firstErr == nil {
		v.document.firstErr = v.errorf(format, args...)
	}
}

// fields are the entries of a map.
type fields map[string]value

func (f fields) sortedKeys() []string { return slices.Sorted(maps.Keys(f)) }

// readMap reads a map with any keys.
func (v value) readMap() fields {
	entries := fields{}
	if !v.isSet() {
		return entries
	}
	var nodes map[string]yaml.Node
	if v.node.Kind != yaml.MappingNode || v.node.Decode(&nodes) != nil {
		v.failf("expected a map")
	}
	for name, node := range nodes {
		line := node.Line
		if key, _ := policyfile.FindChild(v.node, name); key != nil {
			line = key.Line
		}
		entries[name] = v.document.newValue(&node, v.key, line)
	}
	return entries
}

// readFields reads a map that may have only these keys.
func (v value) readFields(allowed ...string) fields {
	entries := v.readMap()
	for _, name := range entries.sortedKeys() {
		entry := entries[name]
		if !slices.Contains(allowed, name) {
			entry.failf("%s", policy.FormatUnknown("key", name, allowed))
		}
		entry.key = name
		entries[name] = entry
	}
	return entries
}

// readList reads a list. A single value is shorthand for a list of one.
func (v value) readList() (items []value) {
	if v.node.Kind != yaml.SequenceNode {
		return []value{v}
	}
	for _, node := range v.node.Content {
		items = append(items, v.document.newValue(node, v.key, node.Line))
	}
	return items
}

// readText reads a scalar as it is written, so that 007 and 1.0 are not normalized.
func (v value) readText() string {
	if !v.isSet() {
		return ""
	}
	if v.node.Kind != yaml.ScalarNode || v.isNull() || v.node.Value == "" {
		v.failf("expected text that is not empty")
	}
	return v.node.Value
}

func (v value) readEnum(noun string, choices []string) string {
	word := v.readText()
	if v.isSet() && !slices.Contains(choices, word) {
		v.failf("%s", policy.FormatUnknown(noun, word, choices))
	}
	return word
}

func (v value) readInt(minValue, maxValue int) int {
	if !v.isSet() {
		return 0
	}
	number, err := strconv.Atoi(v.node.Value)
	if err != nil || number < minValue || number > maxValue {
		v.failf("expected a whole number from %d to %d", minValue, maxValue)
		return 0
	}
	return number
}

func (v value) readDuration() time.Duration {
	if !v.isSet() {
		return 0
	}
	duration, err := policy.ParseDuration(nil, v.node.Value, time.Millisecond, maxRunDuration)
	if err != nil {
		v.failf("%v", err)
	}
	return duration
}

// readJSON returns the value as JSON, or nil if it is not given.
func (v value) readJSON() json.RawMessage {
	if !v.isSet() {
		return nil
	}
	var decoded any
	if v.node.Decode(&decoded) == nil {
		if encoded, err := json.Marshal(decoded); err == nil {
			return encoded
		}
	}
	v.failf("expected a value that JSON can hold")
	return nil
}

// readObject returns a map as encoding/json would have read it.
func (v value) readObject() (object map[string]any) {
	if v.isSet() && (json.Unmarshal(v.readJSON(), &object) != nil || object == nil) {
		v.failf("expected a map")
	}
	return object
}

// readBody returns a string as it is, and anything else as JSON.
func (v value) readBody() string {
	if v.isSet() && v.node.ShortTag() == "!!str" {
		return v.node.Value
	}
	return string(v.readJSON())
}

// checkExclusive fails if several of the keys are given.
func (f fields) checkExclusive(keys ...string) {
	first := ""
	for _, key := range keys {
		switch {
		case !f[key].isSet():
		case first == "":
			first = key
		default:
			f[key].failf("cannot go with %s", first)
		}
	}
}

// checkDependency fails if a key is given without any of the others.
func (f fields) checkDependency(key string, others ...string) {
	if f[key].isSet() && !slices.ContainsFunc(others, func(other string) bool { return f[other].isSet() }) {
		f[key].failf("needs %s", policy.JoinAlternatives(others))
	}
}
