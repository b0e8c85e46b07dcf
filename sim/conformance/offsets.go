package conformance

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The timestamps of ListOffsets that stand for something else.
const (
	latest = -1 - iota
	earliest
	greatestTimestamp
	earliestLocal
	latestTiered
	earliestPendingUpload
)

// firstListOffsetsVersion is the first version that has each of them.
var firstListOffsetsVersion = map[int64]int16{latest: 1, earliest: 1, greatestTimestamp: 7, earliestLocal: 8, latestTiered: 9, earliestPendingUpload: 11}

// listOffsets asks for offsets of every kind. Most are by time, at or next to that of some record.
func (l *logTest) listOffsets() {
	request := &kmsg.ListOffsetsRequest{Version: l.version(kmsg.ListOffsets), ReplicaID: -1}
	if request.Version >= 2 {
		request.IsolationLevel = oneOf[int8](l.tester, 0, 1)
	}
	targets := l.drawTargets(request.Version >= 4, false)
	if l.chance(30) {
		targets[0].err = kerr.InvalidRequest
		targets = []target{targets[0], targets[0]}
	}
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: targets[0].topic}}
	want := kmsg.ListOffsetsResponseTopic{Topic: targets[0].topic}
	for _, to := range targets {
		timestamp := oneOf(l.tester, latest, earliest, greatestTimestamp, greatestTimestamp, l.between(earliestPendingUpload-1, 0))
		if records := to.p.records(0, to.p.end); len(records) > 0 && !l.chance(3) {
			timestamp = oneOf(l.tester, records...).timestamp + oneOf[int64](l.tester, 0, 0, 1, -1)
		}
		if since, known := firstListOffsetsVersion[timestamp]; to.err == nil && timestamp < 0 && (!known || request.Version < since) {
			to.err = kerr.UnsupportedVersion
		}
		answer := kmsg.ListOffsetsResponseTopicPartition{Partition: to.index, ErrorCode: code(to.err), Offset: -1, Timestamp: -1, LeaderEpoch: -1}
		if found, ok := to.p.lookUp(timestamp, request.IsolationLevel); ok && to.err == nil {
			answer.Offset, answer.Timestamp, answer.LeaderEpoch = found.offset, found.timestamp, to.p.epochAt(found.offset)
		}
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: to.index, CurrentLeaderEpoch: to.epoch, Timestamp: timestamp})
		want.Partitions = append(want.Partitions, answer)
	}
	l.conn(targets[0].node).expect(request, &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{want}})
}

// records lists those at the offsets [from, to).
func (p *partition) records(from, to int64) (records []record) {
	for _, b := range p.from(from) {
		for _, r := range b.records {
			if from <= r.offset && r.offset < to {
				records = append(records, r)
			}
		}
	}
	return records
}

// lookUp answers ListOffsets by going through every record.
func (p *partition) lookUp(timestamp int64, isolation int8) (found record, ok bool) {
	switch timestamp {
	case earliest, earliestLocal:
		return record{offset: p.start, timestamp: -1}, true
	case latest:
		return record{offset: p.limit(isolation), timestamp: -1}, true
	}
	for _, r := range p.records(p.start, p.limit(isolation)) {
		if timestamp >= 0 && r.timestamp >= timestamp {
			return r, true
		}
		if timestamp == greatestTimestamp && r.timestamp > found.timestamp {
			found, ok = r, true
		}
	}
	return found, ok
}

// epochStart says at which offset a leader epoch wrote its first batch.
type epochStart struct {
	epoch  int32
	offset int64
}

// epochAt is the leader epoch in which an offset was written, or will be.
func (p *partition) epochAt(offset int64) int32 {
	epoch := p.epoch
	for _, e := range p.epochs {
		if e.offset <= offset && offset < p.end {
			epoch = e.epoch
		}
	}
	return epoch
}

// endOfEpoch gives the last epoch up to the one asked for that has written anything, and where the next begins (KIP-101).
func (p *partition) endOfEpoch(asked int32) (epoch int32, end int64) {
	if asked < 0 || asked > p.epoch {
		return -1, -1
	}
	epoch = asked
	for _, e := range p.epochs {
		if e.epoch > asked {
			return epoch, e.offset
		} else if asked < p.epoch {
			epoch = e.epoch
		}
	}
	return epoch, p.end
}

func (l *logTest) offsetForLeaderEpoch() {
	targets := l.drawTargets(true, false)
	asked, want := kmsg.OffsetForLeaderEpochRequestTopic{Topic: targets[0].topic}, kmsg.OffsetForLeaderEpochResponseTopic{Topic: targets[0].topic}
	for _, to := range targets {
		epoch := int32(l.between(-1, int64(to.p.epoch)+1))
		answer := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: to.index, ErrorCode: code(to.err), LeaderEpoch: -1, EndOffset: -1}
		if to.err == nil {
			answer.LeaderEpoch, answer.EndOffset = to.p.endOfEpoch(epoch)
		}
		asked.Partitions = append(asked.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: to.index, CurrentLeaderEpoch: to.epoch, LeaderEpoch: epoch})
		want.Partitions = append(want.Partitions, answer)
	}
	l.conn(targets[0].node).expect(
		&kmsg.OffsetForLeaderEpochRequest{Version: l.version(kmsg.OffsetForLeaderEpoch), ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{asked}},
		&kmsg.OffsetForLeaderEpochResponse{Topics: []kmsg.OffsetForLeaderEpochResponseTopic{want}})
}

// deleteRecords most often deletes a few records, so that enough are left to read.
func (l *logTest) deleteRecords() {
	to := l.drawTargets(false, false)[0]
	p := to.p
	offset := l.between(p.start, (p.start+p.end+1)/2)
	if l.chance(3) {
		offset = oneOf(l.tester, -2, latest, 0, p.start, p.end, p.end+1)
	}
	l.deleteBelow(to, offset)
}

func (l *logTest) deleteBelow(to target, offset int64) {
	p, want := to.p, kmsg.DeleteRecordsResponseTopicPartition{Partition: to.index, LowWatermark: -1}
	switch {
	case to.err != nil:
		want.ErrorCode = to.err.Code
	case l.compacted():
		want.ErrorCode = kerr.PolicyViolation.Code
	case offset < latest || offset > p.end:
		want.ErrorCode = kerr.OffsetOutOfRange.Code
	case offset == latest:
		want.LowWatermark = p.advanceStart(p.end)
	default:
		want.LowWatermark = p.advanceStart(offset)
	}
	c, request := l.conn(to.node), &kmsg.DeleteRecordsRequest{Version: l.version(kmsg.DeleteRecords), TimeoutMillis: oneOf[int32](l.tester, 0, 10_000), Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: to.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: to.index, Offset: offset}},
	}}}
	c.send(request)
	c.compare(request, c.receive(request, time.Duration(len(l.replicas)-1)*followerDelay),
		&kmsg.DeleteRecordsResponse{Topics: []kmsg.DeleteRecordsResponseTopic{{Topic: to.topic, Partitions: []kmsg.DeleteRecordsResponseTopicPartition{want}}}})
}

// advanceStart raises the log start offset, and returns it. A log whose records are all gone starts a new segment.
func (p *partition) advanceStart(offset int64) int64 {
	if p.start = max(p.start, offset); p.start == p.end {
		p.rolledBySize = p.end
	}
	return p.start
}

// changeUnderMinISR stops the follower, which stays eligible to lead (KIP-966). Since it would undo them, the leader
// must not report a write or a deletion as done. Once the follower is back, the deletion holds.
func (l *logTest) changeUnderMinISR() {
	p := l.anyPartition()
	if len(l.replicas) == 1 || p.start == p.end {
		return
	}
	follower := l.node(l.replicas[1-slices.Index(l.replicas, p.leader)])
	l.stopNode(follower)
	l.settle()
	l.learnLeaders()
	w := l.newWrite(p, l.newBatch())
	w.refusal = kerr.NotEnoughReplicas
	l.sendWrites(produceRequest(l.version(kmsg.Produce), -1, []write{w}), []write{w})
	l.conn(p.leader).expectTimeout(&kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: logTopic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.index, Offset: p.start + 1}},
	}}}, time.Second, &kmsg.DeleteRecordsResponse{Topics: []kmsg.DeleteRecordsResponseTopic{{
		Topic: logTopic, Partitions: []kmsg.DeleteRecordsResponseTopicPartition{{Partition: p.index, LowWatermark: -1, ErrorCode: kerr.RequestTimedOut.Code}},
	}}})
	l.startNode(follower)
	l.settle()
	l.learnLeaders()
	l.deleteBelow(l.targetOf(p), p.start+1)
}
