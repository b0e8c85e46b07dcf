package consensus

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core/base/ids"
	"quipu/invariants"
)

// The promises that Raft's safety rests on.
const (
	PromiseOneVote        = "a Raft member gives one vote in a term"
	PromiseStoredFirst    = "a Raft vote or entry is on disk before it is sent or acknowledged, and stays there"
	PromiseOneLeader      = "a Raft term has one leader"
	PromiseEntriesStay    = "a committed Raft entry never changes"
	PromiseSnapshotsAgree = "a Raft snapshot agrees with the log, and with every other at its index"
)

// Checker watches the Raft group of one cluster.
type Checker struct {
	nodes map[ids.Node]*node
	// members is by Raft id. A node gets a new id when it loses its Raft log.
	members map[uint64]*member
	// leaders is by term.
	leaders map[uint64]process
	// committed has each entry that a node has applied, and snapshots the first that was seen at each index.
	committed map[uint64]*pb.Entry
	snapshots map[uint64]snapshot
	term      uint64
	messages  int
}

type node struct {
	file File
	log  storedLog
	// starts counts its processes, and applied is the last index that the latest one has applied.
	starts  int
	applied uint64
}

type process struct {
	node  ids.Node
	start int
}

// member is what a Raft id has told the others, who count on it from then on.
type member struct {
	node ids.Node
	// votes has the candidate that it chose in each term, and voteTerm is the last of those terms.
	votes    map[uint64]uint64
	voteTerm uint64
	// ackedIndex is the last entry that it has acknowledged to the leader of ackedTerm.
	ackedTerm, ackedIndex uint64
}

type snapshot struct {
	node     ids.Node
	crc      uint32
	size     int
	metadata *pb.SnapshotMetadata
}

// NewChecker returns a checker for the nodes that have these Raft logs.
func NewChecker(files map[ids.Node]File) *Checker {
	c := &Checker{
		nodes: map[ids.Node]*node{}, members: map[uint64]*member{}, leaders: map[uint64]process{},
		committed: map[uint64]*pb.Entry{}, snapshots: map[uint64]snapshot{},
	}
	for id, file := range files {
		c.nodes[id] = &node{file: file}
	}
	return c
}

// Messages counts those that have been checked.
func (c *Checker) Messages() int { return c.messages }

// Term is the last in which a leader has sent a message.
func (c *Checker) Term() uint64 { return c.term }

// StoredTerm is the term that a node had on disk when it last sent a message or applied an entry.
func (c *Checker) StoredTerm(id ids.Node) uint64 { return c.nodes[id].log.term }

// CandidatesAfter counts the campaigns in the terms after that one.
func (c *Checker) CandidatesAfter(term uint64) (count int) {
	for id, m := range c.members {
		for later := term + 1; later <= m.voteTerm; later++ {
			if m.votes[later] == id {
				count++
			}
		}
	}
	return count
}

// Committed gives the entry at an index, or nil if no node was seen to apply it.
func (c *Checker) Committed(index uint64) *pb.Entry { return c.committed[index] }

// NodeStarted says that a new process starts on a node. Faults may have changed its files in any way.
func (c *Checker) NodeStarted(id ids.Node) {
	n := c.nodes[id]
	*n = node{file: n.file, starts: n.starts + 1}
}

// FolderRestored says that a node has got back an older copy of its data folder. Until it
// finds that out, it has its old Raft id and not all that it promised under that.
func (c *Checker) FolderRestored(id ids.Node) {
	maps.DeleteFunc(c.members, func(_ uint64, m *member) bool { return m.node == id })
}

// SoleVoterForced says that an operator has restarted the cluster from one voter's log, which
// holds every entry that was applied. Later terms, and snapshots of later entries, may occur again.
func (c *Checker) SoleVoterForced() {
	clear(c.members)
	clear(c.leaders)
	clear(c.snapshots)
}

// Sent checks a message that a node is sending now.
func (c *Checker) Sent(id ids.Node, m *pb.Message) *invariants.Violation {
	if kind := m.GetType(); kind == pb.MsgTransferLeader || kind == pb.MsgReadIndex || kind == pb.MsgProp {
		return nil // A follower passes these on in the name of the member that they came from.
	}
	c.messages++
	sender := c.members[m.GetFrom()]
	if sender == nil {
		sender = &member{node: id, votes: map[uint64]uint64{}}
		c.members[m.GetFrom()] = sender
	}
	var v *invariants.Violation
	switch kind := m.GetType(); {
	case kind == pb.MsgVote:
		v = sender.vote(m.GetTerm(), m.GetFrom())
	case kind == pb.MsgVoteResp && !m.GetReject():
		v = sender.vote(m.GetTerm(), m.GetTo())
	case kind == pb.MsgAppResp && !m.GetReject():
		if m.GetTerm() > sender.ackedTerm || m.GetTerm() == sender.ackedTerm && m.GetIndex() > sender.ackedIndex {
			sender.ackedTerm, sender.ackedIndex = m.GetTerm(), m.GetIndex()
		}
	case kind == pb.MsgApp || kind == pb.MsgHeartbeat || kind == pb.MsgSnap:
		v = cmp.Or(sender.vote(m.GetTerm(), m.GetFrom()), c.checkLeader(id, m.GetTerm()), c.checkSnapshot(id, m.GetSnapshot()))
	}
	return cmp.Or(v, c.readLog(id), sender.checkStored(&c.nodes[id].log))
}

func (m *member) vote(term, candidate uint64) *invariants.Violation {
	earlier, voted := m.votes[term]
	if !voted {
		m.votes[term], m.voteTerm = candidate, max(m.voteTerm, term)
	} else if earlier != candidate {
		return invariants.Broken(PromiseOneVote, "in term %d node %d has voted for member %x, and now votes for member %x", term, m.node, earlier, candidate)
	}
	return nil
}

// checkStored requires the log to have the member's last vote and acknowledgement. A later term
// on disk will do for either: its leader may replace entries, and no vote is given in an earlier one.
func (m *member) checkStored(log *storedLog) *invariants.Violation {
	if vote := m.votes[m.voteTerm]; log.term < m.voteTerm || log.term == m.voteTerm && log.vote != vote {
		return invariants.Broken(PromiseStoredFirst, "node %d has sent its vote for member %x in term %d, but a power cut now would leave it with term %d and a vote for %s",
			m.node, vote, m.voteTerm, log.term, describeVote(log.vote))
	}
	if log.term < m.ackedTerm || log.term == m.ackedTerm && log.lastIndex() < m.ackedIndex {
		return invariants.Broken(PromiseStoredFirst, "node %d has acknowledged entry %d in term %d, but a power cut now would leave it with term %d and no entry after %d",
			m.node, m.ackedIndex, m.ackedTerm, log.term, log.lastIndex())
	}
	return nil
}

func describeVote(vote uint64) string {
	if vote == 0 {
		return "nobody"
	}
	return fmt.Sprintf("member %x", vote)
}

func (c *Checker) checkLeader(id ids.Node, term uint64) *invariants.Violation {
	self := process{id, c.nodes[id].starts}
	if first, led := c.leaders[term]; !led {
		c.leaders[term], c.term = self, term
	} else if first != self {
		return invariants.Broken(PromiseOneLeader, "node %d leads term %d, which another process, on node %d, has led", id, term, first.node)
	}
	return nil
}

// Applied checks that a node's process has applied the entries up to an index. Call it after the turn in which it did.
func (c *Checker) Applied(id ids.Node, index uint64) *invariants.Violation {
	n, v := c.nodes[id], c.readLog(id)
	if index > n.log.lastIndex() {
		return invariants.Broken(PromiseStoredFirst, "node %d has applied entry %d, but a power cut now would leave it with no entry after %d", id, index, n.log.lastIndex())
	}
	for i := max(n.applied, n.log.base) + 1; i <= index; i++ {
		entry, first := n.log.entry(i), c.committed[i]
		if first == nil {
			c.committed[i] = entry
		} else if entry.GetTerm() != first.GetTerm() || entry.GetType() != first.GetType() || !bytes.Equal(entry.GetData(), first.GetData()) {
			v = cmp.Or(v, invariants.Broken(PromiseEntriesStay, "entry %d was committed as %s, but node %d applies it as %s", i, describeEntry(first), id, describeEntry(entry)))
		}
	}
	n.applied = index
	return v
}

func describeEntry(e *pb.Entry) string {
	return fmt.Sprintf("%d bytes of term %d with CRC %08x", len(e.GetData()), e.GetTerm(), crc32.Checksum(e.GetData(), castagnoli))
}

// readLog brings a node's log up to date with its file, and checks the snapshots that are new in it.
func (c *Checker) readLog(id ids.Node) (v *invariants.Violation) {
	n := c.nodes[id]
	n.log.refresh(n.file, func(write *pb.Message) { v = cmp.Or(v, c.checkSnapshot(id, write.GetSnapshot())) })
	return v
}

// checkSnapshot compares a snapshot, which may be nil, with the committed log and with other nodes'. A
// node that was restored from a snapshot which lacked something shows that in the next one that it takes.
func (c *Checker) checkSnapshot(id ids.Node, s *pb.Snapshot) *invariants.Violation {
	index := s.GetMetadata().GetIndex()
	if index <= 1 { // The founders' snapshot has no state yet.
		return nil
	}
	own := snapshot{id, crc32.Checksum(s.GetData(), castagnoli), len(s.GetData()), s.GetMetadata()}
	if entry := c.committed[index]; entry != nil && entry.GetTerm() != own.metadata.GetTerm() {
		return invariants.Broken(PromiseSnapshotsAgree, "entry %d was committed in term %d, but node %d has %v", index, entry.GetTerm(), id, own)
	}
	first, seen := c.snapshots[index]
	if !seen {
		c.snapshots[index] = own
	} else if first.crc != own.crc || !slices.Equal(first.voters(), own.voters()) {
		return invariants.Broken(PromiseSnapshotsAgree, "at index %d node %d has had %v, but node %d has %v", index, first.node, first, id, own)
	}
	return nil
}

func (s snapshot) voters() []uint64 {
	return slices.Sorted(slices.Values(s.metadata.GetConfState().GetVoters()))
}

func (s snapshot) String() string {
	return fmt.Sprintf("a snapshot of term %d with the voters %x, and %d bytes with CRC %08x", s.metadata.GetTerm(), s.voters(), s.size, s.crc)
}
