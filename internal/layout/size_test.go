package layout

import (
	"go/ast"
	"go/types"
	"strings"
	"testing"
)

func TestTypes_HaveAtMost40Methods(t *testing.T) {
	methodCounts := map[string]int{}
	for _, file := range parseSources(t) {
		for _, declaration := range file.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok && function.Recv != nil {
				methodCounts[file.directory+"."+strings.TrimPrefix(types.ExprString(function.Recv.List[0].Type), "*")]++
			}
		}
	}
	for name, count := range methodCounts {
		if count > 40 {
			t.Errorf("%s has %d methods; move one of its jobs to another type", name, count)
		}
	}
	if methodCounts["internal/ratelimit.Reservation"] == 0 {
		t.Error("found no method of Reservation")
	}
}

func TestCommand_MainIsUnder2000Lines(t *testing.T) {
	lineCount := 0
	for _, file := range parseSources(t) {
		if file.directory == "cmd/mcplimit" {
			lineCount += file.positions.File(file.Pos()).LineCount()
		}
	}
	if lineCount == 0 || lineCount >= 2000 {
		t.Errorf("package main has %d lines; its work belongs in internal/cli", lineCount)
	}
}

// The check goes by name, so it misses a function that shares its name with one that the module does use.
func TestFilterPackages_HaveNoCommandOnlyFunction(t *testing.T) {
	declaredIn, useCounts := map[string]string{}, map[string]int{}
	for _, file := range parseSources(t) {
		if !isFilterCode(file.directory) {
			continue
		}
		for node := range ast.Preorder(file.File) {
			switch node := node.(type) {
			case *ast.Ident:
				useCounts[node.Name]++
			case *ast.FuncDecl:
				useCounts[node.Name.Name]--
				// The callbacks in plugin/ and the methods of the SDK's interfaces are called from outside.
				if node.Name.IsExported() && file.directory != "plugin" {
					declaredIn[node.Name.Name] = file.name
				}
			}
		}
	}
	for name, file := range declaredIn {
		if useCounts[name] == 0 {
			t.Errorf("%s: the module never uses %s; move it to the package that does", file, name)
		}
	}
	if len(declaredIn) == 0 {
		t.Error("found no exported function")
	}
}
