package docs_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	// sourcePath finds `core/storage/log`, `core/storage/log/writer.go` and `core/storage/log/writer.go:Append`.
	sourcePath = regexp.MustCompile("`((?:core|sim|node|net|disk|invariants|cmd|fuzz|docs)/[a-z0-9_/-]*(?:\\.go)?)(?::(\\w+))?`")
	link       = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug  = regexp.MustCompile(`[^a-z0-9 _-]`)
)

func eachPage(t *testing.T, check func(page, text string)) {
	t.Helper()
	pages, err := filepath.Glob("*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	for _, page := range append(pages, "deploy/README.md", "../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		check(page, string(text))
	}
}

func TestWhatThePagesNameExists(t *testing.T) {
	eachPage(t, func(page, text string) {
		for _, found := range sourcePath.FindAllStringSubmatch(text, -1) {
			if err := declares(filepath.Join("..", found[1]), found[2]); err != nil {
				t.Errorf("%s names %s: %v", page, found[0], err)
			}
		}
	})
}

// declares checks that a path exists and, given a name, that the file declares it.
func declares(path, name string) error {
	if _, err := os.Stat(path); err != nil || name == "" {
		return err
	}
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	var names []*ast.Ident
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			names = append(names, node.Name)
			return false
		case *ast.TypeSpec:
			names = append(names, node.Name)
		case *ast.ValueSpec:
			names = append(names, node.Names...)
		}
		return true
	})
	for _, declared := range names {
		if declared.Name == name {
			return nil
		}
	}
	return fmt.Errorf("the file declares no %s", name)
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	eachPage(t, func(page, text string) {
		for _, found := range link.FindAllStringSubmatch(text, -1) {
			target := page
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			if err := hasHeading(target, found[2]); err != nil {
				t.Errorf("%s has the link %s: %v", page, found[0][1:], err)
			}
		}
	})
}

func hasHeading(path, slug string) error {
	if _, err := os.Stat(path); err != nil || slug == "" {
		return err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for _, found := range heading.FindAllStringSubmatch(string(text), -1) {
		if strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-") == slug {
			return nil
		}
	}
	return fmt.Errorf("%s has no such heading", path)
}
