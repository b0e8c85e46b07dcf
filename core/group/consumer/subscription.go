package consumer

import (
	"bytes"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/codec"
	"quipu/core/group/assign"
	"quipu/core/group/catalog"
	"quipu/core/group/membership"
	"quipu/core/refusal"
)

const (
	// maxPatternSteps bounds a pattern's length and its compiled size, and so the
	// time that matching a name takes. Hundreds of names joined by | fit.
	maxPatternSteps = 16_384
	// bytesPerStep is about what one step of a compiled pattern takes in memory.
	bytesPerStep = 64
)

// subscription is topic names and a pattern, with the topics that they mean now.
type subscription struct {
	assign.Subscription
	key     string
	names   []string
	pattern *regexp.Regexp
	members int
	bytes   int
}

// resolve looks the topics up, and reports whether they have changed.
func (s *subscription) resolve(topics *catalog.Catalog) bool {
	var found []catalog.Topic
	for _, name := range s.names {
		if topic, ok := topics.ByName(name); ok {
			found = append(found, topic)
		}
	}
	if s.pattern != nil {
		for topic := range topics.All() {
			if s.matches(topic.Name) {
				found = append(found, topic)
			}
		}
	}
	slices.SortFunc(found, func(a, b catalog.Topic) int { return bytes.Compare(a.ID[:], b.ID[:]) })
	found = slices.Compact(found)
	changed := !slices.Equal(found, s.Topics)
	s.Topics = found
	return changed
}

// matches reports whether the pattern covers the whole name.
func (s *subscription) matches(name string) bool {
	span := s.pattern.FindStringIndex(name)
	return span != nil && span[0] == 0 && span[1] == len(name)
}

// subscriptions holds each distinct subscription of a group once, however many
// members share it.
type subscriptions struct {
	topics *catalog.Catalog
	// version is the catalog's, when all were last resolved.
	version uint64
	byKey   map[string]*subscription
	bytes   int
}

// acquire finds or makes the profile's subscription, and lets the profile share its names.
func (all *subscriptions) acquire(p *profile) (*subscription, error) {
	key := string(codec.Marshal(profile{Topics: p.Topics, Regex: p.Regex}))
	s := all.byKey[key]
	if s == nil {
		var err error
		if s, err = all.add(key, p); err != nil {
			return nil, err
		}
	}
	s.members++
	p.Topics = s.names
	return s, nil
}

// compile gives nil for the empty pattern, which stands for none.
func compile(pattern string) (compiled *regexp.Regexp, steps int, err error) {
	if steps = len(pattern); steps == 0 {
		return nil, 0, nil
	}
	if steps <= maxPatternSteps {
		tree, err := syntax.Parse(pattern, syntax.Perl)
		if err != nil {
			return nil, 0, err
		}
		steps = countSteps(tree)
	}
	if steps > maxPatternSteps {
		return nil, 0, fmt.Errorf("the pattern is too large: written out it has %d steps, and the limit is %d", steps, maxPatternSteps)
	}
	if compiled, err = regexp.Compile(pattern); err == nil {
		compiled.Longest()
	}
	return compiled, steps, err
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

func (all *subscriptions) add(key string, p *profile) (*subscription, error) {
	pattern, steps, err := compile(p.Regex)
	s := &subscription{key: key, names: p.Topics, pattern: pattern, bytes: len(key) + steps*bytesPerStep}
	switch {
	case err != nil:
		return nil, refusal.New(kerr.InvalidRegularExpression, "%v", err)
	case len(key) > membership.MaxMemberBytes:
		return nil, refusal.New(kerr.InvalidRequest, "the subscription has %d bytes, and the limit is %d", len(key), membership.MaxMemberBytes)
	case all.bytes+s.bytes > membership.MaxGroupBytes:
		return nil, refusal.New(kerr.GroupMaxSizeReached, "the group's subscriptions would exceed %d bytes", membership.MaxGroupBytes)
	}
	s.resolve(all.topics)
	all.byKey[key] = s
	all.bytes += s.bytes
	return s, nil
}

func (all *subscriptions) release(s *subscription) {
	if s.members--; s.members == 0 {
		delete(all.byKey, s.key)
		all.bytes -= s.bytes
	}
}

// refresh follows the catalog, and reports whether any subscription's topics have changed.
func (all *subscriptions) refresh() (changed bool) {
	if all.version != all.topics.Version() {
		all.version = all.topics.Version()
		for _, s := range all.byKey {
			changed = s.resolve(all.topics) || changed
		}
	}
	return changed
}
