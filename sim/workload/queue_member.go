package workload

import (
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/history"
	"quipu/invariants/queues"
	"quipu/sim/client"
)

// shareMember is a member of a share group. It visits one broker after another.
type shareMember struct {
	*process
	queue  *queueChecker
	topics []string
	// decide gives the acknowledgement of a delivery, or says that the record kills the member.
	decide func(*queues.Delivery) (ack queues.AckType, fatal bool)

	epoch       int32
	heartbeatAt time.Duration
	assigned    []client.Partition
	sessions    map[string]*client.ShareSession
}

// heldRecord is a delivery that its member has yet to acknowledge.
type heldRecord struct {
	*queues.Delivery
	ack *client.ShareAck
}

func newShareMember(proc *process, queue *queueChecker, decide func(*queues.Delivery) (queues.AckType, bool)) *shareMember {
	proc.Versions.AtLeast(kmsg.Metadata, client.MetadataWithIDs)
	return &shareMember{process: proc, queue: queue, topics: queue.topics, decide: decide, sessions: map[string]*client.ShareSession{}}
}

// decideByValue has some records fail once, some always, and a few kill whoever gets them.
func decideByValue(d *queues.Delivery) (ack queues.AckType, fatal bool) {
	switch lot := crc32.ChecksumIEEE([]byte(d.Value)) % 200; {
	case lot < 4:
		return queues.Reject, false
	case lot < 7, lot < 17 && d.Count == 1:
		return queues.Release, false
	default:
		return queues.Accept, lot == 17
	}
}

func runShareConsumer(proc *process) {
	queue := proc.queueChecker()
	m := newShareMember(proc, queue, decideByValue)
	for !queue.created && queue.create(proc) != nil {
		proc.activity = "creating the share group"
		proc.Backoff()
	}
	for checkAt := time.Duration(0); !queue.drained; proc.pause() {
		if got := m.poll(); got == 0 && !proc.working() && proc.Now() >= checkAt {
			proc.activity, checkAt = fmt.Sprint("draining the share group: ", queue.checkDrained(proc)), proc.Now()+300*time.Millisecond
		}
	}
	_ = m.leave() // or its session expires
}

// heartbeat joins the group or stays in it, if that is due.
func (m *shareMember) heartbeat() error {
	if m.Now() < m.heartbeatAt {
		return nil
	}
	request := &kmsg.ShareGroupHeartbeatRequest{GroupID: m.queue.Group, MemberID: m.Name(), MemberEpoch: m.epoch}
	if m.epoch == 0 || m.assigned == nil {
		request.SubscribedTopicNames = m.topics
	}
	response, err := shareHeartbeat(m.process, request)
	if client.OneOf(err, kerr.UnknownMemberID, kerr.FencedMemberEpoch, kerr.GroupIDNotFound) && m.epoch != 0 {
		m.epoch = 0
	} else if err != nil && !client.Retriable(err) {
		m.ReportBadResponse("ShareGroupHeartbeat failed: %w", err)
	}
	if m.heartbeatAt = m.Now() + queueHeartbeat/4; err != nil {
		return err
	}
	if response.MemberEpoch < max(m.epoch, 1) || request.SubscribedTopicNames != nil && response.Assignment == nil {
		m.ReportBadResponse("a heartbeat of epoch %d for %v got epoch %d and the assignment %v", m.epoch, request.SubscribedTopicNames, response.MemberEpoch, response.Assignment)
	}
	m.epoch, m.heartbeatAt = response.MemberEpoch, m.Now()+queueHeartbeat
	if response.Assignment != nil {
		m.assign(response.Assignment)
	}
	return nil
}

// assign leaves the member without an assignment while it knows only some of its topics, so that it asks again.
func (m *shareMember) assign(assignment *kmsg.ShareGroupHeartbeatResponseAssignment) {
	m.assigned, m.heartbeatAt = nil, m.Now()+queueHeartbeat/4
	var assigned []client.Partition
	for _, name := range m.topics {
		if m.Metadata.TopicID(name) == (client.TopicID{}) {
			_ = m.Metadata.Refresh(name) // or the topic is not found below
		}
		i := slices.IndexFunc(assignment.TopicPartitions, func(t kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition) bool {
			return t.TopicID == m.Metadata.TopicID(name)
		})
		if i < 0 {
			return
		}
		for _, index := range assignment.TopicPartitions[i].Partitions {
			assigned = append(assigned, client.Partition{Topic: name, Index: index})
		}
	}
	m.assigned, m.heartbeatAt = assigned, m.Now()+queueHeartbeat
}

func (m *shareMember) leave() error {
	m.epoch, m.heartbeatAt = 0, 0
	_, err := shareHeartbeat(m.process, &kmsg.ShareGroupHeartbeatRequest{GroupID: m.queue.Group, MemberID: m.Name(), MemberEpoch: -1})
	if client.OneOf(err, kerr.UnknownMemberID) {
		return nil
	}
	return err
}

// poll works through what one broker has, and tells how many records that was.
func (m *shareMember) poll() (got int) {
	_ = m.heartbeat() // a member goes on fetching without its coordinator
	address := ""
	if len(m.assigned) > 0 {
		address = m.Metadata.Leader(oneOf(m.Rand(), m.assigned...)).Address
	}
	if address == "" {
		m.refresh()
		return 0
	}
	if m.sessions[address] == nil {
		m.sessions[address] = client.NewShareSession(m.Client, m.queue.Group, address)
	}
	session := m.sessions[address]
	partitions := slices.DeleteFunc(slices.Clone(m.assigned), func(p client.Partition) bool { return m.Metadata.Leader(p).Address != address })
	var held []heldRecord
	for {
		var err error
		member := session.Member
		if held, err = m.fetch(session, partitions, held); err != nil {
			defer m.refresh()
		}
		got += len(held)
		if len(held) == 0 || !m.work(session, held) || session.Member != member {
			return got
		}
		if err != nil || m.Now() >= m.heartbeatAt || chance(m.Rand(), 4) {
			m.recordAcks(held, func(acks []*client.ShareAck) { session.Acknowledge(acks, m.hasMishap()) })
			if m.hasMishap() {
				session.Reopen()
			}
			return got
		}
	}
}

func (m *shareMember) refresh() {
	_ = m.Metadata.Refresh(m.topics...) // or the old leaders are tried again
	m.Sleep(randomDuration(m.Rand(), 50*time.Millisecond))
}

func (m *shareMember) hasMishap() bool {
	return m.working() && m.plan.Knobs[knobMishaps] > 0 && chance(m.Rand(), m.plan.Knobs[knobMishaps])
}

// fetch acknowledges what the member holds, and gives what it holds next.
func (m *shareMember) fetch(session *client.ShareSession, partitions []client.Partition, done []heldRecord) (held []heldRecord, err error) {
	options := client.ShareFetchOptions{
		MaxWait: oneOf(m.Rand(), 0, 200*time.Millisecond, 200*time.Millisecond), MaxRecords: max(m.plan.Knobs[knobMaxRecords], 3), MaxBytes: oneOf(m.Rand(), 1, 2000, 1<<20, 1<<20), Exact: chance(m.Rand(), 3),
	}
	if !m.working() { // draining, which should not take long
		options.MaxWait, options.MaxRecords = 200*time.Millisecond, 500
	}
	var acquired []client.Acquired
	asked, member := m.Now(), session.Member
	m.recordAcks(done, func(acks []*client.ShareAck) { acquired, err = session.Fetch(partitions, acks, options) })
	for _, a := range acquired {
		d := &queues.Delivery{
			Span: history.Span{Call: asked, Return: m.Now()}, Position: history.Position{Partition: a.Partition.String(), Offset: a.Offset},
			Session: member, Count: a.Count, Wall: m.Wall(), Others: len(acquired) - 1, Missing: a.Record == nil,
		}
		if a.Record != nil {
			d.Contents = contentsOf(a.Record)
		}
		m.queue.Deliveries, held = append(m.queue.Deliveries, d), append(held, heldRecord{d, &client.ShareAck{Partition: a.Partition, Offset: a.Offset}})
	}
	return held, err
}

// work decides on each record, and reports whether the member has lived through that.
func (m *shareMember) work(session *client.ShareSession, held []heldRecord) bool {
	member := session.Member
	if m.hasMishap() { // it is slow, and may renew its locks meanwhile
		m.Sleep(queueLock * 2 / 3)
		if session.CanRenew() && chance(m.Rand(), 2) {
			for _, h := range held {
				h.ack.Type = int8(queues.Renew)
			}
			m.recordAcks(held, func(acks []*client.ShareAck) { session.Acknowledge(acks, false) })
		}
		m.Sleep(queueLock * 2 / 3)
	} else if m.working() {
		m.Sleep(m.randomPause())
	}
	for _, h := range held {
		ack, fatal := m.decide(h.Delivery)
		if h.ack.Type = int8(ack); h.Missing {
			h.ack.Type = int8(queues.Gap)
		} else if fatal {
			m.count("share_members_killed")
			m.Close()
			clear(m.sessions)
			return false
		}
	}
	return session.Member == member
}

// recordAcks has send carry the acknowledgements, and adds those that may have taken effect to the history.
func (m *shareMember) recordAcks(held []heldRecord, send func([]*client.ShareAck)) {
	acks, sent := make([]*client.ShareAck, len(held)), m.Now()
	for i, h := range held {
		acks[i] = h.ack
	}
	send(acks)
	for _, h := range held {
		if !client.OneOf(h.ack.Err, kerr.InvalidRecordState, kerr.InvalidRequest, kerr.ShareSessionNotFound, client.ErrNotSent) {
			h.Acks = append(h.Acks, &queues.Ack{Span: history.Span{Call: sent, Return: m.Now()}, Type: queues.AckType(h.ack.Type), OK: h.ack.Err == nil})
		}
	}
}
