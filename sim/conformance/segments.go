package conformance

import (
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
)

// dueTime is how long periodic work may take to be done: one interval until it begins, and then it is prompt.
const dueTime = checkInterval*time.Millisecond + Prompt

// segment is what one file of a log holds: the offsets [base, next).
type segment struct {
	base, next        int64
	size, firstBatch  int64
	batches           int
	greatestTimestamp int64
}

func (l *logTest) segments(node int32, p *partition) (all []segment) {
	for _, file := range l.node(node).Storage.Segments(ids.Partition{Topic: l.id, Index: p.index}) {
		s := segment{base: int64(file.BaseOffset), next: int64(file.BaseOffset), size: int64(len(file.Bytes))}
		for at, b := range disklog.Batches(file.Bytes) {
			if s.next, s.batches, s.greatestTimestamp = int64(b.NextOffset), s.batches+1, max(s.greatestTimestamp, b.MaxTimestamp); at == 0 {
				s.firstBatch = int64(b.Size)
			}
		}
		all = append(all, s)
	}
	return all
}

// checkFiles holds every replica's segments to segment.bytes and the log start offset, and DescribeLogDirs to their sizes.
func (l *logTest) checkFiles() {
	l.Sleep(followerDelay + Prompt)
	p, node := l.anyPartition(), oneOf(l.tester, l.replicas...)
	limit, _ := strconv.ParseInt(l.configs["segment.bytes"], 10, 64)
	segments, size := l.segments(node, p), int64(0)
	for i, s := range segments {
		size += s.size
		switch last := i == len(segments)-1; {
		case s.size > limit && s.batches > 1 && s.base >= p.firstDirty:
			l.fail(PromiseDue, "on node %d, segment %d of partition %d has %d bytes in %d batches, and segment.bytes is %d", node, s.base, p.index, s.size, s.batches, limit)
		case !last && s.base >= max(p.rolledBySize, p.firstDirty) && segments[i+1].size > 0 && s.size+segments[i+1].firstBatch <= limit:
			l.fail(PromiseDue, "on node %d, segment %d of partition %d ends at %d bytes, though the next batch has only %d and segment.bytes is %d",
				node, s.base, p.index, s.size, segments[i+1].firstBatch, limit)
		case s.size > 0 && s.next <= p.start:
			l.fail(PromiseDue, "node %d still has offsets %d-%d of partition %d in a segment, and the log starts at %d", node, s.base, s.next-1, p.index, p.start)
		}
	}
	request := &kmsg.DescribeLogDirsRequest{Version: l.version(kmsg.DescribeLogDirs), Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: logTopic, Partitions: []int32{p.index}}}}
	l.conn(node).expectLogDirs(request, []kmsg.DescribeLogDirsResponseDirTopic{{Topic: logTopic, Partitions: []kmsg.DescribeLogDirsResponseDirTopicPartition{{Partition: p.index, Size: size}}}})
}

// rollByAge sets segment.ms for a while. The active segment of a log that nobody writes to must then end, but not before its age.
func (l *logTest) rollByAge() {
	const age = 300
	p := l.anyPartition()
	l.setLogConfig("segment.ms", age)
	l.Sleep(age*time.Millisecond + dueTime)
	base := p.end
	l.produceOne(p)
	l.Sleep(dueTime)
	if segments := l.segments(p.leader, p); segments[len(segments)-1].base != base {
		l.fail(PromiseDue, "under segment.ms=%d, the active segment of partition %d should begin with the one recent batch, at offset %d, and the segments are %+v", age, p.index, base, segments)
	}
	l.Sleep(age * time.Millisecond)
	l.setLogConfig("segment.ms", 24*hour)
	for _, q := range l.partitions {
		q.rolledBySize = q.end
	}
}

// expire sets retention.bytes or retention.ms for a while, near the point at which one more segment would go.
func (l *logTest) expire() {
	l.Sleep(Prompt) // Deleted segments must be gone, or their bytes would count.
	p := l.anyPartition()
	before := map[*partition][]segment{}
	for _, q := range l.partitions {
		before[q] = l.segments(q.leader, q)
	}
	if p.start == p.end {
		return
	}
	kept := before[p][l.Rand().IntN(len(before[p])/2+1):]
	name, value := "retention.bytes", totalSize(kept)+oneOf[int64](l.tester, 0, 1)
	if l.chance(2) {
		name, value = "retention.ms", max(l.Wall()-kept[0].greatestTimestamp+oneOf[int64](l.tester, -1, 1)*timeStep/2, timeStep)
	}
	since := l.Wall()
	l.setLogConfig(name, value)
	l.Sleep(dueTime)
	l.setLogConfig(name, -1)
	for _, q := range l.partitions {
		least, most := q.start, q.start
		if l.configs["cleanup.policy"] == "delete" {
			least, most = max(least, expiredBelow(before[q], name, value, since)), max(most, expiredBelow(before[q], name, value, l.Wall()))
		}
		request := &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
			Topic: logTopic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: q.index, Timestamp: earliest}},
		}}}
		start := l.conn(q.leader).mustSucceed(request).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset
		if start < least || start > most {
			l.fail(PromiseDue, "partition %d starts at offset %d, and should start at %d under %s=%d and cleanup.policy=%s. At time %d its segments were %+v",
				q.index, start, least, name, value, l.configs["cleanup.policy"], since, before[q])
		}
		q.advanceStart(start)
	}
}

func totalSize(segments []segment) (size int64) {
	for _, s := range segments {
		size += s.size
	}
	return size
}

// expiredBelow is the end of the oldest segments that one of the two limits deletes at a time of day.
func expiredBelow(segments []segment, name string, limit, now int64) (end int64) {
	for i, s := range segments {
		if s.size == 0 || name == "retention.bytes" && totalSize(segments[i+1:]) < limit || name == "retention.ms" && now-s.greatestTimestamp <= limit {
			break
		}
		end = s.next
	}
	return end
}

// sealedBelow returns the first segments, but for the active one, that end by an offset.
func sealedBelow(segments []segment, offset int64) []segment {
	sealed := segments[:max(len(segments)-1, 0)]
	if i := slices.IndexFunc(sealed, func(s segment) bool { return s.next > offset }); i >= 0 {
		return sealed[:i]
	}
	return sealed
}
