package nodecmd

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/mover"
)

func TestTheClusterIsWholeOnlyWhenAllVoteAndAreInSync(t *testing.T) {
	type (
		quorum       = kmsg.DescribeQuorumResponseTopicPartition
		replicaState = kmsg.DescribeQuorumResponseTopicPartitionReplicaState
	)
	for name, test := range map[string]struct {
		harm func(*mover.Cluster, *quorum)
		want []string
	}{
		"an empty learner is down": {func(c *mover.Cluster, _ *quorum) { c.Nodes[3].Up = false }, nil},
		"an empty voter is down":   {func(c *mover.Cluster, _ *quorum) { c.Nodes[2].Up = false }, []string{"node 3 is down"}},
		"a voter never came":       {func(c *mover.Cluster, _ *quorum) { c.Nodes = c.Nodes[:2] }, []string{"node 3 has never registered"}},
		"a replica lags":           {func(c *mover.Cluster, _ *quorum) { c.Partitions[0].ISR = []int32{1} }, []string{"node 2 has 1 replica out of sync"}},
		"a voter lags":             {func(_ *mover.Cluster, q *quorum) { q.CurrentVoters[2].LogEndOffset-- }, []string{"node 3 is behind with the metadata"}},
		"a lost folder has the vote": {
			func(_ *mover.Cluster, q *quorum) { q.Observers = append(q.Observers, replicaState{ReplicaID: 3}) }, []string{"node 3 has no vote yet"},
		},
	} {
		cluster := &mover.Cluster{Partitions: []*mover.Partition{{Leader: 1, Replicas: []int32{1, 2}, ISR: []int32{1, 2}}}}
		response, q := new(kmsg.DescribeQuorumResponse), quorum{LeaderID: 1, HighWatermark: 9, Observers: []replicaState{{ReplicaID: 4}}}
		for id := int32(1); id <= 4; id++ {
			if cluster.Nodes = append(cluster.Nodes, &mover.Node{ID: id, Up: true}); id <= 3 {
				response.Nodes = append(response.Nodes, kmsg.DescribeQuorumResponseNode{NodeID: id})
				q.CurrentVoters = append(q.CurrentVoters, replicaState{ReplicaID: id, LogEndOffset: 9})
			}
		}
		test.harm(cluster, &q)
		response.Topics = []kmsg.DescribeQuorumResponseTopic{{Partitions: []quorum{q}}}
		if diff := cmp.Diff(test.want, list(view{cluster: cluster, quorum: readQuorumStatus(response)}).problems); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}
