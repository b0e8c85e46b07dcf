package learn

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rivo/uniseg"
)

// kind is what a name in a script stands for.
type kind string

const (
	aTopic     kind = "topic"
	aProducer  kind = "producer"
	aReader    kind = "reader"
	aGroup     kind = "group"
	aMember    kind = "member"
	aProcessor kind = "processor"
	aWorker    kind = "worker"
)

// words is the rest of a line, from which a verb takes what it needs. It keeps the
// first error, so a verb's parser needs no error handling of its own.
type words struct {
	*parser
	verb *verb
	// text is the whole of it. Unless that is prose, it is also split into options,
	// of the form name=value, and plain words.
	text    string
	plain   []string
	options map[string]string
	err     error
}

var equals = regexp.MustCompile(` ?= ?`)

func newWords(p *parser, v *verb, text string) *words {
	w := &words{parser: p, verb: v, text: text, options: map[string]string{}}
	if v.prose {
		if text == "" {
			w.misused("some text is missing")
		}
		return w
	}
	for _, word := range strings.Fields(equals.ReplaceAllString(text, "=")) {
		name, value, isOption := strings.Cut(word, "=")
		if _, twice := w.options[name]; !isOption {
			w.plain = append(w.plain, word)
		} else if w.options[name] = value; twice {
			w.wrong("%.60q is given twice", name)
		}
	}
	return w
}

func (w *words) wrong(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

func (w *words) misused(format string, args ...any) {
	w.wrong("%s; write: %s %s", fmt.Sprintf(format, args...), w.verb.name, w.verb.usage)
}

func (w *words) check(err error) {
	if err != nil {
		w.wrong("%w", err)
	}
}

// finish refuses whatever the verb has not taken.
func (w *words) finish() error {
	for _, name := range slices.Sorted(maps.Keys(w.options)) {
		w.misused("%s has no option %.60q", w.verb.name, name)
	}
	if len(w.plain) > 0 {
		w.misused("%.40q is one word too many", w.plain[0])
	}
	return w.err
}

func (w *words) more() bool { return len(w.plain) > 0 && w.err == nil }

// next takes a plain word.
func (w *words) next(what string) string {
	if len(w.plain) == 0 {
		w.misused("%s is missing", what)
		return ""
	}
	word := w.plain[0]
	w.plain = w.plain[1:]
	return word
}

// option takes an option, or gives its default.
func (w *words) option(name, preset string) string {
	value, given := w.options[name]
	if delete(w.options, name); !given {
		return preset
	}
	if value == "" {
		w.misused("%s has no value", name)
	}
	return value
}

// settings takes the options with a dot in their names, which are the broker's.
func (w *words) settings() map[string]string {
	taken := map[string]string{}
	for name, value := range w.options {
		if strings.Contains(name, ".") {
			taken[name] = value
			delete(w.options, name)
		}
	}
	return taken
}

var (
	goodName    = regexp.MustCompile(`^[a-z][a-z0-9.-]*$`)
	nodesName   = regexp.MustCompile(`^n[0-9]+$`)
	numberRange = regexp.MustCompile(`^([0-9]{1,6})\.\.([0-9]{1,6})$`)
	letterRange = regexp.MustCompile(`^[a-z]\.\.[a-z]$`)
)

// declare takes a name that is new in the scene.
func (w *words) declare(k kind) string {
	name := w.next("a name for the " + string(k))
	switch {
	case !goodName.MatchString(name) || len(name) > maxNameLength:
		w.wrong("%.40q cannot be a name: use up to %d small letters, digits, dots and hyphens, starting with a letter", name, maxNameLength)
	case nodesName.MatchString(name) || name == none:
		w.wrong("the name %s is reserved", name)
	case w.names[name] != "":
		w.wrong("%s is already the name of a %s", name, w.names[name])
	case len(w.names) == maxNames:
		w.wrong("a scene can have at most %d names", maxNames)
	}
	w.names[name] = k
	return name
}

// name takes the name of something that has been declared.
func (w *words) name(kinds ...kind) string {
	return w.declared(w.next("the name of a "+list(kinds, "or")), kinds...)
}

func (w *words) declared(name string, kinds ...kind) string {
	if k := w.names[name]; k == "" {
		w.wrong("this scene has no %s named %.40q", list(kinds, "or"), name)
	} else if !slices.Contains(kinds, k) {
		w.wrong("%s is a %s, and %s needs a %s", name, k, w.verb.name, list(kinds, "or"))
	}
	return name
}

func (w *words) asNumber(what, text string, least, most int) int {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		w.wrong("%s takes a whole number from %d to %d, not %.40q", what, least, most, text)
	}
	return n
}

func (w *words) number(name string, preset, least, most int) int {
	return w.asNumber(name, w.option(name, strconv.Itoa(preset)), least, most)
}

func (w *words) asTime(what, text string, least, most time.Duration) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil || d < least || d > most {
		w.wrong("%s takes a time with its unit, from %s to %s, not %.40q", what, brief(least), brief(most), text)
	}
	return d
}

func (w *words) time(name string, preset, least, most time.Duration) time.Duration {
	return w.asTime(name, w.option(name, preset.String()), least, most)
}

func (w *words) asChoice(what, text string, choices ...string) string {
	if !slices.Contains(choices, text) {
		w.wrong("%s takes %s, not %.40q", what, list(choices, "or"), text)
	}
	return text
}

// choice takes an option whose default is the first of its values.
func (w *words) choice(name string, choices ...string) string {
	return w.asChoice(name, w.option(name, choices[0]), choices...)
}

func (w *words) yes(name, preset string) bool {
	return w.asChoice(name, w.option(name, preset), "yes", "no") == "yes"
}

// waiting counts simulated time against the script's limit.
func (w *words) waiting(d time.Duration) time.Duration {
	if w.waited += d; w.waited > maxWait {
		w.wrong("a script's waits and runs can add up to at most %s; shorten the settings that it waits for", brief(maxWait))
	}
	return d
}

// spread writes out a range such as 1..20 or a..e, though not far past the limit of records.
func (w *words) spread(word string) (records []string, isRange bool) {
	var first, last int
	spell := strconv.Itoa
	if bounds := numberRange.FindStringSubmatch(word); bounds != nil {
		first, _ = strconv.Atoi(bounds[1]) // The pattern has checked both.
		last, _ = strconv.Atoi(bounds[2])
	} else if letterRange.MatchString(word) {
		first, last, spell = int(word[0]), int(word[3]), func(letter int) string { return fmt.Sprintf("%c", letter) }
	} else {
		return nil, false
	}
	if first > last {
		w.wrong("the range %s runs backwards", word)
	}
	for n := first; n <= min(last, first+maxRecords); n++ {
		records = append(records, spell(n))
	}
	return records, true
}

// recordList takes the rest as records: VALUE, KEY:VALUE, KEY:null, or a range.
func (w *words) recordList() (records []string) {
	for len(records) == 0 && w.err == nil || w.more() && len(records) <= maxRecords {
		word := w.next("a record")
		if spread, isRange := w.spread(word); isRange {
			records = append(records, spread...)
			continue
		}
		if uniseg.StringWidth(word) > maxWordWidth || len(word) > 4*maxWordWidth {
			w.wrong("a record can have at most %d characters, and %.40q has more", maxWordWidth, word)
		}
		records = append(records, word)
	}
	if w.records += len(records); w.records > maxRecords {
		w.wrong("a scene can write at most %d records", maxRecords)
	}
	return records
}
