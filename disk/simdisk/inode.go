package simdisk

import (
	"slices"
	"strings"
)

// inode is a file or a folder, apart from its name.
type inode struct {
	// A folder has entries as processes see them, and as they are durable.
	entries, durableEntries map[string]*inode
	// sorted holds the same as entries, in order of name.
	sorted []entry

	// A file has bytes as processes see them, and as they are durable.
	data, durable []byte
	// pending leads from durable to data, but for what a failed sync dropped.
	pending []byteChange

	version uint64
	// parent is the one that last held this.
	parent *inode
}

// byteChange is a write, or with no bytes a truncation to position.
type byteChange struct {
	position int
	bytes    []byte
}

func newFolder() *inode {
	return &inode{entries: map[string]*inode{}, durableEntries: map[string]*inode{}}
}

func (n *inode) isFolder() bool { return n.entries != nil }

type entry struct {
	name string
	*inode
}

// setEntry gives a name in a folder to child, or with nil to nothing.
func (n *inode) setEntry(name string, child *inode) {
	i, found := slices.BinarySearchFunc(n.sorted, name, func(e entry, name string) int { return strings.Compare(e.name, name) })
	if found {
		delete(n.entries, name)
		n.sorted = slices.Delete(n.sorted, i, i+1)
	}
	if child != nil {
		n.entries[name], child.parent = child, n
		n.sorted = slices.Insert(n.sorted, i, entry{name, child})
	}
}

// walk visits n and then all that is below it, in the order of their names.
func (n *inode) walk(visit func(*inode)) {
	visit(n)
	for _, child := range n.sorted {
		child.walk(visit)
	}
}

func (n *inode) clone(copies map[*inode]*inode) *inode {
	if n == nil || copies[n] != nil {
		return copies[n]
	}
	c := &inode{}
	if n.isFolder() {
		c = newFolder()
	}
	copies[n] = c
	c.data, c.durable, c.pending = slices.Clone(n.data), slices.Clone(n.durable), slices.Clone(n.pending)
	c.version, c.parent = n.version, n.parent.clone(copies)
	for name, child := range n.entries {
		c.setEntry(name, child.clone(copies))
	}
	for name, child := range n.durableEntries {
		c.durableEntries[name] = child.clone(copies)
	}
	return c
}

func resize(b []byte, size int) []byte {
	if size <= len(b) {
		return b[:size]
	}
	return append(b, make([]byte, size-len(b))...)
}

func (c byteChange) applyTo(b []byte) []byte {
	if c.bytes == nil {
		return resize(b, c.position)
	}
	b = resize(b, max(len(b), c.position+len(c.bytes)))
	copy(b[c.position:], c.bytes)
	return b
}

func (n *inode) applyChange(d *Disk, c byteChange) {
	d.bumpVersion(n.parent)
	if c.position < len(n.data) {
		d.bumpVersion(n)
	}
	n.data = c.applyTo(n.data)
	n.pending = append(n.pending, c)
}

func (n *inode) sync() {
	for _, c := range n.pending {
		n.durable = c.applyTo(n.durable)
	}
	n.durable = resize(n.durable, len(n.data))
	n.pending = nil
}

// failSync does what Linux does: it takes the pages for clean without writing them.
// They can be read until the cache lets go of them, which may be at once.
func (n *inode) failSync(d *Disk) {
	n.pending = slices.DeleteFunc(n.pending, func(c byteChange) bool { return c.bytes != nil })
	if d.rand.IntN(2) == 0 {
		evicted := slices.Clone(n.durable)
		for _, truncation := range n.pending {
			evicted = truncation.applyTo(evicted)
		}
		n.data = resize(evicted, len(n.data))
		d.losses++
		d.bumpVersion(n)
	}
}

// loseUnsyncedBytes decides what a power cut leaves of the pending changes. The larger
// keep is, the more survives.
func (n *inode) loseUnsyncedBytes(d *Disk, keep float64) {
	if n.isFolder() {
		return
	}
	if len(n.pending) > 0 && d.rand.Float64() < keep {
		if d.rand.IntN(2) == 0 {
			n.keepPrefix(d)
		} else {
			n.keepSectors(d, keep)
		}
	}
	n.data, n.pending = slices.Clone(n.durable), nil
}

// keepPrefix keeps the changes in order up to a point, which may lie inside a write.
func (n *inode) keepPrefix(d *Disk) {
	whole := d.rand.IntN(len(n.pending) + 1)
	for _, c := range n.pending[:whole] {
		n.durable = c.applyTo(n.durable)
	}
	if whole < len(n.pending) && len(n.pending[whole].bytes) > 1 {
		torn := n.pending[whole]
		torn.bytes = torn.bytes[:1+d.rand.IntN(len(torn.bytes)-1)]
		n.durable = torn.applyTo(n.durable)
	}
}

// keepSectors keeps scattered pieces, so that good bytes can follow a hole. The
// sectors are smaller than real ones, since simulated files are too.
func (n *inode) keepSectors(d *Disk, keep float64) {
	sector := 32 << d.rand.IntN(5)
	for _, c := range n.pending {
		if c.bytes == nil && d.rand.Float64() < keep {
			n.durable = c.applyTo(n.durable)
		}
		for len(c.bytes) > 0 {
			size := min(len(c.bytes), sector-c.position%sector)
			if d.rand.Float64() < keep {
				n.durable = byteChange{c.position, c.bytes[:size]}.applyTo(n.durable)
			}
			c = byteChange{c.position + size, c.bytes[size:]}
		}
	}
	if d.rand.IntN(2) == 0 { // The length reached the disk ahead of the bytes.
		n.durable = resize(n.durable, max(len(n.durable), len(n.data)))
	}
}
