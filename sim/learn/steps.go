package learn

import (
	"slices"
	"strings"
)

// Line is a line of a script, with its loop written out.
type Line struct {
	// Number is its place in the source.
	Number int
	Text   string
	Prose  bool
}

// Lines gives the script's lines in the order in which they are played.
func (s *Script) Lines() (all []Line) {
	for _, step := range s.steps {
		all = append(all, Line{step.number, step.String(), step.isProse()})
	}
	return all
}

func (l line) String() string { return strings.TrimSpace(l.verb + " " + l.rest) }

// Stops gives the places at which a reader may stop to look, each as a count of lines: where a
// step or a scene ends, where the script goes on after a drawing, and at its end.
func (s *Script) Stops() (stops []int) {
	acted, drawn := false, false
	for i, step := range s.steps {
		begins := slices.Contains([]string{"scene", "step", "rule"}, step.verb)
		acts := !step.isProse() && !slices.Contains([]string{"cluster", "show", "outcome", "expect"}, step.verb)
		if acted && (begins || drawn && acts) {
			stops, acted, drawn = append(stops, i), false, false
		}
		acted, drawn = acted || acts || step.verb == "show", drawn || step.verb == "show"
	}
	return append(stops, len(s.steps))
}

// Prefix is the script's first lines, so many of them.
func (s *Script) Prefix(lines int) *Script {
	prefix := *s
	prefix.steps = s.steps[:lines]
	return &prefix
}

// LastScene is the source of a script that ends in the same state. It has only the actions of the
// last scene, without its expectations, so that it can be changed freely.
func (s *Script) LastScene() string {
	var source strings.Builder
	for _, step := range s.steps {
		if step.verb == "scene" {
			source.Reset()
		} else if !step.isProse() && step.verb != "expect" {
			source.WriteString(step.String() + "\n")
		}
	}
	return source.String()
}
