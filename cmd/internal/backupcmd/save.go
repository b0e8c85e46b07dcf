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
	transactionPoll        = 100 * time.Millisecond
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
	// These are of the present round.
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
		catalog, asOf, err := s.round(ctx)
		again := false
		if err == nil && catchUps < maxCatchUps {
			again, err = s.compactionMayHaveOvertaken(ctx)
			catchUps++
		}
		if errors.Is(err, transfer.ErrLogRewritten) {
			err = cmp.Or(s.dropDiverged(ctx), err)
		}
		changed := errors.Is(err, transfer.ErrLogRewritten) || errors.Is(err, transfer.ErrTopicReplaced) || errors.Is(err, kerr.UnknownTopicOrPartition)
		if (again || changed) && round < maxRounds {
			continue
		} else if err != nil {
			return nil, err
		}
		m.AsOf, m.Nodes = asOf.UnixMilli(), len(s.source.Client.DiscoveredBrokers())
		m.Warnings = slices.Concat(m.Warnings, s.warnings.lines())
		s.describe(m, catalog)
		return m, s.run.Finish(ctx, m, parent)
	}
}

// round reads the groups' offsets, then the partitions' ends, and then the records up to those. So no offset is ahead of
// the records. A round after the first has only to add what is new.
func (s *saver) round(ctx context.Context) (*transfer.Catalog, time.Time, error) {
	asOf := time.Now()
	s.warnings, s.current = new(remarks), map[transfer.Partition]*savedPartition{}
	catalog, err := s.source.Catalog(ctx, func(string) bool { return true })
	if err != nil {
		return nil, asOf, err
	}
	spans, err := s.awaitTransactions(ctx, transfer.PartitionsOf(catalog.Topics...))
	if err != nil {
		return nil, asOf, err
	}
	var partitions []*savedPartition
	for _, topic := range catalog.Topics {
		id, err := parseTopicID(topic)
		if err != nil {
			return nil, asOf, err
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
		return nil, asOf, err
	}
	if err := s.read(ctx, partitions); err != nil {
		return nil, asOf, err
	}
	if err := s.read(ctx, s.restartWhereTombstonesMayBeLost(partitions)); err != nil {
		return nil, asOf, err
	}
	for _, p := range partitions {
		if p.history.finishRound(asOf) {
			s.warnings.add("compaction went on for longer than delete.retention.ms while these were read, so a key that was deleted meanwhile may be back after a restore", p.name.String())
		}
	}
	return catalog, asOf, nil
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

// compactionMayHaveOvertaken reports that a partition had been compacted where it was read, and has grown past what was read.
// Compaction may then have removed a key's record in favour of a later one, and the backup would have neither.
func (s *saver) compactionMayHaveOvertaken(ctx context.Context) (bool, error) {
	var thinned []transfer.Partition
	for name, p := range s.current {
		if p.history.thinnedLastRound {
			thinned = append(thinned, name)
		}
	}
	spans, err := s.source.Spans(ctx, thinned)
	return err == nil && slices.ContainsFunc(thinned, func(p transfer.Partition) bool { return spans[p].Stable > s.current[p].End }), err
}
