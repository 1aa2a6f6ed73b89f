package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
)

// A sourceFile is a file of the main module, other than a test.
type sourceFile struct {
	*ast.File
	name      string // relative to the repository's root
	directory string
	positions *token.FileSet
}

// parseSources parses every such file, whatever its build constraints.
func parseSources(t *testing.T) (files []sourceFile) {
	t.Helper()
	const root = "../.."
	positions := token.NewFileSet()
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir() && (name == "e2e" || name[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(positions, path.Join(root, name), nil, 0)
		files = append(files, sourceFile{file, name, path.Dir(name), positions})
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("parsed %d files: %v", len(files), err)
	}
	return files
}

// isWithin reports whether directory is parent or below it.
func isWithin(directory, parent string) bool {
	return strings.HasPrefix(directory+"/", parent+"/")
}
