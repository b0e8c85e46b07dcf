package coordinators

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/disklog"
)

// offsetState is a group's offset for one partition. Among the writes that are not aborted, the latest in the log counts.
type offsetState struct {
	committed *storedOffset
	// pending are the writes of open transactions that came after the committed one, in the log's order.
	pending []pendingOffset
}

type pendingOffset struct {
	producer int64
	*storedOffset
}

func (s offsetState) without(producer int64) []pendingOffset {
	return slices.DeleteFunc(slices.Clone(s.pending), func(p pendingOffset) bool { return p.producer == producer })
}

func setOffset(offsets map[partition]offsetState, p partition, s offsetState) {
	if offsets[p] = s; s.committed == nil && len(s.pending) == 0 {
		delete(offsets, p)
	}
}

func (w *groupWrite) applyOffset(p partition, r disklog.Record) (readable bool, check func()) {
	if w.offsets == nil {
		w.offsets = make(map[partition]offsetState, len(w.before.offsets)+1)
		maps.Copy(w.offsets, w.before.offsets)
	}
	old, stored := w.offsets[p], new(storedOffset)
	w.after.offsets, readable = w.offsets, r.Tombstone || decode(r.Value, stored)
	switch producer := w.batch.ProducerID; {
	case r.Tombstone:
		delete(w.offsets, p)
		return true, func() { w.report(PromiseGroupRecords, w.checkOffsetDeletion(p, old)) }
	case w.batch.Transactional():
		w.offsets[p] = offsetState{old.committed, append(old.without(producer), pendingOffset{producer, stored})}
		w.log.shard.pendingIn[producer] = listIf(w.log.shard.pendingIn[producer], w.log, true)
	default:
		w.offsets[p] = offsetState{committed: stored}
	}
	return readable, func() { w.report(PromiseGroupRecords, w.checkOffsetStored(p, stored)) }
}

func (c *Checker) applyMarkerToOffsets(s *shard, marker disklog.Batch) {
	for _, log := range s.pendingIn[marker.ProducerID] {
		g := new(*log.states.latest())
		g.offsets = maps.Clone(g.offsets)
		for p, state := range g.offsets {
			switch i := slices.IndexFunc(state.pending, func(o pendingOffset) bool { return o.producer == marker.ProducerID }); {
			case i < 0:
			case marker.Marker.Commit:
				setOffset(g.offsets, p, offsetState{state.pending[i].storedOffset, state.pending[i+1:]})
			default:
				setOffset(g.offsets, p, offsetState{state.committed, state.without(marker.ProducerID)})
			}
		}
		log.states = append(log.states, version[group]{g, marker.BaseOffset, c.turn})
	}
	delete(s.pendingIn, marker.ProducerID)
}

// The versions of OffsetCommit and TxnOffsetCommit that brought a change.
const (
	commitWithMemberEpoch, commitWithTopicIDs = 9, 10

	txnCommitAbortable, txnCommitAddsPartition, txnCommitWithTopicIDs = 4, 5, 6
)

// commit is an OffsetCommit or a TxnOffsetCommit of any version.
type commit struct {
	group, member string
	instance      *string
	epoch         int32
	// transaction is nil for a plain commit.
	transaction *kmsg.TxnOffsetCommitRequest
	// knowsMemberEpochs says that the client knows the errors of KIP-848.
	knowsMemberEpochs bool
	entries           []commitEntry
	// valid are the partitions whose entries have no error of their own.
	valid []partition
}

type commitEntry struct {
	named     namedPartition
	partition partition
	storedOffset
	invalid *kerr.Error
}

// commitOf reads a call's request, with the topics that its node had. It gives nil for any other API.
func (c *Checker) commitOf(call *Call, known *topics) (m *commit) {
	add := func(byID bool, id [16]byte, name string, index int32, offset storedOffset) {
		e, t := commitEntry{named: namedPartition{name, id, index}, storedOffset: offset}, known.byIDOrName(byID, id, name)
		switch e.partition = (partition{Topic: t.id, Index: index}); {
		case byID && t.partitions == 0:
			e.invalid = kerr.UnknownTopicID
		case !t.has(index):
			e.invalid = kerr.UnknownTopicOrPartition
		case len(offset.Metadata) > c.number("offset.metadata.max.bytes"):
			e.invalid = kerr.OffsetMetadataTooLarge
		default:
			m.valid = append(m.valid, e.partition)
		}
		m.entries = append(m.entries, e)
	}
	switch r := call.Request.(type) {
	case *kmsg.OffsetCommitRequest:
		m = &commit{group: r.Group, member: r.MemberID, instance: r.InstanceID, epoch: r.Generation, knowsMemberEpochs: r.Version >= commitWithMemberEpoch}
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				add(r.Version >= commitWithTopicIDs, t.TopicID, t.Topic, p.Partition,
					storedOffset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: textOf(p.Metadata), Retention: max(r.RetentionTimeMillis, 0)})
			}
		}
	case *kmsg.TxnOffsetCommitRequest:
		m = &commit{group: r.Group, member: r.MemberID, instance: r.InstanceID, epoch: r.Generation, transaction: r, knowsMemberEpochs: r.Version >= txnCommitWithTopicIDs}
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				add(r.Version >= txnCommitWithTopicIDs, t.TopicID, t.Topic, p.Partition, storedOffset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: textOf(p.Metadata)})
			}
		}
	}
	return m
}

// refusal is the error that a group owes a commit, or nil.
func (m *commit) refusal(g *group, exists bool) *kerr.Error {
	err := m.fencing(g, exists)
	if !m.knowsMemberEpochs && (err == kerr.GroupIDNotFound || err == kerr.StaleMemberEpoch) {
		return kerr.IllegalGeneration
	}
	return err
}

func (m *commit) fencing(g *group, exists bool) *kerr.Error {
	named, transactional := g.members[m.member], m.transaction != nil
	switch holder := g.byInstance(m.instance); {
	case !transactional && !m.knowsMemberEpochs && named != nil && named.Classic == nil:
		return kerr.UnsupportedVersion
	case !exists && m.epoch >= 0:
		return kerr.GroupIDNotFound
	case m.epoch < 0 && (g.isEmpty() || transactional && m.member == "" && m.instance == nil):
		return nil
	case !g.isConsumerGroup():
		_, err := g.findClassic(m.member, m.instance, m.epoch)
		if err == nil && !transactional && g.State == stateCompleting {
			return kerr.RebalanceInProgress
		}
		return err
	case holder != nil && holder != named:
		return kerr.FencedInstanceID
	case named == nil:
		return kerr.UnknownMemberID
	case m.epoch == named.epoch && m.epoch != staticLeaveEpoch:
		return nil
	}
	// An older epoch is good for the partitions that the member has owned ever since (KIP-1251).
	if m.epoch <= named.epoch && !slices.ContainsFunc(m.valid, func(p partition) bool { return named.ownedSince(p) == 0 || named.ownedSince(p) > m.epoch }) {
		return nil
	}
	if named.Classic != nil {
		return kerr.IllegalGeneration
	}
	return kerr.StaleMemberEpoch
}

// checkOffsetStored requires a commit of just that offset, from a client that was not fenced at this place in the log.
func (w *groupWrite) checkOffsetStored(p partition, stored *storedOffset) string {
	contradiction := fmt.Sprintf("%s is stored for %v, and no client has sent that", show(stored), p)
	for call := range requestsTo[kmsg.Request](&w.log.subject, w.by) {
		topicsChanged := call.topics != call.node.topics
		m := w.commitOf(call, call.topics)
		if m == nil || (m.transaction != nil) != w.batch.Transactional() ||
			m.transaction != nil && (m.transaction.ProducerID != w.batch.ProducerID || m.transaction.ProducerEpoch != w.batch.ProducerEpoch) {
			continue
		}
		if !slices.ContainsFunc(m.entries, func(e commitEntry) bool {
			e.Time = stored.Time
			return e.storedOffset == *stored && (e.partition == p && e.invalid == nil || topicsChanged)
		}) {
			continue
		}
		// A transactional commit is written only once its transaction's coordinator has been asked, and the group may have moved on.
		states := w.log.states[len(w.log.states)-1:]
		if m.transaction != nil {
			states = w.log.states[w.log.states.indexBelow(w.by.replayedAfter(call.turn)):]
		}
		if fenced := states.some(func(g *group) string { return wantCode(0, m.refusal(g, true)) }); fenced != "" && !topicsChanged {
			if contradiction != "" {
				contradiction = fmt.Sprintf("offset %d of %v is stored for member %q at epoch %d: %s", stored.Offset, p, m.member, m.epoch, fenced)
			}
			continue
		}
		if call.written == nil {
			call.written = map[partition]bool{}
		}
		call.written[p], contradiction = true, ""
	}
	timely := w.clockJumped || stored.Time <= w.batch.MaxTimestamp && w.timeOf(stored.Time+1) >= w.earliestCall()
	return cmp.Or(contradiction, unless(timely, "the offset of %v is stored with the time %d, in a batch of %d", p, stored.Time, w.batch.MaxTimestamp))
}

// subscription says whether a group's members subscribe to a topic.
type subscription int8

const (
	unsubscribed subscription = iota
	subscribed
	// unreadable is for a classic group whose members are no consumers.
	unreadable
)

func (g *group) subscriptionTo(topic string) subscription {
	found := unsubscribed
	for _, m := range g.members {
		subscribes := m.subscribesTo(topic)
		if !m.inConsumerGroup {
			s, readable := readSubscription(m.Classic.Protocols[0].Metadata)
			if subscribes = slices.Contains(s.Topics, topic); !readable || g.ProtocolType != consumerType {
				return unreadable
			}
		}
		if subscribes {
			found = subscribed
		}
	}
	return found
}

// checkOffsetDeletion requires that an offset goes only on request, with its topic, or when its retention is over.
func (w *groupWrite) checkOffsetDeletion(p partition, old offsetState) string {
	g, s := w.before, &w.log.subject
	t := topicsOf(w.logs.LatestMetadata()).withID(p.Topic)
	inUse := g.subscriptionTo(t.name) != unsubscribed && !g.anyMember(func(m *member) bool { return m.Regex != "" })
	asked := g.isEmpty() && wasAsked(s, w.by, func(*kmsg.DeleteGroupsRequest) bool { return true }) || wasAsked(s, w.by, func(r *kmsg.OffsetDeleteRequest) bool {
		return slices.ContainsFunc(r.Topics, func(named kmsg.OffsetDeleteRequestTopic) bool {
			return named.Topic == t.name && slices.ContainsFunc(named.Partitions, func(q kmsg.OffsetDeleteRequestTopicPartition) bool { return q.Partition == p.Index })
		})
	})
	switch {
	case t.partitions == 0:
		return ""
	case inUse:
		return fmt.Sprintf("the offset of %s-%d is deleted while a member subscribes to that topic", t.name, p.Index)
	case asked || old.committed == nil && len(old.pending) == 0 || w.clockJumped:
		return ""
	case old.committed == nil:
		return fmt.Sprintf("the offset of %s-%d from an open transaction is deleted, and nobody asked for that", t.name, p.Index)
	}
	since, retention := old.committed.Time, cmp.Or(milliseconds(old.committed.Retention), w.terms.Duration("offsets.retention.minutes"))
	if g.isEmpty() {
		since = max(since, g.EmptySince)
	}
	age := milliseconds(w.batch.MaxTimestamp - since)
	return unless(age >= retention, "the offset of %s-%d is deleted after %v, nobody asked for that, and its retention is %v", t.name, p.Index, age, retention)
}
