package pattern

import (
	"regexp"
	"regexp/syntax"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/catalog"
)

const (
	// maxSteps bounds a pattern's length and its compiled size, and so the time
	// that matching a name takes. Hundreds of names joined by | fit.
	maxSteps = 16_384
	// maxJobWork bounds a job's steps times characters, to some tens of milliseconds.
	maxJobWork = 4 << 20
)

// program is a compiled pattern.
type program struct {
	regexp *regexp.Regexp
	steps  int
}

func tooLarge(steps int) error {
	return apierr.New(kerr.InvalidRegularExpression, "the pattern is too large: written out it has %d steps, and the limit is %d", steps, maxSteps)
}

func compile(text string) (*program, error) {
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, apierr.New(kerr.InvalidRegularExpression, "%v", err)
	}
	p := &program{steps: countSteps(tree)}
	if p.steps > maxSteps {
		return nil, tooLarge(p.steps)
	}
	if p.regexp, err = regexp.Compile(text); err != nil {
		return nil, apierr.New(kerr.InvalidRegularExpression, "%v", err)
	}
	p.regexp.Longest()
	return p, nil
}

// countSteps estimates a pattern's compiled size, in which x{100} is a hundred x.
func countSteps(tree *syntax.Regexp) int {
	steps := 1
	if tree.Op == syntax.OpLiteral {
		steps = len(tree.Rune)
	}
	for _, part := range tree.Sub {
		steps += countSteps(part)
	}
	return steps * max(tree.Min, tree.Max, 1)
}

// match goes through as many topics as one job may, and gives those whose whole name matches.
func (p *program) match(topics []catalog.Creation) (matches []ids.Topic, tried int) {
	for work := 0; tried < len(topics) && work < maxJobWork; tried++ {
		topic := topics[tried]
		if span := p.regexp.FindStringIndex(topic.Name); span != nil && span[0] == 0 && span[1] == len(topic.Name) {
			matches = append(matches, topic.ID)
		}
		work += p.steps * len(topic.Name)
	}
	return matches, tried
}
