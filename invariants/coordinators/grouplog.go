package coordinators

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
)

// groupLog is all that is known of one group id.
type groupLog struct {
	subject
	states history[group]
	// foreign says that the group is of a type that this checker does not know.
	foreign bool
	// created is a time at or before the group's first record, and createdIn that record's leader epoch.
	created   time.Duration
	createdIn ids.LeaderEpoch
	// generation is a classic group as its generation began.
	generation *group
	phase      phase
	times      map[string]*memberTimes
	// target is the last target assignment that a description has shown.
	target *target
	// txnCommitClosed is the last turn in which a TxnOffsetCommit was closed.
	txnCommitClosed int
}

func (s *shard) group(name string) *groupLog {
	if s.groups[name] == nil {
		s.groups[name] = &groupLog{subject: subject{name: name, shard: s}, states: newHistory[group](), times: map[string]*memberTimes{}}
	}
	return s.groups[name]
}

// groupWrite is one batch's records for one group, while they are applied and checked.
type groupWrite struct {
	*Checker
	log   *groupLog
	batch disklog.Batch
	// by wrote the batch. It is nil if that leader was never seen, and the records are then not checked.
	by *leadership
	// first is the state before the batch, before that before the present record, and after the one after it.
	first, before, after *group
	// offset is the present record's.
	offset ids.Offset
	// offsets is what the batch makes of them. It is nil until the batch has touched one.
	offsets map[ids.Partition]offsetState
	// removed and added are the members that have gone and come.
	removed, added []*member
	// mayHaveLeft says that a removal can have been more than a static member's restart.
	mayHaveLeft bool
	// endedPhase is the classic group's phase before the one that the batch has begun, or nil.
	endedPhase *phase
	// converted is the member whose last record changed it to the other type of group.
	converted string
	// resubscribed says that a member of a consumer group has changed its subscription or its assignor.
	resubscribed bool
	// unexplainedRebalance says that a classic group has begun a rebalance that no JoinGroup calls for.
	unexplainedRebalance bool
	migrated, deleted    bool
}

func (w *groupWrite) report(promise, contradiction string) {
	if contradiction != "" {
		w.broken(promise, "group %q, at offset %d of %s, which node %d wrote: %s", w.log.name, w.offset, w.log.shard.name, w.by.node.id, contradiction)
	}
}

// decidedBy is a time at or after which the coordinator decided on the batch's records.
func (w *groupWrite) decidedBy() time.Duration {
	if w.clockJumped {
		return w.now
	}
	return min(w.now, w.timeOf(w.batch.MaxTimestamp+1))
}

// topicsKnown gives the writer's topics if they have been the same ever since a time, and otherwise nil.
func (w *groupWrite) topicsKnown(since time.Duration) *topics {
	if t := w.by.node.topics; t.since < since && !w.by.ended() {
		return t
	}
	return nil
}

func (c *Checker) applyGroupRecords(s *shard, b disklog.Batch) {
	if b.Control() {
		c.applyMarkerToOffsets(s, b)
		return
	}
	var writes []*groupWrite
	byGroup, keys := map[string]*groupWrite{}, make([]groupKey, len(b.Contents.Records))
	for i, r := range b.Contents.Records {
		if !decode(r.Key, &keys[i]) {
			c.broken(PromiseGroupRecords, "the key at offset %d of %s cannot be decoded: %x", r.Offset, s.name, r.Key)
			return
		}
	}
	for i, r := range b.Contents.Records {
		w := byGroup[keys[i].Group]
		if w == nil {
			log := s.group(keys[i].Group)
			w = &groupWrite{Checker: c, log: log, batch: b, by: s.byEpoch[b.LeaderEpoch], first: log.states.latest()}
			writes, byGroup[log.name] = append(writes, w), w
		}
		w.apply(keys[i], r)
	}
	for _, w := range writes {
		s.withMembers = listIf(s.withMembers, w.log, !w.after.isEmpty() && !w.log.foreign)
		if w.by != nil && !w.log.foreign {
			w.checkBatch()
		}
	}
}

// apply adds the state after one record, and checks that record.
func (w *groupWrite) apply(key groupKey, r disklog.Record) {
	w.before, w.offset = w.log.states.latest(), r.Offset
	w.after = new(*w.before)
	var readable bool
	var check func()
	switch key.Kind {
	case kindOffset:
		readable, check = w.applyOffset(key.Partition, r)
	case kindGroup:
		w.after.storedGroup = storedGroup{}
		readable, check = r.Tombstone || decode(r.Value, &w.after.storedGroup), w.checkGroupRecord
		if w.after.AssignmentEpoch != w.before.AssignmentEpoch {
			w.after.assignments++
		}
	case kindMember:
		readable, check = w.applyMember(key.Member, r), func() { w.checkMemberRecord(key.Member) }
	case kindAssignment:
		readable, check = w.applyAssignment(key.Member, r), func() { w.checkAssignmentRecord(key.Member, r.Tombstone) }
	default:
		w.log.foreign = true
	}
	w.log.foreign = w.log.foreign || !slices.Contains([]string{"", classicType, consumerType}, w.after.Type)
	w.log.states = append(w.log.states, version[group]{w.after, r.Offset, w.turn})
	if w.log.foreign {
		return
	}
	if w.by != nil {
		w.noteLoaded(w.by)
		if w.report(PromiseGroupRecords, unless(readable, "the value %x cannot be decoded, or is for no member", r.Value)); readable {
			check()
		}
	}
	w.noteTimes(key)
}

func (w *groupWrite) setMember(id string, m *member) {
	w.after.members = make(map[string]*member, len(w.before.members)+1)
	maps.Copy(w.after.members, w.before.members)
	if w.after.members[id] = m; m == nil {
		delete(w.after.members, id)
	}
}

func (w *groupWrite) applyMember(id string, r disklog.Record) (readable bool) {
	if r.Tombstone {
		w.setMember(id, nil)
		return true
	}
	m := new(*cmp.Or(w.before.members[id], &member{id: id, joinedAt: r.Offset}))
	m.storedMember = storedMember{}
	// A new group's first member is stored before the group is, so its own record must tell the type.
	if classic := new(storedClassicMember); decode(r.Value, classic) && len(classic.Protocols) > 0 {
		m.storedMember = storedMember{Instance: classic.Instance, Client: classic.Client, RebalanceTimeout: classic.RebalanceTimeout, Classic: classic}
		m.inConsumerGroup, m.reconciles, m.assigned, m.revoking = false, false, nil, nil
	} else if m.inConsumerGroup = true; !decode(r.Value, &m.storedMember) {
		return false
	}
	w.setMember(id, m)
	return true
}

// applyAssignment ignores a tombstone, since the member's own follows it.
func (w *groupWrite) applyAssignment(id string, r disklog.Record) (readable bool) {
	if r.Tombstone || w.before.members[id] == nil {
		return r.Tombstone
	}
	m := new(*w.before.members[id])
	w.setMember(id, m)
	if m.assignment = ""; !m.inConsumerGroup {
		return decode(r.Value, &m.assignment)
	}
	var stored storedAssignment
	readable = decode(r.Value, &stored)
	m.reconciles, m.epoch, m.previousEpoch = true, stored.Epoch, stored.PreviousEpoch
	m.assigned, m.revoking = toPartitionEpochs(stored.Assigned), toPartitionEpochs(stored.Revoking)
	return readable
}

func (w *groupWrite) checkGroupRecord() {
	before, after := w.before, w.after
	if before.Type == "" {
		w.log.created, w.log.createdIn = w.timeOf(after.Rebalance.Time), w.by.epoch
	}
	switch {
	case after.Type == "":
		w.deleted = true
		w.report(PromiseGroupRecords, w.checkGroupDeletion())
	case after.Epoch-before.Epoch < 0: // The difference stays right if an epoch overflows.
		w.report(PromiseGroupRecords, fmt.Sprintf("its epoch falls from %d to %d", before.Epoch, after.Epoch))
	case before.Type != after.Type && before.anyMember(func(m *member) bool { return m.inConsumerGroup != after.isConsumerGroup() }):
		w.migrated = true
		w.report(PromiseGroupRecords, w.checkMigration())
	case after.isConsumerGroup():
		w.report(PromiseGroupRecords, unless(after.Epoch-after.AssignmentEpoch >= 0 && after.AssignmentEpoch-before.AssignmentEpoch >= 0,
			"its assignment epoch goes from %d to %d, and its group epoch is %d", before.AssignmentEpoch, after.AssignmentEpoch, after.Epoch))
	default:
		w.report(PromiseGroupRecords, w.checkClassicTransition())
	}
	if after.Type != "" && after.isEmpty() && after.Epoch != before.Epoch && !w.clockJumped {
		w.report(PromiseGroupRecords, unless(after.EmptySince >= after.Rebalance.Time, "it has lost its last member at %d, and is empty since %d", after.Rebalance.Time, after.EmptySince))
	}
}

func (w *groupWrite) checkGroupDeletion() string {
	asked := wasAsked(&w.log.subject, w.by, func(*kmsg.DeleteGroupsRequest) bool { return true })
	emptyFor := milliseconds(w.batch.MaxTimestamp - w.before.EmptySince)
	return cmp.Or(
		unless(w.before.isEmpty(), "it is deleted with %d members", len(w.before.members)),
		unless(asked || w.clockJumped || emptyFor >= w.terms.Duration("offsets.retention.check.interval.ms"), "nobody asked to delete it, and it has been empty for only %v", emptyFor),
	)
}

func (w *groupWrite) checkMemberRecord(id string) {
	before, after := w.before.members[id], w.after.members[id]
	w.converted = ""
	switch {
	case before == nil && after == nil:
		w.report(PromiseGroupRecords, fmt.Sprintf("%q is removed, and is no member", id))
	case after == nil:
		w.removed = append(w.removed, before)
		w.report(PromiseTimeouts, w.checkRemoval(before))
	case before != nil && before.inConsumerGroup != after.inConsumerGroup:
		w.converted = id
		w.report(PromiseGroupRecords, unless(w.migrated && after.Classic != nil && sameJoin(before.Classic, after.Classic),
			"member %q changes from %s to %s, which is no migration of it", id, show(before.storedMember), show(after.storedMember)))
	case after.Classic != nil:
		w.report(PromiseGroupRecords, w.checkJoined(before, after))
	default:
		w.report(PromiseGroupRecords, w.checkHeartbeatStored(before, after))
	}
	if before == nil && after != nil {
		w.added = append(w.added, after)
	}
	w.resubscribed = w.resubscribed || before != nil && after != nil && !sameSubscription(before, after)
}

func (w *groupWrite) checkAssignmentRecord(id string, tombstone bool) {
	if m := w.after.members[id]; !tombstone && m.inConsumerGroup {
		w.report(PromiseOwnership, w.checkReconciliation(w.before.members[id], m))
	}
}

// checkBatch checks the state that a batch leaves, which a new coordinator may load.
func (w *groupWrite) checkBatch() {
	g, identities := w.after, map[string]bool{}
	for _, m := range g.sortedMembers() {
		whole := g.Type != "" && m.inConsumerGroup == g.isConsumerGroup() && m.inConsumerGroup == m.reconciles
		w.report(PromiseGroupRecords, cmp.Or(
			unless(whole, "it is of type %q, and the records of member %q are not", g.Type, m.id),
			unless(!identities[m.identity()], "two members are %s", m.identity()),
		))
		identities[m.identity()] = true
	}
	switch {
	case w.violation != nil:
	case w.migrated:
		w.report(PromiseOwnership, w.checkMigratedPartitions())
	case g.isConsumerGroup():
		w.report(PromiseGroupRecords, w.checkGroupEpoch())
	case g.Type == classicType:
		w.report(PromiseGroupRecords, w.checkGeneration())
	}
}
