package client

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// QuorumTimeout bounds the wait for the controller. What a command shows is most wanted when there is none.
const QuorumTimeout = 3 * time.Second

// NoController says what an error of [DescribeQuorum] means.
const NoController = "no controller answers, which takes a majority of the voters"

// DescribeQuorum asks the controller about the Raft group.
func DescribeQuorum(ctx context.Context, client kmsg.Requestor) (*kmsg.DescribeQuorumResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, QuorumTimeout)
	defer cancel()
	return (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}}).RequestWith(ctx, client)
}
