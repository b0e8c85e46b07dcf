package raftlog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"path"
	"slices"

	"quipu/core/codec"
	"quipu/core/env"
	"quipu/core/guard"
)

// RecordEachSync is the rule that the number of the last synced write is also kept
// outside the log. A file that was cut short looks like one with a torn tail, and an
// older copy is sound in itself. Either would vote as if it still had what it once
// acknowledged, and could elect a leader that lacks committed entries.
var RecordEachSync = guard.NewRule(36, "record-each-raft-sync", "etcd-io/etcd#15699")

// pointBytes is a write's number and a checksum.
const pointBytes = 12

// point is the file that holds that number. It has two places, which are written in
// turn, so that a torn write leaves the one before.
type point struct {
	env.File
	turn int64
}

// readPoint gives the number in the named file, or 0 if there is none.
func readPoint(fs env.FS, name string) (synced uint64, err error) {
	content, err := codec.ReadAll(fs, name)
	if errors.Is(err, env.ErrNotExist) {
		return 0, nil
	}
	for place := range slices.Chunk(content, pointBytes) {
		if len(place) == pointBytes && slices.Equal(place, encodePoint(binary.BigEndian.Uint64(place))) {
			synced = max(synced, binary.BigEndian.Uint64(place))
		}
	}
	return synced, err
}

func encodePoint(synced uint64) []byte {
	number := binary.BigEndian.AppendUint64(nil, synced)
	return binary.BigEndian.AppendUint32(number, crc32.Checksum(number, castagnoli))
}

// openPoint opens the file, which it makes if need be, and sets both places to the number.
func openPoint(fs env.FS, name string, synced uint64) (*point, error) {
	file, err := fs.Open(name)
	if errors.Is(err, env.ErrNotExist) {
		file, err = fs.Create(name)
	}
	if err != nil {
		return nil, err
	}
	p := &point{File: file}
	for range 2 {
		if err == nil {
			err = p.record(synced)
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

// record notes that the log has a write. A full disk only leaves an earlier number.
func (p *point) record(synced uint64) error {
	p.turn = 1 - p.turn
	err := p.WriteAt(p.turn*pointBytes, encodePoint(synced))
	if err == nil {
		err = p.Sync()
	}
	if errors.Is(err, env.ErrNoSpace) {
		return nil
	}
	return err
}
