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
	*actor
	topic         string
	readCommitted bool
	position      map[client.Partition]int64
	got           []reading
	missed        []string
}

// reading is a record that a consumer was given.
type reading struct {
	partition client.Partition
	offset    int64
	text      string
}

func readings(p client.Partition, records []client.Record) (all []reading) {
	for _, r := range records {
		all = append(all, reading{p, int64(r.Offset), textOf(r.Record)})
	}
	return all
}

func texts(all []reading) (texts []string) {
	for _, r := range all {
		texts = append(texts, r.text)
	}
	return texts
}

func parseReader(w *words) action {
	name, topic := w.declare(aReader), w.name(aTopic)
	latest, isolation := w.choice("from", "earliest", "latest") == "latest", w.choice("isolation", "read_uncommitted", "read_committed")
	return func(p *play) {
		r := &reader{actor: p.newActor(name), topic: topic, readCommitted: isolation == "read_committed", position: map[client.Partition]int64{}}
		edge := client.Earliest
		if latest {
			edge = map[bool]client.Edge{false: client.Latest, true: client.LastStable}[r.readCommitted]
		}
		for _, partition := range p.partitions(topic) {
			if err := r.insist(func(c *client.Client) (err error) {
				r.position[partition], err = c.Offsets.List(partition, edge)
				return err
			}); err != nil {
				p.fail("%s cannot find where to start in %v: %w", name, partition, err)
			}
		}
		p.enter(name, r)
	}
}

func parseRead(w *words) action {
	name, count, only := w.name(aReader), math.MaxInt, -1
	if w.more() {
		count = w.asNumber("a count", w.next("a count"), 1, maxRecords)
	}
	if text := w.option("partition", ""); text != "" {
		only = w.asNumber("partition", text, 0, maxPartitions-1)
	}
	return func(p *play) {
		r := p.cast[name].(*reader)
		partitions, before := p.partitions(r.topic), len(r.got)
		if only >= len(partitions) {
			p.fail("%s has no partition %d", r.topic, only)
		}
		for i, partition := range partitions {
			if left := count - (len(r.got) - before); left > 0 && (only < 0 || only == i) {
				r.read(partition, left)
			}
		}
		if len(r.got) == before {
			p.tell("%s asks for more, and gets nothing.", name)
		}
	}
}

func (r *reader) read(partition client.Partition, count int) {
	var records []client.Record
	var from, next int64
	at := r.position[partition]
	r.do(func() { records, from, next = r.fetch(partition, at, r.readCommitted) })
	if r.tellNews(); from != at {
		r.tell("%s asks for offset %d, and is told OFFSET_OUT_OF_RANGE. It goes to the log's start, offset %d.", r.name, at, from)
	}
	for offset := at; offset < from; offset++ {
		r.establish(skipped)
		if s, i := r.writeAt(partition, offset); s != nil {
			r.missed = append(r.missed, s.records[i])
		}
	}
	if len(records) > count {
		records, next = records[:count], int64(records[count-1].Offset)+1
	}
	r.explain(r.logs[partition].best(), from, next, records)
	r.position[partition], r.got = next, append(r.got, readings(partition, records)...)
	if len(records) == 0 {
		return
	}
	where := span(records[0].Offset, records[len(records)-1].Offset)
	if len(r.partitions(r.topic)) > 1 {
		where += " of " + partition.String()
	}
	r.establish(gotRecords)
	r.tell("%s reads %s, from %s.", r.name, spaced(textsOf(records)), where)
}

// explain establishes why a read gave what it did.
func (r *reader) explain(log *replicaLog, from, next int64, got []client.Record) {
	if r.readCommitted && next == int64(log.LastStable) && log.LastStable < log.HighWatermark {
		r.establish(heldBack)
	}
	passed := 0
	for _, e := range log.entries {
		if offset := int64(e.offset); offset >= from && offset < next && !e.batch.Control() {
			passed++
		}
	}
	if r.readCommitted && passed > len(got) {
		r.establish(hidden)
	}
	if slices.ContainsFunc(got, func(r client.Record) bool { return r.Value == nil }) {
		r.establish(tombKept)
	}
}

// writeAt finds the last write that was acknowledged at an offset, and the record's index in it.
func (s *stage) writeAt(p client.Partition, offset int64) (*sending, int) {
	for _, b := range slices.Backward(s.sent) {
		if i := int(offset - b.Offset); b.succeeded() && b.Offset >= 0 && b.Partition == p && i >= 0 && i < len(b.records) {
			return b, i
		}
	}
	return nil, 0
}

func parseSeek(w *words) action {
	name, offset := w.name(aReader), w.asNumber("an offset", w.next("an offset"), 0, math.MaxInt32)
	return func(p *play) {
		r := p.cast[name].(*reader)
		for _, partition := range p.partitions(r.topic) {
			r.position[partition] = int64(offset)
		}
		p.tell("%s moves to offset %d.", name, offset)
	}
}

func (r *reader) places(topic string) map[client.Partition]row {
	places := map[client.Partition]row{}
	for _, partition := range r.partitions(topic) {
		if topic == r.topic {
			places[partition] = r.lagPointer(r.name, "", partition, r.position[partition])
		}
	}
	return places
}

func (r *reader) outcome() string {
	text := fmt.Sprintf("%s has read %s.", r.name, spaced(texts(r.got)))
	if len(r.missed) > 0 {
		text += r.finding(lost, "Missed", r.missed)
	}
	seen := map[string]bool{}
	for _, got := range r.got {
		r.facts[doubled], seen[got.text] = r.facts[doubled] || seen[got.text], true
	}
	if len(r.partitions(r.topic)) > 1 {
		text += r.judgeOrder()
	}
	return text
}

// judgeOrder compares the order of first readings with that of writing.
func (r *reader) judgeOrder() string {
	latest, latestOfKey, seen := -1, map[string]int{}, map[reading]bool{}
	overall, keys := "kept", []string{}
	for _, got := range r.got {
		s, i := r.writeAt(got.partition, got.offset)
		if s == nil || seen[got] {
			continue
		}
		seen[got] = true
		if s.places[i] < latest {
			r.establish(shuffled)
			overall = "not kept"
		}
		key, _, keyed := strings.Cut(got.text, ":")
		if keyed && s.places[i] < latestOfKey[key] && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
		if latest = max(latest, s.places[i]); keyed {
			latestOfKey[key] = max(latestOfKey[key], s.places[i])
		}
	}
	text := " " + unbroken("The order of writing is "+overall+".")
	if len(keys) > 0 {
		r.establish(reordered)
		return text + " " + labelled("Keys out of order", keys)
	}
	if len(latestOfKey) > 0 {
		text += " " + unbroken("Each key is in order.")
	}
	return text
}
