// Package policyfile reads policies from YAML or JSON, alone or inside the config
// of Istio, Envoy Gateway or Envoy. The module's own loader validates them; this package adds line numbers.
package policyfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mcplimit/mcplimit/internal/lint"
	"github.com/mcplimit/mcplimit/policy"
)

// Source is one policy in a file.
type Source struct {
	*policy.Policy
	JSON []byte     // as written, with the preset not merged in
	Host *lint.Host // nil unless the policy is inside a proxy's config
	// Warnings are those of the policy alone, without its Host or deployment. A lint error fails Parse.
	Warnings []lint.Diagnostic

	file     string
	node     *yaml.Node
	parseErr error // set if node could not be parsed
}

// Error is a validation error at a line of a file. It never quotes the file, which may hold a secret.
type Error struct {
	File    string
	Line    int // 0 when unknown
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Parse loads every policy in a file's content. name is for messages.
func Parse(name string, data []byte) ([]*Source, error) {
	documents, err := ReadYAML(name, data)
	if err != nil {
		return nil, err
	}
	var sources []*Source
	if len(documents) > 0 && isProxyConfig(documents[0]) {
		if sources, err = findEmbeddedPolicies(name, documents); err != nil {
			return nil, err
		}
	} else {
		if len(documents) > 1 {
			return nil, &Error{name, documents[1].Line,
				"a second YAML document begins here, and a policy is one document"}
		}
		sources = []*Source{{file: name}}
		if len(documents) == 1 {
			sources[0].node = documents[0]
		}
	}
	for _, s := range sources {
		if err := s.load(); err != nil {
			return nil, err
		}
		if err := s.checkLint(); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

const secretSyntaxMessage = `secret: write secret: "TEXT", with the quotes, or secret: {env: NAME}`

var secretKeyPattern = regexp.MustCompile(`^secret\W`)

// IsEmpty reports whether the file is empty, as when the command that should have written it has failed.
func (s *Source) IsEmpty() bool { return s.node == nil && s.Host == nil }

func (s *Source) load() (err error) {
	if s.parseErr != nil {
		return s.parseErr
	}
	settings := map[string]any{}
	if s.node != nil && s.node.ShortTag() != "!!null" && s.node.Decode(&settings) != nil {
		return s.newErrorAt(nil, "a policy is a map of settings, such as `base: 60`")
	}
	s.JSON, err = json.Marshal(settings)
	if err != nil {
		return s.newErrorAt(nil, "a key must be plain text, not a list or a map")
	}
	if secret := getNode(s.node, "secret"); secret != nil && secret.Value == "" && secret.ShortTag() == "!!null" {
		return s.newErrorAt([]string{"secret"}, secretSyntaxMessage)
	}
	s.Policy, err = policy.Load(s.JSON)
	if validationErr, ok := errors.AsType[*policy.Error](err); ok {
		// A punctuation error turns a secret into a map key, which the loader would quote.
		if path := strings.Join(validationErr.Path, "."); secretKeyPattern.MatchString(path) && path != "secret.env" {
			return s.newErrorAt(validationErr.Path, secretSyntaxMessage)
		}
		return s.newErrorAt(validationErr.Path, validationErr.Error())
	}
	if err != nil || s.Host == nil {
		return err
	}
	if name := s.Secret.Env; name != "" && !slices.Contains(s.Host.Env, name) {
		return s.newErrorAt([]string{"secret"},
			fmt.Sprintf("secret: this %s does not pass $%s to the Wasm VM", s.Host.Kind, name))
	}
	if s.HoldHeaders && !s.Host.CanHoldHeaders {
		return s.newErrorAt([]string{"hold_headers"},
			"hold_headers: every request would hang, because this filter lacks "+
				"allow_on_headers_stop_iteration, which Istio and Envoy Gateway cannot set")
	}
	return nil
}

func (s *Source) checkLint() error {
	result, err := lint.Check(lint.Input{Policy: s.Policy, JSON: s.JSON, IsEmpty: s.IsEmpty()})
	if diagnostic := result.FirstError(); diagnostic != nil {
		return s.newErrorAt(diagnostic.Path, diagnostic.String())
	}
	s.Warnings = result.Diagnostics
	return err
}

func (s *Source) newErrorAt(path []string, message string) error {
	file, line := s.Locate(path)
	return &Error{file, line, lint.Redact(message)}
}

// Locate returns the line of the deepest part of path that the file has, or 0 if the file is empty.
func (s *Source) Locate(path []string) (file string, line int) {
	if s.node == nil {
		return s.file, 0
	}
	node, line := s.node, s.node.Line
	for _, step := range path {
		key, value := FindChild(node, step)
		if value == nil {
			break
		}
		node, line = value, key.Line
	}
	return s.file, line
}
