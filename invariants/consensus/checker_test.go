package consensus

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"quipu/core/base/ids"
	"quipu/invariants"
)

// group is three nodes, each with its node id for a Raft id.
type group struct {
	*Checker
	files map[ids.Node][]byte
	first *invariants.Violation
}

func newGroup() *group {
	g, files := &group{files: map[ids.Node][]byte{}}, map[ids.Node]File{}
	for id := ids.Node(1); id <= 3; id++ {
		files[id] = func() ([]byte, uint64) { return g.files[id], 0 }
	}
	g.Checker = NewChecker(files)
	return g
}

func (g *group) store(id ids.Node, write *pb.Message) {
	body, _ := proto.Marshal(write)
	header := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, uint32(len(body))), 0)
	header = binary.BigEndian.AppendUint32(header, crc32.Checksum(body, castagnoli))
	header = binary.BigEndian.AppendUint32(header, crc32.Update(uint32(len(g.files[id]))+1, castagnoli, header))
	g.files[id] = append(append(g.files[id], header...), body...)
}

func (g *group) storeVote(id ids.Node, term, vote uint64) {
	g.store(id, &pb.Message{Term: &term, Vote: &vote})
}

func (g *group) storeEntry(id ids.Node, index uint64, data string) {
	g.store(id, &pb.Message{Term: new(uint64(2)), Entries: []*pb.Entry{{Index: &index, Term: new(uint64(2)), Data: []byte(data)}}})
}

func (g *group) storeSnapshot(id ids.Node, term uint64, data string) {
	g.store(id, &pb.Message{Snapshot: &pb.Snapshot{Data: []byte(data), Metadata: &pb.SnapshotMetadata{Index: new(uint64(2)), Term: &term}}})
	g.keep(g.Applied(id, 2))
}

func (g *group) send(kind pb.MessageType, from ids.Node, to, index uint64) {
	g.keep(g.Sent(from, &pb.Message{Type: kind.Enum(), From: new(uint64(from)), To: &to, Term: new(uint64(2)), Index: &index}))
}

func (g *group) keep(v *invariants.Violation) {
	if g.first == nil {
		g.first = v
	}
}

func TestEachRaftPromiseCanBeSeenBroken(t *testing.T) {
	vote := func(g *group, candidate uint64) {
		g.storeVote(1, 2, candidate)
		g.send(pb.MsgVoteResp, 1, candidate, 0)
	}
	lead := func(g *group, id ids.Node) { g.storeVote(id, 2, uint64(id)); g.send(pb.MsgHeartbeat, id, 3, 0) }
	apply := func(g *group, id ids.Node, data string) {
		g.storeEntry(id, 1, "first")
		g.storeEntry(id, 2, data)
		g.keep(g.Applied(id, 2))
	}
	for name, c := range map[string]struct {
		breaks string
		run    func(*group)
	}{
		"a vote is repeated":         {"", func(g *group) { vote(g, 2); vote(g, 2) }},
		"a vote is changed":          {PromiseOneVote, func(g *group) { vote(g, 2); vote(g, 3) }},
		"a restored folder votes":    {"", func(g *group) { vote(g, 2); g.FolderRestored(1); vote(g, 3) }},
		"only the term is stored":    {PromiseStoredFirst, func(g *group) { g.storeVote(1, 2, 0); g.send(pb.MsgVoteResp, 1, 2, 0) }},
		"a later term is stored":     {"", func(g *group) { g.storeVote(1, 3, 0); g.send(pb.MsgVoteResp, 1, 2, 0) }},
		"a campaign is not stored":   {PromiseStoredFirst, func(g *group) { g.send(pb.MsgVote, 1, 2, 0) }},
		"a vote is forgotten":        {PromiseStoredFirst, func(g *group) { vote(g, 2); g.storeVote(1, 2, 0); g.send(pb.MsgHeartbeatResp, 1, 2, 0) }},
		"an entry is acknowledged":   {"", func(g *group) { g.storeEntry(1, 1, "a"); g.send(pb.MsgAppResp, 1, 2, 1) }},
		"and the next too early":     {PromiseStoredFirst, func(g *group) { g.storeEntry(1, 1, "a"); g.send(pb.MsgAppResp, 1, 2, 2) }},
		"an entry is applied early":  {PromiseStoredFirst, func(g *group) { g.keep(g.Applied(1, 1)) }},
		"two nodes lead":             {PromiseOneLeader, func(g *group) { lead(g, 1); lead(g, 2) }},
		"two processes lead":         {PromiseOneLeader, func(g *group) { lead(g, 1); g.NodeStarted(1); lead(g, 1) }},
		"entries agree":              {"", func(g *group) { apply(g, 1, "a"); apply(g, 2, "a"); g.storeSnapshot(3, 2, "s") }},
		"entries differ":             {PromiseEntriesStay, func(g *group) { apply(g, 1, "a"); apply(g, 2, "b") }},
		"a snapshot of another term": {PromiseSnapshotsAgree, func(g *group) { apply(g, 1, "a"); g.storeSnapshot(3, 3, "s") }},
		"snapshots differ":           {PromiseSnapshotsAgree, func(g *group) { g.storeSnapshot(2, 2, "s"); g.storeSnapshot(3, 2, "t") }},
	} {
		g := newGroup()
		if c.run(g); (g.first == nil) != (c.breaks == "") || g.first != nil && g.first.Promise != c.breaks {
			t.Errorf("%s: want %q broken, got %v", name, c.breaks, g.first)
		}
	}
}

func TestALogIsReadUpToItsFirstDamagedFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, count := newGroup(), rapid.IntRange(1, 9).Draw(t, "entries")
		for i := range count {
			g.storeEntry(1, uint64(i+1), "data")
		}
		file := g.files[1]
		at := rapid.IntRange(0, len(file)-1).Draw(t, "at")
		if file[at] ^= 1; rapid.Bool().Draw(t, "cut") {
			g.files[1] = file[:at]
		}
		whole := uint64(at / (len(file) / count))
		if g.Applied(1, whole) != nil || g.Applied(1, whole+1) == nil {
			t.Errorf("the log should end at entry %d", whole)
		}
	})
}
