package sim_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// What would let the real world into core. A name stands for the packages below it too.
var forbiddenImports = []string{
	"sync", "os", "net", "syscall", "runtime", "unsafe", "context", "weak", "unique", "crypto/rand", "hash/maphash", "io/ioutil",
	"golang.org/x/sync", "golang.org/x/sys", "quipu/node", "quipu/net", "quipu/disk", "quipu/sim", "quipu/invariants", "quipu/cmd",
}

var forbiddenCalls = map[string][]string{
	"time":     {"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker", "Local"},
	"log/slog": {"Default", "Debug", "Info", "Warn", "Error", "Log"},
}

// Of the random packages, only what needs a source of one's own.
var allowedRandom = []string{"Rand", "New", "NewPCG", "Source"}

// impurities lists what a file of core does that the simulator could not repeat.
func impurities(t *testing.T, name string, source any) (found []string) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, name, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	report := func(node ast.Node, what string) {
		found = append(found, fmt.Sprintf("%s:%d: %s", name, positions.Position(node.Pos()).Line, what))
	}
	imported := map[string]string{}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.ImportSpec:
			pkg, _ := strconv.Unquote(node.Path.Value)
			imported[localName(node, pkg)] = pkg
			if isForbidden(pkg, file.Name.Name) {
				report(node, "imports "+pkg)
			}
		case *ast.GoStmt:
			report(node, "starts a goroutine")
		case *ast.ChanType, *ast.SelectStmt, *ast.SendStmt:
			report(node, "uses a channel")
		case *ast.SelectorExpr:
			if x, ok := node.X.(*ast.Ident); ok && isImpure(imported[x.Name], node.Sel.Name) {
				report(node, "uses "+x.Name+"."+node.Sel.Name)
			}
		}
		return true
	})
	return found
}

func localName(spec *ast.ImportSpec, pkg string) string {
	if spec.Name != nil {
		return spec.Name.Name
	}
	return path.Base(strings.TrimSuffix(pkg, "/v2"))
}

func isForbidden(pkg, importer string) bool {
	// Addresses can be parsed without a network, and no result depends on pooled codec state.
	if pkg == "net/netip" || pkg == "sync" && importer == "record" {
		return false
	}
	return slices.ContainsFunc(forbiddenImports, func(f string) bool { return pkg == f || strings.HasPrefix(pkg, f+"/") })
}

func isImpure(pkg, name string) bool {
	if strings.HasPrefix(pkg, "math/rand") {
		return !slices.Contains(allowedRandom, name)
	}
	return pkg == "sync" && name != "Pool" || slices.Contains(forbiddenCalls[pkg], name)
}

func TestCoreKnowsTheWorldOnlyThroughEnv(t *testing.T) {
	files := 0
	err := filepath.WalkDir("../core", func(name string, _ fs.DirEntry, err error) error {
		// A package named like logtest holds helpers for tests.
		if strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") && !strings.HasSuffix(filepath.Dir(name), "test") {
			files++
			for _, impurity := range impurities(t, name, nil) {
				t.Error(impurity)
			}
		}
		return err
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d files: %v", files, err)
	}
}

func TestImpuritiesAreFound(t *testing.T) {
	got := impurities(t, "x.go", `package x
		import ("os"; clock "time"; "math/rand/v2")
		func f(r *rand.Rand, c chan clock.Duration) {
			go g(clock.Now(), rand.IntN(2))
		}`)
	want := []string{"x.go:2: imports os", "x.go:3: uses a channel", "x.go:4: starts a goroutine", "x.go:4: uses clock.Now", "x.go:4: uses rand.IntN"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
