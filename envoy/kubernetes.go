package envoy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/mcplimit/mcplimit/internal/policydoc"
	"github.com/mcplimit/mcplimit/policy"
)

// Kubernetes holds the options that Istio and Envoy Gateway share.
type Kubernetes struct {
	Name           string // of the resources; empty to derive it from the policy's name
	Namespace      string
	Image          string
	PullSecret     string
	Gateway        string // a Gateway API Gateway
	TrustedHops    uint
	ClientIPHeader string
	NoAccessLog    bool
	RateLimit      string
}

var (
	// resourceName allows 51 characters, so that the name with its stage suffix has at most 63.
	resourceName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,49}[a-z0-9])?$`)
	objectName   = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)
)

// prepare validates the options and sets their defaults. It returns the policy in a form that kubectl apply preserves.
func (k *Kubernetes) prepare(source []byte) (document, *policy.Policy, error) {
	doc, p, err := parse(source)
	if err != nil {
		return nil, nil, err
	}
	if k.Name == "" {
		k.Name = "mcplimit"
		if doc["name"] != nil {
			k.Name += "-" + strings.ToLower(strings.ReplaceAll(p.Name, "_", "-"))
		}
	}
	if err := k.check(); err != nil {
		return nil, nil, err
	}
	if !strings.Contains(k.Image, "://") {
		k.Image = "oci://" + k.Image
	}
	doc, err = inlinePresetIfNulls(doc, p)
	return doc, p, err
}

func (k Kubernetes) check() error {
	switch {
	case k.Image == "":
		return errors.New("--image is missing: give the reference that `mcplimit push` printed")
	case strings.ContainsFunc(k.Image, unicode.IsSpace):
		return errors.New("--image contains white space: give only the reference that `mcplimit push` printed")
	case !resourceName.MatchString(k.Name):
		return fmt.Errorf(
			"%q cannot name a resource: give --name with at most 51 lower-case letters, digits and inner dashes",
			k.Name)
	case k.TrustedHops > 0 && k.ClientIPHeader != "":
		return errors.New("--trusted-hops and --client-ip-header both set the source of the client address: give one")
	case strings.EqualFold(k.ClientIPHeader, "X-Forwarded-For"):
		return errors.New("--client-ip-header reads one address, and X-Forwarded-For is a list: use --trusted-hops")
	}
	return cmp.Or(
		checkObjectName("--namespace", k.Namespace),
		checkObjectName("--gateway", k.Gateway),
		checkObjectName("--pull-secret", k.PullSecret),
		checkHeaderName("--client-ip-header", k.ClientIPHeader),
	)
}

// checkObjectName accepts a Kubernetes object name, or an empty name.
func checkObjectName(flag, name string) error {
	if name == "" || objectName.MatchString(name) {
		return nil
	}
	return fmt.Errorf("%s %q: expected a Kubernetes name, of lower-case letters, digits, dots and dashes", flag, name)
}

// checkHeaderName accepts a header name, or an empty name.
func checkHeaderName(flag, name string) error {
	if name == "" || headerName.MatchString(name) {
		return nil
	}
	return fmt.Errorf("%s %q: expected a header name, of letters, digits and dashes", flag, name)
}

// addressFlag returns the flag that configures client address detection, or "" if none is set.
func (k Kubernetes) addressFlag() string {
	switch {
	case k.TrustedHops > 0:
		return "--trusted-hops"
	case k.ClientIPHeader != "":
		return "--client-ip-header"
	}
	return ""
}

// notes returns the notes that apply to both platforms.
func (k Kubernetes) notes(doc document, p *policy.Policy) (notes []string) {
	if !hasGlobalBucket(p) {
		notes = append(notes,
			"Each replica has its own counters. For one limit across replicas, give a bucket `scope: global`.")
	}
	if hasNull(doc["replies"]) || hasNull(doc["identities"]) {
		notes = append(notes, "The policy's replies or identities contain a null, which plain `kubectl apply` drops. "+
			"Use `kubectl apply --server-side`.")
	}
	if k.ClientIPHeader != "" {
		notes = append(notes, "A client that reaches this proxy directly can forge its address with "+
			k.ClientIPHeader+". Let only the proxy that sets that header connect.")
	}
	return notes
}

// shouldHoldHeaders reports whether request headers should be held. A policy in shadow mode rejects nothing, and
// hold_headers: false disables holding.
func shouldHoldHeaders(doc document, p *policy.Policy) bool {
	return !p.Shadow && doc["hold_headers"] != false
}

// failsOpen reports whether requests should pass when the module cannot be loaded or has trapped.
func failsOpen(p *policy.Policy) bool { return p.Shadow || p.OnFailure == policy.FailOpen }

// inlinePresetIfNulls merges the preset into a policy that unsets one of its values with null. kubectl apply drops
// nulls, which would silently restore the preset's value.
func inlinePresetIfNulls(doc document, p *policy.Policy) (document, error) {
	if !hasNull(doc["endpoints"]) && !hasNull(doc["buckets"]) {
		return doc, nil
	}
	merged, _, err := parse(policydoc.Marshal(p))
	for _, section := range []string{"endpoints", "buckets"} {
		entries, _ := merged[section].(map[string]any)
		for _, entry := range entries {
			fields, _ := entry.(map[string]any)
			maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
		}
	}
	return merged.with("preset", "none"), err
}

func hasNull(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for _, part := range value {
			if part == nil || hasNull(part) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, hasNull)
	}
	return false
}
