package harness

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// Path returns the absolute path of a file, given relative to the root of the repository.
func Path(elements ...string) string {
	_, thisFile, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(thisFile), "..", "..", filepath.Join(elements...))
}

// ReadFile returns the content of the file at path.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	return string(Require(os.ReadFile(path))(t))
}

// WriteFile creates or replaces the file name in dir, with its parent directories, and returns its path.
// It renames the file into place, which is the only change that Envoy watches for.
func WriteFile(dir, name, content string) (string, error) {
	path := filepath.Join(dir, name)
	return path, errors.Join(
		os.MkdirAll(filepath.Dir(path), 0o700),
		os.WriteFile(path+".new", []byte(content), 0o600),
		os.Rename(path+".new", path),
	)
}

// WriteTempFile writes a file in a new temporary directory, and returns its path.
func WriteTempFile(t testing.TB, name, content string) string {
	t.Helper()
	return Require(WriteFile(t.TempDir(), name, content))(t)
}
