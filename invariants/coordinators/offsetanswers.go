package coordinators

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The versions of OffsetFetch that brought a change.
const fetchWithGroupError, fetchWithLeaderEpoch, fetchManyGroups, fetchWithTopicIDs = 2, 5, 8, 10

// namedPartition is a partition as a message names it: by its topic's name or, in later versions, id.
type namedPartition struct {
	topic string
	id    [16]byte
	index int32
}

// commitOutcome is the part of a commit's answer for one partition.
type commitOutcome struct {
	namedPartition
	code int16
}

func commitOutcomes(response kmsg.Response) (outcomes []commitOutcome) {
	switch answer := response.(type) {
	case *kmsg.OffsetCommitResponse:
		for _, t := range answer.Topics {
			for _, p := range t.Partitions {
				outcomes = append(outcomes, commitOutcome{namedPartition{t.Topic, t.TopicID, p.Partition}, p.ErrorCode})
			}
		}
	case *kmsg.TxnOffsetCommitResponse:
		for _, t := range answer.Topics {
			for _, p := range t.Partitions {
				outcomes = append(outcomes, commitOutcome{namedPartition{t.Topic, t.TopicID, p.Partition}, p.ErrorCode})
			}
		}
	}
	return outcomes
}

func (c *Checker) judgeCommit(call *Call) string {
	m, outcomes := c.commitOf(call, call.topics), commitOutcomes(call.Response)
	if call.inDoubt = call.topics != call.node.topics || call.Restricted; call.inDoubt {
		return ""
	}
	if len(outcomes) != len(m.entries) {
		return fmt.Sprintf("it has %d outcomes for %d offsets", len(outcomes), len(m.entries))
	}
	var codes []int16
	for i, e := range m.entries {
		at := slices.IndexFunc(outcomes, func(o commitOutcome) bool { return o.namedPartition == e.named }) // The topics may come in any order.
		if at < 0 || e.invalid != nil && outcomes[at].code != e.invalid.Code {
			return fmt.Sprintf("offset number %d has no outcome, or is due %s", i+1, codeName(codeOf(e.invalid)))
		}
		if e.invalid == nil {
			codes = append(codes, outcomes[at].code)
		}
		outcomes = slices.Delete(outcomes, at, at+1)
	}
	if codes = slices.Compact(codes); len(codes) != 1 {
		return unless(len(codes) == 0, "a commit is atomic, and its offsets have different outcomes")
	}
	if r, plain := call.Request.(*kmsg.OffsetCommitRequest); plain && r.UnknownTags.Len() > 0 && is(codes[0], kerr.FencedStateEpoch) {
		return "" // An importer is refused before the coordinator hears of it. Package copies judges that.
	}
	return c.judgeGroup(call, m.group, codes[0], func(a *groupAnswer) string { return a.judgeCommitCode(m, codes[0]) })
}

func (a *groupAnswer) judgeCommitCode(m *commit, code int16) string {
	byTransaction := m.transaction != nil && is(code, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState, kerr.TransactionAbortable)
	contradiction := a.someExisting(func(g *group, exists bool) string {
		if refusal := m.refusal(g, exists); refusal != nil || !byTransaction {
			return wantCode(code, refusal)
		}
		return a.checkTxnCommitRefused(m.transaction, a.log.shard.id, code)
	})
	if code != 0 {
		// Another call may have sent the very same offsets.
		return cmp.Or(contradiction, unless(len(a.call.written) == 0 || !a.alone(), "it refuses offsets that are committed"))
	}
	for _, p := range m.valid {
		contradiction = cmp.Or(contradiction, unless(a.call.written[p], "the offset of %v is not committed", p),
			unless(!slices.Contains(a.call.fetchedAsStable, p), "while it was being written, an OffsetFetch was told that the offset of %v is stable", p))
	}
	return contradiction
}

// checkOffsetsDeleted requires that nothing which the partitions had as the call arrived is left.
func (a *groupAnswer) checkOffsetsDeleted(partitions []partition) string {
	for _, p := range partitions {
		had, has := a.states[0].state.offsets[p], a.last().offsets[p]
		kept := func(o *storedOffset) bool {
			return o != nil && (o == has.committed || slices.ContainsFunc(has.pending, func(q pendingOffset) bool { return q.storedOffset == o }))
		}
		if kept(had.committed) || slices.ContainsFunc(had.pending, func(q pendingOffset) bool { return kept(q.storedOffset) }) {
			return fmt.Sprintf("no deletion of the offset of %v is committed", p)
		}
	}
	return ""
}

func (a *groupAnswer) judgeOffsetDelete(r *kmsg.OffsetDeleteRequest, answer *kmsg.OffsetDeleteResponse) string {
	return a.someExisting(func(g *group, exists bool) string {
		switch {
		case !exists:
			return wantCode(answer.ErrorCode, kerr.GroupIDNotFound)
		case g.subscriptionTo("") == unreadable:
			return wantCode(answer.ErrorCode, kerr.NonEmptyGroup)
		case answer.ErrorCode != 0 || len(answer.Topics) != len(r.Topics):
			return cmp.Or(wantCode(answer.ErrorCode, nil), "it is about other topics")
		}
		for i, named := range r.Topics {
			t, outcomes := a.call.topics.named(named.Topic), answer.Topics[i].Partitions
			if answer.Topics[i].Topic != named.Topic || len(outcomes) != len(named.Partitions) {
				return "it is about other partitions"
			}
			for j, p := range named.Partitions {
				var contradiction string
				switch code := outcomes[j].ErrorCode; {
				case outcomes[j].Partition != p.Partition:
					contradiction = "the outcome is another partition's"
				case !t.has(p.Partition):
					contradiction = wantCode(code, kerr.UnknownTopicOrPartition)
				case !a.patternsMatched(g) && is(code, nil, kerr.GroupSubscribedToTopic):
				case g.subscriptionTo(t.name) == subscribed:
					contradiction = wantCode(code, kerr.GroupSubscribedToTopic)
				default:
					contradiction = cmp.Or(wantCode(code, nil), a.checkOffsetsDeleted([]partition{{Topic: t.id, Index: p.Partition}}))
				}
				if contradiction != "" {
					return fmt.Sprintf("for %s-%d: %s", named.Topic, p.Partition, contradiction)
				}
			}
		}
		return ""
	})
}

// asManyGroups gives an OffsetFetch and its answer in the form of version 8.
func asManyGroups(r *kmsg.OffsetFetchRequest, answer *kmsg.OffsetFetchResponse) ([]kmsg.OffsetFetchRequestGroup, []kmsg.OffsetFetchResponseGroup) {
	if r.Version >= fetchManyGroups {
		return r.Groups, answer.Groups
	}
	asked, given := kmsg.OffsetFetchRequestGroup{Group: r.Group, MemberEpoch: -1}, kmsg.OffsetFetchResponseGroup{Group: r.Group, ErrorCode: answer.ErrorCode}
	if r.Topics != nil || r.Version < fetchWithGroupError {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range r.Topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	for _, t := range answer.Topics {
		topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			if topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(p)); r.Version < fetchWithGroupError {
				given.ErrorCode = p.ErrorCode
			}
		}
		given.Topics = append(given.Topics, topic)
	}
	return []kmsg.OffsetFetchRequestGroup{asked}, []kmsg.OffsetFetchResponseGroup{given}
}

func (c *Checker) judgeOffsetFetch(call *Call, r *kmsg.OffsetFetchRequest) string {
	asked, given := asManyGroups(r, call.Response.(*kmsg.OffsetFetchResponse))
	if r.Version < fetchWithGroupError && !slices.ContainsFunc(r.Topics, func(t kmsg.OffsetFetchRequestTopic) bool { return len(t.Partitions) > 0 }) {
		return "" // It has no place for an error.
	}
	names := make([]string, len(asked))
	for i := range asked {
		names[i] = asked[i].Group
	}
	header := func(g *kmsg.OffsetFetchResponseGroup) (string, int16) { return g.Group, g.ErrorCode }
	return judgeEach(c, call, names, given, header, func(a *groupAnswer, shown *kmsg.OffsetFetchResponseGroup) string {
		wanted := &asked[slices.Index(names, shown.Group)]
		refused := a.states.some(func(g *group) string { return wantCode(shown.ErrorCode, g.fetchRefusal(wanted)) })
		if refused != "" || shown.ErrorCode != 0 {
			return refused
		}
		a.noteLoaded(a.by)
		a.states = a.log.states.during(call, a.by, true)
		return a.states.some(func(g *group) string { return a.checkOffsetsShown(g, r, wanted, shown.Topics) })
	})
}

// fetchRefusal is the error that a consumer group owes a member which fetches offsets, or nil.
func (g *group) fetchRefusal(asked *kmsg.OffsetFetchRequestGroup) *kerr.Error {
	if !g.isConsumerGroup() || asked.MemberID == nil || *asked.MemberID == "" && asked.MemberEpoch < 0 {
		return nil
	}
	m, err := g.find(*asked.MemberID, nil)
	if err == nil && m.Classic == nil && m.epoch != asked.MemberEpoch {
		return kerr.StaleMemberEpoch
	}
	return err
}

// offsetsAskedFor gives the partitions that a fetch must show, once each, and counts those that it names in unknown topics.
func (g *group) offsetsAskedFor(r *kmsg.OffsetFetchRequest, asked *kmsg.OffsetFetchRequestGroup, known *topics) (due map[partition]bool, unknown int) {
	due = map[partition]bool{}
	for _, named := range asked.Topics {
		for _, index := range named.Partitions {
			if t := known.byIDOrName(r.Version >= fetchWithTopicIDs, named.TopicID, named.Topic); t.partitions > 0 {
				due[partition{Topic: t.id, Index: index}] = true
			} else {
				unknown++
			}
		}
	}
	for p, state := range g.offsets {
		if asked.Topics == nil && known.withID(p.Topic).partitions > 0 && (state.committed != nil || r.RequireStable) {
			due[p] = true
		}
	}
	return due, unknown
}

func (a *groupAnswer) checkOffsetsShown(g *group, r *kmsg.OffsetFetchRequest, asked *kmsg.OffsetFetchRequestGroup, shown []kmsg.OffsetFetchResponseGroupTopic) string {
	known, byID := a.call.topics, r.Version >= fetchWithTopicIDs
	due, unknown := g.offsetsAskedFor(r, asked, known)
	for _, named := range shown {
		t := known.byIDOrName(byID, named.TopicID, named.Topic)
		for _, given := range named.Partitions {
			p := partition{Topic: t.id, Index: given.Partition}
			state, code := g.offsets[p], (*kerr.Error)(nil)
			inFlight := r.RequireStable && given.ErrorCode == kerr.UnstableOffsetCommit.Code && a.hadTxnCommit()
			switch {
			case t.partitions == 0:
				if unknown--; byID {
					code = kerr.UnknownTopicID
				}
			case !due[p] && (!inFlight || asked.Topics != nil):
				return fmt.Sprintf("it shows %s-%d twice, or unasked", t.name, p.Index)
			case r.RequireStable && len(state.pending) > 0 || inFlight:
				state, code = offsetState{}, kerr.UnstableOffsetCommit
			case r.RequireStable:
				a.noteFetchedAsStable(p)
			}
			delete(due, p)
			o := cmp.Or(state.committed, &storedOffset{Offset: -1, LeaderEpoch: -1})
			if given.ErrorCode != codeOf(code) || given.Offset != o.Offset || given.Metadata == nil || *given.Metadata != o.Metadata || r.Version >= fetchWithLeaderEpoch && given.LeaderEpoch != o.LeaderEpoch {
				return fmt.Sprintf("%s-%d is due %s with %s", t.name, p.Index, show(o), codeName(codeOf(code)))
			}
		}
	}
	return unless(len(due) == 0 && unknown == 0, "it leaves out %v, and %d partitions of unknown topics", sortedPartitions(due), unknown)
}

// noteFetchedAsStable marks the transactional commits that the coordinator had read before this fetch, and has yet to answer.
// If one succeeds, the partition's next owner may have started from an offset that it replaces (KIP-447).
func (a *groupAnswer) noteFetchedAsStable(p partition) {
	for call := range requestsTo[*kmsg.TxnOffsetCommitRequest](&a.log.subject, a.by) {
		if call.Immediate && call.Response == nil && !call.closed && call.turn < a.call.turn && len(call.written) == 0 {
			call.fetchedAsStable = append(call.fetchedAsStable, p)
		}
	}
}
