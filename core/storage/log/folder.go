package log

import (
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
)

// Root is the folder, within a data folder, that holds a folder for each log.
const Root = "logs"

// A segment's files are named by its base offset and one of these.
const (
	logSuffix      = ".log"
	indexSuffix    = ".index"
	snapshotSuffix = ".snapshot"
	// cleaningSuffix is the cleaner's unfinished output.
	cleaningSuffix = ".cleaning"
	// swapSuffix is its finished output, named by its base and its end.
	swapSuffix = ".swap"
)

// unsettledFile is there while the operating system may show more than the disk
// holds, in a way that a plain sync would not mend: during a cut, and after a
// failed sync. It need not be durable, as a power cut ends that state anyway.
const unsettledFile = "unsettled"

const (
	offsetDigits = 20
	// maxNameInFolder leaves room for the index and the id in a name of 255 bytes.
	maxNameInFolder = 200
)

// folderName is the topic's name, for people, and the index and topic id, for us.
func folderName(p ids.Partition, topic string) string {
	return fmt.Sprintf("%.*s-%d-%s", maxNameInFolder, topic, p.Index, p.Topic)
}

func parseFolderName(name string) (p ids.Partition, topic string, ok bool) {
	parts := strings.Split(name, "-")
	n := len(parts)
	if n < 3 {
		return p, "", false
	}
	id, _ := hex.DecodeString(parts[n-1])
	index, _ := strconv.ParseInt(parts[n-2], 10, 32)
	copy(p.Topic[:], id)
	p.Index, topic = int32(index), strings.Join(parts[:n-2], "-")
	return p, topic, folderName(p, topic) == name
}

func fileName(base ids.Offset, suffix string) string {
	return fmt.Sprintf("%0*d%s", offsetDigits, base, suffix)
}

// parseFileName splits a name into the offset that begins it and the rest.
func parseFileName(name string) (base ids.Offset, rest string, ok bool) {
	if len(name) < offsetDigits {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	return ids.Offset(n), name[offsetDigits:], err == nil
}

// folder is a log's folder, as a job sees it.
type folder struct {
	fs    env.FS
	guard *guard.Guard
	path  string
}

func (f folder) join(name string) string {
	if f.path == "." {
		return name
	}
	return f.path + "/" + name
}

func (f folder) child(name string) folder { return folder{f.fs, f.guard, f.join(name)} }

func (f folder) file(base ids.Offset, suffix string) string { return f.join(fileName(base, suffix)) }

func (f folder) parent() folder { return folder{f.fs, f.guard, path.Dir(f.path)} }

// sync makes the names in the folder durable.
func (f folder) sync() error {
	if !f.guard.Holds(codec.SyncFolder) {
		return nil
	}
	return describe("syncing", f.path, f.fs.SyncFolder(f.path))
}

// remove deletes those of the files that exist.
func (f folder) remove(paths ...string) error {
	for _, name := range paths {
		if err := f.fs.Remove(name); err != nil && !errors.Is(err, env.ErrNotExist) {
			return describe("removing", name, err)
		}
	}
	return nil
}

// removeDurably deletes files and syncs the folder, if there are any to delete.
func (f folder) removeDurably(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	if err := f.remove(paths...); err != nil {
		return err
	}
	return f.sync()
}

// filesOf lists the files that a segment may have.
func (f folder) filesOf(base ids.Offset) []string {
	return []string{f.file(base, indexSuffix), f.file(base, logSuffix), f.file(base, snapshotSuffix)}
}

// destroy deletes the folder with all that is in it.
func (f folder) destroy() error {
	entries, err := f.fs.List(f.path)
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return describe("listing", f.path, err)
	}
	for _, entry := range entries {
		if err := f.remove(f.join(entry.Name)); err != nil {
			return err
		}
	}
	if err := f.remove(f.path); err != nil {
		return err
	}
	return f.parent().sync()
}

func (f folder) markUnsettled() error {
	file, err := f.fs.Create(f.join(unsettledFile))
	if err == nil {
		file.Release()
	} else if !errors.Is(err, env.ErrExist) {
		return describe("creating", f.join(unsettledFile), err)
	}
	return nil
}

// with opens a segment for the length of one call.
func (f folder) with(base ids.Offset, use func(env.File) error) error {
	file, err := f.open(base)
	if err != nil {
		return err
	}
	defer file.Release()
	return use(file)
}

// open opens a segment that ought to exist.
func (f folder) open(base ids.Offset) (env.File, error) {
	name := f.file(base, logSuffix)
	file, err := f.fs.Open(name)
	if errors.Is(err, env.ErrNotExist) {
		return nil, &Damage{File: name, Offset: base, Cause: "the file is missing"}
	}
	return file, describe("opening", name, err)
}

// describe says what was being done to which file, if it went wrong.
func describe(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", doing, name, err)
}
