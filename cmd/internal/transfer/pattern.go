package transfer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Pattern is the value of a flag that selects topics: a regular expression for the whole name. A
// comma, which no name has, separates several. The zero Pattern was not given, and selects every topic.
type Pattern struct {
	text     string
	compiled *regexp.Regexp
}

// Set adds to the pattern.
func (p *Pattern) Set(text string) error {
	if text = strings.TrimSpace(text); text == "" {
		return fmt.Errorf("the pattern is empty: %s", patternHint)
	}
	if p.text != "" {
		text = p.text + "," + text
	}
	expression := strings.Join(split(text), "|")
	if _, err := regexp.Compile(expression); err != nil {
		return fmt.Errorf("%w: %s", err, patternHint)
	}
	compiled, err := regexp.Compile("^(?:" + expression + ")$")
	p.text, p.compiled = text, compiled
	return err
}

// split divides a pattern at its commas, but for that of a count in braces.
func split(text string) (parts []string) {
	from := 0
	for _, found := range regexp.MustCompile(`\{\d+,\d*\}|\s*,\s*`).FindAllStringIndex(text, -1) {
		if text[found[0]] != '{' {
			parts, from = append(parts, text[from:found[0]]), found[1]
		}
	}
	return append(parts, text[from:])
}

// Unmatched gives those of the expressions between the commas that select none of the topics.
func (p *Pattern) Unmatched(topics []string) []Pattern {
	var parts []Pattern
	for _, text := range split(p.text) {
		if text == "" {
			continue
		}
		var part Pattern
		if part.Set(text) != nil { // a comma is inside parentheses
			parts = []Pattern{*p}
			break
		}
		parts = append(parts, part)
	}
	return slices.DeleteFunc(parts, func(part Pattern) bool { return slices.ContainsFunc(topics, part.Matches) })
}

const patternHint = "give a regular expression for the whole name, such as 'orders.*', or several with commas between"

func (p *Pattern) String() string { return p.text }

// Type names the flag's value in the help.
func (*Pattern) Type() string { return "PATTERN" }

// Given reports whether the flag was set.
func (p *Pattern) Given() bool { return p.compiled != nil }

// Matches reports whether the pattern selects the topic.
func (p *Pattern) Matches(topic string) bool { return !p.Given() || p.compiled.MatchString(topic) }

// NoMatch is the error for a pattern that selects nothing.
func (p *Pattern) NoMatch() error {
	return fmt.Errorf("no topic matches %q: %s", p.text, patternHint)
}
