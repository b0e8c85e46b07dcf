package conformance

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/sim/cluster"
)

// timeStep is the distance between the timestamps that records are given, in milliseconds.
const timeStep = 10_000

// newBatch draws a batch without a producer id. Its timestamps are hours old and rise, but not steadily, and some are equal.
func (l *logTest) newBatch() *batch {
	b := &batch{batchHeader: batchHeader{producer: -1, producerEpoch: -1, sequence: -1}}
	if l.chance(6) {
		b.attributes = oneOf[int16](l.tester, 1, 2, 2, 2, 3)
	}
	for range oneOf(l.tester, 1, 1, 2, 4) {
		l.made++
		r := record{timestamp: (l.Wall()/hour-10)*hour + timeStep*(l.made/2-oneOf[int64](l.tester, 0, 0, 1, 3, 20)), header: oneOf(l.tester, "", "", "h")}
		if l.compacted() || l.chance(2) {
			r.key = fmt.Sprint("k", l.Rand().IntN(8))
		}
		if !l.chance(6) {
			r.value = fmt.Sprint(l.made, strings.Repeat(".", oneOf(l.tester, 0, 10, 70)))
		}
		b.records = append(b.records, r)
	}
	return b
}

func (l *logTest) compacted() bool     { return l.configs["cleanup.policy"] == "compact" }
func (l *logTest) logAppendTime() bool { return l.configs["message.timestamp.type"] == "LogAppendTime" }

// write is one batch of a Produce request.
type write struct {
	target
	batch *batch
	// encoded is the batch as it is sent.
	encoded []byte
	// original is set if the batch is a retry of that one.
	original *batch
	// refusal is the error that the leader must give, and badRecords the records that it must blame.
	refusal    *kerr.Error
	badRecords []int32
}

func (l *logTest) newWrite(p *partition, b *batch) write {
	return write{target: l.targetOf(p), batch: b, encoded: b.encode()}
}

func produceRequest(version, acks int16, writes []write) *kmsg.ProduceRequest {
	topic := kmsg.ProduceRequestTopic{Topic: writes[0].topic, TopicID: writes[0].id}
	for _, w := range writes {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: w.index, Records: w.encoded})
	}
	return &kmsg.ProduceRequest{Version: version, Acks: acks, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{topic}}
}

// produce writes valid batches to some partitions, at any level of acks.
func (l *logTest) produce() {
	version := l.version(kmsg.Produce)
	var writes []write
	for _, p := range l.ledWith(l.anyPartition()) {
		b := l.newBatch()
		if version >= 7 && l.chance(40) {
			b.attributes = zstd
		}
		w := l.newWrite(p, b)
		if l.chance(8) { // Some clients leave the greatest timestamp unset, and the leader must mend it.
			binary.BigEndian.PutUint64(w.encoded[atMaxTimestamp:], 1<<64-1)
			withLengthAndCRC(w.encoded)
		}
		writes = append(writes, w)
	}
	l.sendWrites(produceRequest(version, oneOf[int16](l.tester, -1, -1, -1, 1, 0), writes), writes)
}

// producePipelined sends several requests before it reads an answer. They must take effect in order, also if some have to be decompressed.
func (l *logTest) producePipelined() {
	p, version, since := l.anyPartition(), l.version(kmsg.Produce), l.Wall()
	c := l.conn(p.leader)
	var requests []*kmsg.ProduceRequest
	var writes []write
	for i := range 2 + l.Rand().IntN(4) {
		b := l.newBatch()
		b.attributes = oneOf[int16](l.tester, 0, 2)
		writes = append(writes, l.newWrite(p, b))
		requests = append(requests, produceRequest(version, -1, writes[i:]))
		c.send(requests[i])
	}
	for i, request := range requests {
		l.judgeProduce(c, request, c.receive(request, 0).(*kmsg.ProduceResponse), writes[i:i+1], since)
	}
	l.readUnknown(p, since)
}

// sendWrites sends a request, judges its answer, and waits until its batches are committed.
func (l *logTest) sendWrites(request *kmsg.ProduceRequest, writes []write) {
	c, since := l.conn(writes[0].node), l.Wall()
	if c.send(request); request.Acks != 0 {
		l.judgeProduce(c, request, c.receive(request, 0).(*kmsg.ProduceResponse), writes, since)
	} else if writes[0].err != nil || writes[0].refusal != nil {
		c.expectClosed("a Produce with acks=0 that fails")
	} else {
		c.received++
		for _, w := range writes {
			l.appendToModel(w, unknownTime)
		}
	}
	for _, w := range writes {
		if request.Acks != -1 && w.err == nil && w.refusal == nil {
			w.batch.stored = nil // To read it back is to wait for it.
		}
		l.readUnknown(w.p, since)
	}
}

func (l *logTest) judgeProduce(c *conn, request *kmsg.ProduceRequest, got *kmsg.ProduceResponse, writes []write, since int64) {
	want := &kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{Topic: writes[0].topic, TopicID: writes[0].id}}}
	for i, w := range writes {
		answer := kmsg.NewProduceResponseTopicPartition()
		answer.Partition, answer.BaseOffset, answer.LogAppendTime, answer.LogStartOffset = w.index, -1, -1, w.p.start
		switch {
		case w.err != nil:
			if answer.ErrorCode, answer.LogStartOffset = w.err.Code, -1; w.namesLeader() {
				host, port := l.endpoint(w.p.leader, env.ClientPort)
				answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = w.p.leader, w.p.epoch
				want.Brokers = []kmsg.ProduceResponseBroker{{NodeID: w.p.leader, Host: host, Port: port}}
			}
		case w.refusal != nil:
			answer.ErrorCode = w.refusal.Code
			for _, bad := range w.badRecords {
				answer.ErrorRecords = append(answer.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: bad})
			}
		case w.original != nil:
			if answer.BaseOffset = w.original.base; l.logAppendTime() {
				answer.LogAppendTime = w.original.maxTimestamp()
			}
		default:
			if l.logAppendTime() && len(got.Topics) == 1 && i < len(got.Topics[0].Partitions) {
				answer.LogAppendTime = min(max(got.Topics[0].Partitions[i].LogAppendTime, since), l.Wall())
			}
			l.appendToModel(w, answer.LogAppendTime)
			answer.BaseOffset = w.batch.base
		}
		want.Topics[0].Partitions = append(want.Topics[0].Partitions, answer)
	}
	if request.Version < 10 {
		want.Brokers, want.Topics[0].Partitions[0].CurrentLeader = nil, kmsg.NewProduceResponseTopicPartitionCurrentLeader()
	}
	c.compare(request, got, want)
}

// unknownTime stands for a timestamp that the leader has given, until the record is read.
const unknownTime = -1

// appendToModel adds a batch as the leader must store it: the same bytes, unless the topic's settings change them.
func (l *logTest) appendToModel(w write, appendTime int64) {
	b, sent := w.batch, w.batch.attributes
	w.p.append(b)
	l.audit.nodes[w.p.leader].appended = append(l.audit.nodes[w.p.leader].appended, b)
	if codec := slices.Index(codecs, l.configs["compression.type"]); codec >= 0 {
		b.attributes = b.attributes&^codecBits | int16(codec)
	}
	if l.logAppendTime() {
		b.attributes |= logAppendTimeBit
		for i := range b.records {
			b.records[i].timestamp = appendTime
		}
	}
	if b.attributes == sent && int64(binary.BigEndian.Uint64(w.encoded[atMaxTimestamp:])) == b.maxTimestamp() {
		b.stored = slices.Clone(w.encoded)
		binary.BigEndian.PutUint64(b.stored, uint64(b.base))
		binary.BigEndian.PutUint32(b.stored[atLeaderEpoch:], uint32(b.leaderEpoch))
	}
}

// produceInvalid sends a batch that must be refused, or one that is just within a limit.
func (l *logTest) produceInvalid() {
	version, acks := l.version(kmsg.Produce), oneOf[int16](l.tester, -1, -1, -1, -1, -1, 1, 0)
	p, b := l.anyPartition(), l.newBatch()
	w := l.newWrite(p, b)
	switch l.Rand().IntN(14) {
	case 0, 1:
		w.target = l.wrongTarget(false, version >= 13)
	case 2:
		w = l.writeNearSizeLimit(p)
	case 3, 4:
		w = l.writeNearTimeLimit(p)
	case 5:
		if l.chance(2) {
			acks, w.err = oneOf[int16](l.tester, -2, 2), kerr.InvalidRequiredAcks
		} else if w.topic, w.id, w.err = "__transaction_state", l.transactionTopicID(), kerr.InvalidTopicException; w.id == [16]byte{} {
			return
		}
	case 6:
		b.attributes, version = zstd, int16(l.between(3, 6))
		w = l.newWrite(p, b)
		w.refusal = kerr.UnsupportedCompressionType
	case 7:
		b.attributes, b.records[0].value = 2, strings.Repeat(".", 2*maxMessageBytes) // past max.decompressed.message.bytes
		w = l.newWrite(p, b)
		w.refusal = kerr.InvalidRecord
	default:
		b.attributes = oneOf[int16](l.tester, 0, 0, 2)
		w.encoded, w.refusal = l.malformed(b)
	}
	l.sendWrites(produceRequest(version, acks, []write{w}), []write{w})
}

func (l *logTest) transactionTopicID() (id [16]byte) {
	if topic := l.image().Topic("__transaction_state"); topic != nil {
		id = topic.ID
	}
	return id
}

func (l *logTest) writeNearSizeLimit(p *partition) write {
	b, excess := l.newBatch(), l.Rand().IntN(2)
	if l.configs["compression.type"] != "producer" {
		excess = 1 // In another codec a batch at the limit may exceed it.
	}
	b.attributes, b.records = 0, b.records[:1]
	b.records[0].value = strings.Repeat(".", 100)
	b.records[0].value += strings.Repeat(".", maxMessageBytes+excess-len(b.encode()))
	w := l.newWrite(p, b)
	if excess > 0 {
		w.refusal = kerr.MessageTooLarge
	}
	return w
}

// writeNearTimeLimit gives one record a timestamp near a limit or, in a compacted topic, perhaps no key.
func (l *logTest) writeNearTimeLimit(p *partition) write {
	b, excess := l.newBatch(), oneOf[int64](l.tester, -1000, 1000, 1000)
	bad, refusal := l.Rand().IntN(len(b.records)), kerr.InvalidTimestamp
	if l.compacted() {
		b.records[bad].key, refusal, excess = "", kerr.InvalidRecord, 1
	} else {
		b.records[bad].timestamp = l.Wall() + oneOf(l.tester, hour+excess, -24*hour-excess)
	}
	w := l.newWrite(p, b)
	if excess > 0 && !l.logAppendTime() {
		w.refusal, w.badRecords = refusal, []int32{int32(bad)}
	}
	return w
}

// malformed encodes a batch with one thing wrong, and gives Kafka's error for that.
func (l *logTest) malformed(b *batch) ([]byte, *kerr.Error) {
	encoded := b.encode()
	addToField := func(at int, n int32) {
		binary.BigEndian.PutUint32(encoded[at:], binary.BigEndian.Uint32(encoded[at:])+uint32(n))
	}
	switch l.Rand().IntN(14) {
	case 0:
		encoded[l.between(atCRC, int64(len(encoded)-1))] ^= 1
		return encoded, kerr.CorruptMessage
	case 1:
		return encoded[:oneOf(l.tester, 0, atRecords-1, len(encoded)-1)], kerr.InvalidRecord
	case 2:
		return append(encoded, encoded...), kerr.InvalidRecord
	case 3:
		encoded[atAttributes+1] |= logAppendTimeBit
		return withLengthAndCRC(encoded), kerr.InvalidTimestamp
	case 4:
		encoded[atAttributes+1] |= codecBits
		return withLengthAndCRC(encoded), kerr.CorruptMessage
	case 5:
		b.attributes, b.producer, b.producerEpoch, b.sequence = transactionalBit, 1<<40, 0, 0
		return b.encode(), kerr.TransactionalIDAuthorizationFailed // The request has no transactional id.
	case 6:
		encoded[atMagic] = 1
	case 7:
		encoded[atLength-1] = 1 // the base offset
	case 8:
		addToField(atLastOffsetDelta, oneOf[int32](l.tester, -1, 1))
	case 9: // one record more or fewer than the header says
		n := oneOf[int32](l.tester, -1, 1)
		addToField(atLastOffsetDelta, n)
		addToField(atCount, n)
	case 10, 11:
		encoded[atAttributes+1] |= oneOf[byte](l.tester, controlBit, deleteHorizonBit, transactionalBit)
	case 12:
		if b.producer, b.producerEpoch, b.sequence = 1<<40, 0, -1; l.chance(2) {
			b.producerEpoch, b.sequence = -1, 0
		}
		encoded = b.encode()
	case 13:
		b.attributes, b.records = 0, []record{{timestamp: l.Wall(), key: "k"}}
		encoded = b.encode()
		encoded[atRecords+3] = 2 // an offset delta of 1, after the length, the attributes and the timestamp
	}
	return withLengthAndCRC(encoded), kerr.InvalidRecord
}

// produceWhileFollowerStalls writes a batch that cannot be committed. Nobody may see it or be told that it is safe, until it is.
func (l *logTest) produceWhileFollowerStalls() {
	if len(l.replicas) == 1 {
		return
	}
	p, since := l.anyPartition(), l.Wall()
	w := l.newWrite(p, l.newBatch())
	l.whileHolding(p.leader, cluster.ReplicationMessages, func() {
		request, timedOut := produceRequest(l.version(kmsg.Produce), -1, []write{w}), kmsg.NewProduceResponseTopicPartition()
		request.TimeoutMillis = int32(shortWait.Milliseconds())
		timedOut.Partition, timedOut.ErrorCode, timedOut.BaseOffset, timedOut.LogStartOffset = p.index, kerr.RequestTimedOut.Code, -1, p.start
		l.conn(p.leader).expectTimeout(request, shortWait, &kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{
			Topic: logTopic, TopicID: l.id, Partitions: []kmsg.ProduceResponseTopicPartition{timedOut},
		}}})
		f := l.newFetch(p.leader)
		f.name([]*fetchedPartition{f.add(l.targetOf(p), max(p.start, p.end-1), maxFetchBytes)})
		f.judge(f.ask(f.request).(*kmsg.FetchResponse), 0, false)
		l.takeSteps(3, step{1, l.listOffsets})
		l.deleteBelow(l.targetOf(p), p.end+1)
	})
	l.appendToModel(w, unknownTime)
	l.readUnknown(p, since)
}
