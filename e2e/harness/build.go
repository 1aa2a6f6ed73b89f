package harness

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
)

// The outputs of `make build`.
var modulePath, commandPath = Path("dist", "mcplimit.wasm"), Path("dist", "mcplimit")

// ModulePath returns the path of dist/mcplimit.wasm, built from the current sources. It panics if the build fails.
func ModulePath() string {
	requireCurrentBuild()
	return modulePath
}

// CommandPath returns the path of dist/mcplimit, built from the current sources. It panics if the build fails.
func CommandPath() string {
	requireCurrentBuild()
	return commandPath
}

func requireCurrentBuild() {
	// `go test` reuses a cached result unless a file that a test opened or examined has changed. It ignores paths
	// that do not start with the module's directory, hence e2e/.., and accesses before m.Run, hence on every call.
	prefix := Path("e2e") + "/../"
	for _, source := range Must(listSources()) {
		_, _ = os.Stat(prefix + source) // only the access matters
	}
	Must(buildIfStale())
}

// listSources returns the files and directories that the build may depend on, relative to the repository's root.
var listSources = sync.OnceValues(func() (sources []string, err error) {
	excluded := []string{"dist", "e2e", "cmd/mcplimit/module/mcplimit.wasm"}
	err = fs.WalkDir(os.DirFS(Path()), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == ".":
			return err
		case entry.IsDir() && (slices.Contains(excluded, path) || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case !slices.Contains(excluded, path):
			sources = append(sources, path)
		}
		return nil
	})
	return sources, err
})

// buildIfStale runs `make build` unless its outputs are newer than their sources.
var buildIfStale = installOnce(func() (string, error) {
	if _, err := NewCommand("go", "run", "./internal/build/checkbuild").Output(); err == nil {
		return "", nil
	}
	return NewCommand("make", "build").Output()
})
