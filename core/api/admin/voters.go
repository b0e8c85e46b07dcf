package admin

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/protocol/wire"
)

// AddRaftVoter promotes a learner (KIP-853). It ignores the request's listeners, since the node has registered its
// own peer address. It always answers when the change is committed.
func (a *Admin) AddRaftVoter(call *wire.Call, req *kmsg.AddRaftVoterRequest) {
	call.DoneReading()
	a.changeVoter(req.ClusterID, req.VoterID, req.VoterDirectoryID, true, req.TimeoutMillis, func(err error) {
		call.Reply(&kmsg.AddRaftVoterResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
	})
}

// RemoveRaftVoter demotes a voter, which goes on as a learner.
func (a *Admin) RemoveRaftVoter(call *wire.Call, req *kmsg.RemoveRaftVoterRequest) {
	call.DoneReading()
	a.changeVoter(req.ClusterID, req.VoterID, req.VoterDirectoryID, false, 0, func(err error) {
		call.Reply(&kmsg.RemoveRaftVoterResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
	})
}

func (a *Admin) changeVoter(cluster *string, node int32, directory [16]byte, promote bool, timeoutMillis int32, done func(error)) {
	if own := a.cluster.Image().ClusterID; cluster != nil && *cluster != own {
		done(apierr.New(kerr.InconsistentClusterID, "the request is for another cluster than this one, %s", own))
		return
	}
	a.changeAll(timeoutMillis, 1, func(_ int, timeout time.Duration, done func(error)) {
		a.cluster.ChangeVoter(ids.Node(node), promote, raftIDOf(directory), timeout, done)
	}, func(outcomes []error) { done(outcomes[0]) })
}

// raftIDOf reads a directory id as DescribeQuorum gives them. That of all zeros stands for whichever folder the node has.
func raftIDOf(directory [16]byte) uint64 {
	if binary.BigEndian.Uint64(directory[8:]) != 0 {
		return math.MaxUint64 // which no folder has
	}
	return binary.BigEndian.Uint64(directory[:])
}
