package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/assert"
	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/consumer"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/membership"
	"quipu/core/coordinator/group/offsets"
	"quipu/core/coordinator/group/sharegroup"
	"quipu/core/coordinator/runtime"
	"quipu/core/storage/record"
)

// maxGroups bounds, for one partition of the offsets topic, the groups that have
// had members, and likewise the groups that have offsets.
const maxGroups = 100_000

var errTooManyGroups = apierr.New(kerr.PolicyViolation,
	"this partition of the offsets topic holds %d groups, which is the limit: delete some that are unused", maxGroups)

var markOffsetRewound = guard.NewMark("group: a commit took an offset back")

// NewShard makes the shard for a partition's log.
type NewShard = func(runtime.Log) *Shard

// Shard holds the groups and offsets of one partition of __consumer_offsets. It implements
// [runtime.Shard].
//
// Offsets change only in Replay, so they show what is committed in the log. Membership is replayed
// only during the load. After that it changes in memory first, and is ahead of the log.
type Shard struct {
	host    *membership.Host
	log     runtime.Log
	writer  *grouprecord.Writer
	offsets *offsets.Store
	// groups holds the groups that have had members. A simple group, as Kafka calls one that only
	// stores offsets, exists through those alone.
	//
	// Invariant: a group's generation or epoch only rises, also when it changes protocol.
	groups map[string]membership.Group
	// offsetsAccount counts the memory of offsets.
	offsetsAccount budget.Account
	// loading collects the membership records during the load, and is nil after it.
	loading map[string]*membership.LoadedGroup

	expirationTimer, deletedTopicsTimer *membership.Deadline
	// recentCommitters holds the groups that commit offsets while startExpiration waits. It is nil
	// otherwise.
	recentCommitters map[string]bool
}

func (c *Coordinator) newShard(log runtime.Log) *Shard {
	host := &membership.Host{
		Env: c.env, Guard: c.guard, Settings: c.settings, Topics: c.topics, GroupSettings: c.groupSettings,
		Writer: grouprecord.NewWriter(log, c.env.Clock, c.guard, &c.backlog),
		Memory: c.memory, Throttle: c.throttle, Patterns: c.patterns, Visibility: c.visibility, MigrationPolicy: c.migrationPolicy,
	}
	s := &Shard{
		host: host, log: log, writer: host.Writer, offsets: offsets.NewStore(), offsetsAccount: c.memory.NewAccount(),
		groups: map[string]membership.Group{}, loading: map[string]*membership.LoadedGroup{},
	}
	host.MaybeDowngrade = s.maybeDowngradeToClassic
	host.StartSharePartitions = func(group string, partitions []ids.Partition) { c.tellLeaders(group, partitions, true) }
	s.expirationTimer = membership.NewDeadline(c.env.Clock, s.startExpiration)
	s.deletedTopicsTimer = membership.NewDeadline(c.env.Clock, s.deleteOffsetsOfDeletedTopics)
	return s
}

// Replay applies a committed batch: offsets, a transaction marker, or during the load membership.
func (s *Shard) Replay(batch record.Batch) {
	defer s.updateOffsetsAccount()
	if batch.Control() {
		if batch.Count > 0 { // Compaction can leave the empty batch of a marker that it has removed.
			s.offsets.CompleteTransaction(batch.Producer, batch.Marker.Commit)
		}
		return
	}
	for r, err := range batch.Records() {
		if err == nil {
			err = s.replayRecord(&batch.Header, r)
		}
		if err != nil {
			s.host.Env.Log.Error("skipping a record of the offsets topic that cannot be read", "offset", r.Offset, "error", err)
		}
	}
}

func (s *Shard) updateOffsetsAccount() { s.offsetsAccount.Set(s.offsets.Bytes()) }

func (s *Shard) replayRecord(batch *record.Header, r record.Record) error {
	var key grouprecord.Key
	if err := codec.Unmarshal(r.Key, &key); err != nil {
		return err
	}
	switch {
	case key.Kind == grouprecord.KindOffsetCommit && key.Partition != nil:
		return s.replayOffset(batch, key, r.Value)
	case s.loading != nil:
		return s.replayMembership(key, r.Key, r.Value)
	}
	return nil
}

func (s *Shard) replayOffset(batch *record.Header, key grouprecord.Key, value []byte) error {
	if value == nil {
		s.offsets.Delete(key.Group, *key.Partition)
		return nil
	}
	var commit offsets.OffsetAndMetadata
	if err := codec.Unmarshal(value, &commit); err != nil {
		return err
	}
	if batch.Transactional() {
		s.offsets.PutPending(batch.Producer, key.Group, *key.Partition, commit)
		return nil
	}
	if before, _ := s.offsets.Get(key.Group, *key.Partition); commit.Offset < before.Offset {
		s.host.Guard.Cover(markOffsetRewound)
	}
	s.offsets.Put(key.Group, *key.Partition, commit)
	return nil
}

// replayMembership keeps the latest value of a membership key, for OnLoaded to decode. After
// compaction a member's records may come before its group's metadata.
func (s *Shard) replayMembership(key grouprecord.Key, encodedKey, value []byte) error {
	group := s.loading[key.Group]
	if group == nil {
		group = &membership.LoadedGroup{Members: map[string][]byte{}, Assignments: map[string][]byte{}, Shares: map[string][]byte{}}
		s.loading[key.Group] = group
	}
	keep := func(values map[string][]byte, name string) {
		if values[name] = slices.Clone(value); value == nil {
			delete(values, name)
		}
	}
	switch key.Kind {
	case grouprecord.KindGroupMetadata:
		group.Metadata = membership.GroupMetadata{}
		if value != nil {
			return codec.Unmarshal(value, &group.Metadata)
		}
	case grouprecord.KindMemberMetadata:
		keep(group.Members, key.Member)
	case grouprecord.KindMemberAssignment:
		keep(group.Assignments, key.Member)
	case grouprecord.KindShareHead, grouprecord.KindSharePage:
		if key.Partition != nil {
			keep(group.Shares, string(encodedKey))
		}
	}
	if group.Metadata.Type == "" && len(group.Members)+len(group.Assignments)+len(group.Shares) == 0 {
		delete(s.loading, key.Group)
	}
	return nil
}

// OnLoaded builds the groups from their records, and starts their timers.
func (s *Shard) OnLoaded() {
	for _, id := range slices.Sorted(maps.Keys(s.loading)) {
		if err := s.restoreGroup(id, s.loading[id]); err != nil {
			s.host.Env.Log.Error("a group's records cannot be read, so its members must join again", "group", id, "error", err)
		}
		delete(s.loading, id)
	}
	s.loading = nil
	s.deleteOffsetsOfDeletedTopics()
	s.expirationTimer.Set(s.host.Settings.OffsetsRetentionCheckInterval)
}

func (s *Shard) restoreGroup(id string, stored *membership.LoadedGroup) (err error) {
	var g membership.Group
	switch stored.Metadata.Type {
	case membership.Classic:
		g, err = classic.Restore(s.host, id, stored)
	case membership.Consumer:
		g, err = consumer.Restore(s.host, id, stored)
	case membership.Share:
		g = sharegroup.Restore(s.host, id, stored)
	}
	if g != nil && err == nil {
		s.groups[id] = g
	}
	return err
}

// OnUnloaded fails the requests that wait, stops all timers and gives back the shard's memory.
func (s *Shard) OnUnloaded() {
	s.writer.Close()
	s.offsetsAccount.Set(0)
	for _, id := range slices.Sorted(maps.Keys(s.groups)) {
		s.groups[id].Close()
	}
	s.expirationTimer.Stop()
	s.deletedTopicsTimer.Stop()
}

func (s *Shard) isShareGroup(id string) bool { _, is := s.groups[id].(*sharegroup.Group); return is }

func (s *Shard) exists(id string) bool { return s.groups[id] != nil || s.offsets.Has(id) }

// groupIDs lists the groups that exist, in order.
func (s *Shard) groupIDs() []string {
	all := slices.AppendSeq(s.offsets.Groups(), maps.Keys(s.groups))
	slices.Sort(all)
	return slices.Compact(all)
}

// groupOrEmpty gives a group for reading. A simple or unknown group appears as an empty classic
// one.
func (s *Shard) groupOrEmpty(id string) membership.Group {
	if g := s.groups[id]; g != nil {
		return g
	}
	return classic.New(s.host, id, 0)
}

// replaceGroup stores a group, in the place of one of the other protocol if there is one.
func (s *Shard) replaceGroup(id string, g membership.Group) {
	// The difference stays right if an epoch overflows.
	if old := s.groups[id]; old != nil && g.Metadata().Epoch-old.Metadata().Epoch < 0 {
		assert.Failf("group %q changes protocol, and its epoch falls from %d to %d", id, old.Metadata().Epoch, g.Metadata().Epoch)
	}
	s.groups[id] = g
}

// joinOrCreate calls join with the group, if it is of protocol G. Otherwise the group must be
// unknown or empty, and join gets a new one. That is kept only if it gains a member, so a rejected
// join leaves nothing behind.
func joinOrCreate[G membership.Group](s *Shard, id string, create func(*membership.Host, string, int32) G, join func(G) error) error {
	if g, ok := s.groups[id].(G); ok {
		return join(g)
	}
	if s.groups[id] == nil && len(s.groups) >= maxGroups {
		return errTooManyGroups
	}
	present := s.groupOrEmpty(id)
	g := create(s.host, id, present.Metadata().Epoch)
	err := join(g)
	if !g.Empty() {
		present.Close()
		s.replaceGroup(id, g)
	}
	return err
}
