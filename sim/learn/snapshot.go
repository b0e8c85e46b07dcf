package learn

import (
	"slices"
	"strings"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
	"quipu/sim/client"
)

// tombstone is how a script writes a null value.
const tombstone = "null"

// newRecord makes the record that a script calls VALUE, KEY:VALUE or KEY:null.
func newRecord(text string, now int64) record.Record {
	key, value, keyed := strings.Cut(text, ":")
	switch {
	case !keyed:
		return record.Record{Timestamp: now, Value: []byte(text)}
	case value == tombstone:
		return record.Record{Timestamp: now, Key: []byte(key)}
	}
	return record.Record{Timestamp: now, Key: []byte(key), Value: []byte(value)}
}

// textOf is the reverse of newRecord.
func textOf(r record.Record) string {
	switch {
	case r.Key == nil:
		return string(r.Value)
	case r.Value == nil:
		return string(r.Key) + ":" + tombstone
	}
	return string(r.Key) + ":" + string(r.Value)
}

func textsOf(records []client.Record) (texts []string) {
	for _, r := range records {
		texts = append(texts, textOf(r.Record))
	}
	return texts
}

// partitionSnapshot is a partition's metadata and its replicas' logs, at one moment.
type partitionSnapshot struct {
	id ids.Partition
	meta.Partition
	minISR int
	// retentionMs is the topic's retention.ms, or negative if age deletes nothing.
	retentionMs int64
	logs        map[ids.Node]*replicaLog
}

// replicaLog is one node's files, and the offsets that it last had for them.
type replicaLog struct {
	replica.Bounds
	up bool
	// leading says that the node takes itself for the leader.
	leading bool
	entries []logEntry
	// segments has the base offset of each file.
	segments []ids.Offset
}

// logEntry is a record or a transaction's marker, as found in a file.
type logEntry struct {
	offset ids.Offset
	text   string
	batch  record.Header
}

// recordID tells a record from every other that any replica has held.
type recordID struct {
	partition ids.Partition
	offset    ids.Offset
	epoch     ids.LeaderEpoch
}

func (p *partitionSnapshot) recordID(e logEntry) recordID {
	return recordID{p.id, e.offset, e.batch.LeaderEpoch}
}

func (e logEntry) same(other logEntry) bool {
	return e.offset == other.offset && e.batch.LeaderEpoch == other.batch.LeaderEpoch && e.text == other.text
}

func (l *replicaLog) entryAt(offset ids.Offset) (logEntry, bool) {
	i, found := slices.BinarySearchFunc(l.entries, offset, func(e logEntry, offset ids.Offset) int { return int(e.offset - offset) })
	if !found {
		return logEntry{}, false
	}
	return l.entries[i], true
}

// bestLog is the leader's log or, if there is no leader, the one with the highest high watermark.
func (p *partitionSnapshot) bestLog() *replicaLog {
	if p.Leader != ids.NoNode {
		return p.logs[p.Leader]
	}
	return p.logs[slices.MaxFunc(p.Replicas, func(a, b ids.Node) int { return int(p.logs[a].HighWatermark - p.logs[b].HighWatermark) })]
}

// partitions lists a topic's partitions, as of the last snapshot.
func (s *sceneState) partitions(topic string) (all []client.Partition) {
	for p := (client.Partition{Topic: topic}); s.snapshots[p] != nil; p.Index++ {
		all = append(all, p)
	}
	return all
}

// takeSnapshots reads the metadata and every node's files. With all nodes down, what was last seen stands.
func (s *sceneState) takeSnapshots() map[client.Partition]*partitionSnapshot {
	found, image := map[client.Partition]*partitionSnapshot{}, s.image()
	for name, before := range s.snapshots {
		found[name] = &partitionSnapshot{id: before.id, Partition: before.Partition, minISR: before.minISR, retentionMs: before.retentionMs}
	}
	for _, name := range s.topics {
		if image == nil || image.Topic(name) == nil {
			continue
		}
		topic, retention := image.Topic(name), int64(-1)
		if rules := s.settings.Topic(nil, topic.Settings); rules.Delete {
			retention = rules.RetentionMs
		}
		for i, state := range topic.Partitions {
			id := ids.Partition{Topic: topic.ID, Index: int32(i)}
			found[client.Partition{Topic: name, Index: id.Index}] = &partitionSnapshot{id: id, Partition: *state, minISR: image.MinISR(id), retentionMs: retention}
		}
	}
	for name, p := range found {
		p.logs = map[ids.Node]*replicaLog{}
		for _, id := range p.Replicas {
			var bounds replica.Bounds
			if before := s.snapshots[name]; before != nil && before.logs[id] != nil {
				bounds = before.logs[id].Bounds
			}
			p.logs[id] = s.nodes[id-1].readLog(p.id, bounds)
		}
	}
	return found
}

func (n *node) readLog(id ids.Partition, last replica.Bounds) *replicaLog {
	l := &replicaLog{Bounds: last, up: n.Up()}
	for _, v := range n.View().Replicas {
		if v.Partition == id && v.Ready {
			l.Bounds, l.leading = v.Bounds, v.Leading
		}
	}
	for _, segment := range n.Storage.Segments(id) {
		l.segments = append(l.segments, segment.BaseOffset)
		for rest := segment.Bytes; ; {
			batch, err := record.Parse(rest)
			if err != nil {
				break // the end of the file, or a tail that a power cut has torn
			}
			l.addBatch(batch)
			rest = rest[batch.Size:]
		}
	}
	return l
}

func (l *replicaLog) addBatch(batch record.Batch) {
	for r, err := range batch.Records() {
		e := logEntry{offset: r.Offset, text: textOf(r), batch: batch.Header}
		if batch.Control() {
			e.text = map[bool]string{true: "<commit>", false: "<abort>"}[batch.Marker.Commit]
		}
		if err == nil && r.Offset >= l.LogStartOffset {
			l.entries = append(l.entries, e)
		}
	}
}
