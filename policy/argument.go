package policy

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
)

// argumentPrefix is the prefix of a field name that refers to a tool argument.
const argumentPrefix = "arguments."

// Argument is a tool argument that a policy refers to. All references to one name share one Argument.
type Argument struct {
	Name string   // as written, without argumentPrefix
	Path []string // the key path in the tool's arguments
}

// Wrapper is a tool that only dispatches to another tool.
type Wrapper struct {
	Tool Pattern
	// Name is the key path, in the wrapper's arguments, of the inner tool's name.
	Name []string
	// ArgumentPaths are the candidate key paths of the inner tool's arguments.
	ArgumentPaths [][]string
	// UsesDefaultPaths is true if the policy gives no path for the arguments, so ArgumentPaths are the defaults.
	UsesDefaultPaths bool
}

// defaultArgumentPaths are the keys under which wrappers commonly pass the inner tool's arguments.
var defaultArgumentPaths = [][]string{
	{"arguments"}, {"parameters"}, {"params"}, {"args"}, {"input"}, {"tool_arguments"}, {"tool_args"}, {"tool_input"},
}

// Wrapper returns the most specific wrapper whose pattern matches tool, or nil.
func (p *Policy) Wrapper(tool string) *Wrapper {
	if i := slices.IndexFunc(p.Wrappers, func(w *Wrapper) bool { return w.Tool.Match(tool) }); i >= 0 {
		return p.Wrappers[i]
	}
	return nil
}

// CanonicalNumber returns the canonical decimal form of a number. It returns any other text unchanged.
func CanonicalNumber(text string) string {
	isCanonical := !strings.HasPrefix(text, "0") && strings.Trim(text, "0123456789") == ""
	if isCanonical || !strings.ContainsAny(text[:1], "+-.0123456789") {
		return text
	}
	// JavaScript reads 0xa, 0o12 and 0b1010 as ten, and Python reads 1_0 so.
	if len(text) > 2 && strings.ContainsAny(text[1:2], "xXoObB") {
		if integer, err := strconv.ParseUint(text, 0, 64); err == nil {
			return strconv.FormatUint(integer, 10)
		}
		return text
	}
	decimal := strings.ReplaceAll(text, "_", "")
	number, err := strconv.ParseFloat(decimal, 64)
	if err != nil || math.IsInf(number, 0) {
		return text
	}
	if number == 0 {
		return "0" // and not -0
	}
	rounded := strconv.FormatFloat(number, 'f', -1, 64)
	const maxExactInteger = 1 << 53
	if number < maxExactInteger || strings.ContainsAny(text, "xX") {
		return rounded
	}
	// The double is inexact, so only its digit count is used. The digits come from the text.
	mantissa, _, _ := strings.Cut(strings.ToLower(decimal), "e")
	digits := strings.TrimLeft(strings.Replace(mantissa, ".", "", 1), "+0")
	return (digits + strings.Repeat("0", len(rounded)))[:len(rounded)]
}

func parseArgumentPath(errPath Path, name string) ([]string, error) {
	const maxKeyCount = 16
	keys := strings.Split(name, ".")
	isInvalid := func(r rune) bool { return r < ' ' || r > '~' || r == '*' }
	if slices.Contains(keys, "") || len(keys) > maxKeyCount || strings.ContainsFunc(name, isInvalid) {
		return nil, errPath.errorf("%s is not the name of an argument, such as rows or options.format", quote(name))
	}
	return keys, nil
}

func (c *compiler) compileWrappers() error {
	for _, tool := range sortBySpecificity(sortedKeys(c.spec.Unwrap)) {
		spec := c.spec.Unwrap[tool]
		wrapper, err := compileWrapper(Path{"unwrap", tool}, cmp.Or(spec.Details, &WrapperDetails{Tool: spec.Tool}))
		if err != nil {
			return err
		}
		wrapper.Tool = NewPattern(tool)
		c.Wrappers = append(c.Wrappers, wrapper)
	}
	return nil
}

func compileWrapper(errPath Path, spec *WrapperDetails) (*Wrapper, error) {
	name, err := parseArgumentPath(errPath, strings.TrimPrefix(spec.Tool, argumentPrefix))
	if err != nil {
		return nil, err
	}
	switch spec.Arguments {
	case "":
		return &Wrapper{Name: name, ArgumentPaths: defaultArgumentPaths, UsesDefaultPaths: true}, nil
	case ".":
		return &Wrapper{Name: name, ArgumentPaths: [][]string{nil}}, nil
	}
	keys, err := parseArgumentPath(errPath.Key("arguments"), spec.Arguments)
	return &Wrapper{Name: name, ArgumentPaths: [][]string{keys}}, err
}
