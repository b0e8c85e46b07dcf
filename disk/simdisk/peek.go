package simdisk

// FileView is a file as a checker sees it, without a process in between.
type FileView struct {
	Name string
	// Bytes must not be changed, and are valid until the disk is next used.
	Bytes []byte
	// Edition is unique on the disk, and stays the same while the file only
	// grows: a reader may then go on from where it stopped.
	Edition uint64
}

// Changes differs from its last value whenever Files or Folders may have
// something new to show in the folder. It is zero if there is no such folder.
func (d *Disk) Changes(folder string) uint64 {
	if n, err := d.find(folder); err == nil {
		return n.edition
	}
	return 0
}

// Files shows the files in a folder, sorted by name. It is no file operation.
func (d *Disk) Files(folder string) (files []FileView) {
	d.each(folder, func(name string, n *inode) {
		if !n.isFolder() {
			files = append(files, FileView{Name: name, Bytes: n.data, Edition: n.edition})
		}
	})
	return files
}

// Folders names the folders in a folder, sorted. It is no file operation.
func (d *Disk) Folders(folder string) (names []string) {
	d.each(folder, func(name string, n *inode) {
		if n.isFolder() {
			names = append(names, name)
		}
	})
	return names
}

func (d *Disk) each(folder string, visit func(string, *inode)) {
	if parent, err := d.find(folder); err == nil {
		for _, name := range parent.sortedNames() {
			visit(name, parent.entries[name])
		}
	}
}
