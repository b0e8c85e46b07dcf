package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/coordinator/share"
)

const (
	letterTopicSetting, takesLetters = "errors.deadletterqueue.topic.name", "errors.deadletterqueue.group.enable"
	defaultLetterTopic, namedTopic   = "dlq." + queueGroup, "dlq.named"
	// letterRetry is how often a letter that cannot be written is tried again.
	letterRetry = time.Second
	// earlierLetter is the headers of a record that is itself a dead letter.
	earlierLetter = "__dlq.errors.topic=first\n__dlq.errors.partition=7\n__dlq.errors.offset=8\n__dlq.errors.group=g\nh=1"
)

// letterModel is where a share group's dead letters go, and how far that topic has been read.
type letterModel struct {
	// topic is empty if the group wants none.
	topic        string
	withContents bool
	read         map[int32]int64
	// obstacle is what the leader must say of letters that it cannot write, and is empty while it can.
	obstacle string
	// patience is how long the next letters may take, beyond [Prompt].
	patience time.Duration
}

func (m *queueTest) setUpLetters() {
	l, configs := &m.letters, map[string]string{}
	l.topic, l.read = oneOf(m.tester, defaultLetterTopic, defaultLetterTopic, defaultLetterTopic, namedTopic, namedTopic, ""), map[int32]int64{}
	if l.withContents = l.topic == defaultLetterTopic; !l.withContents {
		configs[letterTopicSetting] = l.topic
	}
	if m.chance(2) {
		l.withContents = !m.chance(3)
		configs["errors.deadletterqueue.copy.record.enable"] = strconv.FormatBool(l.withContents)
	}
	m.setConfigs(configResource{ofGroup, queueGroup}, configs)
	switch {
	case l.topic == namedTopic && m.chance(2):
		m.setConfigs(configResource{ofBroker, ""}, map[string]string{"errors.deadletterqueue.auto.create.topics.enable": "true"})
	case l.topic == namedTopic:
		m.createTopic(namedTopic, 2, m.running()[:1], map[string]string{takesLetters: "true"})
	case l.topic == defaultLetterTopic && m.chance(3): // A client has made it, and its letters would expire.
		m.createTopic(l.topic, 1, m.running()[:1], map[string]string{"retention.bytes": "1000000"})
	}
	if m.login.name != "" {
		m.grant(onGroup, queueGroup, opRead, allow)
		m.grant(onTopic, logTopic, opRead, allow)
		m.grant(onTopic, defaultLetterTopic, opAll, allow)
	}
}

// letterOf is the dead letter of a record, by docs/worker.md, but for its offset and timestamp.
func (m *queueTest) letterOf(q *queue, j *job) (letter record) {
	var headers []string
	place := "__dlq.errors."
	if m.letters.withContents {
		if letter.key, letter.value = j.key, j.value; j.header == earlierLetter {
			headers, place = []string{"h=1", "__dlq.errors.topic=first", "__dlq.errors.partition=7", "__dlq.errors.offset=8", "__dlq.previous.group=g"}, "__dlq.previous."
		} else if j.header != "" {
			headers = []string{j.header}
		}
	}
	headers = append(headers, place+"topic="+logTopic, fmt.Sprint(place, "partition=", q.index), fmt.Sprint(place, "offset=", j.offset), fmt.Sprint(place, "timestamp=", j.timestamp),
		"__dlq.errors.group="+queueGroup, fmt.Sprint("__dlq.errors.delivery.count=", j.deliveries), "__dlq.errors.message="+j.cause)
	if !m.letters.withContents {
		headers = append(headers, "__dlq.errors.omitted=true")
	}
	letter.header = strings.Join(headers, "\n")
	return letter
}

// settleGivenUp settles the records that have been given up, and gives their letters. It reports whether there were any such records.
func (m *queueTest) settleGivenUp() (due []record, found bool) {
	l := &m.letters
	for _, q := range m.queues {
		for _, j := range slices.Clone(q.unsettled) {
			if j.cause == "" || l.obstacle != "" && j.offset >= q.start {
				continue
			}
			if q.settle(j); j.offset < q.start {
				m.countRemoved(q, 1)
			} else if l.topic == "" {
				m.count().Dropped++
			} else {
				m.count().DeadLetters++
				due = append(due, m.letterOf(q, j))
			}
			found = true
		}
	}
	return due, found
}

// lettersDueByNow gives the letters of last locks that have expired while others' letters were awaited.
func (m *queueTest) lettersDueByNow() []record {
	for _, j := m.nextDeadline(); j != nil && j.until < m.Now()+margin/3; _, j = m.nextDeadline() {
		m.passDeadline(j)
	}
	due, _ := m.settleGivenUp()
	return due
}

// awaitLetters requires that each record which has been given up gets one letter, and settles it. It reports whether there were any.
func (m *queueTest) awaitLetters() bool {
	l := &m.letters
	due, found := m.settleGivenUp()
	if len(due) > 0 {
		if len(l.read) == 0 { // The topic may be new, and its leader not ready for the first try.
			l.patience += letterRetry + Prompt
		}
		first := len(l.read) == 0
		m.await(fmt.Sprintf("%d dead letters are not in %s", len(due), l.topic), l.patience+2*Prompt, func() bool { due = m.readLetters(due); return len(due) == 0 })
		if l.patience = 0; first && l.topic == defaultLetterTopic {
			m.expectLettersKept()
		}
	}
	if found {
		m.Sleep(margin)
	}
	return found
}

// readLetters reads on in the topic of letters, all of which must be due. It gives those that are still to come.
func (m *queueTest) readLetters(due []record) []record {
	topic := m.image().Topic(m.letters.topic)
	if topic == nil {
		return due
	}
	for i, p := range topic.Partitions {
		request, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = int32(i), m.letters.read[int32(i)], 1<<20
		request.Version, request.ReplicaID, request.MaxBytes = 12, -1, 1<<20
		request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Name, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		c := m.conn(int32(max(p.Leader, 1)))
		for sent := c.ask(request).(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches; len(sent) > 0; {
			b, err := decodeBatch(sent)
			if err != nil {
				c.wrong(request, "a batch of dead letters is not valid: %v", err)
			}
			for _, got := range b.records {
				same := func(r record) bool { return r.key == got.key && r.value == got.value && r.header == got.header }
				if !slices.ContainsFunc(due, same) {
					due = append(due, m.lettersDueByNow()...)
				}
				at := slices.IndexFunc(due, same)
				from, _ := strconv.Atoi(got.headerValue("__dlq.previous.partition") + strings.TrimPrefix(got.headerValue("__dlq.errors.partition"), "7"))
				if at < 0 || from%len(topic.Partitions) != i || got.timestamp > m.Wall() || got.timestamp < m.Wall()-10_000 {
					c.wrong(request, "partition %d has the dead letter %+v, and those that are due are %+v", i, got, due)
				}
				due = slices.Delete(due, at, at+1)
			}
			sent, m.letters.read[int32(i)] = sent[len(b.stored):], b.next
		}
	}
	return due
}

// expectLettersKept requires that the default topic has no retention, but for what its maker has set.
func (m *queueTest) expectLettersKept() {
	got := m.image().Topic(defaultLetterTopic).Settings
	if got["retention.ms"] != "-1" || got["cleanup.policy"] != "delete" || got["retention.bytes"] != map[bool]string{true: "-1", false: "1000000"}[got[takesLetters] == "true"] {
		m.fail(PromiseExact, "topic %s has the settings %v, under which a dead letter could expire", defaultLetterTopic, got)
	}
}

// obstructLetters has records rejected while their letters cannot be written. They must wait, and the operator be told why, until that is mended.
func (m *queueTest) obstructLetters() {
	who := oneOf(m.tester, m.members...)
	m.enqueue()
	m.catchUp(m.lock)
	m.fetchEverywhere(who)
	if held, _, _ := m.holding(who); m.letters.topic == "" || held == 0 {
		return
	}
	mend := m.obstruct()
	if mend == nil {
		return
	}
	r := m.newShareRequest(who)
	m.acknowledgeAll(r, reject)
	m.sendAcknowledgements(r)
	m.Sleep(oneOf(m.tester, Prompt, letterRetry+Prompt))
	m.checkUsage()
	m.describeOffsets()
	request := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: queueGroup}}}
	request.UnknownTags.Set(share.StatusTag, []byte{})
	for _, s := range statusesIn(m.groupCoordinator().ask(request).(*kmsg.DescribeShareGroupOffsetsResponse)) {
		if s.Letters > 0 && !strings.Contains(s.LetterProblem, m.letters.obstacle) {
			m.fail(PromiseTold, "a dead letter is said to wait because %q, which should name %q", s.LetterProblem, m.letters.obstacle)
		}
	}
	m.expectLogged(m.leader(), "dead letter cannot be written")
	if m.letters.patience = letterRetry; len(m.replicas) == 1 && !m.hasBackoffs() && m.chance(2) { // The next leader goes on, with no member to ask it.
		m.changeLeader()
		m.letters.patience += 2 * time.Second
		for _, q := range m.queues {
			if q.status().letters > 0 {
				m.start(q)
			}
		}
	}
	mend()
	m.letters.obstacle = ""
	m.awaitLetters()
}

// obstruct makes letters fail in one of the ways that suit the group, and returns what mends that. It returns nil if none does.
func (m *queueTest) obstruct() (mend func()) {
	l, exists := &m.letters, m.image().Topic(m.letters.topic) != nil
	set := func(r configResource, name, bad, good string) func() {
		m.setConfigs(r, map[string]string{name: bad})
		return func() { m.setConfigs(r, map[string]string{name: good}) }
	}
	switch topic := (configResource{ofTopic, l.topic}); {
	case l.topic == defaultLetterTopic && m.login.name != "" && (!exists || m.chance(2)):
		right := map[bool]kmsg.ACLOperation{true: opWrite, false: opCreate}[exists]
		l.obstacle = fmt.Sprintf("User:%s, who last held the record, lacks the %s right on", guestName, map[bool]string{true: "Write", false: "Create"}[exists])
		return m.grant(onTopic, l.topic, right, deny)
	case l.topic == namedTopic && m.chance(3):
		l.obstacle = "errors.deadletterqueue.topic.name.prefix"
		return set(configResource{ofBroker, ""}, l.obstacle, "other.", "dlq.")
	case l.topic == namedTopic && !exists:
		l.obstacle = "errors.deadletterqueue.auto.create.topics.enable"
		return set(configResource{ofBroker, ""}, l.obstacle, "false", "true")
	case l.topic == namedTopic && m.chance(2):
		l.obstacle = takesLetters
		return set(topic, takesLetters, "false", "true")
	case exists && !l.withContents && len(l.read) > 0:
		l.obstacle = "has no key"
		return set(topic, "cleanup.policy", "compact", "delete")
	case exists:
		l.obstacle = "max.message.bytes"
		return set(topic, l.obstacle, "100", oneOf(m.tester, "1000", "1000000"))
	}
	return nil
}
