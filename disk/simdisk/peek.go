package simdisk

import "strings"

// FileView is a file as a checker sees it, without a process in between.
type FileView struct {
	Name string
	// Bytes must not be changed, and are valid until the disk is next used.
	Bytes []byte
	// Version is unique on the disk, and stays the same while the file only
	// grows: a reader may then go on from where it stopped.
	Version uint64
}

// FolderVersion differs from its last value whenever Files or Folders may have
// something new to show in the folder. It is zero if there is no such folder.
func (d *Disk) FolderVersion(folder string) uint64 {
	if n, err := d.find(folder); err == nil {
		return n.version
	}
	return 0
}

// Version rises whenever anything on the disk changes.
func (d *Disk) Version() uint64 { return d.lastVersion }

// Losses rises whenever files may have lost bytes other than by a process's doing: by a power cut, a failed sync or a person.
func (d *Disk) Losses() int { return d.losses }

// Files shows the files in a folder, sorted by name. It is no file operation.
func (d *Disk) Files(folder string) []FileView { return d.AppendFiles(nil, folder) }

// AppendFiles is Files for a caller that looks often, and reuses its list.
func (d *Disk) AppendFiles(files []FileView, folder string) []FileView {
	for _, e := range d.peek(folder) {
		if !e.isFolder() {
			files = append(files, FileView{Name: e.name, Bytes: e.data, Version: e.version})
		}
	}
	return files
}

// Folders names the folders in a folder, sorted. It is no file operation.
func (d *Disk) Folders(folder string) (names []string) {
	for _, e := range d.peek(folder) {
		if e.isFolder() {
			names = append(names, e.name)
		}
	}
	return names
}

func (d *Disk) peek(folder string) []entry {
	if n, err := d.find(folder); err == nil {
		return n.sorted
	}
	return nil
}

// Durable gives the bytes that a power cut is sure to leave under a name, unless it lets a later change of that
// name through, and the version of their file. They are valid until the disk is next used.
func (d *Disk) Durable(name string) (bytes []byte, version uint64) {
	n := d.root
	for part := range strings.SplitSeq(name, "/") {
		if n = n.durableEntries[part]; n == nil {
			return nil, 0
		}
	}
	return n.durable, n.version
}
