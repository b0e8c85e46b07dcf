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

// nameKind is what a name in a script stands for.
type nameKind string

const (
	aTopic     nameKind = "topic"
	aProducer  nameKind = "producer"
	aReader    nameKind = "reader"
	aGroup     nameKind = "group"
	aMember    nameKind = "member"
	aProcessor nameKind = "processor"
	aWorker    nameKind = "worker"

	aShareGroup  nameKind = "share group"
	aShareMember nameKind = "share member"
)

// lineArgs is the rest of a line, from which a verb takes what it needs. It keeps the
// first error, so a verb's parser needs no error handling of its own.
type lineArgs struct {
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

func newLineArgs(p *parser, v *verb, text string) *lineArgs {
	w := &lineArgs{parser: p, verb: v, text: text, options: map[string]string{}}
	if v.prose {
		if text == "" {
			w.failWithUsage("some text is missing")
		}
		return w
	}
	for _, word := range strings.Fields(equals.ReplaceAllString(text, "=")) {
		name, value, isOption := strings.Cut(word, "=")
		if _, twice := w.options[name]; !isOption {
			w.plain = append(w.plain, word)
		} else if w.options[name] = value; twice {
			w.failf("%.60q is given twice", name)
		}
	}
	return w
}

func (w *lineArgs) failf(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

func (w *lineArgs) failWithUsage(format string, args ...any) {
	w.failf("%s; write: %s %s", fmt.Sprintf(format, args...), w.verb.name, w.verb.usage)
}

func (w *lineArgs) check(err error) {
	if err != nil {
		w.failf("%w", err)
	}
}

// finish refuses whatever the verb has not taken.
func (w *lineArgs) finish() error {
	for _, name := range slices.Sorted(maps.Keys(w.options)) {
		w.failWithUsage("%s has no option %.60q", w.verb.name, name)
	}
	if len(w.plain) > 0 {
		w.failWithUsage("%.40q is one word too many", w.plain[0])
	}
	return w.err
}

func (w *lineArgs) more() bool { return len(w.plain) > 0 && w.err == nil }

// next takes a plain word.
func (w *lineArgs) next(what string) string {
	if len(w.plain) == 0 {
		w.failWithUsage("%s is missing", what)
		return ""
	}
	word := w.plain[0]
	w.plain = w.plain[1:]
	return word
}

// option takes an option, or gives its default.
func (w *lineArgs) option(name, preset string) string {
	value, given := w.options[name]
	if delete(w.options, name); !given {
		return preset
	}
	if value == "" {
		w.failWithUsage("%s has no value", name)
	}
	return value
}

// settings takes the options with a dot in their names, which are the broker's.
func (w *lineArgs) settings() map[string]string {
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
func (w *lineArgs) declare(k nameKind) string {
	name := w.next("a name for the " + string(k))
	switch {
	case !goodName.MatchString(name) || len(name) > maxNameLength:
		w.failf("%.40q cannot be a name: use up to %d small letters, digits, dots and hyphens, starting with a letter", name, maxNameLength)
	case nodesName.MatchString(name) || name == none:
		w.failf("the name %s is reserved", name)
	case w.names[name] != "":
		w.failf("%s is already the name of a %s", name, w.names[name])
	case len(w.names) == maxNames:
		w.failf("a scene can have at most %d names", maxNames)
	}
	w.names[name] = k
	return name
}

// name takes the name of something that has been declared.
func (w *lineArgs) name(kinds ...nameKind) string {
	return w.declared(w.next("the name of a "+joinList(kinds, "or")), kinds...)
}

func (w *lineArgs) declared(name string, kinds ...nameKind) string {
	if k := w.names[name]; k == "" {
		w.failf("this scene has no %s named %.40q", joinList(kinds, "or"), name)
	} else if !slices.Contains(kinds, k) {
		w.failf("%s is a %s, and %s needs a %s", name, k, w.verb.name, joinList(kinds, "or"))
	}
	return name
}

func (w *lineArgs) asNumber(what, text string, least, most int) int {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		w.failf("%s takes a whole number from %d to %d, not %.40q", what, least, most, text)
	}
	return n
}

func (w *lineArgs) number(name string, preset, least, most int) int {
	return w.asNumber(name, w.option(name, strconv.Itoa(preset)), least, most)
}

func (w *lineArgs) asTime(what, text string, least, most time.Duration) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil || d < least || d > most {
		w.failf("%s takes a time with its unit, from %s to %s, not %.40q", what, formatDuration(least), formatDuration(most), text)
	}
	return d
}

func (w *lineArgs) time(name string, preset, least, most time.Duration) time.Duration {
	return w.asTime(name, w.option(name, preset.String()), least, most)
}

func (w *lineArgs) asChoice(what, text string, choices ...string) string {
	if !slices.Contains(choices, text) {
		w.failf("%s takes %s, not %.40q", what, joinList(choices, "or"), text)
	}
	return text
}

// choice takes an option whose default is the first of its values.
func (w *lineArgs) choice(name string, choices ...string) string {
	return w.asChoice(name, w.option(name, choices[0]), choices...)
}

func (w *lineArgs) boolOption(name, preset string) bool {
	return w.asChoice(name, w.option(name, preset), "yes", "no") == "yes"
}

// chargeWait counts simulated time against the script's limit.
func (w *lineArgs) chargeWait(d time.Duration) time.Duration {
	if w.waited += d; w.waited > maxWait {
		w.failf("a script's waits and runs can add up to at most %s; shorten the settings that it waits for", formatDuration(maxWait))
	}
	return d
}

// expandRange writes out a range such as 1..20 or a..e, though not far past the limit of records.
func (w *lineArgs) expandRange(word string) (records []string, isRange bool) {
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
		w.failf("the range %s runs backwards", word)
	}
	for n := first; n <= min(last, first+maxRecords); n++ {
		records = append(records, spell(n))
	}
	return records, true
}

// recordList takes the rest as records: VALUE, KEY:VALUE, KEY:null, or a range.
func (w *lineArgs) recordList() (records []string) {
	for len(records) == 0 && w.err == nil || w.more() && len(records) <= maxRecords {
		word := w.next("a record")
		if spread, isRange := w.expandRange(word); isRange {
			records = append(records, spread...)
			continue
		}
		if uniseg.StringWidth(word) > maxWordWidth || len(word) > 4*maxWordWidth {
			w.failf("a record can have at most %d characters, and %.40q has more", maxWordWidth, word)
		}
		records = append(records, word)
	}
	if w.records += len(records); w.records > maxRecords {
		w.failf("a scene can write at most %d records", maxRecords)
	}
	return records
}
