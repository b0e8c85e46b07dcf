package playground

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"quipu/sim"
	"quipu/sim/learn"
)

// view is all that the template shows.
type view struct {
	// Script is what the buttons add their lines to. Source is what can be edited: the same, or a whole lesson.
	Script, Source string
	// Lesson and Step are those being shown if InLesson is set, and otherwise those that the learner came from.
	Lesson, Question string
	InLesson         bool
	Step, Steps      int
	Previous, Next   string
	NextLesson       string
	Undo             string
	Picture          *learn.Picture
	// Passages are those of the lesson's step, or the prose of a learner's script. Latest is what its last action brought about.
	Passages, Latest []learn.Passage
	Lines            []playedLine
	// Challenge says that the script began as the first scene.
	Challenge bool

	// Error is why the script was Refused or did not play to its end, and Mend leads to it without the line at fault.
	Error, Mend string
	Refused     bool
	// Exercise has the expectations at the script's end, and Unmet says why they do not hold yet.
	Exercise, Unmet string
}

// playedLine is an action, and what came of it.
type playedLine struct {
	learn.Line
	Events []learn.Passage
	Failed bool
}

// newView plays what a request asks for, unless there is an error about the request.
func newView(r request, err error) *view {
	v := &view{Script: r.script, Source: r.script, Lesson: r.lesson, Step: r.step}
	switch {
	case err != nil:
	case r.hasScript:
		err = v.playScript(r)
	default:
		err = v.playLesson()
	}
	if err != nil {
		v.Error, v.Refused = err.Error(), v.Lines == nil
	}
	if wrong, ok := errors.AsType[*learn.LineError](err); ok && r.hasScript {
		v.Mend = r.linkTo(withoutLineNumber(r.script, wrong.Line))
	}
	return v
}

func (v *view) playScript(r request) error {
	if shorter, ok := withoutLastLine(r.script); ok && len(r.script) <= learn.MaxScriptBytes {
		v.Undo = r.linkTo(shorter)
	}
	script, err := learn.Parse([]byte(r.script))
	if err != nil {
		return err
	}
	passages, err := v.play(script)
	lines, expectations := splitExercise(r.script)
	v.Question, v.Challenge, v.Exercise = script.Question, strings.HasPrefix(r.script, firstScene), strings.TrimSpace(strings.Join(expectations, "\n"))
	all := script.Lines()
	for _, p := range passages {
		if line := all[p.Position]; line.Prose && p.Text != script.Question {
			v.Passages = append(v.Passages, p)
		}
	}
	for _, line := range v.Lines {
		if line.Number <= len(lines) {
			v.Latest = line.Events
		}
	}
	if wrong, ok := errors.AsType[*learn.LineError](err); ok && errors.Is(err, learn.ErrUnmet) && wrong.Line > len(lines) {
		v.Unmet = wrong.Err.Error()
		return nil
	}
	return err
}

func (v *view) playLesson() error {
	lesson, err := learn.Lesson(v.Lesson)
	if err != nil {
		return err
	}
	stops := append([]int{0}, lesson.Stops()...)
	if v.Steps = len(stops) - 1; v.Step > v.Steps {
		return fmt.Errorf("the lesson %s has %d steps", v.Lesson, v.Steps)
	}
	soFar := lesson.Prefix(stops[v.Step])
	passages, err := v.play(soFar)
	source, _ := learn.Source(v.Lesson) // Lesson has read it.
	v.InLesson, v.Question, v.Script, v.Source = true, lesson.Question, soFar.LastScene(), string(source)
	for _, p := range passages {
		if p.Position >= stops[v.Step-1] && p.Text != lesson.Question {
			v.Passages = append(v.Passages, p)
		}
	}
	if v.Step > 1 {
		v.Previous = link("lesson", v.Lesson, "step", v.Step-1)
	}
	names := learn.Names()
	if next := slices.Index(names, v.Lesson) + 1; v.Step < v.Steps {
		v.Next = link("lesson", v.Lesson, "step", v.Step+1)
	} else if next < len(names) {
		v.NextLesson = names[next]
	}
	return err
}

// play sets the picture, and the lines of the last scene.
func (v *view) play(script *learn.Script) ([]learn.Passage, error) {
	result, err := script.Play(io.Discard, learn.Options{Picture: true})
	wrong, failed := errors.AsType[*learn.LineError](err)
	events := map[int][]learn.Passage{}
	for _, p := range result.Passages {
		if p.Kind != learn.Drawing {
			events[p.Position] = append(events[p.Position], p)
		}
	}
	v.Picture, v.Lines = result.Picture, []playedLine{}
	for i, line := range script.Lines() {
		if firstWord(line.Text) == "scene" && (!failed || line.Number < wrong.Line) {
			v.Lines = v.Lines[:0]
		} else if !line.Prose {
			v.Lines = append(v.Lines, playedLine{line, events[i], failed && line.Number == wrong.Line})
		}
	}
	return result.Passages, err
}

// Clock is the simulated time.
func (v *view) Clock() time.Duration { return v.Picture.Time.Round(100 * time.Millisecond) }

// Safeguard is one that can be switched off.
type Safeguard struct {
	sim.Safeguard
	Off bool
}

// Safeguards lists them all.
func (v *view) Safeguards() (all []Safeguard) {
	for _, s := range sim.Safeguards() {
		all = append(all, Safeguard{s, slices.Contains(v.Picture.Without, s.Name)})
	}
	return all
}

// Verbs is all that a script can say.
func (*view) Verbs() []learn.Term {
	verbs, _ := learn.Vocabulary()
	return verbs
}

// Lessons gives each lesson's name and question.
func (*view) Lessons() []learn.Term { return lessons() }

var lessons = sync.OnceValue(func() (all []learn.Term) {
	for _, name := range learn.Names() {
		if script, err := learn.Lesson(name); err == nil { // A test has played them all.
			all = append(all, learn.Term{Form: name, Meaning: script.Question})
		}
	}
	return all
})

// explain says what a line's verb does.
func explain(line string) string {
	verbs, _ := learn.Vocabulary()
	for _, verb := range verbs {
		if firstWord(verb.Form) == firstWord(line) {
			return verb.Meaning
		}
	}
	return ""
}
