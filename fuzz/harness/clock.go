package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	// A node reads the time of day in this file, by this expression.
	clockFile, clockReading = "node/internal/loop/clock.go", "now.UnixMilli()"

	shiftVariable = "TEST_CLOCK_SHIFT"
	shiftSource   = `package loop

import ("os"; "time")

var shift, _ = time.ParseDuration(os.Getenv("` + shiftVariable + `"))
`
)

// SetClock has the node take the present moment for another, from its next start on.
// Its time of day runs on from there, across restarts.
//
// A Go program reads the clock without the C library, so nothing can be preloaded to
// deceive it. The node instead runs a build of this tree in which that one reading is shifted.
func (n *Node) SetClock(to time.Time) {
	n.t.Helper()
	binary, err := buildShifted()
	if err != nil {
		n.t.Fatal(err)
	}
	n.Binary, n.Wrapper = binary, []string{"env", fmt.Sprintf("%s=%v", shiftVariable, time.Until(to))}
}

var buildShifted = sync.OnceValues(func() (string, error) {
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	original := filepath.Join(root, clockFile)
	source, err := os.ReadFile(original)
	if err != nil || strings.Count(string(source), clockReading) != 1 {
		return "", errors.Join(fmt.Errorf("cannot shift a node's clock: %s no longer has one %s", clockFile, clockReading), err)
	}
	clock, shift, overlay := filepath.Join(scratch, "clock.go"), filepath.Join(scratch, "shift.go"), filepath.Join(scratch, "overlay.json")
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{original: clock, filepath.Join(filepath.Dir(original), "shift.go"): shift}})
	if err = errors.Join(err,
		os.WriteFile(clock, []byte(strings.Replace(string(source), clockReading, "now.Add(shift).UnixMilli()", 1)), 0o644),
		os.WriteFile(shift, []byte(shiftSource), 0o644),
		os.WriteFile(overlay, replacements, 0o644),
	); err != nil {
		return "", err
	}
	return buildAs("quipu-shifted", "-overlay", overlay)
})
