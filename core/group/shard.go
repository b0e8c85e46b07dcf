package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/codec"
	"quipu/core/group/budget"
	"quipu/core/group/classic"
	"quipu/core/group/consumer"
	"quipu/core/group/ledger"
	"quipu/core/group/membership"
	"quipu/core/group/offsets"
	"quipu/core/guard"
	"quipu/core/journal"
	"quipu/core/record"
	"quipu/core/refusal"
)

// maxGroups bounds, for one partition of the offsets topic, the groups that have
// had members, and likewise the groups that have offsets.
const maxGroups = 100_000

var errTooManyGroups = refusal.New(kerr.PolicyViolation,
	"this partition of the offsets topic holds %d groups, which is the limit: delete some that are unused", maxGroups)

var markGoesBack = guard.NewMark("group: a commit took an offset back")

// NewShard makes the shard for a partition's log.
type NewShard = func(journal.Log) *Shard

// Shard is the groups of one partition of the offsets topic. It is a journal.Machine.
type Shard struct {
	host    *membership.Host
	log     journal.Log
	ledger  *ledger.Ledger
	offsets *offsets.Store
	// groups holds those that have had members. Others exist through their offsets alone.
	groups map[string]membership.Group
	// offsetsAccount follows the store.
	offsetsAccount budget.Account
	// stored collects the membership records during the load, and is nil after
	// it: from then on memory is ahead of the log.
	stored map[string]*membership.Stored

	nextSweep, nextDrop *membership.Deadline
	// committing notes the groups that commit while a sweep waits to start. It is nil otherwise.
	committing map[string]bool
}

func (c *Coordinator) newShard(log journal.Log) *Shard {
	host := &membership.Host{
		Env: c.env, Guard: c.guard, Settings: c.settings, Topics: c.topics, GroupSettings: c.groupSettings,
		Ledger: ledger.New(log, c.env.Clock, c.guard, &c.backlog),
		Memory: c.memory, Pace: c.pace, Patterns: c.patterns, Visibility: c.visibility, Migration: c.migration,
	}
	s := &Shard{
		host: host, log: log, ledger: host.Ledger, offsets: offsets.NewStore(), offsetsAccount: c.memory.Open(),
		groups: map[string]membership.Group{}, stored: map[string]*membership.Stored{},
	}
	host.OnlyClassicLeft = s.downgrade
	s.nextSweep = membership.NewDeadline(c.env.Clock, s.beginSweep)
	s.nextDrop = membership.NewDeadline(c.env.Clock, s.dropDeletedTopics)
	return s
}

// Apply takes a committed batch.
func (s *Shard) Apply(batch record.Batch) {
	defer s.chargeOffsets()
	if batch.Control() {
		if batch.Count > 0 { // Compaction leaves the header of a marker whose work is done.
			s.offsets.End(batch.Producer, batch.Marker.Commit)
		}
		return
	}
	for r, err := range batch.Records() {
		if err == nil {
			err = s.apply(&batch.Header, r)
		}
		if err != nil {
			s.host.Env.Log.Error("skipping a record of the offsets topic that cannot be read", "offset", r.Offset, "error", err)
		}
	}
}

func (s *Shard) chargeOffsets() { s.offsetsAccount.Set(s.offsets.Bytes()) }

func (s *Shard) apply(batch *record.Header, r record.Record) error {
	var key ledger.Key
	if err := codec.Unmarshal(r.Key, &key); err != nil {
		return err
	}
	switch {
	case key.Kind == ledger.Offset && key.Partition != nil:
		return s.applyOffset(batch, key, r.Value)
	case s.stored != nil:
		return s.collect(key, r.Value)
	}
	return nil
}

func (s *Shard) applyOffset(batch *record.Header, key ledger.Key, value []byte) error {
	if value == nil {
		s.offsets.Delete(key.Group, *key.Partition)
		return nil
	}
	var commit offsets.Commit
	if err := codec.Unmarshal(value, &commit); err != nil {
		return err
	}
	if batch.Transactional() {
		s.offsets.Propose(batch.Producer, key.Group, *key.Partition, commit)
		return nil
	}
	if before, _ := s.offsets.Get(key.Group, *key.Partition); commit.Offset < before.Offset {
		s.host.Guard.Reach(markGoesBack)
	}
	s.offsets.Put(key.Group, *key.Partition, commit)
	return nil
}

// collect keeps the latest value of a membership key. After compaction a
// member's records may come before its group's header.
func (s *Shard) collect(key ledger.Key, value []byte) error {
	group := s.stored[key.Group]
	if group == nil {
		group = &membership.Stored{Members: map[string][]byte{}, Assignments: map[string][]byte{}}
		s.stored[key.Group] = group
	}
	keep := func(values map[string][]byte) {
		if values[key.Member] = slices.Clone(value); value == nil {
			delete(values, key.Member)
		}
	}
	switch key.Kind {
	case ledger.Header:
		group.Header = membership.Header{}
		if value != nil {
			return codec.Unmarshal(value, &group.Header)
		}
	case ledger.Member:
		keep(group.Members)
	case ledger.Assignment:
		keep(group.Assignments)
	}
	if group.Header.Type == "" && len(group.Members)+len(group.Assignments) == 0 {
		delete(s.stored, key.Group)
	}
	return nil
}

// Loaded brings the groups to life.
func (s *Shard) Loaded() {
	for _, id := range slices.Sorted(maps.Keys(s.stored)) {
		if err := s.restore(id, s.stored[id]); err != nil {
			s.host.Env.Log.Error("a group's records cannot be read, so its members must join again", "group", id, "error", err)
		}
		delete(s.stored, id)
	}
	s.stored = nil
	s.dropDeletedTopics()
	s.nextSweep.Set(s.host.Settings.OffsetsRetentionCheckInterval)
}

func (s *Shard) restore(id string, stored *membership.Stored) (err error) {
	var g membership.Group
	switch stored.Header.Type {
	case membership.Classic:
		g, err = classic.Restore(s.host, id, stored)
	case membership.Consumer:
		g, err = consumer.Restore(s.host, id, stored)
	}
	if g != nil && err == nil {
		s.groups[id] = g
	}
	return err
}

// Resigned ends all that the shard has under way.
func (s *Shard) Resigned() {
	s.ledger.Close()
	s.offsetsAccount.Set(0)
	for _, id := range slices.Sorted(maps.Keys(s.groups)) {
		s.groups[id].Close()
	}
	s.nextSweep.Stop()
	s.nextDrop.Stop()
}

func (s *Shard) exists(id string) bool { return s.groups[id] != nil || s.offsets.Has(id) }

// ids lists the groups that exist, in order.
func (s *Shard) ids() []string {
	all := slices.AppendSeq(s.offsets.Groups(), maps.Keys(s.groups))
	slices.Sort(all)
	return slices.Compact(all)
}

// view gives a group for reading. One without a membership is an empty classic group.
func (s *Shard) view(id string) membership.Group {
	if g := s.groups[id]; g != nil {
		return g
	}
	return classic.New(s.host, id, 0)
}

// join runs enter on a group of protocol G, or on one without members. If that is
// new, or of the other protocol, enter gets a fresh one, which is kept only if it
// gains a member.
func join[G membership.Group](s *Shard, id string, create func(*membership.Host, string, int32) G, enter func(G) error) error {
	if g, ok := s.groups[id].(G); ok {
		return enter(g)
	}
	if s.groups[id] == nil && len(s.groups) >= maxGroups {
		return errTooManyGroups
	}
	present := s.view(id)
	g := create(s.host, id, present.Header().Epoch)
	err := enter(g)
	if !g.Empty() {
		present.Close()
		s.groups[id] = g
	}
	return err
}
