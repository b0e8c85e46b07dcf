package log

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
)

// recordEachSync: a log's recovery point is written down after every sync, before
// anyone is told of it. The checkpoint alone is seconds late. Damage to what was
// acknowledged in those seconds would look like a torn tail, and be cut by a
// replica that is still trusted to hold it.
var recordEachSync = guard.NewRule(28, "record-each-sync", "Protocol-Aware Recovery (FAST 2018)")

var markPointWaits = guard.NewMark("log: a recovery point waits for its sync")

const (
	// pointsFile is beside the folder of all logs. It has a slot for each log that this run has synced.
	pointsFile = "recovery-points"
	// pointBytes divides a sector, so that a power cut keeps a slot whole or not at all.
	pointBytes = 64
	// pointsRest is the least time between two syncs of the file. Nobody waits for them:
	// a slot outlives a crash at once, and a power cut after about this long.
	pointsRest = 100 * time.Millisecond
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// point is a log's recovery point: how far it was synced, as the fields of the same
// names in its progress. It is stored as it stands, followed by a CRC-32C.
type point struct {
	Partition ids.Partition
	// Sequence is that of the last checkpoint begun before the sync.
	Sequence          uint64
	Synced, Committed ids.Offset
	Chain             uint64
	NextEpoch         ids.LeaderEpoch
}

// pointWrite is a job's share of the file.
type pointWrite struct {
	point
	file env.File // nil if there is nothing to write
	slot int
	// The job's bytes are here, so that it allocates nothing.
	buffer  [pointBytes]byte
	buffers [1][]byte
}

// perform ignores a failure. The batches are safe, and the next checkpoint vouches for them.
func (w *pointWrite) perform() {
	if w.file != nil {
		w.buffers[0] = w.encode(w.buffer[:0])
		_ = w.file.WriteAt(int64(w.slot)*pointBytes, w.buffers[:]...)
	}
}

// encode is binary.Append without its reflection, which would cost each sync several allocations.
func (p *point) encode(slot []byte) []byte {
	slot = binary.BigEndian.AppendUint32(append(slot, p.Partition.Topic[:]...), uint32(p.Partition.Index))
	for _, field := range [...]uint64{p.Sequence, uint64(p.Synced), uint64(p.Committed), p.Chain} {
		slot = binary.BigEndian.AppendUint64(slot, field)
	}
	slot = binary.BigEndian.AppendUint32(slot, uint32(p.NextEpoch))
	slot = binary.BigEndian.AppendUint32(slot, crc32.Checksum(slot, castagnoli))
	return append(slot, make([]byte, pointBytes-len(slot))...)
}

// readPoints gives the sound slots of the file in a data folder.
func (f folder) readPoints() (points []point, err error) {
	content, err := codec.ReadAll(f.fs, f.join(pointsFile))
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return nil, describe("reading", f.join(pointsFile), err)
	}
	for slot := range slices.Chunk(content, pointBytes) {
		var p point
		if _, err := binary.Decode(slot, binary.BigEndian, &p); err == nil && slices.Equal(slot, p.encode(nil)) {
			points = append(points, p)
		}
	}
	return points, nil
}

func (f folder) openPoints() (env.File, error) {
	file, err := f.fs.Open(f.join(pointsFile))
	if errors.Is(err, env.ErrNotExist) {
		file, err = f.fs.Create(f.join(pointsFile))
	}
	if errors.Is(err, env.ErrNoSpace) {
		return nil, nil // the node must start, to delete something
	}
	return file, describe("opening", f.join(pointsFile), err)
}

// points hands out the file's slots, and syncs it in the background. A run begins
// again at the first slot, since its first checkpoint holds all that the slots said.
type points struct {
	sharedJob
	file env.File
	// used counts the slots that were ever handed out, and free has those given back.
	used int
	free []int
	// dirty says that a slot was written since the last sync began. resting holds from
	// then until pointsRest after its end.
	dirty, resting bool
}

// prepare starts a log's next point. The job fills in how far it has synced.
func (p *points) prepare(l *Log) pointWrite {
	if p.file == nil || !p.store.guard.Holds(recordEachSync) {
		return pointWrite{}
	}
	if n := len(p.free); l.slot == nil && n > 0 {
		l.slot, p.free = new(p.free[n-1]), p.free[:n-1]
	} else if l.slot == nil {
		l.slot, p.used = new(p.used), p.used+1
	}
	return pointWrite{point: point{Partition: l.partition, Sequence: p.store.checkpoint.sequence, Committed: l.progress.HighWatermark}, file: p.file, slot: *l.slot}
}

func (p *points) giveBack(l *Log) {
	if l.slot != nil {
		p.free, l.slot = append(p.free, *l.slot), nil
	}
}

// written has the file synced before long.
func (p *points) written() {
	if p.dirty = true; p.resting || p.store.closing {
		p.store.guard.Reach(markPointWaits)
		return
	}
	p.dirty, p.resting = false, true
	p.request(func(error) {
		p.store.env.Clock.After(pointsRest, func() {
			if p.resting = false; p.dirty {
				p.written()
			}
		})
	})
}

func (p *points) syncJob() func(folder) error {
	file := p.file
	return func(folder) error {
		if file == nil {
			return nil
		}
		return file.Sync()
	}
}

// close calls done when no job uses the file any more.
func (p *points) close(done func()) {
	p.request(func(error) {
		if p.file != nil {
			p.file.Release()
			p.file = nil
		}
		done()
	})
}
