package admin

import (
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

const (
	// logsFolder is the one log directory of a node, within its data folder.
	logsFolder = "logs"
	// peerListener names the peer port, which Kafka would call a controller's listener.
	peerListener = "PEER"
)

// Replicas is what the handlers need to know of this node's replicas.
type Replicas interface {
	SteppedDown(ids.Partition) bool
	LogSize(ids.Partition) (bytes int64, held bool)
	DiskSpace() (free, total int64)
}

// DescribeLogDirs tells the sizes of this node's replicas, and of its disk.
func (a *Admin) DescribeLogDirs(call *wire.Call, req *kmsg.DescribeLogDirsRequest) {
	image := a.cluster.Image()
	names := namedPartitions(req.Topics, func(t kmsg.DescribeLogDirsRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
	if req.Topics == nil {
		names = partitionsWhere(image, func(*meta.Partition) bool { return true })
	}
	var answers byTopic[kmsg.DescribeLogDirsResponseDirTopicPartition]
	for _, name := range names {
		id, _, _ := name.find(image) // no node holds what does not exist
		if bytes, held := a.Replicas.LogSize(id); held {
			answers.add(name.topic, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: name.index, Size: bytes})
		}
	}
	dir := kmsg.DescribeLogDirsResponseDir{Dir: logsFolder, IsCordoned: image.Cordoned(a.node)}
	dir.UsableBytes, dir.TotalBytes = a.Replicas.DiskSpace()
	for topic, partitions := range answers.all {
		dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: topic, Partitions: partitions})
	}
	call.Reply(&kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}})
}

// UnregisterBroker removes a node that has stopped and holds nothing.
func (a *Admin) UnregisterBroker(call *wire.Call, req *kmsg.UnregisterBrokerRequest) {
	call.DoneReading()
	a.changeAll(0, 1, func(_ int, timeout time.Duration, done func(error)) {
		a.cluster.UnregisterBroker(ids.Node(req.BrokerID), timeout, done)
	}, func(outcomes []error) {
		call.Reply(&kmsg.UnregisterBrokerResponse{ErrorCode: apierr.Code(outcomes[0]), ErrorMessage: apierr.Message(outcomes[0])})
	})
}

// DescribeQuorum shows the Raft group as Kafka's tools know it (KIP-595): as the one partition
// of a topic, in which an entry's index is its offset.
func (a *Admin) DescribeQuorum(call *wire.Call, req *kmsg.DescribeQuorumRequest) {
	call.DoneReading()
	resp := kmsg.NewPtrDescribeQuorumResponse()
	if t := req.Topics; len(t) != 1 || t[0].Topic != kafkaMetadataTopic || len(t[0].Partitions) != 1 || t[0].Partitions[0].Partition != 0 {
		resp.ErrorCode, resp.ErrorMessage = kerr.UnknownTopicOrPartition.Code, new("the only quorum is that of partition 0 of "+kafkaMetadataTopic)
		call.Reply(resp)
		return
	}
	a.cluster.DescribeQuorum(func(status *meta.QuorumStatus, err error) {
		if resp.ErrorCode, resp.ErrorMessage = apierr.Code(err), apierr.Message(err); err == nil {
			partitions := []kmsg.DescribeQuorumResponseTopicPartition{describeQuorumStatus(status, a.env.Clock.Wall())}
			resp.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: kafkaMetadataTopic, Partitions: partitions}}
			resp.Nodes = describeVoters(a.cluster.Image())
		}
		call.Reply(resp)
	})
}

func describeQuorumStatus(status *meta.QuorumStatus, now int64) kmsg.DescribeQuorumResponseTopicPartition {
	p := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: int32(status.Leader), LeaderEpoch: int32(status.Term), HighWatermark: int64(status.CommitIndex) + 1}
	for _, member := range status.Replicas {
		state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: int32(member.Key.Node), LogEndOffset: -1, LastFetchTimestamp: -1, LastCaughtUpTimestamp: -1,
		}
		binary.BigEndian.PutUint64(state.ReplicaDirectoryID[:], member.Key.RaftID)
		if member.MatchIndex > 0 {
			state.LogEndOffset = int64(member.MatchIndex) + 1
		}
		if member.SinceLastHeard >= 0 {
			state.LastFetchTimestamp = now - member.SinceLastHeard.Milliseconds()
		}
		if member.MatchIndex >= status.CommitIndex {
			state.LastCaughtUpTimestamp = state.LastFetchTimestamp
		}
		if member.IsVoter {
			p.CurrentVoters = append(p.CurrentVoters, state)
		} else {
			p.Observers = append(p.Observers, state)
		}
	}
	return p
}

func describeVoters(image *meta.Image) (voters []kmsg.DescribeQuorumResponseNode) {
	for _, id := range image.Voters {
		voter := kmsg.DescribeQuorumResponseNode{NodeID: int32(id)}
		if node := image.Node(id); node != nil && node.PeerAddress != "" {
			host, port := wire.SplitAddress(node.PeerAddress)
			voter.Listeners = []kmsg.DescribeQuorumResponseNodeListener{{Name: peerListener, Host: host, Port: uint16(port)}}
		}
		voters = append(voters, voter)
	}
	return voters
}
