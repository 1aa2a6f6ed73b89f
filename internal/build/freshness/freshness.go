// Package freshness lets a test reject a build output that is older than its sources.
//
// It compares modification times, as make does. The sources are the files of this repository's packages that the
// output is built from, as the go command lists them, so an edit to a test or to the docs makes nothing stale.
package freshness

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// The build outputs, relative to the repository's root.
const (
	ModulePath  = "dist/mcplimit.wasm"
	CommandPath = "dist/mcplimit"
)

// modulePackages are the module's main package and the tools that transform it.
var modulePackages = []string{"./plugin", "./internal/build/postlink", "./internal/build/hotprofile"}

// buildInputs are the sources that the go command does not list.
var buildInputs = []string{
	"Makefile", ".go-version", "go.mod", "go.sum", "plugin/hot.txt",
	"internal/build/nopretty/pretty.go", "internal/build/nopretty/module.work",
}

// CheckModule returns an error if ModulePath is missing or older than one of its sources.
// root is the path of the repository's root directory.
func CheckModule(root string) error {
	sources, err := listModuleSources(root)
	if err != nil {
		return err
	}
	return checkOutput(root, ModulePath, sources, "make module")
}

// CheckBuild is like CheckModule, for both outputs of `make build`: ModulePath, and CommandPath, which embeds it.
func CheckBuild(root string) error {
	moduleSources, err := listModuleSources(root)
	if err != nil {
		return err
	}
	if err := checkOutput(root, ModulePath, moduleSources, "make build"); err != nil {
		return err
	}
	commandSources, err := listPackageFiles(root, nil, "./cmd/mcplimit")
	if err != nil {
		return err
	}
	return checkOutput(root, CommandPath, slices.Concat(moduleSources, commandSources), "make build")
}

func listModuleSources(root string) ([]string, error) {
	sources, err := listPackageFiles(root, []string{"GOOS=wasip1", "GOARCH=wasm"}, modulePackages...)
	if err != nil {
		return nil, err
	}
	for _, name := range buildInputs {
		sources = append(sources, filepath.Join(root, name))
	}
	return sources, nil
}

// listPackageFiles returns the compiled and embedded files of packages, and of their dependencies in the main module.
// env is added to the go command's environment.
func listPackageFiles(root string, env []string, packages ...string) ([]string, error) {
	const format = `{{if and .Module .Module.Main}}` +
		`{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}` +
		`{{range .SFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}` +
		`{{range .EmbedFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	var stderr bytes.Buffer
	command := exec.Command("go", append([]string{"list", "-deps", "-buildvcs=false", "-f", format}, packages...)...)
	command.Dir = root
	command.Env = append(command.Environ(), env...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("go list %s: %w\n%s", strings.Join(packages, " "), err, &stderr)
	}
	return strings.FieldsFunc(string(output), func(c rune) bool { return c == '\n' }), nil
}

func checkOutput(root, output string, sources []string, buildCommand string) error {
	outputInfo, err := os.Stat(filepath.Join(root, output))
	if err != nil {
		return fmt.Errorf("%s is not built; run `%s`: %w", output, buildCommand, err)
	}
	for _, source := range sources {
		sourceInfo, err := os.Stat(source)
		if err != nil {
			return err
		}
		if sourceInfo.ModTime().After(outputInfo.ModTime()) {
			return fmt.Errorf("%s is older than its source %s; run `%s`", output, source, buildCommand)
		}
	}
	return nil
}
