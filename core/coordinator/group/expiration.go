package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/offsets"
	"quipu/core/coordinator/group/sharegroup"
)

// deletedTopicsDelay lets the deletion of many topics cost one pass over the offsets.
const deletedTopicsDelay = time.Second

var (
	markExpired      = guard.NewMark("group: an offset expired")
	markTopicDeleted = guard.NewMark("group: the offsets of a deleted topic were dropped")
)

// startExpiration expires offsets, once the queued writes are committed in the log. The store does
// not show queued commits, so a tombstone chosen earlier could land behind a fresh commit and erase
// it. For the same reason, groups that commit during the wait are skipped.
func (s *Shard) startExpiration() {
	s.recentCommitters = map[string]bool{}
	s.writer.WhenCommitted(func(err error) {
		if err == nil {
			s.expireOffsetsAndGroups()
		}
		s.recentCommitters = nil
		s.expirationTimer.Set(s.host.Settings.OffsetsRetentionCheckInterval)
	})
}

// onTopicsDeleted schedules the deletion of those topics' offsets. No client can fetch them
// meanwhile.
func (s *Shard) onTopicsDeleted() { s.deletedTopicsTimer.Set(deletedTopicsDelay) }

// expireOffsetsAndGroups deletes expired offsets, and the empty groups that have none left.
func (s *Shard) expireOffsetsAndGroups() {
	s.deleteOffsetsOfDeletedTopics()
	now := s.host.Env.Clock.Wall()
	for _, id := range s.groupIDs() {
		if s.recentCommitters[id] {
			continue
		}
		g, kept := s.groupOrEmpty(id), s.offsets.Has(id) && s.expireOffsets(id, now)
		if queue, is := g.(*sharegroup.Group); is { // As in Kafka, its progress never expires.
			kept = len(queue.Partitions()) > 0
		}
		// A group that has only just become empty is kept, since its application may be restarting.
		unused := g.Empty() && now-g.Metadata().EmptySince >= s.host.Settings.OffsetsRetentionCheckInterval.Milliseconds()
		if unused && !kept {
			s.deleteGroupMetadata(id)
		}
	}
}

// expireOffsets deletes a group's offsets that are past their retention, unless a member subscribes
// to their topic, and reports whether any are left. Retention counts from the commit, or from when
// the group became empty if that is later (KIP-211).
func (s *Shard) expireOffsets(id string, now int64) (kept bool) {
	g := s.groupOrEmpty(id)
	var idleSince int64
	if g.Empty() {
		idleSince = g.Metadata().EmptySince
	}
	old := s.offsets.Select(id, func(p ids.Partition) bool {
		if _, exists := s.host.Topics.ByID(p.Topic); !exists {
			return false
		}
		commit, _ := s.offsets.Get(id, p)
		retention := cmp.Or(commit.Retention, s.host.Settings.OffsetsRetention.Milliseconds())
		recent := s.offsets.Unstable(id, p) || now-max(commit.Time, idleSince) < retention
		kept = kept || recent
		return !recent
	})
	if len(old) == 0 { // Reading the subscriptions is the costly part.
		return kept
	}
	subscribed := g.Subscribed()
	for _, p := range old {
		if topic, _ := s.host.Topics.ByID(p.Topic); subscribed == nil || subscribed(topic) {
			kept = true
		} else {
			s.host.Guard.Cover(markExpired)
			s.deleteOffset(id, p)
		}
	}
	return kept
}

// deleteOffsetsOfDeletedTopics deletes the offsets whose topic is not in the catalog.
//
// That cannot be a topic that this node has yet to hear of. The coordinator that accepted the
// commit knew the topic, and this node has applied the metadata up to its own election, which came
// later.
func (s *Shard) deleteOffsetsOfDeletedTopics() {
	deleted := func(p ids.Partition) bool { _, exists := s.host.Topics.ByID(p.Topic); return !exists }
	for _, id := range s.offsets.Groups() {
		for _, p := range s.offsets.Select(id, deleted) {
			s.host.Guard.Cover(markTopicDeleted)
			s.deleteOffset(id, p)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(s.groups)) {
		s.deleteShareStates(id, deleted)
	}
}

func (s *Shard) deleteOffset(id string, p ids.Partition) {
	s.writer.Write(offsets.Key(id, p).Tombstone())
}

// deleteGroupMetadata deletes an empty group, apart from its offsets.
func (s *Shard) deleteGroupMetadata(id string) {
	if g := s.groups[id]; g != nil {
		g.Close()
		delete(s.groups, id)
		s.writer.Write(grouprecord.Key{Kind: grouprecord.KindGroupMetadata, Group: id}.Tombstone())
	}
}
