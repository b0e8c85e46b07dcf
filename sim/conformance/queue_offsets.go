package conformance

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/monitor"
	"quipu/core/base/codec"
	"quipu/core/coordinator/share"
	"quipu/core/env"
)

// status is what an operator is told of a partition, as far as the model knows it.
type status struct {
	start, backlog, removed, deadLetters              int64
	inFlight, delayed, backingOff, behindKey, letters int
	hasLetterProblem                                  bool
}

func statusOf(s *share.Status) status {
	return status{
		int64(s.Stored.Start), s.Backlog(), s.Stored.Removed, s.Stored.Letters, s.InFlight, s.Delayed, s.BackingOff, s.BehindKey, s.Letters, s.LetterProblem != "",
	}
}

func (q *queue) status() status {
	if !q.started {
		return status{start: -1, backlog: -1}
	}
	_, behindKey := q.waiting()
	s := status{start: q.read, backlog: int64(len(q.unsettled)) + max(q.end-q.read, 0), removed: q.removed, inFlight: q.held(), behindKey: len(behindKey)}
	for _, j := range q.unsettled {
		switch s.start = min(s.start, j.offset); {
		case j.cause != "":
			s.letters, s.deadLetters, s.hasLetterProblem = s.letters+1, s.deadLetters+1, true
		case j.holder == nil && j.until != 0 && j.deliveries == 0:
			s.delayed++
		case j.holder == nil && j.until != 0:
			s.backingOff++
		}
	}
	return s
}

// checkUsage holds the leader's metrics of share groups to the model.
func (m *queueTest) checkUsage() {
	m.catchUp(0)
	want, sessions := *m.count(), 0
	for _, q := range m.queues {
		if s := q.status(); q.running {
			want.Partitions, want.InFlight, want.WaitingLetters = want.Partitions+1, want.InFlight+s.inFlight, want.WaitingLetters+s.letters
			want.Waiting += s.delayed + s.backingOff + s.behindKey + s.letters
		}
	}
	for _, who := range m.members {
		if who.epoch > 0 {
			sessions++
		}
	}
	if got := m.metrics(m.leader()); got.Shares != want || got.ShareSessions != sessions {
		m.fail(PromiseTold, "node %d counts %+v and %d share sessions, and should count %+v and %d", m.leader(), got.Shares, got.ShareSessions, want, sessions)
	}
}

// describeOffsets asks for the group's start offsets and lags. With [share.StatusTag], or from the console, that starts its partitions.
func (m *queueTest) describeOffsets() {
	m.catchUp(Prompt)
	asked, want := kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: logTopic}, kmsg.DescribeShareGroupOffsetsResponseGroupTopic{Topic: logTopic, TopicID: m.id}
	before := map[*queue]status{}
	for _, q := range m.queues {
		before[q] = q.status()
		answer := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: q.index, StartOffset: before[q].start, Lag: before[q].backlog}
		if q.started {
			answer.LeaderEpoch = q.epoch
		}
		asked.Partitions, want.Partitions = append(asked.Partitions, q.index), append(want.Partitions, answer)
	}
	c, detailed := m.groupCoordinator(), !m.chance(3)
	request := &kmsg.DescribeShareGroupOffsetsRequest{Version: m.version(kmsg.DescribeShareGroupOffsets), Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
		GroupID: queueGroup, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{asked},
	}}}
	var statuses []share.Status
	if detailed && m.chance(3) {
		for _, group := range m.query(c.to, monitor.Query{Group: new(queueGroup), Shares: true}).Groups {
			statuses = group.Shares
		}
	} else {
		if detailed {
			request.UnknownTags.Set(share.StatusTag, []byte{})
		}
		got := c.ask(request).(*kmsg.DescribeShareGroupOffsetsResponse)
		statuses = statusesIn(got)
		c.compare(request, got, &kmsg.DescribeShareGroupOffsetsResponse{Groups: []kmsg.DescribeShareGroupOffsetsResponseGroup{{
			GroupID: queueGroup, Topics: []kmsg.DescribeShareGroupOffsetsResponseGroupTopic{want},
		}}})
	}
	var got, wanted []status
	for _, q := range m.queues {
		if !detailed || !q.started {
			continue
		}
		m.start(q)
		s := q.status()
		s.start, s.backlog, s.removed = before[q].start, before[q].backlog, before[q].removed
		wanted = append(wanted, s)
	}
	for i := range statuses {
		got = append(got, statusOf(&statuses[i]))
	}
	if !slices.Equal(got, wanted) {
		m.fail(PromiseTold, "the share group's partitions are described as %+v, and should be as %+v", got, wanted)
	}
}

func statusesIn(response *kmsg.DescribeShareGroupOffsetsResponse) (statuses []share.Status) {
	for _, group := range response.Groups {
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				p.UnknownTags.Each(func(tag uint32, encoded []byte) {
					if status := (share.Status{}); tag == share.StatusTag && codec.Unmarshal(encoded, &status) == nil {
						statuses = append(statuses, status)
					}
				})
			}
		}
	}
	return statuses
}

// resetOffsets needs an empty group. Its sessions go on, and their members hold nothing afterwards.
func (m *queueTest) resetOffsets() {
	c, q := m.groupCoordinator(), oneOf(m.tester, m.queues...)
	for _, who := range m.members {
		c.ask(&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: who.id, MemberEpoch: -1})
	}
	m.catchUp(Prompt)
	if q.started && m.chance(3) {
		c.mustSucceed(&kmsg.DeleteShareGroupOffsetsRequest{GroupID: queueGroup, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: logTopic}}})
		for _, q := range m.queues {
			*q = queue{partition: q.partition}
		}
		return
	}
	offset := oneOf(m.tester, -1, q.end+3, m.between(max(q.end-maxLocks, 0), q.end), m.between(max(q.end-maxLocks, 0), q.end))
	c.mustSucceed(&kmsg.AlterShareGroupOffsetsRequest{GroupID: queueGroup, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
		Topic: logTopic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{Partition: q.index, StartOffset: offset}},
	}}})
	*q = queue{partition: q.partition, started: offset >= 0, read: offset}
}

// changeLeader kills a lone node, or has the other replica lead. The locks end, and their deliveries do not count.
func (m *queueTest) changeLeader() {
	m.catchUp(10 * Prompt)
	r, old := m.inSession(), m.leader()
	if len(m.replicas) == 1 {
		m.restartAndLoad()
		m.learnLeaders()
		clear(m.counts)
	} else if m.moveLeaders(); m.leader() == old {
		return
	} else if r != nil {
		m.expectNotLeader(r)
	}
	for _, q := range m.queues {
		q.running = false
		for _, j := range q.unsettled {
			if j.holder != nil {
				j.holder, j.deliveries, j.until = nil, j.deliveries-1, 0
			}
		}
	}
	for _, who := range m.members {
		m.disconnect(who)
	}
}

// expectNotLeader requires the old leader to name the new one (KIP-951).
func (m *queueTest) expectNotLeader(r *shareRequest) {
	q := oneOf(m.tester, m.queues...)
	host, port := m.endpoint(q.leader, env.ClientPort)
	if r.acknowledge(q, 0, accept); m.chance(2) {
		answer := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: q.index, ErrorCode: kerr.NotLeaderForPartition.Code}
		answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = q.leader, q.epoch
		r.who.conn.expect(m.encodeAcknowledge(r), &kmsg.ShareAcknowledgeResponse{
			AcquisitionLockTimeoutMillis: int32(m.lock.Milliseconds()), NodeEndpoints: []kmsg.ShareAcknowledgeResponseNodeEndpoint{{NodeID: q.leader, Host: host, Port: port}},
			Topics: []kmsg.ShareAcknowledgeResponseTopic{{TopicID: m.id, Partitions: []kmsg.ShareAcknowledgeResponseTopicPartition{answer}}},
		})
		return
	}
	r.added, r.fetch.MaxWaitMillis = m.queues, int32(longWait.Milliseconds())
	topic := kmsg.ShareFetchResponseTopic{TopicID: m.id}
	for _, each := range m.queues {
		answer := kmsg.ShareFetchResponseTopicPartition{Partition: each.index, ErrorCode: kerr.NotLeaderForPartition.Code, Records: []byte{}}
		if answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = each.leader, each.epoch; each == q {
			answer.AcknowledgeErrorCode = answer.ErrorCode
		}
		topic.Partitions = append(topic.Partitions, answer)
	}
	r.who.conn.expect(m.encodeFetch(r), &kmsg.ShareFetchResponse{
		AcquisitionLockTimeoutMillis: int32(m.lock.Milliseconds()), Topics: []kmsg.ShareFetchResponseTopic{topic},
		NodeEndpoints: []kmsg.ShareFetchResponseNodeEndpoint{{NodeID: q.leader, Host: host, Port: port}},
	})
}

// leaveIdle closes every session. The leader keeps the records in memory for a minute after the last, and no longer.
func (m *queueTest) leaveIdle() {
	m.fetchEverywhere(m.members[0])
	m.Sleep(5 * time.Second)
	m.catchUp(0)
	for _, who := range m.members {
		m.disconnect(who)
	}
	since := m.Now()
	m.catchUp(2 * time.Second)
	m.Sleep(since + time.Minute - time.Second - m.Now())
	m.checkUsage()
	m.Sleep(time.Minute + 2*time.Second)
	for _, q := range m.queues {
		q.running = false
	}
	m.checkUsage()
	m.describeOffsets()
}
