package learn

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rivo/uniseg"
)

// width is the most columns that a line takes, unless one word is wider.
const width = 80

// Passage is a part of a transcript, without its layout.
type Passage struct {
	// Position is the index of the line that brought it about, in [Script.Lines].
	Position int
	Kind     PassageKind
	Text     string
}

// PassageKind says how a passage is to be laid out.
type PassageKind string

// The kinds of passage. The text of a Drawing or a Table is in lines and columns.
const (
	Heading    PassageKind = "heading"
	Step       PassageKind = "step"
	Prose      PassageKind = "prose"
	Event      PassageKind = "event"
	Conclusion PassageKind = "conclusion"
	Path       PassageKind = "path"
	// A Drawing has nothing that a [Picture] lacks, and a Table does.
	Drawing PassageKind = "drawing"
	Table   PassageKind = "table"
)

// transcript lays a transcript out. A blank line parts each block from the one before,
// unless both are items of one list.
type transcript struct {
	out io.Writer
	err error
	// lastBlockKind is the prefix of the block before, or "" at the top.
	lastBlockKind string
	passages      []Passage
	// position is that of the line which is being played.
	position int
}

// row writes a line of a drawing or a table.
func (p *transcript) row(kind PassageKind, text string) {
	if p.line(text); len(p.passages) == 0 || p.passages[len(p.passages)-1].Kind != kind {
		p.passages = append(p.passages, Passage{Position: p.position, Kind: kind})
	}
	p.passages[len(p.passages)-1].Text += strings.TrimRight(strings.TrimPrefix(text, indent), " ") + "\n"
}

func (p *transcript) line(text string) {
	if p.err == nil {
		_, p.err = fmt.Fprintln(p.out, breakable(strings.TrimRight(text, " ")))
	}
}

// block starts a block. It reports whether that is new, or goes on with a list.
func (p *transcript) block(prefix string, isList bool) (isNew bool) {
	if isNew = !isList || p.lastBlockKind != prefix; isNew && p.lastBlockKind != "" {
		p.line("")
	}
	p.lastBlockKind = prefix
	return isNew
}

func (p *transcript) heading(text, underline string) {
	p.block("prose", false)
	p.wrap(Heading, "", text)
	p.line(strings.Repeat(underline, min(uniseg.StringWidth(text), width)))
}

func (p *transcript) paragraph(text string) {
	p.block("prose", false)
	p.wrap(Prose, "", text)
}

func (p *transcript) item(kind PassageKind, prefix, text string) {
	p.block(prefix, true)
	p.wrap(kind, prefix, text)
}

// wrap writes text after a prefix, and indents further lines as far.
func (p *transcript) wrap(kind PassageKind, prefix, text string) {
	p.passages = append(p.passages, Passage{p.position, kind, strings.TrimSpace(breakable(text))})
	line, empty := prefix, true
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return r == ' ' }) {
		if !empty && uniseg.StringWidth(line+" "+word) > width {
			p.line(line)
			line, empty = strings.Repeat(" ", len(prefix)), true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	p.line(line)
}

// noBreakSpace is a space at which a line does not wrap.
const noBreakSpace = "\u00A0"

func unbroken(text string) string { return strings.ReplaceAll(text, " ", noBreakSpace) }

func breakable(text string) string { return strings.ReplaceAll(text, noBreakSpace, " ") }

func pad(text string, columns int) string {
	return text + strings.Repeat(" ", max(columns-uniseg.StringWidth(text), 0))
}

// joinList gives "a, b and c".
func joinList[T any](items []T, and string) string {
	var text strings.Builder
	for i, item := range items {
		if i > 0 && i == len(items)-1 {
			text.WriteString(" " + and + " ")
		} else if i > 0 {
			text.WriteString(", ")
		}
		fmt.Fprint(&text, item)
	}
	return text.String()
}

// formatRecords gives records as a script would, or "nothing".
func formatRecords(records []string) string {
	if len(records) > maxRecords { // those of a load
		return plural(len(records), "record")
	}
	return cmp.Or(strings.Join(records, " "), "nothing")
}

// plural gives "1 record" or "2 records".
func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// formatOffsets names the offsets from first to last.
func formatOffsets[N ~int64](first, last N) string {
	if first == last {
		return fmt.Sprint("offset ", first)
	}
	return fmt.Sprintf("offsets %d-%d", first, last)
}

// formatDuration gives 2m for 2m0s.
func formatDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
