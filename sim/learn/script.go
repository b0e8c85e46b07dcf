package learn

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxScriptBytes is the size of the largest script.
const MaxScriptBytes = 64 << 10

// The other limits of a script, which docs/lessons.md lists.
const (
	maxLines      = 1000 // with loops written out
	maxLineBytes  = 4000
	maxScenes     = 16
	maxNames      = 16 // in a scene
	maxNameLength = 14
	maxRecords    = 200 // written in a scene
	maxWordWidth  = 16  // of a record
	maxNodes      = 5
	maxPartitions = 8
	maxLoad       = 20_000        // records offered by all loads
	maxWait       = 2 * time.Hour // in all waits and runs
	// maxEffort bounds what the others cannot, such as timers that are set very short.
	// It counts simulated events, and records that are looked at.
	maxEffort = 1_000_000
)

// Script is a lesson that has been checked.
type Script struct {
	// Question is what the lesson asks.
	Question string
	// References are the code that enforces its rule.
	References []Reference

	steps []step
	// actions are the lines that are not prose, as they were written.
	actions     []line
	suggestions []suggestion
}

// step is what one line does.
type step struct {
	line
	act action
}

// An action is given the play so far. It reports trouble with [player.fail].
type action func(*player)

// LineError is something wrong with one line of a script.
type LineError struct {
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// line is a verb and the rest, with any continuation lines.
type line struct {
	number     int
	verb, rest string
}

func (l line) errorf(format string, args ...any) error {
	return &LineError{Line: l.number, Err: fmt.Errorf(format, args...)}
}

func (l line) tooLong() error {
	return l.errorf("a line can have at most %d bytes, with its continuations", maxLineBytes)
}

// Parse reads and checks a script. An error about one line is a [*LineError].
func Parse(source []byte) (*Script, error) {
	if len(source) > MaxScriptBytes {
		return nil, fmt.Errorf("a script can have at most %d bytes", MaxScriptBytes)
	}
	text, err := Decode(source)
	if err != nil {
		return nil, err
	}
	lines, err := splitLines(text)
	if err != nil {
		return nil, err
	}
	script := &Script{actions: slices.DeleteFunc(slices.Clone(lines), line.isProse)}
	if lines, err = unroll(lines); err != nil {
		return nil, err
	}
	if len(lines) == 0 {
		return nil, errors.New("the script is empty")
	}
	p := &parser{script: script, scope: newScope()}
	for _, l := range lines {
		if err := p.parseLine(l); err != nil {
			return nil, err
		}
	}
	return p.script, nil
}

// Decode gives a script's file as text, without a byte order mark, and with \n for every line end.
func Decode(source []byte) (string, error) {
	text, _, err := transform.Bytes(encoding.BOMOverride(transform.Nop), source)
	return lineEnd.ReplaceAllString(string(text), "\n"), err
}

var lineEnd = regexp.MustCompile(`\r\n?`)

// splitLines drops what is only for the eye, and joins each continuation to its line.
func splitLines(source string) (lines []line, err error) {
	for i, text := range strings.Split(source, "\n") {
		l := line{number: i + 1}
		if !utf8.ValidString(text) {
			return nil, l.errorf("this is not UTF-8; save the script in that encoding")
		}
		text = strings.Join(strings.Fields(text), " ")
		if at := strings.IndexFunc(text, unprintable); at >= 0 {
			r, _ := utf8.DecodeRuneInString(text[at:])
			return nil, l.errorf("the character %U cannot be shown", r)
		}
		switch more, continues := strings.CutPrefix(text, "|"); {
		case text == "" || text[0] == '#':
		case continues && len(lines) == 0:
			return nil, l.errorf("| continues a line, and there is none before it")
		case continues:
			last := &lines[len(lines)-1]
			last.rest = strings.TrimSpace(last.rest + " " + strings.TrimSpace(last.withoutComment(more)))
		default:
			l.verb, l.rest, _ = strings.Cut(text, " ")
			l.rest = strings.TrimSpace(l.withoutComment(l.rest))
			lines = append(lines, l)
		}
		if n := len(lines); n > 0 && len(lines[n-1].rest) > maxLineBytes {
			return nil, lines[n-1].tooLong()
		}
	}
	return lines, nil
}

func unprintable(r rune) bool {
	const zeroWidthJoiner = '\u200D' // some emoji are spelled with it
	return !unicode.IsGraphic(r) && r != zeroWidthJoiner
}

func (l line) isProse() bool {
	v := findVerb(l.verb)
	return v != nil && v.prose
}

// withoutComment cuts a comment off some of the line's text. Prose has none.
func (l line) withoutComment(text string) string {
	if !l.isProse() {
		text, _, _ = strings.Cut(" "+text, " #")
	}
	return text
}

var variable = regexp.MustCompile(`^[a-z]+$`)

// unroll writes each "for NAME in VALUE... / end" out.
func unroll(lines []line) (all []line, err error) {
	for len(lines) > 0 {
		l := lines[0]
		switch lines = lines[1:]; l.verb {
		case "end":
			return nil, l.errorf("this end has no for")
		case "for":
			length := slices.IndexFunc(lines, func(l line) bool { return l.verb == "end" || l.verb == "for" })
			switch {
			case length < 0:
				return nil, l.errorf("this for has no end")
			case lines[length].verb == "for":
				return nil, lines[length].errorf("the for on line %d needs its end first", l.number)
			case lines[length].rest != "":
				return nil, lines[length].errorf("end stands alone on its line")
			}
			if all, err = repeat(all, l, lines[:length]); err != nil {
				return nil, err
			}
			lines = lines[length+1:]
		default:
			all = append(all, l)
		}
		if len(all) > maxLines {
			return nil, l.errorf("a script can have at most %d lines, with its loops written out", maxLines)
		}
	}
	return all, nil
}

var mention = regexp.MustCompile(`\$[a-z]+`)

// repeat appends a loop's body once for each value, though not far past the limit.
func repeat(all []line, head line, body []line) ([]line, error) {
	words := strings.Fields(head.rest)
	if len(words) < 3 || words[1] != "in" || !variable.MatchString(words[0]) {
		return nil, head.errorf("write: for NAME in VALUE..., with a name of small letters")
	}
	for _, value := range words[2:] {
		if len(value) > 2*maxWordWidth {
			return nil, head.errorf("a value can have at most %d bytes", 2*maxWordWidth)
		}
		for _, l := range body {
			if len(all) > maxLines {
				return all, nil
			}
			l.rest = mention.ReplaceAllStringFunc(l.rest, func(name string) string {
				if name[1:] == words[0] {
					return value
				}
				return name
			})
			if all = append(all, l); len(l.rest) > maxLineBytes {
				return nil, l.tooLong()
			}
		}
	}
	return all, nil
}

// parser turns lines into steps.
type parser struct {
	script *Script
	// What the lines so far have asked for.
	scenes, offered int
	waited          time.Duration
	*scope
}

// scope is what a scene's lines have declared so far.
type scope struct {
	nodes   int
	names   map[string]nameKind
	records int
	// without names the safeguards that are off. The cluster starts only when all lines have been read.
	without []string
	// mentionsController says that some line names that role, or asks about it.
	mentionsController bool
}

func newScope() *scope { return &scope{names: map[string]nameKind{}} }

func (p *parser) parseLine(l line) error {
	v := findVerb(l.verb)
	if v == nil {
		return l.errorf("%.40q is no verb; a line starts with # or | or one of: %s", l.verb, strings.Join(verbNames(), ", "))
	}
	if !v.prose && v.name != "cluster" && p.nodes == 0 {
		return l.errorf("%s needs a cluster: start the scene with a line such as \"cluster nodes=3\"", v.name)
	}
	w := newLineArgs(p, v, l.rest)
	act := v.parse(w)
	if err := w.finish(); err != nil {
		return &LineError{Line: l.number, Err: err}
	}
	p.script.steps = append(p.script.steps, step{l, act})
	return nil
}
