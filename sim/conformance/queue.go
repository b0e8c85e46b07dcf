package conformance

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/share/sharepartition"
)

const (
	queueGroup, deliverAtHeader = "jobs", "quipu.deliver.at"
	// maxLocks is the group's share.partition.max.record.locks.
	maxLocks = 100
	// margin is how far a request keeps from the end of a lock, a backoff or a delay, so that the model knows which came first.
	margin = 15 * time.Millisecond
)

// queueTest is the model of a share group on the topic of a [logTest], by docs/queues.md.
type queueTest struct {
	*logTest
	queues  []*queue
	members []*queueMember
	// login is whom the members log in as, unless it has no name.
	login credential

	ordered, readCommitted, renewable bool
	deliveryLimit                     int
	lock, backoff, maxBackoff         time.Duration
	// reset is the group's share.auto.offset.reset.
	reset   string
	letters letterModel
	// delays are when the delays of all records end, read or not.
	delays []time.Duration
	// rereading says that the leader may have yet to read the records under a new ordering.
	rereading bool
	// counts has what each node has counted since it started.
	counts map[int32]*sharepartition.Usage
}

// queue is the group's part in one partition.
type queue struct {
	*partition
	// started says that the group has an offset here, and running that the leader has the records in memory.
	started, running bool
	// ordered may be behind the group's setting, while records are held.
	ordered bool
	// unsettled has the records below read.
	unsettled []*job
	read      int64
	removed   int64
}

// job is a record that is not settled.
type job struct {
	record
	batch      *batch
	deliveries int
	holder     *queueMember
	acquiredAt time.Duration
	// until is the end of its lock, its backoff or its delay, or 0.
	until time.Duration
	// suspect says that its last delivery may have ended in its member's death.
	suspect bool
	// abandoned says that some delivery has ended with a closed session, so that the last one waits for a second.
	abandoned bool
	// cause is the message of its dead letter, while that is not written.
	cause string
}

func testQueues(t *tester) {
	m := &queueTest{
		ordered: t.chance(2), readCommitted: t.chance(2), renewable: !t.chance(5), deliveryLimit: oneOf(t, 2, 3, 4), counts: map[int32]*sharepartition.Usage{},
		lock: oneOf(t, time.Second, 2*time.Second), backoff: oneOf(t, 0, 0, 100*time.Millisecond), maxBackoff: oneOf(t, 300*time.Millisecond, time.Minute),
		reset: oneOf(t, "earliest", "earliest", "earliest", "latest", "by_duration:PT10H", "by_duration:P1DT1M0.0S", "by_duration:PT0S"),
	}
	nodes := oneOf(t, 1, 1, 1, 3)
	t.extraSettings = map[string]string{"log.retention.check.interval.ms": "5000", "log.cleaner.backoff.ms": "5000", "fetch.max.bytes": "1048576"}
	if nodes == 1 && t.chance(2) {
		m.login = t.requireLogins()
	}
	m.logTest = newLogTest(t, nodes, map[string]string{"segment.bytes": oneOf(t, "300", "1000000"), "cleanup.policy": "delete", "message.timestamp.type": "CreateTime"})
	t.steadyHardware()
	m.setUp()
	t.takeSteps(3, step{1, m.produce})
	steps := []step{
		{10, m.enqueue}, {2, m.enqueueMany}, {4, m.transact}, {20, m.shareFetch}, {10, m.shareAcknowledge}, {4, m.acknowledgeWrongly}, {3, m.misuseSession},
		{4, m.fetchAndWait}, {3, m.closeSession}, {3, m.letTimePass}, {5, m.describeOffsets}, {2, m.removeRecords}, {1, m.changeOrdering},
		{1, m.resetOffsets}, {1, m.changeLeader}, {1, m.obstructLetters},
	}
	for range 70 {
		t.takeSteps(1, steps...)
		m.checkUsage()
	}
	if m.describeOffsets(); nodes == 1 && t.chance(4) {
		m.leaveIdle()
	}
}

func (m *queueTest) setUp() {
	m.audit.causes[queueing] = true
	for _, p := range m.partitions {
		m.queues = append(m.queues, &queue{partition: p})
	}
	for _, id := range []string{"ann", "bob", "cy"} {
		m.members = append(m.members, &queueMember{id: id})
	}
	milliseconds := func(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
	m.setConfigs(configResource{ofGroup, queueGroup}, map[string]string{
		"share.ordering": m.ordering(), "share.isolation.level": map[bool]string{true: "read_committed", false: "read_uncommitted"}[m.readCommitted],
		"share.renew.acknowledge.enable": strconv.FormatBool(m.renewable), "share.delivery.count.limit": strconv.Itoa(m.deliveryLimit),
		"share.record.lock.duration.ms": milliseconds(m.lock), "share.retry.backoff.ms": milliseconds(m.backoff), "share.retry.backoff.max.ms": milliseconds(m.maxBackoff),
		"share.auto.offset.reset": m.reset, "share.partition.max.record.locks": strconv.Itoa(maxLocks), "share.session.timeout.ms": "60000",
	})
	m.setUpLetters()
	m.coordinator(0)
}

func (m *queueTest) ordering() string { return map[bool]string{true: "key", false: "none"}[m.ordered] }

// leader leads all the partitions, since they have the same replicas.
func (m *queueTest) leader() int32 { return m.partitions[0].leader }

func (m *queueTest) count() *sharepartition.Usage {
	if m.counts[m.leader()] == nil {
		m.counts[m.leader()] = &sharepartition.Usage{}
	}
	return m.counts[m.leader()]
}

// resetTime is the timestamp at which a group under by_duration starts now.
func (m *queueTest) resetTime() (timestamp int64, byDuration bool) {
	age, byDuration := map[string]int64{"PT10H": 10 * hour, "P1DT1M0.0S": 24*hour + 60_000, "PT0S": 0}[strings.TrimPrefix(m.reset, "by_duration:")]
	return m.Wall() - age, byDuration
}

// start has the leader take up a partition, if it has not.
func (m *queueTest) start(q *queue) {
	if q.running {
		return
	}
	if timestamp, byDuration := m.resetTime(); !q.started {
		if q.read = q.end; m.reset == "earliest" {
			q.read = q.start
		} else if found, ok := q.lookUp(timestamp, 0); byDuration && ok {
			q.read = found.offset
		}
	}
	q.started, q.running, q.read = true, true, min(q.read, q.end)
	m.reload(q)
	m.follow(q)
}

// reload forgets what is not stored: how far a backoff has got, and how the last delivery ended.
func (m *queueTest) reload(q *queue) {
	q.ordered = m.ordered
	for _, j := range q.unsettled {
		if j.deliveries > 0 {
			j.suspect, j.abandoned = true, false
			m.backOff(j, m.Now())
		} else if j.until < m.Now() {
			j.until = 0
		}
	}
}

// hasBackoffs reports whether some record waits, or may yet, after a failed delivery.
func (m *queueTest) hasBackoffs() bool {
	return m.backoff > 0 || slices.ContainsFunc(m.queues, func(q *queue) bool {
		return slices.ContainsFunc(q.unsettled, func(j *job) bool { return j.abandoned })
	})
}

func (m *queueTest) backOff(j *job, from time.Duration) {
	if j.until = 0; m.backoff > 0 {
		j.until = from + min(m.backoff<<(j.deliveries-1), m.maxBackoff)
	}
	if j.abandoned && j.deliveries+1 >= m.deliveryLimit {
		j.until = max(j.until, from+time.Second)
	}
}

// follow brings a running partition up to date with its log and its group's settings.
func (m *queueTest) follow(q *queue) {
	if !q.running {
		return
	}
	for _, j := range slices.Clone(q.unsettled) {
		if j.offset < q.start && j.holder == nil && j.cause == "" {
			q.settle(j)
			m.countRemoved(q, 1)
		}
	}
	m.countRemoved(q, max(q.start-q.read, 0))
	if q.read = max(q.read, q.start); q.ordered != m.ordered && q.held() > 0 {
		return
	} else if q.ordered != m.ordered {
		m.reload(q)
	}
	limit := q.limit(map[bool]int8{true: 1}[m.readCommitted])
	for _, b := range q.from(q.read) {
		for _, r := range b.records {
			if q.read <= r.offset && r.offset < limit && !b.control() && (!b.aborted || !m.readCommitted) {
				j := &job{record: r, batch: b}
				if due, _ := strconv.ParseInt(r.headerValue(deliverAtHeader), 10, 64); due > m.Wall() {
					j.until = m.Now() + time.Duration(due-m.Wall())*time.Millisecond
				}
				q.unsettled = append(q.unsettled, j)
			}
		}
	}
	q.read = max(q.read, limit)
}

func (m *queueTest) countRemoved(q *queue, offsets int64) {
	q.removed += offsets
	m.count().Removed += offsets
}

func (q *queue) settle(j *job) {
	q.unsettled = slices.DeleteFunc(q.unsettled, func(other *job) bool { return other == j })
}

func (q *queue) held() (count int) {
	for _, j := range q.unsettled {
		if j.holder != nil {
			count++
		}
	}
	return count
}

func (q *queue) heldBy(who *queueMember) []*job {
	return slices.DeleteFunc(slices.Clone(q.unsettled), func(j *job) bool { return j.holder != who })
}

// waiting gives the records that wait for no time: those that are ready, and those behind an earlier one of their key.
func (q *queue) waiting() (ready, behindKey []*job) {
	seen := map[string]bool{}
	for _, j := range q.unsettled {
		switch {
		case j.holder != nil || j.until != 0 || j.cause != "":
		case q.ordered && j.key != "" && seen[j.key]:
			behindKey = append(behindKey, j)
		default:
			ready = append(ready, j)
		}
		seen[j.key] = true
	}
	return ready, behindKey
}

// acquirable lists what could be acquired now, in order.
func (m *queueTest) acquirable(q *queue) []*job {
	if ready, _ := q.waiting(); q.running && q.ordered == m.ordered {
		return ready[:min(len(ready), maxLocks-q.held())]
	}
	return nil
}

// The messages of dead letters.
const (
	rejected = "Offset rejected by client."
	released = "Offset delivery count exceeded the threshold."
	expired  = released + " The last lock expired."
	closed   = released + " The last member's session closed."
)

// failDelivery ends a delivery at that time, for the cause that a dead letter would name.
func (m *queueTest) failDelivery(j *job, cause string, at time.Duration) {
	j.holder, j.suspect, j.until = nil, cause == closed, 0
	j.abandoned = j.abandoned || j.suspect
	if cause == rejected || j.deliveries >= m.deliveryLimit {
		j.cause = cause
	} else {
		m.backOff(j, at)
	}
}

// nextDeadline gives the first lock, backoff or delay to end, or nil.
func (m *queueTest) nextDeadline() (in *queue, first *job) {
	for _, q := range m.queues {
		for _, j := range q.unsettled {
			if q.running && j.until != 0 && (first == nil || j.until < first.until) {
				in, first = q, j
			}
		}
	}
	return in, first
}

// catchUp waits until the nodes have done all that is due, and nothing else will be due for that long.
func (m *queueTest) catchUp(quiet time.Duration) {
	m.Sleep(margin / 3)
	for {
		for _, q := range m.queues {
			m.follow(q)
		}
		if _, j := m.nextDeadline(); j != nil && j.until < m.Now()+quiet+margin {
			m.Sleep(max(j.until+margin-m.Now(), 0))
			m.passDeadline(j)
		} else if slices.ContainsFunc(m.delays, func(end time.Duration) bool { return m.Now()-margin/2 < end && end < m.Now()+quiet+margin }) {
			m.Sleep(margin)
		} else if !m.awaitLetters() {
			return
		}
	}
}

func (m *queueTest) passDeadline(j *job) {
	if j.holder == nil {
		j.until = 0
		return
	}
	m.count().Expired++
	m.failDelivery(j, expired, j.until)
}

func (m *queueTest) letTimePass() {
	m.Sleep(oneOf(m.tester, m.backoff, m.lock/2, m.lock-2*margin, m.lock))
}

// hasRoom keeps a partition's records fewer than its leader reads ahead, which is twice the limit on locks. A reset may bring them all back.
func (q *queue) hasRoom(records int) bool {
	return int(q.end-q.start)+records < 2*maxLocks-60
}

func (m *queueTest) write(p *partition, b *batch) {
	writes := []write{m.newWrite(p, b)}
	m.sendWrites(produceRequest(m.version(kmsg.Produce), -1, writes), writes)
}

// enqueue writes a batch in which some records are delayed, and some are dead letters from elsewhere.
func (m *queueTest) enqueue() {
	q, b := m.queues[m.anyPartition().index], m.newBatch()
	for i := range b.records {
		if r := &b.records[i]; m.chance(6) {
			delay := oneOf[int64](m.tester, -1000, 200, 400, 900)
			r.header, m.delays = deliverAtHeader+"="+strconv.FormatInt(m.Wall()+delay, 10), append(m.delays, m.Now()+time.Duration(delay)*time.Millisecond)
		} else if i == 0 && m.chance(8) {
			r.value, r.header = "v", earlierLetter
		}
	}
	if q.hasRoom(0) {
		m.write(q.partition, b)
	}
}

// enqueueMany writes more records than can be held at once.
func (m *queueTest) enqueueMany() {
	q := m.queues[0]
	for i := 0; i < 2 && q.hasRoom(55); i++ {
		b := m.newBatch()
		b.attributes, b.records = 0, slices.Repeat([]record{{timestamp: b.records[0].timestamp}}, 55)
		m.write(q.partition, b)
	}
}

// removeRecords raises a log's start, whatever the state of the records below it.
func (m *queueTest) removeRecords() {
	m.catchUp(3 * Prompt)
	p := m.anyPartition()
	m.deleteBelow(m.targetOf(p), m.between(p.start, (p.start+3*p.end+3)/4))
}

// changeOrdering takes effect within a second where no records are held. The backoffs would begin again at some time in that second.
func (m *queueTest) changeOrdering() {
	if m.hasBackoffs() || m.awaitsOrdering() {
		return
	}
	m.catchUp(oneOf(m.tester, 3*Prompt, m.lock))
	m.ordered = !m.ordered
	m.setConfigs(configResource{ofGroup, queueGroup}, map[string]string{"share.ordering": m.ordering()})
	m.catchUp(0)
	m.rereading = true
	m.fetchEverywhere(oneOf(m.tester, m.members...))
	m.rereading = false
}

func (m *queueTest) awaitsOrdering() bool {
	return slices.ContainsFunc(m.queues, func(q *queue) bool { return q.running && q.ordered != m.ordered })
}
