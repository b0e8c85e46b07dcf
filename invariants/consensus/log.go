package consensus

import (
	"encoding/binary"
	"hash/crc32"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// File gives the bytes of a node's Raft log that are sure to survive a power cut. The edition
// stays the same for as long as they only grow.
type File func() (bytes []byte, edition uint64)

// The positions in a frame's header, which is followed by a pb.Message.
const atBodyCRC, atHeaderCRC, headerSize = 12, 16, 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// storedLog is what a node would find in its Raft log if it started now.
type storedLog struct {
	edition  uint64
	position int

	term, vote uint64
	// entries follow the snapshot, whose index is base.
	base    uint64
	entries []*pb.Entry
}

func (l *storedLog) lastIndex() uint64 { return l.base + uint64(len(l.entries)) }

// entry is nil for an index that the log lacks, or that its snapshot covers.
func (l *storedLog) entry(index uint64) *pb.Entry {
	if index <= l.base || index > l.lastIndex() {
		return nil
	}
	return l.entries[index-l.base-1]
}

// refresh reads what is new in the file, and calls onWrite with each frame's contents.
func (l *storedLog) refresh(file File, onWrite func(*pb.Message)) {
	bytes, edition := file()
	if edition != l.edition || len(bytes) < l.position {
		*l = storedLog{edition: edition}
	}
	for {
		body, ok := frameAt(bytes, l.position)
		if !ok {
			return
		}
		if len(body) > 0 {
			write := new(pb.Message)
			if proto.Unmarshal(body, write) != nil {
				return
			}
			l.apply(write)
			onWrite(write)
		}
		l.position += headerSize + len(body)
	}
}

func (l *storedLog) apply(write *pb.Message) {
	if index := write.GetSnapshot().GetMetadata().GetIndex(); index > 0 {
		l.base, l.entries = index, nil
	}
	for _, entry := range write.GetEntries() {
		if index := entry.GetIndex(); index > l.base && index <= l.lastIndex()+1 {
			l.entries = append(l.entries[:index-l.base-1], entry)
		}
	}
	if write.GetTerm() != 0 {
		l.term, l.vote = write.GetTerm(), write.GetVote()
	}
}

func frameAt(file []byte, position int) (body []byte, ok bool) {
	rest := file[position:]
	if len(rest) < headerSize || binary.BigEndian.Uint32(rest[atHeaderCRC:]) != crc32.Update(uint32(position)+1, castagnoli, rest[:atHeaderCRC]) {
		return nil, false
	}
	size := int(binary.BigEndian.Uint32(rest))
	if size > len(rest)-headerSize {
		return nil, false
	}
	body = rest[headerSize:][:size]
	return body, binary.BigEndian.Uint32(rest[atBodyCRC:]) == crc32.Checksum(body, castagnoli)
}
