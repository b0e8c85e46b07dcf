package backupcmd

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

const (
	// writesAtOnce are under way at a time, each of a few megabytes and for at most chunksAtOnce partitions.
	writesAtOnce, chunksAtOnce = 6, 2000
	// writeBytes is how much a write gathers before it goes. A chain of small backups has many short sections, and each write waits for a sync.
	writeBytes = 2 << 20
	// Batches of less than smallSection are copied, so that they do not keep alive all that was read along with them.
	smallSection = 256 << 10
	// checkedFirst is how much is read against its checksums before anything is written. So a small backup that
	// is damaged leaves the target untouched, and a large one is not read twice.
	checkedFirst = 32 << 20
)

// refilled is a partition that is being restored.
type refilled struct {
	*backup.Partition
	name transfer.Partition
	// copied is where the target ended when this run began, and sent where it will end after the chunks so far.
	copied ids.Offset
	sent   imports.Position
	// cut says that --until has been reached, at sent.
	cut bool
	// isPrefix says that it goes on in another backup, and past that the sections from here on are for that one to give.
	isPrefix, past bool
	// written is closed when the last chunk is committed.
	written chan struct{}
	// place is that chunk's in its write.
	place int
}

func (r *restorer) partitionsOf(topics []chosen) map[ids.Partition]*refilled {
	partitions := map[ids.Partition]*refilled{}
	for _, t := range topics {
		for index := range int32(len(t.Partitions)) {
			if p := &t.Partitions[index]; !t.isPrefix || p.End > 0 {
				partitions[ids.Partition{Topic: t.ID, Index: index}] = &refilled{Partition: p, name: transfer.Partition{Topic: r.name(t), Index: index}, isPrefix: t.isPrefix}
			}
		}
	}
	return partitions
}

// checkObjects makes sure that all that the topics need is in the store.
func (r *restorer) checkObjects(ctx context.Context, topics []chosen) error {
	inventory, err := r.repository.Inventory(ctx)
	if err != nil {
		return err
	}
	budget := int64(checkedFirst)
	for _, own := range withPrefixes(topics) {
		m, partitions := own[0].from, r.partitionsOf(own)
		var damage error
		note := func(s *backup.Section, err error) {
			if damage == nil && err != nil {
				damage = fmt.Errorf("backup %s, partition %s: %w", m.ID, partitions[s.Partition()].name, err)
			}
		}
		for loaded, err := range r.repository.Read(ctx, r.repository.Sections(ctx, m, func(s *backup.Section) bool {
			if partitions[s.Partition()] == nil {
				return false
			}
			note(s, inventory.Check(s))
			budget -= s.Bytes
			return budget >= 0
		})) {
			if err != nil {
				return fmt.Errorf("backup %s: %w", m.ID, err)
			}
			for _, s := range loaded {
				note(s.Section, s.Damage)
			}
		}
		if damage != nil {
			return fmt.Errorf("%w; `quipu backup verify` says which backups and partitions are sound", damage)
		}
	}
	return nil
}

// refill imports what the target lacks of the topics, and gives the partitions' ends.
func (r *restorer) refill(ctx context.Context, topics []chosen) (map[transfer.Partition]ids.Offset, error) {
	shown := startProgress(r.cmd, "restored")
	defer shown.end()
	for _, t := range topics {
		shown.total.Add(t.Contents().Bytes)
	}
	ends, cut := map[transfer.Partition]ids.Offset{}, map[transfer.Partition]bool{}
	for _, own := range withPrefixes(topics) {
		m := own[0].from
		positions, err := r.target.Positions(ctx, transfer.PartitionsOf(r.asMade(own...)...))
		if err != nil {
			return nil, err
		}
		f := &refiller{restorer: r, progress: shown, partitions: r.partitionsOf(own)}
		for _, p := range f.partitions {
			p.sent, p.copied, p.cut = positions[p.name], positions[p.name].Offset, cut[p.name]
		}
		if err := f.run(ctx, m); err != nil {
			return nil, fmt.Errorf("restoring backup %s: %w", m.ID, err)
		}
		for _, p := range f.partitions {
			ends[p.name], cut[p.name] = p.sent.Offset, p.cut
		}
	}
	return ends, nil
}

// refiller imports partitions from one backup.
type refiller struct {
	*restorer
	progress   *progress
	partitions map[ids.Partition]*refilled

	writes *errgroup.Group
	// The next write has chunks, waits for the writes in after, and closes done.
	chunks []transfer.Chunk
	bytes  int
	after  []chan struct{}
	done   chan struct{}
}

func (f *refiller) run(ctx context.Context, m *backup.Manifest) error {
	f.writes, ctx = errgroup.WithContext(ctx)
	f.writes.SetLimit(writesAtOnce + 1)
	f.writes.Go(func() error { return f.sendAll(ctx, m) })
	return f.writes.Wait()
}

func (f *refiller) sendAll(ctx context.Context, m *backup.Manifest) error {
	for loaded, err := range f.repository.Read(ctx, f.repository.Sections(ctx, m, f.needs)) {
		if err != nil {
			return err
		}
		for _, s := range loaded {
			if err := f.addSection(ctx, s); err != nil {
				return fmt.Errorf("partition %s: %w", f.partitions[s.Partition()].name, err)
			}
		}
	}
	// A partition may end in markers and aborted records, or have no records at all.
	for _, id := range slices.SortedFunc(maps.Keys(f.partitions), ids.Partition.Compare) {
		if p := f.partitions[id]; p.cut {
			f.add(ctx, p, nil, imports.Position{Offset: p.Start, Epoch: p.sent.Epoch})
		} else if !p.isPrefix {
			f.add(ctx, p, nil, imports.Position{Offset: p.End, Epoch: p.Epoch})
		}
	}
	f.write(ctx)
	return nil
}

func (f *refiller) reachesUntil(newest int64) bool {
	return !f.origin.until.IsZero() && newest >= f.origin.until.UnixMilli()
}

// needs is asked ahead of addSection, so it may want a few sections that lie past a cut.
func (f *refiller) needs(s *backup.Section) bool {
	p := f.partitions[s.Partition()]
	if p == nil {
		return false
	}
	needed := !p.cut && !p.past && s.End > p.copied
	if !needed && !p.isPrefix {
		f.progress.done.Add(s.Bytes)
	}
	return needed
}

func (f *refiller) addSection(ctx context.Context, s backup.Loaded) (err error) {
	p, batches, to := f.partitions[s.Partition()], s.Batches, imports.Position{Offset: s.End, Epoch: s.Epoch}
	if p.cut || p.past || s.Damage != nil {
		return s.Damage
	}
	if p.past = p.isPrefix && s.End > p.End; p.past {
		if batches, to, err = batchesBelow(batches, p.End); err != nil {
			return err
		}
	}
	if f.reachesUntil(s.Newest) {
		var end imports.Position
		if batches, end, p.cut, err = cutAt(batches, p.Start, f.origin.until.UnixMilli()); err != nil {
			return err
		} else if p.cut {
			to = end
		}
	}
	f.add(ctx, p, batches, to)
	return nil
}

// cutAt drops the first record from start on whose timestamp is not before until, and all after it. If there is one, it tells where it was.
func cutAt(batches []byte, start ids.Offset, until int64) (kept []byte, end imports.Position, found bool, _ error) {
	for at := 0; at < len(batches); {
		batch, err := record.Parse(batches[at:])
		if err != nil {
			return nil, end, false, err
		}
		records, cut, err := recordsBefore(batch, start, until)
		epoch, _ := batch.SourceEpoch()
		switch {
		case err != nil:
			return nil, end, false, err
		case cut == ids.NoOffset:
			at, end = at+len(batch.Bytes), imports.Position{Offset: batch.NextOffset(), Epoch: epoch}
		case len(records) > 0:
			return slices.Concat(batches[:at], record.BuildAtOffsets(batch.Header, records, cut).Bytes), imports.Position{Offset: cut, Epoch: epoch}, true, nil
		case at > 0 && cut == end.Offset: // the epoch is that of the batch before
			return batches[:at], end, true, nil
		default:
			return batches[:at], imports.Position{Offset: cut, Epoch: epoch}, true, nil
		}
	}
	return batches, end, false, nil
}

// recordsBefore gives NoOffset if the batch is not cut.
func recordsBefore(batch record.Batch, start ids.Offset, until int64) (records []record.Record, cut ids.Offset, _ error) {
	if batch.MaxTimestamp < until {
		return nil, ids.NoOffset, nil
	}
	for r, err := range batch.Records() {
		if err != nil || r.Timestamp >= until && r.Offset >= start {
			return records, r.Offset, err
		}
		records = append(records, r)
	}
	return nil, ids.NoOffset, nil
}

// add puts a partition's next batches in the next write, less any that the target has. It moves the end to to, and never back.
func (f *refiller) add(ctx context.Context, p *refilled, batches []byte, to imports.Position) {
	if to.Offset <= p.sent.Offset {
		to, batches = p.sent, nil
	}
	if batches = dropBelow(batches, max(p.sent.Offset, p.Start)); len(batches) < smallSection {
		batches = slices.Clone(batches)
	}
	if f.bytes >= writeBytes || len(f.chunks) == chunksAtOnce {
		f.write(ctx)
	}
	if f.done == nil {
		f.done = make(chan struct{})
	}
	if p.written == f.done { // a write has one chunk for each partition
		chunk := &f.chunks[p.place]
		chunk.To, chunk.Batches = to, append(chunk.Batches, batches...)
	} else {
		if p.written != nil && !slices.Contains(f.after, p.written) {
			f.after = append(f.after, p.written)
		}
		p.written, p.place = f.done, len(f.chunks)
		f.chunks = append(f.chunks, transfer.Chunk{Partition: p.name, Chunk: imports.Chunk{From: p.sent, To: to, LogStart: p.Start, Batches: slices.Clip(batches)}})
	}
	p.sent, f.bytes = to, f.bytes+len(batches)
}

// dropBelow leaves out the batches that end at or below an offset: the target has them, or the source had deleted them.
func dropBelow(batches []byte, offset ids.Offset) []byte {
	for {
		h, err := record.ParseHeader(batches)
		if err != nil || h.NextOffset() > offset || int(h.Size) > len(batches) {
			return batches
		}
		batches = batches[h.Size:]
	}
}

// write sends the chunks off, to go after those that they follow. It waits while too many writes are under way.
func (f *refiller) write(ctx context.Context) {
	chunks, after, done := f.chunks, f.after, f.done
	if f.chunks, f.bytes, f.after, f.done = nil, 0, nil, nil; len(chunks) == 0 {
		return
	}
	f.writes.Go(func() error {
		for _, earlier := range after {
			select {
			case <-earlier:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := f.target.Write(ctx, chunks); err != nil {
			return err
		}
		close(done)
		for _, chunk := range chunks {
			f.progress.done.Add(int64(len(chunk.Batches)))
		}
		return nil
	})
}
