package simdisk

import (
	"fmt"

	"quipu/core/env"
)

// mount is the disk as one process sees it.
type mount struct {
	disk           *Disk
	crashesAtMount int
	wait           func(Operation)
}

// Mount gives a process its view of the disk, good until the next crash. Unless
// wait is nil, it is called before each operation and may suspend the caller.
func (d *Disk) Mount(wait func(Operation)) env.FS {
	return &mount{disk: d, crashesAtMount: d.crashes, wait: wait}
}

func (m *mount) crashed() bool { return m.crashesAtMount != m.disk.crashes }

// begin takes the operation's time, and tells whether it is to fail.
func (m *mount) begin(kind Operation, path string) error {
	if !m.crashed() && m.wait != nil {
		m.wait(kind)
	}
	if !m.crashed() {
		if m.disk.countOperation(); kind == Sync {
			m.disk.syncs++
		}
	}
	if m.crashed() {
		return ErrCrashed
	}
	if m.disk.shouldFail(kind, path) {
		return ErrIO
	}
	return nil
}

// beginAt begins an operation that changes the name at path.
func (m *mount) beginAt(path string) (slot, error) {
	if err := m.begin(Name, path); err != nil {
		return slot{}, fmt.Errorf("%s: %w", path, err)
	}
	return m.disk.findSlot(path)
}

// beginIn begins an operation on the folder at path.
func (m *mount) beginIn(kind Operation, path string) (*inode, error) {
	if err := m.begin(kind, path); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m.disk.findFolder(path)
}

func (m *mount) open(path string, n *inode) env.File {
	f := &file{mount: m, node: n, path: path, references: 1}
	m.disk.openFiles = append(m.disk.openFiles, f)
	return f
}

func (m *mount) Create(path string) (env.File, error) {
	at, err := m.beginAt(path)
	if err != nil {
		return nil, err
	}
	if at.node() != nil {
		return nil, fmt.Errorf("%s: %w", path, env.ErrExist)
	}
	n := &inode{}
	m.disk.bumpVersion(n)
	m.disk.applyNameChange(nameChange{to: at, node: n})
	return m.open(path, n), nil
}

func (m *mount) Open(path string) (env.File, error) {
	if err := m.begin(Stat, path); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	n, err := m.disk.find(path)
	if err != nil {
		return nil, err
	}
	if n.isFolder() {
		return nil, fmt.Errorf("%s: is a folder", path)
	}
	return m.open(path, n), nil
}

func (m *mount) MakeFolder(path string) error {
	at, err := m.beginAt(path)
	switch {
	case err != nil || at.name == ".":
		return err
	case at.node() == nil:
		m.disk.applyNameChange(nameChange{to: at, node: newFolder()})
	case !at.node().isFolder():
		return fmt.Errorf("%s: %w", path, env.ErrExist)
	}
	return nil
}

func (m *mount) List(path string) ([]env.Entry, error) {
	folder, err := m.beginIn(Stat, path)
	if err != nil {
		return nil, err
	}
	entries := make([]env.Entry, 0, len(folder.entries))
	for _, e := range folder.sorted {
		entries = append(entries, env.Entry{Name: e.name, Folder: e.isFolder(), Size: int64(len(e.data))})
	}
	return entries, nil
}

func (m *mount) Rename(from, to string) error {
	source, err := m.beginAt(from)
	if err != nil {
		return err
	}
	target, err := m.disk.findSlot(to)
	switch {
	case err != nil:
		return err
	case source.node() == nil:
		return fmt.Errorf("%s: %w", from, env.ErrNotExist)
	case source == target:
		return nil
	case target.node() != nil && (target.node().isFolder() || source.node().isFolder()):
		return fmt.Errorf("%s: %w", to, env.ErrExist)
	}
	m.disk.applyNameChange(nameChange{from: source, to: target, node: source.node()})
	return nil
}

func (m *mount) Remove(path string) error {
	at, err := m.beginAt(path)
	switch {
	case err != nil:
		return err
	case at.node() == nil:
		return fmt.Errorf("%s: %w", path, env.ErrNotExist)
	case len(at.node().entries) > 0:
		return fmt.Errorf("%s: the folder is not empty", path)
	}
	m.disk.applyNameChange(nameChange{from: at, node: at.node()})
	return nil
}

func (m *mount) SyncFolder(path string) error {
	folder, err := m.beginIn(Sync, path)
	if err == nil {
		m.disk.syncNames(folder)
	}
	return err
}

func (m *mount) Space() (free, total int64, err error) {
	if err := m.begin(Stat, "."); err != nil {
		return 0, 0, err
	}
	return max(0, m.disk.capacity-m.disk.Used()), m.disk.capacity, nil
}
