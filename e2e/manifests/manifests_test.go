// Package manifests validates generated and documented Kubernetes manifests against the CRDs of
// Istio and Envoy Gateway. The CRDs' CEL rules need an API server, which `make e2e-istio` and
// `make e2e-envoy-gateway` have.
package manifests

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"sigs.k8s.io/yaml"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// crdFiles says where in each module the CRDs are. The modules are downloaded, never built.
var crdFiles = map[string]string{
	"istio.io/api@v1.32.0":                 "kubernetes/customresourcedefinitions.gen.yaml",
	"github.com/envoyproxy/gateway@v1.9.1": "charts/gateway-helm/charts/crds/crds/generated/*.yaml",
}

const fullPolicy = `
name: Big_Shop
secret: {env: MCPLIMIT_SECRET}
global: {cluster: ratelimit}
buckets:
  daily: {match: {class: submission}, per: caller, limit: 1000000, window: 24h, scope: global}
`

func TestManifests_Generated(t *testing.T) {
	full := harness.WriteTempFile(t, "policy.yaml", fullPolicy)
	const extras = " -n mcp --pull-secret login --ratelimit ratelimit.mcp.svc.cluster.local:8080"
	const (
		plugins    = "EnvoyFilter WasmPlugin WasmPlugin"
		extensions = "EnvoyFilter TrafficExtension TrafficExtension"
		gateway    = "envoy-gateway --gateway eg "
	)
	for _, c := range []struct{ flags, kinds string }{
		{"istio --selector istio=ingressgateway", plugins},
		{"istio --gateway edge --trusted-hops 2", plugins},
		{"istio --for sidecar --selector a=1,b=no --client-ip-header X-Real-IP --port 80", plugins},
		{"istio --for sidecar --selector a=b --traffic-extension --port 80", extensions},
		{"istio --for waypoint --gateway waypoint", plugins},
		{"istio --for waypoint --gateway waypoint --service mcp --traffic-extension", extensions},
		{gateway + "--no-access-log", "EnvoyProxy EnvoyExtensionPolicy"},
		{gateway + "--proxy-telemetry --only proxy", "EnvoyProxy"},
		{gateway + "--route mcp --jwt-provider idp --trusted-hops 1",
			"EnvoyProxy ClientTrafficPolicy BackendTrafficPolicy EnvoyExtensionPolicy"},
		{gateway + "--only policies --route a --route b --client-ip-header X-Real-IP --patch-listener mcp/eg/a,tcp-80",
			"ClientTrafficPolicy BackendTrafficPolicy EnvoyPatchPolicy EnvoyExtensionPolicy"},
	} {
		flags, kinds := c.flags, c.kinds
		t.Run(flags, func(t *testing.T) {
			for policy, extraFlags := range map[string]string{"mcp": "", full: extras} {
				args := strings.Fields("generate " + flags + extraFlags)
				manifests := harness.RunCommand(t, append(args, policy, "--image", "ghcr.io/acme/mcplimit:1")...)
				if got, err := validateManifests(manifests); err != nil || got != kinds {
					t.Errorf("got %q and %v from:\n%s", got, err, manifests)
				}
			}
		})
	}
}

var (
	yamlBlock      = regexp.MustCompile("(?ms)^```ya?ml\n(.*?)^```")
	customResource = regexp.MustCompile(`(?m)^apiVersion: \S+\.(istio|envoyproxy)\.io/`)
)

func TestManifests_Documented(t *testing.T) {
	pages, _ := filepath.Glob(harness.Path("docs", "*", "*.md"))
	found := 0
	for _, page := range append(pages, harness.Path("README.md")) {
		for _, block := range yamlBlock.FindAllStringSubmatch(harness.ReadFile(t, page), -1) {
			if !customResource.MatchString(block[1]) {
				continue // the command's tests validate all the others
			}
			found++
			if _, err := validateManifests(block[1]); err != nil {
				t.Errorf("%s: %v in:\n%s", page, err, block[1])
			}
		}
	}
	if found == 0 {
		t.Error("found no manifest in the docs")
	}
}

func TestManifests_InvalidAreRejected(t *testing.T) {
	for _, spec := range []string{"{url: x, failStrategy: RELOAD}", "{url: x, pluginconfig: {}}", "{phase: AUTHN}"} {
		if _, err := validateManifests("apiVersion: extensions.istio.io/v1alpha1\nkind: WasmPlugin\nspec: " + spec); err == nil || !strings.Contains(err.Error(), "validating") {
			t.Errorf("%s: got %v", spec, err)
		}
	}
}

// validateManifests returns the kinds of the manifests.
func validateManifests(manifests string) (string, error) {
	crds, err := loadCRDs()
	if err != nil {
		return "", err
	}
	var kinds []string
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		var resource map[string]any
		if err := yaml.UnmarshalStrict([]byte(document), &resource); err != nil {
			return "", err
		}
		kind := fmt.Sprint(resource["kind"])
		schema, err := getSchema(crds, fmt.Sprint(resource["apiVersion"]), kind)
		if err != nil {
			return "", err
		}
		if err := schema.Validate(resource["spec"]); err != nil {
			return "", fmt.Errorf("%s: %w", kind, err)
		}
		kinds = append(kinds, kind)
	}
	return strings.Join(kinds, " "), nil
}

// loadCRDs returns the text of every CRD. Only those that are used get parsed, since they are megabytes.
var loadCRDs = sync.OnceValues(func() (crds []string, err error) {
	for module, pattern := range crdFiles {
		var downloaded struct{ Dir string }
		out, err := harness.NewCommand("go", "-C", "e2e", "mod", "download", "-json", module).Output()
		if err == nil {
			err = json.Unmarshal([]byte(out), &downloaded)
		}
		if err != nil {
			return nil, err
		}
		files, _ := filepath.Glob(filepath.Join(downloaded.Dir, pattern))
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				return nil, err
			}
			crds = append(crds, strings.Split(string(text), "\n---\n")...)
		}
	}
	return crds, nil
})

var schemas = map[string]*jsonschema.Resolved{}

// getSchema returns the schema of a kind's spec.
func getSchema(crds []string, apiVersion, kind string) (schema *jsonschema.Resolved, err error) {
	if schema = schemas[apiVersion+kind]; schema != nil {
		return schema, nil
	}
	var crd struct {
		Spec struct {
			Group    string
			Versions []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema jsonschema.Schema }
			}
		}
	}
	if i := slices.IndexFunc(crds, func(text string) bool { return strings.Contains(text, "\n    kind: "+kind+"\n") }); i >= 0 {
		if err := yaml.Unmarshal([]byte(crds[i]), &crd); err != nil {
			return nil, err
		}
	}
	for _, version := range crd.Spec.Versions {
		if crd.Spec.Group+"/"+version.Name == apiVersion {
			spec := version.Schema.OpenAPIV3Schema.Properties["spec"]
			forbidUnknownFields(spec)
			schemas[apiVersion+kind], err = spec.Resolve(nil)
			return schemas[apiVersion+kind], err
		}
	}
	return nil, fmt.Errorf("no CRD for %s %s", apiVersion, kind)
}

// forbidUnknownFields makes s reject unknown fields as kubectl does. JSON Schema allows them by default.
func forbidUnknownFields(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	for _, property := range s.Properties {
		forbidUnknownFields(property)
	}
	forbidUnknownFields(s.Items)
	if len(s.Properties) > 0 && s.Extra["x-kubernetes-preserve-unknown-fields"] == nil {
		s.AdditionalProperties = &jsonschema.Schema{Not: &jsonschema.Schema{}}
	}
}
