package main

import (
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
)

//go:embed equivalent.txt
var equivalentList string

// parseReasons reads a list in which each mutation's key is followed by an indented reason.
func parseReasons(list string) map[string]string {
	reasons, key := map[string]string{}, ""
	for line := range strings.Lines(list) {
		switch text := strings.TrimSpace(line); {
		case text == "" || text[0] == '#':
		case line[0] == ' ' || line[0] == '\t':
			reasons[key] = text
		default:
			key = text
		}
	}
	return reasons
}

// score counts the mutants of a package, or of all.
type score struct{ found, survived, equivalent int }

func (s score) String() string {
	share := "-"
	if s.found+s.survived > 0 {
		share = fmt.Sprintf("%.1f%%", 100*float64(s.found)/float64(s.found+s.survived))
	}
	return fmt.Sprintf("%d of %d found (%s), and %d that change no behaviour", s.found, s.found+s.survived, share, s.equivalent)
}

// report lists, by package and line, the mutants that no seed found. A reason counts only for such a one.
func report(w io.Writer, mutations []*mutation, verdicts map[string]verdict, reasons map[string]string) error {
	byPackage := map[string][]*mutation{}
	for _, m := range mutations {
		if _, tried := verdicts[m.key()]; tried {
			byPackage[path.Dir(m.file)] = append(byPackage[path.Dir(m.file)], m)
		}
	}
	var out strings.Builder
	var total score
	for _, pkg := range slices.Sorted(maps.Keys(byPackage)) {
		slices.SortFunc(byPackage[pkg], func(a, b *mutation) int { return cmp.Or(cmp.Compare(a.file, b.file), a.start-b.start) })
		var s score
		var lines string
		for _, m := range byPackage[pkg] {
			v, reason := verdicts[m.key()], cmp.Or(m.noBehaviour, reasons[m.key()])
			switch {
			case v.Seed != 0:
				s.found++
				continue
			case reason != "":
				s.equivalent++
				reason = "no behaviour: " + reason
			case v.Reached == 0:
				s.survived++
				reason = "SURVIVED: no seed reaches it"
			default:
				s.survived++
				reason = fmt.Sprintf("SURVIVED: %d seeds reach it, and it changes the trace of %d", v.Reached, v.Changed)
			}
			lines += fmt.Sprintf("  %s:%d %s\n      %s\n", m.file, m.line, m.change, reason)
		}
		fmt.Fprintf(&out, "%s: %v\n%s", pkg, s, lines)
		total = score{total.found + s.found, total.survived + s.survived, total.equivalent + s.equivalent}
	}
	fmt.Fprintf(&out, "\nIn all: %v.\n", total)
	if left := len(mutations) - total.found - total.survived - total.equivalent; left > 0 {
		fmt.Fprintf(&out, "%d of the %d mutants are not yet tried. The same command goes on with them.\n", left, len(mutations))
	}
	_, err := io.WriteString(w, out.String())
	return err
}
