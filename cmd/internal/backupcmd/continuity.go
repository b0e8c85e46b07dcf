package backupcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

const (
	remarkDeleted    = "Records were deleted before any backup had them, by retention or on request, in"
	remarkRewritten  = "Saved anew, since records that were saved are no longer in the log, as after an unclean election (earlier backups keep those)"
	remarkTombstones = "Saved anew, since compaction may have removed tombstones that no backup has (the last is older than delete.retention.ms)"
	remarkDamaged    = "Saved anew, since files of earlier backups are missing or cut short"
)

// begin starts the run, and takes over what its parent has. It gives nil if there is none to build on.
func (s *saver) begin(ctx context.Context, cluster string) (parent *backup.Manifest, err error) {
	s.saved = map[ids.Partition]*savedPartition{}
	if parent, err = s.loadParent(ctx, cluster); err != nil { // before anything is written where it does not belong
		return nil, err
	}
	newest := s.repository.Newest()
	if s.run, err = s.repository.Begin(ctx, time.Now()); err == nil && s.run.Parent != newest {
		parent, err = s.loadParent(ctx, cluster)
	}
	if err != nil || parent == nil || s.full {
		return nil, err
	}
	damaged, err := s.findDamaged(ctx, parent)
	if errors.Is(err, backup.ErrDamaged) {
		s.remarks.add("Everything is saved anew", fmt.Sprintf("backup %s: %v", parent.ID, err))
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, topic := range parent.Topics {
		for index, p := range topic.Partitions {
			saved := &savedPartition{Partition: p, id: ids.Partition{Topic: topic.ID, Index: int32(index)}, history: history{followed: time.UnixMilli(parent.AsOf)}}
			if saved.history.learn(topic.Settings); damaged[saved.id] {
				s.remarks.add(remarkDamaged, transfer.Partition{Topic: topic.Name, Index: saved.id.Index}.String())
			} else {
				s.saved[saved.id] = saved
			}
		}
	}
	return parent, nil
}

// loadParent gives nil if there is no backup, or the newest is damaged: that is no reason to go without another.
func (s *saver) loadParent(ctx context.Context, cluster string) (*backup.Manifest, error) {
	if s.repository.Newest() == "" {
		return nil, nil
	}
	switch parent, err := s.repository.Load(ctx, s.repository.Newest()); {
	case errors.Is(err, backup.ErrDamaged):
		s.remarks.add("Everything is saved anew", err.Error())
		return nil, nil
	case err == nil && parent.Cluster != cluster:
		// Or a new, empty cluster's first backup would become the one that a restore takes.
		return nil, fmt.Errorf("%s holds the backups of cluster %s, and this is cluster %s: give each cluster a URL of its own", s.repository, parent.Cluster, cluster)
	default:
		return parent, err
	}
}

// findDamaged finds the partitions that lack objects. It does not read those that are there: verify does.
func (s *saver) findDamaged(ctx context.Context, parent *backup.Manifest) (map[ids.Partition]bool, error) {
	inventory, err := s.repository.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	damaged := map[ids.Partition]bool{}
	for section, err := range s.repository.Sections(ctx, parent, func(section *backup.Section) bool { return inventory.Check(section) != nil }) {
		if err != nil {
			return nil, err
		}
		damaged[section.Partition()] = true
	}
	return damaged, nil
}

// restart has the partitions saved anew, from their starts.
func (s *saver) restart(partitions []*savedPartition) {
	if len(partitions) == 0 {
		return
	}
	since := s.run.Fresh()
	for _, p := range partitions {
		rewritten := p.history.rewritten || p.Rewritten && p.Since.Run == since.Run
		p.Partition = backup.Partition{Start: p.span.Start, End: p.span.Start, Epoch: ids.NoEpoch, Since: since, Rewritten: rewritten}
		p.history = history{compacted: p.history.compacted, tombstonesStay: p.history.tombstonesStay}
	}
}

// checkContinuity restarts the partitions whose logs are not those that were saved. It reads the last saved batch again, since
// leader epochs do not tell all: a cluster that was put back from copies of its folders uses its later epochs a second time.
func (s *saver) checkContinuity(ctx context.Context, partitions []*savedPartition) error {
	var anew []*savedPartition
	var cursors []*transfer.Cursor
	for _, p := range partitions {
		switch {
		case p.Since.Run != "" && p.span.Start > p.End:
			s.remarks.add(remarkDeleted, p.name.String())
			anew = append(anew, p)
		case p.Last == nil || p.span.Start > p.Last.Offset: // nothing that was saved is of use
			anew = append(anew, p)
		case p.span.End < p.End:
			p.history.rewritten = true
		case p.span.Stable > p.Last.Offset:
			cursors = append(cursors, p.cursor(imports.Position{Offset: p.Last.Offset, Epoch: ids.NoEpoch}, p.Last.Offset+1))
		}
	}
	err := s.source.Read(ctx, cursors, func(_ context.Context, chunks []transfer.Chunk) error {
		for _, chunk := range chunks {
			if p := s.current[chunk.Partition]; !chunk.Skipped && chunk.From.Offset == p.Last.Offset && chunk.To != chunk.From {
				p.history.rewritten = p.history.rewritten || !sameBatch(p.Last, chunk.Batches, p.history.compacted)
			}
		}
		return nil
	})
	for _, p := range partitions {
		if p.history.rewritten {
			s.remarks.add(remarkRewritten, p.name.String())
			anew = append(anew, p)
		}
	}
	s.restart(anew)
	return err
}

// sameBatch reports whether what a log now has at a saved batch's offset is that batch, or what compaction may have left of it.
func sameBatch(saved *backup.Batch, batches []byte, compacted bool) bool {
	batch, err := record.Parse(batches)
	if err != nil { // there is none
		return compacted
	}
	found := backup.Identify(batch)
	// Compaction encodes records anew when it gives their batch a delete horizon.
	return *found == *saved || compacted && found.Offset == saved.Offset &&
		(found.Count < saved.Count && found.Newest <= saved.Newest || found.Count == saved.Count && found.Newest == saved.Newest)
}

// dropDiverged finds all the partitions whose leader epochs are not those that were saved (KIP-320), for the next round to restart.
func (s *saver) dropDiverged(ctx context.Context) error {
	var request kadm.OffsetForLeaderEpochRequest
	for _, p := range s.current {
		if p.Epoch != ids.NoEpoch {
			request.Add(p.name.Topic, p.name.Index, int32(p.Epoch))
		}
	}
	limited, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	answers, _ := kadm.NewClient(s.source.Client).OffsetForLeaderEpoch(limited, request) // the next round meets again any that does not answer
	for name, p := range s.current {
		if answer, found := answers[name.Topic][name.Index]; found && answer.Err == nil {
			p.history.rewritten = !imports.SameHistory(p.position(), ids.LeaderEpoch(answer.LeaderEpoch), ids.Offset(answer.EndOffset))
		}
	}
	return ctx.Err()
}

// restartWhereTombstonesMayBeLost gives the partitions that it has restarted.
func (s *saver) restartWhereTombstonesMayBeLost(partitions []*savedPartition) (restarted []*savedPartition) {
	for _, p := range partitions {
		if p.history.mayHaveMissedTombstone() {
			s.remarks.add(remarkTombstones, p.name.String())
			restarted = append(restarted, p)
		}
	}
	s.restart(restarted)
	return restarted
}

// history is what decides whether a partition's saved records still go with its log.
//
// A saved value stays in the backup until the tombstone that deletes it is saved too. Compaction removes a tombstone no sooner than
// delete.retention.ms after it could first be read, and leaves a gap in the offsets. So one can have been missed only where
// there is a gap, and the last look at the partition's end is older than that.
type history struct {
	rewritten bool
	// compacted holds if any of the settings that were seen compact, and tombstonesStay is the least delete.retention.ms of those.
	compacted      bool
	tombstonesStay time.Duration
	// followed is a time at which all that could be read has since been saved. It is zero during a partition's first reading.
	followed time.Time
	// firstRead is when that reading gave its first records, and lastGap when the present read last met a gap.
	firstRead, lastGap time.Time
	// thinned says that the last read met a gap.
	thinned bool
}

func (h *history) learn(topicSettings map[string]string) {
	if !slices.Contains(settings.Items(topicSettings["cleanup.policy"]), "compact") {
		return
	}
	if stay := milliseconds(topicSettings["delete.retention.ms"]); !h.compacted || stay < h.tombstonesStay {
		h.compacted, h.tombstonesStay = true, stay
	}
}

// milliseconds reads a setting, of which more than a century counts as a century.
func milliseconds(setting string) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	ms, _ := strconv.ParseInt(setting, 10, 64) // one that is not known counts as 0
	return time.Duration(min(ms, century.Milliseconds())) * time.Millisecond
}

func (h *history) see(chunk *imports.Chunk, now time.Time) {
	if h.firstRead.IsZero() && len(chunk.Batches) > 0 {
		h.firstRead = now
	}
	if h.compacted && chunk.Compacted {
		h.lastGap = now
	}
}

// mayHaveMissedTombstone also holds if the clock has been set back, and so tells nothing.
func (h *history) mayHaveMissedTombstone() bool {
	return !h.followed.IsZero() && !h.lastGap.IsZero() && (h.lastGap.Sub(h.followed) >= h.tombstonesStay || h.lastGap.Before(h.followed))
}

// finishRead reports that a first reading has itself taken long enough to miss a tombstone. To read again would not help.
func (h *history) finishRead(asOf time.Time) (tooSlow bool) {
	tooSlow = h.followed.IsZero() && !h.firstRead.IsZero() && h.lastGap.After(h.firstRead) && h.lastGap.Sub(h.firstRead) > h.tombstonesStay
	h.followed, h.thinned, h.lastGap = asOf, !h.lastGap.IsZero(), time.Time{}
	return tooSlow
}
