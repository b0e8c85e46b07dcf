package raftlog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"path"
	"slices"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/env"
)

// RecordEachSync is the rule that the number of the last synced write is also kept
// outside the log. A file that was cut short looks like one with a torn tail, and an
// older copy is sound in itself. Either would vote as if it still had what it once
// acknowledged, and could elect a leader that lacks committed entries.
var RecordEachSync = guard.NewRule(36, "record-each-raft-sync", "etcd-io/etcd#15699")

// slotBytes is a write's number and a checksum.
const slotBytes = 12

// recoveryPointFile is the file that holds that number. It has two places, which are written in
// turn, so that a torn write leaves the one before.
type recoveryPointFile struct {
	env.File
	slot int64
}

// readRecoveryPoint gives the number in the named file, or 0 if there is none.
func readRecoveryPoint(fs env.FS, name string) (synced uint64, err error) {
	content, err := codec.ReadAll(fs, name)
	if errors.Is(err, env.ErrNotExist) {
		return 0, nil
	}
	for place := range slices.Chunk(content, slotBytes) {
		if len(place) == slotBytes && slices.Equal(place, encodeSlot(binary.BigEndian.Uint64(place))) {
			synced = max(synced, binary.BigEndian.Uint64(place))
		}
	}
	return synced, err
}

func encodeSlot(synced uint64) []byte {
	number := binary.BigEndian.AppendUint64(nil, synced)
	return binary.BigEndian.AppendUint32(number, crc32.Checksum(number, castagnoli))
}

// openRecoveryPoint opens the file, which it makes if need be, and sets both places to the number.
func openRecoveryPoint(fs env.FS, name string, synced uint64) (*recoveryPointFile, error) {
	file, err := fs.Open(name)
	if errors.Is(err, env.ErrNotExist) {
		file, err = fs.Create(name)
	}
	if err != nil {
		return nil, err
	}
	p := &recoveryPointFile{File: file}
	for range 2 {
		if err == nil {
			err = p.store(synced)
		}
	}
	if err == nil {
		err = fs.SyncFolder(path.Dir(name))
	}
	if err != nil {
		p.Release()
		return nil, err
	}
	return p, nil
}

// store notes that the log has a write. A full disk only leaves an earlier number.
func (p *recoveryPointFile) store(synced uint64) error {
	p.slot = 1 - p.slot
	err := p.WriteAt(p.slot*slotBytes, encodeSlot(synced))
	if err == nil {
		err = p.Sync()
	}
	if errors.Is(err, env.ErrNoSpace) {
		return nil
	}
	return err
}
