package simdisk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// Operation is a kind of file operation. Kinds can be joined with |.
type Operation uint8

// The kinds of operation.
const (
	// Read is ReadAt.
	Read Operation = 1 << iota
	// Write is WriteAt or Truncate.
	Write
	// Sync is the sync of a file or of a folder.
	Sync
	// Name makes, renames or removes a file or a folder.
	Name
	// Stat is Open, List, Size or Space.
	Stat
)

// Errors of the simulated disk. To a broker both are plain I/O errors.
var (
	ErrCrashed = errors.New("the process has crashed")
	ErrIO      = errors.New("input/output error")
)

// unlimited is the capacity of a disk that no test will fill.
const unlimited = 1 << 40

// Disk is one machine's disk. It outlives the processes that mount it.
type Disk struct {
	// MayFail, unless nil, is asked just before an operation is made to fail, and can spare it.
	MayFail func(kind Operation, path string) bool

	rand *rand.Rand
	root *inode
	// pendingNames are the changes to names that are not yet durable, oldest first.
	pendingNames []nameChange
	// crashes counts the ends of processes. A mount works only until the next.
	crashes   int
	openFiles []*file
	capacity  int64

	operations, syncs int
	triggers          []trigger
	failing           Operation
	failures          int
	// lastVersion is the last version given to a file or folder.
	lastVersion uint64
	losses      int
}

type trigger struct {
	at  int
	run func()
}

// New makes an empty disk that draws its faults from random.
func New(random *rand.Rand) *Disk {
	return &Disk{rand: random, root: newFolder(), capacity: unlimited}
}

// Crash ends the process that uses the disk. Nothing is lost, but every call on
// an existing mount or file fails from now on with [ErrCrashed].
func (d *Disk) Crash() {
	d.crashes++
	d.openFiles = nil
}

// PowerOff is a crash that keeps what was synced and a random part of the rest.
func (d *Disk) PowerOff() {
	d.Crash()
	// Most bugs need everything lost, some need one thing lost and the next kept.
	d.loseUnsynced([]float64{0, 0, 0.5, 0.5, 0.9}[d.rand.IntN(5)])
}

// PowerOffKeepingOnlySynced is PowerOff with nothing left to chance.
func (d *Disk) PowerOffKeepingOnlySynced() {
	d.Crash()
	d.loseUnsynced(0)
}

// loseUnsynced keeps each change that is not durable with the probability keep.
func (d *Disk) loseUnsynced(keep float64) {
	d.losses++
	d.loseUnsyncedNames(keep)
	d.root.walk(func(n *inode) { n.loseUnsyncedBytes(d, keep) })
}

// Wipe is a crash after which the disk is empty, as if it had been replaced.
func (d *Disk) Wipe() {
	d.Crash()
	d.root, d.pendingNames = newFolder(), nil
	d.bumpVersion(d.root)
}

// AtOperation calls f just before the nth file operation from now, counted from
// one. If f crashes the disk, that operation does not happen.
func (d *Disk) AtOperation(n int, f func()) {
	d.triggers = append(d.triggers, trigger{at: d.operations + n, run: f})
}

// Operations counts the file operations begun so far.
func (d *Disk) Operations() int { return d.operations }

// Syncs counts those of them that were syncs, of a file or of a folder.
func (d *Disk) Syncs() int { return d.syncs }

// OpenFiles counts the files that the running process has not released.
func (d *Disk) OpenFiles() int { return len(d.openFiles) }

// OpenPaths lists those files by the names under which they were opened.
func (d *Disk) OpenPaths() (paths []string) {
	for _, f := range d.openFiles {
		paths = append(paths, f.path)
	}
	return paths
}

// Fail makes the next count operations of these kinds fail with [ErrIO], in
// place of any failures ordered earlier. A failed write leaves a prefix. A
// failed sync of a file drops its pending writes, and the next one succeeds.
func (d *Disk) Fail(kinds Operation, count int) { d.failing, d.failures = kinds, count }

// SetCapacity limits the bytes in all files together. Zero lifts the limit.
func (d *Disk) SetCapacity(bytes int64) {
	d.capacity = bytes
	if bytes == 0 {
		d.capacity = unlimited
	}
}

// Used is the number of bytes in all files.
func (d *Disk) Used() (bytes int64) {
	d.root.walk(func(n *inode) { bytes += int64(len(n.data)) })
	return bytes
}

// FlipBit inverts one bit of the byte at position, both in the page cache and in the durable copy.
func (d *Disk) FlipBit(path string, position int64) error {
	n, err := d.find(path)
	if err != nil {
		return err
	}
	if position < 0 || position >= int64(len(n.data)) {
		return fmt.Errorf("flip %s: it has no byte %d", path, position)
	}
	bit := byte(1) << d.rand.IntN(8)
	n.data[position] ^= bit
	if position < int64(len(n.durable)) {
		n.durable[position] ^= bit
	}
	d.bumpVersion(n)
	return nil
}

// Clone copies the disk with everything that is pending on it, so that a test
// can try many power cuts on one state.
func (d *Disk) Clone(random *rand.Rand) *Disk {
	copies := map[*inode]*inode{}
	clone := &Disk{rand: random, root: d.root.clone(copies), capacity: d.capacity, lastVersion: d.lastVersion}
	for _, change := range d.pendingNames {
		change.from.folder = change.from.folder.clone(copies)
		change.to.folder = change.to.folder.clone(copies)
		change.node = change.node.clone(copies)
		clone.pendingNames = append(clone.pendingNames, change)
	}
	return clone
}

// countOperation notes that an operation begins, and runs the triggers that wait for it.
func (d *Disk) countOperation() {
	d.operations++
	for {
		i := slices.IndexFunc(d.triggers, func(t trigger) bool { return t.at <= d.operations })
		if i < 0 {
			return
		}
		run := d.triggers[i].run
		d.triggers = slices.Delete(d.triggers, i, i+1)
		run()
	}
}

// shouldFail uses up one of the failures that Fail has asked for, if there is one for this kind.
func (d *Disk) shouldFail(kind Operation, path string) bool {
	if d.failures == 0 || d.failing&kind == 0 || d.MayFail != nil && !d.MayFail(kind, path) {
		return false
	}
	d.failures--
	return true
}

// bumpVersion notes that a file has changed other than by growing, or that anything
// in a folder has.
func (d *Disk) bumpVersion(n *inode) {
	d.lastVersion++
	n.version = d.lastVersion
	if n.parent != nil {
		n.parent.version = d.lastVersion
	}
}
