package learn

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"quipu/sim/client"
)

// reader is a consumer outside any group. Its position is all the state that reading has.
type reader struct {
	*scriptedClient
	topic         string
	readCommitted bool
	position      map[client.Partition]int64
	received      []readRecord
	missed        []string
}

// readRecord is a record that a consumer was given.
type readRecord struct {
	partition client.Partition
	offset    int64
	text      string
}

func toReadRecords(p client.Partition, records []client.Record) (all []readRecord) {
	for _, r := range records {
		all = append(all, readRecord{p, int64(r.Offset), textOf(r.Record)})
	}
	return all
}

func texts(all []readRecord) (texts []string) {
	for _, r := range all {
		texts = append(texts, r.text)
	}
	return texts
}

func parseReader(w *lineArgs) action {
	name, topic := w.declare(aReader), w.name(aTopic)
	latest, isolation := w.choice("from", "earliest", "latest") == "latest", w.choice("isolation", "read_uncommitted", "read_committed")
	return func(p *player) {
		r := &reader{scriptedClient: p.newClient(name), topic: topic, readCommitted: isolation == "read_committed", position: map[client.Partition]int64{}}
		edge := client.Earliest
		if latest {
			edge = map[bool]client.OffsetSpec{false: client.Latest, true: client.LastStable}[r.readCommitted]
		}
		for _, partition := range p.partitions(topic) {
			if err := r.runWithRetries(func(c *client.Client) (err error) {
				r.position[partition], err = c.Offsets.List(partition, edge)
				return err
			}); err != nil {
				p.fail("%s cannot find where to start in %v: %w", name, partition, err)
			}
		}
		p.addClient(name, r)
	}
}

func parseRead(w *lineArgs) action {
	name, count, only := w.name(aReader), math.MaxInt, -1
	if w.more() {
		count = w.asNumber("a count", w.next("a count"), 1, maxRecords)
	}
	if text := w.option("partition", ""); text != "" {
		only = w.asNumber("partition", text, 0, maxPartitions-1)
	}
	return func(p *player) {
		r := p.clientsByName[name].(*reader)
		partitions, before := p.partitions(r.topic), len(r.received)
		if only >= len(partitions) {
			p.fail("%s has no partition %d", r.topic, only)
		}
		for i, partition := range partitions {
			if left := count - (len(r.received) - before); left > 0 && (only < 0 || only == i) {
				r.read(partition, left)
			}
		}
		if len(r.received) == before {
			p.narrate("%s asks for more, and gets nothing.", name)
		}
	}
}

func (r *reader) read(partition client.Partition, count int) {
	var records []client.Record
	var from, next int64
	at := r.position[partition]
	r.runOnTask(func() { records, from, next = r.fetchToEnd(partition, at, r.readCommitted) })
	if r.narrateAllChanges(); from != at {
		r.narrate("%s asks for offset %d, and is told OFFSET_OUT_OF_RANGE. It goes to the log's start, offset %d.", r.name, at, from)
	}
	for offset := at; offset < from; offset++ {
		r.setFact(skipped)
		if s, i := r.findWriteAt(partition, offset); s != nil {
			r.missed = append(r.missed, s.records[i])
		}
	}
	if len(records) > count {
		records, next = records[:count], int64(records[count-1].Offset)+1
	}
	r.setReadFacts(r.snapshots[partition].bestLog(), from, next, records)
	r.position[partition], r.received = next, append(r.received, toReadRecords(partition, records)...)
	if len(records) == 0 {
		return
	}
	where := formatOffsets(records[0].Offset, records[len(records)-1].Offset)
	if len(r.partitions(r.topic)) > 1 {
		where += " of " + partition.String()
	}
	r.setFact(gotRecords)
	r.narrate("%s reads %s, from %s.", r.name, formatRecords(textsOf(records)), where)
}

// setReadFacts sets the facts that explain why a read gave what it did.
func (r *reader) setReadFacts(log *replicaLog, from, next int64, got []client.Record) {
	if r.readCommitted && next == int64(log.LastStableOffset) && log.LastStableOffset < log.HighWatermark {
		r.setFact(heldBack)
	}
	passed := 0
	for _, e := range log.entries {
		if offset := int64(e.offset); offset >= from && offset < next && !e.batch.Control() {
			passed++
		}
	}
	if r.readCommitted && passed > len(got) {
		r.setFact(hidden)
	}
	if slices.ContainsFunc(got, func(r client.Record) bool { return r.Value == nil }) {
		r.setFact(tombstoneRead)
	}
}

// findWriteAt finds the last write that was acknowledged at an offset, and the record's index in it.
func (s *sceneState) findWriteAt(p client.Partition, offset int64) (*sentBatch, int) {
	for _, b := range slices.Backward(s.sent) {
		if i := int(offset - b.Offset); b.succeeded() && b.Offset >= 0 && b.Partition == p && i >= 0 && i < len(b.records) {
			return b, i
		}
	}
	return nil, 0
}

func parseSeek(w *lineArgs) action {
	name, offset := w.name(aReader), w.asNumber("an offset", w.next("an offset"), 0, math.MaxInt32)
	return func(p *player) {
		r := p.clientsByName[name].(*reader)
		for _, partition := range p.partitions(r.topic) {
			r.position[partition] = int64(offset)
		}
		p.narrate("%s moves to offset %d.", name, offset)
	}
}

func (r *reader) positionRows(topic string) map[client.Partition]row {
	places := map[client.Partition]row{}
	for _, partition := range r.partitions(topic) {
		if topic == r.topic {
			places[partition] = r.lagPointer(r.name, "", partition, r.position[partition])
		}
	}
	return places
}

func (r *reader) outcome() string {
	text := fmt.Sprintf("%s has read %s.", r.name, formatRecords(texts(r.received)))
	if len(r.missed) > 0 {
		text += r.describeFinding(lost, "Missed", r.missed)
	}
	seen := map[string]bool{}
	for _, got := range r.received {
		r.facts[doubled], seen[got.text] = r.facts[doubled] || seen[got.text], true
	}
	if len(r.partitions(r.topic)) > 1 {
		text += r.describeOrder()
	}
	return text
}

// describeOrder compares the order of first readings with that of writing.
func (r *reader) describeOrder() string {
	latest, latestOfKey, seen := -1, map[string]int{}, map[readRecord]bool{}
	overall, keys := "kept", []string{}
	for _, got := range r.received {
		s, i := r.findWriteAt(got.partition, got.offset)
		if s == nil || seen[got] {
			continue
		}
		seen[got] = true
		if s.writeOrder[i] < latest {
			r.setFact(shuffled)
			overall = "not kept"
		}
		key, _, keyed := strings.Cut(got.text, ":")
		if keyed && s.writeOrder[i] < latestOfKey[key] && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
		if latest = max(latest, s.writeOrder[i]); keyed {
			latestOfKey[key] = max(latestOfKey[key], s.writeOrder[i])
		}
	}
	text := " " + unbroken("The order of writing is "+overall+".")
	if len(keys) > 0 {
		r.setFact(reordered)
		return text + " " + labelled("Keys out of order", keys)
	}
	if len(latestOfKey) > 0 {
		text += " " + unbroken("Each key is in order.")
	}
	return text
}
