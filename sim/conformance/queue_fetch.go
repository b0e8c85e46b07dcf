package conformance

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type acquiredRange = kmsg.ShareFetchResponseTopicPartitionAcquiredRecord

// queueMember is a member of the share group, with its session on the leader.
type queueMember struct {
	id string
	// conn is nil while it has no session, and epoch is that of its next request.
	conn     *conn
	epoch    int32
	fetching []*queue
}

// shareRequest is a ShareFetch or a ShareAcknowledge, before it is encoded.
type shareRequest struct {
	who   *queueMember
	fetch *kmsg.ShareFetchRequest
	// acks are in the request, and ackErrors has their outcome in each partition.
	acks      map[*queue][]acknowledgement
	ackErrors map[*queue]*kerr.Error
	// added and forgotten change the partitions of the session.
	added, forgotten []*queue
}

func (m *queueTest) newShareRequest(who *queueMember) *shareRequest {
	return &shareRequest{who: who, acks: map[*queue][]acknowledgement{}, ackErrors: map[*queue]*kerr.Error{}, fetch: &kmsg.ShareFetchRequest{
		Version: m.version(kmsg.ShareFetch), GroupID: new(queueGroup), MemberID: &who.id, ShareSessionEpoch: who.epoch, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: 500,
	}}
}

func (m *queueTest) encodeFetch(r *shareRequest) *kmsg.ShareFetchRequest {
	topic, forgotten := kmsg.ShareFetchRequestTopic{TopicID: m.id}, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: m.id}
	for _, q := range m.queues {
		named := kmsg.ShareFetchRequestTopicPartition{Partition: q.index}
		for _, a := range r.acks[q] {
			named.AcknowledgementBatches = append(named.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch(a))
		}
		if r.acks[q] != nil || slices.Contains(r.added, q) {
			topic.Partitions = append(topic.Partitions, named)
		}
		if slices.Contains(r.forgotten, q) {
			forgotten.Partitions = append(forgotten.Partitions, q.index)
		}
	}
	r.fetch.Topics, r.fetch.ForgottenTopicsData = []kmsg.ShareFetchRequestTopic{topic}, []kmsg.ShareFetchRequestForgottenTopicsData{forgotten}
	return r.fetch
}

// connect gives a member a connection to the leader, if it has none, and has it join the group.
func (m *queueTest) connect(who *queueMember) {
	if who.conn != nil {
		return
	}
	m.groupCoordinator().mustSucceed(&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: who.id, SubscribedTopicNames: []string{logTopic}})
	if who.conn, who.epoch = m.dial(m.leader()), 0; m.login.name != "" {
		who.conn.logIn(m.login, true)
	}
}

// prepare waits for a moment at which the model knows what a member's request finds.
func (m *queueTest) prepare(who *queueMember, quiet time.Duration) {
	if slices.ContainsFunc(m.queues, func(q *queue) bool { return !q.started }) { // The member's session may have run out.
		m.groupCoordinator().mustSucceed(&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: who.id, SubscribedTopicNames: []string{logTopic}})
	}
	m.connect(who)
	for m.catchUp(quiet); ; m.catchUp(quiet) {
		if timestamp, byDuration := m.resetTime(); !byDuration || (timestamp+Prompt.Milliseconds())%timeStep > 2*Prompt.Milliseconds() {
			return
		}
	}
}

// shareFetch acknowledges some records and asks for more, under any limits. It may open the session, or change its partitions.
func (m *queueTest) shareFetch() {
	who := oneOf(m.tester, m.members...)
	m.prepare(who, 0)
	r := m.newShareRequest(who)
	r.fetch.MaxRecords = oneOf[int32](m.tester, 0, 1, 1, 2, 3, 5, 60, 500, 500)
	if r.fetch.Version >= 2 && m.chance(2) {
		r.fetch.ShareAcquireMode = 1
	}
	if q := oneOf(m.tester, m.queues...); m.chance(4) && len(m.acquirable(q)) > 0 {
		r.fetch.MaxBytes = max(m.drawSize(q.partition, m.acquirable(q)[0].offset), 1)
	}
	if who.epoch == 0 || m.chance(15) {
		r.fetch.ShareSessionEpoch, r.added = 0, oneOf(m.tester, m.queues, m.queues, someOf(m.tester, m.queues...))
	} else if m.drawAcknowledgements(r, false); m.chance(6) {
		*oneOf(m.tester, &r.added, &r.added, &r.forgotten) = someOf(m.tester, m.queues...)
	}
	m.exchange(r)
}

// fetchEverywhere opens a session with all the partitions, and takes what there is.
func (m *queueTest) fetchEverywhere(who *queueMember) {
	m.prepare(who, 0)
	r := m.newShareRequest(who)
	r.fetch.ShareSessionEpoch, r.added = 0, m.queues
	m.exchange(r)
}

func (m *queueTest) exchange(r *shareRequest) {
	got := r.who.conn.ask(m.encodeFetch(r)).(*kmsg.ShareFetchResponse)
	m.judgeShareFetch(r, got, m.applyRequest(r))
}

// applyRequest does all that comes before records are acquired. It reports whether the leader already had them all in memory.
func (m *queueTest) applyRequest(r *shareRequest) (warm bool) {
	who := r.who
	if who.epoch, warm = r.fetch.ShareSessionEpoch+1, !m.rereading; who.epoch == 1 {
		who.fetching = nil
	}
	m.applyAcknowledgements(r)
	who.fetching = slices.DeleteFunc(slices.Clone(m.queues), func(q *queue) bool {
		return slices.Contains(r.forgotten, q) || r.acks[q] == nil && !slices.Contains(r.added, q) && !slices.Contains(who.fetching, q)
	})
	for _, q := range who.fetching {
		if warm = warm && q.running && q.ordered == m.ordered; r.fetch.MaxRecords > 0 {
			m.start(q)
			m.follow(q)
		}
	}
	return warm
}

// delivery is the records of one answer, by partition.
type delivery map[*queue][]*job

// judgeShareFetch requires the lowest records that the limits allow, from the partitions in some order. Unless
// the leader had them all in memory, it may have answered before it had read them all.
func (m *queueTest) judgeShareFetch(r *shareRequest, got *kmsg.ShareFetchResponse, warm bool) {
	answers, size := m.answersOf(got)
	var likeliest delivery
	for _, order := range arrangements(r.who.fetching, !warm || m.mayStopShort(r)) {
		for _, holdsOthers := range m.holdsOthers(r.who) {
			d := m.predict(r, order, holdsOthers, warm, answers, size)
			if likeliest == nil {
				likeliest = d
			}
			if (len(d) > 0 || len(order) == len(r.who.fetching)) && !slices.ContainsFunc(m.queues, func(q *queue) bool {
				return !slices.EqualFunc(rangesOf(d[q]), answers[q].AcquiredRecords, func(a, b acquiredRange) bool {
					return a.FirstOffset == b.FirstOffset && a.LastOffset == b.LastOffset
				})
			}) {
				m.deliver(r, got, d)
				return
			}
		}
	}
	m.deliver(r, got, likeliest)
}

// mayStopShort reports that a partition may seem to have all that a fetch asks for, and then give less. The leader need not turn to another.
func (m *queueTest) mayStopShort(r *shareRequest) bool {
	short := r.fetch.MaxBytes < 1<<20
	for _, q := range r.who.fetching {
		for i, j := range m.acquirable(q) {
			if isLast := j.deliveries+1 >= m.deliveryLimit; isLast && i == 0 && j.suspect {
				return false
			} else if isLast {
				short = true
			}
		}
	}
	return short
}

func (m *queueTest) answersOf(got *kmsg.ShareFetchResponse) (answers map[*queue]kmsg.ShareFetchResponseTopicPartition, size int) {
	answers = map[*queue]kmsg.ShareFetchResponseTopicPartition{}
	for _, topic := range got.Topics {
		for _, p := range topic.Partitions {
			if 0 <= p.Partition && int(p.Partition) < len(m.queues) {
				answers[m.queues[p.Partition]], size = p, size+len(p.Records)
			}
		}
	}
	return answers, size
}

// arrangements lists every order of the items and then, with partial, of some of them.
func arrangements[T any](items []T, partial bool) (all [][]T) {
	for i, first := range items {
		for _, rest := range arrangements(slices.Delete(slices.Clone(items), i, i+1), partial) {
			all = append(all, append([]T{first}, rest...))
		}
	}
	if len(items) == 0 || partial {
		all = append(all, nil)
	}
	return all
}

// holding tells how many records a member holds, when it got the last, and whether one must be its only one.
func (m *queueTest) holding(who *queueMember) (count int, since time.Duration, isolated bool) {
	for _, q := range m.queues {
		for _, j := range q.heldBy(who) {
			count, since, isolated = count+1, max(since, j.acquiredAt), isolated || j.suspect && j.deliveries >= m.deliveryLimit
		}
	}
	return count, since, isolated
}

// holdsOthers gives what the leader may take to be so. Records that have been renewed for a whole lock's time need not count.
func (m *queueTest) holdsOthers(who *queueMember) []bool {
	count, since, _ := m.holding(who)
	if count > 0 && m.Now()+margin > since+m.lock {
		return []bool{true, false}
	}
	return []bool{count > 0}
}

// predict gives what a fetch acquires if it takes the partitions in that order. It looks at the answer only for where one
// may end: at MaxBytes, or where a leader that was not warm had read to.
func (m *queueTest) predict(r *shareRequest, order []*queue, holdsOthers, warm bool, answers map[*queue]kmsg.ShareFetchResponseTopicPartition, size int) delivery {
	isLast := func(j *job) bool { return j.deliveries+1 >= m.deliveryLimit }
	d, total, limit := delivery{}, 0, int(r.fetch.MaxRecords)
	if _, _, isolated := m.holding(r.who); isolated {
		return d
	}
	if i := slices.IndexFunc(order, func(q *queue) bool { all := m.acquirable(q); return len(all) > 0 && isLast(all[0]) && all[0].suspect }); i >= 0 {
		order = order[i : i+1]
	}
	for _, q := range order {
		var last *job
		for _, j := range m.acquirable(q) {
			newBatch := last == nil || j.batch != last.batch
			if isLast(j) && (total > 0 || j.suspect && holdsOthers) || total >= limit && (newBatch || r.fetch.ShareAcquireMode == 1) {
				break
			}
			if ranges := answers[q].AcquiredRecords; !warm && len(ranges) > 0 && j.offset > ranges[len(ranges)-1].LastOffset {
				break
			}
			if newBatch && total > 0 && !bytes.Contains(answers[q].Records, j.batch.stored) && size+q.bytesToReach(j, last, answers[q].Records) > int(r.fetch.MaxBytes) {
				break
			}
			if d[q], total, last = append(d[q], j), total+1, j; isLast(j) {
				return d
			}
		}
	}
	return d
}

// bytesToReach is the most that an answer must grow by, to go on from one record to another.
func (q *queue) bytesToReach(to, from *job, sent []byte) (size int) {
	for _, b := range q.from(cmp.Or(from, to).offset) {
		if b.base <= to.offset && !bytes.Contains(sent, b.stored) {
			size += len(b.stored)
		}
	}
	return size
}

// rangesOf gives records as they are listed on their next delivery.
func rangesOf(jobs []*job) (ranges []acquiredRange) {
	for _, j := range jobs {
		if n := len(ranges); n > 0 && ranges[n-1].LastOffset+1 == j.offset && int(ranges[n-1].DeliveryCount) == j.deliveries+1 {
			ranges[n-1].LastOffset++
		} else {
			ranges = append(ranges, acquiredRange{FirstOffset: j.offset, LastOffset: j.offset, DeliveryCount: int16(j.deliveries + 1)})
		}
	}
	return ranges
}

// deliver requires an answer to have just those records, and locks them.
func (m *queueTest) deliver(r *shareRequest, got *kmsg.ShareFetchResponse, d delivery) {
	answers, size := m.answersOf(got)
	want, topic := &kmsg.ShareFetchResponse{AcquisitionLockTimeoutMillis: int32(m.lock.Milliseconds())}, kmsg.ShareFetchResponseTopic{TopicID: m.id}
	for _, q := range m.queues {
		answer := kmsg.ShareFetchResponseTopicPartition{Partition: q.index, AcknowledgeErrorCode: code(r.ackErrors[q]), AcquiredRecords: rangesOf(d[q]), Records: []byte{}}
		if answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = -1, -1; d[q] != nil {
			answer.Records = answers[q].Records
		}
		if d[q] != nil || r.acks[q] != nil || r.fetch.ShareSessionEpoch == 0 && slices.Contains(r.added, q) {
			topic.Partitions = append(topic.Partitions, answer)
		}
	}
	if topic.Partitions != nil {
		want.Topics = []kmsg.ShareFetchResponseTopic{topic}
	}
	r.who.conn.compare(r.fetch, got, want)
	batches := 0
	for _, q := range m.queues {
		batches += m.judgeBatches(r, q, answers[q].Records, d[q])
		for _, j := range d[q] {
			j.deliveries, j.holder, j.acquiredAt, j.until = j.deliveries+1, r.who, m.Now(), m.Now()+m.lock
			m.count().Delivered++
		}
	}
	if batches > 1 && size > int(r.fetch.MaxBytes) {
		r.who.conn.wrong(r.fetch, "the answer has %d bytes in %d batches", size, batches)
	}
}

// judgeBatches requires the log's own batches, in order, from that of the first record. They must hold all the records. It counts them.
func (m *queueTest) judgeBatches(r *shareRequest, q *queue, sent []byte, jobs []*job) (count int) {
	if len(jobs) == 0 {
		return 0
	}
	for _, b := range q.from(jobs[0].offset) {
		rest, isSent := bytes.CutPrefix(sent, b.stored)
		if needed := slices.ContainsFunc(jobs, func(j *job) bool { return j.batch == b }); needed && !isSent {
			r.who.conn.wrong(r.fetch, "partition %d lacks the batch at offset %d, in which records are acquired", q.index, b.base)
		} else if isSent && (b.base <= jobs[len(jobs)-1].offset || r.fetch.MaxBytes < 1<<20) {
			sent, count = rest, count+1
		}
	}
	if len(sent) > 0 {
		r.who.conn.wrong(r.fetch, "partition %d gives %d bytes that are not batches of its log up to the last acquired record", q.index, len(sent))
	}
	return count
}

// fetchAndWait sends a fetch that finds too little, which must be answered when its wait is over and no sooner.
func (m *queueTest) fetchAndWait() {
	who := oneOf(m.tester, m.members...)
	m.fetchEverywhere(who)
	if m.chance(3) {
		m.waitWhileHolding(who)
		return
	}
	for range 6 { // It accepts all that there is.
		m.prepare(who, 0)
		r := m.newShareRequest(who)
		if m.acknowledgeAll(r, accept); len(r.acks) > 0 {
			m.exchange(r)
		}
	}
	m.prepare(who, 0)
	if held, _, _ := m.holding(who); held > 0 || m.awaitsOrdering() {
		return
	}
	oneOf(m.tester, m.waitForDeadline, m.waitForDeadline, m.waitForWrite, m.waitForMinBytes, m.replaceWaitingFetch)(who)
}

func (m *queueTest) anyAcquirable() bool {
	return slices.ContainsFunc(m.queues, func(q *queue) bool { return len(m.acquirable(q)) > 0 })
}

// awaitAnswer sends a fetch, whose answer is due after that long.
func (m *queueTest) awaitAnswer(r *shareRequest, due time.Duration) *kmsg.ShareFetchResponse {
	c, sent := r.who.conn, m.Now()
	c.send(m.encodeFetch(r))
	got := c.receive(r.fetch, due).(*kmsg.ShareFetchResponse)
	if took := m.Now() - sent; took < due-margin {
		c.wrong(r.fetch, "the answer came after %v, and was not due before %v", took, due)
	}
	return got
}

// waitWhileHolding: a client cannot acknowledge while it waits. So the wait is a quarter of a lock's time at most,
// and if records wait for an acknowledgement, only as long again as the member has held its own.
func (m *queueTest) waitWhileHolding(who *queueMember) {
	m.Sleep(2 * Prompt)
	m.prepare(who, m.lock/4+Prompt)
	held, since, _ := m.holding(who)
	if held == 0 || m.anyAcquirable() || m.Now() > since+m.lock/2 || m.awaitsOrdering() {
		return
	}
	r, due := m.newShareRequest(who), m.lock/4
	if slices.ContainsFunc(m.queues, func(q *queue) bool { ready, behindKey := q.waiting(); return len(ready)+len(behindKey) > 0 }) {
		due = min(due, m.Now()-since)
	}
	r.fetch.MaxWaitMillis = int32(longWait.Milliseconds())
	got := m.awaitAnswer(r, due)
	m.judgeShareFetch(r, got, m.applyRequest(r))
}

// waitForDeadline waits for the record whose lock, backoff or delay ends first. Others may be due at nearly the same time.
func (m *queueTest) waitForDeadline(who *queueMember) {
	q, first := m.nextDeadline()
	if first == nil || m.anyAcquirable() || q.held() >= maxLocks || first.offset < q.start || first.holder != nil && (m.backoff > 0 || first.abandoned || first.deliveries >= m.deliveryLimit) ||
		q.ordered && first.key != "" && slices.ContainsFunc(q.unsettled, func(j *job) bool { return j.key == first.key && j.offset < first.offset }) {
		return
	}
	r := m.newShareRequest(who)
	r.fetch.MaxWaitMillis = int32(longWait.Milliseconds())
	got := m.awaitAnswer(r, first.until-m.Now())
	m.applyRequest(r)
	answers, _ := m.answersOf(got)
	for _, j := m.nextDeadline(); j != nil && j.until < m.Now()+margin; _, j = m.nextDeadline() {
		m.passDeadline(j)
	}
	d := delivery{}
	for _, q := range m.queues {
		ready, _ := q.waiting()
		for _, j := range ready {
			if slices.ContainsFunc(answers[q].AcquiredRecords, func(a acquiredRange) bool { return a.FirstOffset <= j.offset && j.offset <= a.LastOffset }) {
				d[q] = append(d[q], j)
			}
		}
	}
	if len(d) == 0 {
		d[q] = []*job{first}
	}
	m.deliver(r, got, d)
	m.Sleep(2 * margin)
}

func (m *queueTest) waitForWrite(who *queueMember) {
	m.prepare(who, 2*Prompt)
	q := oneOf(m.tester, m.queues...)
	if m.anyAcquirable() || len(q.open) > 0 || q.held() >= maxLocks {
		return
	}
	r, b := m.newShareRequest(who), m.newBatch()
	r.fetch.MaxWaitMillis, b.records[0].key = int32(longWait.Milliseconds()), ""
	who.conn.send(m.encodeFetch(r))
	m.Sleep(oneOf(m.tester, 0, time.Duration(m.between(0, int64(time.Millisecond))), Prompt/5))
	m.write(q.partition, b)
	m.judgeShareFetch(r, who.conn.receive(r.fetch, 0).(*kmsg.ShareFetchResponse), m.applyRequest(r))
}

// waitForMinBytes asks for more bytes than there are, which ends the wait early only if there are as many records as it takes.
func (m *queueTest) waitForMinBytes(who *queueMember) {
	m.enqueue()
	m.prepare(who, 2*shortWait)
	r, due, records := m.newShareRequest(who), shortWait, 0
	for _, q := range m.queues {
		if records += len(m.acquirable(q)); slices.ContainsFunc(m.acquirable(q), func(j *job) bool { return j.suspect }) {
			return
		}
	}
	r.fetch.MinBytes, r.fetch.MaxWaitMillis, r.fetch.MaxRecords = 1<<20, int32(shortWait.Milliseconds()), int32(records+1)
	if records > 0 && m.chance(2) {
		r.fetch.MaxRecords, due = int32(records), 0
	}
	got := m.awaitAnswer(r, due)
	m.judgeShareFetch(r, got, m.applyRequest(r))
}

// replaceWaitingFetch goes on with the session on a new connection. The fetch that waits is answered, and its connection no longer matters.
func (m *queueTest) replaceWaitingFetch(who *queueMember) {
	if m.prepare(who, 2*Prompt); m.anyAcquirable() {
		return
	}
	r, old := m.newShareRequest(who), who.conn
	r.fetch.MaxWaitMillis = int32(longWait.Milliseconds())
	old.send(m.encodeFetch(r))
	m.Sleep(Prompt / 5)
	m.applyRequest(r)
	epoch := who.epoch
	who.conn = nil
	m.connect(who)
	who.epoch = oneOf(m.tester, 0, epoch)
	next := m.newShareRequest(who)
	next.added = m.queues
	m.exchange(next)
	old.compare(r.fetch, old.receive(r.fetch, 0), &kmsg.ShareFetchResponse{AcquisitionLockTimeoutMillis: int32(m.lock.Milliseconds())})
	old.socket.Close()
}
