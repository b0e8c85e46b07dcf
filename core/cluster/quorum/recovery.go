package quorum

import (
	"errors"
	"fmt"
	"time"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/env"
)

// supersededName is the file that a node writes when it learns that its cluster has been recovered without it. It
// refuses to start from then on, so that it cannot form a second cluster with other old members.
const supersededName = folderName + "/superseded"

// oldMembersStayOut: after a recovery, no message passes between the new Raft group and the old. Their logs have
// different entries at the same index, and two old voters are a majority that would elect a second controller.
var oldMembersStayOut = guard.NewRule(72, "recover-rewrites-all-members", "etcd-io/etcd#20893")

var markSuperseded = guard.NewMark("meta: an old member learns that its cluster was recovered")

// Recovery identifies one run of `quipu recover`. It is zero in a cluster that has had none.
type Recovery struct {
	// Count is 1 for a cluster's first.
	Count int `cbor:"1,keyasint,omitempty"`
	// Node and TimeMs say where and when it ran, and so tell apart two with the same Count.
	Node   ids.Node `cbor:"2,keyasint,omitempty"`
	TimeMs int64    `cbor:"3,keyasint,omitempty"`
}

func (r Recovery) String() string {
	return fmt.Sprintf("recovered from node %d at %s", r.Node, time.UnixMilli(r.TimeMs).UTC().Format(time.RFC3339))
}

// recovery is the last one that the folder's Raft group descends from.
func (i identity) recovery() Recovery {
	if i.Cluster == nil {
		return Recovery{}
	}
	return i.Cluster.Recovery
}

// groupID names the Raft group in messages between nodes. Clients know the cluster by its id, which a recovery keeps.
func (q *Quorum) groupID() string {
	r := q.identity.recovery()
	if r == (Recovery{}) || q.guard.DisabledBySimulator(oldMembersStayOut) {
		return q.identity.clusterID()
	}
	return fmt.Sprintf("%s/%d.%d.%d", q.identity.clusterID(), r.Count, r.Node, r.TimeMs)
}

// differsInRecovery reports that another node is of this cluster, but not of this Raft group.
func (q *Quorum) differsInRecovery(cluster string, other Recovery) bool {
	return cluster != "" && cluster == q.identity.clusterID() && other != q.identity.recovery() && q.guard.Enabled(oldMembersStayOut)
}

// handleRequestOfOtherRecovery dials back a node that says that it has been recovered, at the address that this
// node has for it. A request alone stops nobody, since it may come from a copy on which somebody rehearses a recovery.
func (b *bootstrap) handleRequestOfOtherRecovery(link *peer.Link, theirs Recovery) {
	q, node := b.q, link.Remote().Node
	if theirs.Count < q.identity.recovery().Count {
		b.logOnce(node, "a node has metadata from before the cluster was recovered, and is kept out: stop it, and move \"meta\" out of its data folder")
		return
	}
	b.logOnce(node, "a node says that it was "+theirs.String()+", without this one")
	if address := q.machine.PeerAddressOf(node); address != "" {
		q.links.recovered = []Peer{{Node: node, Address: address}}
		q.links.update()
	}
}

// handleResponseOfOtherRecovery stops this node if the responder's Raft group has taken the place of its own.
// Where two survivors were each recovered, neither has, and the one that started last gives way.
func (b *bootstrap) handleResponseOfOtherRecovery(voter *outbound, response *joinResponse) {
	q, theirs := b.q, response.Cluster.Recovery
	switch ours := q.identity.recovery(); {
	case q.superseded:
	case theirs.Count > ours.Count:
		q.guard.Cover(markSuperseded)
		if q.superseded = true; q.jobRunning {
			q.fail(errSuperseded(theirs))
			return
		}
		q.runJob(func(fs env.FS) error { return codec.WriteFile(fs, nil, supersededName, theirs) }, func() {}, func() { q.fail(errSuperseded(theirs)) })
	case theirs.Count == ours.Count && (response.IsLeader || response.HasLeader) && q.uptime() <= response.Uptime:
		q.fail(fmt.Errorf("this node's cluster was %v, and node %d's was %v: only one can go on. To join that one, move the folder %q out of this data folder",
			ours, voter.Node, theirs, folderName))
	default:
		voter.foreign = true
	}
}

func (q *Quorum) uptime() time.Duration { return time.Duration(q.ticks) * q.config.TickInterval() }

// ErrSuperseded is wrapped in the error of a node whose metadata is from before a recovery.
var ErrSuperseded = errors.New("this data folder has metadata from before that")

func errSuperseded(by Recovery) error {
	return fmt.Errorf("the cluster was %v, and %w. To rejoin, move the folder %q out of it: the node then keeps the records that the cluster has, and sets the others aside",
		by, ErrSuperseded, folderName)
}

// readSuperseded gives the recovery that the folder has heard of, or none.
func readSuperseded(fs env.FS) (by Recovery, err error) {
	if err = codec.ReadFile(fs, supersededName, &by); errors.Is(err, env.ErrNotExist) {
		return by, nil
	}
	return by, err
}
