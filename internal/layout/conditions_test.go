package layout

import (
	"go/ast"
	"testing"
)

// A reader looks only for the condition in the first line of an if or a switch, and misses an assignment there.
// No linter has this rule.
func TestConditions_AssignNoField(t *testing.T) {
	conditionCount := 0
	for _, file := range parseSources(t) {
		for node := range ast.Preorder(file.File) {
			var first ast.Stmt
			switch node := node.(type) {
			case *ast.IfStmt:
				first = node.Init
			case *ast.SwitchStmt:
				first = node.Init
			default:
				continue
			}
			conditionCount++
			if assignsField(first) {
				t.Errorf("%s: give the assignment a line of its own", file.positions.Position(node.Pos()))
			}
		}
	}
	if conditionCount == 0 {
		t.Error("found no condition")
	}
}

func assignsField(statement ast.Stmt) bool {
	var targets []ast.Expr
	switch statement := statement.(type) {
	case *ast.AssignStmt:
		targets = statement.Lhs
	case *ast.IncDecStmt:
		targets = []ast.Expr{statement.X}
	}
	for _, target := range targets {
		if _, isVariable := target.(*ast.Ident); !isVariable {
			return true
		}
	}
	return false
}
