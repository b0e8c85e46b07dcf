package playground

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"quipu/sim/learn"
)

// firstScene is where a learner begins.
const firstScene = `cluster nodes=3
topic orders
producer hasty orders acks=1
producer careful orders acks=all
reader billing orders
group shipping orders
write careful a b
`

// request is what a URL asks for.
type request struct {
	// script is the learner's own, if hasScript is set. Otherwise the lesson is shown.
	script    string
	hasScript bool
	// added says that the URL had a line for the script, which now has it.
	added bool
	// lesson, unless empty, is shown up to its step. With a script it is where the learner came from.
	lesson string
	step   int
}

func parseRequest(query string) (request, error) {
	values, err := url.ParseQuery(query)
	if err != nil {
		return request{}, fmt.Errorf("the link is damaged, perhaps cut short: %w", err)
	}
	r := request{hasScript: values.Has("script"), lesson: values.Get("lesson"), step: 1}
	if r.script, err = learn.Decode([]byte(values.Get("script"))); err != nil {
		return request{}, err
	}
	if values.Has("lesson") {
		if _, err := learn.Source(r.lesson); err != nil {
			return request{}, err
		}
	} else if !r.hasScript {
		r.script, r.hasScript = firstScene, true
	}
	if values.Has("step") {
		if r.step, err = strconv.Atoi(values.Get("step")); err != nil || r.step < 1 {
			return request{}, fmt.Errorf("a step is a whole number from 1, not %.40q", values.Get("step"))
		}
	}
	if r.added = r.hasScript && values.Has("do"); r.added {
		r.script = withLine(r.script, values.Get("do"))
	}
	return r, nil
}

// link makes a URL of names and values in turn.
func link(pairs ...any) string {
	values := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		values.Set(fmt.Sprint(pair[0]), fmt.Sprint(pair[1]))
	}
	return "/?" + values.Encode()
}

// linkTo is the URL of another script, which remembers the lesson that this one came from.
func (r request) linkTo(script string) string {
	if r.lesson == "" {
		return link("script", script)
	}
	return link("script", script, "lesson", r.lesson, "step", r.step)
}

// splitExercise parts a script's lines from the expectations at its end. Those are an exercise:
// the learner's lines go before them.
func splitExercise(script string) (lines, expectations []string) {
	lines = strings.Split(strings.TrimRight(script, " \t\n"), "\n")
	end := len(lines)
	for end > 0 && slices.Contains([]string{"expect", ""}, firstWord(lines[end-1])) {
		end--
	}
	return lines[:end:end], lines[end:]
}

func firstWord(line string) string {
	for word := range strings.FieldsSeq(line) {
		return word
	}
	return ""
}

func joinLines(parts ...[]string) string { return strings.Join(slices.Concat(parts...), "\n") + "\n" }

// withLine adds a line to a script. A new expectation goes after those that there are.
func withLine(script, line string) string {
	lines, expectations := splitExercise(script)
	switch line = strings.TrimSpace(line); firstWord(line) {
	case "":
		return script
	case "expect":
		return joinLines(lines, expectations, []string{line})
	}
	return joinLines(lines, []string{line}, expectations)
}

// withoutLastLine undoes withLine. It reports false where only the setting up of the first scene
// is left, or one line, or a loop.
func withoutLastLine(script string) (string, bool) {
	lines, expectations := splitExercise(script)
	last := len(lines) - 1
	for last > 0 && strings.HasPrefix(firstWord(lines[last]), "|") {
		last--
	}
	if last < 1 || firstWord(lines[last]) == "end" || joinLines(lines) == firstScene {
		return "", false
	}
	return joinLines(lines[:last], expectations), true
}

// withoutLineNumber takes out the line of that number, and its continuations.
func withoutLineNumber(script string, number int) string {
	lines := strings.Split(script, "\n")
	end := min(number, len(lines))
	for end < len(lines) && strings.HasPrefix(firstWord(lines[end]), "|") {
		end++
	}
	return strings.Join(slices.Delete(lines, min(number-1, end), end), "\n")
}
