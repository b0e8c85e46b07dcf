package conformance

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of acknowledgement.
const (
	gap int8 = iota
	accept
	release
	reject
	renew
)

type acknowledgement = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// acknowledge adds a record to a request. Neighbours share a batch, with one type for all if they can.
func (r *shareRequest) acknowledge(q *queue, offset int64, kind int8) {
	all := r.acks[q]
	if len(all) == 0 || all[len(all)-1].LastOffset+1 != offset {
		r.acks[q] = append(all, acknowledgement{FirstOffset: offset, LastOffset: offset, AcknowledgeTypes: []int8{kind}})
		return
	}
	last := &all[len(all)-1]
	if last.LastOffset++; len(last.AcknowledgeTypes) > 1 || last.AcknowledgeTypes[0] != kind {
		earlier := slices.Repeat(last.AcknowledgeTypes, int(offset-last.FirstOffset)/len(last.AcknowledgeTypes))
		last.AcknowledgeTypes = append(earlier, kind)
	}
}

func (m *queueTest) acknowledgeAll(r *shareRequest, kind int8) {
	for _, q := range m.queues {
		for _, j := range q.heldBy(r.who) {
			r.acknowledge(q, j.offset, kind)
		}
	}
}

// drawAcknowledgements acknowledges some of what a member holds. A fetch that acquires neither makes a dead letter
// nor releases a removed record, since that would free its key at a time that the model does not know.
func (m *queueTest) drawAcknowledgements(r *shareRequest, acquiresNothing bool) {
	kinds := oneOf(m.tester, []int8{accept}, []int8{release}, []int8{accept, accept, accept, accept, release, release, release, reject, gap})
	if r.fetch.IsRenewAck {
		kinds = []int8{renew, renew, renew, accept}
	}
	skipped := oneOf(m.tester, 3, 1000)
	for _, q := range m.queues {
		for _, j := range q.heldBy(r.who) {
			kind := oneOf(m.tester, kinds...)
			if makesLetter := kind == reject || kind == release && (j.deliveries >= m.deliveryLimit || j.offset < q.start); !m.chance(skipped) && (acquiresNothing || !makesLetter) {
				r.acknowledge(q, j.offset, kind)
			}
			if kind == renew && r.acks[q] != nil && r.acks[q][len(r.acks[q])-1].LastOffset == j.offset && !m.renewable {
				r.ackErrors[q] = kerr.InvalidRecordState
			}
		}
	}
}

// applyAcknowledgements changes the model, in the partitions where they are valid.
func (m *queueTest) applyAcknowledgements(r *shareRequest) {
	for _, q := range m.queues {
		for _, j := range q.heldBy(r.who) {
			i := slices.IndexFunc(r.acks[q], func(a acknowledgement) bool { return a.FirstOffset <= j.offset && j.offset <= a.LastOffset })
			if i < 0 || r.ackErrors[q] != nil {
				continue
			}
			switch a := r.acks[q][i]; a.AcknowledgeTypes[min(int(j.offset-a.FirstOffset), len(a.AcknowledgeTypes)-1)] {
			case gap:
				m.countRemoved(q, 1)
				q.settle(j)
			case accept:
				m.count().Accepted++
				q.settle(j)
			case release:
				m.count().Released++
				closing := r.fetch.ShareSessionEpoch == -1
				j.abandoned = j.abandoned || closing
				m.failDelivery(j, released, m.Now())
				j.suspect = closing
			case reject:
				m.count().Rejected++
				m.failDelivery(j, rejected, m.Now())
			case renew:
				m.count().Renewed++
				j.until = m.Now() + m.lock
			}
		}
	}
}

// inSession prepares a request of a member that has a session, or gives nil. It favours one that holds records.
func (m *queueTest) inSession() *shareRequest {
	m.catchUp(0)
	var chosen *queueMember
	for _, who := range shuffled(m.tester, m.members) {
		if held, _, _ := m.holding(who); who.conn != nil && who.epoch > 0 && (chosen == nil || held > 0) {
			chosen = who
		}
	}
	if chosen == nil {
		return nil
	}
	return m.newShareRequest(chosen)
}

// shareAcknowledge accepts, releases, rejects or renews records, and acquires none.
func (m *queueTest) shareAcknowledge() {
	if r := m.inSession(); r != nil {
		r.fetch.IsRenewAck = r.fetch.Version >= 2 && m.chance(2)
		m.drawAcknowledgements(r, true)
		m.sendAcknowledgements(r)
	}
}

// sendAcknowledgements sends them in either API.
func (m *queueTest) sendAcknowledgements(r *shareRequest) {
	if r.fetch.MinBytes, r.fetch.MaxBytes, r.fetch.MaxRecords = 0, 0, 0; m.chance(4) {
		m.exchange(r)
		return
	}
	want := &kmsg.ShareAcknowledgeResponse{AcquisitionLockTimeoutMillis: int32(m.lock.Milliseconds())}
	for _, q := range m.queues {
		if r.acks[q] == nil {
			continue
		} else if want.Topics == nil {
			want.Topics = []kmsg.ShareAcknowledgeResponseTopic{{TopicID: m.id}}
		}
		answer := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: q.index, ErrorCode: code(r.ackErrors[q])}
		answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = -1, -1
		want.Topics[0].Partitions = append(want.Topics[0].Partitions, answer)
	}
	r.who.conn.expect(m.encodeAcknowledge(r), want)
	r.who.epoch++
	m.applyAcknowledgements(r)
}

func (m *queueTest) encodeAcknowledge(r *shareRequest) *kmsg.ShareAcknowledgeRequest {
	topic := kmsg.ShareAcknowledgeRequestTopic{TopicID: m.id}
	for _, q := range m.queues {
		if r.acks[q] != nil {
			topic.Partitions = append(topic.Partitions, kmsg.ShareAcknowledgeRequestTopicPartition{Partition: q.index, AcknowledgementBatches: r.acks[q]})
		}
	}
	return &kmsg.ShareAcknowledgeRequest{
		Version: r.fetch.Version, GroupID: r.fetch.GroupID, MemberID: r.fetch.MemberID, ShareSessionEpoch: r.fetch.ShareSessionEpoch, IsRenewAck: r.fetch.IsRenewAck,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{topic},
	}
}

// acknowledgeWrongly spoils one partition's acknowledgements, none of which may then take effect. The others' do.
func (m *queueTest) acknowledgeWrongly() {
	r := m.inSession()
	if r == nil {
		return
	}
	m.acknowledgeAll(r, accept)
	q := oneOf(m.tester, m.queues[0], oneOf(m.tester, m.queues...))
	held, bad, err := q.heldBy(r.who), acknowledgement{FirstOffset: q.end, LastOffset: q.end, AcknowledgeTypes: []int8{accept}}, kerr.InvalidRequest
	switch m.Rand().IntN(9) {
	case 0:
		bad.LastOffset--
	case 1:
		bad.LastOffset, bad.AcknowledgeTypes = q.end+2, oneOf(m.tester, nil, []int8{accept, accept})
	case 2:
		bad.AcknowledgeTypes[0] = oneOf(m.tester, gap-1, renew, renew+1)
	case 3:
		if bad.FirstOffset, bad.LastOffset = -1, -1; len(held) > 0 {
			bad.FirstOffset, bad.LastOffset = held[len(held)-1].offset, held[len(held)-1].offset
		}
	case 4:
		if len(held) == 0 && q.held() > 0 { // The error depends on whether the session has opened the partition.
			return
		} else if len(held) == 0 {
			err = kerr.InvalidRecordState
		}
	default: // one that is settled, waits or is another's
		if len(held) == 0 || held[0].offset == 0 {
			return
		}
		bad.FirstOffset, err = held[0].offset-m.between(1, min(held[0].offset, 3)), kerr.InvalidRecordState
		bad.LastOffset, r.acks[q] = oneOf(m.tester, bad.FirstOffset, held[0].offset), nil
	}
	if len(held) > 0 && bad.FirstOffset == q.end && bad.AcknowledgeTypes != nil && m.chance(2) && (bad.LastOffset < q.end || bad.AcknowledgeTypes[0] != accept) {
		// The fault is in the acknowledgement of a record that it holds.
		r.acks[q], bad.FirstOffset, bad.LastOffset = nil, held[0].offset, held[0].offset+bad.LastOffset-q.end
	}
	r.acks[q], r.ackErrors[q] = append(r.acks[q], bad), err
	m.sendAcknowledgements(r)
}

// misuseSession sends a request that is refused as a whole, and leaves the session as it is.
func (m *queueTest) misuseSession() {
	r := m.inSession()
	if r == nil {
		return
	}
	m.acknowledgeAll(r, accept)
	err, either := kerr.InvalidRequest, m.chance(2)
	switch m.Rand().IntN(7) {
	case 0:
		r.fetch.ShareSessionEpoch, err = r.who.epoch+oneOf[int32](m.tester, 1, -r.who.epoch-2), kerr.InvalidShareSessionEpoch
	case 1:
		r.fetch.MemberID, r.fetch.ShareSessionEpoch, err = new(strings.Repeat("x", oneOf(m.tester, 1, maxIDBytes))), oneOf[int32](m.tester, 1, -1), kerr.ShareSessionNotFound
	case 2:
		r.fetch.MemberID = oneOf(m.tester, nil, new(""), new(strings.Repeat("x", maxIDBytes+1)))
	case 3:
		r.fetch.GroupID = nil
	case 4:
		r.fetch.ShareSessionEpoch, r.acks[m.queues[0]] = 0, []acknowledgement{{AcknowledgeTypes: []int8{accept}}}
		if either {
			err = kerr.InvalidShareSessionEpoch
		}
	case 5:
		r.fetch.Version, r.fetch.ShareAcquireMode, either = 2, 2, false
	case 6:
		r.fetch.Version, r.fetch.IsRenewAck, either = 2, true, false
	}
	if either {
		r.who.conn.expect(m.encodeAcknowledge(r), &kmsg.ShareAcknowledgeResponse{ErrorCode: err.Code})
	} else {
		r.who.conn.expect(m.encodeFetch(r), &kmsg.ShareFetchResponse{ErrorCode: err.Code})
	}
}

// closeSession ends a session by its last epoch or with its connection. What the member still holds is released, and each delivery counts.
func (m *queueTest) closeSession() {
	r := m.inSession()
	if r == nil {
		return
	}
	if m.chance(2) {
		r.fetch.ShareSessionEpoch = -1
		m.drawAcknowledgements(r, true)
		m.sendAcknowledgements(r)
		m.abandon(r.who)
		m.checkUsage()
	}
	m.disconnect(r.who)
}

func (m *queueTest) abandon(who *queueMember) {
	who.epoch, who.fetching = 0, nil
	for _, q := range m.queues {
		for _, j := range q.heldBy(who) {
			m.count().Abandoned++
			m.failDelivery(j, closed, m.Now())
		}
	}
}

func (m *queueTest) disconnect(who *queueMember) {
	if m.abandon(who); who.conn != nil {
		who.conn.socket.Close()
		who.conn = nil
	}
}
