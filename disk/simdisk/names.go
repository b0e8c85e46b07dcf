package simdisk

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"quipu/core/env"
)

// slot is one name in one folder. The zero slot is nowhere.
type slot struct {
	folder *inode
	name   string
}

func (s slot) node() *inode { return s.folder.entries[s.name] }

// nameChange moves a node between slots: from nowhere when it is made, and to
// nowhere when it is removed.
type nameChange struct {
	from, to slot
	node     *inode
}

func (c nameChange) makeDurable() {
	if c.from.folder != nil {
		delete(c.from.folder.durableEntries, c.from.name)
	}
	if c.to.folder != nil {
		c.to.folder.durableEntries[c.to.name] = c.node
	}
}

// slotSet holds the slots that a set of changes touches. Two changes that share
// a slot reach the disk in order; any others are independent.
type slotSet map[slot]bool

func (s slotSet) touches(c nameChange) bool { return s[c.from] || s[c.to] }

func (s slotSet) add(c nameChange) {
	s[c.from], s[c.to] = true, true
	delete(s, slot{})
}

func (d *Disk) find(name string) (*inode, error) {
	n := d.root
	for part := range strings.SplitSeq(name, "/") {
		if part == "." || part == "" {
			continue
		}
		if n = n.entries[part]; n == nil {
			return nil, fmt.Errorf("%s: %w", name, env.ErrNotExist)
		}
	}
	return n, nil
}

func (d *Disk) findFolder(name string) (*inode, error) {
	n, err := d.find(name)
	if err == nil && !n.isFolder() {
		return nil, fmt.Errorf("%s: not a folder", name)
	}
	return n, err
}

func (d *Disk) findSlot(name string) (slot, error) {
	name = path.Clean(name)
	folder, err := d.findFolder(path.Dir(name))
	return slot{folder, path.Base(name)}, err
}

func (d *Disk) applyNameChange(c nameChange) {
	if c.from.folder != nil {
		c.from.folder.setEntry(c.from.name, nil)
		d.bumpVersion(c.from.folder)
	}
	if c.to.folder != nil {
		c.to.folder.setEntry(c.to.name, c.node)
		d.bumpVersion(c.to.folder)
	}
	d.pendingNames = append(d.pendingNames, c)
}

// syncNames makes a folder's changes durable, with the earlier ones in other
// folders that they build on.
func (d *Disk) syncNames(folder *inode) {
	needed, durable := slotSet{}, make([]bool, len(d.pendingNames))
	for i, c := range slices.Backward(d.pendingNames) {
		if durable[i] = c.from.folder == folder || c.to.folder == folder || needed.touches(c); durable[i] {
			needed.add(c)
		}
	}
	pending := d.pendingNames[:0]
	for i, c := range d.pendingNames {
		if durable[i] {
			c.makeDurable()
		} else {
			pending = append(pending, c)
		}
	}
	d.pendingNames = pending
}

// loseUnsyncedNames keeps each pending change with the given chance, unless it builds on a lost one.
func (d *Disk) loseUnsyncedNames(keep float64) {
	lost := slotSet{}
	for _, c := range d.pendingNames {
		if lost.touches(c) || d.rand.Float64() >= keep {
			lost.add(c)
		} else {
			c.makeDurable()
		}
	}
	d.pendingNames = nil
	d.root.walk(func(n *inode) {
		if n.isFolder() {
			n.entries, n.sorted = map[string]*inode{}, nil
		}
		for name, child := range n.durableEntries {
			n.setEntry(name, child)
		}
		d.bumpVersion(n)
	})
}
