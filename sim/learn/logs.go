package learn

import (
	"slices"
	"strings"

	"quipu/core/ids"
	"quipu/core/meta"
	"quipu/core/record"
	"quipu/core/replica"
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

// partition is what one look found of a partition.
type partition struct {
	id ids.Partition
	meta.Partition
	minISR int
	// retention is the topic's retention.ms, or negative if age deletes nothing.
	retention int64
	copies    map[ids.Node]*replicaLog
}

// replicaLog is one node's files, and the bounds that it last had for them.
type replicaLog struct {
	replica.Bounds
	up      bool
	entries []entry
	// segments has the base offset of each file.
	segments []ids.Offset
}

// entry is a record or a transaction's marker, as found in a file.
type entry struct {
	offset ids.Offset
	text   string
	batch  record.Header
}

// stamp tells a record from every other that any replica has held.
type stamp struct {
	partition ids.Partition
	offset    ids.Offset
	epoch     ids.LeaderEpoch
}

func (p *partition) stamp(e entry) stamp { return stamp{p.id, e.offset, e.batch.LeaderEpoch} }

func (e entry) same(other entry) bool {
	return e.offset == other.offset && e.batch.LeaderEpoch == other.batch.LeaderEpoch && e.text == other.text
}

func (l *replicaLog) at(offset ids.Offset) (entry, bool) {
	i, found := slices.BinarySearchFunc(l.entries, offset, func(e entry, offset ids.Offset) int { return int(e.offset - offset) })
	if !found {
		return entry{}, false
	}
	return l.entries[i], true
}

// best is the leader's log or, if there is no leader, the one that has committed most.
func (p *partition) best() *replicaLog {
	if p.Leader != ids.NoNode {
		return p.copies[p.Leader]
	}
	return p.copies[slices.MaxFunc(p.Replicas, func(a, b ids.Node) int { return int(p.copies[a].HighWatermark - p.copies[b].HighWatermark) })]
}

// partitions lists a topic's partitions, as of the last look.
func (s *stage) partitions(topic string) (all []client.Partition) {
	for p := (client.Partition{Topic: topic}); s.logs[p] != nil; p.Index++ {
		all = append(all, p)
	}
	return all
}

// look reads the metadata and every node's files. With all nodes down, what was last seen stands.
func (s *stage) look() map[client.Partition]*partition {
	found, image := map[client.Partition]*partition{}, s.image()
	for name, before := range s.logs {
		found[name] = &partition{id: before.id, Partition: before.Partition, minISR: before.minISR, retention: before.retention}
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
			found[client.Partition{Topic: name, Index: id.Index}] = &partition{id: id, Partition: *state, minISR: image.MinISR(id), retention: retention}
		}
	}
	for name, p := range found {
		p.copies = map[ids.Node]*replicaLog{}
		for _, id := range p.Replicas {
			var bounds replica.Bounds
			if before := s.logs[name]; before != nil && before.copies[id] != nil {
				bounds = before.copies[id].Bounds
			}
			p.copies[id] = s.nodes[id-1].readLog(p.id, bounds)
		}
	}
	return found
}

func (n *node) readLog(id ids.Partition, last replica.Bounds) *replicaLog {
	l := &replicaLog{Bounds: last, up: n.Up()}
	for _, v := range n.view().Replicas {
		if v.Partition == id && v.Ready {
			l.Bounds = v.Bounds
		}
	}
	for _, segment := range n.storage.Segments(id) {
		l.segments = append(l.segments, segment.Base)
		for rest := segment.Bytes; ; {
			batch, err := record.Parse(rest)
			if err != nil {
				break // the end of the file, or a tail that a power cut has torn
			}
			l.add(batch)
			rest = rest[batch.Size:]
		}
	}
	return l
}

func (l *replicaLog) add(batch record.Batch) {
	for r, err := range batch.Records() {
		e := entry{offset: r.Offset, text: textOf(r), batch: batch.Header}
		if batch.Control() {
			e.text = map[bool]string{true: "<commit>", false: "<abort>"}[batch.Marker.Commit]
		}
		if err == nil && r.Offset >= l.Start {
			l.entries = append(l.entries, e)
		}
	}
}
