// Package docs_test keeps the tables in these pages the same as those in the
// code. After a change, run: go test ./docs -update
package docs_test

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the tables instead of checking them")

// table is rows of cells, the first of them the heading.
type table [][]string

func (rows table) String() string {
	var text strings.Builder
	for i, cells := range rows {
		text.WriteString("| " + strings.Join(cells, " | ") + " |\n")
		if i == 0 {
			text.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
		}
	}
	return text.String()
}

// checkTable compares the rows with what stands between the page's marks of that name.
func checkTable(t *testing.T, page, name string, rows table) {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	opening, closing := "<!-- table: "+name+" -->\n", "<!-- end -->"
	before, rest, _ := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), opening)
	got, after, marked := strings.Cut(rest, closing)
	if !marked {
		t.Fatalf("%s has no place for the table %q", page, name)
	}
	if *update {
		if err := os.WriteFile(page, []byte(before+opening+rows.String()+closing+after), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(rows.String(), got); diff != "" {
		t.Errorf("%s is out of date; run go test ./docs -update\n%s", page, diff)
	}
}
