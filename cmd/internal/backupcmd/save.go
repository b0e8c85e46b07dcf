package backupcmd

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/client"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/replication/imports"
)

const (
	// maxRounds bounds the rounds of a backup whose cluster keeps changing under it, and maxCatchUps those that only follow compaction.
	maxRounds, maxCatchUps = 8, 2
	// maxPasses bounds the reads of single partitions that follow compaction after those.
	maxPasses       = 20
	transactionPoll = 100 * time.Millisecond
)

// saver takes one backup.
type saver struct {
	*client.Options
	full, skipUsers bool
	transactionWait time.Duration

	source     *transfer.Source
	repository *backup.Repository
	run        *backup.Run
	progress   *progress
	remarks    remarks

	// saved has what is saved of each partition, by the parent or by this run.
	saved map[ids.Partition]*savedPartition
	// tooSlow names the partitions whose first reading took longer than their tombstones stay.
	tooSlow []string
	// These are of the present round.
	asOf     time.Time
	current  map[transfer.Partition]*savedPartition
	warnings *remarks
}

// savedPartition is a partition that has been saved up to its End. Only the handler of its chunks changes it while records are read.
type savedPartition struct {
	backup.Partition
	name    transfer.Partition
	id      ids.Partition
	span    transfer.Span
	history history
}

func (p *savedPartition) position() imports.Position {
	return imports.Position{Offset: p.End, Epoch: p.Epoch}
}

func (p *savedPartition) cursor(from imports.Position, until ids.Offset) *transfer.Cursor {
	return &transfer.Cursor{Partition: p.name, TopicID: client.TopicID(p.id.Topic), Position: from, Until: until}
}

func (s *saver) save(ctx context.Context) (*backup.Manifest, error) {
	cluster, err := s.source.ID(ctx)
	if err != nil {
		return nil, err
	}
	m := &backup.Manifest{Cluster: cluster}
	if err := s.readAccounts(ctx, m); err != nil { // first, since a missing right should not show after hours
		return nil, err
	}
	parent, err := s.begin(ctx, cluster)
	if err != nil {
		return nil, err
	}
	for round, catchUps := 1, 0; ; round++ {
		catalog, err := s.round(ctx)
		var overtaken []*savedPartition
		if err == nil {
			overtaken, err = s.overtakenByCompaction(ctx)
		}
		// A whole round is better than more of some partitions, since it keeps all the ends close in time.
		if len(overtaken) > 0 && catchUps < maxCatchUps && round < maxRounds {
			catchUps++
			continue
		} else if err == nil {
			err = s.followCompaction(ctx, overtaken)
		}
		if errors.Is(err, transfer.ErrLogRewritten) {
			err = cmp.Or(s.dropDiverged(ctx), err)
		}
		changed := errors.Is(err, transfer.ErrLogRewritten) || errors.Is(err, transfer.ErrTopicReplaced) || errors.Is(err, kerr.UnknownTopicOrPartition)
		if changed && round < maxRounds {
			continue
		} else if err != nil {
			return nil, err
		}
		m.AsOf, m.Nodes = s.asOf.UnixMilli(), len(s.source.Client.DiscoveredBrokers())
		s.warnings.add("compaction went on for longer than delete.retention.ms while these were read, so a key that was deleted meanwhile may be back after a restore", s.tooSlow...)
		m.Warnings = slices.Concat(m.Warnings, s.warnings.lines())
		s.describe(m, catalog)
		return m, s.run.Finish(ctx, m, parent)
	}
}

// round reads the groups' offsets, then the partitions' ends, and then the records up to those. So no offset is ahead of
// the records. A round after the first has only to add what is new.
func (s *saver) round(ctx context.Context) (*transfer.Catalog, error) {
	s.asOf, s.warnings, s.current = time.Now(), new(remarks), map[transfer.Partition]*savedPartition{}
	catalog, err := s.source.Catalog(ctx, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	spans, err := s.awaitTransactions(ctx, transfer.PartitionsOf(catalog.Topics...))
	if err != nil {
		return nil, err
	}
	var partitions []*savedPartition
	for _, topic := range catalog.Topics {
		id, err := parseTopicID(topic)
		if err != nil {
			return nil, err
		}
		for _, name := range transfer.PartitionsOf(topic) {
			key := ids.Partition{Topic: id, Index: name.Index}
			p := cmp.Or(s.saved[key], &savedPartition{id: key})
			p.name, p.span = name, spans[name]
			p.history.learn(topic.Settings)
			s.saved[key], s.current[name], partitions = p, p, append(partitions, p)
		}
	}
	if err := s.checkContinuity(ctx, partitions); err != nil {
		return nil, err
	}
	return catalog, s.readToEnds(ctx, partitions)
}

// readToEnds saves the partitions up to the ends in their spans.
func (s *saver) readToEnds(ctx context.Context, partitions []*savedPartition) error {
	if err := s.read(ctx, partitions); err != nil {
		return err
	} else if err := s.read(ctx, s.restartWhereTombstonesMayBeLost(partitions)); err != nil {
		return err
	}
	for _, p := range partitions {
		if p.history.finishRead(s.asOf) {
			s.tooSlow = append(s.tooSlow, p.name.String())
		}
	}
	return nil
}

func parseTopicID(topic transfer.Topic) (id ids.Topic, _ error) {
	decoded, _ := base64.RawURLEncoding.DecodeString(topic.ID) // it is client.TopicID's
	if copy(id[:], decoded); id == (ids.Topic{}) {
		return id, fmt.Errorf("topic %q has no id, by which to tell it from a later one of its name: Kafka has those from 2.8 on", topic.Name)
	}
	return id, nil
}

// awaitTransactions gives the partitions' spans once the transactions that are open now have ended. Until then they hold
// back the last stable offset, and with it records that others have committed, perhaps along with offsets that are already read.
func (s *saver) awaitTransactions(ctx context.Context, partitions []transfer.Partition) (map[transfer.Partition]transfer.Span, error) {
	first, err := s.source.Spans(ctx, partitions)
	spans, waiting, deadline := first, slices.Clone(partitions), time.Now().Add(s.transactionWait)
	settled := func(p transfer.Partition) bool { return spans[p].Stable >= first[p].End }
	if waiting = slices.DeleteFunc(waiting, settled); err != nil || len(waiting) == 0 {
		return spans, err
	}
	for ; len(waiting) > 0 && time.Now().Before(deadline); waiting = slices.DeleteFunc(waiting, settled) {
		time.Sleep(transactionPoll)
		if spans, err = s.source.Spans(ctx, waiting); err != nil {
			return nil, err
		}
	}
	spans, err = s.source.Spans(ctx, partitions) // all at one moment, as nearly as can be
	for _, p := range slices.DeleteFunc(waiting, settled) {
		s.warnings.add("a transaction stayed open for longer than --transaction-wait, so these end where it began, and lack what others have committed since", p.String())
	}
	return spans, err
}

// read saves the partitions' records up to their last stable offsets.
func (s *saver) read(ctx context.Context, partitions []*savedPartition) error {
	var cursors []*transfer.Cursor
	for _, p := range partitions {
		cursors = append(cursors, p.cursor(p.position(), p.span.Stable))
	}
	return s.source.Read(ctx, cursors, func(_ context.Context, chunks []transfer.Chunk) error {
		for _, chunk := range chunks {
			p := s.current[chunk.Partition]
			if len(chunk.Batches) > 0 {
				last, err := s.run.Add(p.id, chunk.Batches)
				if err != nil {
					return err
				}
				p.Last = last
			}
			if chunk.Skipped {
				s.remarks.add(remarkDeleted, p.name.String())
			}
			p.End, p.Epoch, p.Start = chunk.To.Offset, chunk.To.Epoch, min(max(p.Start, chunk.LogStart), chunk.To.Offset)
			p.history.see(&chunk.Chunk, time.Now())
			s.progress.done.Add(int64(len(chunk.Batches)))
		}
		return nil
	})
}

// overtakenByCompaction gives the partitions that had been compacted where they were last read, and have grown past that, with their
// new spans. Compaction may have removed a key's record there in favour of a later one, and the backup would have neither.
func (s *saver) overtakenByCompaction(ctx context.Context) (overtaken []*savedPartition, _ error) {
	var thinned []transfer.Partition
	for name, p := range s.current {
		if p.history.thinned {
			thinned, p.history.thinned = append(thinned, name), false
		}
	}
	spans, err := s.source.Spans(ctx, thinned)
	if err != nil {
		return nil, err
	}
	for name, span := range spans {
		if p := s.current[name]; span.Stable > p.End {
			p.span, p.history.thinned, overtaken = span, true, append(overtaken, p)
		}
	}
	return overtaken, nil
}

// followCompaction reads on in those partitions until a read finds no gap, or nothing has come after it. Each is shorter than the last.
func (s *saver) followCompaction(ctx context.Context, overtaken []*savedPartition) error {
	for pass := 0; len(overtaken) > 0 && pass < maxPasses; pass++ {
		if err := s.readToEnds(ctx, overtaken); err != nil {
			return err
		} else if overtaken, err = s.overtakenByCompaction(ctx); err != nil {
			return err
		}
	}
	for _, p := range overtaken {
		s.warnings.add("compaction kept ahead of the backup in these, so a key that was written meanwhile may have no value in it", p.name.String())
	}
	return nil
}
