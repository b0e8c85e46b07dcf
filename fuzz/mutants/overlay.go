package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

var packageClause = regexp.MustCompile(`(?m)^package \w+`)

// build compiles a main package of the module in folder, with the mutations of the files under root
// numbered from 1. It gives the binary's path, which is in scratch.
func build(root, folder, main string, mutations []*mutation, scratch string) (string, error) {
	edits := map[string][]edit{}
	for i, m := range mutations {
		edits[m.file] = append(edits[m.file], m.edits(i+1)...)
	}
	replace := map[string]string{}
	for file, list := range edits {
		original, mutated := filepath.Join(root, file), filepath.Join(scratch, strconv.Itoa(len(replace))+".go")
		source, err := os.ReadFile(original)
		if err != nil {
			return "", err
		}
		if err := os.WriteFile(mutated, rewrite(source, list), 0o644); err != nil {
			return "", err
		}
		replace[original] = mutated
	}
	overlay, binary := filepath.Join(scratch, "overlay.json"), filepath.Join(scratch, "runner")
	encoded, _ := json.Marshal(map[string]any{"Replace": replace}) // Strings always encode.
	if err := os.WriteFile(overlay, encoded, 0o644); err != nil {
		return "", err
	}
	if out, err := exec.Command("go", "build", "-C", folder, "-buildvcs=false", "-overlay", overlay, "-o", binary, main).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the mutants: %w\n%s", err, out)
	}
	return binary, nil
}

// edit replaces the source from start to end. Edits at one place are made by rank.
type edit struct {
	start, end, rank int
	text             string
}

// edits are ranked so that mutations nest: at one place, an inner one closes first and opens last.
func (m *mutation) edits(number int) []edit {
	list := []edit{{m.start, m.start, m.depth, fmt.Sprintf(m.before, number)}, {m.end, m.end, -m.depth, m.after}}
	if m.operator > 0 {
		list = append(list, edit{m.operator, m.operatorEnd, 0, ","})
	}
	return list
}

// rewrite makes the edits and imports package mutant. Every line keeps its number.
func rewrite(source []byte, edits []edit) (mutated []byte) {
	clause := packageClause.FindIndex(source)[1]
	edits = append(edits, edit{clause, clause, 0, `; import "quipu/fuzz/mutants/mutant"`})
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Or(a.start-b.start, a.rank-b.rank) })
	copied := 0
	for _, e := range edits {
		mutated = append(append(mutated, source[copied:e.start]...), e.text...)
		copied = e.end
	}
	return append(mutated, source[copied:]...)
}
