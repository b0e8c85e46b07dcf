package wal

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/datadir"
	"quipu/core/storage/segment"
)

// The file is a header and then the ring. All numbers are big-endian, and each CRC is a CRC-32C.
//
//	header  "QUIPUWAL", id:8
//	block   LSN:8, size:4, CRC of the frames:4, zero:4, CRC of the id and those 20 bytes:4, frames
//	frame   CRC:4, size:4, topic id:16, partition:4, leader epoch:4, segment base:8, position:8, from:8, next:8,
//	        high watermark:8, header hash:8, length of the name:1, topic name, batches, zeros up to a multiple of 8
//
// A frame's CRC covers what follows it, and starts from the low half of the frame's LSN.
// The header begins with "QUIPUwal" instead until the first block, and once every segment is synced for good.
const (
	// FileName is in the folder of all logs.
	FileName = "write-ahead-log"
	// Path is within the data folder.
	Path = datadir.LogsFolder + "/" + FileName

	magic, idleMagic                                    = "QUIPUWAL", "QUIPUwal"
	fileHeaderBytes, blockHeaderBytes, frameHeaderBytes = 16, 24, 81
	alignment                                           = 8
	// maxBlockBytes bounds the memory for appends, and how far a scan looks for the block after a bad one.
	maxBlockBytes = 2 << 20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	bigEndian  = binary.BigEndian
)

// LSN is a log sequence number: a place in the write-ahead log that is never used twice.
type LSN int64

// Frame is one write to one segment.
type Frame struct {
	Partition ids.Partition
	// Topic is the topic's name. It is left out once the partition's folder is durable.
	Topic string
	// The batches belong in the segment with this base offset, at this position.
	Base     ids.Offset
	Position int64
	// From and Next are the log's end before and after the write.
	From, Next ids.Offset
	// These become the log's recovery point, with Next, once all before From is durable too.
	HighWatermark ids.Offset
	HeaderHash    uint64
	LeaderEpoch   ids.LeaderEpoch
	// BusyFollower says that a follower has fetched several batches at once, and so will likely be back with more. It is not stored.
	BusyFollower bool
	// Batches is set in a frame that was read.
	Batches []byte
}

func aligned(size int) int { return (size + alignment - 1) &^ (alignment - 1) }

// appendFrame encodes a frame, all but its CRC.
func appendFrame(block []byte, f *Frame, batches [][]byte) []byte {
	start := len(block)
	block = append(bigEndian.AppendUint64(block, 0), f.Partition.Topic[:]...)
	block = bigEndian.AppendUint32(bigEndian.AppendUint32(block, uint32(f.Partition.Index)), uint32(f.LeaderEpoch))
	for _, field := range [...]uint64{uint64(f.Base), uint64(f.Position), uint64(f.From), uint64(f.Next), uint64(f.HighWatermark), f.HeaderHash} {
		block = bigEndian.AppendUint64(block, field)
	}
	block = append(append(block, byte(len(f.Topic))), f.Topic...)
	for _, batch := range batches {
		block = append(block, batch...)
	}
	bigEndian.PutUint32(block[start+4:], uint32(len(block)-start))
	return append(block, make([]byte, aligned(len(block))-len(block))...)
}

func frameCRC(frame []byte, at LSN) uint32 { return crc32.Update(uint32(at), castagnoli, frame[4:]) }

// parseFrame reads the frame at the start of raw. Its size, with the padding, is 0 if no sound one is there.
func parseFrame(raw []byte, at LSN) (f Frame, size int) {
	if len(raw) < frameHeaderBytes {
		return f, 0
	}
	size, batchesAt := int(bigEndian.Uint32(raw[4:])), frameHeaderBytes+int(raw[frameHeaderBytes-1])
	if size < batchesAt || aligned(size) > len(raw) || frameCRC(raw[:size], at) != bigEndian.Uint32(raw) {
		return f, 0
	}
	field := func(i int) int64 { return int64(bigEndian.Uint64(raw[32+8*i:])) }
	return Frame{
		Partition: ids.Partition{Topic: ids.Topic(raw[8:24]), Index: int32(bigEndian.Uint32(raw[24:]))}, LeaderEpoch: ids.LeaderEpoch(bigEndian.Uint32(raw[28:])),
		Base: ids.Offset(field(0)), Position: field(1), From: ids.Offset(field(2)), Next: ids.Offset(field(3)), HighWatermark: ids.Offset(field(4)), HeaderHash: uint64(field(5)),
		Topic: string(raw[frameHeaderBytes:batchesAt]), Batches: raw[batchesAt:size],
	}, aligned(size)
}

// File is the open write-ahead log. Its methods block, and belong in a job.
type File struct {
	file env.File
	// id is random, and new whenever the write-ahead log starts empty. It is part of each block's
	// CRC, so neither an older file's blocks nor a record's value can pass for a block.
	id       uint64
	capacity int64
	// idCRC is the CRC of the id alone, from which each block header's goes on.
	idCRC uint32
}

func newFile(file env.File, id uint64, capacity int64) File {
	return File{file, id, capacity, crc32.Checksum(bigEndian.AppendUint64(nil, id), castagnoli)}
}

// Close releases the file, if there is one.
func (f File) Close() {
	if f.file != nil {
		f.file.Release()
	}
}

func (f File) headerCRC(block []byte) uint32 {
	return crc32.Update(f.idCRC, castagnoli, block[:blockHeaderBytes-4])
}

// finishBlock fills in the header of a block, and all its CRCs.
func (f File) finishBlock(block []byte, at LSN) {
	for i := blockHeaderBytes; i < len(block); {
		frame := block[i:][:bigEndian.Uint32(block[i+4:])]
		bigEndian.PutUint32(frame, frameCRC(frame, at+LSN(i)))
		i += aligned(len(frame))
	}
	f.finishHeader(block, at)
}

func (f File) finishHeader(block []byte, at LSN) {
	bigEndian.PutUint64(block, uint64(at))
	bigEndian.PutUint32(block[8:], uint32(len(block)))
	bigEndian.PutUint32(block[12:], crc32.Checksum(block[blockHeaderBytes:], castagnoli))
	bigEndian.PutUint32(block[20:], f.headerCRC(block))
}

// place gives the position of an LSN in the file, and how many of size bytes fit before the ring wraps.
func (f File) place(at LSN, size int) (position int64, fits int) {
	position = int64(at) % f.capacity
	return fileHeaderBytes + position, int(min(int64(size), f.capacity-position))
}

func (c *Contents) write(at LSN, bytes []byte) error {
	position, fits := c.place(at, len(bytes))
	c.buffers[0] = bytes[:fits]
	err := c.file.WriteAt(position, c.buffers[:]...)
	c.buffers[0] = nil
	if err == nil && fits < len(bytes) {
		err = c.file.WriteAt(fileHeaderBytes, bytes[fits:])
	}
	return segment.WrapError("writing", Path, err)
}

// read fills a buffer, with zeros for what lies past the file's end.
func (f File) read(at LSN, buffer []byte) error {
	for len(buffer) > 0 {
		position, fits := f.place(at, len(buffer))
		n, err := f.file.ReadAt(buffer[:fits], position)
		if err != nil && !errors.Is(err, io.EOF) {
			return segment.WrapError("reading", Path, err)
		}
		clear(buffer[n:fits])
		at, buffer = at+LSN(fits), buffer[fits:]
	}
	return nil
}

func (f File) sync() error { return segment.WrapError("syncing", Path, f.file.Sync()) }
