package coordinators

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"
)

// The server-side assignors.
const uniformAssignor, rangeAssignor = "uniform", "range"

// patternTime is how long a running node may take to match its groups' patterns against its topics.
const patternTime = 500 * time.Millisecond

// patterns caches compilePattern. Runs share it, and it changes no result.
var patterns sync.Map

// compilePattern gives an expression that matches whole names, or nil if the pattern is invalid.
func compilePattern(pattern string) *regexp.Regexp {
	if cached, ok := patterns.Load(pattern); ok {
		return cached.(*regexp.Regexp)
	}
	compiled, err := regexp.Compile(pattern)
	if err == nil {
		compiled, _ = regexp.Compile("^(?:" + pattern + ")$")
	}
	patterns.Store(pattern, compiled)
	return compiled
}

func (m *member) subscribesTo(topic string) bool {
	if pattern := compilePattern(m.Regex); pattern != nil && pattern.MatchString(topic) {
		return true
	}
	return slices.Contains(m.Topics, topic)
}

// subscribedPartitions lists the partitions that a consumer group must assign.
func (g *group) subscribedPartitions(known *topics) (all []partition) {
	for _, t := range known.all {
		if g.anyMember(func(m *member) bool { return m.subscribesTo(t.name) }) {
			for index := range t.partitions {
				all = append(all, partition{Topic: t.id, Index: index})
			}
		}
	}
	return all
}

// patternsMatched reports whether the coordinator must know all that the members' patterns match. It matches
// them in the background, and only against the topics that ACLs let each member see.
func (a *groupAnswer) patternsMatched(g *group) bool {
	quietFor := a.call.ranFor - max(a.call.topics.sinceRanFor, a.by.loadedRanFor)
	return !g.anyMember(func(m *member) bool {
		return m.Regex != "" && (m.Client.Principal != "" || !a.by.loaded || quietFor < patternTime)
	})
}

// target is a target assignment. It is not stored, so only a description shows it.
type target struct {
	of         *group
	by         *leadership
	partitions map[string][]partition
}

// targetOf gives a member's part of the group's target assignment, if a description has shown that very one.
func (a *groupAnswer) targetOf(g *group, m *member) (_ []partition, known bool) {
	t := a.log.target
	if t == nil || t.by != a.by || t.of.assignments != g.assignments || t.of.Epoch != g.Epoch || !t.has(m) || !a.assignsAtOnce(g) {
		return nil, false
	}
	return t.partitions[m.id], true
}

func (t *target) has(m *member) bool {
	return t.of.members[m.id] != nil && t.of.members[m.id].joinedAt == m.joinedAt
}

// assignor is the one that most members ask for. The uniform one wins a tie.
func (g *group) assignor() string {
	lead := 0
	for _, m := range g.members {
		switch m.Assignor {
		case rangeAssignor:
			lead++
		case uniformAssignor:
			lead--
		}
	}
	if lead > 0 {
		return rangeAssignor
	}
	return uniformAssignor
}

// checkTarget holds the target assignment of a group's present epoch to what its assignor promises.
func (a *groupAnswer) checkTarget(t *target) string {
	g, known, count := t.of, a.call.topics, 0
	owners := map[partition]*member{}
	for _, m := range g.sortedMembers() {
		for _, p := range t.partitions[m.id] {
			owners[p] = m
			count++
		}
	}
	subscribed := g.subscribedPartitions(known)
	if count != len(subscribed) {
		return fmt.Sprintf("the members subscribe to %d partitions, and their targets have %d", len(subscribed), count)
	}
	for _, p := range subscribed {
		owner, topic := owners[p], known.withID(p.Topic)
		if owner == nil || !owner.subscribesTo(topic.name) {
			return fmt.Sprintf("%s-%d is in the target of none of its subscribers", topic.name, p.Index)
		}
		subscribers := slices.DeleteFunc(g.sortedMembers(), func(m *member) bool { return !m.subscribesTo(topic.name) })
		if g.assignor() == rangeAssignor {
			if due := rangeOwner(subscribers, topic, p.Index); due != owner {
				return fmt.Sprintf("the range assignor gives %s-%d to %q", topic.name, p.Index, due.id)
			}
			continue
		}
		for _, m := range subscribers {
			if len(t.partitions[m.id])+2 <= len(t.partitions[owner.id]) {
				return fmt.Sprintf("%q has %d partitions and could take %s-%d from %q, which has %d", m.id, len(t.partitions[m.id]), topic.name, p.Index, owner.id, len(t.partitions[owner.id]))
			}
		}
	}
	return a.checkSticky(t, owners)
}

// rangeOwner cuts a topic into consecutive ranges, the longer ones first. Static members come first, by instance id.
func rangeOwner(subscribers []*member, t topic, index int32) *member {
	slices.SortFunc(subscribers, func(a, b *member) int { return cmp.Compare(a.identity(), b.identity()) })
	count := int32(len(subscribers))
	short, longer := t.partitions/count, t.partitions%count
	if inLonger := longer * (short + 1); index >= inLonger {
		return subscribers[longer+(index-inLonger)/short]
	}
	return subscribers[index/(short+1)]
}

// checkSticky compares a target of the uniform assignor with the one just before it. Where all subscribe
// alike, a member that both loses and gains a partition could have kept the one that it had.
func (a *groupAnswer) checkSticky(t *target, owners map[partition]*member) string {
	last, members := a.log.target, t.of.sortedMembers()
	alike := !slices.ContainsFunc(members, func(m *member) bool { return m.Regex != members[0].Regex || !slices.Equal(m.Topics, members[0].Topics) })
	if last == nil || last.by != t.by || t.of.assignments-last.of.assignments > 1 || t.of.assignments < last.of.assignments || !alike || t.of.assignor() != uniformAssignor {
		return ""
	}
	for _, m := range members {
		had, has := last.partitions[m.id], t.partitions[m.id]
		lost := slices.ContainsFunc(had, func(p partition) bool { return owners[p] != nil && owners[p] != m })
		gained := slices.ContainsFunc(has, func(p partition) bool { return !slices.Contains(had, p) })
		if last.has(m) && lost && gained {
			return fmt.Sprintf("the target of %q goes from %v to %v, and could have moved fewer", m.id, had, has)
		}
	}
	return ""
}
