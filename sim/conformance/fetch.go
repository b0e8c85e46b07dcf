package conformance

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
)

// shortWait is a fetch's longest wait where it is to run out, and longWait where it must not.
const shortWait, longWait = Prompt + 20*time.Millisecond, 30 * time.Second

// fetch is one Fetch request, and the judge of its answer.
type fetch struct {
	*conn
	log        *logTest
	request    *kmsg.FetchRequest
	partitions []*fetchedPartition
	// since is the earliest time of day that a leader can have given to a batch that has yet to be read.
	since int64
}

// fetchedPartition is what a fetch, or its session, asks of one partition.
type fetchedPartition struct {
	target
	offset    int64
	maxBytes  int32
	lastEpoch int32
	// lastSent is what a session was last told, passedOver how often in a row it was given none of its records, and next where those given end.
	lastSent   [3]int64
	passedOver int
	next       int64
}

// newFetch draws a version and an isolation level, for a fetch that does not wait.
func (l *logTest) newFetch(node int32) *fetch {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.IsolationLevel, request.ReplicaID = l.version(kmsg.Fetch), oneOf[int8](l.tester, 0, 1), -1
	request.MinBytes, request.MaxBytes, request.SessionEpoch = 1, 1<<20, -1
	return &fetch{conn: l.conn(node), log: l, request: request}
}

func (f *fetch) add(to target, offset int64, maxBytes int32) *fetchedPartition {
	asked := &fetchedPartition{target: to, offset: offset, maxBytes: maxBytes, lastEpoch: -1}
	f.partitions = append(f.partitions, asked)
	return asked
}

// name puts partitions in the request.
func (f *fetch) name(partitions []*fetchedPartition) {
	f.request.Topics = nil
	for i, asked := range partitions {
		if i == 0 {
			f.request.Topics = []kmsg.FetchRequestTopic{{Topic: asked.topic, TopicID: asked.id}}
		}
		named := kmsg.NewFetchRequestTopicPartition()
		named.Partition, named.CurrentLeaderEpoch, named.LastFetchedEpoch = asked.index, asked.epoch, asked.lastEpoch
		named.FetchOffset, named.PartitionMaxBytes = asked.offset, asked.maxBytes
		f.request.Topics[0].Partitions = append(f.request.Topics[0].Partitions, named)
	}
}

// drawSize draws a limit on bytes, often at or just under the end of a batch from that offset on.
func (l *logTest) drawSize(p *partition, offset int64) int32 {
	size, rest := 0, p.from(offset)
	for _, b := range rest[:min(len(rest), 1+l.Rand().IntN(4))] {
		size += len(b.stored)
	}
	return int32(oneOf(l.tester, 0, size, size, max(size-1, 0), 1<<20, 1<<20, 1<<20))
}

// fetch sends a fetch without a session, from any offsets and with any limits.
func (l *logTest) fetch() {
	version := l.version(kmsg.Fetch)
	targets := l.drawTargets(version >= 9, version >= 13)
	f := l.newFetch(targets[0].node)
	for _, to := range targets {
		p := to.p
		offset := l.between(p.start, p.end)
		if l.chance(4) {
			offset = oneOf(l.tester, p.start-1, p.start, p.limit(1), p.end, p.end, p.end+1)
		}
		if asked := f.add(to, offset, l.drawSize(p, offset)); version >= 12 && l.chance(4) {
			asked.lastEpoch = int32(l.between(0, int64(p.epoch)+1))
		}
	}
	first := f.partitions[0]
	f.request.Version, f.request.MaxBytes = version, l.drawSize(first.p, first.offset)
	if l.chance(4) {
		f.request.MinBytes, f.request.MaxWaitMillis = l.drawSize(first.p, first.offset)+oneOf[int32](l.tester, 0, 1), int32(shortWait.Milliseconds())
	}
	f.name(f.partitions)
	sent := l.Now()
	f.send(f.request)
	got := f.receive(f.request, time.Duration(f.request.MaxWaitMillis)*time.Millisecond).(*kmsg.FetchResponse)
	if enough, took := f.judge(got, 0, false), l.Now()-sent; enough && took > Prompt {
		l.fail(PromisePrompt, "a fetch that had no reason to wait took %v. The request was %s", took, f.describe(f.request))
	} else if !enough && took.Milliseconds() < int64(f.request.MaxWaitMillis) {
		f.wrong(f.request, "a fetch with fewer bytes than its minimum is answered after only %v", took)
	}
}

// whileWaiting sends the fetch on a connection of its own, and then makes a change that must end its wait at once.
func (f *fetch) whileWaiting(change func()) {
	f.conn = f.dial(f.to)
	defer f.socket.Close()
	f.request.MaxWaitMillis = int32(longWait.Milliseconds())
	f.name(f.partitions)
	f.send(f.request)
	f.Sleep(Prompt / 5)
	change()
	f.judge(f.receive(f.request, 0).(*kmsg.FetchResponse), 0, false)
}

// fetchWhileWaiting has a fetch woken by a write, by the end of a transaction, or by the deletion of the records that it is about.
func (l *logTest) fetchWhileWaiting() {
	p := l.anyPartition()
	f := l.newFetch(p.leader)
	oldest := slices.IndexFunc(l.transactions, func(from *producer) bool { return from.isOpenIn(p) && p.open[from.id] == p.limit(1) })
	switch {
	case oldest >= 0 && (len(p.open) == 1 || p.limit(1) > p.start): // Otherwise another may have begun below the log's start.
		f.request.IsolationLevel = 1
		f.add(l.targetOf(p), p.limit(1), maxFetchBytes)
		f.whileWaiting(func() { l.endTransaction(l.transactions[oldest]) })
	case p.start < p.end && l.chance(5):
		f.request.IsolationLevel, f.request.MinBytes = 0, maxFetchBytes
		f.add(l.targetOf(p), p.end-1, maxFetchBytes)
		f.whileWaiting(func() { l.deleteBelow(l.targetOf(p), p.end) })
	default:
		if len(p.open) > 0 {
			f.request.IsolationLevel = 0
		}
		f.add(l.targetOf(p), p.end, maxFetchBytes)
		f.whileWaiting(func() { l.produceOne(p) })
	}
}

func (l *logTest) produceOne(p *partition) {
	writes := []write{l.newWrite(p, l.newBatch())}
	l.sendWrites(produceRequest(l.version(kmsg.Produce), -1, writes), writes)
}

// readUnknown reads the batches whose bytes the model lacks, which a leader has written since that time of day.
func (l *logTest) readUnknown(p *partition, since int64) {
	for _, b := range p.batches {
		if b.stored != nil {
			continue
		}
		f := l.newFetch(p.leader)
		f.since, f.request.IsolationLevel, f.request.MaxWaitMillis = since, 0, int32(longWait.Milliseconds())
		// With acks=0 or a marker, a batch may yet be on its way. The fetch then waits at the end of the log.
		f.add(l.targetOf(p), b.base, maxFetchBytes)
		f.name(f.partitions)
		f.judge(f.ask(f.request).(*kmsg.FetchResponse), 0, false)
	}
}

// judge checks an answer, and reports whether it has what ends a wait. An incremental answer has only the partitions that have changed.
func (f *fetch) judge(got *kmsg.FetchResponse, session int32, incremental bool) (enough bool) {
	var answers []kmsg.FetchResponseTopicPartition
	for _, topic := range got.Topics {
		answers = append(answers, topic.Partitions...)
	}
	// The order of the answer is that in which partitions drew on the limit. Those left out come last.
	place := func(asked *fetchedPartition) uint {
		return uint(slices.IndexFunc(answers, func(a kmsg.FetchResponseTopicPartition) bool { return a.Partition == asked.index }))
	}
	partitions := slices.Clone(f.partitions)
	if incremental {
		slices.SortStableFunc(partitions, func(a, b *fetchedPartition) int { return cmp.Compare(place(a), place(b)) })
	}
	want, limit, total := &kmsg.FetchResponse{SessionID: session}, min(int(f.request.MaxBytes), maxFetchBytes), 0
	for _, asked := range partitions {
		answer := f.expectedWithoutRecords(asked, want)
		needsAction := answer.ErrorCode != 0 || answer.DivergingEpoch.EndOffset >= 0
		if asked.next = asked.offset; !needsAction {
			sent := kmsg.FetchResponseTopicPartition{AbortedTransactions: []kmsg.FetchResponseTopicPartitionAbortedTransaction{}}
			if place(asked) < uint(len(answers)) {
				sent = answers[place(asked)]
			}
			f.judgeRecords(asked, sent.RecordBatches, min(int(asked.maxBytes), limit-total), total == 0)
			answer.RecordBatches, total = sent.RecordBatches, total+len(sent.RecordBatches)
			if f.request.IsolationLevel == 1 {
				answer.AbortedTransactions = f.judgeAborted(asked, sent.AbortedTransactions)
			}
		}
		enough = enough || needsAction || asked.next > asked.offset && asked.next < asked.p.limit(f.request.IsolationLevel)
		bounds := [3]int64{answer.LogStartOffset, answer.LastStableOffset, answer.HighWatermark}
		if !incremental || needsAction || asked.next > asked.offset || bounds != asked.lastSent {
			if asked.lastSent = bounds; want.Topics == nil {
				want.Topics = []kmsg.FetchResponseTopic{{Topic: asked.topic, TopicID: asked.id}}
			}
			want.Topics[0].Partitions = append(want.Topics[0].Partitions, answer)
		}
	}
	f.compare(f.request, got, want)
	return enough || total >= min(int(f.request.MinBytes), limit)
}

// expectedWithoutRecords gives a partition's offsets or its error, and adds a leader that it names to the response.
func (f *fetch) expectedWithoutRecords(asked *fetchedPartition, response *kmsg.FetchResponse) kmsg.FetchResponseTopicPartition {
	p, err, answer := asked.p, asked.err, kmsg.NewFetchResponseTopicPartition()
	answer.Partition, answer.LogStartOffset, answer.LastStableOffset, answer.HighWatermark = asked.index, p.start, p.limit(1), p.end
	if err == nil && asked.lastEpoch >= 0 && asked.offset >= p.start {
		if epoch, end := p.endOfEpoch(asked.lastEpoch); end < 0 {
			err = kerr.OffsetOutOfRange
		} else if epoch < asked.lastEpoch || end < asked.offset {
			answer.DivergingEpoch.Epoch, answer.DivergingEpoch.EndOffset = epoch, end
			return answer
		}
	}
	if err == nil && (asked.offset < p.start || asked.offset > p.end) {
		err = kerr.OffsetOutOfRange
	}
	if err != nil {
		answer.ErrorCode, answer.LogStartOffset, answer.LastStableOffset, answer.HighWatermark = err.Code, -1, -1, -1
	}
	if asked.namesLeader() && f.request.Version >= 16 {
		host, port := f.endpoint(p.leader, env.ClientPort)
		answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = p.leader, p.epoch
		response.Brokers = []kmsg.FetchResponseBroker{{NodeID: p.leader, Host: host, Port: port}}
	}
	return answer
}

// judgeRecords requires the log's own batches from the fetch offset on, and sets asked.next. They may stop short, but there must be
// one if it fits in room. The first of a whole answer need not fit (KIP-74).
func (f *fetch) judgeRecords(asked *fetchedPartition, sent []byte, room int, isFirst bool) {
	limit, due := asked.p.limit(f.request.IsolationLevel), asked.p.from(asked.offset)
	// The clients of Fetch v10 and older are spared the batches that compaction has emptied.
	for f.request.Version <= 10 && len(due) > 0 && due[0].next < limit && !slices.ContainsFunc(due[0].records, func(r record) bool { return r.offset >= asked.offset }) {
		due = due[1:]
	}
	if len(sent) == 0 && asked.offset < limit && due[0].next <= limit && (isFirst || len(due[0].stored) <= room) {
		f.wrong(f.request, "partition %d gives no records from offset %d, and has some up to %d", asked.index, asked.offset, limit)
	}
	for size, count := len(sent), 0; len(sent) > 0; count++ {
		if len(due) == 0 || due[0].next > limit || asked.offset >= limit {
			f.wrong(f.request, "partition %d gives records past offset %d, which is as far as this fetch may read", asked.index, limit)
		}
		if size > room && (!isFirst || count > 0) {
			f.wrong(f.request, "partition %d gives %d bytes, where there is room for %d", asked.index, size, room)
		}
		if f.request.Version <= 10 && count > 0 && len(due[0].records) == 0 {
			f.wrong(f.request, "partition %d gives an emptied batch at offset %d to an old client", asked.index, due[0].base)
		}
		if due[0].stored == nil || !bytes.HasPrefix(sent, due[0].stored) {
			f.learnBatch(due[0], sent)
		}
		sent, asked.next, due = sent[len(due[0].stored):], due[0].next, due[1:]
	}
}

// learnBatch compares the first of the batches sent with the model's, and keeps its bytes if those were not known.
func (f *fetch) learnBatch(want *batch, sent []byte) {
	got, err := decodeBatch(sent)
	if err != nil {
		f.wrong(f.request, "the batch that is given for offset %d is not valid: %v", want.base, err)
	}
	for i := range min(len(want.records), len(got.records)) {
		if r := &want.records[i]; r.timestamp == unknownTime {
			r.timestamp = min(max(got.records[i].timestamp, f.since), f.Wall())
		}
		if want.control() {
			want.records[i].value = got.records[i].value // the coordinator's epoch
		}
	}
	if want.stored != nil || got.batchHeader != want.batchHeader || !slices.Equal(got.records, want.records) {
		f.wrong(f.request, "a fetch gives the batch %+v with %+v, and the log has other bytes there: %+v with %+v", got.batchHeader, got.records, want.batchHeader, want.records)
	}
	want.stored = got.stored
}

// judgeAborted requires a list with which a consumer skips the aborted records among those sent, and no others.
func (f *fetch) judgeAborted(asked *fetchedPartition, listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) []kmsg.FetchResponseTopicPartitionAbortedTransaction {
	if listed == nil {
		f.wrong(f.request, "partition %d has no list of aborted transactions under read_committed", asked.index)
	}
	var sent []*batch
	for _, b := range asked.p.from(asked.offset) {
		if b.next <= asked.next && asked.next > asked.offset {
			sent = append(sent, b)
		}
	}
	pending, skipping := slices.Clone(listed), map[int64]bool{}
	for _, b := range sent {
		pending = slices.DeleteFunc(pending, func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			skipping[a.ProducerID] = skipping[a.ProducerID] || a.FirstOffset < b.next
			return a.FirstOffset < b.next
		})
		if b.control() {
			skipping[b.producer] = skipping[b.producer] && !b.aborted
		} else if len(b.records) > 0 && skipping[b.producer] != b.aborted {
			f.wrong(f.request, "with the aborted transactions %+v, a consumer of partition %d skips the batch at offset %d: %t, and it was aborted: %t",
				listed, asked.index, b.base, skipping[b.producer], b.aborted)
		}
	}
	for _, a := range listed {
		if !slices.ContainsFunc(asked.p.aborted, func(known abortedTransaction) bool {
			return known.producer == a.ProducerID && known.first <= a.FirstOffset && a.FirstOffset <= known.marker && known.marker >= asked.offset
		}) {
			f.wrong(f.request, "partition %d lists %+v as aborted, and its aborted transactions are %+v", asked.index, a, asked.p.aborted)
		}
	}
	return listed
}

// writeDuringFetch commits a batch at about the time at which a fetch, which lacks just that one, is reading a slow disk.
// Whichever comes first, the fetch must not go on waiting.
func (l *logTest) writeDuringFetch() {
	const slowDisk = Prompt / 50
	p := l.anyPartition()
	n := l.node(p.leader)
	usual := n.DiskTime
	for range 4 {
		if p.start == p.end || l.logAppendTime() || l.configs["compression.type"] != "producer" {
			return
		}
		// A read that begins inside the segment, and ends before an index entry, has to scan the file.
		f, rest := l.newFetch(p.leader), p.from(p.start)
		rest = rest[max(len(rest)-int(l.between(1, 3)), 0):]
		f.request.IsolationLevel, f.request.MinBytes, f.request.MaxWaitMillis = 0, 1, int32(longWait.Milliseconds())
		for _, b := range rest {
			f.request.MinBytes += int32(len(b.stored))
		}
		f.name([]*fetchedPartition{f.add(l.targetOf(p), max(rest[0].base, p.start), maxFetchBytes)})
		f.conn, n.DiskTime = l.dial(p.leader), slowDisk
		writes, since := []write{l.newWrite(p, l.newBatch())}, l.Wall()
		c, request := l.conn(p.leader), produceRequest(l.version(kmsg.Produce), -1, writes)
		c.send(request)
		l.Sleep(time.Duration(l.between(0, int64(4*slowDisk))))
		f.send(f.request)
		l.judgeProduce(c, request, c.receive(request, 9*time.Second).(*kmsg.ProduceResponse), writes, since)
		n.RestoreDisk(usual)
		f.receive(f.request, 0) // It may have been answered before the write, if it could not read to the end.
		f.socket.Close()
		l.readUnknown(p, since)
	}
}

// hangUp closes a connection on a fetch that waits, with a write under acks=0 behind it. The write must not wait for the fetch's time.
func (l *logTest) hangUp() {
	p, since := l.anyPartition(), l.Wall()
	f, w := l.newFetch(p.leader), l.newWrite(p, l.newBatch())
	f.conn, f.request.MaxWaitMillis = l.dial(p.leader), int32(longWait.Milliseconds())
	f.name([]*fetchedPartition{f.add(l.targetOf(p), p.end, maxFetchBytes)})
	f.send(f.request)
	f.send(produceRequest(l.version(kmsg.Produce), 0, []write{w}))
	l.Sleep(Prompt / 10)
	f.socket.Close()
	l.appendToModel(w, unknownTime)
	w.batch.stored = nil
	l.readUnknown(p, since)
}
