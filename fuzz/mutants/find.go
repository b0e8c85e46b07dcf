package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/types/typeutil"
)

// maxQuoted is how much of the source a mutation's description quotes.
const maxQuoted = 100

// mutation is one possible change to the source.
type mutation struct {
	// file is relative to the project's root.
	file string
	line int
	// change names the function and says what is done in it, without a position that would move.
	change string
	// noBehaviour says why the change cannot matter to a serving node, where that shows in the syntax.
	noBehaviour string

	// The source from start to end is put between before and after, and %d in before becomes the
	// mutant's number. If there is an operator, it becomes a comma.
	start, end, operator, operatorEnd int
	before, after                     string
	// depth is higher for a mutation that lies inside another.
	depth int
}

// key names the mutation in the list of those that change no behaviour.
func (m *mutation) key() string { return m.file + " " + m.change }

// bounds has, for each operator, what stands for it in package mutant and what its mutant does.
var bounds = map[token.Token]struct{ function, change string }{
	token.LSS: {"Less", "< becomes <="}, token.LEQ: {"AtMost", "<= becomes <"},
	token.GTR: {"Greater", "> becomes >="}, token.GEQ: {"AtLeast", ">= becomes >"},
	token.ADD: {"Plus", "+ 1 is dropped"}, token.SUB: {"Minus", "- 1 is dropped"},
}

// findMutations lists every mutation of the packages that match the pattern, in the order of their source.
func findMutations(root, pattern string) ([]*mutation, error) {
	loaded, err := packages.Load(&packages.Config{Dir: root, Mode: packages.LoadSyntax}, pattern)
	if err != nil {
		return nil, err
	}
	var all []*mutation
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			return nil, errors.New(pkg.Errors[0].Error())
		}
		for _, file := range pkg.Syntax {
			f := finder{info: pkg.TypesInfo, positions: pkg.Fset.File(file.Pos()), seen: map[string]int{}}
			if f.source, err = os.ReadFile(f.positions.Name()); err != nil {
				return nil, err
			}
			if f.file, err = filepath.Rel(root, f.positions.Name()); err != nil {
				return nil, err
			}
			for at := range inspector.New([]*ast.File{file}).Root().Preorder() {
				f.visit(at)
			}
			all = append(all, f.found...)
		}
	}
	return all, nil
}

// finder finds the mutations of one file.
type finder struct {
	file      string
	source    []byte
	positions *token.File
	info      *types.Info
	seen      map[string]int
	found     []*mutation
}

func (f *finder) visit(at inspector.Cursor) {
	switch node := at.Node().(type) {
	case *ast.IfStmt:
		f.add(at.Child(node.Cond), "negated", "mutant.Negate(%d, ", ")")
	case *ast.BinaryExpr:
		if bound, ok := bounds[node.Op]; ok && f.isBound(node) {
			m := f.add(at, bound.change, "mutant."+bound.function+"(%d, ", ")")
			m.operator = f.positions.Offset(node.OpPos)
			m.operatorEnd = m.operator + len(node.Op.String())
		}
	case ast.Stmt:
		if f.canDrop(at) {
			f.add(at, "dropped", "if !mutant.On(%d) { ", " }")
		}
	}
}

// isBound is true of a comparison, and of an integer plus or minus one, unless they are constant.
func (f *finder) isBound(e *ast.BinaryExpr) bool {
	if f.info.Types[e].Value != nil {
		return false
	}
	if e.Op != token.ADD && e.Op != token.SUB {
		return true
	}
	basic, ok := f.info.TypeOf(e).Underlying().(*types.Basic)
	return ok && basic.Info()&types.IsInteger != 0 && f.text(e.Y) == "1"
}

// canDrop is true of a simple statement without which its function still compiles.
func (f *finder) canDrop(at inspector.Cursor) bool {
	switch at.Parent().Node().(type) {
	case *ast.BlockStmt, *ast.CaseClause:
	default:
		return false
	}
	switch node := at.Node().(type) {
	case *ast.ExprStmt:
		return !strings.HasPrefix(f.text(node), "panic(")
	case *ast.AssignStmt:
		return node.Tok != token.DEFINE
	case *ast.IncDecStmt, *ast.DeferStmt:
		return true
	case *ast.ReturnStmt, *ast.BranchStmt:
		branch, ok := at.Parent().Parent().Node().(*ast.IfStmt)
		return ok && branch.Else == nil
	}
	return false
}

func (f *finder) add(at inspector.Cursor, what, before, after string) *mutation {
	node, function := at.Node(), "(package level)"
	for declaration := range at.Enclosing((*ast.FuncDecl)(nil)) {
		function = declaration.Node().(*ast.FuncDecl).Name.Name
	}
	change := fmt.Sprintf("%s: %s: %.*s", function, what, maxQuoted, strings.Join(strings.Fields(f.text(node)), " "))
	change = strings.TrimSpace(change)
	if f.seen[change]++; f.seen[change] > 1 {
		change += fmt.Sprintf(" (%d)", f.seen[change])
	}
	m := &mutation{
		file: f.file, line: f.positions.Line(node.Pos()), change: change, noBehaviour: f.whyNoBehaviour(at),
		start: f.positions.Offset(node.Pos()), end: f.positions.Offset(node.End()), before: before, after: after,
		depth: len(f.found) + 1, // The walk visits what is outside first.
	}
	f.found = append(f.found, m)
	return m
}

// whyNoBehaviour recognizes the code that is there for the simulator, or for a broken invariant.
func (f *finder) whyNoBehaviour(at inspector.Cursor) string {
	for outer := range at.Enclosing((*ast.ExprStmt)(nil), (*ast.IfStmt)(nil)) {
		switch node := outer.Node().(type) {
		case *ast.ExprStmt:
			if f.calls(node, "guard.Guard).Cover") {
				return "it only counts a mark for the simulator"
			}
			if f.calls(node, "assert.Failf") {
				return "it runs only once an invariant is broken"
			}
		case *ast.IfStmt:
			if f.calls(node.Cond, "guard.Guard).DisabledBySimulator") && outer.Child(node.Body).Contains(at) {
				return "it runs only with a safeguard switched off"
			}
			if node.Init == nil && node.Else == nil && len(node.Body.List) == 1 && f.calls(node.Body.List[0], "guard.Guard).Cover") {
				return "it only counts a mark for the simulator"
			}
		}
	}
	return ""
}

// calls reports whether the node is a call of the function whose full name ends so.
func (f *finder) calls(node ast.Node, name string) bool {
	if statement, ok := node.(*ast.ExprStmt); ok {
		node = statement.X
	}
	call, ok := node.(*ast.CallExpr)
	if !ok {
		return false
	}
	callee := typeutil.StaticCallee(f.info, call)
	return callee != nil && strings.HasSuffix(callee.FullName(), name)
}

func (f *finder) text(node ast.Node) string {
	return string(f.source[f.positions.Offset(node.Pos()):f.positions.Offset(node.End())])
}
