package mirrorcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

// copies is how far the run has got.
type copies struct {
	// mutex guards all but the cursors, which belong to the one loop that copies records. Only that adds and removes topics.
	mutex          sync.Mutex
	topics         map[string]*topicCopy
	records, bytes int64
	// stale says that the topics are good only for showing progress.
	stale bool
}

// topicCopy is a topic that is being copied.
type topicCopy struct {
	transfer.Topic
	target     *transfer.Copy
	partitions []*partitionCopy
	tombstones tombstoneWatch
}

type partitionCopy struct {
	cursor transfer.Cursor
	// end is where the copy is known to end, and source the most that is known of the source's offsets.
	end    ids.Offset
	source transfer.Span
	// began says that the source's start has been seen, so that any later skip is one over records that the mirror has missed.
	began bool
}

// track makes the topics of a sample those that are copied. Each new partition starts where its copy ends.
func (m *mirror) track(ctx context.Context, s *sample, targets map[string]*transfer.Copy) error {
	var unknown []transfer.Partition
	kept := map[string]*topicCopy{}
	for _, topic := range s.Topics {
		t := m.copies.topics[topic.Name]
		if t == nil || m.copies.stale || t.target.ID != targets[topic.Name].ID {
			t = &topicCopy{tombstones: tombstoneWatch{caughtUp: targets[topic.Name].CaughtUp()}}
		}
		kept[topic.Name] = t
		for index := int32(len(t.partitions)); index < topic.Partitions; index++ {
			unknown = append(unknown, transfer.Partition{Topic: topic.Name, Index: index})
		}
	}
	positions, err := m.target.Positions(ctx, unknown)
	if err != nil {
		return err
	}
	m.copies.mutex.Lock()
	defer m.copies.mutex.Unlock()
	m.copies.topics, m.copies.stale = kept, false
	for _, topic := range s.Topics {
		t := kept[topic.Name]
		isNew := len(t.partitions) == 0
		t.Topic, t.target = topic, targets[topic.Name]
		for index := int32(len(t.partitions)); index < topic.Partitions; index++ {
			p := transfer.Partition{Topic: topic.Name, Index: index}
			cursor := transfer.Cursor{Partition: p, TopicID: topic.ID, Position: positions[p], Until: imports.NoLimit}
			t.partitions = append(t.partitions, &partitionCopy{cursor: cursor, end: cursor.Position.Offset, began: cursor.Position.Offset > 0})
		}
		for _, p := range t.partitions {
			span := s.spans[p.cursor.Partition]
			p.source.Start, p.source.End = max(p.source.Start, span.Start), max(p.source.End, span.End)
		}
		if isNew {
			t.tombstones.begin(slices.ContainsFunc(t.partitions, func(p *partitionCopy) bool { return p.end > 0 }))
		}
	}
	return nil
}

// forget has every partition start again where its copy ends, after a read that has failed.
func (c *copies) forget() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.stale = true
}

func (c *copies) cursors() (cursors []*transfer.Cursor) {
	for _, name := range slices.Sorted(maps.Keys(c.topics)) {
		for _, p := range c.topics[name].partitions {
			cursors = append(cursors, &p.cursor)
		}
	}
	return cursors
}

// write is the reader's handler.
func (m *mirror) write(ctx context.Context, chunks []transfer.Chunk) error {
	if err := m.target.Write(ctx, chunks); err != nil {
		return err
	}
	var records, bytes int64
	for _, chunk := range chunks {
		bytes += int64(len(chunk.Batches))
		for rest := chunk.Batches; len(rest) > 0; {
			h, err := record.ParseHeader(rest)
			if err != nil {
				return err
			}
			records, rest = records+int64(h.Count), rest[h.Size:]
		}
	}
	c := &m.copies
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.records, c.bytes = c.records+records, c.bytes+bytes
	for _, chunk := range chunks {
		t := c.topics[chunk.Topic]
		p := t.partitions[chunk.Index]
		if chunk.Skipped && p.began {
			m.out.say("%s: the source deleted the offsets %d to %d, by retention or on request, before they were copied: the copy now starts at %d, as the source does",
				chunk.Partition, chunk.From.Offset, chunk.To.Offset-1, chunk.To.Offset)
		}
		p.end, p.began, p.source.End = chunk.To.Offset, true, max(p.source.End, chunk.SourceEnd)
		t.tombstones.suspect = t.tombstones.suspect || chunk.Compacted
	}
	return nil
}

// ends gives where the copies end, of the topics that are still the target's and are in the state.
func (c *copies) ends(targets map[string]*transfer.Copy, state string) map[transfer.Partition]ids.Offset {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	ends := map[transfer.Partition]ids.Offset{}
	for name, t := range c.topics {
		if now := targets[name]; now != nil && !c.stale && now.ID == t.target.ID && now.State() == state {
			for index, p := range t.partitions {
				ends[transfer.Partition{Topic: name, Index: int32(index)}] = p.end
			}
		}
	}
	return ends
}

func (c *copies) progress() progress {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	all, most := progress{Topics: len(c.topics), Records: c.records, Bytes: c.bytes}, ids.Offset(0)
	for name, t := range c.topics {
		for index, p := range t.partitions {
			lag := max(p.source.End-max(p.end, p.source.Start), 0)
			if all.Partitions, all.Lag = all.Partitions+1, all.Lag+int64(lag); lag > most {
				all.Furthest, most = transfer.Partition{Topic: name, Index: int32(index)}.String(), lag
			}
		}
	}
	return all
}

// explain adds what to do to the errors after which a topic cannot be followed.
func explain(err error) error {
	if errors.Is(err, transfer.ErrTopicReplaced) || errors.Is(err, transfer.ErrLogRewritten) {
		return fmt.Errorf("%w. The copy is left as it is: `quipu topic delete` it to have it copied anew, or leave it out with --exclude", err)
	}
	return err
}
