// Package gatewayapi models the resources of the Gateway API and Envoy Gateway, and how they attach to each other.
package gatewayapi

import (
	"slices"
	"strings"
)

// Resource is what `check` reads of a resource of the Gateway API or Envoy Gateway. Each kind has some of the fields.
type Resource struct {
	Kind     string
	Metadata struct {
		Name, Namespace string
		Labels          map[string]string
	}
	Spec struct {
		// Policies
		TargetRef       *Reference  `yaml:"targetRef"`
		TargetRefs      []Reference `yaml:"targetRefs"`
		TargetSelectors []Selector  `yaml:"targetSelectors"`
		MergeType       string      `yaml:"mergeType"`
		Wasm            []struct{}
		JWT             struct{ Providers []struct{ Name string } }
		APIKeyAuth      *struct {
			ClientIDHeader string `yaml:"forwardClientIDHeader"`
			Sanitize       bool
		} `yaml:"apiKeyAuth"`

		// Routes, Gateways and GatewayClasses
		ParentRefs       []Reference `yaml:"parentRefs"`
		GatewayClassName string      `yaml:"gatewayClassName"`
		ParametersRef    Reference   `yaml:"parametersRef"`

		// EnvoyProxies
		Bootstrap *struct{}
		Telemetry struct {
			AccessLog *struct{} `yaml:"accessLog"`
		}
	}
}

// Reference names a resource, or with SectionName one of its listeners or rules.
type Reference struct {
	Kind, Namespace, Name string
	SectionName           string `yaml:"sectionName"`
}

// Selector chooses the resources of one kind by their labels.
type Selector struct {
	Kind             string
	MatchLabels      map[string]string `yaml:"matchLabels"`
	MatchExpressions []struct {
		Key, Operator string
		Values        []string
	} `yaml:"matchExpressions"`
}

// Reference names the resource itself.
func (r *Resource) Reference() Reference {
	return Reference{Kind: r.Kind, Namespace: r.Metadata.Namespace, Name: r.Metadata.Name}
}

// SameResource reports whether both name one resource, ignoring SectionName.
// A manifest without a namespace may be applied to any.
func (r Reference) SameResource(other Reference) bool {
	return r.Kind == other.Kind && r.Name == other.Name && sameNamespace(r.Namespace, other.Namespace)
}

func sameNamespace(a, b string) bool { return a == b || a == "" || b == "" }

// Selects reports whether the selector of a policy in a namespace chooses a resource.
func (s Selector) Selects(namespace string, r *Resource) bool {
	if s.Kind != r.Kind || !sameNamespace(namespace, r.Metadata.Namespace) {
		return false
	}
	for key, expected := range s.MatchLabels {
		if value, present := r.Metadata.Labels[key]; !present || value != expected {
			return false
		}
	}
	for _, expression := range s.MatchExpressions {
		value, found := r.Metadata.Labels[expression.Key]
		if expression.Operator == "In" || expression.Operator == "NotIn" {
			found = found && slices.Contains(expression.Values, value)
		}
		if expected := expression.Operator == "In" || expression.Operator == "Exists"; found != expected {
			return false
		}
	}
	return true
}

// FullName returns NAMESPACE/NAME, or NAME if the resource has no namespace.
func (r *Resource) FullName() string {
	return strings.TrimPrefix(r.Metadata.Namespace+"/"+r.Metadata.Name, "/")
}

// ClientIDHeader returns a SecurityPolicy's forwardClientIDHeader in lower case, or "" if it has none.
func (r *Resource) ClientIDHeader() string {
	if r.Spec.APIKeyAuth == nil {
		return ""
	}
	return strings.ToLower(r.Spec.APIKeyAuth.ClientIDHeader)
}

// String formats the kind, the name and the section for messages.
func (r Reference) String() string {
	if r.SectionName == "" {
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Name + ", section " + r.SectionName
}
