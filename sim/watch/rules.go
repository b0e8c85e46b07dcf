package watch

import (
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
	"quipu/invariants"
	"quipu/invariants/consensus"
	"quipu/invariants/elections"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
)

const (
	raftLogPath = "meta/raft"
	// envelopeKind is the kind of the peer message that carries Raft's.
	envelopeKind = 10
)

// BrokenRule is the first violation that packages consensus and elections have found, or nil. It does not
// end the run: a rule is there to prevent some harm, and a run that goes on to that harm shows more.
func (w *Watcher) BrokenRule() *invariants.Violation { return w.brokenRule }

func (w *Watcher) noteBrokenRule(v *invariants.Violation) {
	if v != nil && w.brokenRule == nil {
		w.brokenRule = v.About("at " + w.world.Now().String())
		w.world.Tracef("checker", "a rule is broken, and the run goes on: %v", v)
	}
}

// watchRaft shows the Raft checker each node's Raft log, and each Raft message as its sender writes it.
func (w *Watcher) watchRaft(c *cluster.Cluster) {
	files, hosts := map[ids.Node]consensus.File{}, map[string]ids.Node{}
	for _, n := range c.Nodes {
		files[n.ID], hosts[n.Name()] = func() ([]byte, uint64) { return n.Disk().Durable(raftLogPath) }, n.ID
	}
	w.Raft = consensus.NewChecker(files)
	var envelope struct {
		Raft []byte `cbor:"3,keyasint"`
	}
	c.World.Network().OnWrite = func(from, to string, frame []byte) {
		sender, fromNode := hosts[from]
		_, toNode := hosts[to]
		if kind, _ := cluster.PeerMessageKind(frame); kind != envelopeKind || !fromNode || !toNode {
			return
		}
		var message pb.Message
		if envelope.Raft = nil; codec.Unmarshal(frame[cluster.PeerMessageHeaderSize:], &envelope) == nil && envelope.Raft != nil && proto.Unmarshal(envelope.Raft, &message) == nil {
			w.noteBrokenRule(w.Raft.Sent(sender, &message))
		}
	}
}

// checkRules is given the newest metadata, before the replica checker is.
func (w *Watcher) checkRules(before, after *replicas.Metadata) {
	var record *elections.Record
	if entry := w.Raft.Committed(after.Applied); entry != nil && after.Applied == before.Applied+1 {
		record = describeRecord(entry)
	}
	w.noteBrokenRule(w.rules.Check(w.world.Now(), before, after, record))
}

// describeRecord copies a Raft entry into the checker's plain data.
func describeRecord(entry *pb.Entry) *elections.Record {
	described := &elections.Record{Kind: elections.Other, Node: ids.NoNode}
	var r image.Record
	if entry.GetType() != pb.EntryNormal || codec.Unmarshal(entry.GetData(), &r) != nil {
		return described
	}
	if r.Request != nil {
		described.Node, described.Epoch = r.Request.Node, r.Request.Epoch
	}
	switch {
	case r.RegisterBroker != nil:
		described.Kind, described.Node, described.Epoch = elections.RegisterBroker, r.RegisterBroker.Node.ID, r.RegisterBroker.PreviousEpoch
	case r.FenceBroker != nil:
		described.Kind, described.Node, described.Epoch = elections.FenceBroker, r.FenceBroker.Node, r.FenceBroker.Epoch
	case r.UnfenceBroker != nil:
		described.Kind = elections.UnfenceBroker
	case r.ControlledShutdown != nil:
		described.Kind = elections.ControlledShutdown
	case r.ReportReplicaFailures != nil:
		described.Kind = elections.ReplicaFailures
	case r.ElectLeaders != nil:
		described.Kind = elections.ElectLeaders
	case r.ReassignPartition != nil:
		described.Kind = elections.Reassign
	case r.MarkStale != nil:
		described.Kind = elections.MarkStale
	case r.CreateTopic != nil:
		described.Kind, described.Topic, described.TopicID = elections.CreateTopic, r.CreateTopic.Name, r.CreateTopic.ID
		described.Assigned = len(r.CreateTopic.Assignment) > 0
	case r.AlterPartition != nil:
		described.Kind = elections.AlterPartition
		for _, p := range r.AlterPartition.Proposals {
			described.Proposals = append(described.Proposals, describeProposal(p))
		}
	}
	return described
}

func describeProposal(p image.ISRProposal) elections.Proposal {
	described := elections.Proposal{
		Partition: p.Partition, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch, ISR: map[ids.Node]ids.BrokerEpoch{}, Successor: ids.NoNode,
	}
	for _, member := range p.ISR {
		described.ISR[member.Node] = member.BrokerEpoch
	}
	if p.Successor != nil {
		described.Successor = *p.Successor
	}
	return described
}
