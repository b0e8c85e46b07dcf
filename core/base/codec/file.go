package codec

import (
	"errors"
	"fmt"
	"path"

	"quipu/core/base/guard"
	"quipu/core/env"
)

// SyncFolder is the rule that a new, renamed or removed file counts only once
// its folder is synced. Syncing a file saves its bytes but not its name, so
// without this a synced file can vanish with the power.
var SyncFolder = guard.NewRule(23, "sync-folder", "KAFKA-3968")

// TemporarySuffix ends the name of a file that WriteFile has not finished.
const TemporarySuffix = ".tmp"

// WriteFile replaces a file with v and its checksum, in one step and durably: a power
// cut leaves the old file or the new. It belongs in a job, one at a time for
// each name.
func WriteFile(fs env.FS, g *guard.Guard, name string, v any) error {
	return WriteEncoded(fs, g, name, EncodeWithCRC(v))
}

// WriteEncoded is WriteFile for what [EncodeWithCRC] has encoded already.
func WriteEncoded(fs env.FS, g *guard.Guard, name string, encoded []byte) error {
	temporary := name + TemporarySuffix
	err := writeSynced(fs, temporary, encoded)
	if err == nil {
		err = fs.Rename(temporary, name)
	}
	if err == nil && g.Enabled(SyncFolder) {
		err = fs.SyncFolder(path.Dir(name))
	}
	if errors.Is(err, env.ErrNoSpace) {
		_ = fs.Remove(temporary) // to give its room back; the next try removes it anyway
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	return nil
}

func writeSynced(fs env.FS, name string, content []byte) error {
	file, err := fs.Create(name)
	if errors.Is(err, env.ErrExist) {
		if err = fs.Remove(name); err == nil {
			file, err = fs.Create(name)
		}
	}
	if err != nil {
		return err
	}
	defer file.Release()
	if err := file.WriteAt(0, content); err != nil {
		return err
	}
	return file.Sync()
}

// ReadFile reads what WriteFile wrote. Its error may be env.ErrNotExist or
// ErrDamaged. It belongs in a job.
func ReadFile(fs env.FS, name string, v any) error {
	content, err := ReadAll(fs, name)
	if err == nil {
		err = DecodeWithCRC(content, v)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	return nil
}

// ReadAll gives a whole file's bytes. It belongs in a job.
func ReadAll(fs env.FS, name string) ([]byte, error) {
	file, err := fs.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Release()
	size, err := file.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	content := make([]byte, size)
	_, err = file.ReadAt(content, 0)
	return content, err
}
