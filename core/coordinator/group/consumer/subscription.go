package consumer

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/codec"
	"quipu/core/coordinator/group/assign"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/membership"
	"quipu/core/coordinator/group/pattern"
	"quipu/core/coordinator/group/visibility"
)

// refreshBackoff is the wait before topics for which there was no room are looked up again.
const refreshBackoff = 5 * time.Second

// subscription is topic names and a pattern, with the topics that they resolve to. Members that
// subscribe alike share one.
type subscription struct {
	assign.Subscription
	key     subscriptionKey
	names   []string
	members int

	// pattern may be nil. It matches only the topics that viewer, one of the members, may describe.
	pattern *pattern.Pattern
	viewer  visibility.Viewer
	// firstSerial is the catalog's last serial number when the subscription was made. Until the
	// pattern has been matched that far, its matches are not used, or members would revoke partitions
	// that they should keep.
	firstSerial uint64

	// resolved says that Topics has been looked up, at the versions in seen.
	resolved bool
	seen     versions
	// lookups and partitions are the number of names and matches, and of the partitions of Topics.
	lookups, partitions int
}

type subscriptionKey struct {
	text  string
	class visibility.Class
}

// versions holds the version of each input that a subscription's topics follow from.
type versions struct{ catalog, matches, acls uint64 }

// matchPending reports whether the pattern has yet to be matched against the topics that existed at
// the start.
func (s *subscription) matchPending() bool {
	return s.pattern != nil && !s.pattern.MatchedThrough(s.firstSerial)
}

func (s *subscription) versions(host *membership.Host) versions {
	if s.pattern == nil {
		return versions{catalog: host.Topics.Version()}
	}
	return versions{host.Topics.Version(), s.pattern.Version(), host.Visibility.Version()}
}

func (s *subscription) countLookups() int {
	if s.pattern == nil || s.matchPending() {
		return len(s.names)
	}
	return len(s.names) + len(s.pattern.Matches())
}

// resolve gives a copy of the subscription, with its names and pattern resolved to the current
// topics.
func (s subscription) resolve(host *membership.Host) subscription {
	var found []catalog.Topic
	for _, name := range s.names {
		if topic, ok := host.Topics.ByName(name); ok {
			found = append(found, topic)
		}
	}
	if s.pattern != nil && !s.matchPending() {
		sees := host.Visibility.CanDescribe(s.viewer)
		for _, id := range s.pattern.Matches() {
			if topic, ok := host.Topics.ByID(id); ok && sees(topic.Name) {
				found = append(found, topic)
			}
		}
	}
	slices.SortFunc(found, func(a, b catalog.Topic) int { return bytes.Compare(a.ID[:], b.ID[:]) })
	s.Topics, s.resolved, s.seen, s.lookups, s.partitions = slices.Compact(found), !s.matchPending(), s.versions(host), s.countLookups(), 0
	for _, topic := range s.Topics {
		s.partitions += int(topic.Partitions)
	}
	return s
}

// subscriptions holds each distinct subscription of a group once, however many
// members share it.
type subscriptions struct {
	host   *membership.Host
	byKey  map[subscriptionKey]*subscription
	totals totals
	// seen is the node's versions when all were last brought up to date.
	seen      versions
	nextRetry time.Duration
}

func (all *subscriptions) keyOf(md *memberMetadata) subscriptionKey {
	key := subscriptionKey{text: string(codec.Marshal(memberMetadata{Topics: md.Topics, Regex: md.Regex}))}
	if md.Regex != "" {
		key.class = all.host.Visibility.ClassOf(md.Client.Viewer())
	}
	return key
}

// acquire finds or makes a member's subscription, and lets the metadata share its slice of names. A
// new one has no topics until the next refresh.
func (all *subscriptions) acquire(md *memberMetadata) *subscription {
	key := all.keyOf(md)
	s := all.byKey[key]
	if s == nil {
		s = &subscription{key: key, names: md.Topics, viewer: md.Client.Viewer(), firstSerial: all.host.Topics.LastSerial()}
		if md.Regex != "" {
			s.pattern = all.host.Patterns.Acquire(md.Regex)
		}
		all.byKey[key] = s
	}
	all.edit(s, func() { s.members++ })
	md.Topics = s.names
	return s
}

// acquireResolved is acquire for a client's request: it resolves a new subscription at once, and
// may fail.
func (all *subscriptions) acquireResolved(md *memberMetadata) (*subscription, error) {
	s := all.acquire(md)
	var err error
	switch {
	case s.members > 1:
	case len(s.key.text) > membership.MaxMemberBytes:
		err = apierr.New(kerr.InvalidRequest, "the subscription has %d bytes, and the limit is %d", len(s.key.text), membership.MaxMemberBytes)
	case !all.host.Throttle.Allow(s.countLookups()):
		err = budget.ErrBusy
	default:
		all.edit(s, func() { *s = s.resolve(all.host) })
	}
	if err != nil {
		all.release(s)
		return nil, err
	}
	return s, nil
}

func (all *subscriptions) release(s *subscription) {
	if all.edit(s, func() { s.members-- }); s.members == 0 {
		delete(all.byKey, s.key)
		if s.pattern != nil {
			s.pattern.Release()
		}
	}
}

// edit changes a subscription, and keeps the totals in step.
func (all *subscriptions) edit(s *subscription, change func()) {
	all.totals.add(s, -1)
	change()
	all.totals.add(s, 1)
}

// refresh follows the catalog, the patterns' matches and the ACLs, and reports whether any
// subscription's topics have changed. If the node is busy, or check fails for the new totals, all
// keep the topics that they have until a later call.
func (all *subscriptions) refresh(check func(totals) error) (changed bool) {
	host := all.host
	now := versions{host.Topics.Version(), host.Patterns.Version(), host.Visibility.Version()}
	if now == all.seen && all.totals.unresolved == 0 || host.Env.Clock.Now() < all.nextRetry {
		return false
	}
	var stale []*subscription
	lookups := 0
	for _, s := range all.byKey {
		if !s.matchPending() && (!s.resolved || s.seen != s.versions(host)) {
			stale, lookups = append(stale, s), lookups+s.countLookups()
		}
	}
	if lookups > maxLookups {
		_ = check(totals{lookups: lookups}) // It fails, and logs why.
		all.nextRetry = host.Env.Clock.Now() + refreshBackoff
		return false
	}
	if !host.Throttle.Allow(lookups + len(all.byKey)) {
		return false
	}
	fresh, next := make([]subscription, len(stale)), all.totals
	for i, s := range stale {
		fresh[i] = s.resolve(host)
		next.add(s, -1)
		next.add(&fresh[i], 1)
	}
	if len(stale) > 0 && check(next) != nil {
		all.nextRetry = host.Env.Clock.Now() + refreshBackoff
		return false
	}
	for i, s := range stale {
		changed = changed || !slices.Equal(s.Topics, fresh[i].Topics)
		*s = fresh[i]
	}
	all.totals, all.seen = next, now
	return changed
}

// close releases the patterns.
func (all *subscriptions) close() {
	for _, s := range all.byKey {
		if s.pattern != nil {
			s.pattern.Release()
		}
	}
	clear(all.byKey)
}
