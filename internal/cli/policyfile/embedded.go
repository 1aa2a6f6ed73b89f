package policyfile

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mcplimit/mcplimit/internal/lint"
	"github.com/mcplimit/mcplimit/internal/lint/gatewayapi"
)

const envoyFilter = "Envoy filter"

// isProxyConfig reports whether root is a manifest, a bootstrap or a list of filters rather than a policy.
func isProxyConfig(root *yaml.Node) bool {
	return getNode(root, "apiVersion") != nil || getNode(root, "static_resources") != nil ||
		getNode(root, "resources") != nil || getNode(root, "0", "typed_config") != nil
}

// findEmbeddedPolicies returns the mcplimit policies in proxy config.
func findEmbeddedPolicies(file string, documents []*yaml.Node) ([]*Source, error) {
	f := pluginFinder{file: file}
	for _, root := range documents {
		f.walk(root)
	}
	for _, source := range f.all {
		source.Host.AuthFilter = f.authFilter
		source.Host.Resources = f.resources
	}
	// A later manifest replaces an earlier one of the same name, such as one from kubectl's output.
	f.named = slices.DeleteFunc(f.named, func(source *Source) bool {
		return source.Host.Resource != nil && !slices.Contains(f.resources, source.Host.Resource)
	})
	switch {
	case f.err != nil:
		return nil, f.err
	case len(f.named) > 0:
		return f.named, nil
	case len(f.all) > 0:
		return f.all, nil
	}
	const noPolicy = "no policy here: found no WasmPlugin, TrafficExtension, EnvoyExtensionPolicy or Wasm filter"
	return nil, &Error{file, 0, noPolicy}
}

var authConfigPattern = regexp.MustCompile(`^(RequestAuthentication|SecurityPolicy)$|\.(JwtAuthentication|ExtAuthz)$`)

// pluginFinder collects Wasm plugins. If any has "mcplimit" in its name or code, the others are ignored.
type pluginFinder struct {
	file       string
	all, named []*Source
	authFilter bool
	resources  gatewayapi.Resources
	err        error
}

func (f *pluginFinder) walk(node *yaml.Node) {
	host := lint.Host{
		Kind:  getString(node, "kind"),
		Name:  getString(node, "metadata", "name"),
		Phase: getString(node, "spec", "phase"),
	}
	host.Resource = f.recordResource(node)
	switch {
	case authConfigPattern.MatchString(host.Kind + getString(node, "@type")):
		f.authFilter = true
	case host.IsIstio() && getNode(node, "spec") != nil:
		plugin := getNode(node, "spec")
		if host.Kind == "TrafficExtension" {
			if plugin = getNode(plugin, "wasm"); plugin == nil {
				return
			}
		}
		for _, variable := range getElements(plugin, "vmConfig", "env") {
			host.Env = append(host.Env, getString(variable, "name"))
		}
		f.add(host, getString(plugin, "url"), getNode(plugin, "pluginConfig"))
	case host.Kind == "EnvoyExtensionPolicy":
		for _, plugin := range getElements(node, "spec", "wasm") {
			host.Env = getValues(getElements(plugin, "env", "hostKeys"))
			f.add(host, getString(plugin, "name")+getString(plugin, "code", "image", "url"), getNode(plugin, "config"))
		}
	case getNode(node, "vm_config") != nil:
		host = lint.Host{Kind: envoyFilter, Name: getString(node, "name")}
		host.CanHoldHeaders = getString(node, "allow_on_headers_stop_iteration") == "true"
		variables := getNode(node, "vm_config", "environment_variables")
		host.Env = getValues(slices.Concat(
			getElements(variables, "host_env_keys"), getElements(variables, "key_values")))
		f.add(host, getString(node, "vm_config", "code", "local", "filename"), getNode(node, "configuration", "value"))
	default:
		for _, child := range node.Content {
			f.walk(child)
		}
	}
}

func (f *pluginFinder) add(host lint.Host, code string, config *yaml.Node) {
	source := &Source{Host: &host, file: f.file, node: config}
	if config != nil && config.ShortTag() == "!!str" && host.Kind == envoyFilter {
		source.node, source.parseErr = f.parseStringValue(config)
	}
	f.all = append(f.all, source)
	if strings.Contains(host.Name+code, "mcplimit") {
		f.named = append(f.named, source)
	}
}

// parseStringValue parses a StringValue at its original line offset, so that errors have the right line.
func (f *pluginFinder) parseStringValue(config *yaml.Node) (*yaml.Node, error) {
	linesBefore := config.Line - 1
	if config.Style&yaml.LiteralStyle != 0 {
		linesBefore++
	}
	roots, err := ReadYAML(f.file, []byte(strings.Repeat("\n", linesBefore)+config.Value))
	switch {
	case len(roots) == 0:
		return nil, err
	case !json.Valid([]byte(config.Value)):
		return nil, &Error{f.file, config.Line, "the module reads this string as JSON, and it is not"}
	}
	return roots[0], nil
}

// getNode returns the node at path, or nil if it is absent.
func getNode(node *yaml.Node, path ...string) *yaml.Node {
	for _, step := range path {
		if node == nil {
			return nil
		}
		_, node = FindChild(node, step)
	}
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func getString(node *yaml.Node, path ...string) string {
	if node = getNode(node, path...); node == nil {
		return ""
	}
	return node.Value
}

// getElements returns a list's elements, or a map's keys and values.
func getElements(node *yaml.Node, path ...string) []*yaml.Node {
	if node = getNode(node, path...); node == nil {
		return nil
	}
	return node.Content
}

func getValues(nodes []*yaml.Node) (values []string) {
	for _, node := range nodes {
		values = append(values, node.Value)
	}
	return values
}

var resourceKinds = []string{
	"GatewayClass", "Gateway", "HTTPRoute", "GRPCRoute",
	"EnvoyProxy", "EnvoyExtensionPolicy", "BackendTrafficPolicy", "ClientTrafficPolicy", "SecurityPolicy",
}

// recordResource records and returns a resource of one of resourceKinds. It replaces an earlier one
// of the same name, as it would when applied.
func (f *pluginFinder) recordResource(node *yaml.Node) *gatewayapi.Resource {
	if !slices.Contains(resourceKinds, getString(node, "kind")) || getNode(node, "spec") == nil {
		return nil
	}
	resource := new(gatewayapi.Resource)
	if node.Decode(resource) != nil {
		f.err = &Error{f.file, node.Line, "a field of this " + getString(node, "kind") + " has the wrong type"}
	}
	f.resources = slices.DeleteFunc(f.resources, func(earlier *gatewayapi.Resource) bool {
		return earlier.Reference().SameResource(resource.Reference())
	})
	f.resources = append(f.resources, resource)
	return resource
}
