package layout

import (
	"slices"
	"strings"
	"testing"
)

const modulePrefix = "github.com/mcplimit/mcplimit/"

// filterLayers are the directories that are linked into the Wasm module, from the lowest layer. Code may import its
// own directory and those of lower layers.
var filterLayers = [][]string{
	{"policy", "counters", "internal/intrusive", "internal/proxywasm"},
	{"classify", "internal/rls"},
	{"internal/telemetry", "internal/reply"},
	{"internal/ratelimit"},
	{"internal/overload"},
	{"internal/httpfilter"},
	{"plugin"},
}

// layers adds the rest of the repository on top.
var layers = slices.Concat(filterLayers, [][]string{
	{"internal/policydoc"},
	{"envoy", "internal/emulator", "internal/enginetest", "internal/envoybin", "internal/layout"},
	{"internal/cli", "internal/lint", "internal/build"},
	{"cmd"},
})

// findLayer returns the entry of layers that contains directory and the index of its layer, or -1.
func findLayer(directory string) (root string, index int) {
	for index, roots := range layers {
		for _, root := range roots {
			if isWithin(directory, root) {
				return root, index
			}
		}
	}
	return "", -1
}

func isFilterCode(directory string) bool {
	_, index := findLayer(directory)
	return index < len(filterLayers)
}

// checkImport returns why code in directory must not import a package, or an empty string.
func checkImport(directory, imported string) string {
	root, layer := findLayer(directory)
	target, isOurs := strings.CutPrefix(imported, modulePrefix)
	targetRoot, targetLayer := findLayer(target)
	// lint formats its messages with cli/policyformat, and the command's packages run lint.
	isCommandPair := slices.Equal(slices.Sorted(slices.Values([]string{root, targetRoot})), []string{"internal/cli", "internal/lint"})
	switch {
	case isOurs && targetRoot == "internal/enginetest":
		return "which is for tests"
	case isOurs && targetRoot == "internal/proxywasm" && isFilterCode(directory) && root != "plugin":
		return "but only plugin/ may use the ABI"
	case isOurs && targetRoot != root && targetLayer >= layer && !isCommandPair:
		return "which is not in a lower layer"
	case strings.Contains(imported, "proxy-wasm-go-sdk") && root != "plugin" && root != "internal/proxywasm":
		return "but only plugin/ and internal/proxywasm may use the SDK"
	case strings.Contains(imported, "yaml") && isFilterCode(directory):
		return "but the module reads no YAML"
	}
	return ""
}

func TestImports_PointToLowerLayers(t *testing.T) {
	seen := map[string]bool{}
	for _, file := range parseSources(t) {
		root, layer := findLayer(file.directory)
		if seen[root] = true; layer < 0 {
			t.Errorf("%s: add its directory to layers", file.name)
			continue
		}
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			if reason := checkImport(file.directory, imported); reason != "" {
				t.Errorf("%s imports %s, %s", file.name, imported, reason)
			}
		}
	}
	for _, root := range slices.Concat(layers...) {
		if !seen[root] {
			t.Errorf("found no code in %s", root)
		}
	}
}
