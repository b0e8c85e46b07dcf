package nodecmd

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
)

// quorumStatus is the controller's view of the Raft group.
type quorumStatus struct {
	// voters are the nodes that are meant to vote.
	voters []int32
	// roles are controller, voter, learner, and joining for a voter whose new folder has no vote yet.
	roles map[int32]string
	// behind says of a voter why the cluster cannot count on it.
	behind map[int32]string
	// problems says why there is no status, if there is none.
	problems []string
}

func askQuorumStatus(ctx context.Context, kafka *kgo.Client) quorumStatus {
	response, err := client.DescribeQuorum(ctx, kafka)
	if err != nil {
		return quorumStatus{problems: []string{client.NoController + ", so this list may be old"}}
	}
	if err := client.ErrorForCode(response.ErrorCode, response.ErrorMessage); err != nil {
		return quorumStatus{problems: []string{"the roles are unknown: " + err.Error()}}
	}
	return readQuorumStatus(response)
}

func readQuorumStatus(response *kmsg.DescribeQuorumResponse) quorumStatus {
	r := quorumStatus{roles: map[int32]string{}, behind: map[int32]string{}}
	for _, node := range response.Nodes {
		r.voters = append(r.voters, node.NodeID)
	}
	for _, topic := range response.Topics {
		for _, quorum := range topic.Partitions {
			for _, voter := range quorum.CurrentVoters {
				if r.roles[voter.ReplicaID] = "voter"; voter.LogEndOffset < quorum.HighWatermark {
					r.behind[voter.ReplicaID] = "is behind with the metadata"
				}
			}
			// While a folder is being replaced, the lost one is still among the voters.
			for _, observer := range quorum.Observers {
				if r.roles[observer.ReplicaID] = "learner"; slices.Contains(r.voters, observer.ReplicaID) {
					r.roles[observer.ReplicaID], r.behind[observer.ReplicaID] = "joining", "has no vote yet"
				}
			}
			r.roles[quorum.LeaderID] = "controller"
		}
	}
	return r
}
