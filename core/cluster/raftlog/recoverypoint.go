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

// RecordEachSync is the rule that the sequence number of the last synced write is also kept outside the log. A
// file that was cut short looks like one with a torn tail, and an older copy is valid in itself. With either,
// the node would vote as if it still had what it once acknowledged, and could elect a leader that lacks
// committed Raft entries.
var RecordEachSync = guard.NewRule(36, "record-each-raft-sync", "etcd-io/etcd#15699")

// slotBytes is the size of a sequence number and its checksum.
const slotBytes = 12

// recoveryPointFile holds that sequence number. It has two slots, which are written in turn, so that a torn
// write leaves the previous number.
type recoveryPointFile struct {
	env.File
	slot int64
}

// readRecoveryPoint gives the highest valid sequence number in the named file, or 0 if there is none.
func readRecoveryPoint(fs env.FS, name string) (synced uint64, err error) {
	content, err := codec.ReadAll(fs, name)
	if errors.Is(err, env.ErrNotExist) {
		return 0, nil
	}
	for slot := range slices.Chunk(content, slotBytes) {
		if len(slot) == slotBytes && slices.Equal(slot, encodeSlot(binary.BigEndian.Uint64(slot))) {
			synced = max(synced, binary.BigEndian.Uint64(slot))
		}
	}
	return synced, err
}

func encodeSlot(synced uint64) []byte {
	number := binary.BigEndian.AppendUint64(nil, synced)
	return binary.BigEndian.AppendUint32(number, crc32.Checksum(number, castagnoli))
}

// openRecoveryPoint opens or creates the file, and sets both slots to the sequence number.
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

// store records that the log is synced up to a sequence number. A full disk is no error: an earlier number is
// still true.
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
