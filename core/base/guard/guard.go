// Package guard gives names to two things in core: the rules that keep data
// safe, and the rare situations that tests ought to reach.
//
// Each is declared beside the code that it is about. The simulator can switch a
// rule off, to show that its checkers notice, and can count the marks, to show
// that its faults get somewhere. A serving node has a nil *Guard, on which every
// rule holds and marks cost nothing.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package guard

import (
	"cmp"
	"fmt"
	"slices"
)

// Rule is a safeguard whose absence has lost data in a real system.
type Rule struct {
	Number int
	Name   string
	// Source is the report of that loss, such as a KIP or an issue of Kafka's.
	Source string
}

// Mark is a rare situation, which the simulator counts to show that its runs get there.
type Mark struct{ Name string }

// These are filled while packages are initialized, and only read afterwards.
var (
	rules []*Rule
	marks []*Mark
)

// NewRule declares a rule. Call it for a package-level variable.
func NewRule(number int, name, source string) *Rule {
	rule := &Rule{Number: number, Name: name, Source: source}
	rules = append(rules, rule)
	return rule
}

// NewMark declares a mark. Call it for a package-level variable.
func NewMark(name string) *Mark {
	mark := &Mark{Name: name}
	marks = append(marks, mark)
	return mark
}

// Rules lists every rule, by number.
func Rules() []*Rule {
	return slices.SortedFunc(slices.Values(rules), func(a, b *Rule) int { return cmp.Compare(a.Number, b.Number) })
}

// Marks lists every mark, by name.
func Marks() []*Mark {
	return slices.SortedFunc(slices.Values(marks), func(a, b *Mark) int { return cmp.Compare(a.Name, b.Name) })
}

// Guard holds one simulated broker's switches. Jobs may use it as well as the loop.
type Guard struct {
	off     []*Rule
	reached func(*Mark)
}

// New makes a guard with the named rules off. It calls reached, unless that is
// nil, for every mark that the broker passes.
func New(without []string, reached func(*Mark)) (*Guard, error) {
	g := &Guard{reached: reached}
	for _, name := range without {
		i := slices.IndexFunc(rules, func(rule *Rule) bool { return rule.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("no safeguard is named %q", name)
		}
		g.off = append(g.off, rules[i])
	}
	return g, nil
}

// DisabledBySimulator is never true on a serving node. A branch that it guards is the
// bug which the rule prevents, kept so that the simulator can show its checkers finding it.
func (g *Guard) DisabledBySimulator(rule *Rule) bool { return !g.Enabled(rule) }

// Enabled reports whether the rule is in force, as it always is on a serving node.
func (g *Guard) Enabled(rule *Rule) bool {
	return g == nil || !slices.Contains(g.off, rule)
}

// Cover notes that the situation has come about.
func (g *Guard) Cover(mark *Mark) {
	if g != nil && g.reached != nil {
		g.reached(mark)
	}
}
