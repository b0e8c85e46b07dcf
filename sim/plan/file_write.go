package plan

import (
	"fmt"
	"io"
	"strconv"
	"strings"
)

// aboutWidth is where the lines about a plan are broken.
const aboutWidth = 110

// positionalFaultFields have fixed places in a fault's line. The rest follow them as name=value.
var positionalFaultFields = []string{"kind", "after", "mark", "delay", "target", "other", "for", "then"}

// clusterFields are those of a plan and its workload that have no lines of their own.
func clusterFields(p *Plan) []field {
	return append(fieldsOf(p, "settings", "hardware", "workload", "faults"), fieldsOf(&p.Workload, "topics", "clients")...)
}

// Write writes the plan as the text that [ReadFile] reads.
func (file *File) Write(w io.Writer) error {
	var text strings.Builder
	line := func(parts ...string) { text.WriteString(strings.Join(parts, "") + "\n") }
	each := func(start string, items ...string) {
		for _, item := range items {
			if item != "" {
				line(start, item)
			}
		}
	}
	p := file.Plan
	line("# A plan for quipu sim --plan. Quipu's docs/debugging.md explains each line.")
	each("about ", wrapWords(file.About)...)
	each("without ", file.Without...)
	each("breaks ", file.Breaks)
	each("reaches ", file.Reaches...)
	line("\ncluster", formatFields(clusterFields(p)))
	each("  set ", formatMap(p.Settings)...)
	if p.Hardware != defaultHardware {
		line("hardware", formatFields(fieldsOf(&p.Hardware)))
	}
	line()
	for _, topic := range p.Workload.Topics {
		line("topic ", quoteIfNeeded(topic.Name), formatFields(fieldsOf(&topic, "name", "settings")))
		each("  set ", formatMap(topic.Settings)...)
	}
	line()
	for _, client := range p.Workload.Clients {
		implied := []string{"name", "knobs"}
		if client.Kind == clientKindOf(client.Name) {
			implied = append(implied, "kind")
		}
		line("client ", quoteIfNeeded(client.Name), formatFields(fieldsOf(&client, implied...)))
		each("  set ", strings.Join(formatMap(client.Knobs), " "))
	}
	line()
	each("", p.FaultLines()...)
	_, err := io.WriteString(w, strings.TrimRight(text.String(), "\n")+"\n")
	return err
}

// clientKindOf gives "producer" for "producer-2".
func clientKindOf(name string) string { return strings.TrimRight(name, "-0123456789") }

func wrapWords(text string) (lines []string) {
	for _, word := range strings.Fields(text) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+len(word) < aboutWidth {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// FaultLines gives each fault as a sentence, indented under the one that it follows.
func (p *Plan) FaultLines() []string { return appendFaultLines(nil, p.Faults, "") }

func appendFaultLines(lines []string, faults []Fault, indent string) []string {
	for _, f := range faults {
		lines = appendFaultLines(append(lines, indent+f.formatLine(indent == "")), f.Then, indent+"  ")
	}
	return lines
}

func (f Fault) formatLine(first bool) string {
	var text strings.Builder
	add := func(given bool, format string, values ...any) {
		if given {
			fmt.Fprintf(&text, format, values...)
		}
	}
	add(first, "at %v", f.After)
	add(!first, "then")
	add(!first && f.After != 0, " after %v", f.After)
	add(f.Mark != "", ", on %s", strconv.Quote(f.Mark))
	add(f.Delay != 0, ", wait %v", f.Delay)
	add(true, ": %s %s", quoteIfNeeded(string(f.Kind)), quoteIfNeeded(string(f.Target)))
	add(f.Other != "", " to %s", quoteIfNeeded(string(f.Other)))
	add(f.For != 0, " for %v", f.For)
	if rest := formatFields(fieldsOf(&f, positionalFaultFields...)); rest != "" {
		text.WriteString("," + rest)
	}
	return text.String()
}
