package wal

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/segment"
)

// reuseAfterAllSynced: a stretch of the write-ahead log is given up only when every partition
// with a frame in it has synced its segment. If one partition's fsync moved the shared
// start, a power cut would take the others' acknowledged records, and nothing would replay them.
var reuseAfterAllSynced = guard.NewRule(41, "reuse-after-all-synced", "apache/bookkeeper#3329")

var (
	markBlockBegins = guard.NewMark("log: a block of the write-ahead log is about to be written")
	markBlockFailed = guard.NewMark("log: a block of the write-ahead log failed")
	markWrapped     = guard.NewMark("log: the write-ahead log begins another lap")
	markFull        = guard.NewMark("log: the write-ahead log has no room")
)

const (
	// MinCapacity is the least size of the ring, however small the disk.
	MinCapacity = 4096
	// diskShare is the part of the disk that the ring may take: one in so many.
	diskShare = 32
	// MaxAppendBytes is the largest append that is written twice. For a larger
	// one, an fsync of its own costs less than the second copy.
	MaxAppendBytes = 64 << 10
	// maxGrowthBytes is how many zeros at most are written ahead of the first lap.
	maxGrowthBytes = 256 << 10
)

// zeros is only ever read.
var zeros [maxGrowthBytes]byte

// Capacity is the size of the ring on a disk of that size.
func Capacity(configured, diskBytes int64) int64 {
	return max(min(configured, diskBytes/diskShare), MinCapacity) &^ (alignment - 1)
}

// State is the write-ahead log's part of the logs' checkpoint. The zero value says
// that none is in use, as after a clean shutdown, and the file then does not matter.
type State struct {
	ID       uint64 `cbor:"1,keyasint,omitempty"`
	Capacity int64  `cbor:"2,keyasint,omitempty"`
	// Start is the first block with a live frame. The ring may be written over below it.
	Start LSN `cbor:"3,keyasint,omitempty"`
	// Synced is how far the file is known to have been synced. One that ends earlier has lost data.
	Synced LSN `cbor:"4,keyasint,omitempty"`
	// Every frame from End on is live. Of the earlier ones, only those are that Live lists.
	End  LSN    `cbor:"5,keyasint,omitempty"`
	Live []Live `cbor:"6,keyasint,omitempty"`
}

// Live says where a partition's live frames begin.
type Live struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	From      LSN           `cbor:"2,keyasint"`
}

// Ref is where a live frame is.
type Ref struct {
	at LSN
	// inBlock is how far into its block the frame begins.
	size, inBlock uint32
	// Next is the frame's.
	Next ids.Offset
}

// Contents is an open write-ahead log, and the live frames in it. The zero value is none.
type Contents struct {
	File
	// live has no empty list.
	live map[ids.Partition][]Ref
	// end follows the last frame, synced the last block that was synced, and settled the last that
	// was synced or given up. fileSize is how far the file has grown.
	end, synced, settled LSN
	fileSize             int64
	// mayHoldRecords is as in the file's [Header].
	mayHoldRecords bool
	// buffers is the argument list of a write, which would otherwise be allocated for each block.
	buffers [1][]byte
}

// Create starts an empty write-ahead log, in the old file if there is one. It belongs in a job.
// The checkpoint on disk must not be one that needs the old file, and that must not hold records.
func Create(root segment.Dir, id uint64, capacity int64) (Contents, error) {
	name := root.Join(FileName)
	file, err := root.FS.Open(name)
	if errors.Is(err, env.ErrNotExist) {
		file, err = root.FS.Create(name)
	}
	if err != nil {
		return Contents{}, segment.WrapError("opening", name, err)
	}
	// The first lap is not number 0, so that zeros never name the expected LSN.
	first := LSN(capacity)
	c := Contents{File: newFile(file, id, capacity), live: map[ids.Partition][]Ref{}, end: first, synced: first, settled: first}
	if c.fileSize, err = file.Size(); err == nil && c.fileSize > fileHeaderBytes+capacity {
		c.fileSize = fileHeaderBytes + capacity
		err = file.Truncate(c.fileSize)
	}
	if err == nil {
		err = c.writeHeader(idleMagic)
	}
	if err == nil {
		err = cmp.Or(c.sync(), root.Sync())
	}
	if err != nil {
		file.Release()
		return Contents{}, segment.WrapError("creating", name, err)
	}
	return c, nil
}

// InUse reports whether there is a write-ahead log.
func (c *Contents) InUse() bool { return c.file != nil }

// Refs lists a partition's live frames, oldest first. A job may hold the list.
func (c *Contents) Refs(p ids.Partition) []Ref { return slices.Clip(c.live[p]) }

// Partitions lists those that have live frames, in order.
func (c *Contents) Partitions() []ids.Partition {
	return slices.SortedFunc(maps.Keys(c.live), ids.Partition.Compare)
}

// Empty reports that no frame is live.
func (c *Contents) Empty() bool { return len(c.live) == 0 }

// Release ends the life of a partition's frames up to an offset, because its segments are synced that
// far, or are given up. Until a checkpoint with the new [Contents.State] is saved, they may still be replayed.
func (c *Contents) Release(p ids.Partition, upTo ids.Offset) {
	refs := c.live[p]
	if kept := slices.IndexFunc(refs, func(r Ref) bool { return r.Next > upTo }); kept < 0 {
		delete(c.live, p)
	} else if kept > 0 {
		c.live[p] = slices.Clone(refs[kept:])
	}
}

// State is what the next checkpoint is to hold.
func (c *Contents) State() State {
	s := State{ID: c.id, Capacity: c.capacity, Start: c.settled, Synced: c.synced, End: c.end}
	for _, p := range c.Partitions() {
		first := c.live[p][0]
		s.Start, s.Live = min(s.Start, first.at-LSN(first.inBlock)), append(s.Live, Live{p, first.at})
	}
	return s
}

// Waiter hears whether the block with its frame was synced.
type Waiter interface{ Complete(err error) }

// Owner is what a [Log] needs of the log manager.
type Owner interface {
	// RecordSynced writes down, outside the write-ahead log, how far that is synced. It is called in a job.
	RecordSynced(id uint64, synced LSN)
	// BlockEnded is called after the block's waiters.
	BlockEnded(err error)
}

// Log appends to the write-ahead log, one block at a time. Its methods belong on the loop.
//
// Invariants: the saved start only rises, and no block reaches more than the capacity past it.
type Log struct {
	Contents
	env   env.Env
	guard *guard.Guard
	owner Owner

	// Frames fill one block while the disk has the other. The two then change places.
	queued, running block
	// active says that a block is being written, or will be in this turn.
	active bool
	delay  commitDelay
	// savedStart is the Start that the checkpoint on disk is known to hold. Nothing is appended
	// while it is below resumeAt: a scan from there would not get as far as the new blocks.
	savedStart, resumeAt LSN

	// Method values, made once.
	scheduleFunc, startFunc, doneFunc func()
	jobFunc                           func(env.FS)
}

type block struct {
	at      LSN
	bytes   []byte
	waiters []Waiter
	// busyFollower says that one of the frames is from such a one.
	busyFollower bool
	err          error
}

// NewLog returns a log that has no room until Use and Saved have been called.
func NewLog(e env.Env, g *guard.Guard, owner Owner) *Log {
	l := &Log{env: e, guard: g, owner: owner, delay: commitDelay{clock: e.Clock}}
	l.scheduleFunc, l.startFunc, l.doneFunc = l.scheduleBlock, l.startBlock, l.completeBlock
	l.jobFunc = func(env.FS) { l.running.err = l.writeBlock(&l.running) }
	return l
}

// Use takes over a write-ahead log that was just created or recovered.
func (l *Log) Use(c Contents) { l.Contents, l.resumeAt = c, c.State().Start }

// Saved says that a checkpoint with this state is durable, so that the ring can be reused below its start.
func (l *Log) Saved(s State) {
	if s.Capacity > 0 && s.Start < l.savedStart {
		assert.Failf("the start of the write-ahead log falls from %d to %d", l.savedStart, s.Start)
	}
	l.savedStart = max(l.savedStart, s.Start)
}

// Release is [Contents.Release].
func (l *Log) Release(p ids.Partition, upTo ids.Offset) {
	if l.guard.DisabledBySimulator(reuseAfterAllSynced) && len(l.live[p]) > 0 {
		clear(l.live)
	}
	l.Contents.Release(p, upTo)
}

// Synced is the LSN below which frames are durable, unless their waiter was told of an error.
func (l *Log) Synced() LSN { return l.synced }

// Busy reports that a block is being written, or is waiting to be.
func (l *Log) Busy() bool { return l.active || len(l.queued.bytes) > 0 }

// SavedStart is the start that the checkpoint on disk is known to hold.
func (l *Log) SavedStart() LSN { return l.savedStart }

// NeedsRoom reports that frames should be released and the checkpoint saved: half of the ring is in use, or a block has failed.
func (l *Log) NeedsRoom() bool {
	return l.InUse() && (l.savedStart < l.resumeAt || int64(l.end-l.savedStart) > l.capacity/2)
}

// HasRoom reports whether an append of so many bytes, in so many frames, is small enough and fits.
func (l *Log) HasRoom(frames, bytes int) bool {
	if !l.InUse() || int64(bytes) > min(MaxAppendBytes, l.capacity/8) {
		return false
	}
	const longestName = 255
	bytes += blockHeaderBytes + frames*aligned(frameHeaderBytes+longestName)
	if l.savedStart < l.resumeAt || int64(l.end-l.savedStart)+int64(bytes) > l.capacity || len(l.queued.bytes)+bytes > maxBlockBytes {
		l.guard.Cover(markFull)
		return false
	}
	return true
}

// Append copies a write into the next block, and returns where. The batches must be in their segment
// already: a write that failed there for lack of space must not have to be replayed.
func (l *Log) Append(f *Frame, batches [][]byte, w Waiter) LSN {
	q := &l.queued
	if len(q.bytes) == 0 {
		q.at, q.bytes = l.end, append(q.bytes, zeros[:blockHeaderBytes]...)
	}
	inBlock := len(q.bytes)
	q.bytes, q.waiters = appendFrame(q.bytes, f, batches), append(q.waiters, w)
	ref := Ref{at: q.at + LSN(inBlock), size: uint32(len(q.bytes) - inBlock), inBlock: uint32(inBlock), Next: f.Next}
	l.live[f.Partition], l.end = append(l.live[f.Partition], ref), q.at+LSN(len(q.bytes))
	if int64(l.end-l.savedStart) > l.capacity {
		assert.Failf("the write-ahead log reaches %d, over frames from %d on that may be replayed", l.end, l.savedStart)
	}
	q.busyFollower = q.busyFollower || f.BusyFollower
	l.delay.frameCame()
	l.scheduleBlock()
	return ref.at
}

// scheduleBlock starts a block at the end of this turn, so that the turn's frames share it.
func (l *Log) scheduleBlock() {
	if !l.active && len(l.queued.bytes) > 0 && !l.delay.holds(l.scheduleFunc) {
		l.active = true
		l.env.Clock.Soon(l.startFunc)
	}
}

func (l *Log) startBlock() {
	l.queued, l.running = l.running, l.queued
	l.delay.blockBegins()
	l.guard.Cover(markBlockBegins)
	if int64(l.running.at)/l.capacity < int64(l.end)/l.capacity {
		l.guard.Cover(markWrapped)
	}
	l.env.Disk.Run(l.jobFunc, l.doneFunc)
}

// writeBlock is the job. It alone uses fileSize and mayHoldRecords.
func (l *Log) writeBlock(b *block) error {
	if !l.mayHoldRecords {
		if err := l.writeHeader(magic); err != nil {
			return err
		}
	}
	l.finishBlock(b.bytes, b.at)
	if err := l.write(b.at, b.bytes); err != nil {
		return err
	}
	if position, fits := l.place(b.at, len(b.bytes)); position+int64(fits) > l.fileSize {
		// Zeros ahead spare the next fsyncs a change of the file's size. A disk too full for them may still take blocks.
		l.fileSize = position + int64(fits)
		if ahead := min(l.fileSize, maxGrowthBytes, fileHeaderBytes+l.capacity-l.fileSize); ahead > 0 && l.file.WriteAt(l.fileSize, zeros[:ahead]) == nil {
			l.fileSize += ahead
		}
	}
	if err := l.sync(); err != nil {
		return err
	}
	l.mayHoldRecords = true
	l.owner.RecordSynced(l.id, b.at+LSN(len(b.bytes)))
	return nil
}

func (l *Log) completeBlock() {
	b, err := &l.running, l.running.err
	if err == nil {
		l.synced = b.at + LSN(len(b.bytes))
		l.settled = l.synced
	} else {
		// A failed fsync is never tried again, and a block after this one would make it look like damage.
		// So the ring rests until all its frames are released, and then begins a new lap.
		l.guard.Cover(markBlockFailed)
		b.waiters = append(b.waiters, l.queued.waiters...)
		l.queued.reset()
		l.end += LSN(l.capacity - int64(l.end)%l.capacity)
		l.settled, l.resumeAt = l.end, l.end
	}
	l.delay.blockEnded(len(b.waiters), b.busyFollower)
	for _, w := range b.waiters {
		w.Complete(err)
	}
	b.reset()
	l.active = false
	l.scheduleBlock()
	l.owner.BlockEnded(err)
}

func (b *block) reset() {
	clear(b.waiters)
	*b = block{bytes: b.bytes[:0], waiters: b.waiters[:0]}
}
