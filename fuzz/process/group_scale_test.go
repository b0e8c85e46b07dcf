package process

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"quipu/fuzz/harness"
)

// inParallel runs count pieces of work, some at a time.
func inParallel(t *testing.T, count int, work func(ctx context.Context, i int) error) {
	t.Helper()
	all, ctx := errgroup.WithContext(harness.Context(t))
	all.SetLimit(64)
	for i := range count {
		all.Go(func() error { return work(ctx, i) })
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
}

// beat sends a member's heartbeat, and makes the next one say that it has what it was given.
func beat(ctx context.Context, client *kgo.Client, request *kmsg.ConsumerGroupHeartbeatRequest) error {
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if err = kerr.ErrorForCode(response.ErrorCode); kerr.IsRetriable(err) {
		return nil
	} else if err != nil {
		return err
	}
	request.MemberEpoch, request.Topics = response.MemberEpoch, request.Topics[:0]
	for _, topic := range response.Assignment.Topics {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic(topic))
	}
	return nil
}

func TestALargeGroupSettlesWithOneOwnerForEachPartition(t *testing.T) {
	t.Parallel()
	count := harness.Size(100, 1000)
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("t", int32(5*count))
	client, members := cluster.Client(), make([]*kmsg.ConsumerGroupHeartbeatRequest, count)
	for i := range members {
		members[i] = &kmsg.ConsumerGroupHeartbeatRequest{
			Group: "g", MemberID: fmt.Sprint("member-", i), RebalanceTimeoutMillis: 300_000,
			SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}
	}
	start, rounds := time.Now(), 0
	harness.Eventually(t, "five partitions for each member", func() error {
		rounds++
		inParallel(t, count, func(ctx context.Context, i int) error { return beat(ctx, client, members[i]) })
		owned := map[int32]bool{}
		for _, m := range members {
			if len(m.Topics) != 1 || len(m.Topics[0].Partitions) != 5 {
				return fmt.Errorf("%s has %v", m.MemberID, m.Topics)
			}
			for _, partition := range m.Topics[0].Partitions {
				owned[partition] = true
			}
		}
		same(t, "partitions with an owner", 5*count, len(owned))
		return nil
	})
	t.Logf("%d members settled in %d rounds of heartbeats and %v", count, rounds, time.Since(start))
}

func TestTheCommitsOfManyGroupsOutliveANode(t *testing.T) {
	t.Parallel()
	count := harness.Size(500, 10_000)
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("t", 1)
	admin, start := cluster.Admin(), time.Now()
	inParallel(t, count, func(ctx context.Context, i int) error {
		offsets := kadm.Offsets{}
		offsets.AddOffset("t", 0, int64(i), -1)
		return admin.CommitAllOffsets(ctx, fmt.Sprint("group-", i), offsets)
	})
	t.Logf("%d groups committed in %v", count, time.Since(start))
	cluster.Nodes[0].Kill()
	// The old client would keep dialing the dead node for the groups that it knew there.
	for partition := range int32(50) {
		cluster.Leader("__consumer_offsets", partition)
	}
	admin = kadm.NewClient(cluster.Client(kgo.SeedBrokers(cluster.Nodes[1].Address)))
	inParallel(t, count, func(ctx context.Context, i int) error {
		offsets, err := admin.FetchOffsets(ctx, fmt.Sprint("group-", i))
		if got, _ := offsets.Lookup("t", 0); len(offsets) != 1 || got.At != int64(i) {
			return fmt.Errorf("group %d has %v: %w", i, offsets, err)
		}
		return nil
	})
}
