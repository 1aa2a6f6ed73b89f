package freshness

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var buildTime = time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)

// createBuiltRepository returns the root of a minimal repository, all of whose files were modified at buildTime.
func createBuiltRepository(t *testing.T) string {
	t.Helper()
	const emptyMain = "package main\nfunc main() {}\n"
	files := map[string]string{}
	for _, name := range append([]string{ModulePath, CommandPath, "README.md", "library/policy.json"}, buildInputs...) {
		files[name] = ""
	}
	for _, directory := range append([]string{"./cmd/mcplimit"}, modulePackages...) {
		files[directory+"/main.go"] = emptyMain
	}
	files["go.mod"] = "module example.com/repository\ngo 1.27\n"
	files["plugin/imports_wasip1.go"] = "package main\nimport _ \"example.com/repository/library\"\n"
	files["library/library.go"] = "package library\nimport _ \"embed\"\n//go:embed policy.json\nvar policy string\n"
	files["library/library_test.go"] = "package library\n"

	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		setModTime(t, path, buildTime)
	}
	return root
}

func setModTime(t *testing.T, path string, modTime time.Time) {
	t.Helper()
	if err := os.Chtimes(path, modTime, modTime); err != nil {
		t.Fatal(err)
	}
}

// checkError requires err to contain expected, or to be nil if expected is empty.
func checkError(t *testing.T, function string, err error, expected string) {
	t.Helper()
	if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
		t.Errorf("%s returned %v, expected %q", function, err, expected)
	}
}

func TestCheck_ModifiedFile(t *testing.T) {
	const staleModule, staleCommand = ModulePath + " is older than", CommandPath + " is older than"
	for name, expected := range map[string]struct{ moduleError, buildError string }{
		"README.md":                       {},
		"library/library_test.go":         {},
		ModulePath:                        {},
		"library/library.go":              {staleModule, staleModule},
		"library/policy.json":             {staleModule, staleModule},
		"plugin/hot.txt":                  {staleModule, staleModule},
		"internal/build/postlink/main.go": {staleModule, staleModule},
		"cmd/mcplimit/main.go":            {"", staleCommand},
	} {
		t.Run(name, func(t *testing.T) {
			root := createBuiltRepository(t)
			setModTime(t, filepath.Join(root, name), buildTime.Add(time.Second))
			checkError(t, "CheckModule", CheckModule(root), expected.moduleError)
			checkError(t, "CheckBuild", CheckBuild(root), expected.buildError)
		})
	}
}

func TestCheckBuild_OnlyModuleRebuilt(t *testing.T) {
	root := createBuiltRepository(t)
	setModTime(t, filepath.Join(root, "library/library.go"), buildTime.Add(time.Second))
	setModTime(t, filepath.Join(root, ModulePath), buildTime.Add(2*time.Second))
	checkError(t, "CheckModule", CheckModule(root), "")
	checkError(t, "CheckBuild", CheckBuild(root), CommandPath+" is older than")
}

func TestCheckModule_MissingOutput(t *testing.T) {
	root := createBuiltRepository(t)
	if err := os.Remove(filepath.Join(root, ModulePath)); err != nil {
		t.Fatal(err)
	}
	checkError(t, "CheckModule", CheckModule(root), "is not built; run `make module`")
}

func TestListModuleSources_ThisRepository(t *testing.T) {
	sources, err := listModuleSources("../../..")
	if err != nil {
		t.Fatal(err)
	}
	for _, source := range sources {
		if _, err := os.Stat(source); err != nil {
			t.Error(err)
		}
	}
	if !slices.ContainsFunc(sources, func(source string) bool { return strings.HasSuffix(source, "policy/presets/mcp.json") }) {
		t.Errorf("the sources lack the default preset: %q", sources)
	}
}
