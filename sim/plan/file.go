package plan

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a plan's file.
const (
	// MaxFileBytes bounds a plan's file. A generated one has a few thousand bytes.
	MaxFileBytes    = 1 << 20
	maxLineBytes    = 16 << 10
	maxPlanFaults   = 10_000
	maxPlanClients  = 200
	maxPlanReplicas = 3000
	maxKnob         = 10_000_000
)

// defaultHardware is that of a plan whose file names none.
var defaultHardware = Hardware{
	Latency: Duration(500 * time.Microsecond), Disk: Duration(100 * time.Microsecond), Turn: Duration(100 * time.Microsecond), Window: 1 << 20,
}

// File is the content of a .plan file: a plan, and what it is kept to show.
type File struct {
	// About is for people: the bug that the plan found, or the lesson that it teaches.
	About string
	// Without names the safeguards that were off, and Breaks the promise that was
	// then broken. With every safeguard on, a kept plan breaks none.
	Without []string
	Breaks  string
	// Reaches names marks that the plan is there to reach.
	Reaches []string
	Plan    *Plan
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ReadFile reads and checks a plan's file.
func ReadFile(r io.Reader) (*File, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxFileBytes {
		return nil, fmt.Errorf("a plan has at most %d bytes", MaxFileBytes)
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is not text in UTF-8")
	}
	return parseFile(lineEnds.Replace(string(text)))
}

// MissedMarks names the marks that the plan is kept for and a run did not reach.
func (file *File) MissedMarks(reached map[string]int) []string {
	return slices.DeleteFunc(slices.Clone(file.Reaches), func(mark string) bool { return reached[mark] > 0 })
}

// Replace puts a smaller plan in the place of the file's, given the marks that its run reached.
// Of the marks listed so far and those that its faults wait for, the file then lists those reached.
func (file *File) Replace(smaller *Plan, reached map[string]int) {
	marks := file.Reaches
	for _, f := range FlattenFaults(smaller.Faults) {
		marks = append(marks, f.Mark)
	}
	slices.Sort(marks)
	file.Plan, file.Reaches = smaller, slices.DeleteFunc(slices.Compact(marks), func(mark string) bool { return reached[mark] == 0 })
}
