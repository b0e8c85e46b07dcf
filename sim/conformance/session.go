package conformance

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchInSession opens a fetch session (KIP-227), uses it while the logs change, misuses it and closes it.
func (l *logTest) fetchInSession() {
	partitions := l.ledWith(l.anyPartition())
	f := l.openSession(partitions, true)
	for range 2 + l.Rand().IntN(5) {
		oneOf(l.tester, func() {}, func() {}, func() { l.produceOne(oneOf(l.tester, partitions...)) }, l.transact, l.deleteRecords)()
		f.continueSession(partitions)
	}
	switch l.Rand().IntN(5) {
	case 0:
		f.expectSessionError(f.request.SessionID, f.request.SessionEpoch+oneOf[int32](l.tester, 0, 2), f.request.Version, kerr.InvalidFetchSessionEpoch)
	case 1:
		otherNaming := map[bool]int16{true: 12, false: 13}[f.request.Version >= 13]
		f.expectSessionError(f.request.SessionID, f.request.SessionEpoch+1, otherNaming, kerr.FetchSessionTopicIDError)
	case 2:
		second := l.openSession(partitions, true)
		l.openSession(partitions, false) // The cache is full.
		second.closeSession()
	case 3:
		f.waitInSession()
	}
	f.closeSession()
}

func (l *logTest) openSession(partitions []*partition, fits bool) *fetch {
	f := l.newFetch(partitions[0].leader)
	f.request.Version, f.request.SessionEpoch, f.request.MaxBytes = l.versionFrom(kmsg.Fetch, 7), 0, oneOf[int32](l.tester, 1, 1<<20)
	for _, p := range partitions {
		f.add(l.targetOf(p), oneOf(l.tester, p.end, l.between(p.start, p.end)), maxFetchBytes)
	}
	f.name(f.partitions)
	got := f.ask(f.request).(*kmsg.FetchResponse)
	if f.judge(got, got.SessionID, false); fits != (got.SessionID != 0) {
		f.wrong(f.request, "a full fetch is given session %d, and the cache of %d has room: %t", got.SessionID, maxSessions, fits)
	}
	f.request.SessionID = got.SessionID
	return f
}

// continueSession sends an incremental fetch, which moves on in some partitions, and may forget one or add one.
func (f *fetch) continueSession(candidates []*partition) {
	var changed []*fetchedPartition
	for _, asked := range f.partitions {
		if asked.next > asked.offset && !f.chance(4) {
			asked.offset, changed = asked.next, append(changed, asked)
		}
	}
	f.request.ForgottenTopics = nil
	p := oneOf(f.tester, candidates...)
	if i := slices.IndexFunc(f.partitions, func(asked *fetchedPartition) bool { return asked.p == p }); i < 0 {
		added := f.add(f.log.targetOf(p), p.end, maxFetchBytes)
		added.lastSent, changed = [3]int64{-1, -1, -1}, append(changed, added)
	} else if len(f.partitions) > 1 && !slices.Contains(changed, f.partitions[i]) && f.chance(3) {
		f.request.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: logTopic, TopicID: f.log.id, Partitions: []int32{p.index}}}
		f.partitions = slices.Delete(f.partitions, i, i+1)
	}
	f.name(changed)
	f.request.SessionEpoch++
	f.conn = f.log.conn(f.to)
	f.judge(f.ask(f.request).(*kmsg.FetchResponse), f.request.SessionID, true)
	for _, asked := range f.partitions {
		hasRecords := asked.offset >= asked.p.start && asked.offset < asked.p.limit(f.request.IsolationLevel)
		if asked.passedOver++; asked.next > asked.offset || !hasRecords {
			asked.passedOver = 0
		} else if asked.passedOver >= len(candidates) {
			f.wrong(f.request, "a session of at most %d partitions has passed over the records of partition %d in %d answers in a row", len(candidates), asked.index, asked.passedOver)
		}
	}
}

// waitInSession moves to the end of each log. A fetch that then names no partition must wait, and be woken by a write.
func (f *fetch) waitInSession() {
	if slices.ContainsFunc(f.partitions, func(asked *fetchedPartition) bool { return len(asked.p.open) > 0 }) {
		return
	}
	for _, asked := range f.partitions {
		asked.offset = asked.p.end
	}
	f.name(f.partitions)
	f.request.SessionEpoch, f.request.ForgottenTopics = f.request.SessionEpoch+1, nil
	f.judge(f.ask(f.request).(*kmsg.FetchResponse), f.request.SessionID, true)

	f.conn = f.dial(f.to)
	defer f.socket.Close()
	f.name(nil)
	f.request.SessionEpoch, f.request.MaxWaitMillis = f.request.SessionEpoch+1, int32(longWait.Milliseconds())
	f.send(f.request)
	f.Sleep(Prompt / 5)
	f.log.produceOne(oneOf(f.tester, f.partitions...).p)
	f.judge(f.receive(f.request, 0).(*kmsg.FetchResponse), f.request.SessionID, true)
}

func (f *fetch) expectSessionError(id, epoch int32, version int16, err *kerr.Error) {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.SessionID, request.SessionEpoch = version, -1, id, epoch
	f.log.conn(f.to).expect(request, &kmsg.FetchResponse{ErrorCode: err.Code})
}

// closeSession sends a full fetch that ends the session, which must then be unknown.
func (f *fetch) closeSession() {
	next := f.request.SessionEpoch + 1
	f.conn = f.log.conn(f.to)
	f.request.SessionEpoch, f.request.MaxWaitMillis, f.request.ForgottenTopics = -1, 0, nil
	f.name(f.partitions)
	f.judge(f.ask(f.request).(*kmsg.FetchResponse), 0, false)
	if f.chance(3) {
		f.expectSessionError(f.request.SessionID, next, f.request.Version, kerr.FetchSessionIDNotFound)
	}
}

// sessionRequest is a fetch in a session, of a topic that need not exist.
func sessionRequest(id, epoch int32) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.SessionID, request.SessionEpoch = 12, -1, id, epoch
	request.Topics = []kmsg.FetchRequestTopic{{Topic: "absent", Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	return request
}

// leaveSessionIdle requires that a session is kept while it is used every two minutes, and one that is not is dropped within four.
func (t *tester) leaveSessionIdle() {
	c := t.anyConn()
	used, idle := c.ask(sessionRequest(0, 0)).(*kmsg.FetchResponse), c.ask(sessionRequest(0, 0)).(*kmsg.FetchResponse)
	for epoch := range int32(3) {
		t.Sleep(85 * time.Second)
		c.expect(sessionRequest(used.SessionID, epoch+1), used)
	}
	c.expect(sessionRequest(idle.SessionID, 1), &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code})
}
