package simdisk

import "slices"

// These are what a person, or a fault of the disk, does to files while no process has
// them open. They are no file operations, cannot fail on purpose, and are durable at once.

// Remove deletes a file or a whole folder, and reports whether there was one.
func (d *Disk) Remove(path string) bool {
	at, err := d.findSlot(path)
	if err != nil || at.node() == nil {
		return false
	}
	d.putDurably(at, nil)
	return true
}

// Copy puts a copy of a file or folder of any disk in the place of whatever is at path.
// It reports whether there was something to copy, and a folder to put it in.
func (d *Disk) Copy(path string, from *Disk, fromPath string) bool {
	source, err := from.find(fromPath)
	if err != nil {
		return false
	}
	at, err := d.findSlot(path)
	if err != nil {
		return false
	}
	d.putDurably(at, d.copyOf(source))
	return true
}

// Restore makes the whole disk a copy of another.
func (d *Disk) Restore(from *Disk) {
	d.root, d.pendingNames, d.losses = d.copyOf(from.root), nil, d.losses+1
}

// Truncate shortens a file to size bytes.
func (d *Disk) Truncate(path string, size int) {
	if n, err := d.find(path); err == nil && size < len(n.data) {
		n.data, n.durable = n.data[:size], n.durable[:min(size, len(n.durable))]
		n.pending = append(n.pending, byteChange{position: size}) // after what was not synced, which still is not
		d.losses++
		d.bumpVersion(n)
	}
}

func (d *Disk) putDurably(at slot, n *inode) {
	d.losses++
	d.applyNameChange(nameChange{to: at, node: n})
	d.syncNames(at.folder)
	if n == nil {
		delete(at.folder.durableEntries, at.name)
	}
}

func (d *Disk) copyOf(source *inode) *inode {
	n := &inode{data: slices.Clone(source.data), durable: slices.Clone(source.data)}
	if source.isFolder() {
		n = newFolder()
	}
	for _, child := range source.sorted {
		copied := d.copyOf(child.inode)
		n.setEntry(child.name, copied)
		n.durableEntries[child.name] = copied
	}
	d.bumpVersion(n)
	return n
}
